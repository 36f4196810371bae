"""Lines of the firmware's source. An ELF can name any path, so only what looks like source is read."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from testbench.files import read_text

MAX_FILE = 1 << 20
_MAX_LINE = 200
_SUFFIXES = {".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".inc", ".ino", ".rs", ".s", ".zig"}


class Line(NamedTuple):
    number: int
    text: str
    named: bool


Excerpt = list[Line]


def excerpt(file: str, named: Collection[int], around: int) -> Excerpt:
    """The `named` lines, with so many on each side. Empty if there is no such line to show."""
    try:
        path = Path(file).resolve()
        if path.suffix.lower() not in _SUFFIXES or not path.is_file() or path.stat().st_size > MAX_FILE:
            return []
        lines = read_text(path).removesuffix("\n").split("\n")
    except (OSError, ValueError, RuntimeError):  # the last two for a NUL in the name, and a loop of links
        return []
    if not all(1 <= line <= len(lines) for line in named):
        return []
    near = {number for line in named for number in range(line - around, line + around + 1)}
    numbers = sorted(number for number in near if 1 <= number <= len(lines))
    texts = [lines[number - 1].expandtabs(4).rstrip() for number in numbers]
    indent = min((len(text) - len(text.lstrip()) for text in texts if text), default=0)
    return [
        Line(number, text[indent : indent + _MAX_LINE], number in named)
        for number, text in zip(numbers, texts, strict=True)
    ]
