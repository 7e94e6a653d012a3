"""What every attribute class has, and the accessors that a declaration implies."""

import functools
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, ClassVar, Self

from hipdnn_backend import model
from hipdnn_backend.model import DataType, Field, Operation, TensorSpec
from hipdnn_backend.model.operation import Int32, Role
from hipdnn_frontend import arguments
from hipdnn_frontend.data_types import as_data_type
from hipdnn_frontend.tensors import Tensor

KINDS: tuple[type[Operation], ...] = (*model.OPERATIONS.values(), *model.EXTENSIONS.values())

# Where the API's names differ from the declarations': what follows "set_", and "get_".
_RENAMED: dict[type[Operation], dict[str, tuple[str, str]]] = {
    model.Convolution: {"conv_mode": ("convolution_mode",) * 2},
    model.Pointwise: {
        **{f"in_{number}": (f"input_{number}",) * 2 for number in range(3)},
        "out_0": ("output_0",) * 2,
    },
    model.Attention: {
        "attn_mask": ("bias",) * 2,
        "scale": ("attn_scale",) * 2,
        "left_bound": ("diagonal_band_left_bound",) * 2,
        "right_bound": ("diagonal_band_right_bound",) * 2,
        "max_seq_len_kv": ("paged_attention_max_seq_len_kv", "max_seq_len_kv"),
        "page_table_k": ("paged_attention_k_table", "page_table_k"),
        "page_table_v": ("paged_attention_v_table", "page_table_v"),
        "max": ("logit_max", "max"),
        "sum_exp": ("score_sum_exp", "sum_exp"),
    },
}


class Attributes:
    """One node's operands and settings. Setters check only Python types, and return the object.

    Each field is also a plain attribute, named as in the operation's declaration.
    """

    KIND: ClassVar[type[Operation]]
    NODE_PREFIX: ClassVar[str]
    """An unnamed node is called this, and its position."""

    name = ""
    compute_data_type = DataType.NOT_SET
    _amend: Callable[[dict[str, Any]], Operation | None] | None = None
    """Like `_settle`, but for one node, from the call that added it. It may return a stand-in."""

    def get_name(self) -> str:
        return self.name

    def set_name(self, name: str) -> Self:
        self.name = arguments.text(name)
        return self

    def get_compute_data_type(self) -> DataType:
        return self.compute_data_type

    def set_compute_data_type(self, data_type: Any) -> Self:
        self.compute_data_type = as_data_type(data_type)
        return self

    def get_input_tensors(self) -> list[Tensor]:
        return [tensor for _, tensor in self._ports("input")]

    def get_output_tensors(self) -> list[Tensor]:
        return [tensor for _, tensor in self._ports("output")]

    def _ports(self, role: Role) -> Iterator[tuple[Field, Tensor]]:
        for port in self.KIND.PORTS:
            if port.role == role and (held := getattr(self, port.name)):
                for tensor in held if port.is_list else (held,):
                    yield port, tensor

    def _settle(self, values: dict[str, Any]) -> None:
        """Amends the fields that the model will get, where the API fills in more than it does."""

    def _check_as_upstream(self, node: Any) -> None:
        """Raises GraphError for a completed node that can run, but that hipDNN's API refuses."""

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


def accessor_names(kind: type[Operation], field: Field) -> tuple[str, str]:
    """The names of a field's setter and getter."""
    renames = next((names for base, names in _RENAMED.items() if issubclass(kind, base)), {})
    setter, getter = renames.get(field.name, (field.name, field.name))
    return f"set_{setter}", f"get_{getter}"


def may_be_none(field: Field) -> bool:
    return field.default is None and field.element is not str


def _converter(field: Field) -> Callable[[Any], Any]:
    if field.element is TensorSpec:
        return functools.partial(arguments.instance, kind=Tensor)
    if field.element is DataType:
        return as_data_type
    if isinstance(field.element, type) and issubclass(field.element, Enum):
        return functools.partial(arguments.instance, kind=field.element)
    converters: dict[Any, Callable[[Any], Any]] = {
        int: arguments.integer,
        Int32: functools.partial(arguments.integer, bits=32),
        float: arguments.real,
        bool: arguments.flag,
        str: arguments.text,
        bytes: lambda values: bytes(list(values)),
    }
    return converters[field.element]


def _accessors(field: Field) -> tuple[Callable[..., Any], Callable[..., Any]]:
    name, convert, is_optional = field.name, _converter(field), may_be_none(field)

    def setter(self: Attributes, value: Any) -> Attributes:
        if field.is_list:
            value = tuple(map(convert, value))
        elif value is not None or not is_optional:
            value = convert(value)
        setattr(self, name, value)
        return self

    def getter(self: Attributes) -> Any:
        held = getattr(self, name)
        return list(held) if field.is_list or field.element is bytes else held

    return setter, getter


def declared_class(kind: type[Operation]) -> type[Attributes]:
    """A class with a default, a setter and a getter for each field of `kind`."""
    members: dict[str, Any] = {"KIND": kind, "NODE_PREFIX": kind.__name__}
    for field in kind.FIELDS:
        members[field.name] = "" if field.element is str else field.default
        for name, method in zip(accessor_names(kind, field), _accessors(field), strict=True):
            method.__name__ = method.__qualname__ = name
            members[name] = method
    return type(kind.__name__, (Attributes,), members)
