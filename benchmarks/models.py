"""Times whole networks under our torch.compile backend, beside eager PyTorch and Inductor.

Inference is frozen and channels-last, in bfloat16 on a GPU and float32 on the CPU. A training step
is forward and backward under autocast, then SGD. At batch 1 ours, like Inductor's reduce-overhead
mode, launches CUDA graphs. Device time is that of a captured CUDA graph; wall time is that of the
quickest burst of calls made back to back. Peak memory includes the weights. Each entry compiles in
a process of its own, side by side, so use --workers 1 for first calls that nothing disturbs; they
are cold only if the caches are empty.
"""

import functools
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from benchmarks import options, timing
from benchmarks.networks import NETWORKS
from benchmarks.options import say
from benchmarks.pool import Facts, Measure, Pool
from benchmarks.report import MODEL_COLUMNS
from benchmarks.results import OURS, number
from benchmarks.timing import Machine

PEERS = ["eager", "inductor", "reduce-overhead", "unfrozen", "unguarded"]
"""The last two are ours: without freezing, and without Dynamo's checks of each module."""
_BURST_MICROSECONDS, _BURSTS = 50_000, 15

Step = Callable[[], dict[str, torch.Tensor]]


@dataclass(frozen=True)
class Row:
    network: str
    batch: int
    is_training: bool = False

    @property
    def name(self) -> str:
        return f"{self.network} {'training' if self.is_training else 'inference'} b{self.batch}"


def all_rows(is_gpu: bool) -> Iterator[Row]:
    if not is_gpu:
        # The torchvision on PyPI does not load beside a CPU build of PyTorch.
        yield from (Row("transformers_resnet50", batch) for batch in (1, 8))
        return
    for network in ("resnet50", "mobilenet_v2", "vit_b_16"):
        yield from (Row(network, batch) for batch in (1, 64))
    yield Row("resnet50", 64, is_training=True)
    yield from (Row("convnext_tiny", 32), Row("efficientnet_b0", 32))
    yield from (Row("bert_base", 32), Row("gpt2", 8))


def compile_model(model: nn.Module, label: str, row: Row, reports: list[Any]) -> Any:
    if label == "eager":
        return model
    if label in (OURS, "unfrozen", "unguarded"):
        chosen: dict[str, Any] = {"freeze": label != "unfrozen", "cuda_graphs": row.batch == 1}
        chosen["report"] = reports.append
        if label == "unguarded":
            chosen["guard_filter_fn"] = torch.compiler.skip_guard_on_all_nn_modules_unsafe
        return torch.compile(model, backend="hipdnn", dynamic=False, options=chosen)
    from torch._inductor import config

    config.freezing = not row.is_training
    return torch.compile(model, dynamic=False, mode=None if label == "inductor" else label)


def make_step(run: Any, model: nn.Module, x: torch.Tensor, row: Row, dtype: torch.dtype) -> Step:
    """It gives what is checked: the output, or the gradients at both ends of the network."""
    if not row.is_training:
        return lambda: {"output": run(x)}
    weights: list[Any] = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    labels = torch.arange(row.batch, device=x.device)
    # The update runs, but leaves the weights as they are, so that steps can be compared.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)

    def step() -> dict[str, torch.Tensor]:
        optimizer.zero_grad()
        with torch.set_grad_enabled(True):
            with torch.autocast(x.device.type, dtype, enabled=dtype != torch.float32):
                loss = nn.functional.cross_entropy(run(x), labels)
            loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return {"first gradient": weights[0].grad, "last gradient": weights[-1].grad}

    return step


def prepare(machine: Machine, row: Row, label: str, is_warm: bool) -> Measure:
    torch.manual_seed(0)
    network = NETWORKS[row.network]
    model = network.make_model(machine.device).train(row.is_training)
    x = network.make_input(row.batch, machine.device)
    expected = make_step(model, model, x, row, torch.float32)()
    dtype = torch.bfloat16 if machine.is_gpu else torch.float32
    if not row.is_training:
        model.to(dtype)
        x = x.to(dtype) if x.is_floating_point() else x
    torch.backends.cudnn.benchmark = True
    eager_errors = {
        name: timing.relative_error(tensor, expected[name])
        for name, tensor in make_step(model, model, x, row, dtype)().items()
    }

    reports: list[Any] = []
    start = time.perf_counter()
    step = make_step(compile_model(model, label, row, reports), model, x, row, dtype)
    result = step()
    machine.synchronize()
    facts: Facts = {"first_call_seconds": time.perf_counter() - start, "device": machine.product}
    # Rounding errors grow through a network, so the allowance follows eager mode's own.
    facts["eager_error"] = max(eager_errors.values())
    facts["relative_error"] = max(
        timing.check(result, {name: expected[name]}, error + min(error, 0.15) + 1e-3)
        for name, error in eager_errors.items()
    )
    if is_warm:
        return facts.copy
    if reports:
        plans = [plan.report() for report in reports for plan in report.plans]
        facts["kernels"] = sum(len(plan["launches"]) for plan in plans)
        facts["plans"] = len(plans)
        facts["leftovers"] = [str(each) for report in reports for each in report.leftovers]
    for _ in range(3):
        # Inductor records its CUDA graphs during the first calls.
        step()
    return functools.partial(measure, machine, step, facts, row, label)


