"""The cffi module's source. Its declarations are the headers themselves."""

import io
import re

import cffi

from csrc.generate.headers import BACKEND_HEADERS, PLUGIN_HEADERS, code

_PLUGIN_FILES = ("PluginApiDataTypes.h", "engine_api_version.h", "heuristic_api_version.h")


def _directive(match: re.Match[str]) -> str:
    """Keep the macros that are constants, in forms whose values cffi asks the compiler for."""
    constant = re.fullmatch(r'#define (\w+) +("[^"]*"|\w+) *', match[0])
    if constant is None or constant[1].endswith("_EXPORT"):
        return ""
    if constant[2].startswith('"'):
        return f"static const char *const {constant[1]};"
    return f"#define {constant[1]} ..."


def _declarations() -> str:
    paths = [
        *sorted(BACKEND_HEADERS.glob("Hipdnn*.h")),
        *(PLUGIN_HEADERS / name for name in _PLUGIN_FILES),
        BACKEND_HEADERS / "hipdnn_backend.h",
        BACKEND_HEADERS / "pyhipdnn.h",
    ]
    text = "".join(map(code, paths))
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = re.sub(r"^#.*", _directive, text, flags=re.MULTILINE)
    return re.sub(r"HIPDNN_BACKEND_\w*EXPORT", "", text)


def source() -> str:
    builder = cffi.FFI()
    builder.cdef(_declarations())
    includes = ["pyhipdnn.h", *(f"hipdnn_plugin_sdk/{name}" for name in _PLUGIN_FILES)]
    builder.set_source(
        "hipdnn_backend._bindings", "".join(f"#include <{name}>\n" for name in includes)
    )
    text = io.StringIO()
    builder.emit_c_code(text)  # type: ignore[arg-type]  # The stubs know only file names.
    return text.getvalue()
