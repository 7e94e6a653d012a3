"""Reads the public C headers, which are where the interface's numbers are declared."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BACKEND_HEADERS = ROOT / "csrc" / "include"
PLUGIN_HEADERS = ROOT / "plugin_sdk" / "include" / "hipdnn_plugin_sdk"


def code(path: Path) -> str:
    """A header with no comments and no continued lines."""
    return re.sub(r"/\*.*?\*/|\\\n", "", path.read_text(), flags=re.DOTALL)


def enumerators(path: Path, prefix: str) -> list[str]:
    """The enumerators that contain `prefix`, the first of each number only."""
    by_number: dict[str, str] = {}
    for name, number in re.findall(rf"(\w*{prefix}\w+) = (\d+)", code(path)):
        by_number.setdefault(number, name)
    return list(by_number.values())
