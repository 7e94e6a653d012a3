"""Ratios from recorded times. A row is {"group", "name", "floor", "entries": {label: facts}}."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from benchmarks.pool import OUT_OF_TIME

Row = Mapping[str, Any]

OURS = "ours"
OURS_IN_TORCH = "compile"
PEER_TITLES = {
    "eager": "Eager",
    "cudnn": "cuDNN graph",
    "inductor": "Inductor",
    "autotune": "Inductor max-autotune",
}


def time_of(row: Row, label: str) -> float | None:
    microseconds: float | None = row["entries"].get(label, {}).get("microseconds")
    return microseconds


def best_peer(row: Row, peers: Iterable[str] = PEER_TITLES) -> float | None:
    return min(filter(None, (time_of(row, peer) for peer in peers)), default=None)


def speedup(row: Row, peers: Iterable[str] = PEER_TITLES) -> float | None:
    ours, theirs = time_of(row, OURS), best_peer(row, peers)
    return theirs / ours if ours and theirs else None


def by_group(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["group"], []).append(row)
    return groups


def summary(rows: list[Row]) -> str:
    """Geometric means. Rows that lack a ratio are counted, not hidden."""
    ratios = {row["name"]: ratio for row in rows if (ratio := speedup(row))}
    if not ratios:
        timed = sum(time_of(row, OURS) is not None for row in rows)
        return f"{timed} of {len(rows)} rows timed, none beside a peer"
    text = f"{statistics.geometric_mean(ratios.values()):.2f}x the best peer"
    for labels, title in ((["eager"], "eager"), (["inductor", "autotune"], "Inductor")):
        if beside := [ratio for row in rows if (ratio := speedup(row, labels))]:
            text += f", {statistics.geometric_mean(beside):.2f}x {title}"
    worst = min(ratios, key=ratios.__getitem__)
    text += f" ({len(ratios)} of {len(rows)} rows); worst {ratios[worst]:.2f}x, {worst}"
    peers = (row["entries"].get(peer, {}) for row in rows for peer in PEER_TITLES)
    if late := sum(facts.get("error") == OUT_OF_TIME for facts in peers):
        text += f"; {late} peer entries ran out of time, which may flatter ours"
    return text


def number(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:.{digits}f}"
