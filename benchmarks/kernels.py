"""Times our plans beside the peers, in one run on one device, after checking every result.

Workers compile and check side by side; then each entry is timed with the others idle. Times are
microseconds a call. Beside the peers, "compile" is the PyTorch form under our torch.compile
backend. A sweep file maps row patterns to knob settings, as a list of dicts in which a list of
values stands for each of them:

    {"layernorm 16384": [{"knob": [1, 2, 4], "other": [64, 128]}, {"knob": 8}]}

The exit status is 1 if one of our default plans failed.
"""

import argparse
import functools
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks import options, results, timing
from benchmarks.contestants import CONTESTANTS, Contestant, Variant, ours
from benchmarks.options import say
from benchmarks.pool import Facts, Job, Measure, Pool
from benchmarks.results import OURS, OURS_IN_TORCH, number
from benchmarks.timing import Machine
from benchmarks.workloads import GROUPS, Setup, Workload

_SECONDS_AN_ENTRY = 0.06


@dataclass(frozen=True)
class Row:
    group: str
    workload: Workload
    contestants: dict[str, Contestant]


def prepare(machine: Machine, workload: Workload, contestant: Contestant) -> Measure:
    torch.backends.cudnn.benchmark = False
    expected = workload.expected(machine.device)
    torch.backends.cudnn.benchmark = True
    passed, failures = [], []
    for variant in contestant(machine, workload):
        try:
            outputs = variant.bind(workload.make_inputs(machine.device))()
            passed.append((variant, timing.check(outputs, expected, workload.tolerance)))
        except Exception as error:
            failures.append(error)
    if not passed:
        raise failures[0]
    return functools.partial(measure, machine, workload, passed)


def measure(machine: Machine, workload: Workload, checked: list[tuple[Variant, float]]) -> Facts:
    first = workload.make_inputs(machine.device)
    sets = [first]
    for _ in range(machine.set_count(workload.least_bytes) - 1):
        sets.append(
            {
                name: tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
                for name, tensor in first.items()
            }
        )
    timed = []
    for variant, error in checked:
        microseconds = machine.microseconds([variant.bind(inputs) for inputs in sets])
        timed.append({"microseconds": microseconds, "relative_error": error, **variant.facts})
    return min(timed, key=lambda facts: facts["microseconds"])


def compile_only(machine: Machine, workload: Workload, contestant: Contestant) -> Measure:
    for variant in contestant(machine, workload):
        if getattr(contestant, "func", None) is not ours:
            # torch.compile works at the first call.
            variant.bind(workload.make_inputs(machine.device))()
    return dict


def knob_settings(sweep: dict[str, list[dict[str, Any]]], name: str) -> list[dict[str, Any]]:
    settings = []
    for pattern, grids in sweep.items():
        for grid in grids if re.search(pattern, name) else ():
            axes = [values if isinstance(values, list) else [values] for values in grid.values()]
            settings += [dict(zip(grid, point, strict=True)) for point in itertools.product(*axes)]
    return settings


def select(arguments: argparse.Namespace) -> list[Row]:
    sweep = json.loads(arguments.sweep.read_bytes()) if arguments.sweep else None
    is_gpu = arguments.device == "gpu"
    groups, peers = arguments.groups, arguments.peers
    if groups is None:
        groups = list(GROUPS) if sweep or arguments.match else ["N", "C", "M"]
    if peers is None:
        usual = ["eager", "cudnn", "inductor"] if is_gpu else ["eager", "inductor"]
        peers = [] if sweep or arguments.prepare else usual
    rows = []
    for group in groups:
        for workload in GROUPS[group](Setup(is_gpu, arguments.seed)):
            settings = knob_settings(sweep or {}, workload.name)
            if re.search(arguments.match, workload.name) and (sweep is None or settings):
                ours_with = functools.partial(functools.partial, ours, engine=arguments.engine)
                contestants: dict[str, Contestant] = {OURS: ours_with()}
                contestants |= {json.dumps(knobs): ours_with(knobs=knobs) for knobs in settings}
                contestants |= {peer: CONTESTANTS[peer] for peer in peers}
                rows.append(Row(group, workload, contestants))
    return rows


def show(row: results.Row, columns: list[str], arguments: argparse.Namespace) -> None:
    entries = row["entries"]
    cells = [row["floor"], *(results.time_of(row, label) for label in columns)]
    times = "".join(f"{number(cell) or '-':>10}" for cell in cells)
    say(f"{row['name']:<58}{times}{number(results.speedup(row), 2):>7}")
    swept = [label for label in entries if label not in columns and results.time_of(row, label)]
    swept.sort(key=lambda label: entries[label]["microseconds"])
    if (arguments.sweep or arguments.strategies) and results.time_of(row, OURS):
        swept = [OURS, *swept[: arguments.best]]
    for label in swept[: arguments.best + 1]:
        facts, knobs = entries[label], "default" if label == OURS else label
        say(f"  {facts['microseconds']:9.1f}  {knobs}  {' | '.join(facts['strategies'])}")


