"""The conformance kit passes good engines, and reports each kind of bad one."""

from pathlib import Path

import pytest

from hipdnn_backend.checked import Handle, HipdnnError
from hipdnn_backend.formats import json_form
from hipdnn_backend.model import EXTENSIONS, OPERATIONS, CustomOp, Pointwise, PointwiseMode
from hipdnn_plugin_sdk.testing import (
    Declined,
    Size,
    check_case,
    conformance_tests,
    find_case,
    random_graph,
    run_suite,
    select_cases,
)
from hipdnn_plugin_sdk.testing.__main__ import main
from hipdnn_plugin_sdk.testing.judging import check_periodic

FAULTY = [Path(__file__).parent / "plugins" / "faulty.py"]
KINDS = {*OPERATIONS.values(), *EXTENSIONS.values()} - {CustomOp}
HUGE = [each for each in select_cases(["pitfalls"], "huge") if each.size is Size.HUGE]

test_reference_quickly = conformance_tests(
    "REFERENCE_ENGINE", size="quick", random=10, must_accept=True
)


@pytest.fixture(scope="module")
def handle():
    with Handle("cpu", plugins=FAULTY) as made:
        yield made


@pytest.mark.parametrize(
    ("size", "step"), [("small", 3), pytest.param("medium", 1, marks=pytest.mark.full)]
)
def test_reference(handle, size, step):
    for each in select_cases(size=size)[::step]:
        check_case(each, handle, "REFERENCE_ENGINE")


def test_activation_engine_takes_relu_and_declines_the_rest():
    taken, reasons = [], []
    with Handle() as handle:
        for each in select_cases(["pointwise"]):
            try:
                check_case(each, handle, "ACTIVATION_ENGINE")
                taken.append(each.name)
            except Declined as declined:
                reasons.append(str(declined))
    assert len(taken) >= 5
    assert all(reasons)
    assert len(reasons) > len(taken)


def test_cases_and_random_graphs_cover_every_operation():
    nodes = [node for each in select_cases(size="quick") for node in each.graph().nodes]
    assert set(map(type, nodes)) == KINDS
    modes = {node.mode for node in nodes if isinstance(node, Pointwise)}
    assert modes == set(PointwiseMode) - {PointwiseMode.NOT_SET}
    assert {type(node) for seed in range(600) for node in random_graph(seed).nodes} == KINDS


def test_a_name_finds_its_case_again():
    for each in select_cases(["norm", "moe"], "medium", random=8, first_seed=8):
        assert find_case(each.name).graph() == each.graph()
    assert find_case("random/5").graph() == random_graph(5)
    for name in ("norm/none", "none/x", "random/x", "random/5-none"):
        with pytest.raises(ValueError, match="there is no"):
            find_case(name)


@pytest.mark.parametrize(
    ("fault", "name", "message"),
    [
        ("idle", "mode-add", "105 of 105 elements are wrong"),
        ("last", "mode-add", "1 of 105 elements are wrong"),
        ("last", "mode-cmp_gt", "holds bytes other than 0 and 1"),
        ("after", "mode-add", "written after 'y'"),
        ("before", "mode-add", "written before 'y'"),
        ("gap", "mode-relu_fwd-2x16x3x32-stepped", "between the elements of 'y'"),
        ("input", "mode-add", "input 'a' .* was changed"),
        ("workspace", "mode-add", "written after the workspace"),
        ("aligned", "mode-relu_fwd-2x16x3x32-misaligned", "misaligned"),
        ("unsteady", "relayout-1000x777-reversed", "differs between two runs"),
    ],
)
def test_faults_are_found(handle, fault, name, message):
    each = find_case(f"pointwise/{name}")
    check_case(each, handle, "FAULTY_ENGINE")
    with pytest.raises((AssertionError, HipdnnError), match=message):
        check_case(each, handle, "FAULTY_ENGINE", {"fault": fault})


def test_a_failing_check_is_no_decline(handle):
    with pytest.raises(Declined, match="no roots"):
        check_case(find_case("pointwise/mode-sqrt"), handle, "FAULTY_ENGINE")
    for _ in range(2):
        with pytest.raises(HipdnnError, match="a bug in check"):
            check_case(find_case("pointwise/mode-floor"), handle, "FAULTY_ENGINE")


@pytest.mark.parametrize("each", HUGE[1:], ids=lambda each: each.name)
def test_huge_cases_in_miniature(handle, each):
    assert each.graph().inputs[0].volume > 2**31
    with pytest.raises(Declined, match="need a GPU"):
        check_case(each, handle, "REFERENCE_ENGINE")
    graph, sample = (each.sketch(rows=rows).graph() for rows in (17, 7))
    check_periodic(graph, sample, handle, "FAULTY_ENGINE")
    with pytest.raises(AssertionError, match="counting from row 10"):
        check_periodic(graph, sample, handle, "FAULTY_ENGINE", {"fault": "last"})


def test_the_runner_survives_a_crash_and_a_hang():
    statuses = {"neg": "crashed", "add": "passed", "sqrt": "declined", "floor": "error"}
    settings = {"device": "cpu", "plugins": FAULTY, "knobs": {"fault": "by_name"}}
    cases = [find_case(f"pointwise/mode-{mode}") for mode in statuses]
    summary = run_suite(cases, "FAULTY_ENGINE", **settings)
    assert [outcome.status for outcome in summary.outcomes] == list(statuses.values())
    assert not summary.passed
    assert "CRASHED pointwise/mode-neg\n    signal 6" in str(summary)
    assert "declined 1: no roots" in str(summary)

    stuck = [find_case("pointwise/mode-abs")]
    hung = run_suite(stuck, "FAULTY_ENGINE", case_limit=0.5, **settings)
    assert [outcome.status for outcome in hung.failures] == ["hung"]
    cut_short = run_suite(stuck + cases, "FAULTY_ENGINE", time_limit=0.5, **settings)
    assert {outcome.status for outcome in cut_short.outcomes} == {"not run"}
    assert not cut_short.passed


def test_command_line(capsys, tmp_path):
    faulty = ["--engine", "FAULTY_ENGINE", "--device", "cpu", "--plugin", str(FAULTY[0])]
    chosen = [*faulty, "--families", "moe", "--size", "quick", "--random", "2"]
    assert main([*chosen, "--jobs", "2"]) == 0
    assert "FAULTY_ENGINE on cpu: 6 passed" in capsys.readouterr().out
    assert main([*chosen, "--knob", "fault=idle", "--match", "^random/1"]) == 1
    assert "WRONG random/1-moe\n" in capsys.readouterr().out

    saved = tmp_path / "graph.json"
    assert (
        main([*faulty, "--case", "random/1-moe", "--knob", "fault=idle", "--save", str(saved)]) == 1
    )
    assert len(json_form.read_graph(saved.read_bytes()).nodes) == len(
        random_graph(1, ["moe"]).nodes
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--engine", "NONE"], "the loaded ones are"),
        (["--engine", "REFERENCE_ENGINE", "--case", "norm/none"], "there is no case"),
        (["--engine", "REFERENCE_ENGINE", "--match", "nothing like it"], "no case matches"),
        (["--engine", "REFERENCE_ENGINE", "--jobs", "0"], "at least 1"),
    ],
)
def test_bad_arguments_are_named(capsys, arguments, message):
    with pytest.raises(SystemExit) as raised:
        main(arguments)
    assert raised.value.code == 2
    assert message in capsys.readouterr().err
