"""A plan bound to its graph's tensors. The C base class checks arrays and executes."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from hipdnn_backend.arrays import convert, numpy_dtype
from hipdnn_backend.checked import check
from hipdnn_backend.descriptors import Plan
from hipdnn_backend.model import TYPES, DataType, Dims, GraphSpec, TensorSpec, ceil_div
from hipdnn_backend.model.errors import require
from hipdnn_backend.model.tensor import overlaps_itself
from hipdnn_frontend._launcher import LauncherBase
from hipdnn_frontend.arguments import integer, integers
from hipdnn_frontend.data_types import ELEMENTS
from hipdnn_frontend.device_objects import DeviceBuffer
from hipdnn_frontend.errors import query
from hipdnn_frontend.handle import Handle
from hipdnn_frontend.tensors import Tensor
from hipdnn_frontend.views import BYTES, MEMORIES, Memory, View, find_view

Shapes = Mapping[int, tuple[Dims, Dims]]
"""Other dims and strides, by uid."""

_MAX_VARIANTS = 256


class Slot(NamedTuple):
    """What the plan expects of one array; `slot.h` reads the fields in this order."""

    uid: int
    memory: int
    ordinal: int
    element: int
    dtype: object
    dims: Dims
    strides: Dims
    first_bit: int
    end_bit: int
    is_output: bool
    has_layout: bool
    is_overridden: bool


class Bound(NamedTuple):
    """A validated graph, the uids of its frontend tensors, and the handle it was lowered for."""

    spec: GraphSpec
    uids: dict[Tensor, int]
    handle: Handle


def uid_of(key: object) -> int:
    if isinstance(key, Tensor):
        if not key.has_uid():
            raise ValueError(f"tensor {key.get_name()!r} has no uid; build its graph first")
        return key.get_uid()
    if isinstance(key, bool | np.bool_) or not hasattr(key, "__index__"):
        raise TypeError(f"a variant pack's key is a Tensor or a uid, not {type(key).__name__}")
    return integer(key)


def locate(value: Any) -> View | int:
    """The memory that a variant pack's value stands for: a view, or a bare address."""
    if isinstance(value, DeviceBuffer):
        return value._view()
    if not isinstance(value, bool):
        if isinstance(value, int | np.integer):
            return int(value)
        if callable(getattr(value, "data_ptr", None)):
            return operator.index(value.data_ptr())
        if not isinstance(value, np.generic) and (view := find_view(value)):
            return view
        if hasattr(value, "__index__") and not isinstance(value, np.bool_):
            return operator.index(value)
    raise TypeError(
        "expected an address, a DeviceBuffer, or an object with data_ptr(), __dlpack__ or "
        f"__cuda_array_interface__; got {type(value).__name__}"
    )


def _get_data_ptr(value: object) -> int:
    found = locate(value)
    return found if isinstance(found, int) else found.address


def is_packed(tensor: TensorSpec) -> bool:
    return TYPES[tensor.data_type].bits < 8


def _check_override(declared: TensorSpec, dims: Dims, strides: Dims) -> None:
    where = f"the override of {declared.label}, dims {list(dims)} and strides {list(strides)},"
    require(len(dims) == len(strides) == declared.rank, f"{where} needs rank {declared.rank}")
    require(min(dims + strides) > 0, f"{where} must be positive")
    require(
        all(map(operator.le, dims, declared.dims)),
        f"{where} exceeds the declared dims {list(declared.dims)}",
    )
    ordered = sorted(
        (old, new)
        for size, old, new in zip(dims, declared.strides, strides, strict=True)
        if size > 1
    )
    require(
        [new for _, new in ordered] == sorted(new for _, new in ordered),
        f"{where} changes the order of the declared strides {list(declared.strides)}",
    )


def _overridden(spec: GraphSpec, shapes: Shapes) -> dict[int, TensorSpec]:
    require(
        not shapes or spec.is_override_shape_enabled,
        "override shapes need set_override_shape_enabled(True) before the graph is built",
    )
    tensors = {}
    for uid, (dims, strides) in shapes.items():
        require(uid in spec.tensors, f"an override names uid {uid}, which the graph lacks")
        declared = spec.tensors[uid]
        require(declared.needs_buffer, f"{declared.label} has no buffer, so it takes no override")
        _check_override(declared, dims, strides)
        require(
            uid not in spec.producers or not overlaps_itself(dims, strides),
            f"the override makes output {declared.label} overlap itself",
        )
        tensors[uid] = dataclasses.replace(declared, dims=dims, strides=strides)
    return tensors


