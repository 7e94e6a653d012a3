"""The compiler that the GPU and CPU engines share. It knows no target.

lowering    graph nodes to tensor Values (`ir`, `tensors`, `numbers`)
roots       which values a kernel computes for their own sake
fusion      which roots share a kernel (`domain` places them on its axes)
schedule    each kernel as stores of element expressions (`kernel`, `inline`, `index`)
memory      the workspace

Emitters also share `access` (how a kernel walks memory), `folds` and `moments`.
"""
