"""Bugs to plant in the C server, so that the tools which should find them can be measured.

Each is a file in `firmware_stubs/bugs/`: a line that describes it, and then a unified diff. A hunk is placed
by its text alone, so its header needs no line numbers and survives edits elsewhere.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from testbench.errors import UsageError
from testbench.firmware.toolchain import STUBS, BuildError


@dataclass(frozen=True)
class Bug:
    name: str
    description: str
    diff: str
    root: Path = STUBS  # of the sources that it changes

    def patched_sources(self) -> dict[str, str]:
        """The new text of each file that it changes, by its path in `root`."""
        sources = {}
        _, *parts = re.split(r"(?m)^--- a/(.+)\n\+\+\+ .+\n", self.diff)
        for path, hunks in zip(parts[::2], parts[1::2], strict=True):
            text = (self.root / path).read_text(encoding="utf-8")
            for hunk in re.split(r"(?m)^@@.*\n", hunks)[1:]:
                old, new = _side(hunk, without="+"), _side(hunk, without="-")
                if text.count(old) != 1:
                    raise BuildError(f"the bug {self.name} no longer fits {path}, at:\n{old}")
                text = text.replace(old, new)
            sources[path] = text
        return sources


def _side(hunk: str, without: str) -> str:
    return "".join(f"{line[1:]}\n" for line in hunk.splitlines() if not line.startswith(without))


def bugs(root: Path = STUBS) -> dict[str, Bug]:
    """Every bug of the sources in that folder, by name."""
    found = {}
    for path in sorted((root / "bugs").glob("*.patch")):
        description, _, diff = path.read_text(encoding="utf-8").partition("\n")
        found[path.stem] = Bug(path.stem, description, diff, root)
    return found


def find_bug(name: str) -> Bug:
    known = bugs()
    if name not in known:
        raise UsageError(f"there is no bug named {name!r}; the bugs are {', '.join(known)}")
    return known[name]
