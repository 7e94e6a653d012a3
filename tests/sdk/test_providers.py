"""Finding Python providers: files, manifests and entry points."""

import gc
from pathlib import Path

import numpy as np
import pytest

import hipdnn_backend
from hipdnn_backend.checked import Handle
from hipdnn_backend.descriptors import (
    build_plan,
    decline_reasons,
    load_graph,
    lower,
    rank_engines,
    serialize_graph,
)
from hipdnn_backend.model import PointwiseMode
from hipdnn_plugin_sdk import Engine
from hipdnn_plugin_sdk.discovery import Provider
from tests.sdk.helpers import ROOT, X, Y, provider_source, refusal, run_python, unary_graph

SHIPPED = sorted((ROOT / "hipdnn_providers" / "plugins").glob("*.py"))


def handle_with(folder, absolute=True, **sources):
    for name, source in sources.items():
        (folder / f"{name}.py").write_bytes(
            source if isinstance(source, bytes) else source.encode()
        )
    return Handle("cpu", plugins=[folder], absolute=absolute)


def ranked_names(handle, graph):
    return [engine.name for engine in rank_engines(lower(graph, handle))]


def test_the_example_provider_comes_first_and_computes():
    example = ROOT / "examples" / "python_provider.py"
    assert len(example.read_text().splitlines()) < 50
    handle = Handle("cpu", plugins=[example])
    graph = unary_graph(mode=PointwiseMode.TANH_FWD)
    assert ranked_names(handle, graph)[0] == "EXAMPLE_TANH_ENGINE"
    x, y = np.float32([-1, 0, 1, 2]), np.zeros(4, np.float32)
    build_plan(handle, lower(graph, handle)).execute(handle, {X: x.ctypes.data, Y: y.ctypes.data})
    np.testing.assert_allclose(y, [-0.7615942, 0, 0.7615942, 0.9640276], rtol=1e-6)
    reasons = decline_reasons(handle, lower(unary_graph(), handle))
    assert "one TANH_FWD node" in reasons["EXAMPLE_TANH_ENGINE"]


def test_the_default_order_is_added_then_shipped_then_the_reference(tmp_path):
    handle = handle_with(tmp_path, absolute=False, mine=provider_source("MINE"))
    names = ranked_names(handle, unary_graph())
    assert names[0] == "MINE" and names[-2:] == ["ACTIVATION_ENGINE", "REFERENCE_ENGINE"]
    assert ranked_names(handle_with(tmp_path), unary_graph()) == ["MINE"]
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def broken(:", "SyntaxError"),
        ("import a_module_that_is_absent", "a_module_that_is_absent"),
        ("import sys; sys.exit(4)", "SystemExit: 4"),
        ("x = 1", "no Engine subclass"),
        ("ENGINES = [5]", "5 is no engine"),
        (b"\xff\xfe\0", "Error"),
        (provider_source("TWO WORDS"), "without spaces"),
        (provider_source("A") + "    devices = 'cpu'\n", "not a tuple"),
        ("# hipdnn-manifest: engines=A devices=tpu", "devices=tpu"),
        ("# hipdnn-manifest: devices=cpu", "names no engines"),
    ],
    ids=range(10),
)
def test_a_broken_provider_is_skipped_with_its_reason(tmp_path, source, reason):
    handle = handle_with(tmp_path, broken=source, sound=provider_source("SOUND"))
    ((path, given),) = handle.rejected_plugins()
    assert path.endswith("broken.py") and reason in given
    assert ranked_names(handle, unary_graph()) == ["SOUND"]


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig"])
def test_a_manifest_delays_the_import_until_a_graph_is_shown(tmp_path, saved_as):
    text = "# hipdnn-manifest: engines=A,B devices=cpu version=2.5\r\nraise OSError('imported')\r\n"
    handle = handle_with(tmp_path, lazy=text.encode(saved_as), sound=provider_source("SOUND"))
    listed = [(engine.name, engine.plugin_name, engine.version) for engine in handle.engines()]
    assert listed == [("A", "lazy", "2.5"), ("B", "lazy", "2.5"), ("SOUND", "sound", "1.0.0")]
    assert not handle.rejected_plugins()
    assert ranked_names(handle, unary_graph()) == ["SOUND"]
    assert "imported" in decline_reasons(handle, lower(unary_graph(), handle))["A"]


