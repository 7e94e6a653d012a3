"""What lowering and fusion ask of an engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.tensors import Anchor

if TYPE_CHECKING:
    from hipdnn_providers.compiler.lowering.context import Lowering


class Machine:
    longest_row_with_columns = 0
    """The longest row whose kernel may also fold across rows, as a norm's backward pass does."""

    def contract(
        self, spec: Anchor, operands: Sequence[Value], lowering: "Lowering"
    ) -> tuple[Value, ...] | None:
        """An anchor's results through a main loop, with any repacking that the loop wants.

        None leaves the operation to its decomposition into views and reductions.
        """
        return None
