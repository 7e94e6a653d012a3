"""How the host time to build, lower and load a graph grows with its nodes.

python -m benchmarks.graph_size
"""

import argparse
import time
from collections.abc import Callable

import hipdnn_frontend as hipdnn

SMALL, LARGE = 1_000, 10_000
LIMIT_SECONDS = 0.2
LIMIT_GROWTH = 12


def residual_blocks(nodes: int) -> hipdnn.Graph:
    """Convolution, batchnorm, add and ReLU, over and over: 2.25 tensors a node."""
    single = hipdnn.DataType.FLOAT
    graph = hipdnn.Graph().set_io_data_type(single)
    graph.set_intermediate_data_type(single).set_compute_data_type(single)
    convolution = hipdnn.ConvFpropAttributes().set_padding([1, 1])
    convolution.set_stride([1, 1]).set_dilation([1, 1])
    batchnorm = hipdnn.BatchnormInferenceAttributes()
    add = hipdnn.PointwiseAttributes().set_mode(hipdnn.PointwiseMode.ADD)
    relu = hipdnn.PointwiseAttributes().set_mode(hipdnn.PointwiseMode.RELU_FWD)
    x = hipdnn.Tensor.create([8, 64, 28, 28], single)
    for _ in range(nodes // 4):
        y = graph.conv_fprop(x, hipdnn.Tensor.create([64, 64, 3, 3], single), convolution)
        mean, inverse, scale, bias = (hipdnn.Tensor.create([1, 64, 1, 1], single) for _ in range(4))
        y = graph.batchnorm_inference(y, mean, inverse, scale, bias, batchnorm)
        x = graph.pointwise(graph.pointwise(x, y, add), relu)
    x.set_output(True)
    return graph


def _seconds(work: Callable[[], hipdnn.Error]) -> float:
    # Processor time, so that other work on the machine counts for less.
    start = time.process_time()
    work().raise_if_bad()
    return time.process_time() - start


def measure(nodes: int, repeats: int) -> dict[str, float]:
    """The least of several times for each step."""
    handle = hipdnn.create_handle(device="cpu")
    text, data = residual_blocks(nodes).to_json(), residual_blocks(nodes).to_binary()
    rounds = []
    for _ in range(repeats):
        lowering = residual_blocks(nodes).build_operation_graph
        steps: dict[str, Callable[[], hipdnn.Error]] = {
            "build and validate": lambda: residual_blocks(nodes).validate(),
            "validate and lower": lambda lowering=lowering: lowering(handle),  # type: ignore[misc]
            "load binary": lambda: hipdnn.Graph().from_binary(data),
            "load JSON": lambda: hipdnn.Graph().from_json(text),
        }
        rounds.append({name: _seconds(work) for name, work in steps.items()})
    return {name: min(times[name] for times in rounds) for name in rounds[0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    small, large = measure(SMALL, repeats), measure(LARGE, repeats)
    print(f"{'step':20}{f'{SMALL:,} nodes':>14}{f'{LARGE:,} nodes':>14}{'growth':>9}")
    misses = 0
    for name, seconds in small.items():
        growth = large[name] / seconds
        is_miss = seconds >= LIMIT_SECONDS or growth > LIMIT_GROWTH
        misses += is_miss
        times = f"{seconds:12.3f} s{large[name]:12.3f} s{growth:8.1f}x"
        print(f"{name:20}{times}{'  over the target' if is_miss else ''}")
    return int(misses > 0)


if __name__ == "__main__":
    raise SystemExit(main())
