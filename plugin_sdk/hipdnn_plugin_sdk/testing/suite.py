"""The kit as a pytest test."""

from collections.abc import Callable, Iterable
from os import PathLike

from hipdnn_backend.checked import Handle, absolute_paths
from hipdnn_plugin_sdk.knobs import Knobs
from hipdnn_plugin_sdk.testing.catalogue import select_cases
from hipdnn_plugin_sdk.testing.judging import Declined, check_case
from hipdnn_plugin_sdk.testing.sketch import Case, Size


def conformance_tests(
    engine: str,
    *,
    device: str | None = None,
    plugins: Iterable[str | PathLike[str]] | None = None,
    knobs: Knobs | None = None,
    families: Iterable[str] | None = None,
    size: Size | str = Size.SMALL,
    random: int = 0,
    must_accept: bool = False,
) -> Callable[[Case], None]:
    """A test function with one item a case. Assign it to a name that starts with `test`.

    A declined case is skipped with the engine's reason, or fails if `must_accept`.
    """
    import pytest

    paths = None if plugins is None else absolute_paths(plugins)

    def test(case: Case) -> None:
        with Handle(device, plugins=paths) as handle:
            try:
                check_case(case, handle, engine, knobs)
            except Declined as declined:
                if must_accept:
                    raise
                pytest.skip(str(declined))

    cases = select_cases(families, size, random)
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])(test)
