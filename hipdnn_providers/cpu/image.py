"""Linking an ELF object into the image that the player maps (csrc/player/cpu_image.c).

    header   "HDNNCPU1", the kernel's name in 32 bytes, then as 64-bit words: the image's size, the
             kernel's offset, the number of imports
    imports  each a C library function's name in 24 bytes, and a word for the player to fill
    stubs    for each import, a jump through its word
    code and constants

The image runs at any address that is a multiple of 4,096, and is never written once loaded.
"""

import struct
from typing import NamedTuple

_HEADER = struct.Struct("<8s32sQQQ")
_IMPORT = struct.Struct("<24sQ")
_MAGIC = b"HDNNCPU1"
_STUB_BYTES = 8

_ELF_HEADER = struct.Struct("<18xH20xQ12xH2x")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL_TABLE, _RELOCATIONS, _PROGRAM_BITS, _ALLOCATED = 2, 4, 1, 2
_X86_64 = 62

# R_X86_64_PC32, R_X86_64_PLT32 and R_AARCH64_PREL32.
_RELATIVE_WORDS = (2, 4, 261)
_AARCH64_PAGE = 275
_AARCH64_BRANCHES = (282, 283)
# ADD_ABS_LO12_NC and the LDST*_ABS_LO12_NC, with the low bits that each leaves out.
_AARCH64_PAGE_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


def link_image(elf: bytes, kernel: str) -> bytes:
    machine, table_offset, count = _ELF_HEADER.unpack_from(elf)
    table = elf[table_offset : table_offset + count * _SECTION.size]
    sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]

    def content(section: _Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    symbol_table = next(section for section in sections if section.type == _SYMBOL_TABLE)
    names = content(sections[symbol_table.link])
    symbols = [
        (names[name : names.index(0, name)], section, value)
        for name, section, value in _SYMBOL.iter_unpack(content(symbol_table))
    ]
    imports = [name for name, section, _ in symbols if name and not section]
    image = bytearray(_HEADER.size) + b"".join(_IMPORT.pack(name, 0) for name in imports)
    stubs = {}
    for number, name in enumerate(imports, 1):
        stubs[name] = len(image)
        image += _stub(machine, _HEADER.size + number * _IMPORT.size - 8 - len(image))

    starts = {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED and section.type == _PROGRAM_BITS:
            image += bytes(-len(image) % max(section.alignment, 64))
            starts[number] = len(image)
            image += content(section)

    def address(symbol: int) -> int:
        name, section, value = symbols[symbol]
        return starts[section] + value if section else stubs[name]

    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(content(section)):
                place = starts[section.info] + offset
                (word,) = struct.unpack_from("<I", image, place)
                word |= _relocation_bits(kind, address(symbol) + addend, place)
                struct.pack_into("<I", image, place, word)
    entry = address([name for name, _, _ in symbols].index(kernel.encode()))
    _HEADER.pack_into(image, 0, _MAGIC, kernel.encode(), len(image), entry, len(imports))
    return bytes(image)


def _stub(machine: int, distance: int) -> bytes:
    """A jump to the address that is stored `distance` bytes on."""
    if machine == _X86_64:
        return struct.pack("<2si", b"\xff\x25", distance - 6).ljust(_STUB_BYTES, b"\xcc")
    load_x16, branch_to_x16 = 0x58000010, 0xD61F0200
    return struct.pack("<II", load_x16 | (distance >> 2 & 0x7FFFF) << 5, branch_to_x16)


def _relocation_bits(kind: int, target: int, place: int) -> int:
    if kind in _RELATIVE_WORDS:
        return (target - place) & 0xFFFFFFFF
    if kind == _AARCH64_PAGE:
        pages = (target >> 12) - (place >> 12)
        return (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    if kind in _AARCH64_BRANCHES:
        return (target - place) >> 2 & 0x3FFFFFF
    if kind in _AARCH64_PAGE_OFFSETS:
        return (target & 0xFFF) >> _AARCH64_PAGE_OFFSETS[kind] << 10
    raise ValueError(f"LLVM used ELF relocation {kind}, which a host kernel cannot have")
