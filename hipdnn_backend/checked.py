"""Handles and descriptors as objects that free themselves, and statuses as exceptions."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from hipdnn_backend._bindings import ffi, lib

if TYPE_CHECKING:
    from hipdnn_backend.devices import Device

_C_TYPES = {
    lib.HIPDNN_TYPE_HANDLE: "hipdnnHandle_t[]",
    lib.HIPDNN_TYPE_BACKEND_DESCRIPTOR: "hipdnnBackendDescriptor_t[]",
    lib.HIPDNN_TYPE_BOOLEAN: "bool[]",
    lib.HIPDNN_TYPE_INT64: "int64_t[]",
    lib.HIPDNN_TYPE_FLOAT: "float[]",
    lib.HIPDNN_TYPE_DOUBLE: "double[]",
    lib.HIPDNN_TYPE_VOID_PTR: "uintptr_t[]",
    lib.HIPDNN_TYPE_CHAR: "uint8_t[]",
    lib.HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT: "hipdnnBackendFlatbufferData_t[]",
}
# INT32 and every enum.
_OTHER_C_TYPE = "int32_t[]"


class HipdnnError(RuntimeError):
    """A backend call failed. The message is the backend's, and `status` a HIPDNN_STATUS_*."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


def decode_text(text: Any) -> str:
    """A C string as text. A message may have been cut in the middle of a letter."""
    return bytes(ffi.string(text)).decode(errors="replace")


def check(status: int) -> None:
    """Raise HipdnnError, with the calling thread's last error, unless `status` is success."""
    if status:
        text = ffi.new("char[]", lib.HIPDNN_ERROR_STRING_MAX_LENGTH)
        lib.hipdnnGetLastErrorString(text, len(text))
        raise HipdnnError(
            status, decode_text(text) or decode_text(lib.hipdnnGetErrorString(status))
        )


def fetch(function: Callable[..., int], c_type: str, *arguments: Any) -> Any:
    """Call a function whose last argument receives its result, and return that."""
    result = ffi.new(f"{c_type} *")
    check(function(*arguments, result))
    return result[0]


def fetch_bytes(function: Callable[..., int], *arguments: Any) -> bytes:
    """Call a serializer for the size, and again for the bytes."""
    size = ffi.new("size_t *")
    check(function(*arguments, 0, size, ffi.NULL))
    buffer = ffi.new("uint8_t[]", size[0])
    check(function(*arguments, len(buffer), size, ffi.cast("void *", buffer)))
    return bytes(ffi.buffer(buffer, size[0]))


def _c_string(text: str | os.PathLike[str]) -> Any:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise HipdnnError(lib.HIPDNN_STATUS_BAD_PARAM, f"{text!r} holds a NUL")
    return ffi.new("char[]", encoded)


