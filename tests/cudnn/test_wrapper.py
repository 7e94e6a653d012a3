"""`with cudnn.Graph() as graph`."""

import weakref

import pytest

import hipdnn_frontend.cudnn as cudnn
from tests.cudnn.helpers import cpu_handle, random, scalar

torch = pytest.importorskip("torch")

TYPES = dict.fromkeys(("io_data_type", "intermediate_data_type", "compute_data_type"), torch.double)


def wrapper(**settings):
    return cudnn.Graph(**{"handle": cpu_handle(), **TYPES, **settings})


def residual(a, b, **settings):
    """relu(a @ b + a), in which one array is two operands."""
    with wrapper(**settings) as graph:
        y = graph.relu(graph.add(graph.matmul(A=a, B=b), a), name="last")
        y.set_output(True).set_name("result").set_uid(50)
    return graph, y


def test_any_kind_of_key_gives_the_order():
    a, b = random(1, 3, 3).requires_grad_(), random(1, 3, 3)
    graph, y = residual(a, b, inputs=["matmul.0::B", "add.0::1"], outputs=["last::OUT_0"])
    x, w = random(1, 3, 3), random(1, 3, 3)
    torch.testing.assert_close(graph(w, x), (x @ w + x).relu())
    for output in ("result", 50, y):
        graph.set_io_tuples([a, b], [output])
        torch.testing.assert_close(graph(x, w), (x @ w + x).relu())


def test_a_dict_gets_the_outputs_that_it_lacks():
    a, b = random(1, 3, 3), random(1, 3, 3)
    graph, y = residual(a, b)
    arrays = {"add.0::1": a, "matmul.0::B": b}
    assert graph(arrays) is arrays
    torch.testing.assert_close(arrays.pop("last::OUT_0"), (a @ b + a).relu())
    given = torch.zeros_like(a)
    assert len(graph(arrays | {y: given})) == 3
    torch.testing.assert_close(given, (a @ b + a).relu())
    with pytest.raises(RuntimeError, match=r"missing: \['matmul.0::B'\]"):
        graph({"matmul.0::A": a})


def test_several_outputs_and_arrays_inside_tuples():
    q, mask, gain = random(1, 1, 4, 4), (random(1, 1, 4, 4) > 0).float(), scalar(2)
    with wrapper() as graph:
        o, stats = graph.sdpa(q, q, q, generate_stats=True, dropout=(mask, gain))
        graph.set_io_tuples(["sdpa.0::2", "sdpa.0::dropout::0", gain], ["sdpa.0::Stats", o])
        o.set_output(True)
        stats.set_output(True)
    results = graph(q, mask, gain)
    expected = [(q @ q.mT).logsumexp(3, True).float(), (2 * mask * (q @ q.mT).softmax(3)) @ q]
    assert isinstance(results, list)
    torch.testing.assert_close(results, expected)


def test_temporary_arrays_are_neither_confused_nor_kept():
    with wrapper(inputs=["neg.0::0", "neg.1::0"], outputs=["sub.0::OUT_0"]) as graph:
        first = random(3)
        alive = weakref.ref(first)
        a = graph.neg(first)
        del first
        graph.sub(a, graph.neg(random(3))).set_output(True)
    x, y = random(3), random(3)
    assert alive() is None and torch.equal(graph(x, y), y - x)


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["matmul.0::A"], ["result"], "neither inputs nor outputs: .'matmul.0::B'"),
        (["matmul.0::A", "matmul.0::B"], [], "neither inputs nor outputs: .'last::OUT_0'"),
        (["matmul.0::A", "add.0::1"], ["result"], "input 1 .* duplicate"),
        (["matmul.0::C"], ["result"], "input 0 .* not a non-virtual"),
        (["matmul.0::A", "matmul.0::B"], ["unknown"], "output 0 .'unknown'"),
        ("matmul.0::A", ["result"], "list or tuple"),
    ],
)
def test_each_buffer_is_listed_once(inputs, outputs, message):
    with pytest.raises(ValueError, match=message):
        residual(random(1, 3, 3), random(1, 3, 3), inputs=inputs, outputs=outputs)


def test_handle_and_workspace_may_be_left_to_the_call(monkeypatch):
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")
    a, b = random(1, 3, 3), random(1, 3, 3)
    graph, _ = residual(a, b, handle=None, workspace_alloc=False, inputs=[a, b], outputs=[50])
    with pytest.raises(RuntimeError, match="needs a handle"):
        graph(a, b)
    with pytest.raises(RuntimeError, match="needs a workspace"):
        graph(a, b, handle=cpu_handle())
    space = torch.empty(graph.get_workspace_size(), dtype=torch.uint8)
    torch.testing.assert_close(
        graph(a, b, handle=cpu_handle(), workspace=space), (a @ b + a).relu()
    )
    with pytest.raises(ValueError, match="2 inputs, but got 1"):
        graph(a, handle=cpu_handle(), workspace=space)


def test_misuse_is_refused():
    x = random(3)
    with wrapper() as graph:
        graph.neg(x, name="once").set_output(True)
        with pytest.raises(ValueError, match="'once' is already used"):
            graph.abs(x, name="once")
        for name in ("build", "execute", "validate", "deselect_engines", "build_plan_at_index"):
            with pytest.raises(RuntimeError, match=f"{name} is not allowed"):
                getattr(graph, name)
        with pytest.raises(RuntimeError, match="with block ends"):
            graph(x)
    with pytest.raises(RuntimeError, match="is built"):
        graph.abs(x)
    with pytest.raises(ValueError, match="set_io_tuples"):
        graph(x)
    assert not hasattr(graph, "unknown")
    with pytest.raises(KeyError, match="the caller's own"), wrapper():
        raise KeyError("the caller's own")


@pytest.mark.gpu
def test_the_shared_handle_follows_pytorchs_stream():
    x = torch.zeros(4096, device="cuda", dtype=torch.float64)
    with wrapper(handle="auto", inputs=[x], outputs=["neg.0::OUT_0"]) as graph:
        graph.neg(x).set_output(True)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        y = graph(x)
    x.fill_(3)
    captured.replay()
    assert torch.equal(y, -x)
