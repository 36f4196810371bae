"""`--testbench-coverage`: the firmware's lines that the tests ran, summed over targets and workers."""

from pathlib import Path
from typing import Any

import pytest

from testbench.emulator.coverage.lcov import Tracefile
from testbench.emulator.line_coverage import line_coverage
from testbench.errors import Error
from testbench.files import write_atomically
from testbench.links.base import Link
from testbench.pytest_plugin import targets_and_boards
from testbench.pytest_plugin.pool import find_target
from testbench.targets.options import TargetKind
from testbench.text import printable

_KEY = "testbench_coverage"


class FirmwareCoverage:
    """Each worker counts for itself, and sends its counts to the controller, which writes the file."""

    def __init__(self, config: pytest.Config, name: str) -> None:
        self._config, self._name = config, name
        self._path = Path(config.invocation_params.dir, name)
        self._counts = Tracefile()
        self._problems: list[str] = []
        self._writes = not hasattr(config, "workerinput") and not config.getoption("collectonly")
        targets = [find_target(config, text) for texts in targets_and_boards(config) for text in texts]
        files = [Path(target.address) for target in targets if target.kind is TargetKind.ELF]
        if not files:
            raise pytest.UsageError("--testbench-coverage needs a firmware file as a --testbench-target")
        if self._path.resolve() in map(Path.resolve, files):
            raise pytest.UsageError(f"--testbench-coverage would replace the firmware {name}")
        try:
            self._write("")  # an earlier run's counts must not pass for those of this one
        except Error as error:
            raise pytest.UsageError(f"--testbench-coverage: {error}") from None

    def collect(self, link: Link) -> None:
        """Before a link is closed."""
        if link.emulator:
            try:
                counts = line_coverage(link)
                self._counts.add(counts.lines, counts.calls)
            except Error as error:
                self._problems.append(str(error))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).pop(_KEY, None):  # it can be called twice for a node
            lines, calls, problems = sent
            self._counts.add(lines, calls)
            self._problems += problems
        elif not hasattr(node, "workeroutput"):
            self._problems.append("a worker has died, and what it had counted is missing")

    @pytest.hookimpl(trylast=True)  # after the teardown of a run that was cut short
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_KEY] = dict(self._counts.lines), dict(self._counts.calls), self._problems
            return
        try:
            self._write(self._counts.text())
        except Error as error:
            self._problems.append(str(error))
        if self._problems and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for problem in dict.fromkeys(self._problems):
            terminalreporter.write_line(f"testbench: {printable(problem)}", red=True)
        if self._writes and not self._problems:
            terminalreporter.write_line(f"testbench: the tests ran {self._counts.tally()}; see {self._name}")

    def _write(self, text: str) -> None:
        if self._writes:
            write_atomically(self._path, text)
