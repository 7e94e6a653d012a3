"""Tiles of q, k, v and do, and their products."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hipdnn_backend.model import DataType
from hipdnn_plugin_sdk.sizes import ceil_div, declared, known_factor
from hipdnn_providers.compiler.ir import postorder
from hipdnn_providers.gpu.attention.blocks import Blocks, Rows
from hipdnn_providers.gpu.attention.tiling import pieces
from hipdnn_providers.gpu.contraction import walks
from hipdnn_providers.gpu.contraction.descriptors import has_copy_engine
from hipdnn_providers.gpu.source import VECTOR_BYTES, Described
from hipdnn_providers.gpu.spelling import native_float8, register_type


@dataclass(frozen=True)
class Matrix:
    """Some rows of an operand, which are loaded when they are first needed."""

    port: str
    rows: Rows
    data_type: DataType
    tiles: list[str] = field(default_factory=list)


class Matrices:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._source, self._operands = blocks, blocks.source, blocks.operands
        self._descriptors: dict[tuple[Described, tuple[int, ...]], str] = {}

    def _described(self, matrix: Matrix) -> Described | None:
        """An operand as the copy engine sees it, if it can fetch these rows."""
        blocks, operand = self._blocks, self._operands[matrix.port]
        strided, tiling = operand.strided, blocks.tiling
        if not (tiling.uses_descriptors and has_copy_engine(blocks.target)) or strided is None:
            return None
        # It knows nothing of lengths, and would fetch what lies past them.
        has_count = ("key_count" if matrix.rows.is_key else "query_count") in self._operands
        if (
            has_count
            or matrix.rows.has_heads
            or strided.buffer.data_type is not blocks.spec.product_type
        ):
            return None
        dims = [dim for dim, size in enumerate(operand.shape) if dim > 1 or size != 1]
        strides = tuple(strided.strides[dim] for dim in dims)
        per_vector = VECTOR_BYTES // strided.buffer.element_bytes
        is_aligned = all(known_factor(n) % per_vector == 0 for n in (strided.offset, *strides[:-1]))
        is_matrix = strides[-1] == 1 and min(map(declared, strides)) > 0
        if not (is_aligned and is_matrix and isinstance(strided.offset, int)):
            return None
        sizes = tuple(operand.shape[dim] for dim in dims)
        described = Described(strided.buffer, strided.offset, sizes, strides)
        return None if strided.buffer.alignment % VECTOR_BYTES else described

    def _fetch(self, matrix: Matrix, described: Described, start: int, length: int) -> str:
        blocks, rows, shape = self._blocks, matrix.rows, self._operands[matrix.port].shape
        outer = [
            at for at, size in zip((blocks.batch, rows.head), shape, strict=False) if size != 1
        ]
        box = (*[1] * len(outer), rows.length, length)
        if (described, box) not in self._descriptors:
            self._descriptors[described, box] = self._source.descriptor(described, box)
        blocks.notes["descriptors"] = None
        place = ", ".join([*outer, rows.start, str(start)])
        loaded = f"{self._descriptors[described, box]}.load([{place}]).reshape({list(box[-2:])})"
        return self._source.assign(loaded, matrix.port)

    def of(self, port: str, rows: Rows, data_type: DataType | None = None) -> Matrix:
        """By default in the product type."""
        return Matrix(port, rows, data_type or self._blocks.spec.product_type)

    def score_factor(self, port: str, rows: Rows) -> Matrix:
        """Rows of q or k; as FP8, if both can go to the matrix units as they are."""
        is_native = all(
            native_float8(operand.value.data_type, self._blocks.target)
            and operand.value.op == "load"
            and operand.value.axes >= {operand.axes[2], operand.axes[3]}
            and declared(operand.shape[3]) % 32 == 0
            for operand in (self._operands["q"], self._operands["k"])
        )
        return self.of(port, rows, self._operands[port].value.data_type if is_native else None)

    def held(self, matrix: Matrix) -> Matrix:
        """Load now what a loop will multiply at every step, if there is room to keep it."""
        if not self._blocks.tiling.chunk:
            self.tiles(matrix)
        return matrix

    def tiles(self, matrix: Matrix) -> list[str]:
        """A tile for each piece of the head, with 0 past the ends."""
        for start, length in () if matrix.tiles else pieces(self._features(matrix.port)):
            if described := self._described(matrix):
                matrix.tiles.append(self._fetch(matrix, described, start, length))
            else:
                matrix.tiles.append(self._load(matrix, start, length))
        return matrix.tiles

    def _features(self, port: str) -> int:
        return declared(self._operands[port].shape[3])

    def _load(self, matrix: Matrix, start: int | str, length: int) -> str:
        blocks, operand, rows = self._blocks, self._operands[matrix.port], matrix.rows
        if rows.dim == 1:
            rows = blocks.rows(rows.is_key, rows.head, rows.number, rows.length, 0)
        loads = (value for value in postorder([operand.value]) if value.op == "load")
        size = min((value.attr[0].element_bytes for value in loads), default=4)
        features = blocks.features(operand.axes[3], start, length, size)
        spans = [*rows.spans(operand.axes, rows.in_count), features]
        tile = blocks.entry.inside(*spans, shape=[rows.length, length])
        masks = [rows.in_count, *filter(None, [features.mask])]
        return blocks.padded(tile, operand.value, masks, operand.axes[2:], matrix.data_type)

    def inner(self, left: Matrix, right: Matrix, hint: str) -> str:
        """`left @ right.T`."""
        source, chunk = self._source, self._blocks.tiling.chunk
        total = source.assign(
            f"tl.zeros({[left.rows.length, right.rows.length]}, tl.float32)", hint
        )
        if not chunk:
            for first, second in zip(self.tiles(left), self.tiles(right), strict=True):
                self._multiply_add(total, first, f"tl.trans({second})")
            return total
        # With a constant count, the compiler would unroll the loop and hold everything after all.
        chunks = source.integer(ceil_div(self._features(left.port), chunk))
        with walks.loop(source, chunks) as step:
            first, second = (self._load(each, f"{step} * {chunk}", chunk) for each in (left, right))
            self._multiply_add(total, first, f"tl.trans({second})")
        return total

    def accumulators(self, port: str, hint: str) -> list[str]:
        """A block's rows of something as wide as a matrix."""
        return [
            self._source.assign(
                f"tl.zeros([{self._blocks.tiling.rows}, {length}], tl.float32)", hint
            )
            for _, length in pieces(self._features(port))
        ]

    def accumulate(self, totals: Sequence[str], weights: str, matrix: Matrix) -> None:
        """Add `weights @ matrix` to the totals."""
        narrow = self._source.assign(f"{weights}.to({register_type(matrix.data_type)})", "narrow")
        for total, piece in zip(totals, self.tiles(matrix), strict=True):
            self._multiply_add(total, narrow, piece)

    def _multiply_add(self, total: str, left: str, right: str) -> None:
        # NVIDIA's matrix units take no float32, but three bfloat16 parts hold all of its digits.
        blocks = self._blocks
        is_split = blocks.spec.product_type is DataType.FLOAT and blocks.target.kind == "cuda"
        option = f'input_precision="{"bf16x6" if is_split else "ieee"}"'
        self._source.line(f"{total} = tl.dot({left}, {right}, {total}, {option})")