def absolute_paths(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """A lone path is refused: letter by letter, it would name the working directory and "/"."""
    if isinstance(paths, str | os.PathLike):
        raise TypeError("expected a list of paths, got one path")
    return [os.path.abspath(path) for path in paths]


class _Resource:
    """Owns a C object, until `close`, the end of a `with` block, or garbage collection."""

    __slots__ = ("__weakref__", "pointer")

    pointer: Any
    """The cffi pointer. It is null once closed, which every call then refuses."""

    @property
    def address(self) -> int:
        return int(ffi.cast("uintptr_t", self.pointer))

    def close(self) -> None:
        pointer, self.pointer = self.pointer, ffi.NULL
        if pointer:
            ffi.release(pointer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class EngineInfo:
    id: int
    name: str
    plugin_name: str
    version: str
    type: str


@dataclass(frozen=True)
class PolicyInfo:
    id: int
    name: str
    plugin_name: str
    plugin_version: str
    api_version: str


class Handle(_Resource):
    """A device, a stream and the loaded plugins.

    `device` is "cpu", "hip[:n]", "cuda[:n]", or an architecture to build for without running.
    With `plugins` (files and folders), the handle has plugins of its own, whatever the process's
    paths are: those and the default ones, or with `absolute` only those.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        plugins: Iterable[str | os.PathLike[str]] | None = None,
        absolute: bool = False,
    ) -> None:
        made = ffi.new("hipdnnHandle_t *")
        name = ffi.NULL if device is None else _c_string(device)
        if plugins is None:
            check(lib.pyhipdnnCreateOnDevice(made, name))
        else:
            paths = [_c_string(path) for path in absolute_paths(plugins)]
            mode = (
                lib.HIPDNN_PLUGIN_LOADING_ABSOLUTE
                if absolute
                else lib.HIPDNN_PLUGIN_LOADING_ADDITIVE
            )
            check(lib.pyhipdnnCreateWithPlugins(made, name, len(paths), paths, mode))
        self._hold(ffi.gc(made[0], lib.hipdnnDestroy))

    @classmethod
    def borrow(cls, address: int) -> Self:
        """A handle that other code made, and will destroy."""
        self = cls.__new__(cls)
        self._hold(ffi.gc(ffi.cast("hipdnnHandle_t", address), lambda pointer: None))
        return self

    def _hold(self, pointer: Any) -> None:
        self.pointer = pointer
        self.device_name = decode_text(fetch(lib.pyhipdnnGetDevice, "const char *", pointer))

    @property
    def device(self) -> "Device":
        from hipdnn_backend.devices import get_device

        return get_device(self.device_name)

    @property
    def stream(self) -> int:
        """The address of the stream that executions go to; 0 is the default stream."""
        return int(ffi.cast("uintptr_t", fetch(lib.hipdnnGetStream, "hipStream_t", self.pointer)))

    @stream.setter
    def stream(self, address: int) -> None:
        check(lib.hipdnnSetStream(self.pointer, ffi.cast("hipStream_t", address)))

    def engines(self) -> list[EngineInfo]:
        """Every loaded engine, by name, those for other devices included."""
        rows = self._list(lib.hipdnnGetEngineCount_ext, lib.hipdnnGetEngineInfo_ext)
        return [EngineInfo(*row) for row in rows]

    def policies(self) -> list[PolicyInfo]:
        rows = self._list(
            lib.hipdnnGetHeuristicPolicyCount_ext, lib.hipdnnGetHeuristicPolicyInfo_ext
        )
        return [PolicyInfo(*row) for row in rows]

    def engine_id(self, engine: int | str) -> int:
        """The id of an engine given by id or name. The error for a name lists those that exist."""
        if not isinstance(engine, str):
            return engine
        try:
            return int(
                fetch(lib.hipdnnGetEngineIdByName_ext, "int64_t", self.pointer, _c_string(engine))
            )
        except HipdnnError as error:
            names = ", ".join(info.name for info in self.engines()) or "none"
            raise HipdnnError(error.status, f"{error}; the loaded ones are {names}") from None

    def engine_name(self, engine_id: int) -> str:
        size = ffi.new("size_t *")
        check(lib.hipdnnGetEngineNameById_ext(self.pointer, engine_id, ffi.NULL, size))
        text = ffi.new("char[]", size[0])
        check(lib.hipdnnGetEngineNameById_ext(self.pointer, engine_id, text, size))
        return decode_text(text)

    def plugin_paths(self) -> list[str]:
        count, longest = ffi.new("size_t *"), ffi.new("size_t *")
        check(lib.hipdnnGetLoadedEnginePluginPaths_ext(self.pointer, count, ffi.NULL, longest))
        texts = [ffi.new("char[]", longest[0]) for _ in range(count[0])]
        if texts:
            check(lib.hipdnnGetLoadedEnginePluginPaths_ext(self.pointer, count, texts, longest))
        return [os.fsdecode(ffi.string(text)) for text in texts]

    def rejected_plugins(self) -> list[tuple[str, str]]:
        """The path and the reason of each plugin or engine that was skipped, or has failed."""
        texts = ffi.new("const char *[2]")
        rejected = []
        for index in range(fetch(lib.pyhipdnnGetRejectedPluginCount, "size_t", self.pointer)):
            check(lib.pyhipdnnGetRejectedPlugin(self.pointer, index, texts, texts + 1))
            rejected.append((decode_text(texts[0]), decode_text(texts[1])))
        return rejected

    def _list(self, counter: Any, describer: Any) -> list[tuple[int, str, str, str, str]]:
        """Run one of the listings that give an id and four texts for each index."""
        identifier, sizes = ffi.new("int64_t *"), ffi.new("size_t[4]")

        def describe(index: int, texts: Sequence[Any]) -> None:
            pairs = [part for place, text in enumerate(texts) for part in (text, sizes + place)]
            check(describer(self.pointer, index, identifier, *pairs))

        rows: list[Any] = []
        for index in range(fetch(counter, "size_t", self.pointer)):
            describe(index, [ffi.NULL] * len(sizes))
            texts = [ffi.new("char[]", size) for size in sizes]
            describe(index, texts)
            rows.append((identifier[0], *map(decode_text, texts)))
        return rows


class Descriptor(_Resource):
    """A backend descriptor. Attributes and their types go by their C constants."""

    __slots__ = ()

    def __init__(self, descriptor_type: int) -> None:
        made = ffi.new("hipdnnBackendDescriptor_t *")
        check(lib.hipdnnBackendCreateDescriptor(descriptor_type, made))
        self.pointer = ffi.gc(made[0], lib.hipdnnBackendDestroyDescriptor)

    @classmethod
    def adopt(cls, pointer: Any) -> Self:
        """Take over a descriptor that a C call made."""
        self = cls.__new__(cls)
        self.pointer = ffi.gc(pointer, lib.hipdnnBackendDestroyDescriptor)
        return self

    def set(self, name: int, attribute_type: int, *values: Any) -> Self:
        """Set numbers, addresses, handles or descriptors; for CHAR, one str or bytes."""
        if attribute_type == lib.HIPDNN_TYPE_CHAR:
            (text,) = values
            elements = ffi.from_buffer(text.encode() if isinstance(text, str) else text)
        elif values and isinstance(values[0], _Resource):
            elements = ffi.new(_C_TYPES[attribute_type], [value.pointer for value in values])
        else:
            try:
                elements = ffi.new(_C_TYPES.get(attribute_type, _OTHER_C_TYPE), values)
            except OverflowError as error:
                attribute = ffi.string(ffi.cast("hipdnnBackendAttributeName_t", name))
                raise HipdnnError(lib.HIPDNN_STATUS_BAD_PARAM, f"{attribute}: {error}") from None
        check(
            lib.hipdnnBackendSetAttribute(
                self.pointer, name, attribute_type, len(elements), elements
            )
        )
        return self

    def count(self, name: int, attribute_type: int) -> int:
        count = ffi.new("int64_t *")
        check(lib.hipdnnBackendGetAttribute(self.pointer, name, attribute_type, 0, count, ffi.NULL))
        return int(count[0])

    def get(self, name: int, attribute_type: int, limit: int | None = None) -> list[Any]:
        """The elements, up to `limit`. Attributes that have no count query need a limit."""
        limit = self.count(name, attribute_type) if limit is None else limit
        elements = ffi.new(_C_TYPES.get(attribute_type, _OTHER_C_TYPE), limit)
        count = ffi.new("int64_t *")
        check(
            lib.hipdnnBackendGetAttribute(
                self.pointer, name, attribute_type, limit, count, elements
            )
        )
        found = elements[0 : min(count[0], limit)]
        if attribute_type == lib.HIPDNN_TYPE_BACKEND_DESCRIPTOR:
            return [Descriptor.adopt(pointer) for pointer in found]
        if attribute_type == lib.HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT:
            return [bytes(ffi.buffer(data.ptr, data.size)) for data in found]
        return list(found)

    def get_one(self, name: int, attribute_type: int) -> Any:
        """A single element, or None if it is optional and unset."""
        return next(iter(self.get(name, attribute_type, 1)), None)

    def get_text(self, name: int) -> str:
        return bytes(self.get(name, lib.HIPDNN_TYPE_CHAR)[:-1]).decode(errors="replace")

    def finalize(self) -> Self:
        check(lib.hipdnnBackendFinalize(self.pointer))
        return self
