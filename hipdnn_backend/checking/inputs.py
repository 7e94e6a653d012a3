"""Seeded inputs that are valid for the role each tensor plays."""

import dataclasses
import itertools
import math

import numpy as np

from hipdnn_backend import arrays, model
from hipdnn_backend.arrays import Array
from hipdnn_backend.checking.domains import Domain, deviations, domains
from hipdnn_backend.checking.oracle import Arrays, input_array, ragged_rows, reference_values
from hipdnn_backend.model import TYPES, DataType, GraphSpec, Operation, TensorSpec, dense_strides
from hipdnn_backend.model.operations.attention import length_port
from hipdnn_backend.model.tensor import overlaps_itself

_WIDE_INTEGER_RANGE = 1000


def make_inputs(graph: GraphSpec, seed: int = 0, given: Arrays | None = None) -> dict[int, Array]:
    """An array for each input by uid, in the tensor's dtype and logical dims.

    Arrays in `given` are kept, and what depends on them (ragged offsets, the forward results that
    backward attention reads) is made to agree.
    """
    graph = graph.validated()
    maker = _Maker(graph, np.random.default_rng(seed))
    for uid, values in (given or {}).items():
        if uid not in graph.tensors:
            raise ValueError(f"an array is given for uid {uid}, which no tensor has")
        maker.offer(graph.tensors[uid], input_array({uid: values}, graph.tensors[uid]))
    fixed = set(maker.made)
    for node in graph.nodes:
        maker.make_indices(node)
    ranges, scales = domains(graph), deviations(graph)
    for tensor in graph.inputs:
        if tensor.uid not in maker.made:
            maker.offer(tensor, maker.draw(tensor, ranges.get(tensor.uid), scales.get(tensor.uid)))
    for tensor in graph.inputs:
        maker.settle(tensor)
    for position, node in enumerate(graph.nodes):
        if isinstance(node, model.SdpaBackward):
            maker.run_forward(node, graph.nodes[:position], fixed)
    return {tensor.uid: maker.made[tensor.uid] for tensor in graph.inputs}


