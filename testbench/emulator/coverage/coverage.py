"""Which code has run, by block, and what that means in functions and source lines."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from testbench.emulator.coverage.lcov import Tracefile
from testbench.emulator.image.elf import load
from testbench.emulator.image.program import Program
from testbench.emulator.symbols.unwind import unwinder_for

# The compiler's own routines, such as soft floats, which no user wants to see covered.
_TOOLCHAIN = re.compile(r"testbench_sanitizer|compiler_rt|libgcc|newlib|[/\\]lib[/\\]std[/\\]")


@dataclass(frozen=True)
class Coverage:
    """How often each straight run of instructions was entered, by its start and size."""

    blocks: Mapping[tuple[int, int], int] = field(default_factory=dict)

    def __or__(self, other: "Coverage") -> "Coverage":
        return Coverage(Counter(self.blocks) + Counter(other.blocks))

    def __len__(self) -> int:
        return len(self.blocks)


@dataclass(frozen=True)
class FunctionCoverage:
    """Code that was inlined counts for the function that it came from."""

    name: str
    file: str
    first_line: int
    lines_hit: int
    lines: int
    missed: tuple[int, ...] = ()  # the numbers of the lines that did not run


@dataclass(frozen=True)
class Summary:
    """Both are empty if the firmware has no DWARF."""

    functions: tuple[FunctionCoverage, ...]  # by file and line
    counts: Tracefile

    def lcov(self) -> str:
        return self.counts.text()


class _Copy(NamedTuple):
    """Of a function's code."""

    file: str
    function: str | None
    callers: tuple[tuple[str | None, int | None], ...]  # the places that it is inlined into


def summarize(firmware: Path | Program, coverage: Coverage) -> Summary:
    """In one copy of a function, a line has run as often as its busiest instruction, and the function as
    often as its first. The copies that inlining has made are summed."""
    source = unwinder_for(load(firmware) if isinstance(firmware, Path) else firmware).source
    runs: Counter[int] = Counter()
    for (start, size), count in coverage.blocks.items():
        runs.update(dict.fromkeys(range(start, start + size, 2), count))
    busiest: dict[tuple[_Copy, int], int] = {}
    entries: dict[_Copy, int] = {}
    starts: dict[tuple[str | None, str | None], int] = {}
    for unit in source.units:
        for place in unit.definitions():
            key = place.file, place.function  # which overloads share
            if place.line:
                starts[key] = min(place.line, starts.get(key, place.line))
        for line in unit.lines:
            if line.inherited:
                continue
            count = max((runs[address] for address in range(line.start, line.end, 2)), default=0)
            chain, entered = source.locate(line.start), line.start
            for depth, place in enumerate(chain):
                if place.file and place.line and not _TOOLCHAIN.search(place.file):
                    callers = tuple((each.file, each.line) for each in chain[depth + 1 :])
                    copy = _Copy(place.file, place.function, callers)
                    entries[copy] = min(line.start, entries.get(copy, line.start))
                    # A line that calls an inlined function may have no code of its own. It runs as that does,
                    # but the turns of a loop in there are not its own.
                    own = min(count, max(1, runs[entered])) if depth else count
                    busiest[copy, place.line] = max(own, busiest.get((copy, place.line), 0))
                    entered = entries[copy]
    return _sum_copies(busiest, {copy: runs[address] for copy, address in entries.items()}, starts)


def _sum_copies(
    busiest: Mapping[tuple[_Copy, int], int],
    entered: Mapping[_Copy, int],
    starts: Mapping[tuple[str | None, str | None], int],
) -> Summary:
    counts, rows = Tracefile(), []
    functions: dict[tuple[str, str], set[int]] = defaultdict(set)
    calls: Counter[tuple[str, str | None]] = Counter()
    for (copy, number), count in busiest.items():
        counts.lines[copy.file, number] += count
        if copy.function:
            functions[copy.file, copy.function].add(number)
    for copy, count in entered.items():
        calls[copy.file, copy.function] += count
    for (file, name), numbers in functions.items():
        # As in gcov, a function's first line runs when any of it does; genhtml refuses anything else.
        first = starts.get((file, name), min(numbers))
        numbers.add(first)
        count = max(calls[file, name], int(any(counts.lines[file, number] for number in numbers)))
        counts.calls[file, first, name] = count
        counts.lines[file, first] = max(count, counts.lines[file, first])
        missed = tuple(number for number in sorted(numbers) if not counts.lines[file, number])
        rows.append(FunctionCoverage(name, file, first, len(numbers) - len(missed), len(numbers), missed))
    return Summary(tuple(sorted(rows, key=lambda row: (row.file, row.first_line))), counts)
