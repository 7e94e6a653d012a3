"""How an operation is declared: one typed class, from which all its other forms follow."""

import dataclasses
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, Literal, Self, dataclass_transform

from hipdnn_backend.model.enums import SPELLINGS, DataType
from hipdnn_backend.model.errors import GraphError, NotSetError
from hipdnn_backend.model.rules import Rule
from hipdnn_backend.model.tensor import Dims, TensorSpec, axis_order, dense_strides

Int32 = Annotated[int, "int"]

Role = Literal["input", "output", "setting"]
Presence = Literal["required", "optional", "defaulted"]


@dataclass(frozen=True)
class Field:
    """One field of an operation. Its position in FIELDS is its wire slot."""

    name: str
    wire_name: str
    """Also its JSON key."""
    attribute: str
    """The C enumerator that sets it on a descriptor."""
    role: Role
    element: Any
    """TensorSpec, int, Int32, float, bool, str, bytes or an enum."""
    is_list: bool
    presence: Presence
    """A required list or string is not empty, and a required enum is not NOT_SET."""
    default: Any
    """The value while unset."""
    becomes: str = ""
    """The output port that may be written over this input port, element by element."""

    @property
    def wire_type(self) -> str:
        """The type as `tables.py` spells it; enums go by their Python class name."""
        name = _WIRE_TYPES.get(self.element) or self.element.__name__
        return f"[{name}]" if self.is_list else str(name)

    @property
    def attribute_type(self) -> str:
        """The C enumerator of its elements' type on a descriptor."""
        if self.element in SPELLINGS:
            return SPELLINGS[self.element].attribute_type
        return f"HIPDNN_TYPE_{_ATTRIBUTE_TYPES[self.element]}"


_ATTRIBUTE_TYPES: dict[Any, str] = {
    TensorSpec: "BACKEND_DESCRIPTOR",
    int: "INT64",
    Int32: "INT32",
    float: "FLOAT",
    bool: "BOOLEAN",
    str: "CHAR",
    bytes: "CHAR",
}

_WIRE_TYPES: dict[Any, str] = {
    TensorSpec: "long",
    int: "long",
    Int32: "int",
    float: "float",
    bool: "bool",
    str: "string",
    bytes: "[ubyte]",
}


@dataclass(frozen=True)
class JsonLayout:
    """Where a node's keys go in upstream's JSON."""

    nested_ports: bool = True
    """Uids sit under "inputs" and "outputs"; otherwise on the node."""
    settings_key: str | None = None
    """The object that holds the other fields; None for the node itself."""
    writes_null: bool = True
    """Unset fields are written as null; otherwise they are left out."""
    integer_enums: bool = False


@dataclass(frozen=True)
class Expected:
    """What a shape rule says of an output."""

    dims: Dims
    order: Dims | None = None
    """The axis order of the default strides; None for row-major."""
    trailing_ones_optional: bool = False
    has_default_strides: bool = True

    @classmethod
    def like(cls, tensor: TensorSpec, dims: Dims | None = None) -> "Expected":
        return cls(tensor.dims if dims is None else dims, axis_order(tensor.strides))


def reads(
    attribute: str = "", *, wire: str = "", default: Any = dataclasses.MISSING, becomes: str = ""
) -> Any:
    """An input port. See `operation` for `attribute`; `wire` overrides the schema's field name."""
    return _field("input", attribute, wire, default, becomes=becomes)


def writes(attribute: str = "", *, wire: str = "", default: Any = dataclasses.MISSING) -> Any:
    return _field("output", attribute, wire, default)


def setting(
    attribute: str = "",
    *,
    wire: str = "",
    default: Any = dataclasses.MISSING,
    trailing: bool = False,
) -> Any:
    """A parameter. Inherited fields take the slots after a class's own, `trailing` ones last."""
    return _field("setting", attribute, wire, default, trailing)


def _field(
    role: Role, attribute: str, wire: str, default: Any, trailing: bool = False, becomes: str = ""
) -> Any:
    metadata = {"role": role, "attribute": attribute, "wire": wire, "trailing": trailing}
    return dataclasses.field(default=default, metadata={**metadata, "becomes": becomes})