def test_a_provider_for_other_devices_is_never_imported(tmp_path):
    witness = tmp_path / "imported"
    source = f"# hipdnn-manifest: engines=A devices=hip,cuda\nopen({str(witness)!r}, 'w').close()"
    handle = handle_with(tmp_path, gpu=source)
    refusal(build_plan, handle, lower(unary_graph(), handle))
    assert not witness.exists()


def test_one_path_is_not_taken_for_a_list_of_letters():
    """Its dot would name the working directory."""
    with pytest.raises(TypeError, match="list of paths"):
        Handle("cpu", plugins="a.py")


def test_an_engine_may_be_a_dataclass(tmp_path):
    source = provider_source("PLAIN").replace("class Made", "@dataclass\nclass Made")
    handle = handle_with(tmp_path, plain="from dataclasses import dataclass" + source)
    assert ranked_names(handle, unary_graph()) == ["PLAIN"]


def test_a_provider_that_is_loaded_again_leaves_no_engines_behind(tmp_path):
    saved = serialize_graph(lower(unary_graph(), Handle("cpu")))
    for _ in range(5):
        with handle_with(tmp_path, again=provider_source("AGAIN")) as handle:
            build_plan(handle, load_graph(saved, handle))
    gc.collect()
    engines = [each for each in gc.get_objects() if issubclass(type(each), Engine)]
    assert sum(getattr(engine, "name", "") == "AGAIN" for engine in engines) == 1


def test_one_engines_failure_leaves_the_others_of_its_file(tmp_path):
    failing = provider_source("FAILING") + "    def check(self, graph, context): 1 / 0\n"
    handle = handle_with(tmp_path, both=failing + provider_source("SOUND").replace("Made", "Other"))
    assert ranked_names(handle, unary_graph()) == ["SOUND"]
    assert "ZeroDivisionError" in decline_reasons(handle, lower(unary_graph(), handle))["FAILING"]


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [("False", "returned False"), ("'too odd'", "too odd"), ("Unsupported('too odd')", "too odd")],
)
def test_a_check_that_returns_its_refusal_declines(verdict, reason, tmp_path):
    source = "from hipdnn_plugin_sdk import Unsupported" + provider_source("RETURNING")
    check = f"    def check(self, graph, context): return {verdict}\n"
    handle = handle_with(tmp_path, returning=source + check)
    assert reason in decline_reasons(handle, lower(unary_graph(), handle))["RETURNING"]


@pytest.mark.parametrize("stub", SHIPPED, ids=lambda path: path.stem)
def test_each_shipped_manifest_is_true(stub):
    def entries(text):
        pairs = (entry.split("=") for entry in text.split() if "=" in entry)
        return {key: set(value.split(",")) for key, value in pairs if key in ("engines", "devices")}

    (line,) = (line for line in stub.read_text().splitlines() if "hipdnn-manifest:" in line)
    assert entries(line) == entries(Provider(str(stub)).manifest)


def test_a_shipped_provider_can_be_named_by_path():
    folder = Path(hipdnn_backend.library_path()).parent / "hipdnn_plugins" / "engines"
    handle = Handle("cpu", plugins=[folder / "activation.py"], absolute=True)
    assert ranked_names(handle, unary_graph()) == ["ACTIVATION_ENGINE"]


def test_entry_points_are_loaded_unless_the_paths_are_absolute(tmp_path):
    (tmp_path / "acme.py").write_text(provider_source("ACME"))
    about = tmp_path / "acme-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[hipdnn.providers]\na = acme:Made\nb = acme:Lost\n")
    script = """
        from tests.sdk.test_providers import *
        handle = Handle("cpu")
        print(ranked_names(handle, unary_graph())[0], handle.rejected_plugins())
        assert not Handle("cpu", plugins=[], absolute=True).engines()
    """
    output, _ = run_python(script, PYTHONPATH=tmp_path)
    assert output.startswith("ACME [('python:acme:Lost'") and "no attribute 'Lost'" in output
