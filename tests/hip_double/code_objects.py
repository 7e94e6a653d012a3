"""What an AMD code object says of its kernels."""

import functools
import json
import struct

import msgpack

_NOTE_SECTION = 7
_AMDGPU_METADATA = 32


def fake_image(**parameter_sizes):
    """An image that only the double loads: `fake_image(add=[8, 8, 4])` has a kernel `add`."""
    kernels = [
        {".name": name, ".symbol": f"{name}.kd", ".args": [{".size": size} for size in sizes]}
        for name, sizes in parameter_sizes.items()
    ]
    return json.dumps({"fake": True, "amdhsa.kernels": kernels}).encode()


@functools.cache
def metadata(image):
    """The whole record, with keys such as "amdhsa.target" and "amdhsa.kernels"."""
    if image.startswith(b"{"):
        return json.loads(image)
    (table,) = struct.unpack_from("<Q", image, 0x28)
    entry_size, count = struct.unpack_from("<HH", image, 0x3A)
    for entry in range(table, table + count * entry_size, entry_size):
        kind, at, size = struct.unpack_from("<4xI16xQQ", image, entry)
        end = at + size
        while kind == _NOTE_SECTION and at < end:
            name_size, content_size, note = struct.unpack_from("<III", image, at)
            at += 12 + (name_size + 3) // 4 * 4
            if note == _AMDGPU_METADATA:
                return msgpack.unpackb(image[at : at + content_size])
            at += (content_size + 3) // 4 * 4
    raise ValueError("the code object has no metadata")


def kernel_metadata(image, symbol):
    (kernel,) = (k for k in metadata(image)["amdhsa.kernels"] if k[".name"] == symbol)
    return kernel


def explicit_parameters(image, symbol):
    """The records of the parameters that a launch passes; the runtime fills in the hidden ones."""
    parameters = kernel_metadata(image, symbol).get(".args", [])
    return [p for p in parameters if not p.get(".value_kind", "").startswith("hidden_")]
