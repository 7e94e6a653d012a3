"""Builds the binary graph on standard input, and prints how long that took in this new process.

host_time.py runs it, with a device and an engine as arguments, once the plan is in the disk cache.
"""

import json
import sys
import time

import hipdnn_frontend


def build(
    data: bytes, handle: hipdnn_frontend.Handle, engine: str
) -> hipdnn_frontend.CompiledGraph:
    graph = hipdnn_frontend.Graph()
    graph.from_binary(data).raise_if_bad()
    return graph.compile(handle, engine=engine)


def main() -> None:
    data = sys.stdin.buffer.read()
    handle = hipdnn_frontend.create_handle(device=sys.argv[1])
    # Starting the GPU runtime is no part of a build.
    hipdnn_frontend.DeviceBuffer(1, device=sys.argv[1])
    start = time.perf_counter()
    build(data, handle, sys.argv[2])
    milliseconds = 1000 * (time.perf_counter() - start)
    compilers = sorted({"llvmlite", "triton"} & set(sys.modules))
    print(json.dumps({"milliseconds": milliseconds, "compilers": compilers}))


if __name__ == "__main__":
    main()
