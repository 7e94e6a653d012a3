"""The extensions that only move elements."""

import numpy as np

from hipdnn_backend.model import Concatenate, Gather, Reshape, Slice, Transpose
from hipdnn_providers.reference.bounded import Bounded
from hipdnn_providers.reference.operands import Operands, Results, evaluates


@evaluates(Reshape)
def reshape(node: Reshape, read: Operands) -> Results:
    return {"y": read.raw(node.x).reshape(node.y.dims)}


@evaluates(Transpose)
def transpose(node: Transpose, read: Operands) -> Results:
    return {"y": read.raw(node.x).move(lambda array: array.transpose(node.permutation))}


@evaluates(Slice)
def take_slice(node: Slice, read: Operands) -> Results:
    return {"y": read.raw(node.x)[tuple(map(slice, node.start, node.stop, node.step))]}


@evaluates(Concatenate)
def concatenate(node: Concatenate, read: Operands) -> Results:
    parts = [read.raw(part) for part in node.parts]
    errors = [part.error for part in parts if part.error is not None]
    value = np.concatenate([part.value for part in parts], node.axis)
    error = np.concatenate(errors, node.axis) if errors else None
    return {"y": Bounded(value, error, read.precision)}


@evaluates(Gather)
def gather(node: Gather, read: Operands) -> Results:
    size, index = node.x.dims[node.axis], read.raw(node.index)
    taken = read.raw(node.x).move(lambda array: array.take(index.value % size, node.axis))
    aligned = index.pad_rank(node.y.rank - node.axis, trailing=True)
    inside = (aligned.value >= -size) & (aligned.value < size)
    return {"y": taken.where(inside, 0).unknown(lambda: np.asarray(aligned.error) > 0)}
