"""Convolution and matmul as the engine sees them."""

from collections.abc import Sequence

from hipdnn_backend.model import TYPES
from hipdnn_providers.compiler.index import Index, coordinates_of, volume
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import AnchorKernel
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.lowering.convolution import Correlation
from hipdnn_providers.compiler.lowering.matmul import MatrixProduct
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.gpu import knobs as knob
from hipdnn_providers.gpu.contraction import convolution, strips
from hipdnn_providers.gpu.contraction.direct import Direct, emit_direct
from hipdnn_providers.gpu.contraction.feeding import Product
from hipdnn_providers.gpu.contraction.matrix_units import multipliable
from hipdnn_providers.gpu.contraction.planning import Planner
from hipdnn_providers.gpu.contraction.product import emit_product
from hipdnn_providers.gpu.contraction.sums import Placement, Sum, make_axes
from hipdnn_providers.gpu.main_loop import MainLoop
from hipdnn_providers.gpu.source import Draft

CONTRACTION_ANCHORS = (MatrixProduct, Correlation, Product, Direct)

# Up to this many products a matrix, a tile of the matrix units would be nearly all padding.
_LARGEST_TINY_MATRIX = 128


class ContractionLoop(MainLoop):
    def contract(
        self, spec: Anchor, operands: Sequence[Value], lowering: Lowering
    ) -> tuple[Value, ...] | None:
        factors = multipliable(operands, self.target)
        if factors is None:
            return None
        if isinstance(spec, Correlation):
            return (self._convolution(spec, factors, lowering),)
        assert isinstance(spec, MatrixProduct)
        return self._matmul(spec, factors, lowering)

    def emit(self, kernel: AnchorKernel) -> list[Draft]:
        emit = emit_direct if isinstance(kernel.spec, Direct) else emit_product
        return [emit(kernel, self.target, self.knobs)]

    def _convolution(self, spec: Correlation, factors: list[Value], lowering: Lowering) -> Value:
        axes, values = convolution.Axes.of(spec), convolution.grouped_operands(spec, *factors)
        terms = convolution.as_sum(spec, axes, values)
        planner = Planner(
            terms, values, spec.order, lowering.program, self.target, self.knobs, "convolution"
        )
        if planner.switch(knob.DIRECT, strips.suits_direct_loop(spec)):
            return strips.through_direct_loop(spec, axes, planner)
        return convolution.through_matrix_loop(spec, axes, planner)

    def _matmul(
        self, spec: MatrixProduct, factors: list[Value], lowering: Lowering
    ) -> tuple[Value, ...] | None:
        a, b = factors
        *axes, depth = make_axes([*spec.shape, a.shape[-1]])
        if depth.size == 1 or volume([*axes[-2:], depth]) <= _LARGEST_TINY_MATRIX:
            return None
        result, inner = coordinates_of(axes), Index.of(depth)
        places = (
            Placement((*spec.batch_of(a.shape, result), result[-2], inner), a.shape),
            Placement((*spec.batch_of(b.shape, result), inner, result[-1]), b.shape),
        )
        terms = Sum(places, Placement(result, spec.shape), (depth,), spec.accumulator)
        planner = Planner(
            terms, [a, b], spec.order, lowering.program, self.target, self.knobs, "matmul"
        )
        takes_prologues = planner.takes_prologues
        for position, (own, summed) in enumerate(((-2, -1), (-1, -2))):
            layout = planner.layout(position)
            if (layout or not takes_prologues) and planner.wants_repacking(position):
                # A copy that keeps the order is the cheapest, where the units take either.
                is_contiguous = layout is not None and layout.step(axes[own]) == 1
                is_along_own = is_contiguous and TYPES[a.data_type].bits > 8
                is_along_own |= planner.lacks_matrix_units and position == 1
                planner.repack(position, a.rank + (own if is_along_own else summed))
        return (planner.product(takes_prologues=takes_prologues),)
