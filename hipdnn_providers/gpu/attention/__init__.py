"""Attention a block of scores at a time, in memory that is linear in the sequence.

loop      which anchors the kernels take, and the split of a short query over the keys
tiling    block sizes, from the target's limits
blocks    what every kernel does: finding its rows, scores, masks and epilogues
matrices  loading q, k, v and do, and multiplying them
forward   the running softmax
backward  a kernel for dq, one for dk and dv, and one for the bias
"""
