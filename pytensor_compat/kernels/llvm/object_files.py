"""Reading which symbols an object file needs. LLVM's backend adds some that the IR never names."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_ELF, _MACH_O = b"\x7fELF\x02", b"\xcf\xfa\xed\xfe"
#: The loader makes this table itself.
_OFFSET_TABLE = "_GLOBAL_OFFSET_TABLE_"


def _name(content: bytes, start: int) -> str:
    return content[start : content.index(b"\0", start)].decode()


def _in_elf(content: bytes) -> Iterator[str]:
    """LLVM's JIT uses this format on Windows too."""
    order, symbol_table = "<" if content[5] == 1 else ">", 2
    first, size, count = struct.unpack_from(f"{order}Q10xHH", content, 40)
    sections = [
        struct.unpack_from(f"{order}4xI16xQQI", content, first + i * size) for i in range(count)
    ]
    for type_, start, length, names in sections:
        symbols = content[start : start + length] if type_ == symbol_table else b""
        for name, section in struct.iter_unpack(f"{order}I2xH16x", symbols):
            if name and not section:
                yield _name(content, sections[names][1] + name)


def _in_mach_o(content: bytes) -> Iterator[str]:
    offset, symbol_table, external_and_undefined = 32, 2, 1
    for _ in range(*struct.unpack_from("<I", content, 16)):
        command, size = struct.unpack_from("<II", content, offset)
        if command == symbol_table:
            start, count, names = struct.unpack_from("<III", content, offset + 8)
            for name, type_ in struct.iter_unpack("<IB11x", content[start : start + 16 * count]):
                if type_ == external_and_undefined:
                    yield _name(content, names + name).removeprefix("_")
        offset += size


def undefined_symbols(content: bytes) -> tuple[str, ...]:
    """The symbols that loading an object file looks up, as C spells them."""
    if not content.startswith((_ELF, _MACH_O)):
        raise NotImplementedError(f"an object file starts with {content[:5]!r}")
    found = _in_elf(content) if content.startswith(_ELF) else _in_mach_o(content)
    return tuple(symbol for symbol in found if symbol != _OFFSET_TABLE)
