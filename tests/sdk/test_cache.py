"""The disk cache and its keys."""

import dataclasses
import os
import signal
import subprocess
import sys
import time
import warnings

import pytest

from hipdnn_backend import cache
from hipdnn_backend.canonical import graph_key
from hipdnn_backend.descriptors import lower, serialize_graph
from hipdnn_backend.formats import wire
from hipdnn_backend.model import DataType, GraphBuilder, PointwiseMode
from hipdnn_plugin_sdk.testing import select_cases

KEY = cache.make_key("key")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("HIPDNN_DISABLE_CACHE", raising=False)
    return tmp_path / "cache"


def test_entries_come_back_and_are_private(root):
    assert cache.get("plans", KEY) is None
    assert cache.put("plans", KEY, b"code")
    assert cache.get("plans", KEY) == b"code"
    assert cache.get("kernels", KEY) is None
    assert [path.stat().st_mode & 0o077 for path in (root, *root.rglob("*"))] == [0, 0, 0]


def test_a_damaged_or_misplaced_entry_is_a_miss_and_is_replaced(root):
    cache.put("plans", KEY, b"code" * 100)
    entry = root / "plans" / KEY
    whole = entry.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole[:-1] + b"?", whole + b"\0"):
        entry.write_bytes(damaged)
        assert cache.get("plans", KEY) is None
    cache.put("plans", KEY, b"new")
    assert cache.get("plans", KEY) == b"new"
    other = cache.make_key("other")
    entry.rename(entry.with_name(other))
    assert cache.get("plans", other) is None


def test_an_entry_that_others_may_write_is_a_miss(root):
    cache.put("plans", KEY, b"code")
    (root / "plans" / KEY).chmod(0o666)
    assert cache.get("plans", KEY) is None


def test_a_key_cannot_name_another_file(root):
    with pytest.raises(ValueError, match="make_key"):
        cache.put("plans", "../outside", b"")


@pytest.mark.parametrize("spelling", ["1", "TRUE", "on", "Yes", "enable", "enabled"])
def test_it_can_be_turned_off(root, monkeypatch, spelling):
    cache.put("plans", KEY, b"code")
    monkeypatch.setenv("HIPDNN_DISABLE_CACHE", spelling)
    assert cache.get("plans", KEY) is None
    assert not cache.put("plans", KEY, b"other")
    monkeypatch.setenv("HIPDNN_DISABLE_CACHE", "0")
    assert cache.get("plans", KEY) == b"code"


@pytest.mark.parametrize("fault", ["blocked by a file", "no home"])
def test_an_unwritable_folder_costs_one_warning(root, monkeypatch, fault):
    if fault == "no home":
        monkeypatch.delenv("HIPDNN_CACHE_DIR")
        monkeypatch.setenv("HOME", str(root))
    else:
        root.write_text("")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [cache.put("plans", KEY, b"code") for _ in range(3)] == [False] * 3
    (warning,) = caught
    assert str(root) in str(warning.message) and "HIPDNN_CACHE_DIR" in str(warning.message)
    assert not root.is_dir()


def test_the_least_recently_used_go_first_and_foreign_files_stay(root, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_MAX_MB", "1")
    cache.put("plans", KEY, bytes(50_000))
    foreign = root / "plans" / "notes.txt"
    foreign.write_text("mine")
    for number in range(60):
        key = cache.make_key(number)
        cache.put("kernels", key, bytes(50_000))
        os.utime(root / "kernels" / key, (number, number))
        assert cache.get("plans", KEY) is not None
        assert sum(path.stat().st_size for path in root.glob("*/*")) <= 2**20
    assert cache.get("kernels", cache.make_key(0)) is None
    assert cache.get("kernels", cache.make_key(58)) is not None
    assert foreign.exists()


def test_a_process_killed_in_mid_write_leaves_a_usable_cache(root):
    cache.put("plans", KEY, b"earlier")
    script = f"""
import os, signal
from hipdnn_backend import cache
os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
cache.put("plans", {KEY!r}, b"later")
"""
    assert subprocess.run([sys.executable, "-P", "-c", script]).returncode == -signal.SIGKILL
    assert cache.get("plans", KEY) == b"earlier"
    (abandoned,) = root.glob("plans/*.partial")
    os.utime(abandoned, (0, time.time() - 7200))
    cache._bytes_since_trim.clear()
    assert cache.put("plans", KEY, b"later")
    assert cache.get("plans", KEY) == b"later"
    assert not abandoned.exists()


def subtraction(names="xy", skipped_uids=0, swap=False, scale=2.0, **x_fields):
    builder = GraphBuilder()
    for _ in range(skipped_uids):
        builder.virtual()
    x = builder.input(names[0], x_fields.pop("dims", (4, 4)), **x_fields)
    scaled = builder.pointwise(PointwiseMode.MUL, x, builder.constant(scale))
    operands = (scaled, x) if swap else (x, scaled)
    builder.output(builder.pointwise(PointwiseMode.SUB, *operands, name=names), names[1])
    return builder.build(name=names)


def test_a_graphs_key_ignores_names_and_uids_and_nothing_else():
    assert graph_key(subtraction()) == graph_key(subtraction("ab", skipped_uids=5))
    variants = [
        subtraction(),
        subtraction(swap=True),
        subtraction(scale=2.0 + 2.0**-22),
        subtraction(scale=0.0),
        subtraction(scale=-0.0),
        subtraction(dims=(4, 5)),
        subtraction(strides=(8, 1)),
        subtraction(alignment=4),
        subtraction(data_type=DataType.HALF),
        dataclasses.replace(subtraction(), is_override_shape_enabled=True),
    ]
    assert len(set(map(graph_key, variants))) == len(variants)


def test_a_graph_has_the_key_of_what_an_engine_is_shown():
    for case in select_cases():
        graph = case.graph()
        shown = wire.read_graph(serialize_graph(lower(graph))).validated()
        assert graph_key(graph) == graph_key(shown), case.name
