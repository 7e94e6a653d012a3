"""The headers and the library against hipDNN's published numbers and signatures."""

import json
import re
from pathlib import Path

import pytest

import hipdnn_backend as c
from hipdnn_backend.model.graph import MAX_GRAPH_BYTES, MAX_NODES
from tests.backend.helpers import compile_c, program, run

HEADERS = [path for folder in c.include_dirs()[1:] for path in Path(folder).rglob("*.h")]


@pytest.fixture(scope="module")
def abi(shared):
    return json.loads((shared / "spec" / "abi.json").read_text())


def _pointer_type(signature):
    parameters = ", ".join(kind for _, kind in signature["params"]) or "void"
    return f"{signature['returns']} (*)({parameters})"


def test_a_c_program_sees_every_number_and_signature(abi, tmp_path):
    numbers = {name: value for enum in abi["enums"].values() for name, value in enum.items()}
    # The newest API is 1.4.0 here, which the table itself gives as upstream's later value.
    constants = abi["constants"] | {"K_MAX_SUPPORTED_API_VERSION": "1.4.0"}
    checks = [f"{name} == {value}" for name, value in numbers.items()]
    checks += [f"{name} == {other}" for name, other in abi["other_spellings"].items()]
    checks += [
        f'strcmp({name}, "{value}") == 0' if isinstance(value, str) else f"{name} == {value}"
        for name, value in constants.items()
    ]
    types = {f"({name})0": _pointer_type(signature) for name, signature in abi["callbacks"].items()}
    for table in ("backend_functions", "plugin_functions", "heuristic_plugin_functions"):
        types |= {f"&{name}": _pointer_type(signature) for name, signature in abi[table].items()}
    types |= {f"({name})0": kind for name, kind in abi["typedefs"].items() if kind != "int"}
    for name, members in abi["structs"].items():
        for place, (member, kind) in enumerate(members):
            types[f"(({name} *)0)->{member}"] = kind
            checks.append(f"offsetof({name}, {member}) == {8 * place}")
    checks += [f"_Generic({value}, {kind}: 1, default: 0)" for value, kind in types.items()]
    checks += [
        f"sizeof({name}) == 4" for name in [*abi["enums"], "hipdnnAutotuneCacheWriteOutcome_ext_t"]
    ]
    source = tmp_path / "numbers.c"
    source.write_text(
        "#include <stdio.h>\n#include <string.h>\n#include <hipdnn_backend.h>\n"
        "#include <hipdnn_plugin_sdk/EnginePluginApi.h>\n"
        "#include <hipdnn_plugin_sdk/HeuristicsPluginApi.h>\nint main(void) {\n"
        + "".join(f'puts({check} ? "ok" : {json.dumps(check)});\n' for check in checks)
        + "}\n"
    )
    built = compile_c(tmp_path / "numbers", "-std=c11", "-Wno-deprecated-declarations", source)
    assert run(built).splitlines() == ["ok"] * len(checks)
    assert {name: getattr(c, name) for name in numbers | constants} == numbers | constants


def test_the_library_exports_the_interface_and_our_prefix_only(abi):
    listing = run(program("nm"), "--dynamic", "--defined-only", c.library_path())
    exported = {line.split()[-1] for line in listing.splitlines()}
    assert {name for name in exported if not name.startswith("pyhipdnn")} == set(
        abi["backend_functions"]
    )
    assert exported == {name for name in dir(c) if re.match("(py)?hipdnn", name)}


def test_the_library_needs_no_python_and_no_gpu_runtime():
    needed = re.findall(r"NEEDED.*\[(.*?)[.-]", run(program("readelf"), "-d", c.library_path()))
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}


@pytest.mark.parametrize(
    ("compiler", "suffix", "standard"), [("cc", "c", "c11"), ("c++", "cpp", "c++17")]
)
def test_each_header_compiles_alone(compiler, suffix, standard, tmp_path):
    for header in HEADERS:
        (tmp_path / f"{header.stem}.{suffix}").write_text(f'#include "{header}"\nint unused;\n')
    includes = [f"-I{folder}" for folder in c.include_dirs()]
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
    assert len(HEADERS) > 30
    run(program(compiler), *flags, *includes, *tmp_path.iterdir())


@pytest.mark.parametrize("first", ["", "#include <hip/hip_runtime_api.h>\n"])
def test_cpp_clients_link_and_get_hips_own_header(first, tmp_path):
    (tmp_path / "hip").mkdir()
    (tmp_path / "hip" / "hip_runtime_api.h").write_text(
        "#pragma once\ntypedef struct ihipStream_t* hipStream_t;\nenum { hipSuccess };\n"
    )
    source = tmp_path / "client.cpp"
    source.write_text(
        f"{first}#include <hipdnn_backend.h>\n#include <cstdio>\n"
        "int main() { std::puts(hipdnnVersionString_ext()); return hipSuccess; }\n"
    )
    flags = ["-D__HIP_PLATFORM_AMD__", f"-I{tmp_path}"]
    built = compile_c(tmp_path / "client", *flags, source, compiler="c++")
    assert re.fullmatch(r"(\d+\.){3}\d+\n", run(built))


def test_the_limits_are_the_models():
    assert (c.PYHIPDNN_MAX_GRAPH_NODES, c.PYHIPDNN_MAX_GRAPH_BYTES) == (MAX_NODES, MAX_GRAPH_BYTES)


def test_statuses_have_their_names():
    for name in (name for name in dir(c) if name.startswith("HIPDNN_STATUS_")):
        assert c.ffi.string(c.hipdnnGetErrorString(getattr(c, name))).decode() == name
    assert c.ffi.string(c.hipdnnGetErrorString(999)) == b"HIPDNN_STATUS_UNKNOWN"


def test_no_function_crashes_on_null_arguments():
    refusing = 0
    for name in (name for name in dir(c) if re.match("(py)?hipdnn", name)):
        if re.fullmatch(r"hipdnnSet.*(Paths|Mode)_ext|.*SetGlobalLogLevel_ext", name):
            continue  # All zeros is a valid call of these, which changes the whole process.
        signature = c.ffi.typeof(getattr(c, name))
        result = getattr(c, name)(*(c.ffi.cast(kind, 0) for kind in signature.args))
        if signature.result.cname == "hipdnnStatus_t":
            is_about_logs = "Log" in name
            wanted = (
                c.HIPDNN_STATUS_BAD_PARAM
                if is_about_logs
                else c.HIPDNN_STATUS_BAD_PARAM_NULL_POINTER
            )
            assert result == wanted, name
            refusing += 1
    assert refusing > 30
