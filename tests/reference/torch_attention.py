"""Attention in PyTorch, with all the scores at once. `read` is a TorchGraph."""

import math

import numpy as np
import torch

from hipdnn_backend import arrays
from hipdnn_backend.model import TYPES, DataType
from hipdnn_providers.reference.dropout import philox


def _lengths(read, given, operand, most):
    if given is not None:
        return read.raw(given).reshape(-1, 1, 1, 1)
    if operand.ragged_offset is None:
        return torch.tensor(most)
    gaps = read.raw(operand.ragged_offset).flatten().diff() * operand.ragged_offset_multiplier
    return (gaps // operand.strides[2]).reshape(-1, 1, 1, 1)


class _Problem:
    def __init__(self, read, node):
        self.read, self.node = read, node
        _, _, queries, keys = node.score_dims
        self.i, self.j = torch.arange(queries)[:, None], torch.arange(keys)[None]
        self.queries = _lengths(read, node.seq_len_q, node.q, queries)
        self.keys = _lengths(read, node.seq_len_kv, node.k, keys)
        self.live = self.i < self.queries

    def by_query_head(self, values):
        return values.repeat_interleave(self.node.q.dims[1] // values.shape[1], 1)

    def operand(self, port, values):
        read, node = self.read, self.node
        if table := getattr(node, f"page_table_{port}", None):
            pages = values[read.raw(table).flatten(1)]
            values = pages.transpose(1, 2).flatten(2, 3)[:, :, : node.key_count]
        values = self.by_query_head(values)
        if descale := getattr(node, f"descale_{port}", None):
            values = values * self.by_query_head(read(descale))
        return torch.where(self.live if port == "q" else self.keys > self.j.T, values, 0)

    def scores(self, q, k, bias):
        read, node, i, j = self.read, self.node, self.i, self.j
        scale = read(node.scale, ()) if node.scale else node.attn_scale_value
        scale = 1 / math.sqrt(node.q.dims[3]) if scale is None else scale
        scores = self.operand("q", q) @ self.operand("k", k).mT * scale + bias
        if node.alibi_mask:
            heads = node.q.dims[1]
            whole = 2 ** math.floor(math.log2(heads))
            first = [2 ** (-8 * (head + 1) / whole) for head in range(whole)]
            rest = [2 ** (-8 * head / (2 * whole)) for head in range(1, 2 * whole, 2)]
            slopes = torch.tensor((first + rest)[:heads], dtype=read.dtype)
            scores = scores + slopes[:, None, None] * (j - i)
        band = node.band
        distance = j - i - (self.keys - self.queries if band.bottom_right else 0)
        visible = self.live & (j < self.keys)
        if band.left is not None:
            visible = visible & (distance >= -band.left)
        if band.right is not None:
            visible = visible & (distance <= band.right)
        if mask := getattr(node, "block_mask", None):
            tiles = np.unpackbits(read.raw(mask).numpy().astype(np.uint8), -1, bitorder="little")
            visible = visible & torch.from_numpy(tiles).bool()[:, :, i // 128, j // 128]
        return scores.masked_fill(~visible, -math.inf)

    def dropout(self):
        """The mask and its scale."""
        read, node = self.read, self.node
        if node.dropout_mask:
            return read(node.dropout_mask), read(node.dropout_scale, ())
        if not node.dropout_probability:
            return torch.ones((), dtype=read.dtype), 1
        positions = np.arange(math.prod(node.score_dims))
        words = philox(positions // 4, read.raw(node.offset).item(), read.raw(node.seed).item())
        kept = words[positions, positions % 4] >= int(node.dropout_probability * 2**32)
        mask = torch.from_numpy(kept).reshape(node.score_dims).to(read.dtype)
        return mask, 1 / (1 - node.dropout_probability)

    def narrowed(self, weights):
        """In float32 mode, as a kernel rounds them for its matrix units."""
        data_type = self.node.v.data_type
        if not self.read.single or TYPES[data_type].bits > 16:
            return weights
        narrow = torch.float16 if data_type is DataType.HALF else torch.bfloat16
        return weights + (weights.to(narrow).to(weights.dtype) - weights).detach()

    def attend(self, q, k, v, bias):
        read, node = self.read, self.node
        logits = scores = self.scores(q, k, bias)
        if sink := getattr(node, "sink_token", None):
            sinks = read(sink).expand(*scores.shape[:3], 1).masked_fill(~self.live, -math.inf)
            logits = torch.cat((scores, sinks), -1)
        peak = logits.amax(-1, True).detach()
        shift = peak.nan_to_num(neginf=0)
        weights, total = read.roughly((scores - shift).exp()), (logits - shift).exp().sum(-1, True)
        results = {"max": peak, "sum_exp": total, "stats": logits.logsumexp(-1)}
        results["amax_s"] = weights.amax()
        if getattr(node, "scale_s", None):
            # A kernel rounds them under a running maximum, which is off by some factor.
            lead = 1.3 if read.single else 1.0
            scaled = (weights * read(node.scale_s) * lead).numpy()
            rounded = torch.from_numpy(arrays.round_to(scaled, node.v.data_type)).to(read.dtype)
            weights = rounded / lead * read(node.descale_s)
        mask, scale = self.dropout()
        mixed = self.narrowed(weights * mask * scale) @ self.operand("v", v)
        o = mixed / torch.where(total == 0, 1, total)
        results |= {"amax_o": o.abs().amax(), "rng_dump": mask.expand(node.score_dims)}
        return results | {"o": o * read(node.scale_o) if getattr(node, "scale_o", None) else o}


def _operands(read, node):
    bias = read(node.attn_mask) if node.attn_mask else torch.zeros((), dtype=read.dtype)
    return [read(node.q), read(node.k), read(node.v), bias]


def forward(read, node):
    return _Problem(read, node).attend(*_operands(read, node))


def backward(read, node):
    problem, do = _Problem(read, node), read(node.do)
    q, k, v, bias = operands = [each.clone().requires_grad_() for each in _operands(read, node)]
    if all(tensor.data_type is DataType.DOUBLE for tensor in (node.o, node.stats)):
        loss = (problem.attend(*operands)["o"] * do).sum()
    else:
        # The given o and stats were rounded, so the forward pass would have slightly other ones.
        stats = read(node.stats, (*node.q.dims[:3], 1))
        scores = problem.scores(q, k, bias)
        scores.register_hook(problem.narrowed if bias.dim() == 0 else lambda slope: slope)
        weights = (scores - stats.nan_to_num(neginf=0)).exp()
        mask, scale = problem.dropout()
        delta = (do * read(node.o)).sum(-1, True)
        if node.dropout_scale_inv:
            delta = delta * scale * read(node.dropout_scale_inv, ())
        mixed = problem.narrowed(weights * mask * scale) @ problem.operand("v", v)
        loss = (mixed * do).sum() - (weights * delta).sum()
    return dict(zip(("dq", "dk", "dv", "dbias"), torch.autograd.grad(loss, operands), strict=True))