def run(machine: Machine, rows: list[Row], arguments: argparse.Namespace, runs: list[Any]) -> bool:
    """Appends this run's results to `runs`, and says whether all our default plans passed."""
    columns = [label for label in CONTESTANTS if label in rows[0].contestants]
    entries = [(row, label) for row in rows for label in row.contestants]
    # If time runs out, it is the slow compilers' entries that are missing.
    entries.sort(key=lambda entry: columns.index(entry[1]) if entry[1] in columns else 0.5)
    step = compile_only if arguments.prepare else prepare
    jobs: list[Job] = [lambda: machine.describe]
    jobs += [
        functools.partial(step, machine, row.workload, row.contestants[label])
        for row, label in entries
    ]
    positions = {(id(row), label): index for index, (row, label) in enumerate(entries, 1)}
    prepared_by, end = options.deadlines(arguments, 2 + _SECONDS_AN_ENTRY * len(jobs))
    failed = set()
    with Pool(jobs, machine.start, machine.tidy, arguments.workers, arguments.job_limit) as pool:
        for index, facts in pool.prepare(prepared_by):
            failed.add(index)
            row, label = entries[index - 1]
            if not facts["error"].startswith("NoEquivalent"):
                options.report_failure(f"{row.workload.name} [{label}]", facts, arguments.verbose)
        say(f"prepared {len(entries)} entries, {len(failed)} failed, {options.elapsed():.0f} s")
        if arguments.prepare:
            return not any(positions[id(row), OURS] in failed for row in rows)
        about = pool.measure(0, end)
        if "error" in about:
            options.report_failure("measuring the machine", about, True)
            return False
        bandwidth, rate = about["bytes_per_microsecond"], about["operations_per_microsecond"]
        threads = f", {about['threads']} threads" if about["threads"] else ""
        say(f"{about['device']}{threads}: {bandwidth / 1e3:.0f} GB/s, {rate / 1e6:.2f} TFLOP/s")
        say(f"{'':<58}{''.join(f'{title:>10}' for title in ['floor', *columns])}{'ratio':>7}")
        timed: list[results.Row] = []
        runs.append({"machine": about, "rows": timed})
        for row in rows:
            workload, measured = row.workload, {}
            for label in row.contestants:
                index = positions[id(row), label]
                facts = measured[label] = pool.measure(index, end)
                if "trace" in facts and index not in failed:
                    options.report_failure(f"{workload.name} [{label}]", facts, arguments.verbose)
            floor = max(workload.least_bytes / bandwidth, workload.operations / rate)
            timed.append(
                {"group": row.group, "name": workload.name, "floor": floor, "entries": measured}
            )
            show(timed[-1], columns, arguments)
            options.record(arguments.json, {"benchmark": "kernels", "runs": runs})
    for group, members in results.by_group(timed).items():
        say(f"{group}: {results.summary(members)}")
    say(f"done after {options.elapsed():.0f} s")
    return all(results.time_of(row, OURS) for row in timed)


def main() -> int:
    parser = options.make_parser(__doc__)
    options.add_pool_options(parser)
    peers = [*results.PEER_TITLES, OURS_IN_TORCH]
    add = parser.add_argument
    add("--groups", type=options.names(list(GROUPS)), help=f"all, or of {','.join(GROUPS)}")
    add("--peers", type=options.names(peers), help=f"all, none, or of {','.join(peers)}")
    add("--seed", type=int, default=0, help='for the sizes of the group "drawn"')
    add("--engine", help="default: TRITON_ENGINE on a GPU, LLVM_ENGINE on the CPU")
    add(
        "--threads",
        type=lambda text: [int(count) for count in text.split(",")],
        default=[None],
        help="on the CPU, one run for each of these counts",
    )
    add("--sweep", type=Path, metavar="FILE", help="also time ours under these knob settings")
    add("--best", type=int, default=5, help="how many of a row's settings to print")
    add("--strategies", action="store_true", help="print the strategy of each of our kernels")
    add("--job-limit", type=float, default=600, metavar="SECONDS", help="for any one entry")
    add("--list", action="store_true", help="print the rows' names")
    arguments = parser.parse_args()
    rows = select(arguments)
    if not rows:
        parser.error("no row matches")
    if arguments.list:
        say("\n".join(f"{row.group:<12}{row.workload.name}" for row in rows))
        return 0
    runs: list[Any] = []
    machines = [Machine(arguments.device == "gpu", count) for count in arguments.threads]
    passed = [run(machine, rows, arguments, runs) for machine in machines]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
