"""A layout as hex of bounded size: both its ends, and the surroundings of what is wrong with it."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, groupby
from typing import NamedTuple

from testbench.report.html.layout import Layout
from testbench.text import count, short_hex

_WHOLE = 160  # bytes; up to here nothing is left out
_HEAD, _TAIL, _AROUND = 80, 16, 12
_PADDINGS = 4  # whose surroundings are shown
# Fields with a colour of their own. The others of a payload take turns with a few.
_STYLES = ("start", "end", "noise", "length", "session", "packet-length", "code", "crc", "body")
_COLOURS = 4


class Span(NamedTuple):
    text: str
    style: str  # "", "escape", "padding", "fault" or "gap"


class Column(NamedTuple):
    """One field."""

    name: str
    style: str
    spans: list[Span]
    decoded: str


@dataclass(frozen=True)
class Dump:
    size: int
    fields: list[Column]
    encoding: str
    cut: bool
    faults: list[str]


def _shown(layout: Layout) -> list[int]:
    size = len(layout.wire)
    if size <= _WHOLE:
        return list(range(size))
    spots = [fault.where.start for fault in layout.faults]
    spots += [run.start for run in layout.parts.padding[:_PADDINGS]]
    shown = {*range(_HEAD), *range(size - _TAIL, size)}
    for spot in spots:
        shown.update(range(max(0, spot - _AROUND), min(size, spot + _AROUND)))
    return sorted(shown)


def _style(layout: Layout, index: int) -> str:
    if any(index in fault.where for fault in layout.faults):
        return "fault"
    for style, runs in ("padding", layout.parts.padding), ("escape", layout.parts.escapes):
        after = bisect_right(runs, index, key=lambda run: run.start)
        if after and index in runs[after - 1]:
            return style
    return ""


def _spans(layout: Layout, where: range, shown: list[int]) -> list[Span]:
    spans, position = [], where.start

    def skip_to(index: int) -> None:
        if index > position:
            spans.append(Span(count(index - position, "more byte"), "gap"))

    indices = enumerate(index for index in shown if index in where)
    # Within a run of neighbours, an index less its rank is constant.
    for (_, style), group in groupby(indices, lambda pair: (pair[1] - pair[0], _style(layout, pair[1]))):
        run = [index for _, index in group]
        skip_to(run[0])
        position = run[-1] + 1
        spans.append(Span(layout.wire[run[0] : position].hex(" "), style))
    skip_to(where.stop)
    return spans


def _field_styles(layout: Layout) -> Iterator[str]:
    colours = cycle(range(1, _COLOURS + 1))
    for field in layout.fields:
        style = field.name.lower().replace(" ", "-")
        yield style if style in _STYLES else f"field-{next(colours)}" if field.in_payload else "start"


def dump(layout: Layout) -> Dump:
    shown, styles = _shown(layout), _field_styles(layout)
    return Dump(
        len(layout.wire),
        [
            Column(name, next(styles), _spans(layout, where, shown), short_hex(decoded, _HEAD))
            for name, where, _, decoded in layout.fields
        ],
        layout.parts.encoding,
        any(not fault.where for fault in layout.faults),
        list(dict.fromkeys(fault.why for fault in layout.faults)),
    )
