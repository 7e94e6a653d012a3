"""Prints the JSON files of the other benchmarks as Markdown tables, and plots the kernels' rows."""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.results import OURS, OURS_IN_TORCH, PEER_TITLES, Row, number

_TITLES = {OURS: "Ours", OURS_IN_TORCH: "Ours by `torch.compile`", **PEER_TITLES}


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))


def kernel_tables(recorded: dict[str, Any]) -> Iterator[str]:
    for run in recorded["runs"]:
        about = run["machine"]
        threads = f", {about['threads']} threads" if about["threads"] else ""
        yield (
            f"{about['device']}{threads}, PyTorch {about['torch']}. Microseconds a call. The floor "
            f"takes the measured {about['bytes_per_microsecond'] / 1e3:.0f} GB/s and "
            f"{about['operations_per_microsecond'] / 1e6:.3g} TFLOP/s."
        )
        for group, rows in results.by_group(run["rows"]).items():
            labels = [key for key in _TITLES if any(results.time_of(row, key) for row in rows)]
            yield f"Group {group}: {results.summary(rows)}."
            yield table(
                ["Workload", "Floor", *(_TITLES[label] for label in labels), "Best peer / ours"],
                (
                    [
                        row["name"],
                        number(row["floor"]),
                        *(number(results.time_of(row, label)) for label in labels),
                        number(results.speedup(row), 2),
                    ]
                    for row in rows
                ),
            )


def host_tables(recorded: dict[str, Any]) -> Iterator[str]:
    lines = ([row["name"], f"{row['value']:.2f} {row['unit']}"] for row in recorded["rows"])
    yield table([f"Host time, {recorded['device']}", "Time"], lines)


MODEL_COLUMNS = {
    "microseconds": ("Device µs", 0),
    "wall_microseconds": ("Wall µs", 0),
    "peak_mebibytes": ("Peak MiB", 0),
    "first_call_seconds": ("First call s", 1),
    "warm_start_seconds": ("Warm start s", 1),
}


def model_tables(recorded: dict[str, Any]) -> Iterator[str]:
    yield table(
        [f"Model, {recorded['device']}", *(title for title, _ in MODEL_COLUMNS.values())],
        (
            [
                f"{row['name']}, {label}",
                *(number(facts.get(key), digits) for key, (_, digits) in MODEL_COLUMNS.items()),
            ]
            for row in recorded["rows"]
            for label, facts in row["entries"].items()
        ),
    )


_TABLES = {"kernels": kernel_tables, "host_time": host_tables, "models": model_tables}


def plot(rows: list[Row], title: str, path: Path) -> None:
    """Each row's speed over its best peer's, with the speed that the floor would allow."""
    import matplotlib
    from matplotlib.figure import Figure

    ratios = [results.speedup(row) or 0 for row in rows]
    limits = [(results.best_peer(row) or 0) / row["floor"] for row in rows]
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color="#2b6cb0", label="ours")
    axes.scatter(limits, places, marker="|", color="#c05621", label="hardware floor", zorder=3)
    axes.axvline(1, color="black", linewidth=0.8, label="best peer")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(places, [row["name"] for row in rows], fontsize=8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(f"Speed over the best peer, {title}", fontsize=10)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hipdnn"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.svg", help="of the first file's last run"
    )
    parser.add_argument("--groups", default="N,C,M", help="the groups to plot")
    arguments = parser.parse_args()
    recordings = [json.loads(path.read_bytes()) for path in arguments.files]
    for recorded in recordings:
        print("\n\n".join(_TABLES[recorded["benchmark"]](recorded)), end="\n\n")
    if arguments.plot:
        run, groups = recordings[0]["runs"][-1], arguments.groups.split(",")
        rows = [row for row in run["rows"] if row["group"] in groups and results.speedup(row)]
        if not rows:
            parser.error("no row of those groups has both our time and a peer's")
        plot(rows, run["machine"]["device"], arguments.plot)


if __name__ == "__main__":
    main()
