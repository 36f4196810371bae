"""microTVM's hex debug log, among whatever else a CI job, a terminal or a person has put in the file.

A transfer is a header that announces its size. Up to 16 bytes follow on that line, and more in rows that
begin with their offset. So the next row's offset and length are always known, and the row is found by them,
whatever stands around it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from testbench.trace.chunks import Chunk, Lines, Mark, marked, marking_one_way
from testbench.wire.frames import Direction
from testbench.wire.loader import load_protocol

_ROW_SIZE = 16
_HEAD = 16  # records that are looked at to tell how many copies of each the log starts with

_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
# TVM 0.7 has no timeout in braces. The arrow may be escaped, as in JSON or XML.
_HEADER = re.compile(
    r"(?:read(?:\s\{[^{}]{1,20}\})?\s+\d{1,9}\sB|(?P<write>write)(?:\s\{[^{}]{1,20}\})?)\s+\S{2,8}\s"
    r"\[(?:\s*(?P<size>\d{1,9})\sB\]:(?!\s*\[)|(?:\s*\d{1,9}\sB\]:\s*\[)?(?:IoTimeoutError|err:))"
)
_PAIRS = re.compile(r"\s+([0-9a-f]{2}(?:\s[0-9a-f]{2}){0,15})(?!\S)")
_ANY_ROW = re.compile(r"[0-9a-f]{3}0  [0-9a-f]{2}[0-9a-f ]{45}  \S")
_OMISSION = re.compile(
    r"[\[(<] ?(?:\.{3}|…|snip|cut) ?[\])>]\s*$"
    r"|\b(?:lines?|log|output) (?:\w+ )?(?:omitted|skipped|truncated|removed|hidden)\b"
    r"|[\[(<.] ?(?:omitted|truncated)\b"
)
_DOTS = re.compile(r"(?<![a-z] )(?<!\S)(?:\.{3}|…)\s*$")  # an omission, or a program's progress
_TEXT_COLUMN = bytes(byte if 0x20 <= byte < 0x7F else ord(".") for byte in range(256))

_LEFT_OUT = "a part of the log is left out"
_DAMAGED = (
    "a transfer is not whole, as when lines are wrapped or filtered. Decode the log as it was written,"
    " or put a line `[...]` where a part is left out on purpose"
)
_UNCLEAR = "three dots may or may not stand for missing lines. Write `[...]` if they do, and else delete them"


@dataclass(slots=True)
class _Record:
    """A transfer, or a mark, with the identical ones that follow it at once."""

    chunk: Chunk
    line: int
    copies: int = 1
    partial: bool = False  # the log lacks the rest of its bytes
    at_edge: bool = False  # of the log or of a gap, where some of its copies may be missing


def is_transfer(line: str) -> bool:
    return bool(_HEADER.search(_TERMINAL_CODE.sub("", line)))


def hex_log_chunks(lines: Lines, first: str, opened: bool) -> Iterator[Chunk]:
    """The traffic from the line `first` on. `opened` says that the log showed the transport being opened."""
    if not opened:
        yield marked(Mark.GAP)
    host_gave_up = False
    # One write with no read is how a log ends when the user interrupts a program that hangs.
    for chunk in marking_one_way(_once_each(_grouped(_records(lines, first))), writes=2):
        # Only a failed transfer or a closed transport proves that a missing reply never came.
        if chunk.mark is Mark.DETACHED:
            host_gave_up = True
            continue
        if host_gave_up and chunk.mark in (Mark.GAP, Mark.CUT):
            yield marked(Mark.DETACHED)
        host_gave_up &= not chunk.data
        yield chunk


def _records(lines: Lines, line: str) -> Iterator[_Record]:
    """Each transfer as it is logged. The last record is a gap or a cut, since the log may go on."""
    direction, size, data = Direction.TO_HOST, 0, bytearray()
    start, in_gap, cut = 0, False, False
    latest, last_row, after_row = 0, b"", ""  # the last line with a part of a transfer, and how it ends

    def gap(note: str, doubt: str = "", mark: Mark = Mark.GAP) -> Iterator[_Record]:
        """Only a gap that somebody marked is meant. Any other may hide a fault, and so has a `doubt`."""
        nonlocal size, in_gap
        if size and data:
            yield _Record(Chunk(direction, bytes(data)), start, partial=True)
        if not in_gap or mark is Mark.CUT:
            place = f"line {lines.number}"
            chunk = marked(mark, note and f"{place}: {note}", doubt and f"at {place}, {doubt}")
            yield _Record(chunk, lines.number)
        size, in_gap = 0, True

    while line:
        cut = not line.endswith("\n")
        if "\x1b" in line:
            line = _TERMINAL_CODE.sub("", line)
        text, at = line.lower(), 0
        if header := _HEADER.search(line) if "[" in line else None:
            if size:
                yield from gap(_lack(size, data), _DAMAGED)
            direction = Direction.TO_DEVICE if header["write"] else Direction.TO_HOST
            size, start, in_gap = int(header["size"] or 0), lines.number, False
            text = line[header.end() :].lower()
            data.clear()
            if not header["size"]:
                yield _Record(Chunk(direction, b"", None, Mark.DETACHED), start)
        # A logger that escapes line breaks puts all the rows on one line.
        while len(data) < size and (row := _next_row(text, at, len(data), size, bool(header), cut)):
            data += row[0]
            last_row, at = row
        if header or at:
            latest, after_row = lines.number, text[at:]
        if size and len(data) == size:
            yield _Record(Chunk(direction, bytes(data)), start)
            size, cut = 0, False
        elif header or at or (latest == lines.number - 1 and _is_text_column(after_row + text, last_row)):
            pass
        elif _ANY_ROW.search(text):
            yield from gap(_LEFT_OUT, _DAMAGED)
        elif _OMISSION.search(text):
            yield from gap(_LEFT_OUT)
        elif _DOTS.search(text):
            yield from gap(_LEFT_OUT, _UNCLEAR)
        elif "closing transport" in text and not size:
            yield _Record(marked(Mark.DETACHED), lines.number)
            in_gap = cut = False
        last, line = lines.number, lines.next()
    if size and not cut and last > latest:  # the log goes on, but its last transfer does not
        yield from gap(_lack(size, data), _DAMAGED)
    yield from gap("", mark=Mark.CUT if cut else Mark.GAP)


def _lack(size: int, data: bytearray) -> str:
    return f"the transfer before lacks {size - len(data):,} of its {size:,} bytes"


def _is_text_column(text: str, row: bytes) -> bool:
    """Whether this is how the log shows a row as text. Wrapped onto a line of its own, it can be `...`."""
    return "".join(text.split()) == "".join(row.translate(_TEXT_COLUMN).decode().lower().split())


def _next_row(
    text: str, at: int, offset: int, size: int, header: bool, cut: bool
) -> tuple[bytes, int] | None:
    """The bytes of the row at `offset` of a transfer, if `text` has it from `at` on, and where they end."""
    wanted = min(size - offset, _ROW_SIZE)
    inline = [0] if header and not at else []
    for place in _ends_of(f"{offset:04x}", text, at) if size > _ROW_SIZE else inline:
        if pairs := _PAIRS.match(text, place):
            row = bytes.fromhex("".join(pairs[1].split()))
            # Where spaces have been squeezed, the text column of a row of two bytes can pass for a third.
            if len(row) == wanted or (len(row), wanted) == (3, 2) or (cut and len(row) < wanted):
                return row[:wanted], pairs.end()
    return None


def _ends_of(label: str, text: str, at: int) -> Iterator[int]:
    while at := text.find(label, at) + 1:
        yield at - 1 + len(label)


def _grouped(records: Iterator[_Record]) -> Iterator[_Record]:
    last = next(records)
    last.at_edge = True
    for record in records:
        if record.chunk == last.chunk and not record.partial:
            last.copies += 1
            continue
        same_way = record.chunk.direction is last.chunk.direction
        if record.partial and same_way and last.chunk.data.startswith(record.chunk.data):
            continue  # it may be a copy, and a gap comes next in any case
        last.at_edge |= record.partial or record.chunk.mark in (Mark.GAP, Mark.CUT)
        record.at_edge = record.partial or last.chunk.mark is Mark.GAP
        yield last
        last = record
    yield last


def _once_each(records: Iterator[_Record]) -> Iterator[Chunk]:
    """Undo what several logging handlers do, which is to write each record once for each of them.

    Equal transfers in a row prove nothing by themselves: a run of zeros is read piece by piece, and a faulty
    device may answer twice. But microTVM never writes the start of a frame twice running, so the copies of
    that write count the handlers, from there on.
    """
    head = list(islice(records, _HEAD))
    transfers = [record for record in head if record.chunk.data]
    most = max((record.copies for record in transfers), default=1)
    handlers = min((record.copies for record in transfers if not record.at_edge), default=most)
    told, start = 1, load_protocol().frame_start  # microTVM speaks the default protocol
    for record in chain(head, records):
        chunk = record.chunk
        if chunk.direction is Direction.TO_DEVICE and chunk.data.startswith(start):
            handlers = max(handlers, record.copies) if record.at_edge else record.copies
        if handlers > 1 and handlers != told and chunk.data:
            told = handlers
            note = f"records come in copies, as from {handlers} logging handlers; each is read once"
            yield marked(Mark.NOTE, f"line {record.line}: {note}")
        for _ in range(-(-record.copies // handlers)):
            yield chunk
