"""All 23 operations through descriptors and bytes, judged by Python's codec, by flatc, and by
hipDNN's published tables."""

import contextlib
import dataclasses
import json
import re
import subprocess
from pathlib import Path

import pytest

import hipdnn_backend as c
from hipdnn_backend.descriptors import load_graph, lower, serialize_graph
from hipdnn_backend.formats import wire
from hipdnn_backend.model import OPERATIONS, SPELLINGS, DataType, GraphSpec, TensorSpec
from tests.backend.helpers import program, read, refused, run
from tests.backend.samples import Sampler, sample_graph

each_operation = pytest.mark.parametrize("table", OPERATIONS)


@each_operation
def test_graphs_survive_descriptors_and_both_codecs(table):
    for seed in range(4):
        graph = sample_graph(table, seed)
        written = serialize_graph(lower(graph))
        assert wire.read_graph(written) == graph
        assert serialize_graph(load_graph(written)) == written
        assert serialize_graph(load_graph(wire.write_graph(graph))) == written


@each_operation
def test_a_loaded_operation_gives_back_every_attribute(table):
    graph = sample_graph(table, 0)
    operations = read(load_graph(wire.write_graph(graph)), "OPERATIONGRAPH_OPS", "DESC")
    for node, operation in zip(graph.nodes, operations, strict=True):
        assert operation.get_text(c.HIPDNN_ATTR_OPERATION_NAME_EXT) == node.name
        for field in node.FIELDS:
            found = operation.get(getattr(c, field.attribute), getattr(c, field.attribute_type))
            held = getattr(node, field.name)
            wanted = [] if held is None else list(held) if field.is_list else [held]
            if field.element is TensorSpec:
                found = [read(tensor, "TENSOR_UNIQUE_ID", "INT64")[0] for tensor in found]
                wanted = [tensor.uid for tensor in wanted]
            elif field.element in SPELLINGS:
                name = SPELLINGS[field.element].c(held)
                wanted = [getattr(c, name)] if name else []
            elif field.element in (str, bytes):
                wanted = list(held if field.element is bytes else held.encode() + b"\0")
            assert found == wanted, field.name


@each_operation
def test_finalize_applies_exactly_the_models_rules(table):
    kind, sampler = OPERATIONS[table], Sampler(table)
    whole = sampler.node(kind, 1)
    for field in kind.FIELDS:
        if field.presence == "required":
            with refused("BAD_PARAM", f"{field.attribute} is not set"):
                lower(GraphSpec(nodes=(dataclasses.replace(whole, **{field.name: None}),)))
    outcomes = set()
    for _ in range(60 if kind.RULES else 0):
        node = sampler.node(kind, 0.7)
        field = sampler.random.choice(kind.FIELDS)
        unsets = field.presence != "required" and sampler.random.random() < 0.5
        node = dataclasses.replace(
            node, **{field.name: field.default if unsets else sampler.value(field)}
        )
        is_broken = any(rule.fault(node) for rule in kind.RULES)
        with refused("BAD_PARAM", "HIPDNN_ATTR_") if is_broken else contextlib.nullcontext():
            lower(GraphSpec(nodes=(node,)))
        outcomes.add(is_broken)
    assert outcomes == ({True, False} if kind.RULES else set())


def published_presence(field):
    if field.presence == "defaulted":
        return "no" if field.default is DataType.NOT_SET else "default"
    return "yes" if field.presence == "required" else "no"


def test_attributes_are_those_of_the_published_tables(shared):
    text = (shared / "spec" / "backend.md").read_text()
    sections = re.split(r"^### ", text[text.index("## 12.") : text.index("## Sources")], flags=re.M)
    common, seen = {}, set()
    for section in sections[1:]:
        title = section.splitlines()[0]
        rows = re.findall(
            r"^\| ([A-Z_0-9]+) \| (\w+)\S*.*? \| (\w+)\?? \| ([\w.]+) \|", section, re.M
        )
        if title.startswith("Shared"):
            common = {"Convolution" if "convolution" in title else "Resample": rows}
            continue
        number, operation_type, table = re.search(r"\((\d+), (\d+)\): `(\w+)`", title).groups()
        kind = OPERATIONS[table]
        ours = {
            (field.attribute, field.attribute_type, published_presence(field), field.wire_name)
            for field in kind.FIELDS
        }
        ours.add((kind.COMPUTE_ATTRIBUTE, "HIPDNN_TYPE_DATA_TYPE", "yes", "node.compute_data_type"))
        assert ours == {
            (
                f"HIPDNN_ATTR_{name}",
                f"HIPDNN_TYPE_{element.replace('DESC', 'BACKEND_DESCRIPTOR')}",
                *rest,
            )
            for name, element, *rest in rows + common.get(title.split()[0], [])
        }
        operation, *_ = read(lower(sample_graph(table, 0)), "OPERATIONGRAPH_OPS", "DESC")
        assert read(operation, "OPERATION_TYPE_EXT", "OPERATION_TYPE_EXT") == [int(operation_type)]
        assert getattr(c, kind.DESCRIPTOR_TYPE) == int(number)
        seen.add(table)
    assert len(seen) == 23


