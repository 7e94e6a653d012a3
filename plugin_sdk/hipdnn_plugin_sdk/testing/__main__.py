"""python -m hipdnn_plugin_sdk.testing: judge an engine against the reference."""

import argparse
import contextlib
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from hipdnn_backend.checked import Handle, HipdnnError
from hipdnn_backend.checking import REFERENCE_ENGINE
from hipdnn_backend.formats import json_form
from hipdnn_plugin_sdk.knobs import KnobValue
from hipdnn_plugin_sdk.testing.catalogue import FAMILIES, find_case, select_cases
from hipdnn_plugin_sdk.testing.judging import Declined, check_case
from hipdnn_plugin_sdk.testing.runner import FAILURES, Outcome, run_suite
from hipdnn_plugin_sdk.testing.sketch import Size

_SELF_TEST_JOBS = 8


def _knob(text: str) -> tuple[str, KnobValue]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return name, kind(value)
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m hipdnn_plugin_sdk.testing",
        description="Judge an engine against the reference. Exits with 0 if cases were checked and "
        "none failed, 1 otherwise, and 2 for bad arguments.",
    )
    add = parser.add_argument
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--engine", help="the engine's name")
    subject.add_argument(
        "--short", action="store_true", help="run the quick cases on each engine of the device"
    )
    add("--device", help="cpu, hip[:n] or cuda[:n]; by default the best one present")
    add("--plugin", action="append", metavar="PATH", help="also load this plugin file or folder")
    add("--knob", action="append", type=_knob, default=[], metavar="NAME=VALUE")
    add("--families", nargs="+", choices=FAMILIES, metavar="FAMILY", help=", ".join(FAMILIES))
    sizes = [size.name.lower() for size in Size]
    add("--size", choices=sizes, default="medium", help="the largest cases to run (medium)")
    add("--random", type=int, default=0, metavar="N", help="also run N random graphs")
    add("--seed", type=int, default=0, help="the first random graph's seed")
    add("--match", default="", metavar="REGEX", help="only the cases with this in their names")
    add("--jobs", type=int, default=1, help="worker processes")
    add("--time-limit", type=float, metavar="SECONDS", help="stop, and report what was finished")
    add("--case-limit", type=float, default=300, metavar="SECONDS", help="call a case hung")
    add("--verbose", action="store_true", help="print every case as it finishes")
    add("--list", action="store_true", help="print the cases' names, and run nothing")
    add("--case", metavar="NAME", help="run one case in this process, as under a debugger")
    add("--save", type=Path, metavar="FILE", help="with --case, write its graph as JSON")
    return parser


def _run_one(options: argparse.Namespace) -> int:
    case = find_case(options.case)
    if options.save:
        try:
            options.save.write_text(json_form.write_graph(case.graph()), encoding="utf-8")
        except OSError as error:
            _parser().error(f"cannot write {options.save}: {error.strerror}")
    with Handle(options.device, plugins=options.plugin) as handle:
        try:
            check_case(case, handle, options.engine, dict(options.knob))
        except (Declined, AssertionError) as error:
            print(f"{'DECLINED' if isinstance(error, Declined) else 'WRONG'} {case.name}\n{error}")
            return 1
    print(f"passed {case.name}")
    return 0


def _run_many(options: argparse.Namespace) -> int:
    cases = select_cases(options.families, options.size, options.random, options.seed)
    cases = [case for case in cases if re.search(options.match, case.name)]
    if not cases:
        _parser().error(f"no case matches {options.match!r}")
    if options.list:
        print("\n".join(case.name for case in cases))
        return 0

    def announce(outcome: Outcome) -> None:
        if options.verbose or (outcome.status in FAILURES and sys.stderr.isatty()):
            print(f"{outcome.status:8} {outcome.seconds:6.2f} s  {outcome.name}", file=sys.stderr)

    summary = run_suite(
        cases,
        options.engine,
        device=options.device,
        plugins=options.plugin,
        knobs=dict(options.knob),
        jobs=options.jobs,
        time_limit=options.time_limit,
        case_limit=options.case_limit,
        on_outcome=announce,
    )
    print(summary)
    if summary.failures:
        print("To run one again, give its name to --case.")
    return 0 if summary.passed else 1


def _self_test(device: str | None, plugins: list[str] | None) -> int:
    cases = select_cases(size=Size.QUICK)
    with Handle(device, plugins=plugins) as handle:
        names = [info.name for info in handle.engines() if info.name != REFERENCE_ENGINE]
    jobs = min(len(os.sched_getaffinity(0)), _SELF_TEST_JOBS)
    summaries = []
    for name in names:
        summary = run_suite(cases, name, device=device, plugins=plugins, jobs=jobs)
        if summary.passed or summary.failures:
            print(summary)
            summaries.append(summary)
        else:
            print(f"{name} takes none of the cases on {summary.device}")
    return 0 if summaries and all(summary.passed for summary in summaries) else 1


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if min(options.seed, options.random) < 0:
        parser.error("--seed and --random cannot be negative")
    if not 0 < options.case_limit < math.inf:
        parser.error("--case-limit must be a positive number of seconds")
    if options.save and not options.case:
        parser.error("--save needs --case")
    try:
        with Handle(options.device, plugins=options.plugin) as handle:
            if options.engine:
                handle.engine_id(options.engine)
        if options.case:
            find_case(options.case)
        re.compile(options.match)
    except (HipdnnError, ValueError, re.error) as error:
        parser.error(str(error))
    if options.short:
        return _self_test(options.device, options.plugin)
    return _run_one(options) if options.case else _run_many(options)


if __name__ == "__main__":
    sys.exit(main())
