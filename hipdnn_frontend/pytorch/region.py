"""Running one part of an ATen graph as a hipDNN plan, on PyTorch's stream and allocator."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from hipdnn_backend.model import Dims, live_nodes, replaceable_inputs
from hipdnn_backend.model.tensor import DEFAULT_ALIGNMENT
from hipdnn_frontend import CompiledGraph, FrontendError, Handle, Tensor, create_handle
from hipdnn_frontend.pytorch import hints, nodes
from hipdnn_frontend.pytorch.builder import Builder
from hipdnn_frontend.pytorch.lowering import lower
from hipdnn_frontend.pytorch.nodes import fake
from hipdnn_frontend.pytorch.options import Options
from hipdnn_frontend.pytorch.partition import Part
from hipdnn_frontend.pytorch.replay import Replayer, is_worth_replaying
from hipdnn_frontend.pytorch.value import Value, without_ones

_GPU_ENGINE = "TRITON_ENGINE"

Switches = tuple[bool, bool]
"""Whether TF32 is allowed in convolutions, and in matrix products."""


@functools.cache
def handle_for(device: torch.device) -> Handle:
    kind = "hip" if torch.version.hip else "cuda"
    return create_handle(device="cpu" if device.type == "cpu" else f"{kind}:{device.index}")


def _tf32_switches() -> Switches:
    switches: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    return switches[0].fp32_precision == "tf32", switches[1].fp32_precision == "tf32"


class Layout(NamedTuple):
    """What a plan assumes of an input, beyond the shape and type that the graph fixes."""

    strides: Dims
    alignment: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tensor.stride(), math.gcd(tensor.data_ptr(), DEFAULT_ALIGNMENT))


@dataclass(frozen=True)
class _Plan:
    run: CompiledGraph
    allocations: list[Callable[[], torch.Tensor]]
    """For the outputs, and then for the updates that cannot be made in place."""
    arrange: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]
    """From the inputs followed by the allocations, to the plan's order."""
    copies: list[tuple[int, int]]
    """Each update that is not in place, as the positions of its destination and its source."""
    tf32: Switches | None
    """The switches that it was built under, if they matter to it."""
    replayer: Replayer | None


