"""The conformance kit as a program: its self-test, and how it names a wrong argument."""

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
def test_a_wrong_option_is_named(capsys, arguments, message):
    with pytest.raises(SystemExit) as raised:
        main(["--engine", ENGINE, *arguments])
    assert raised.value.code == 2
    assert message in capsys.readouterr().err


def test_a_wrong_argument_is_named():
    with pytest.raises(ValueError, match="no size 'big'; there are quick"):
        select_cases(size="big")
    with pytest.raises(ValueError, match="seed cannot be negative"):
        select_cases(random=1, first_seed=-1)
    with pytest.raises(TypeError, match="list of paths"):
        conformance_tests(ENGINE, plugins="a.py")
    with pytest.raises(TypeError, match="list of paths"):
        run_suite([], ENGINE, plugins="a.py")


def test_the_self_test_passes_over_an_engine_for_other_devices(capsys):
    assert main(["--short", "--device=cpu"]) == 0
    printed = capsys.readouterr().out
    assert "TRITON_ENGINE takes none of the cases on cpu" in printed
    assert f"LLVM_ENGINE on cpu: {len(select_cases(size='quick'))} passed" in printed