@dataclass(frozen=True, kw_only=True)
class Operation:
    """A node of a graph. Ports hold the tensors themselves; the wire holds their uids."""

    name: str = ""
    compute_data_type: DataType = DataType.NOT_SET

    TABLE: ClassVar[str]
    """The attribute table's name: the union member on the wire and "type" in JSON."""
    TAG: ClassVar[int]
    DESCRIPTOR_TYPE: ClassVar[str]
    OPERATION_TYPE: ClassVar[str]
    COMPUTE_ATTRIBUTE: ClassVar[str]
    JSON: ClassVar[JsonLayout]
    FIELDS: ClassVar[tuple[Field, ...]]
    PORTS: ClassVar[tuple[Field, ...]]
    RULES: ClassVar[tuple[Rule, ...]] = ()

    @property
    def label(self) -> str:
        """The node as messages name it."""
        kind = type(self).__name__
        return f"{kind} {self.name!r}" if self.name else kind

    def ports(self, role: Role | None = None) -> Iterator[tuple[Field, TensorSpec]]:
        """Each tensor that is set, with its field, in slot order."""
        for field in self.PORTS:
            held = getattr(self, field.name)
            if held is not None and role in (None, field.role):
                for tensor in held if field.is_list else (held,):
                    yield field, tensor

    @property
    def input_tensors(self) -> list[TensorSpec]:
        return [tensor for _, tensor in self.ports("input")]

    @property
    def output_tensors(self) -> list[TensorSpec]:
        return [tensor for _, tensor in self.ports("output")]

    def map_tensors(self, change: Callable[[TensorSpec], TensorSpec]) -> Self:
        changes: dict[str, Any] = {}
        for field in self.PORTS:
            held = getattr(self, field.name)
            if held is not None:
                changed = tuple(map(change, held)) if field.is_list else change(held)
                if changed is not held:
                    changes[field.name] = changed
        return dataclasses.replace(self, **changes) if changes else self

    def expected_outputs(self) -> dict[str, Expected]:
        """The shape rule: check the inputs and settings, and describe each output port."""
        raise NotImplementedError

    def completed(self, *, always_infer_strides: bool = False) -> Self:
        """This node, checked, with the dims and strides that its outputs lack filled in.

        The inputs must be complete, and every tensor typed.
        """
        try:
            self._check_fields()
            changes: dict[str, Any] = {}
            for port, expected in self.expected_outputs().items():
                if (given := getattr(self, port)) is not None:
                    filled = _fill(port, given, expected, always_infer_strides)
                    if filled is not given:
                        changes[port] = filled
        except GraphError as error:
            raise type(error)(f"{self.label}: {error}") from None
        return dataclasses.replace(self, **changes) if changes else self

    def _check_fields(self) -> None:
        if self.compute_data_type is DataType.NOT_SET:
            raise NotSetError("no compute data type is set, on the node or the graph")
        for field in self.FIELDS:
            held = getattr(self, field.name)
            is_enum = isinstance(held, Enum)
            unset = held.name == "NOT_SET" if is_enum else held is None or held in ((), "")
            if unset and field.presence == "required":
                raise NotSetError(f"{field.name} is not set")
            if is_enum and held.value < 0:
                raise GraphError(f"{field.name} {held.name} has no form in the graph format")
        for rule in self.RULES:
            if fault := rule.fault(self):
                raise GraphError(fault)


def without_trailing_ones(dims: Dims) -> Dims:
    while dims and dims[-1] == 1:
        dims = dims[:-1]
    return dims


def check_dims(port: str, tensor: TensorSpec | None, dims: Dims, *, loose: bool = False) -> None:
    """Raise unless an optional tensor has `dims`; if `loose`, up to trailing 1s."""
    if tensor is None or tensor.dims == dims:
        return
    if not loose or without_trailing_ones(tensor.dims) != without_trailing_ones(dims):
        raise GraphError(f"{port} {tensor.label} has dims {list(tensor.dims)}, not {list(dims)}")


def check_scalar(port: str, tensor: TensorSpec | None) -> None:
    if tensor is not None and tensor.volume != 1:
        raise GraphError(f"{port} {tensor.label} needs one element, not dims {list(tensor.dims)}")


def check_rank(port: str, tensor: TensorSpec, low: int, high: int | None = None) -> None:
    if tensor.rank < low or (high is not None and tensor.rank > high):
        wanted = f"{low} or more" if high is None else low if low == high else f"{low} to {high}"
        raise GraphError(
            f"{port} {tensor.label} has dims {list(tensor.dims)}; rank must be {wanted}"
        )


