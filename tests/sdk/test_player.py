"""Launch lists through the backend and the player, as the HIP double sees them."""

import ctypes
import dataclasses
import os
import random
import struct
import threading
import zlib

import pytest

from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import load_plan
from hipdnn_backend.model import DataType, GraphBuilder, PointwiseMode
from hipdnn_plugin_sdk import (
    NULL,
    Constant,
    Guard,
    HostScalar,
    Integer,
    Kernel,
    Launch,
    LaunchList,
    LaunchReport,
    Pointer,
    Workspace,
)
from hipdnn_plugin_sdk.encoding import MAGIC
from hipdnn_plugin_sdk.sizes import OPERATORS, Symbol, apply, ceil_div, division_constants
from tests.hip_double.code_objects import fake_image
from tests.sdk.helpers import BAD_PARAM, X, Y, plan_for, refusal, unary_graph
from tests.sdk.scripted import reset_script, with_scripted_engine

# The double computes nothing, so device addresses need no memory behind them.
PACK = {X: 0x1000, Y: 0x2000}
ROWS = Symbol("dim", X, 0, 1000)
ROW_STRIDE = Symbol("stride", X, 0, 8)


def launch(*arguments, grid=(1, 1, 1), name="kernel", **kernel):
    sizes = [
        argument.bits // 8
        if isinstance(argument, Integer)
        else len(argument.data)
        if isinstance(argument, Constant)
        else getattr(argument, "size", 8)
        for argument in arguments
    ]
    return Launch(Kernel(fake_image(**{name: sizes}), name, **kernel), grid, arguments)


def scripted_plan(*launches, graph=None, device=None, **fields):
    reset_script(LaunchList(launches, **fields))
    return plan_for(graph or unary_graph((1000, 8), overrides=True), device)


def scaled_graph():
    builder = GraphBuilder()
    x = builder.input("x", (4,))
    scale = builder.host_scalar("scale", DataType.HALF)
    builder.output(builder.pointwise(PointwiseMode.MUL, x, scale), "y")
    return builder.build()


@with_scripted_engine()
def test_every_kind_of_argument_reaches_the_kernel(double):
    arguments = (
        *(Pointer(3), Pointer(1), Workspace(256), HostScalar(2, 2), NULL),
        *(Constant(b"twenty bytes of text"), Integer(-5), Integer(2**32 - 1), Integer(2**40, 64)),
    )
    first = launch(*arguments, grid=(3, 2, 5), threads=128, shared_bytes=65536)
    launches = (first, launch(name="skipped", grid=(1, 0, 1)), launch(name="last"))
    handle, plan = scripted_plan(*launches, graph=scaled_graph(), workspace_bytes=512)
    assert plan.workspace_size == 512
    handle.stream = stream = handle.device.create_stream()
    host = ctypes.create_string_buffer(b"\0AB")
    plan.execute(handle, {3: 0x3000, 2: ctypes.addressof(host) + 1, 1: 0x1000}, 0x8000)

    seen, last = double.launches
    assert (seen.symbol, last.symbol) == ("kernel", "last")
    assert (seen.grid, seen.block, seen.shared_bytes) == ((3, 2, 5), (128, 1, 1), 65536)
    assert seen.stream == last.stream == stream
    assert seen.arguments == [
        *(struct.pack("Q", address) for address in (0x3000, 0x1000, 0x8100)),
        *(b"AB", bytes(8), b"twenty bytes of text"),
        *(struct.pack("i", -5), b"\xff" * 4, struct.pack("q", 2**40)),
    ]


@with_scripted_engine()
def test_the_first_execute_can_be_captured_and_so_can_a_destroy(double):
    handle, plan = scripted_plan(launch(Pointer(X), name="never_loaded_before"))
    with double.capturing():
        plan.execute(handle, PACK, 0)
        plan.descriptor.close()
    assert [seen.integers for seen in double.launches] == [[0x1000]]