def _wall_microseconds(machine: Machine, step: Step, calls: int) -> float:
    machine.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    machine.synchronize()
    return 1e6 * (time.perf_counter() - start) / calls


def measure(machine: Machine, step: Step, facts: Facts, row: Row, label: str) -> Facts:
    if not machine.is_gpu:
        return {**facts, "wall_microseconds": machine.microseconds([step])}
    torch.cuda.reset_peak_memory_stats()
    # Long bursts let the host's caches warm, and make filling the device's queue negligible.
    calls = math.ceil(_BURST_MICROSECONDS / _wall_microseconds(machine, step, 3))
    # On a shared host, one process may run three times slower for a second at a time.
    samples = [_wall_microseconds(machine, step, calls) for _ in range(_BURSTS)]
    facts["wall_microseconds"], facts["wall_samples"] = min(samples), samples
    # Inductor's own graphs cannot be captured again, and their memory is not counted as allocated.
    if label != "reduce-overhead":
        facts["peak_mebibytes"] = torch.cuda.max_memory_allocated() / 2**20
        facts["microseconds"] = machine.microseconds([step])
    return facts


def main() -> int:
    parser = options.make_parser(__doc__)
    options.add_pool_options(parser)
    add = parser.add_argument
    add("--peers", type=options.names(PEERS), default=PEERS[:3], help=f"of {','.join(PEERS)}")
    add("--warm-start", action="store_true", help="time each first call again, in a new process")
    add("--threads", type=int, help="on the CPU")
    arguments = parser.parse_args()
    machine = Machine(arguments.device == "gpu", arguments.threads)
    entries = [
        (row, label)
        for label in (OURS, *arguments.peers)
        for row in all_rows(machine.is_gpu)
        if re.search(arguments.match, row.name)
        and (label not in ("reduce-overhead", "unguarded") or (machine.is_gpu and row.batch == 1))
    ]
    if not entries:
        parser.error("no row matches")
    cores = len(os.sched_getaffinity(0))
    share = max(cores // min(arguments.workers or cores, len(entries)), 1)
    for variable in timing.COMPILER_LIMITS:
        os.environ.setdefault(variable, str(share))

    def run_all(is_warm: bool) -> Iterator[tuple[Row, str, Facts]]:
        jobs = [functools.partial(prepare, machine, *entry, is_warm) for entry in entries]
        prepared_by, end = options.deadlines(arguments, 1.2 * len(jobs))
        with Pool(
            jobs, machine.start, machine.tidy, arguments.workers, shares_workers=False
        ) as pool:
            for index, facts in pool.prepare(prepared_by):
                row, label = entries[index]
                options.report_failure(f"{row.name} [{label}]", facts, arguments.verbose)
            say(f"prepared after {options.elapsed():.0f} s")
            for index in () if arguments.prepare else range(len(jobs)):
                yield *entries[index], pool.measure(index, end)

    rows: dict[str, Facts] = {}
    recorded: Facts = {"benchmark": "models", "device": arguments.device}
    for is_warm in (False, True) if arguments.warm_start else (False,):
        for row, label, facts in run_all(is_warm):
            kept = rows.setdefault(row.name, {"name": row.name, "entries": {}})["entries"]
            if is_warm:
                kept[label]["warm_start_seconds"] = facts.get("first_call_seconds")
            else:
                kept[label] = facts
                recorded["device"] = facts.get("device", recorded["device"])
            say(f"{row.name:<36}{label:<16}{describe(kept[label])}")
            options.record(arguments.json, {**recorded, "rows": list(rows.values())})
    return int(any("error" in row["entries"][OURS] for row in rows.values()))


def describe(facts: Facts) -> str:
    if "error" in facts:
        return " ".join(facts["error"].split())[:200]
    shown = [
        f"{title} {number(facts[key], digits)}"
        for key, (title, digits) in MODEL_COLUMNS.items()
        if facts.get(key)
    ]
    shown.append(f"error {facts['relative_error']:.1e} (eager {facts['eager_error']:.1e})")
    shown += [f"{key} {facts[key]}" for key in ("plans", "kernels", "leftovers") if facts.get(key)]
    return "; ".join(shown)


if __name__ == "__main__":
    raise SystemExit(main())
