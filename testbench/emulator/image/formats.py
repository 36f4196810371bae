"""Firmware files that hold bytes and addresses, but no symbols: Intel HEX, S-records and UF2."""

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from testbench.errors import UsageError
from testbench.text import count

Blocks = list[tuple[int, bytes]]  # each with its address, in order, and with neighbours joined

UF2_MAGIC = b"UF2\nWQ]\x9e"
_UF2_BLOCK = struct.Struct("<8s6I476sI")
_UF2_END = 0x0AB16F30
_NOT_FOR_FLASH, _HOLDS_A_FILE, _HAS_A_FAMILY = 0x1, 0x1000, 0x2000
_RP2350_ABSOLUTE = 0xE48BFF57  # picotool starts a file with one block of this family, which holds no firmware
_CTRL_Z = "\x1a"  # ends a text file on DOS


def join(pieces: Iterable[tuple[int, bytes]], name: str) -> Blocks:
    """Pieces in any order as blocks. Raises `UsageError` if two give different values for one address."""
    blocks: list[tuple[int, bytearray]] = []
    for address, data in sorted(piece for piece in pieces if piece[1]):
        if not blocks or address > blocks[-1][0] + len(blocks[-1][1]):
            blocks.append((address, bytearray()))
        start, block = blocks[-1]
        known = block[address - start : address - start + len(data)]
        for offset, byte in enumerate(known):
            if byte != data[offset]:
                raise UsageError(f"{name} has two different values for {address + offset:#010x}")
        block += data[len(known) :]
    return [(start, bytes(block)) for start, block in blocks]


def _records(text: str, name: str, parse: Callable[[bytes], Any], what: str) -> Iterator[tuple[int, Any]]:
    """Each with the number of its line."""
    for number, line in enumerate(text.replace(_CTRL_Z, "").splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = parse(line.strip().encode("ascii"))
        except ValueError as error:
            raise UsageError(f"{name}, line {number}: not {what} ({error})") from error
        yield number, record


def read_hex(text: str, name: str) -> tuple[Blocks, int | None]:
    """The data of an Intel HEX file, and its start address if it has one. Raises `UsageError`."""
    from hexrec import IhexFile  # slow to import

    pieces, base, entry, has_ended = [], 0, None, False
    for _, record in _records(text, name, IhexFile.Record.parse, "a record of Intel HEX"):
        tag, has_ended = record.tag, record.tag.is_eof()
        if tag.is_data():
            pieces.append((base + record.address, bytes(record.data)))
        elif has_ended:
            base = 0  # another file may have been appended
        elif tag.is_extension():
            base = record.data_to_int() << (16 if tag == tag.EXTENDED_LINEAR_ADDRESS else 4)
        elif tag == tag.START_LINEAR_ADDRESS:
            entry = record.data_to_int()
        else:
            segment, offset = divmod(record.data_to_int(), 1 << 16)
            entry = 16 * segment + offset
    if not has_ended:
        raise UsageError(f"{name} is cut short: it has no end-of-file record")
    return join(pieces, name), entry


def read_srec(text: str, name: str) -> tuple[Blocks, int | None]:
    """The data of a file of S-records, and its start address if it has one. Raises `UsageError`."""
    from hexrec import SrecFile

    pieces, entry, found, has_ended = [], None, 0, False
    for number, record in _records(text, name, SrecFile.Record.parse, "an S-record"):
        tag = record.tag
        has_ended = tag.is_start() or tag.is_count()  # a file with no start address may end in its count
        if tag.is_data():
            pieces.append((record.address, bytes(record.data)))
        elif tag.is_start():
            entry = record.address or None
        elif tag.is_count() and record.address != found:
            raise UsageError(
                f"{name} is damaged: line {number} counts {count(record.address, 'record')}, "
                f"but {found:,} came before it"
            )
        found = found + 1 if tag.is_data() else 0
    if not has_ended:
        raise UsageError(f"{name} is cut short: it has no closing record")
    return join(pieces, name), entry


def read_uf2(content: bytes, name: str) -> dict[int, Blocks]:
    """What a UF2 file has for flash, by the family of chips; 0 is for any. Raises `UsageError`."""
    if len(content) % _UF2_BLOCK.size:
        raise UsageError(f"{name} is cut short: it ends within a block")
    blocks = list(_UF2_BLOCK.iter_unpack(content))
    if blocks[0][6] == _RP2350_ABSOLUTE != blocks[-1][6]:
        del blocks[0]
    pieces, wanted, found = defaultdict[int, Blocks](list), Counter[int](), Counter[int]()
    for magic, flags, address, size, _, total, tag, data, end in blocks:
        if magic != UF2_MAGIC or end != _UF2_END or size > len(data):
            raise UsageError(f"{name} is damaged: the UF2 block for {address:#010x} is not valid")
        family = tag if flags & _HAS_A_FAMILY else 0
        if not flags & (_NOT_FOR_FLASH | _HOLDS_A_FILE):
            pieces[family].append((address, data[:size]))
            wanted[family] = max(wanted[family], total)
        found[family] += 1
    if wanted - found:
        raise UsageError(f"{name} is cut short: it has {found.total():,} of {wanted.total():,} blocks")
    return {family: join(each, name) for family, each in pieces.items()}
