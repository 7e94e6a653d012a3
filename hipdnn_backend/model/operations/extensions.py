"""Operations that hipDNN's format lacks.

Each travels as a CustomOp with id "hipdnn.<name>", whose data is its settings as a JSON object.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from hipdnn_backend.model.data_types import is_float
from hipdnn_backend.model.errors import GraphError, require
from hipdnn_backend.model.operation import (
    Expected,
    Operation,
    check_dims,
    declare_fields,
    given_dims,
    reads,
    setting,
    writes,
)
from hipdnn_backend.model.operations.custom import CustomOp
from hipdnn_backend.model.operations.pointwise import broadcast_output
from hipdnn_backend.model.tensor import Dims, TensorSpec, axis_order


@dataclass(frozen=True, kw_only=True)
class Extension(Operation):
    y: TensorSpec = writes()

    ID: ClassVar[str]

    def as_custom_op(self) -> CustomOp:
        names = [field.name for field in self.FIELDS if field.role == "setting"]
        return CustomOp(
            name=self.name,
            compute_data_type=self.compute_data_type,
            custom_op_id=self.ID,
            inputs=tuple(self.input_tensors),
            outputs=(self.y,),
            data=json.dumps({name: getattr(self, name) for name in names}).encode(),
        )


EXTENSIONS: dict[str, type[Extension]] = {}


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(reads, setting))
def extension[ExtensionT: Extension](name: str) -> Callable[[type[ExtensionT]], type[ExtensionT]]:
    def declare(cls: type[ExtensionT]) -> type[ExtensionT]:
        declare_fields(cls)
        cls.ID = f"hipdnn.{name}"
        EXTENSIONS[cls.ID] = cls
        return cls

    return declare


def to_wire_form(node: Operation) -> Operation:
    """The node as one of the format's own types."""
    return node.as_custom_op() if isinstance(node, Extension) else node


def from_wire_form(node: Operation) -> Operation:
    """The typed extension that a CustomOp stands for; any other node as it is."""
    if not isinstance(node, CustomOp) or node.custom_op_id not in EXTENSIONS:
        return node
    cls = EXTENSIONS[node.custom_op_id]
    where = f"{node.label} ({node.custom_op_id})"
    try:
        settings = dict(json.loads(node.data or b"{}"))
    except (TypeError, ValueError, RecursionError) as error:
        raise GraphError(f"{where}: data is not a JSON object: {error}") from None
    ports = [field for field in cls.PORTS if field.role == "input"]
    operands: list[Any] = [node.inputs] if ports[0].is_list else list(node.inputs)
    if len(operands) != len(ports) or len(node.outputs) != 1:
        raise GraphError(f"{where} takes {', '.join(port.name for port in ports)} and one output")
    values = {port.name: operand for port, operand in zip(ports, operands, strict=True)}
    for field in cls.FIELDS:
        if field.role == "setting":
            value = settings.get(field.name)
            entries = value if field.is_list else [value]
            if not isinstance(entries, list) or any(type(entry) is not int for entry in entries):
                kind = "a list of integers" if field.is_list else "an integer"
                raise GraphError(f"{where}: data needs {field.name!r} as {kind}, got {value!r}")
            values[field.name] = tuple(entries) if field.is_list else value
    return cls(
        name=node.name, compute_data_type=node.compute_data_type, y=node.outputs[0], **values
    )


def _check_axis(axis: int, tensor: TensorSpec) -> None:
    require(0 <= axis < tensor.rank, f"axis {axis} is outside the rank {tensor.rank} of x")


@extension("reshape")
class Reshape(Extension):
    """The elements of x in row-major logical order, under y's dims."""

    x: TensorSpec = reads()

    def expected_outputs(self) -> dict[str, Expected]:
        dims = given_dims("y", self.y)
        require(
            math.prod(dims) == self.x.volume, f"cannot reshape {list(self.x.dims)} to {list(dims)}"
        )
        return {"y": Expected(dims)}


@extension("transpose")
class Transpose(Extension):
    """Axis i of y is axis `permutation[i]` of x. By default y keeps x's order in memory."""

    x: TensorSpec = reads()
    permutation: Dims = setting()

    def expected_outputs(self) -> dict[str, Expected]:
        require(
            sorted(self.permutation) == list(range(self.x.rank)),
            f"{list(self.permutation)} is no permutation of {self.x.rank} axes",
        )
        dims = tuple(self.x.dims[axis] for axis in self.permutation)
        return {"y": Expected(dims, tuple(map(self.permutation.index, axis_order(self.x.strides))))}


@extension("slice")
class Slice(Extension):
    """`x[start:stop:step]` on every axis, with 0 <= start < stop <= size and step >= 1."""

    x: TensorSpec = reads()
    start: Dims = setting()
    stop: Dims = setting()
    step: Dims = setting()

    def expected_outputs(self) -> dict[str, Expected]:
        lengths = {len(self.start), len(self.stop), len(self.step)}
        require(lengths == {self.x.rank}, f"start, stop and step need {self.x.rank} entries each")
        dims = []
        for start, stop, step, size in zip(
            self.start, self.stop, self.step, self.x.dims, strict=True
        ):
            require(
                0 <= start < stop <= size and step >= 1,
                f"{start}:{stop}:{step} is no slice of a dim of {size}",
            )
            dims.append(len(range(start, stop, step)))
        return {"y": Expected.like(self.x, tuple(dims))}


@extension("concatenate")
class Concatenate(Extension):
    parts: tuple[TensorSpec, ...] = reads()
    axis: int = setting()

    def expected_outputs(self) -> dict[str, Expected]:
        first, axis = self.parts[0], self.axis
        _check_axis(axis, first)
        before, after = first.dims[:axis], first.dims[axis + 1 :]
        for part in self.parts:
            _check_axis(axis, part)
            check_dims("part", part, (*before, part.dims[axis], *after))
        length = sum(part.dims[axis] for part in self.parts)
        return {"y": Expected.like(first, (*before, length, *after))}


@extension("gather")
class Gather(Extension):
    """`numpy.take(x, index, axis)`: a negative index counts from the end; one outside gives 0."""

    x: TensorSpec = reads()
    index: TensorSpec = reads()
    axis: int = setting()

    def expected_outputs(self) -> dict[str, Expected]:
        _check_axis(self.axis, self.x)
        require(not is_float(self.index.data_type), f"index {self.index.label} must be integers")
        dims = self.x.dims[: self.axis] + self.index.dims + self.x.dims[self.axis + 1 :]
        return {"y": Expected(dims)}


@dataclass(frozen=True, kw_only=True)
class _Elementwise(Extension):
    def expected_outputs(self) -> dict[str, Expected]:
        return {"y": broadcast_output("y", self.input_tensors, self.y)}


@extension("cos")
class Cos(_Elementwise):
    x: TensorSpec = reads(becomes="y")


@extension("pow")
class Pow(_Elementwise):
    """C's `pow`, always in floating point."""

    x: TensorSpec = reads(becomes="y")
    exponent: TensorSpec = reads(becomes="y")


@extension("mod")
class Mod(_Elementwise):
    """C's `fmod`: the result has the sign of x. Exact for integers, where x mod 0 is 0."""

    x: TensorSpec = reads(becomes="y")
    divisor: TensorSpec = reads(becomes="y")
