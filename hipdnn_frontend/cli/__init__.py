"""The `hipdnn` command. It exits with 0, with 1 for a wrong result, or with 2 for bad input."""

import argparse
import contextlib
import importlib
import math
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from hipdnn_backend.devices import NAMED_TARGETS
from hipdnn_frontend import __version__
from hipdnn_frontend.errors import FAILURES, FrontendError
from hipdnn_frontend.graph import DEFAULT_TUNING_SECONDS

# A shell reports death by a signal as this plus the signal's number.
_KILLED = 128


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _knob(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hipdnn", description="Run and study hipDNN graphs.")
    parser.add_argument("--version", action="version", version=f"pyhipdnn {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, *, takes_graph: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        if takes_graph:
            command.add_argument("graph", type=Path, metavar="GRAPH", help="a JSON or binary file")
            command.add_argument("--engine", help="an engine's name or id; by default the best")
            command.add_argument(
                "--knob", type=_knob, action="append", default=[], metavar="NAME=VALUE"
            )
        command.add_argument(
            "--device",
            "--target",
            help=f"cpu, hip[:n] or cuda[:n]; to explain or compile also {', '.join(NAMED_TARGETS)}",
        )
        return command

    run = add("run", "Run a graph once.")
    run.add_argument("--check", action="store_true", help="compare with the reference engine")
    run.add_argument("--inputs", type=Path, metavar="F.npz", help="arrays by tensor name or uid")
    run.add_argument("--outputs", type=Path, metavar="F.npz", help="where to save the results")
    run.add_argument("--seed", type=_seed, default=0, help="for the inputs that are not given")

    explain = add("explain", "Show each engine's verdict, and the kernels that a graph becomes.")
    explain.add_argument("--source", action="store_true", help="print each kernel's source")
    explain.add_argument("--svg", type=Path, metavar="F.svg", help="draw the nodes and kernels")

    bench = add("bench", "Time graphs against the device's limits.")
    bench.add_argument("more", type=Path, nargs="*", metavar="GRAPH", help="further graphs")
    bench.add_argument("--peers", action="store_true", help="also time PyTorch, eager and compiled")
    bench.add_argument("--plot", type=Path, metavar="F.svg", help="draw the timings")
    bench.add_argument("--seconds", type=_seconds, default=0.3, help="to spend on each timing")

    tune = add("tune", "Search an engine's knobs, and keep the best for later builds.")
    tune.add_argument("--seconds", type=_seconds, default=DEFAULT_TUNING_SECONDS, help="the limit")

    compile_ = add("compile", "Save a graph with its plan. A named target needs no GPU.")
    compile_.add_argument("-o", "--output", type=Path, required=True, metavar="PLAN")

    doctor = add("doctor", "List the devices, engines and plugins.", takes_graph=False)
    doctor.add_argument("--selftest", action="store_true", help="also check the engines' results")
    doctor.add_argument("--engine", help="the one engine for --selftest to check")
    return parser


def _check_nothing_read_is_written(options: argparse.Namespace) -> None:
    given = vars(options)
    read = [given.get("graph"), given.get("inputs"), *given.get("more", ())]
    for name in ("outputs", "output", "svg", "plot"):
        written = given.get(name)
        if written and written.is_file() and any(map(written.samefile, filter(None, read))):
            raise FrontendError(f"--{name} {written} would overwrite a file that is being read")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # The commands import rich, which the library itself never does.
    from hipdnn_frontend.cli.output import complain

    command = importlib.import_module(f"hipdnn_frontend.cli.{options.command}")
    try:
        _check_nothing_read_is_written(options)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            return int(command.main(options))
    except BrokenPipeError:
        # The reader has gone, and flushing at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _KILLED + signal.SIGPIPE
    except OSError as error:
        complain(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except (*FAILURES, MemoryError) as error:
        complain(f"error: {error}")
    except KeyboardInterrupt:
        return _KILLED + signal.SIGINT
    return 2
