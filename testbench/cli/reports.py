"""A command's report files. However the command ends, they hold what ran, and nothing of an earlier run."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from testbench.errors import Error
from testbench.files import write_atomically
from testbench.report.run import Run

if TYPE_CHECKING:
    from testbench.report.html.page import Page

_UNFINISHED = "the command was killed, or is still running"
_CHEAP = 0.02  # seconds; a checkpoint that takes less is never skipped
_REST = 20  # times the cost of a dearer checkpoint pass before the next


class Reports:
    """A command finds this as `args.reports`, and says early how each report is made. `main` writes them."""

    def __init__(self, command: str, subject: str) -> None:
        self._command, self.subject = command, subject
        self._started = datetime.now(UTC)
        self._paths: dict[str, Path] = {}
        self._renderers: dict[str, Callable[[Run], str | bytes | None]] = {}
        self._next_checkpoint = 0.0

    def claim(self, name: str, path: Path) -> None:
        """Take a file for the report `name`, and wipe an earlier run from it now: SIGKILL gives no later."""
        self._paths[name] = path
        if path.is_file():
            write_atomically(path, b"")  # which even a full disk allows
        if name == "html":
            self.add_page(self._empty_page)
            self._write(name, _UNFINISHED)

    def add(self, name: str, render: Callable[[Run], str | bytes | None]) -> None:
        """`render` may be called at any point, if the report was asked for. None writes nothing."""
        self._renderers[name] = render

    def add_page(self, page: Callable[[], "Page"]) -> None:
        def render(run: Run) -> str:
            from testbench.report.html.page import render  # the templating is slow to load

            return render(page(), run)

        self.add("html", render)

    def checkpoint(self) -> None:
        """Save all but the page, in case the process is killed. It takes a bounded share of a long run."""
        if (start := time.monotonic()) < self._next_checkpoint:
            return
        before = time.process_time()
        for name in self._paths.keys() - {"html"}:
            self._write(name, _UNFINISHED)
        cost = time.process_time() - before
        self._next_checkpoint = start + _REST * cost if cost > _CHEAP else 0.0

    def finish(self, stopped: str) -> list[str]:
        """Write them all, and give the errors of those that failed. `stopped` is as in `Run`."""
        problems = []
        for name in self._paths:
            try:
                self._write(name, stopped)
            except Error as error:
                problems.append(str(error))
        return problems

    def _write(self, name: str, stopped: str) -> None:
        render = self._renderers.get(name)
        if render and (content := render(Run(self._started, stopped))) is not None:
            write_atomically(self._paths[name], content)

    def _empty_page(self) -> "Page":
        from testbench.report.html.page import Page, Tone

        return Page(self._command, self.subject, Tone.WARN, "No result", "", [], [])
