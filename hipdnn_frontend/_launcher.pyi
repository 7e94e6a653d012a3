from collections.abc import Sequence
from typing import Any

_ViewFields = tuple[int, int, int, int, int, tuple[int, ...], tuple[int, ...], bool]

def view(array: object, /) -> _ViewFields | None:
    """Reads a NumPy array, or an object whose type has DLPack's C exchange interface."""

def view_capsule(capsule: object, /) -> _ViewFields:
    """Reads what `__dlpack__` returned, without consuming it."""

class LauncherBase:
    def __init__(
        self,
        handle: list[int],
        plan: int,
        slots: tuple[tuple[Any, ...], ...],
        input_count: int,
        positions: dict[Any, int],
        /,
    ) -> None:
        """`handle` holds one address. `slots` has the inputs, the outputs, then the workspace."""

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Launches if it can. Else it calls `_complete`, or `_call` for unusual arguments."""

    def _execute(self, handle: int, variant_pack: dict[Any, Any], workspace: object, /) -> int:
        """Checks the place and size of the arrays in a variant pack. Returns the C status."""

    def _launch(self, arrays: Sequence[Any], workspace: object, stream: int | None, /) -> None:
        """Checks an array for each slot strictly. Raises on failure."""

def identities(items: tuple[object, ...], /) -> bytes:
    """The items' ids as one key. For a model's weights, `map(id, ...)` outlasts the launch."""
