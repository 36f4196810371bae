"""Which parts some firmware may be for. Its signs prove nothing, so a guess is only ever shown."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from testbench.emulator.boards.board import Board, within
from testbench.emulator.boards.parts import Part, all_parts
from testbench.emulator.image.program import Program

_SHOWN = 6
_SEARCHED = 64 << 20  # bytes of a file, for the name of its chip
_WORDS = 32  # the most frequent names that count


class Fit(NamedTuple):
    """The firmware on one of the built-in boards."""

    board: Board
    program: Program
    initial_sp: int | None


class _Signs(NamedTuple):
    """The strongest first."""

    part_named: int  # how often
    family_named: int
    stack_at_end: bool
    same_core: bool


class Guess(NamedTuple):
    """The parts that are equally likely, and why. As text, it is a clause for a message."""

    parts: list[Part]
    reasons: list[str]

    def __str__(self) -> str:
        names = list(dict.fromkeys(part.pattern for part in self.parts))
        others = f" or {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
        return f"a guess from {' and '.join(self.reasons)} is {', '.join(names[:_SHOWN])}{others}"


def guess_parts(path: Path, fits: Sequence[Fit]) -> Guess | None:
    """None if nothing tells."""
    content = b""
    with suppress(OSError), path.open("rb") as file:  # FILE@ADDRESS has nothing but what is loaded
        content = file.read(_SEARCHED)
    families = {fit.board.name: fit for fit in fits}
    pattern = f"(?:{'|'.join(map(re.escape, families))})[0-9a-z]*"
    texts = content, *(section.data for section in fits[0].program.sections)
    words = Counter(word.decode() for text in texts for word in re.findall(pattern.encode(), text.lower()))
    words = Counter(dict(words.most_common(_WORDS)))
    signs = {
        part: found
        for part in all_parts()
        if part.family in families and (found := _signs(part, families[part.family], words))
    }
    best = max(signs.values(), default=None)
    if not best or not (best.family_named or best.stack_at_end):
        return None
    reasons = ["the names in the file"] if best.family_named else []
    reasons += ["where its stack starts"] if best.stack_at_end else []
    return Guess([part for part, found in signs.items() if found == best], reasons)


def _signs(part: Part, fit: Fit, words: Counter[str]) -> _Signs | None:
    """None if the firmware is too large for the part."""
    flash, ram = part.memories(fit.board)
    for section in fit.program.sections:
        for start, size in (section.load_address, len(section.data)), (section.start, section.size):
            if size and not within(flash + ram, start, size):
                return None
    if fit.initial_sp and not within(ram, fit.initial_sp - 1, 1):
        return None
    return _Signs(
        sum(times for word, times in words.items() if part.is_called(word)),
        sum(times for word, times in words.items() if word.startswith(part.family)),
        any(fit.initial_sp == region.stop for region in ram),
        fit.program.core == fit.board.cpu,
    )
