"""Writing to the terminal and to files. Whatever a graph names stays plain text."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from hipdnn_backend.model import TensorSpec

_PIPE_WIDTH = 1000


def printable(text: str) -> str:
    """With escapes for the characters that a terminal or XML would act on or refuse."""
    return "".join(
        each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text
    )


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(_encodable(text), style), soft_wrap=True)


def complain(text: str) -> None:
    print(f"hipdnn: {printable(text)}", file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Headings that start with ">" are for right-aligned columns."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        justify: JustifyMethod = "right" if heading.startswith(">") else "left"
        grid.add_column(heading.lstrip(">"), justify=justify, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_encodable(str(cell))) for cell in row))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    # Rich pads each cell, which is noise in a pasted report.
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.4g} GB"


def duration(microseconds: float) -> str:
    return f"{microseconds:.1f} us" if microseconds < 1e4 else f"{microseconds / 1e3:.1f} ms"


def shape(tensor: TensorSpec) -> str:
    return f"{tensor.data_type.name.lower()} {'x'.join(map(str, tensor.dims))}"


def write_file(path: Path, content: bytes) -> None:
    """An earlier file of that name survives a failure."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    final = path.resolve()
    partial = final.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
