"""Reading Hopper's machine code for faults that otherwise show only on a GPU, now and then."""

import re
import subprocess
import tempfile

from hipdnn_backend.devices import Target
from hipdnn_providers.gpu.toolchain import link
from tests.gpu.helpers import plan_of


def disassembled(image):
    from triton import knobs

    with tempfile.NamedTemporaryFile() as file:
        file.write(image)
        file.flush()
        return subprocess.check_output([knobs.nvidia.nvdisasm.path, file.name], text=True)


def last_kernel(graph, knobs=None):
    launches = link(plan_of(graph, knobs=knobs), Target.named("sm_90")).launches
    return disassembled(launches[-1].kernel.image)


def sums_of_unset_registers(sass):
    """The additions that read a uniform register which no earlier line has written."""
    written, found = set(), []
    for operation, first, rest in re.findall(r"(\S+) UR(\d+), (.*);", sass):
        if operation.startswith("UIADD") and set(re.findall(r"UR(\d+)", rest)) - written:
            found.append(f"{operation} UR{first}, {rest}")
        is_pair = ".64" in operation or ".WIDE" in operation
        written |= {first, str(int(first) + is_pair)}
    return found


PRODUCT_FROM_REGISTERS = re.compile(r"[HIQ]GMMA\S* R\d+, R\d+")


def products_in_flight_at_loop_ends(sass):
    """Those whose left operand is in registers, which the loop's next step overwrites."""
    labels, in_flight, found = {}, {}, []
    for number, line in enumerate(sass.splitlines()):
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = number
        elif product := PRODUCT_FROM_REGISTERS.search(line):
            in_flight[number] = product[0]
        elif "WARPGROUP.DEPBAR.LE gsb0, 0x0" in line:
            in_flight.clear()
        elif branch := re.search(r"BRA .*\((\.L\w+)\)", line):
            start = labels.get(branch[1], number)
            found += [text for issued, text in in_flight.items() if issued > start]
    return found
