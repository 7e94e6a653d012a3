"""TRITON_ENGINE: the compiler's kernels as Triton source, for AMD and NVIDIA GPUs.

engine      what the SDK calls; light to import
emit        a graph's kernels as drafts, through `loops` or a registered main loop
tiling      how a loop kernel is cut into tiles
frame       one launch of a loop kernel: its tiles, loops and folds
tile        Values spelled over a tile, with `positions`, `folding` and `spelling`
source      a kernel's text and parameters
compiling   a kernel through Triton; `workers` does many at once
toolchain   drafts linked into a launch list
"""
