"""cuDNN's small conveniences: `graph`, `jit` and `graph_cache`."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from hipdnn_backend.model import DataType
from hipdnn_frontend.cudnn.builder import NamedGraph, pygraph
from hipdnn_frontend.cudnn.handles import AnyHandle
from hipdnn_frontend.enums import HeuristicMode
from hipdnn_frontend.tensors import Tensor


@contextlib.contextmanager
def graph(
    handle: AnyHandle | None,
    name: str = "cudnn_graph",
    io_data_type: Any = DataType.HALF,
    intermediate_data_type: Any = DataType.FLOAT,
    compute_data_type: Any = DataType.FLOAT,
) -> Iterator[tuple[pygraph, list[Tensor]]]:
    """Gives a new `pygraph` and an empty list. Leaving the block does nothing."""
    yield NamedGraph(name, io_data_type, intermediate_data_type, compute_data_type, handle), []


def jit[**Parameters](
    heur_modes: HeuristicMode | Iterable[HeuristicMode] = HeuristicMode.A, **ignored: Any
) -> Callable[
    [Callable[Parameters, tuple[pygraph, Iterable[Tensor]]]],
    Callable[Parameters, tuple[pygraph, list[int]]],
]:
    """Makes a function that returns a graph and tensors return it built, and their uids."""
    modes = [heur_modes] if isinstance(heur_modes, HeuristicMode) else list(heur_modes)

    def decorate(
        describe: Callable[Parameters, tuple[pygraph, Iterable[Tensor]]],
    ) -> Callable[Parameters, tuple[pygraph, list[int]]]:
        @functools.wraps(describe)
        def build(
            *arguments: Parameters.args, **named: Parameters.kwargs
        ) -> tuple[pygraph, list[int]]:
            built, tensors = describe(*arguments, **named)
            if not built.get_execution_plan_count():
                built.build(modes)
            return built, [tensor.get_uid() for tensor in tensors]

        return build

    return decorate


def graph_cache[**Parameters, Result](
    key_fn: Callable[..., Hashable], maxsize: int = 256
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Remembers results by `key_fn` of the arguments. Past `maxsize`, the oldest is dropped."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        results: dict[Hashable, Result] = {}
        lock = threading.Lock()

        @functools.wraps(function)
        def cached(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            key = key_fn(*arguments, **named)
            with contextlib.suppress(KeyError):
                return results[key]
            result = function(*arguments, **named)
            with lock:
                results[key] = result
                if len(results) > maxsize:
                    del results[next(iter(results))]
            return result

        return cached

    return decorate
