"""Attention keeps cuDNN's meanings, where the graph format's differ."""

import pytest

import hipdnn_frontend.cudnn as cudnn
from tests.cudnn.helpers import assert_close, evaluate, gradients, new_graph, random, scalar

torch = pytest.importorskip("torch")

BOTTOM_RIGHT = cudnn.diagonal_alignment.BOTTOM_RIGHT
QUERIES, KEYS = 5, 8


def operands():
    return random(2, 2, QUERIES, 4), random(2, 1, KEYS, 4), random(2, 1, KEYS, 3)


def attend(q, k, v, bias=0, scale=1.0, kept=1):
    return (torch.softmax(scale * q @ k.mT + bias, 3) * kept) @ v


def band(lowest, highest):
    """A bias that keeps the keys whose position less the query's is in this range."""
    distance = torch.arange(KEYS) - torch.arange(QUERIES)[:, None]
    return torch.where((lowest <= distance) & (distance <= highest), 0, -torch.inf)


@pytest.mark.parametrize(
    ("options", "lowest", "highest"),
    [
        ({}, -9, 9),
        ({"use_causal_mask": True, "diagonal_alignment": BOTTOM_RIGHT}, -9, 0),
        ({"use_causal_mask_bottom_right": True}, -9, 3),
        ({"use_causal_mask": True, "sliding_window_length": 1}, 0, 0),
        ({"use_causal_mask_bottom_right": True, "diagonal_band_left_bound": 3}, 1, 3),
        ({"sliding_window_length": 2, "attn_scale": 0.25}, -1, 9),
        ({"diagonal_alignment": BOTTOM_RIGHT, "diagonal_band_right_bound": 1}, -9, 4),
    ],
    ids=str,
)
def test_scale_and_band_forward_and_backward(options, lowest, highest):
    def describe(graph, Q, K, V, DO):
        o, stats = graph.sdpa(Q, K, V, is_inference=False, name="n", **options)
        assert stats.get_data_type() is cudnn.data_type.FLOAT
        stats.set_data_type(torch.float64)
        return [o, stats, *graph.sdpa_backward(Q, K, V, o, DO, stats, name="n", **options)]

    def forward(q, k, v):
        return attend(q, k, v, bias, scale)

    (q, k, v), loss = operands(), random(2, 2, QUERIES, 3)
    bias, scale = band(lowest, highest), options.get("attn_scale", 1.0)
    found = evaluate(describe, q, k, v, loss)
    assert list(found) == ["n::O", "n::Stats", "n::dQ", "n::dK", "n::dV"]
    stats = (scale * q @ k.mT + bias).logsumexp(3, keepdim=True)
    assert_close(found, forward(q, k, v), stats, *gradients(forward, loss, q, k, v))


def test_bias_gradient_with_a_dropout_mask_and_a_scale_tensor():
    def describe(graph, Q, K, V, BIAS, DO, SCALE, MASK, GAIN, INVERSE):
        shared = {"attn_scale": SCALE, "bias": BIAS}
        o, stats = graph.sdpa(Q, K, V, generate_stats=True, dropout=(MASK, GAIN), **shared)
        stats.set_data_type(torch.float64)
        dbias = graph.tensor_like(BIAS, "dbias")
        shared |= {"dBias": dbias, "dropout": (MASK, GAIN, INVERSE)}
        return [o, *graph.sdpa_backward(Q, K, V, o, DO, stats, **shared), dbias]

    def forward(*arrays):
        return attend(*arrays, scale=0.3, kept=2 * mask)

    arrays, loss = (*operands(), random(1, 2, QUERIES, KEYS)), random(2, 2, QUERIES, 3)
    mask = (random(2, 2, QUERIES, KEYS) > 0).float()
    found = evaluate(describe, *arrays, loss, scalar(0.3), mask, scalar(2), scalar(0.5))
    assert_close(found, forward(*arrays), *gradients(forward, loss, *arrays))


