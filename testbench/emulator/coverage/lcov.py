"""How often each source line and function has run, as a tracefile for `genhtml` and editors."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from testbench.text import printable


@dataclass
class Tracefile:
    """What never ran is there too, with a count of 0."""

    lines: Counter[tuple[str, int]] = field(default_factory=Counter)  # by file and number
    calls: Counter[tuple[str, int, str]] = field(default_factory=Counter)  # by file, first line and name

    def add(self, lines: Mapping[tuple[str, int], int], calls: Mapping[tuple[str, int, str], int]) -> None:
        """Those of another run, which may be of another build of the same sources."""
        self.lines.update(lines)
        self.calls.update(calls)

    def tally(self) -> str:
        lines, calls = (f"{len(+counts):,} of {len(counts):,}" for counts in (self.lines, self.calls))
        return f"{lines} lines and {calls} functions"

    def text(self) -> str:
        lines: dict[str, dict[int, int]] = defaultdict(dict)
        starts: dict[str, dict[str, int]] = defaultdict(dict)
        calls: dict[str, Counter[str]] = defaultdict(Counter)
        for (file, number), count in sorted(self.lines.items()):
            lines[file][number] = count
        for (file, first, name), count in sorted(self.calls.items()):
            starts[file].setdefault(name, first)
            calls[file][name] += count
        rows = []
        for file, counts in lines.items():
            rows += ["TN:", f"SF:{printable(file)}"]
            rows += [f"FN:{first},{printable(name)}" for name, first in starts[file].items()]
            rows += [f"FNDA:{count},{printable(name)}" for name, count in calls[file].items()]
            rows += [f"FNF:{len(calls[file])}", f"FNH:{len(+calls[file])}"]
            rows += [f"DA:{number},{count}" for number, count in counts.items()]
            rows += [f"LF:{len(counts)}", f"LH:{sum(map(bool, counts.values()))}", "end_of_record"]
        return "".join(f"{row}\n" for row in rows)
