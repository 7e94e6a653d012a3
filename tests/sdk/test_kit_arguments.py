"""The conformance kit names what is wrong with its arguments before it runs anything."""

import pytest

from hipdnn_plugin_sdk.testing import conformance_tests, run_suite, select_cases
from hipdnn_plugin_sdk.testing.__main__ import main

ENGINE = "REFERENCE_ENGINE"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--random=1", "--seed=-1"], "cannot be negative"),
        (["--case-limit=-1"], "positive number of seconds"),
        (["--case-limit=inf"], "positive number of seconds"),
        (["--case=random/1", "--save=."], "cannot write ."),
    ],
)
def test_from_a_shell(capsys, arguments, message):
    with pytest.raises(SystemExit) as raised:
        main(["--engine", ENGINE, *arguments])
    assert raised.value.code == 2
    assert message in capsys.readouterr().err


def test_from_python():
    with pytest.raises(ValueError, match="no size 'big'; there are quick"):
        select_cases(size="big")
    with pytest.raises(ValueError, match="seed cannot be negative"):
        select_cases(random=1, first_seed=-1)
    with pytest.raises(TypeError, match="list of paths"):
        conformance_tests(ENGINE, plugins="a.py")
    with pytest.raises(TypeError, match="list of paths"):
        run_suite([], ENGINE, plugins="a.py")
