"""The annotations of sigrok's UART decoder, a line each, as its two programs write them.

sigrok-cli --protocol-decoder-jsontrace
    {"ph": "B", "ts": 26.04, "pid": "uart-1", "tid": "RX", "name": "41"},
    or the same objects laid out in any other way, as a JSON formatter leaves them
sigrok-cli, with the numbers if it has --protocol-decoder-samplenum
    12-44 uart-1: 41
PulseView, where older decoders call the row "RX"
    12-44 UART: RX data: 41
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from testbench.text import quoted
from testbench.trace.chunks import LineError, Lines
from testbench.trace.uart.signal import Signal, text_lines

# The trace is not read as JSON: sigrok-cli escapes nothing in it, and leaves it open when it is interrupted.
_TRACE = re.compile(
    r'\{"ph": "(?P<phase>[BE])", "ts": (?P<start>\d{1,16}(?:[.,]\d+)?), "pid": "(?P<decoder>uart-\d+)",'
    r' "tid": "(?P<row>[RT]X[^"]*)", "name": "(?P<text>.*)"\},?'
)
_TRACE_KEYS = "ph", "ts", "pid", "tid", "name"
_TRACE_START = re.compile(r'\s*\{?\s*"traceEvents"\s*:')
_OBJECT = re.compile(r"\{[^{}]*\}")
_LONGEST_OBJECT = 1024  # characters
_CLI = re.compile(r"(?:(?P<start>\d{1,16})-(?P<end>\d{1,16}) )?(?P<decoder>uart-\d+): (?P<text>.*)")
_PULSEVIEW = re.compile(
    r"(?P<start>\d{1,16})-(?P<end>\d{1,16}) (?P<decoder>[^:]+): (?P<row>[RT]X[\w ]*): (?P<text>.*)"
)
_BYTE = re.compile(r"[0-9A-F]{2}", re.I)
_ERRORS = {"Frame error": "framing", "Parity error": "parity"}
_OF_NO_USE = frozenset(["0", "1", "Start bit", "Parity bit"])
_STOP_BIT = 9.5 / 8  # in lengths of a byte's data bits: the latest start of its stop bit, after a parity bit


class _Annotation(NamedTuple):
    signal: str
    text: str
    start: float | None
    end: float | None
    in_seconds: bool
    is_end: bool  # the trace has one line for the start of an annotation, and one for its end


@dataclass
class _Reading:
    signal: Signal
    end: float | None = None  # of the latest byte's data bits
    is_in_byte: bool = False  # the latest byte's stop bit has not been listed

    def owns(self, start: float | None) -> bool:
        """Whether an error is of the latest byte. sigrok also calls a false start bit a frame error."""
        if start is None or self.end is None:
            return self.is_in_byte
        first = self.signal.starts[-1]
        return first <= start <= first + _STOP_BIT * (self.end - first)


def is_export(line: str) -> bool:
    """Whether a line shows that its file is one of these."""
    return bool(_TRACE_START.match(line) or _annotation(line))


def _annotations(text: Iterable[str]) -> Iterator[_Annotation]:
    unfinished = ""  # the start of a trace's object that spans lines
    for line in text:
        if annotation := _annotation(line):
            yield annotation
            continue
        unfinished += line.strip()
        for found in _OBJECT.findall(unfinished):
            with suppress(ValueError, KeyError, RecursionError):
                event = json.loads(found)
                if annotation := _annotation(json.dumps({key: event[key] for key in _TRACE_KEYS})):
                    yield annotation
        _, brace, rest = unfinished.rpartition("{")
        unfinished = brace + rest if brace and "}" not in rest and len(rest) < _LONGEST_OBJECT else ""


def _annotation(line: str) -> _Annotation | None:
    line = line.strip()
    if not (found := _TRACE.fullmatch(line) or _CLI.fullmatch(line) or _PULSEVIEW.fullmatch(line)):
        return None
    parts, is_trace = found.groupdict(), found.re is _TRACE
    row = parts.get("row", "")
    text = "0" if "bit" in row or "packet" in row else parts["text"]
    start = float(parts["start"].replace(",", ".")) / (1e6 if is_trace else 1) if parts["start"] else None
    end = float(parts["end"]) if parts.get("end") else None
    name = f"{parts['decoder']} {row[:2]}".strip()
    return _Annotation(name, text, start, end, is_trace, parts.get("phase") == "E")


def read_sigrok(path: Path) -> list[Signal]:
    """A signal for each decoder's RX and TX. Other decoders' lines are skipped.

    Raises `UsageError` with the line of an annotation that is no byte in hex, and `OSError`.
    """
    lines, text = text_lines(path)
    found: dict[str, _Reading] = {}
    for annotation in _annotations(text):
        if annotation.text not in _OF_NO_USE:
            if annotation.signal not in found:
                signal = Signal(path, annotation.signal, in_seconds=annotation.in_seconds)
                found[annotation.signal] = _Reading(signal)
            _add(found[annotation.signal], annotation, lines)
    return [reading.signal for reading in found.values()]


def _add(reading: _Reading, annotation: _Annotation, lines: Lines) -> None:
    signal, text = reading.signal, annotation.text
    if annotation.is_end:
        if _BYTE.fullmatch(text) and signal.starts:
            reading.end = annotation.start
    elif _BYTE.fullmatch(text):
        _add_byte(reading, annotation, lines)
    elif text == "Stop bit":
        reading.is_in_byte = False
    elif text in _ERRORS and reading.owns(annotation.start):
        signal.errors.append(LineError(len(signal.data) - 1, _ERRORS[text], signal.place(lines)))
    elif text in _ERRORS or text == "Break condition":
        kind = f"{_ERRORS[text]} error" if text in _ERRORS else "break"
        signal.glitches.append(LineError(len(signal.data), kind, signal.place(lines)))
    else:
        raise lines.error(
            f"{quoted(text)} is not a byte in hex; give the UART decoder format=hex, and 8 bits"
        )


def _add_byte(reading: _Reading, annotation: _Annotation, lines: Lines) -> None:
    signal, start = reading.signal, annotation.start
    if signal.data and (start is None) == bool(signal.starts):
        raise lines.error("only some bytes have sample numbers; decode one export at a time")
    if start is not None:
        if signal.starts and start < (reading.end or signal.starts[-1]):
            raise lines.error(
                "this byte starts before the last one ends. If one decoder has both RX and TX, export it with"
                " sigrok-cli's --protocol-decoder-jsontrace, which tells them apart"
            )
        signal.starts.append(start)
    signal.data.append(int(annotation.text, 16))
    reading.end, reading.is_in_byte = annotation.end, True
