"""Output that is lively on a terminal, and plain lines in a pipe."""

import os
import shutil
import sys

from testbench.text import printable

RED, GREEN, YELLOW, DIM = "31", "32", "33", "2"


class Console:
    def __init__(self) -> None:
        self.live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"

    def paint(self, text: str, colour: str) -> str:
        return f"\x1b[{colour}m{text}\x1b[0m" if self.live and not os.environ.get("NO_COLOR") else text

    def status(self, text: str) -> None:
        """A line that the next output replaces. A pipe gets none."""
        if self.live:
            print(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="", flush=True)

    def line(self, text: str = "") -> None:
        self.status("")
        print(text, flush=True)

    def block(self, lines: list[str]) -> None:
        for line in lines:
            self.line(f"    {printable(line)}")
