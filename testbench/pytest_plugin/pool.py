"""Gives each pytest-xdist worker a board of its own, and refuses a run in which two would share a port."""

import os
import re
from collections.abc import Sequence
from typing import Any

import pytest

from testbench.errors import Error
from testbench.links.transports.ports import device_of
from testbench.pytest_plugin import project_of, targets_and_boards
from testbench.targets.options import TargetKind
from testbench.targets.target import Target, parse_target, split_target

_KEY = "testbench_board"
_EXCLUSIVE = (
    TargetKind.SERIAL,
    TargetKind.PROJECT,
    TargetKind.TVM,
)  # every other kind makes a device of its own per link
_ADDRESS = re.compile(r"((?:qemu:|replay:|project:)?)([^?]*)")
_FILE_OPTIONS = ("board", "functions", "mocks", "protocol", "svd")
_THIS_MACHINE = ("", "localhost", "127.0.0.1")


def find_target(config: pytest.Config, text: str) -> Target:
    """With the options of the project's file, and the mocks of the flag or the ini file.

    A file that the ini file names is looked for in the current folder, and then beside the ini file.
    """
    project = project_of(config)
    options = project.options_for(text) if project else {}
    kind, _, query = split_target(text)
    if kind is TargetKind.ELF:
        if mocks := config.getoption("testbench_mocks"):
            options["mocks"] = config.invocation_params.dir / mocks
        elif config.inipath and (mocks := config.getini("testbench_mocks")) and "mocks=" not in query:
            options["mocks"] = config.inipath.parent / mocks
    is_flag = config.getoption("testbench_target") or config.getoption("testbench_board")
    if is_flag or not config.inipath or (project and text == project.target):
        return parse_target(text, **options)
    start, beside = config.invocation_params.dir, config.inipath.parent

    def find(name: str) -> str:
        file = re.sub(r"(?<=\.py):\w+$", "", name)  # a protocol's class follows its file
        # Unlike `Path.exists`, this never raises, and `name` may be a URL or a command.
        here, there = (os.path.exists(folder / file) for folder in (start, beside))  # noqa: PTH110
        return str(beside / name) if there and not here else name

    found = _ADDRESS.sub(lambda parts: parts[1] + find(parts[2]), text, count=1)
    if project:  # for the kind that it has now
        options = project.options_for(found) | options
    parsed = parse_target(found, **options).options
    files = {key: find(str(parsed[key])) for key in _FILE_OPTIONS if key in parsed}
    return parse_target(found, **files | options)


def own_board(config: pytest.Config) -> str:
    """This worker's board, or the first if there are no workers."""
    board: str = getattr(config, "workerinput", {}).get(_KEY) or targets_and_boards(config)[1][0]
    return board


def _port(target: Target, worker: Any) -> tuple[str, str]:
    """Equal for two workers' boards if they are one. A path means another port on another machine."""
    if "://" in target.address and not target.address.startswith("hwgrep://"):
        return "", target.address.partition("?")[0]
    machine = (worker.ssh or worker.vagrant_ssh or (worker.socket or "").rpartition(":")[0]).strip()
    if machine in _THIS_MACHINE:
        return "", device_of(target.address) or target.address
    return machine, target.address


class BoardPool:
    """The Nth worker gets the Nth board, so boards are listed in the order of the `--tx` options."""

    def __init__(self, config: pytest.Config) -> None:
        targets, boards = targets_and_boards(config)
        try:
            self._targets = [find_target(config, text) for text in targets]
            self._free = [find_target(config, text) for text in boards]
        except Error as error:
            raise pytest.UsageError(f"testbench: {error}") from None
        self._owned: dict[object, Target] = {}
        pool = [f"a pool of {', '.join(boards)}"] if boards else []
        self._header = f"testbench: {', '.join(targets + pool)}"

    def pytest_report_header(self) -> str:
        return self._header

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        for target in self._targets:
            if len(specs) > 1 and target.kind in _EXCLUSIVE:
                raise pytest.UsageError(
                    f"testbench: {len(specs)} workers would share {target.text};"
                    " give each a board of its own with --testbench-board"
                )
        if 0 < len(self._free) < len(specs):
            raise pytest.UsageError(
                f"testbench: there are {len(specs)} workers, and the pool has boards for {len(self._free)};"
                " -n auto starts one for each"
            )
        taken = set()
        for board, worker in zip(self._free, specs, strict=False):
            if board.kind in _EXCLUSIVE and _port(board, worker) in taken:
                raise pytest.UsageError(f"testbench: {board.text} is in the pool twice")
            taken.add(_port(board, worker))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._free:
            self._owned[node] = self._free.pop(0)
            node.workerinput[_KEY] = self._owned[node].text

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and node in self._owned:  # the worker that replaces it starts next, on the same machine
            self._free.insert(0, self._owned.pop(node))
