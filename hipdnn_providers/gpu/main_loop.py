"""The seam between the engine and its main loops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from hipdnn_backend.devices import Target
from hipdnn_plugin_sdk import Knobs
from hipdnn_providers.compiler.ir import Value
from hipdnn_providers.compiler.kernel import AnchorKernel
from hipdnn_providers.compiler.lowering.context import Lowering
from hipdnn_providers.compiler.tensors import Anchor
from hipdnn_providers.gpu.source import Draft


@dataclass(frozen=True)
class MainLoop(ABC):
    """The kernels for some kinds of anchor. Each is listed in `emit.MAIN_LOOPS`."""

    target: Target
    knobs: Knobs

    @abstractmethod
    def contract(
        self, spec: Anchor, operands: Sequence[Value], lowering: Lowering
    ) -> tuple[Value, ...] | None:
        """As `Machine.contract`. The anchors that it makes may have specs of its own."""

    @abstractmethod
    def emit(self, kernel: AnchorKernel) -> list[Draft]: ...
