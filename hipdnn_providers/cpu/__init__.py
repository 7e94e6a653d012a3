"""LLVM_ENGINE: the compiler's kernels as LLVM IR with explicit vectors.

function    one kernel's IR and arguments (with `register`, `vectors`, `operations`, `elementary`)
point       a kernel's Values at given coordinates, which `walks` supplies
loops       maps and folds (`layout` orders them; `splitting` gives some several launches)
products    blocked matrix products, as `contraction` and `convolution` plan them
stencil     depthwise convolution
attention   attention by blocks (`attention_pass`; it shares `tile` and `epilogue` with products)
toolchain   IR to machine code (`image` is the form that the player maps)
"""