def given_dims(port: str, tensor: TensorSpec) -> Dims:
    """The dims of an output that no rule can infer."""
    if not tensor.dims:
        raise NotSetError(f"the dims of {port} {tensor.label} cannot be inferred; set them")
    return tensor.dims


def broadcasts_to(dims: Dims, target: Dims) -> bool:
    pairs = zip(reversed(dims), reversed(target), strict=False)
    return len(dims) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _fill(port: str, given: TensorSpec, expected: Expected, always: bool) -> TensorSpec:
    if given.dims:
        check_dims(port, given, expected.dims, loose=expected.trailing_ones_optional)
        if given.strides:
            return given
    dims = given.dims or expected.dims
    if not (given.strides or expected.has_default_strides or always):
        raise NotSetError(
            f"no input has the dims {list(dims)} of {port} {given.label}; set its strides"
        )
    order = expected.order if expected.order and len(expected.order) == len(dims) else None
    return dataclasses.replace(
        given, dims=dims, strides=given.strides or dense_strides(dims, order)
    )


OPERATIONS: dict[str, type[Operation]] = {}
"""Every node type of the format, by table name."""


@dataclass_transform(
    kw_only_default=True, frozen_default=True, field_specifiers=(reads, writes, setting)
)
def operation[OperationT: Operation](
    table: str,
    *,
    tag: int,
    descriptor: str,
    operation_type: str,
    attributes: str,
    compute_attribute: str,
    json: JsonLayout = JsonLayout(),
) -> Callable[[type[OperationT]], type[OperationT]]:
    """Declare a node type. C names are given less their common prefixes.

    `attributes` is the pattern of its attribute names. The "{}" stands for a field's name in
    capitals, unless the field gives a filler, or with a leading "=" a whole name, of its own.
    """

    def declare(cls: type[OperationT]) -> type[OperationT]:
        declare_fields(cls, attributes)
        cls.TABLE = table
        cls.TAG = tag
        cls.DESCRIPTOR_TYPE = f"HIPDNN_BACKEND_OPERATION_{descriptor}"
        cls.OPERATION_TYPE = f"HIPDNN_OPERATION_TYPE_{operation_type}"
        cls.COMPUTE_ATTRIBUTE = f"HIPDNN_ATTR_{compute_attribute}"
        cls.JSON = json
        OPERATIONS[table] = cls
        return cls

    return declare


def declare_fields(cls: type[Operation], attributes: str = "{}") -> None:
    """Make `cls` a dataclass and read its FIELDS from the annotations."""
    own = {name for name, held in vars(cls).items() if isinstance(held, dataclasses.Field)}
    dataclass(frozen=True, kw_only=True)(cls)
    declared = [field for field in dataclasses.fields(cls) if field.metadata]
    declared.sort(key=lambda field: (field.metadata["trailing"], field.name not in own))
    cls.FIELDS = tuple(_describe(field, attributes) for field in declared)
    cls.PORTS = tuple(field for field in cls.FIELDS if field.role != "setting")


def _describe(field: "dataclasses.Field[Any]", attributes: str) -> Field:
    element: Any = field.type
    if typing.get_origin(element) in (types.UnionType, typing.Union):
        element = typing.get_args(element)[0]
    is_list = typing.get_origin(element) is tuple
    if is_list:
        element = typing.get_args(element)[0]

    presence: Presence
    default: Any = field.default
    if default is dataclasses.MISSING:
        presence = "required"
        is_enum = isinstance(element, type) and issubclass(element, Enum)
        default = () if is_list else element["NOT_SET"] if is_enum else None
    else:
        presence = "optional" if default in (None, (), b"") else "defaulted"

    role, given = field.metadata["role"], field.metadata["attribute"]
    if given.startswith("="):
        attribute = given.removeprefix("=")
    else:
        attribute = attributes.format(given or field.name.upper())
    wire = field.metadata["wire"] or field.name + ("" if role == "setting" else "_tensor_uid")
    attribute, becomes = f"HIPDNN_ATTR_{attribute}", field.metadata["becomes"]
    return Field(field.name, wire, attribute, role, element, is_list, presence, default, becomes)