@with_scripted_engine()
def test_a_bad_pack_is_refused_by_name_before_any_launch(double):
    handle, plan = scripted_plan(launch(Pointer(X)), workspace_bytes=64, workspace_alignment=256)
    for pack, workspace, expected in [
        ({X: 0x1000}, 0x100, "'y' (uid 2) is missing"),
        ({X: 0x1000, 99: 0x2000}, 0x100, "'y' (uid 2) is missing"),
        ({X: 0, Y: 0x2000}, 0x100, "'x' (uid 1) has a null pointer"),
        ({X: 0x1000, Y: 0x2004}, 0x100, "'y' (uid 2) is at 0x2004, which breaks its alignment"),
        (Repeating(PACK), 0x100, "'x' (uid 1) is in the variant pack twice"),
        (PACK, 0, "workspace of 64 bytes"),
        (PACK, 0x110, "not aligned to 256"),
    ]:
        status, message = refusal(plan.execute, handle, pack, workspace)
        assert status == BAD_PARAM and expected in message, message
    assert not double.launches
    plan.execute(handle, {99: 0, **PACK}, 0x100)
    assert len(double.launches) == 1


class Repeating(dict):
    """A pack that lists its first entry twice."""

    def __iter__(self):
        return iter([*self.keys(), X])

    def values(self):
        return [self[uid] for uid in self]


@with_scripted_engine()
def test_a_pointer_is_held_to_its_element_size_whatever_is_declared(double):
    builder = GraphBuilder()
    builder.output(builder.pointwise(PointwiseMode.ABS, builder.input("x", (4,), alignment=1)), "y")
    handle, plan = scripted_plan(launch(Pointer(X)), graph=builder.build())
    plan.execute(handle, {X: 0x1004, Y: 0x2000}, 0)
    assert "alignment of 4" in refusal(plan.execute, handle, {X: 0x1002, Y: 0x2000}, 0)[1]


@with_scripted_engine()
def test_overrides_change_grids_and_arguments_for_one_call(double):
    sizes = (ROWS, ROW_STRIDE, *division_constants(ROWS))
    handle, plan = scripted_plan(launch(*map(Integer, sizes), grid=(ceil_div(ROWS, 64), 1, 1)))
    plan.execute(handle, PACK, 0, {X: ((130, 8), (16, 1))})
    plan.execute(handle, PACK, 0)
    for seen, rows, stride, blocks in zip(
        double.launches, (130, 1000), (16, 8), (3, 16), strict=True
    ):
        given = [int.from_bytes(argument, "little") for argument in seen.arguments]
        assert given == [rows, stride, *division_constants(rows)]
        assert seen.grid == (blocks, 1, 1)


@with_scripted_engine()
def test_the_player_computes_what_python_does(double):
    rng = random.Random(0)

    def expressions(rows, stride):
        rng.seed(0)
        values = [rows, stride, -7, 3]
        for _ in range(300):
            operator = rng.choice(list(OPERATORS))
            left, right = rng.choice(values), rng.choice(values)
            if operator.startswith("division"):
                left = apply("max", left, 1)
            if operator == "floordiv":
                right = apply("add", apply("mul", right, 2), 1)
            values.append(apply("max", apply("min", apply(operator, left, right), 2**30), -(2**30)))
        return values

    symbols = expressions(ROWS, ROW_STRIDE)
    handle, plan = scripted_plan(launch(*(Integer(symbol, 64) for symbol in symbols)))
    for rows, stride in [(1000, 8), (1, 0), (2, 2**30), (777, 13)]:
        plan.execute(handle, PACK, 0, {X: ((rows, 8), (stride, 1))})
        assert double.launches[-1].integers == expressions(rows, stride)