class _Maker:
    def __init__(self, graph: GraphSpec, rng: np.random.Generator) -> None:
        self.graph = graph
        self.rng = rng
        self.made: dict[int, Array] = {}
        self._supplied = {tensor.uid for tensor in graph.inputs}
        self._ragged_lengths: dict[tuple[int, int], Array] = {}

    def offer(self, tensor: TensorSpec | None, values: Array) -> None:
        """Use the values, unless the tensor is no input or already has some."""
        if tensor is not None and tensor.uid in self._supplied and tensor.uid not in self.made:
            self.made[tensor.uid] = arrays.convert(values, tensor.data_type).reshape(tensor.dims)

    def settle(self, tensor: TensorSpec) -> None:
        """Make the array what a buffer can hold: elements that share memory are equal."""
        rows = ragged_rows(self.graph, self.made, tensor)
        if rows is not None or overlaps_itself(tensor.dims, tensor.strides):
            buffer = arrays.to_buffer(self.made[tensor.uid], tensor, rows)
            self.made[tensor.uid] = arrays.from_buffer(buffer, tensor, rows).copy()

    def draw(self, tensor: TensorSpec, domain: Domain | None, deviation: float | None) -> Array:
        info, dims, rng = TYPES[tensor.data_type], tensor.dims, self.rng
        if domain is None and info.kind == "float":
            dtype = np.float64 if info.bits == 64 else np.float32
            return np.asarray(rng.standard_normal(dims, dtype) * (deviation or 1.0))
        if domain is None:
            reach = _WIDE_INTEGER_RANGE
            domain = Domain(max(info.lowest, -reach), min(info.largest, reach))
        values: Array
        if domain.whole or info.kind != "float":
            low = max(math.ceil(domain.low), int(info.lowest))
            high = int(min(domain.high, info.largest))
            values = rng.integers(low, max(low, high) + 1, dims)
        else:
            values = rng.uniform(domain.low, domain.high, dims)
        if domain.either_sign and info.signed:
            values = values * rng.choice((-1, 1), dims)
        return values * (rng.random(dims) > 0.2) if domain.with_zeros else values

    def make_indices(self, node: Operation) -> None:
        match node:
            case model.Gather():
                size = node.x.dims[node.axis]
                low = -size if TYPES[node.index.data_type].signed else 0
                self.offer(node.index, self.rng.integers(low, size, node.index.dims))
            case model.ResampleBwd() if node.index is not None:
                self.offer(node.index, self._pooling_winners(node))
            case model.MoeGroupedMatmul():
                self._route(node)
            case model.MoeGroupedMatmulBwd():
                self._group_starts(node.first_token_offset, node.token.dims[1])
            case model.Attention():
                self._attention_indices(node)

    def _pooling_winners(self, node: model.ResampleBwd) -> Array:
        winners, inside = np.zeros(node.dy.dims, np.int64), np.ones(node.dy.dims, np.bool_)
        outputs = np.indices(node.dy.dims[2:], sparse=True)
        for window, size, output in zip(node.windows, node.dx.dims[2:], outputs, strict=True):
            start = output * window.stride - window.pre
            first, stop = np.maximum(start, 0), np.minimum(start + window.size, size)
            chosen = first + self.rng.integers(np.maximum(stop - first, 1), size=node.dy.dims)
            winners = winners * size + chosen
            inside &= first < stop
        return np.where(inside, winners, -1)

    def _group_starts(self, offsets: TensorSpec, rows: int) -> None:
        starts = np.sort(self.rng.integers(rows + 1, size=offsets.volume))
        starts[0] = 0
        self.offer(offsets, starts)

    def _route(self, node: model.MoeGroupedMatmul) -> None:
        rows = node.output.dims[1]
        self._group_starts(node.first_token_offset, rows)
        if node.token_ks is None:
            self.offer(node.token_index, self.rng.integers(node.token.dims[1], size=rows))
        else:
            tokens, ranks = np.divmod(self.rng.permutation(rows), node.top_k)
            self.offer(node.token_index, tokens)
            self.offer(node.token_ks, ranks)

    def _lengths(self, batch: int, most: int) -> Array:
        lengths = self.rng.integers(1, most + 1, batch)
        lengths[self.rng.integers(batch)] = most if batch > 1 else lengths[0]
        return lengths

    def _attention_indices(self, node: model.Attention) -> None:
        batch, _, queries, keys = node.score_dims
        ragged = [(field.name, tensor) for field, tensor in node.ports() if tensor.ragged_offset]
        lengths = {}
        for side, most in (("seq_len_q", queries), ("seq_len_kv", keys)):
            drawn = self._lengths(batch, most)
            if ragged:
                # One offset tensor may serve both sides, and several nodes.
                drawn = self._ragged_lengths.setdefault((batch, most), drawn)
            tensor = getattr(node, side)
            self.offer(tensor, drawn)
            lengths[side] = arrays.widen(self.made.get(tensor and tensor.uid, drawn)).ravel()
        for port, tensor in ragged:
            self._ragged_offsets(tensor, lengths[length_port(port)])
        for tensor in (node.seed, node.offset):
            if tensor is not None:
                self.offer(tensor, self.rng.integers(int(TYPES[tensor.data_type].largest), size=1))
        for port in "kv":
            if (table := getattr(node, f"page_table_{port}", None)) is not None:
                pages = self.rng.permutation(getattr(node, port).dims[0])
                self.offer(table, np.resize(pages, table.volume))

    def _ragged_offsets(self, tensor: TensorSpec, lengths: Array) -> None:
        def span(rows: int) -> int:
            entry = dataclasses.replace(tensor, dims=(1, tensor.dims[1], rows, *tensor.dims[3:]))
            return entry.offset_range[1] + 1

        # Only where a row holds all its heads can entries be packed by their lengths.
        is_packable = span(1) <= tensor.strides[2]
        whole = span(tensor.dims[2])
        sizes = [length * tensor.strides[2] if is_packable else whole for length in lengths]
        steps = [model.ceil_div(size, tensor.ragged_offset_multiplier) for size in sizes]
        self.offer(tensor.ragged_offset, np.concatenate(([0], np.cumsum(steps))))

    def run_forward(
        self, node: model.SdpaBackward, earlier: tuple[Operation, ...], fixed: set[int]
    ) -> None:
        """Replace o and stats by the forward pass's, without which the weights mean nothing."""
        scale, inverse = node.dropout_scale, node.dropout_scale_inv
        if scale and inverse and inverse.uid in self._supplied - fixed and not scale.virtual:
            del self.made[inverse.uid]
            self.offer(inverse, 1 / arrays.widen(input_array(self.made, scale)))
        if not {node.o.uid, node.stats.uid} <= self._supplied - fixed:
            return
        shared = {field.name for field in model.Sdpa.FIELDS} & {field.name for field in node.FIELDS}
        settings = {name: getattr(node, name) for name in shared}
        fresh = (uid for uid in itertools.count(1) if uid not in self.graph.tensors)
        for port in ("o", "stats"):
            dims = settings[port].dims
            settings[port] = TensorSpec(
                next(fresh), port, DataType.DOUBLE, dims, dense_strides(dims)
            )
        forward = model.Sdpa(compute_data_type=node.compute_data_type, **settings)
        results = reference_values(GraphSpec(nodes=(*earlier, forward)), self.made)
        for port, tensor in (("o", node.o), ("stats", node.stats)):
            del self.made[tensor.uid]
            self.offer(tensor, results[settings[port].uid])
            self.settle(tensor)
