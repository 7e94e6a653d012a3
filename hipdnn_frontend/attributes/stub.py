"""Writes `declared.pyi`, so that editors and mypy see the accessors that are made at run time.

After changing a declaration, run `python -m hipdnn_frontend.attributes.stub`.
"""

from pathlib import Path
from typing import Any

from hipdnn_backend.model import Field, Operation, TensorSpec
from hipdnn_backend.model.operation import Int32
from hipdnn_frontend.attributes.base import KINDS, accessor_names, may_be_none

PATH = Path(__file__).with_name("declared.pyi")

_HEADER = """\
# Written by `python -m hipdnn_frontend.attributes.stub`. Do not edit.
# fmt: off

from collections.abc import Iterable
from typing import Self

from hipdnn_backend import model
from hipdnn_frontend.attributes.base import Attributes
from hipdnn_frontend.tensors import Tensor
"""
_NAMES: dict[Any, str] = {TensorSpec: "Tensor", Int32: "int", bytes: "int"}


def _members(kind: type[Operation], field: Field) -> list[str]:
    element = _NAMES.get(field.element) or field.element.__name__
    if element not in ("Tensor", "int", "float", "bool", "str"):
        element = f"model.{element}"
    stored = taken = given = f"{element} | None" if may_be_none(field) else element
    if field.is_list or field.element is bytes:
        stored = f"tuple[{element}, ...]" if field.is_list else "bytes"
        taken, given = f"Iterable[{element}]", f"list[{element}]"
    setter, getter = accessor_names(kind, field)
    return [
        f"{field.name}: {stored}",
        f"def {setter}(self, value: {taken}) -> Self: ...",
        f"def {getter}(self) -> {given}: ...",
    ]


def stub_text() -> str:
    lines = [_HEADER]
    for kind in KINDS:
        lines.append(f"class {kind.__name__}(Attributes):")
        lines += (f"    {line}" for field in kind.FIELDS for line in _members(kind, field))
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(stub_text())
