"""The options and the output that the benchmarks share."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.pool import Facts
from benchmarks.timing import has_gpu_build

_STARTED = time.monotonic()


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--device",
        choices=("gpu", "cpu"),
        default="gpu" if has_gpu_build() else "cpu",
        help="default: the GPU, with a GPU build of PyTorch",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="record the results here")
    return parser


def add_pool_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--match", default="", metavar="REGEX", help="only rows with such names")
    parser.add_argument("--workers", type=int, help="default: one a core, at most 16")
    parser.add_argument("--time-limit", type=float, default=86400, metavar="SECONDS")
    parser.add_argument("--prepare", action="store_true", help="fill the caches; time nothing")
    parser.add_argument("--verbose", action="store_true", help="print each failure's traceback")


def names(choices: list[str]) -> Any:
    """An argument type for a comma-separated list, "all" or "none"."""

    def parse(text: str) -> list[str]:
        chosen = {"all": choices, "none": []}.get(text, text.split(","))
        if unknown := set(chosen) - set(choices):
            raise argparse.ArgumentTypeError(f"{sorted(unknown)} not among {choices}")
        return chosen

    return parse


def elapsed() -> float:
    return time.monotonic() - _STARTED


def deadlines(arguments: argparse.Namespace, measuring_seconds: float) -> tuple[float, float]:
    """When preparing and measuring must end. Measuring is left up to half of the time."""
    end = _STARTED + arguments.time_limit
    reserved = 0 if arguments.prepare else min(measuring_seconds, arguments.time_limit / 2)
    return end - reserved, end


def say(text: str) -> None:
    print(text, flush=True)


def report_failure(label: str, facts: Facts, verbose: bool) -> None:
    detail = " ".join(facts["error"].split())[:400]
    if verbose:
        detail = str(facts.get("trace", facts["error"]))
    print(f"FAILED {label}: {detail}", file=sys.stderr, flush=True)


def record(path: Path | None, results: object) -> None:
    """Replaces the file whole, so that a run which is killed leaves its results so far."""
    if path is not None:
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(results, indent=1))
        partial.replace(path)
