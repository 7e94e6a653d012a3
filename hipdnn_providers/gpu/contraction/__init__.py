"""Convolution and matmul on a GPU.

sums          any of them as a sum of products over affine indices
layouts       how operands lie in memory
planning      from a sum to the matrix loop: repacking, roles, splitting
convolution   each direction as a sum, and bringing it to the matrix loop
strips        bringing a convolution to the direct loop
loop          matmul as a sum, and the engine's way in
blocking      the tile rule of the matrix loop, over a `problem`, by its `costs`
walks         axes cut into tiles
matrix_units  loading tiles for the matrix units, and multiplying them
descriptors   tiles that the copy engine moves
feeding       the matrix loop's anchor, and its choice between plain loads and descriptors
product       the matrix loop
direct        the loop for depthwise filters and very small groups
"""
