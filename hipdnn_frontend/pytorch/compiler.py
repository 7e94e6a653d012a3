"""The entry point: AOTAutograd makes ATen graphs, and each is specialised when it is first run."""

import collections
import functools
import logging
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from hipdnn_frontend._launcher import identities
from hipdnn_frontend.pytorch import freezing, nodes, rewrites, saving
from hipdnn_frontend.pytorch.aliasing import AliasCheck
from hipdnn_frontend.pytorch.decompositions import decompositions
from hipdnn_frontend.pytorch.options import Options
from hipdnn_frontend.pytorch.program import Program

MAX_PROGRAMS = 128
"""How many sets of shapes a graph keeps plans for. The oldest goes first."""

_log = logging.getLogger("hipdnn_frontend.pytorch")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    parsed = Options.parse(options, mode)
    rewrites.keep_attention_fused(module)
    weights = freezing.find_weights(module, example_inputs) if parsed.freeze else set()
    compile_module = aot_autograd(
        inference_compiler=functools.partial(CompiledAten, "inference", parsed, weights=weights),
        fw_compiler=functools.partial(CompiledAten, "forward", parsed),
        bw_compiler=functools.partial(CompiledAten, "backward", parsed),
        decompositions=decompositions(),
        partition_fn=_split_forward_and_backward,
        keep_inference_input_mutations=True,
    )
    return compile_module(module, example_inputs)


def _split_forward_and_backward(joint: fx.GraphModule, *arguments: Any, **keywords: Any) -> Any:
    saving.gate_before_unpooling(joint.graph)
    saving.narrow_pooling_indices(joint.graph)
    return min_cut_rematerialization_partition(joint, *arguments, **keywords)


class CompiledAten:
    """An ATen graph, with a program for each set of sizes, and of frozen weights, that it meets."""

    def __init__(
        self,
        kind: str,
        options: Options,
        module: fx.GraphModule,
        examples: Sequence[Any],
        weights: Container[int] = (),
    ) -> None:
        # Asks AOTAutograd for one list of arguments. Its wrappers copy only instance attributes.
        self._boxed_call = True
        self._kind = kind
        self._options = options
        self._module = module
        self._graph = rewrites.copy_graph(module.graph)
        inputs = list(enumerate(self._graph.find_nodes(op="placeholder")))
        self._is_dynamic = any(nodes.is_symbolic(nodes.fake(node)) for _, node in inputs)
        self._numbers = [place for place, node in inputs if rewrites.pass_as_tensor(node)]
        self._symbolic = [
            place
            for place, node in inputs
            if nodes.is_symbolic(nodes.fake(node)) and place not in self._numbers
        ]
        self._frozen = [place for place, node in inputs if freezing.is_weight(node, weights)]
        # The repeated position makes it return a tuple even for one weight.
        self._weights = (
            operator.itemgetter(*self._frozen, *self._frozen[:1]) if self._frozen else None
        )
        self._aliases = AliasCheck(self._graph)
        self._programs: collections.OrderedDict[object, Program] = collections.OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        for position in self._numbers:
            arguments.append(torch.tensor(arguments[position], device="cpu"))
        key: list[Any] = [_sizes(arguments[position]) for position in self._symbolic]
        has_aliases = bool(self._aliases.written) and self._aliases.finds_any(arguments)
        key.append(has_aliases)
        if self._weights is not None:
            # Dynamo reuses a graph for every instance of a module's class.
            key.append(identities(self._weights(arguments)))
        if program := self._programs.get(tuple(key)):
            return program.run(arguments)
        return self._first_run(tuple(key), arguments, has_aliases)

    def _first_run(self, key: object, arguments: list[Any], has_aliases: bool) -> Any:
        with self._lock, torch.no_grad():
            program = Program(
                self._module,
                rewrites.copy_graph(self._graph),
                arguments,
                self._options,
                is_dynamic=self._is_dynamic,
                is_backward=self._kind == "backward",
                has_aliases=has_aliases,
                frozen=self._frozen,
            )
            # A dead weight's id may be given to another, and its folded copy is then of no use.
            forget = functools.partial(_forget, weakref.ref(self), key)
            program.watchers = [weakref.ref(arguments[place], forget) for place in self._frozen]
            results = program.run(arguments)
            if len(self._programs) >= MAX_PROGRAMS:
                self._programs.popitem(last=False)
            self._programs[key] = program
        report = program.report(self._kind)
        _log.info("%s", report)
        if callable(self._options.report):
            self._options.report(report)
        elif self._options.report:
            print(report, file=sys.stderr)
        return results


def _forget(owner: "weakref.ref[CompiledAten]", key: object, dead: object) -> None:
    if compiled := owner():
        compiled._programs.pop(key, None)


def _sizes(argument: Any) -> object:
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride()
    return argument