def published_schema(layout):
    """A .fbs text from the published layout, sharing nothing with our generator."""

    def member(field):
        default = f" = {json.dumps(field['default']).strip(chr(34))}" if "default" in field else ""
        notes = ["required"] * ("required" in field)
        notes += [f"force_align: {field['force_align']}"] if "force_align" in field else []
        return f"{field['name']}: {field['type']}{default} {'(' + notes[0] + ')' if notes else ''};"

    lines = [f"namespace {layout['namespace']};"]
    for name, enum in layout["enums"].items():
        values = ", ".join(f"{key} = {number}" for key, number in enum["values"].items())
        lines.append(f"enum {name} : {enum['type']} {{ {values} }}")
    for name, fields in layout["structs"].items():
        lines.append(f"struct {name} {{ {' '.join(f'{key}: {kind};' for key, kind in fields)} }}")
    lines += [f"union {name} {{ {', '.join(kinds)} }}" for name, kinds in layout["unions"].items()]
    lines += [
        f"table {name} {{ {' '.join(map(member, fields))} }}"
        for name, fields in layout["tables"].items()
    ]
    return "\n".join([*lines, "root_type Graph;\n"])


@pytest.fixture(scope="module")
def schema(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "published.fbs"
    path.write_text(published_schema(json.loads((shared / "spec" / "wire.json").read_text())))
    return path


@each_operation
def test_flatc_reads_our_bytes_and_we_read_its(table, schema, tmp_path):
    graph = sample_graph(table, 1)
    ours = serialize_graph(lower(graph))
    (tmp_path / "graph.bin").write_bytes(ours)
    flatc = program("flatc"), "--strict-json", "--natural-utf8"
    # Older releases print structs in unions only from a compiled schema.
    run(*flatc, "--binary", "--schema", schema, cwd=tmp_path)
    to_json = *flatc, "--json", "--raw-binary", "published.bfbs"
    run(*to_json, "--defaults-json", "--", "graph.bin", cwd=tmp_path)
    seen = json.loads((tmp_path / "graph.json").read_text())
    for node, record in zip(graph.nodes, seen["nodes"], strict=True):
        assert (record["attributes_type"], record["name"]) == (table, node.name)
        for port in node.PORTS:
            held = getattr(node, port.name)
            uids = [tensor.uid for tensor in held] if port.is_list else held and held.uid
            assert record["attributes"].get(port.wire_name) == uids

    run(*to_json, "--", "graph.bin", cwd=tmp_path)
    run(*flatc, "--binary", "-o", "again", schema, "graph.json", cwd=tmp_path)
    theirs = (tmp_path / "again" / "graph.bin").read_bytes()
    assert theirs != ours
    assert serialize_graph(load_graph(theirs)) == ours
    assert wire.read_graph(theirs) == graph


def test_the_installed_schemas_compile_as_the_published_one_does(schema, shared, tmp_path):
    def compiled(path):
        run(program("flatc"), "--cpp", "--scoped-enums", "-o", tmp_path, path)
        return sorted((tmp_path / f"{path.stem}_generated.h").read_text().splitlines())

    types = tmp_path / "data_objects.fbs"
    types.write_text(schema.read_text().replace("root_type Graph;", ""))
    assert compiled(Path(c.schema_dir(), types.name)) == compiled(types)
    for root in json.loads((shared / "spec" / "wire.json").read_text())["roots"]:
        name = re.sub("(?<!^)(?=[A-Z])", "_", root["table"]).lower()
        code = "".join(compiled(Path(c.schema_dir(), f"{name}.fbs")))
        assert f"Get{root['table']}(const void *buf)" in code
        assert ("Identifier()" in code) == ("file_identifier" in root)
        assert root.get("file_identifier", "") in code


def test_googles_verifier_accepts_our_bytes(tmp_path):
    """Unlike flatc's reader, it checks alignment. Plugins written for hipDNN run it."""
    compiler = program("c++")
    probe = [compiler, "-E", "-xc++", "-include", "flatbuffers/flatbuffers.h", "/dev/null"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs the FlatBuffers C++ headers")
    schemas = [Path(c.schema_dir(), name) for name in ("data_objects.fbs", "graph.fbs")]
    run(program("flatc"), "--cpp", "--scoped-enums", "-o", tmp_path, *schemas)
    (tmp_path / "verify.cpp").write_text("""
        #include <cstdio>
        #include "data_objects_generated.h"
        using hipdnn_flatbuffers_sdk::data_objects::Graph;
        alignas(16) static uint8_t bytes[1 << 20];
        int main(int, char **paths) {
            while (*++paths) {
                size_t size = fread(bytes, 1, sizeof bytes, fopen(*paths, "rb"));
                std::printf("%d", flatbuffers::Verifier(bytes, size).VerifyBuffer<Graph>(nullptr));
            }
        }""")
    run(compiler, "-std=c++17", "verify.cpp", "-o", "verify", cwd=tmp_path)
    for table in OPERATIONS:
        (tmp_path / table).write_bytes(serialize_graph(lower(sample_graph(table, 2))))
    (tmp_path / "cut").write_bytes((tmp_path / table).read_bytes()[:200])
    assert run("./verify", *OPERATIONS, "cut", cwd=tmp_path) == "1" * len(OPERATIONS) + "0"
