"""What a page is made of. It holds plain text only; the templates alone make markup."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from testbench.report.html.chart import Chart
from testbench.report.html.hexdump import Dump
from testbench.report.html.source import Excerpt
from testbench.report.run import Run
from testbench.text import printable

_TEXT_LIMIT = 600  # characters of one line from a device


class Tone(StrEnum):
    GOOD = "good"
    BAD = "bad"
    WARN = "warn"
    PLAIN = "plain"
    UNKNOWN = "unknown"

    @classmethod
    def of_trouble(cls, exit_status: int) -> "Tone":
        """Red is for the device's fault, and not for a run that could not tell."""
        return cls.BAD if exit_status == 1 else cls.WARN


@dataclass(frozen=True)
class Stat:
    label: str
    value: str
    note: str = ""
    tone: Tone = Tone.PLAIN


@dataclass(frozen=True)
class Stats:
    items: Sequence[Stat]


@dataclass(frozen=True)
class Label:
    """A table's cell or a tile, which may lead to a place on the page."""

    text: str
    tone: Tone | None = None
    anchor: str = ""
    code: bool = False


@dataclass(frozen=True)
class Prose:
    """Text of ours, in which backticks stand around code."""

    text: str

    @property
    def pieces(self) -> list[str]:
        """Every second one is code."""
        return self.text.split("`") if self.text.count("`") % 2 == 0 else [self.text]


@dataclass(frozen=True)
class Meter:
    used: int
    limit: int
    faulty: bool | None = None  # by default, it is so past the limit

    @property
    def is_faulty(self) -> bool:
        return self.used > self.limit if self.faulty is None else self.faulty

    @property
    def percent(self) -> float:
        return round(100 * min(1, self.used / max(1, self.limit)), 1)


@dataclass(frozen=True)
class Remarked:
    """A cell that says what its row is about, and then what came of it."""

    about: Prose
    remark: str


@dataclass(frozen=True)
class Missed:
    """A last cell, set below its row: the numbers of lines that did not run, which open to their source."""

    numbers: str
    excerpt: Excerpt
    opened: bool = False


@dataclass(frozen=True)
class Table:
    """Numbers are set to the right. With a `fold`, the table is closed under that title."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str | int | Label | Prose | Remarked | Missed | Meter | None]]
    fold: str = ""


@dataclass(frozen=True)
class Tiles:
    groups: Sequence[tuple[str, Sequence[Label]]]
    legend: Sequence[Label]


@dataclass(frozen=True)
class Note:
    """A line that belongs to neither end of a timeline, or one by itself."""

    text: str
    tone: Tone = Tone.PLAIN
    anchor: str = ""
    stamp: str = ""


@dataclass(frozen=True)
class Message:
    """An arrow of a timeline."""

    from_host: bool
    text: str
    dump: Dump | None = None
    fill: Meter | None = None  # of the device's receive buffer
    stamp: str = ""
    faulty: bool = False
    opened: bool = False  # its bytes show without a click
    anchor: str = ""
    reasons: Sequence[Note] = ()  # why it is faulty, where its text and its marks do not say


@dataclass(frozen=True)
class Timeline:
    rows: Sequence[Message | Note]
    earlier: Sequence[Message | Note] = ()  # folded away


@dataclass(frozen=True)
class Call:
    function: str
    file: str
    place: str
    excerpt: Excerpt


@dataclass(frozen=True)
class Case:
    """One failure."""

    anchor: str
    badge: Label
    title: str
    summary: Prose
    expected: str
    happened: str
    timeline: Timeline
    stop: str
    chain: Sequence[Call]
    registers: dict[str, int]
    evidence: Sequence[str]
    repeat: str


Block = Stats | Table | Tiles | Note | Timeline | Case | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]  # a section with none is left out
    note: str = ""


@dataclass(frozen=True)
class Page:
    command: str
    subject: str
    tone: Tone
    verdict: str
    summary: str
    lead: Sequence[Block]
    sections: Sequence[Section]


def clipped(text: str) -> str:
    return text if len(text) <= _TEXT_LIMIT else f"{text[:_TEXT_LIMIT]}… ({len(text):,} characters in all)"


def _inert(value: object) -> object:
    """Escaping stops markup, but not the controls that hide or reorder text."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda value: type(value).__name__
    environment.filters["grouped"] = "{:,}".format
    return environment


def _cut_short(page: Page, why: str) -> Page:
    """A run that stopped early is never green."""
    note = Note("\n".join(map(clipped, f"Stopped early: {why}".splitlines())), Tone.WARN)
    if page.tone is Tone.GOOD:
        page = replace(page, tone=Tone.WARN, verdict=f"{page.verdict} until it stopped")
    return replace(page, lead=[note, *page.lead])


def render(page: Page, run: Run) -> str:
    page = _cut_short(page, run.stopped) if run.stopped else page
    style = (files(__package__) / "templates" / "style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return (
        _environment()
        .get_template("page.html")
        .render(page=page, run=run, style=Markup(style), digest=digest)
    )
