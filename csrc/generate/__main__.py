"""`python -m csrc.generate tables|bindings FOLDER`, run from the repository's root."""

import sys
import types
from pathlib import Path

from csrc.generate.headers import ROOT


def _tables() -> dict[str, str]:
    # The real package imports the library that is being built, so the model gets a bare parent.
    parent = types.ModuleType("hipdnn_backend")
    parent.__path__ = [str(ROOT / "hipdnn_backend")]
    sys.modules[parent.__name__] = parent
    from csrc.generate import descriptor_tables, graph_reader, schemas, wire_tables

    return {
        "schema.h": wire_tables.header(),
        "wire_tables.c": wire_tables.source(),
        "descriptor_tables.c": descriptor_tables.source(),
        "include/hipdnn_plugin_sdk/GraphReader.h": graph_reader.header(),
        **{f"schemas/{name}": text for name, text in schemas.files().items()},
    }


def _bindings() -> dict[str, str]:
    from csrc.generate import bindings

    return {"bindings.c": bindings.source()}


def main(job: str, folder: str) -> None:
    for name, text in {"tables": _tables, "bindings": _bindings}[job]().items():
        path = Path(folder, name)
        # An untouched file is not compiled again.
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