@with_scripted_engine()
def test_bad_overrides_are_refused_before_any_launch(double):
    handle, plan = scripted_plan(
        launch(Integer(ROWS)),
        launch(Integer(ROW_STRIDE), Integer(100 // (ROWS - 7)), Integer(ROW_STRIDE * 2**33, 64)),
        launch(grid=(1, ROW_STRIDE, 1)),
        guards=(Guard(apply("le", 2, ROWS), "x needs two rows"),),
    )
    for overrides, expected in [
        ({X: ((1001, 8), (8, 1))}, "dim 0 is overridden with 1001, and must be from 1 to the"),
        ({X: ((0, 8), (8, 1))}, "dim 0 is overridden with 0"),
        ({X: ((9, 8), (-8, 1))}, "stride 0 is overridden with -8"),
        ({X: ((9, 4), (8, 1))}, "dim 1 is overridden with 4, and the plan was built for 8"),
        ({Y: ((1000, 8), (16, 2))}, "'y' (uid 2): stride 0"),
        ({X: ((9,), (8,))}, "has rank 2"),
        ({X: ((1, 8), (8, 1))}, "x needs two rows"),
        ({X: ((7, 8), (8, 1))}, "divides by 0"),
        ({X: ((9, 8), (2**31, 1))}, "overflows"),
        ({X: ((9, 8), (65536, 1))}, "is 65536, outside its range of 0 to 65535"),
    ]:
        status, message = refusal(plan.execute, handle, PACK, 0, overrides)
        assert status == BAD_PARAM and expected in message, message
    handle, plan = scripted_plan(launch(Integer(ROW_STRIDE)))
    assert (
        "is 2147483648" in refusal(plan.execute, handle, PACK, 0, {X: ((1000, 8), (2**31, 1))})[1]
    )
    assert not double.launches


@with_scripted_engine()
def test_a_wrong_launch_list_fails_the_build_with_its_cause(double):
    unloadable = dataclasses.replace(launch(), kernel=Kernel(b"no code object", "kernel"))
    misnamed = dataclasses.replace(launch(), kernel=Kernel(fake_image(one=[]), "other"))
    for wrong, expected in [
        (launch(Pointer(9)), "no device buffer with uid 9"),
        (launch(HostScalar(X, 4)), "no host scalar with uid 1"),
        (launch(Workspace(8)), "Workspace(offset=8)"),
        (launch(Integer(2**32)), "is 4294967296"),
        (launch(Integer(Symbol("dim", X, 2, 1))), "no dim 2"),
        (launch(*[NULL] * 1025), "at most 1024 arguments"),
        (launch(grid=(-1, 1, 1)), "is -1"),
        (launch(threads=2048), "2048 threads"),
        (launch(shared_bytes=65537), "65537 bytes of shared memory, and the device has 65536"),
        (unloadable, "hipErrorInvalidImage"),
        (misnamed, "cannot load kernel 'other'"),
    ]:
        assert expected in refusal(scripted_plan, wrong)[1]


@with_scripted_engine()
def test_a_failed_launch_names_its_kernel_and_ends_the_execute(double):
    handle, plan = scripted_plan(launch(name="failing"), launch(name="later"))
    double.on_launch = lambda seen: 1 / 0
    message = refusal(plan.execute, handle, PACK, 0)[1]
    assert "kernel 'failing'" in message and "hipErrorLaunchFailure" in message
    assert len(double.launches) == 1


@with_scripted_engine()
def test_a_plan_runs_on_its_own_device_from_any_thread(double):
    handle, plan = scripted_plan(launch(), device="hip:1")
    thread = threading.Thread(target=plan.execute, args=(handle, PACK, 0))
    thread.start()
    thread.join()
    plan.execute(handle, PACK, 0)
    assert [seen.device for seen in double.launches] == [1, 1]
    assert Handle().device_name == "hip:0"
    status, message = refusal(plan.execute, Handle("hip:0"), PACK, 0)
    assert status == BAD_PARAM and "hip:1" in message


@with_scripted_engine()
def test_threads_share_a_plan_of_thousands_of_tensors(double):
    builder = GraphBuilder()
    for _ in range(600):
        builder.output(builder.pointwise(PointwiseMode.ABS, builder.input("", (4,))), "")
    graph = builder.build()
    uids = list(graph.tensors)
    launches = [launch(Pointer(uid), Integer(uid, 64)) for uid in uids[::40]]
    _, plan = scripted_plan(*launches, graph=graph)

    def run(number):
        handle = Handle()
        plan.execute(handle, {uid: number << 32 | uid << 4 for uid in reversed(uids)}, 0)

    threads = [threading.Thread(target=run, args=(number,)) for number in range(1, 9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [[number << 32 | uid << 4, uid] for number in range(1, 9) for uid in uids[::40]]
    assert sorted(seen.integers for seen in double.launches) == expected


@with_scripted_engine()
def test_plans_share_modules_and_unused_ones_are_unloaded_in_time(double):
    _, kept = scripted_plan(launch(name="kept"))
    loaded = double.live()["modules"]
    handle, twin = scripted_plan(launch(name="kept"))
    assert double.live()["modules"] == loaded
    twin.descriptor.close()
    for round in range(8):
        scripted_plan(*(launch(name=f"kernel_{round}_{i}") for i in range(100)))[
            1
        ].descriptor.close()
    assert double.live()["modules"] < 400
    kept.execute(handle, PACK, 0)
    assert double.launches[0].symbol == "kept"


@with_scripted_engine()
def test_a_forked_child_gets_an_error_that_names_fork(double):
    handle, plan = scripted_plan(launch())
    memory = handle.device.allocate(16)
    if (child := os.fork()) == 0:
        try:
            assert "fork" in refusal(plan.execute, handle, PACK, 0)[1]
            assert "fork" in refusal(Handle)[1]
            with pytest.raises(RuntimeError, match="fork"):
                handle.device.allocate(16)
            memory.free()
            plan.descriptor.close()
            assert Handle("cpu").device_name == "cpu" and not double.launches
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@with_scripted_engine()
def test_the_report_describes_each_launch(double):
    report = LaunchReport(nodes=(0,), strategy="rows", bytes_moved=64, source='say "é"')
    _, plan = scripted_plan(dataclasses.replace(launch(grid=(ROWS, 1, 1)), report=report))
    described = plan.report()
    assert described["nodes"] == ["Pointwise 'Pointwise_0'"]
    (only,) = described["launches"]
    assert (only["kernel"], only["grid"], only["source"]) == ("kernel", [1000, 1, 1], 'say "é"')


@with_scripted_engine()
def test_a_plan_built_for_a_named_target_runs_only_on_such_a_gpu(double):
    offline, built = scripted_plan(launch(Pointer(Y), Integer(ROWS)), device="gfx942")
    assert offline.device.target.compute_units == 304
    assert "only builds and serializes" in refusal(built.execute, offline, PACK, 0)[1]

    reset_script()
    handle = Handle()
    plan = load_plan(handle, built.serialize())
    plan.execute(handle, PACK, 0, {X: ((5, 8), (8, 1))})
    assert double.launches[0].integers == [0x2000, 5]
    assert plan.serialize() == built.serialize()
    assert "'y' (uid 2) is missing" in refusal(plan.execute, handle, {X: 0x1000}, 0)[1]

    _, other = scripted_plan(launch(), device="gfx1100")
    assert (
        "built for gfx1100, and device 'hip:0' is gfx942"
        in (refusal(load_plan, handle, other.serialize())[1])
    )


@with_scripted_engine()
def test_a_damaged_plan_is_refused(double):
    handle, plan = scripted_plan(launch(Pointer(X)))
    whole = plan.serialize()
    start = whole.index(MAGIC)
    (size,) = struct.unpack_from("<I", whole, start - 4)

    def complaint(offset, word, mend_checksum=False):
        data = bytearray(whole)
        struct.pack_into("<q", data, start + offset, word)
        if mend_checksum:
            struct.pack_into("<q", data, start + 16, zlib.crc32(data[start + 24 : start + size]))
        return refusal(load_plan, handle, bytes(data))[1]

    assert "not one that this engine wrote" in complaint(0, 0)
    assert "format version 2" in complaint(8, 2)
    assert all("checksum" in complaint(offset, -3) for offset in range(16, size, 8))
    assert "bad count" in complaint(40, 2**40, mend_checksum=True)
