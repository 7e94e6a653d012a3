"""The examples in README.md and docs/ run as written.

A page's Python blocks run in order, in one process. A block that cannot run alone is preceded by
the line `<!-- not run -->`. So are `sh` blocks run, where every line is a `hipdnn` command.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(^<!-- not run -->\s+)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def as_python(language, text):
    """A block as Python with as many lines, or None if it is not to be run."""
    if language == "python":
        return text
    commands = [shlex.split(line, comments=True) for line in text.splitlines() if language == "sh"]
    if not commands or any(command[:1] != ["hipdnn"] for command in commands):
        return None
    run = "__import__('importlib').import_module('hipdnn_frontend.cli').main"
    return "".join(f"assert {run}({command[1:]}) == 0\n" for command in commands)


def program(page):
    """The page's examples, each on the line that it has in the page."""
    content = page.read_text(encoding="utf-8")
    source = ""
    for block in BLOCK.finditer(content):
        # Other pages name graph files that the reader is to supply.
        is_wanted = block[2] == "python" or page.name == "command-line.md"
        if is_wanted and not block[1] and (code := as_python(block[2], block[3])):
            source += "\n" * (content.count("\n", 0, block.start(3)) - source.count("\n")) + code
    return source


PAGES = [
    page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if program(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = tmp_path / f"page_{page.stem.replace('-', '_')}.py"
    script.write_text(program(page), encoding="utf-8")
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, f"{page} (the line numbers are its own):\n{result.stderr}"
