"""A second copy of the library, driven through plain ctypes.

Plugin paths and the log belong to a loaded library, so each copy starts as a new process would,
whatever handles other tests have left alive.
"""

import ctypes
import shutil
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p

import hipdnn_backend as c
from hipdnn_backend.formats import wire
from tests.backend.helpers import attribute, element, relu_graph


class Library:
    def __init__(self, folder):
        self.folder = folder.resolve()
        self.calls = ctypes.CDLL(shutil.copy(c.library_path(), folder))

    def set_paths(self, paths, mode="ABSOLUTE", kind="Engine"):
        texts = [None if path is None else str(path).encode() for path in paths]
        array = (c_char_p * len(paths))(*texts)
        function = getattr(self.calls, f"hipdnnSet{kind}PluginPaths_ext")
        return function(c_size_t(len(paths)), array, getattr(c, f"HIPDNN_PLUGIN_LOADING_{mode}"))

    def create(self):
        handle = c_void_p()
        assert self.calls.pyhipdnnCreateOnDevice(byref(handle), b"cpu") == 0
        return handle

    def engine_ids(self):
        """What a new handle sees."""
        handle, count, found = self.create(), c_size_t(), c_int64()
        assert self.calls.hipdnnGetEngineCount_ext(handle, byref(count)) == 0
        ids = set()
        for index in range(count.value):
            sizes = [None, byref(c_size_t())] * 4
            assert (
                self.calls.hipdnnGetEngineInfo_ext(handle, c_size_t(index), byref(found), *sizes)
                == 0
            )
            ids.add(found.value)
        assert self.calls.hipdnnDestroy(handle) == 0
        return ids

    def fill(self, descriptor, **attributes):
        """Set each attribute from its (type, one ctypes value), and finalize."""
        for name, (kind, value) in attributes.items():
            status = self.calls.hipdnnBackendSetAttribute(
                descriptor, attribute(name), element(kind), c_int64(1), byref(value)
            )
            assert status == 0
        assert self.calls.hipdnnBackendFinalize(descriptor) == 0
        return descriptor

    def make(self, kind, **attributes):
        made = c_void_p()
        number = getattr(c, f"HIPDNN_BACKEND_{kind}_DESCRIPTOR")
        assert self.calls.hipdnnBackendCreateDescriptor(number, byref(made)) == 0
        return self.fill(made, **attributes)

    def plan(self, handle, engine_id):
        """A plan for a ReLU. Everything that it was made from is destroyed."""
        data, graph = wire.write_graph(relu_graph()), c_void_p()
        load = self.calls.hipdnnBackendCreateAndDeserializeGraph_ext
        assert load(byref(graph), data, c_size_t(len(data))) == 0
        self.fill(graph, OPERATIONGRAPH_HANDLE=("HANDLE", handle))
        engine = self.make(
            "ENGINE",
            ENGINE_OPERATION_GRAPH=("DESC", graph),
            ENGINE_GLOBAL_INDEX=("INT64", c_int64(engine_id)),
        )
        config = self.make("ENGINECFG", ENGINECFG_ENGINE=("DESC", engine))
        plan = self.make("EXECUTION_PLAN", EXECUTION_PLAN_ENGINE_CONFIG=("DESC", config))
        for descriptor in (graph, engine, config):
            assert self.calls.hipdnnBackendDestroyDescriptor(descriptor) == 0
        return plan

    def last_error(self):
        text = ctypes.create_string_buffer(c.HIPDNN_ERROR_STRING_MAX_LENGTH)
        self.calls.hipdnnGetLastErrorString(text, c_size_t(len(text)))
        return text.value.decode()
