"""LLVM_ENGINE: the compiler's kernels as LLVM IR with explicit vectors.

function    one kernel's IR and arguments (`vectors`, `operations` and `elementary` build on it)
point       a kernel's Values at given coordinates (`walks` supplies those)
loops       maps and folds (`splitting` cuts up the ones that need several launches)
products    convolution and matmul (`contraction` plans them; `tile` is the micro-kernel)
toolchain   IR to machine code (`image` is the form that the player maps)
"""