class Launcher(LauncherBase):
    def __init__(self, bound: Bound, plan: Plan, shapes: Shapes | None = None) -> None:
        self._bound = bound
        self._plan = plan
        self._variants: dict[object, Self] = {}
        self._device = bound.handle.device
        self._overridden = _overridden(bound.spec, shapes or {})
        inputs = bound.spec.inputs
        self._input_count = len(inputs)
        self._tensors = [
            self._overridden.get(tensor.uid, tensor) for tensor in inputs + bound.spec.outputs
        ]
        self._positions = self._name_positions()
        self._slots = (*map(self._slot, self._tensors), self._workspace_slot())
        super().__init__(
            bound.handle._cell, plan.descriptor.address, self._slots, len(inputs), self._positions
        )

    def _name_positions(self) -> dict[Any, int]:
        positions: dict[Any, int] = {spec.uid: place for place, spec in enumerate(self._tensors)}
        for tensor, uid in self._bound.uids.items():
            if uid in positions:
                positions[tensor] = positions[uid]
        return positions

    def _slot(self, tensor: TensorSpec) -> Slot:
        bits = TYPES[tensor.data_type].bits
        lowest, highest = tensor.offset_range
        is_ragged = tensor.ragged_offset is not None
        # Elements narrower than a byte are given as the bytes that pack them.
        given_as = DataType.UINT8 if is_packed(tensor) else tensor.data_type
        return Slot(
            uid=tensor.uid,
            memory=Memory.CPU if tensor.is_host_scalar else MEMORIES[self._device.kind],
            ordinal=self._device.ordinal,
            element=ELEMENTS[given_as],
            dtype=numpy_dtype(given_as),
            dims=tensor.dims,
            strides=tensor.strides,
            # How far a ragged tensor reaches is known only to its offsets, on the device.
            first_bit=0 if is_ragged else lowest * bits,
            end_bit=bits if is_ragged else (highest + 1) * bits,
            is_output=tensor.uid in self._bound.spec.producers,
            has_layout=not (is_ragged or is_packed(tensor)),
            is_overridden=tensor.uid in self._overridden,
        )

    def _workspace_slot(self) -> Slot:
        return Slot(
            uid=-1,
            memory=MEMORIES[self._device.kind],
            ordinal=self._device.ordinal,
            element=BYTES,
            dtype=None,
            dims=(),
            strides=(),
            first_bit=0,
            end_bit=8 * self._plan.workspace_size,
            is_output=True,
            has_layout=False,
            is_overridden=False,
        )

    def _reshaped(self, shapes: Shapes) -> Self:
        """This plan for other dims and strides. Those used lately are checked only once."""
        key = tuple(shapes.items())
        if (found := self._variants.get(key)) is None:
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            found = self._variants[key] = type(self)(self._bound, self._plan, shapes)
        return found

    def _ready_view(self, array: object) -> View | None:
        """A view of another library's array, whose contents the handle's stream will see."""
        if self._device.kind == "cpu":
            return find_view(array)
        stream = self._bound.handle.get_stream()
        if not hasattr(array, "__dlpack__"):
            # The interface has the consumer wait for this stream, and calls the default one 1.
            theirs = getattr(array, "__cuda_array_interface__", {}).get("stream")
            if theirs not in (None, stream or 1):
                self._device.synchronize(0 if theirs == 1 else theirs)
        return find_view(array, stream)

    # The C base class calls the rest.

    _uid = staticmethod(uid_of)

    def _describe(self, position: int, value: object, is_strict: bool) -> View | int:
        if not is_strict:
            return locate(value)
        tensor = self._tensors[position]
        if tensor.is_host_scalar and isinstance(value, int | float | np.generic):
            value = _host_scalar(tensor, value)
        view = value._view() if isinstance(value, DeviceBuffer) else self._ready_view(value)
        if view is None:
            raise TypeError(
                f"tensor {tensor.label} needs a NumPy array, or an object with __dlpack__ or "
                f"__cuda_array_interface__; got {type(value).__name__}"
            )
        if is_packed(tensor) and view.element == ELEMENTS[tensor.data_type]:
            is_padded = view.element_bits != TYPES[tensor.data_type].bits
            return view if is_padded else view._replace(element=BYTES)
        return view

    def _refusal(self, position: int, value: object, fault: str) -> Exception:
        slot = self._slots[position]
        is_workspace = position == len(self._tensors)
        subject = "the workspace" if is_workspace else f"tensor {self._tensors[position].label}"
        view = self._describe(position, value, not is_workspace)
        assert isinstance(view, View)
        if fault == "type":
            given = getattr(value, "dtype", view.data_type)
            return TypeError(f"{subject} needs elements of {slot.dtype}, but the array has {given}")
        return ValueError(f"{subject} {self._explain(slot, view, fault)}")

    def _explain(self, slot: Slot, view: View, fault: str) -> str:
        if fault == "device":
            is_host = slot.memory == Memory.CPU
            place = "the host" if view.memory == Memory.CPU else f"GPU {max(view.ordinal, 0)}"
            wanted = "the host" if is_host else self._device.name
            return f"must be on {wanted}, but the array is on {place}"
        if fault == "dims":
            return f"has dims {list(slot.dims)}, but the array has {list(view.dims)}"
        if fault == "strides":
            return (
                f"has strides {list(slot.strides)}, but the array has {view.strides}; copy it "
                "into that layout, or describe it with tensor_like"
            )
        if fault == "size":
            needed = ceil_div(slot.end_bit - slot.first_bit, 8)
            return (
                f"spans {needed} bytes, which an array of dims {list(view.dims)}, strides "
                f"{view.strides} and {view.element_bits}-bit elements does not cover"
            )
        if fault == "read-only":
            return "is written, but the array is read-only"
        return "was given a tensor that PyTorch negates lazily; call resolve_neg() on it"

    @query
    def _raise_status(self, status: int) -> NoReturn:
        # A destroyed handle has a better message than the backend's for a null one.
        self._bound.handle.get()
        check(status)
        raise AssertionError(f"status {status} is no failure")


def _host_scalar(tensor: TensorSpec, value: int | float | np.generic) -> Any:
    stored = convert(value, tensor.data_type)
    if TYPES[tensor.data_type].kind != "float" and stored.item() != value:
        raise ValueError(
            f"tensor {tensor.label} is {tensor.data_type.name}, so it cannot be {value}"
        )
    return stored


def shapes_from_lists(
    uids: Sequence[object], shapes: Sequence[Sequence[int]], strides: Sequence[Sequence[int]]
) -> Shapes:
    require(
        len(uids) == len(shapes) == len(strides),
        f"{len(uids)} override uids need as many shapes and strides, not {len(shapes)} and "
        f"{len(strides)}",
    )
    found = {
        uid_of(key): (integers(dims), integers(steps))
        for key, dims, steps in zip(uids, shapes, strides, strict=True)
    }
    require(len(found) == len(uids), "an override uid is repeated")
    return found