class Region:
    """Called with the part's inputs that are not constants; returns its outputs.

    Plans are built for the strides and addresses that arrive. Comparing those in Python would
    take longer than the launch, so the last plan is tried first: it checks before it writes.
    """

    def __init__(self, part: Part, constants: Mapping[fx.Node, Any], options: Options) -> None:
        self.arguments = [node for node in part.inputs if node not in constants]
        held = [node for node in part.inputs if node in constants]
        self._inputs = self.arguments + held
        self._constants = [constants[node] for node in held]
        self._part = part
        self._options = options
        self._plans: dict[object, _Plan] = {}
        self._last: _Plan | None = None

    @property
    def compiled(self) -> list[CompiledGraph]:
        return [plan.run for plan in self._plans.values()]

    def __call__(self, *arguments: torch.Tensor) -> list[torch.Tensor]:
        plan = self._last
        if plan is not None and (plan.tf32 is None or plan.tf32 == _tf32_switches()):
            try:
                return self._execute(plan, arguments)
            except (FrontendError, ValueError):
                if self._plans.get(self._key(arguments)) is plan:
                    raise
        key = self._key(arguments)
        if key not in self._plans:
            self._plans[key] = self._build(*key)
        plan = self._last = self._plans[key]
        return self._execute(plan, arguments)

    def _key(self, arguments: Sequence[torch.Tensor]) -> tuple[tuple[Layout, ...], Switches]:
        return tuple(map(Layout.of, (*arguments, *self._constants))), _tf32_switches()

    def _execute(self, plan: _Plan, arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        results = [allocate() for allocate in plan.allocations]
        tensors = [*arguments, *self._constants, *results]
        if plan.replayer is None:
            plan.run.launch(plan.arrange(tensors))
        else:
            plan.replayer.launch([*arguments, *results], lambda: plan.arrange(tensors))
        for destination, source in plan.copies:
            tensors[destination].copy_(tensors[source])
        return results

    def _build(self, layouts: Sequence[Layout], switches: Switches) -> _Plan:
        builder, values = self._lower(layouts)
        places, device = dict(builder.inputs), self._part.device
        allocations: list[Callable[[], torch.Tensor]] = []

        def allocate(tensor: Tensor, like: torch.Tensor, strides: Dims) -> None:
            places[tensor] = len(layouts) + len(allocations)
            options: dict[str, Any] = {"dtype": like.dtype, "device": device}
            allocations.append(
                functools.partial(torch.empty_strided, tuple(like.shape), strides, **options)
            )

        for node in self._part.outputs:
            strides = fake(node).stride()
            allocate(_export(values[node], strides), fake(node), strides)
        updates = {}
        for node in self._part.updates:
            position = self._inputs.index(nodes.parent(node))
            updates[position] = _export(values[node.args[1]], layouts[position].strides)
        in_place, copies = _in_place(builder, updates) if updates else (), []
        for position, tensor in updates.items():
            if position in in_place:
                places[tensor.set_alignment(layouts[position].alignment)] = position
            else:
                allocate(tensor, fake(self._inputs[position]), layouts[position].strides)
                copies.append((position, places[tensor]))

        may_use_tf32 = device.type == "cuda" and bool(builder.float32_products)
        run = self._compile(builder, switches if may_use_tf32 else (False, False))
        by_uid = {tensor.get_uid(): place for tensor, place in places.items() if tensor.has_uid()}
        order = [by_uid[tensor.uid] for tensor in run.inputs + run.outputs]
        # With one position, an item getter would give the item and not a sequence.
        arrange = operator.itemgetter(*order if order[1:] else [slice(order[0], order[0] + 1)])
        is_replayed = (
            self._options.cuda_graphs and device.type == "cuda" and is_worth_replaying(run)
        )
        replayer = Replayer(run, device) if is_replayed else None
        return _Plan(
            run, allocations, arrange, copies, switches if may_use_tf32 else None, replayer
        )

    def _lower(self, layouts: Sequence[Layout]) -> tuple[Builder, dict[Any, Any]]:
        builder, values = Builder(), {}
        builder.bound_for_outputs = hints.bound_for_outputs(self._part.body, self._part.outputs)
        builder.unrounded = hints.unrounded(self._part.body, self._part.outputs)
        for position, (node, layout) in enumerate(zip(self._inputs, layouts, strict=True)):
            like = fake(node)
            is_host_scalar = like.device != self._part.device
            values[node] = builder.input(
                position, tuple(like.shape), like.dtype, *layout, is_host_scalar
            )
        for node in self._part.body:
            values[node] = lower(builder, node, values)
        return builder, values

    def _compile(self, builder: Builder, switches: Switches) -> CompiledGraph:
        handle, engine = handle_for(self._part.device), self._options.engine
        kinds = zip(("convolution", "matmul"), switches, strict=True)
        allowed = [kind for kind, is_on in kinds if is_on and kind in builder.float32_products]
        if not allowed or engine not in (None, _GPU_ENGINE):
            return builder.graph.compile(handle, engine=engine)
        knobs = {"tf32": "all" if len(allowed) > 1 else allowed[0]}
        return builder.graph.compile(handle, engine=_GPU_ENGINE, knobs=knobs)


def _in_place(builder: Builder, updates: Mapping[int, Tensor]) -> set[int]:
    """The positions of the inputs that their new values may be written over."""
    spec = builder.graph.to_spec()
    read = {tensor.uid for node in live_nodes(spec) for tensor in node.input_tensors}
    replaceable, found = replaceable_inputs(spec), set(updates)
    # Several tensors describe an input that is read through different views.
    for tensor, position in builder.inputs.items():
        is_read = position in updates and tensor.has_uid() and tensor.get_uid() in read
        if is_read and tensor.get_uid() not in replaceable.get(updates[position].get_uid(), ()):
            found.discard(position)
    return found


def _export(value: Value, strides: Dims) -> Tensor:
    """An output of the graph that holds the value, with these strides."""
    tensor, origin = value.tensor, value.unreshaped
    # Arrays are matched to tensors regardless of axes of size 1, so such a reshape can be skipped.
    if without_ones(origin.shape) == without_ones(value.shape):
        tensor = origin.tensor
    if not tensor.get_is_virtual() or tensor.get_volume() != math.prod(value.shape):
        tensor = value.builder.copy(value).tensor
    steps = iter([step for size, step in zip(value.shape, strides, strict=True) if size > 1])
    pairs = zip(tensor.get_dim(), tensor.get_stride(), strict=True)
    return tensor.set_stride(
        [next(steps) if size > 1 else step for size, step in pairs]
    ).set_output(True)
