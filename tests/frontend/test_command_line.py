"""The `hipdnn` command."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

import hipdnn_frontend as hipdnn
from hipdnn_frontend import DataType
from hipdnn_frontend.cli import bench, costs, main
from tests.frontend.helpers import (
    PLUGINS,
    REFERENCE,
    TUNABLE,
    apply,
    keep,
    new_graph,
    tensor,
    unary,
    values,
)
from tests.frontend.test_building import CALLS
from tests.sdk.helpers import ROOT

HOSTILE = '[bold red]</text><script>&"\x1b[2J/../é'


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs in a scratch folder, checks the exit status, and gives all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        actual = main(list(map(str, arguments)))
        printed = "".join(capsys.readouterr())
        assert actual == status, printed
        return printed

    return run


@pytest.fixture
def tunable(command):
    """Runs a command in a process that has the tunable engine."""

    def run(*arguments, status=0):
        script = (
            "import sys, hipdnn_frontend.cli; "
            f"hipdnn_frontend.set_engine_plugin_paths([{str(PLUGINS)!r}]); "
            "sys.exit(hipdnn_frontend.cli.main())"
        )
        line = [sys.executable, "-c", script, *arguments, "--device=cpu"]
        result = subprocess.run(line, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout

    return run


def saved(graph, name="graph.json"):
    Path(name).write_text(graph.to_json())
    return name


def fused(name=""):
    graph = new_graph().set_name(name)
    total = apply(graph, "ADD", tensor(8, 32, name=name or "a"), tensor(32, name="b"), name=name)
    keep(apply(graph, "RELU_FWD", total), name or "y")
    return graph


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", None])
def test_run_checks_a_json_or_binary_graph(encoding, command):
    graph = unary("RELU_FWD")[0]
    Path("graph").write_bytes(
        ("\r\n" + graph.to_json()).encode(encoding) if encoding else graph.to_binary()
    )
    assert "Check passed" in command("run", "graph", "--check")


def test_run_says_that_the_reference_checks_nothing(command):
    printed = command("run", saved(fused()), "--check", "--engine", REFERENCE.lower())
    assert "Nothing was checked" in printed and "passed" not in printed


def test_a_wrong_result_exits_with_1(tunable):
    printed = tunable("run", saved(unary()[0]), "--check", "--knob", "method=wrong", status=1)
    assert "elements are wrong" in printed and "FAILED" in printed


def test_run_takes_inputs_by_name_or_uid_and_saves_outputs(command):
    a, b = values(8, 32), np.arange(32)
    np.savez("in.npz", a=a, **{"1": b})
    command("run", saved(fused()), "--inputs", "in.npz", "--outputs", "out")
    np.testing.assert_array_equal(np.load("out")["y"], np.maximum(a + b.astype(np.float32), 0))
    np.savez("in.npz", a=a)
    assert "so seeded: 'b'" in command("run", "graph.json", "--inputs", "in.npz")


def test_bfloat16_arrives_as_numpy_saves_it_and_leaves_as_float32(command):
    x = values(2, 3).astype(ml_dtypes.bfloat16)
    np.savez("in.npz", x=x)
    graph = unary(x=tensor(2, 3, name="x", data_type=DataType.BFLOAT16))[0]
    command("run", saved(graph), "--inputs", "in.npz", "--outputs", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["y"], -x.astype(np.float32), strict=True)


def archive(**arrays):
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def marked_as_encrypted(content):
    flags = content.index(b"PK\x01\x02") + 8
    return content[:flags] + b"\x01" + content[flags + 1 :]


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (b"not an archive", "numpy.savez"),
        (archive(z=values(2, 3)), "'z' names none of the inputs, which are 'x' (uid 0)"),
        (archive(x=values(3, 2)), "[2, 3], not [3, 2]"),
        (archive(x=np.full((2, 3), 0.5)), "cannot hold"),
        (archive(x=np.full((2, 3), "a")), "needs numbers"),
        (archive(x=np.full((2, 3), None)), "pickle"),
        (marked_as_encrypted(archive(x=values(2, 3))), "encrypted"),
    ],
    ids=range(7),
)
def test_bad_inputs_exit_with_2_and_keep_an_earlier_output(content, fragment, command):
    Path("in.npz").write_bytes(content)
    Path("out.npz").write_text("earlier")
    graph = saved(unary(x=tensor(2, 3, name="x", data_type=DataType.INT32))[0])
    assert fragment in command("run", graph, "--inputs", "in.npz", "--outputs", "out.npz", status=2)
    assert Path("out.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("content", "options", "fragment"),
    [
        (None, [], "graph: No such file"),
        (b"", [], "not valid JSON"),
        (b"[1]", [], "expected an object"),
        (fused().to_binary()[:100], [], "no valid binary Graph"),
        (fused().to_json().replace("[32]", "[5]").encode(), [], "does not broadcast"),
        (fused().to_binary(), ["--engine", "NOPE"], REFERENCE),
        (fused().to_binary(), ["--engine", "ACTIVATION_ENGINE"], "takes one node"),
        (fused().to_binary(), ["--knob", "nope=1"], "no knob 'nope'"),
        (fused().to_binary(), ["--device", "tpu"], "tpu"),
        (fused().to_binary(), ["--outputs", "absent/out"], "absent/out: No such file"),
        (fused().to_binary(), ["--target", "gfx999"], "error: unknown target 'gfx999'"),
        (fused().to_binary(), ["--outputs", "graph"], "overwrite"),
    ],
    ids=range(12),
)
def test_bad_input_exits_with_2_and_names_the_cause(content, options, fragment, command):
    if content is not None:
        Path("graph").write_bytes(content)
    assert fragment in command("run", "graph", *options, status=2)


@pytest.mark.parametrize(
    "line",
    [
        "run graph.json --inputs in.npz --outputs in.npz",
        "compile graph.json -o link",
        "explain link --svg graph.json",
        "bench in.npz graph.json --plot ./graph.json",
    ],
)
def test_no_command_writes_over_what_it_reads(line, command):
    Path("link").symlink_to(saved(fused()))
    np.savez("in.npz", b=values(32))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would overwrite" in command(*line.split(), status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("line", ["run --seed=-1", "tune --seconds=0", "bench --seconds=soon"])
def test_a_bad_number_is_refused_with_the_kind_that_is_wanted(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*line.split(), "graph.json"])
    assert f"'{line.partition('=')[2]}' is not a " in capsys.readouterr().err


def test_a_graph_with_no_outputs_passes_no_check(command):
    graph, _, y = unary()
    y.set_output(False)
    assert "no outputs" in command("run", saved(graph), "--check", status=2)
    with pytest.raises(hipdnn.FrontendError, match=r"set_output\(True\)"):
        graph.compile(device="cpu")


def test_a_provider_that_replaces_the_shipped_ones_is_checked_and_timed(command, monkeypatch):
    graph, other = saved(unary("TANH_FWD")[0]), saved(fused(), "other.json")
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(ROOT / "examples" / "python_provider.py"))
    monkeypatch.setenv("HIPDNN_DEVICE", "cpu")

    def run(*arguments):
        line = [sys.executable, "-P", "-m", "hipdnn_frontend", *arguments]
        result = subprocess.run(line, capture_output=True, text=True)
        return result.stdout + result.stderr

    printed = run("run", graph, "--check")
    assert "EXAMPLE_TANH_ENGINE" in printed and "Check passed" in printed
    assert "a long pass's" in run("bench", graph, "--seconds", "0.01")
    assert "HIPDNN_PLUGIN_DIR is set" in run("run", other)


def test_an_endless_file_is_refused_at_the_limit(command):
    assert "64 MiB" in command("run", "/dev/zero", status=2)


def test_no_engine_exits_with_2_and_gives_each_reason(command):
    graph = new_graph()
    keep(CALLS["custom_op"][0](graph)[0])
    for name in ("run", "explain"):
        printed = command(name, saved(graph), status=2)
        assert "no engine" in printed and f"{REFERENCE}: " in printed and "acme.op" in printed


def test_explain_and_compile_need_no_gpu(command):
    pytest.importorskip("triton")
    printed = command("explain", saved(fused()), "--target", "gfx942", "--source")
    assert "2 nodes in 1 kernel, moving 2.18 kB" in printed and "tl.store" in printed
    assert "declines" in printed and "chosen" in printed
    assert "for gfx942" in command("compile", "graph.json", "--target", "gfx942", "-o", "plan")
    graph = hipdnn.Graph()
    graph.from_binary(hipdnn.Handle(device="gfx942"), Path("plan").read_bytes()).raise_if_bad()
    assert graph.get_plan_name() == "TRITON_ENGINE"
    printed = command("run", "plan", "--device", "cpu")
    assert "saved plan is refused" in printed and "ran on cpu" in printed


def test_compile_saves_no_reference_plan_unasked(command, monkeypatch):
    monkeypatch.setattr("hipdnn_providers.gpu.engine.triton_stamp", lambda: None)
    arguments = ("compile", saved(fused()), "--target", "gfx942", "-o", "plan")
    printed = command(*arguments, status=2)
    assert "pyhipdnn[amd]" in printed and "--engine" in printed
    assert not Path("plan").exists()
    assert REFERENCE in command(*arguments, "--engine", REFERENCE)


@pytest.fixture
def small_probes(monkeypatch):
    for kind in ("cpu", "cuda", "hip"):
        monkeypatch.setitem(bench._STREAMED_ELEMENTS, kind, 4096)
        monkeypatch.setitem(bench._MATRIX_SIDE, kind, 64)


def test_names_stay_text_on_the_terminal_in_pictures_and_in_archives(command, small_probes):
    graph = saved(fused(HOSTILE))
    printed = command("explain", graph, "--svg", "graph.svg", "--source")
    printed += command("bench", graph, "--plot", "bench.svg", "--seconds", 0.01)
    printed += command("run", graph, "--outputs", "out.npz")
    shown = HOSTILE.replace("\x1b", "\\x1b")
    assert shown in printed and "\x1b" not in printed
    for picture in ("graph.svg", "bench.svg"):
        elements = list(ElementTree.parse(picture).iter())
        assert {each.tag.partition("}")[2] for each in elements} <= {
            "svg",
            "rect",
            "path",
            "text",
            "title",
        }
        assert any(shown in (each.text or "") for each in elements)
    assert zipfile.ZipFile("out.npz").namelist() == ["3.npy"]


def test_bench_times_the_floor_and_the_peers_that_agree(command, small_probes, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "compile", lambda program: program)
    graphs = []
    for name in ("conv_fprop", "layernorm", "sdpa", "resample_fwd", "moe_grouped_matmul"):
        graph = new_graph().set_name(name)
        outputs = CALLS[name][0](graph)
        keep(outputs[0] if isinstance(outputs, tuple) else outputs)
        graphs.append(saved(graph, name))
    printed = command("bench", *graphs, "--peers", "--seconds", 0.01)
    assert printed.count("floor") == printed.count("PyTorch eager") == 5
    assert printed.count("not timed") == printed.count("no PyTorch form of this Moe") == 2


def test_the_least_work_counts_each_byte_and_each_visible_score_once():
    graph = fused().to_spec()
    assert (costs.least_bytes(graph), costs.unfused_bytes(graph)) == (2176, 4224)
    graph, x = new_graph(), tensor(1, 2, 4, 8)
    keep(graph.sdpa(x, x, x, hipdnn.SdpaAttributes().set_causal_mask(True))[0])
    assert costs.multiply_adds(graph.to_spec().nodes[0]) == 2 * 10 * 16


def test_tune_reports_its_winner(tunable, own_cache):
    printed = tunable("tune", saved(unary(name="timed")[0]))
    assert "the default: method=fair" in printed and f"with {TUNABLE}" in printed


def test_doctor_lists_devices_engines_and_rejected_plugins(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("raise ValueError('a typo')")
    (tmp_path / "tunable.py").symlink_to(PLUGINS / "tunable.py")
    monkeypatch.setenv("HIPDNN_PLUGIN_DIR", str(tmp_path))
    line = [sys.executable, "-P", "-m", "hipdnn_frontend", "doctor"]
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    for fragment in (hipdnn.__version__, "in use", TUNABLE, "broken.py", "a typo"):
        assert fragment in printed


def test_the_selftest_runs_the_conformance_kit(capfd):
    assert main(["doctor", "--selftest", "--engine", "ACTIVATION_ENGINE", "--device", "cpu"]) == 0
    assert "Self-test passed" in capfd.readouterr().out
    assert main(["doctor", "--selftest", "--engine", "NOPE"]) == 1