def test_random_dropout_applies_the_mask_that_it_dumps():
    def describe(graph, Q, K, V, SEED, OFFSET):
        dump = graph.tensor_like(random(2, 2, QUERIES, KEYS), "dump")
        options = {"dropout": (0.5, SEED, OFFSET), "rng_dump": dump}
        return [*graph.sdpa(Q, K, V, is_inference=True, **options), dump]

    q, k, v = operands()
    found = evaluate(describe, q, k, v, scalar(7).long(), scalar(0).long())
    assert 0.3 < found["dump"].mean() < 0.7
    assert_close(found, attend(q, k, v, kept=2 * found["dump"]), found["dump"])


def test_paged_keys_with_lengths_and_a_sink():
    def describe(graph, Q, K, V, TABLE, QUERY_COUNTS, KEY_COUNTS, SINK):
        return graph.sdpa(
            Q,
            K,
            V,
            generate_stats=False,
            use_padding_mask=True,
            seq_len_q=QUERY_COUNTS,
            seq_len_kv=KEY_COUNTS,
            paged_attention_k_table=TABLE,
            paged_attention_v_table=TABLE,
            paged_attention_max_seq_len_kv=KEYS,
            sink_token=SINK,
        )

    def counts(*values):
        return torch.tensor(values, dtype=torch.int32).reshape(2, 1, -1, 1)

    (q, k, v), sink = operands(), random(1, 2, 1, 1)
    pools = [array.reshape(4, 1, 4, -1).flip(0) for array in (k, v)]
    found = evaluate(describe, q, *pools, counts(3, 2, 1, 0), counts(5, 5), counts(8, 3), sink)
    scores = (q @ k.mT).masked_fill(torch.arange(KEYS) >= counts(8, 3), -torch.inf).exp()
    assert_close(found, scores / (scores.sum(3, keepdim=True) + sink.exp()) @ v)


@pytest.mark.parametrize("bound", ["right_bound", "diagonal_band_right_bound"])
def test_fp8_attention_applies_its_scales(bound):
    def describe(graph, *tensors):
        return graph.sdpa_fp8(*tensors, generate_stats=False, name="n", **{bound: 0})

    q, k, v = (array.to(torch.float8_e4m3fn) for array in operands())
    found = evaluate(describe, q, k, v, *map(scalar, (0.5, 0.25, 2, 1 / 256, 256, 3)))
    assert list(found) == ["n::O", "n::Amax_S", "n::Amax_O"]
    scores = 0.125 * q.double() @ k.double().mT + band(-9, 0)
    weights = (scores - scores.amax(3, keepdim=True)).exp()
    rounded = (256 * weights).to(torch.float8_e4m3fn).double() / 256
    o = rounded / weights.sum(3, keepdim=True) @ (2 * v.double())
    assert_close(found, 3 * o, scalar(1), scalar(o.abs().max()))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"generate_stats": None}, RuntimeError, "exactly one"),
        ({"is_inference": True}, RuntimeError, "exactly one"),
        ({"use_causal_mask": True, "diagonal_band_right_bound": 0}, RuntimeError, "at most one"),
        ({"use_causal_mask": True, "use_causal_mask_bottom_right": True}, RuntimeError, "at most"),
        ({"sliding_window_length": 2, "diagonal_band_left_bound": 2}, RuntimeError, "not both"),
        ({"diagonal_band_left_bound": 0}, RuntimeError, "left bound is 0"),
        ({"diagonal_band_right_bound": -1}, RuntimeError, "right bound is -1"),
        ({"seq_len_q": cudnn.tensor()}, RuntimeError, "use_padding_mask"),
        ({"dropout": 0.1}, TypeError, "dropout is"),
        ({"score_mod": print}, NotImplementedError, "score_mod"),
    ],
)
def test_a_refused_call_adds_no_node(options, kind, message):
    graph = new_graph()
    with pytest.raises(kind, match=message):
        graph.sdpa(*map(graph.tensor_like, operands()), **{"generate_stats": False, **options})
    assert not graph.get_nodes()
