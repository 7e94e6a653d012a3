"""`hipdnn run`."""

import argparse
import collections
import io
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from hipdnn_backend import arrays, checking
from hipdnn_backend.arrays import Array
from hipdnn_backend.model import TYPES, GraphSpec, TensorSpec
from hipdnn_frontend.cli.loading import Job
from hipdnn_frontend.cli.output import complain, say, shape, table, write_file
from hipdnn_frontend.errors import FrontendError
from hipdnn_frontend.views import check_dims

# An archive's members are files, so only a name that is harmless as a file's is used as a key.
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w.:+-]{0,200}", re.ASCII)


def _find_input(graph: GraphSpec, key: str) -> TensorSpec:
    inputs = graph.inputs
    found = [tensor for tensor in inputs if str(tensor.uid) == key]
    found = found or [tensor for tensor in inputs if tensor.name == key]
    if len(found) != 1:
        listed = ", ".join(tensor.label for tensor in inputs)
        raise ValueError(f"{key!r} names {len(found) or 'none'} of the inputs, which are {listed}")
    return found[0]


def _as_input(array: Array, tensor: TensorSpec) -> Array:
    dtype = arrays.numpy_dtype(tensor.data_type)
    # NumPy saves bfloat16 and its kin as untyped bytes.
    if array.dtype.kind == "V" and not array.dtype.names and array.itemsize == dtype.itemsize:
        array = array.view(dtype)
    elif array.dtype.kind not in "biuf":
        raise ValueError(f"tensor {tensor.label} needs numbers, not {array.dtype}")
    check_dims(array, tensor)
    converted = arrays.convert(array, tensor.data_type)
    if TYPES[tensor.data_type].kind != "float" and not np.array_equal(converted, array):
        raise ValueError(f"tensor {tensor.label} is {dtype}, which cannot hold the given values")
    return converted.reshape(tensor.dims)


def _read_inputs(path: Path, graph: GraphSpec) -> dict[int, Array]:
    given: dict[int, Array] = {}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            for key in archive.files:
                tensor = _find_input(graph, key)
                if tensor.uid in given:
                    raise ValueError(f"tensor {tensor.label} is given twice")
                given[tensor.uid] = _as_input(np.asarray(archive[key]), tensor)
    # The last is how zipfile refuses encryption, and a compression that it lacks.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise FrontendError(f"{path} is not an archive as numpy.savez writes: {error}") from None
    except ValueError as error:
        raise FrontendError(f"{path}: {error}") from None
    return given


def _write_outputs(path: Path, graph: GraphSpec, outputs: dict[int, Array]) -> None:
    uses = collections.Counter(tensor.name for tensor in graph.outputs)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for tensor in graph.outputs:
            is_usable = uses[tensor.name] == 1 and _PLAIN_NAME.fullmatch(tensor.name)
            values = outputs[tensor.uid]
            if not hasattr(np, TYPES[tensor.data_type].numpy_name):
                # NumPy alone cannot read the narrow types, and float32 holds each exactly.
                values = values.astype(np.float32)
            key = tensor.name if is_usable else tensor.uid
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
    write_file(path, content.getvalue())


def _summary(tensor: TensorSpec, values: Array) -> list[str]:
    wide = arrays.widen(values)
    with np.errstate(all="ignore"):
        figures = (wide.min(), wide.mean(), wide.max())
    return [tensor.label, shape(tensor), *(f"{figure:.6g}" for figure in figures)]


def main(options: argparse.Namespace) -> int:
    job = Job(options)
    graph = job.spec
    given = _read_inputs(options.inputs, graph) if options.inputs else {}
    run = job.compile()
    inputs = checking.make_inputs(graph, options.seed, given)
    try:
        outputs = checking.run_plan(job.handle._checked, run._plan, graph, inputs)
    except checking.MemoryFault as fault:
        complain(f"{run.engine_name} is at fault: {fault}")
        return 1
    say(f"{job.title}: ran on {job.device.name} with {run.engine_name}")
    if given and (seeded := [tensor.label for tensor in graph.inputs if tensor.uid not in given]):
        say(f"Not in {options.inputs}, so seeded: {', '.join(seeded)}")
    rows = (_summary(tensor, outputs[tensor.uid]) for tensor in graph.outputs)
    table(("Output", "Shape", ">Least", ">Mean", ">Greatest"), rows)
    if options.outputs:
        _write_outputs(options.outputs, graph, outputs)
    if not options.check:
        return 0
    if run.engine_name == checking.REFERENCE_ENGINE:
        say(f"Nothing was checked: the engine is {checking.REFERENCE_ENGINE} itself.", "yellow")
        return 0
    report = checking.compare(graph, inputs, outputs)
    say(str(report))
    if report.passed:
        say(f"Check passed against {checking.REFERENCE_ENGINE}.", "green")
    else:
        say(f"Check FAILED against {checking.REFERENCE_ENGINE}.", "bold red")
    return int(not report.passed)
