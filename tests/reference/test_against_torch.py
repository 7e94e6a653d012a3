"""The reference agrees with PyTorch in float64."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
import torch

from hipdnn_backend.checking import (
    REFERENCE_ENGINE,
    make_inputs,
    reference_values,
    run_graph,
)
from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.testing import FAMILIES, Size, find_case, select_cases
from hipdnn_plugin_sdk.testing.families import attention
from hipdnn_plugin_sdk.testing.sketch import case
from hipdnn_providers.reference.dropout import philox
from tests.reference.shared_graphs import HEAVY, load_shared_graph, shared_graph_names
from tests.reference.torch_graph import TorchGraph


def check(graph, given=None):
    inputs = make_inputs(graph, 0, given)
    expected = TorchGraph(graph, inputs).run()
    for uid, values in reference_values(graph, inputs).items():
        message = f"{graph.name}: {graph.tensors[uid].label}"
        if values.dtype == np.int64:
            np.testing.assert_array_equal(values, expected[uid], message)
        else:
            size = np.abs(values[np.abs(values) < 1e30]).max(initial=0)
            # PyTorch's softplus gradient is exactly 1 past its threshold, 2e-9 from the formula.
            np.testing.assert_allclose(
                values, expected[uid], 3e-9, 1e-10 + 1e-12 * size, True, message
            )


def check_cases(cases):
    for each in cases:
        sketch = each.sketch()
        check(sketch.graph(each.name), sketch.given)


@pytest.mark.parametrize("family", FAMILIES)
def test_small_cases(family):
    check_cases(select_cases([family]))


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_medium_cases(family):
    check_cases(each for each in select_cases([family], "medium") if each.size is Size.MEDIUM)


def test_work_cut_into_blocks():
    names = (
        "pointwise/broadcast-70000x3x2-70000x1x1",
        "batchnorm/training-32x3x67x61-saved-running",
        "norm/layernorm_backward-70001x6",
        "block_scale/quantize-1024x130-fp4_e2m1-axis=0",
        "resample/forward-maxpool-4x24x57x55-half",
    )
    check_cases(map(find_case, names))
    band = {"left_bound": 300, "causal_mask_bottom_right": True, "dropout": "random"}
    sizes = (1, 2, 600, 1100, 4)
    check_cases(
        [
            case(attention.forward, sizes, tiles=True, **band),
            case(attention.backward, sizes, bias=(1, 1100), io=DataType.DOUBLE, **band),
        ]
    )


def test_attention_gradients_are_those_of_the_forward_pass():
    cases = [each for each in select_cases(["attention"]) if each.draw is attention.backward]
    floats = [each for each in cases if each.io is DataType.FLOAT]
    assert len(floats) > 20
    check_cases(dataclasses.replace(each, io=DataType.DOUBLE) for each in floats)


def test_attention_is_pytorchs():
    graph = case(attention.forward, (2, 4, 9, 9, 8), kv_heads=(2, 2), causal_mask=True).graph()
    inputs, (node,) = make_inputs(graph), graph.nodes
    q, k, v = (torch.from_numpy(inputs[each.uid]).double() for each in (node.q, node.k, node.v))
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )
    np.testing.assert_allclose(reference_values(graph, inputs)[node.o.uid], expected, atol=1e-14)


def test_attention_needs_no_square_of_memory():
    graph = case(attention.forward, (1, 1, 4096, 4096, 8), causal_mask=True).graph()
    inputs = make_inputs(graph)
    tracemalloc.start()
    try:
        reference_values(graph, inputs)
        assert tracemalloc.get_traced_memory()[1] < 4096 * 4096 * 8 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("counter", "offset", "seed", "expected"),
    [
        (0, 0, 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (-1, -1, -1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            0x85A308D3_243F6A88 - 2**64,
            0x03707344_13198A2E,
            0x299F31D0_A4093822,
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_its_known_answers(counter, offset, seed, expected):
    assert tuple(philox(np.array([counter]), offset, seed)[0]) == expected


@pytest.mark.parametrize("name", shared_graph_names())
def test_shared_graphs(name):
    graph = load_shared_graph(name)
    if name not in HEAVY:
        check(graph)
        return
    inputs, (node,) = make_inputs(graph), graph.nodes
    outputs = run_graph(graph, inputs, engine=REFERENCE_ENGINE, device="cpu")
    q, k, v = (torch.from_numpy(inputs[each.uid]).double() for each in (node.q, node.k, node.v))
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True, scale=node.attn_scale_value
    )
    np.testing.assert_allclose(outputs[node.o.uid], expected, rtol=2**-11, atol=2**-25)
