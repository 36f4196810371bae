"""Captures: JSON Lines with a chunk of bytes on each, and microTVM's hex debug logs."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, TextIO

from testbench.errors import UsageError
from testbench.trace.events import Direction

FORMAT = "testbench-capture"
VERSION = 1

_PIECE = 1 << 18  # characters of a line that are held at once

_DIRECTIONS = {direction.value: direction for direction in Direction}
_HEX_FIELD = re.compile(r'"hex"\s*:\s*"')
_TRANSFER = re.compile(  # one that failed has its error, in brackets, in place of its bytes
    r"(?:read \{[^{}]{1,20}\} +\d+ B ->|write \{[^{}]{1,20}\} +(<-)) \[ *(\d{1,9}) B\]:(?! *\[)"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # as a CI job's log has them
_ROW = re.compile(r"\s*([0-9a-fA-F]{4,8})  (?=[0-9a-fA-F]{2})")
_ROW_SIZE = 16


class Mark(StrEnum):
    RESET = "reset"  # the host reset the device, or began a new TCP connection
    CUT = "cut"  # the file ends in mid-line, so it does not show how the traffic ended
    DETACHED = "detached"  # microTVM's log ends, as it does while its tensors are still in use


@dataclass(frozen=True, slots=True)
class Chunk:
    """Bytes as one read or write moved them. A chunk with a mark has none."""

    direction: Direction
    data: bytes
    time: float | None = None
    mark: Mark | None = None


_CUT = Chunk(Direction.TO_DEVICE, b"", None, Mark.CUT)


class CaptureWriter:
    """Writes line by line and not atomically: a capture matters most when its program was killed."""

    def __init__(self, path: Path, target: str) -> None:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"format": FORMAT, "version": VERSION, "target": target, "started": started}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
        self._file.write(json.dumps(header).encode() + b"\n")
        with suppress(OSError):  # a full disk is reported at the first chunk, and stops no traffic
            self._file.flush()

    def write(self, chunk: Chunk) -> None:
        if chunk.mark:
            fields = f'"event": "{chunk.mark}"'
        else:
            fields = f'"dir": "{chunk.direction}", "hex": "{chunk.data.hex()}"'
        self._file.write(f'{{"time": {chunk.time:.6f}, {fields}}}\n'.encode())
        self._file.flush()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


def read_capture(path: str | os.PathLike[str]) -> Iterator[Chunk]:
    """The chunks of a capture in any of its formats, read as they are asked for."""
    try:
        file = Path(path).open(encoding="utf-8-sig", errors="replace")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    with file:
        lines = _Lines(file, os.fspath(path))
        while (first := lines.next()).isspace():
            pass
        yield from (_json_chunks if first.lstrip().startswith("{") else _hex_log_chunks)(lines, first)


class _Lines:
    """A file's lines, with a long one in several pieces."""

    def __init__(self, file: TextIO, name: str) -> None:
        self.name = name
        self._file = file
        self._number = 0
        self._ended = True

    def next(self) -> str:
        self._number += self._ended
        piece = self._file.readline(_PIECE)
        self._ended = piece.endswith("\n")
        return piece

    def error(self, reason: str) -> UsageError:
        return UsageError(f"{self.name}, line {self._number}: {reason}")

    def unhex(self, digits: str) -> bytes:
        try:
            return bytes.fromhex(digits)
        except (ValueError, TypeError):
            raise self.error("expected pairs of hex digits") from None


def _json_chunks(lines: _Lines, line: str) -> Iterator[Chunk]:
    while line:
        if not line.isspace():
            record = _parse(line)
            if record is not None:
                if chunk := _chunk(lines, record):
                    yield chunk
            else:
                yield from _unfinished(lines, line)
        line = lines.next()


def _parse(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _chunk(lines: _Lines, record: Any) -> Chunk | None:
    if not isinstance(record, dict):
        raise lines.error("expected a JSON object")
    time = record.get("time")
    if time is not None and not (type(time) in (int, float) and abs(time) < 1e18 and math.isfinite(time)):
        raise lines.error('"time" is not a number of seconds')
    if "hex" in record and str(record.get("dir")) in _DIRECTIONS:
        return Chunk(_DIRECTIONS[record["dir"]], lines.unhex(record["hex"]), time)
    if record.get("event") == Mark.RESET:
        return Chunk(Direction.TO_DEVICE, b"", time, Mark.RESET)
    if record.get("format") != FORMAT:
        raise lines.error('expected "dir", which is "h2d" or "d2h", and "hex"')
    if record.get("version") != VERSION:
        raise lines.error(
            f"this testbench reads captures of version {VERSION}, not {record.get('version')!r}"
        )
    return None


def _unfinished(lines: _Lines, piece: str) -> Iterator[Chunk]:
    """A line that is no JSON by itself: too long to hold, cut by the end of the file, or damaged."""
    field = _HEX_FIELD.search(piece)
    record = _parse(piece[: field.end()] + '"}') if field else None
    if field and record is not None and (head := _chunk(lines, record)):
        piece, odd = piece[field.end() :], ""
        while True:
            digits, quote, piece = piece.partition('"')
            ended = bool(quote) or digits.endswith("\n")
            digits = odd + "".join(digits.split())
            whole = len(digits) if quote else len(digits) & ~1
            yield Chunk(head.direction, lines.unhex(digits[:whole]), head.time)
            odd = digits[whole:]
            if ended or not (piece := lines.next()):
                break
        if quote and not piece.endswith("\n"):
            piece += lines.next()
        if quote and _parse('{"hex": ""' + piece) is not None:
            return
    error = lines.error("this is not a line of JSON")
    if piece.rstrip().endswith("}"):
        raise error
    while rest := lines.next():
        if not rest.isspace():
            raise error
    yield _CUT


def _hex_log_chunks(lines: _Lines, line: str) -> Iterator[Chunk]:
    """Only as many bytes are taken as a transfer announces, since a row's ASCII column can look like hex."""
    direction, size, missing, found = Direction.TO_HOST, 0, 0, False
    while line:
        digits, line = None, _COLOUR.sub("", line)
        if " B]:" in line and (transfer := _TRANSFER.search(line)):
            if missing:
                raise lines.error(f"the transfer before this one lacks {missing:,} of its {size:,} bytes")
            direction = Direction.TO_DEVICE if transfer[1] else Direction.TO_HOST
            size = missing = int(transfer[2])
            found, digits = True, line[transfer.end() :]
        elif missing and (row := _ROW.match(line)) and int(row[1], 16) == size - missing:
            digits = line[row.end() :]
        if digits and missing:
            pairs = digits.split()[: min(missing, _ROW_SIZE)]
            if pairs and len(pairs[-1]) == 1:  # cut in mid-byte
                pairs.pop()
            data = lines.unhex(" ".join(pairs))[:missing]
            missing -= len(data)
            if data:
                yield Chunk(direction, data)
        last, line = line, lines.next()
        if not line and found and (missing or not (digits or last.endswith(("\n", "transport")))):
            yield _CUT
    if not found:
        raise UsageError(f"{lines.name} is not a capture: it has neither JSON Lines nor microTVM's hex log")
    yield Chunk(Direction.TO_DEVICE, b"", None, Mark.DETACHED)
