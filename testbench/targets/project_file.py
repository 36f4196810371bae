"""Finds a project's file: `testbench.toml`, or `[tool.testbench]` in `pyproject.toml`.

Every command looks for one, so this imports little. `project.py` says what the file means.
"""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbench.errors import UsageError
from testbench.files import read_text
from testbench.table import Table

FILE_NAME = "testbench.toml"
VERSION = 1
_LARGEST = 1 << 20  # bytes
_OUR_TABLE = re.compile(r"""^\s*\[*\s*tool\s*\.\s*["']?testbench\b""", re.MULTILINE)


@dataclass(frozen=True)
class ProjectFile:
    """A file that was found. `table` is not checked yet, and names the file as the user would."""

    path: Path
    table: Table


def shown_path(path: Path, start: Path) -> str:
    """From the folder `start`, so that a printed command works in another checkout."""
    try:
        return os.path.relpath(path, start)
    except ValueError:  # on another drive
        return str(path)


def find_project_file(start: Path) -> ProjectFile | None:
    """The nearest in `start` or above it. Raises `UsageError` if that cannot be read."""
    for folder in start, *start.parents:
        for path in folder / FILE_NAME, folder / "pyproject.toml":
            name = shown_path(path, start)
            # Unlike `Path.is_file`, this never raises.
            if os.path.isfile(path) and (table := _read(path, name)):  # noqa: PTH113
                return ProjectFile(path, table)
    return None


def _read(path: Path, name: str) -> Table | None:
    """None for a `pyproject.toml` with nothing of ours. Its faults are then not ours to report."""
    is_ours, text = path.name == FILE_NAME, ""
    try:
        if is_ours and path.stat().st_size > _LARGEST:
            raise ValueError(f"it is larger than {_LARGEST:,} bytes")
        text = read_text(path)
        document: dict[str, Any] = tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        if is_ours or _OUR_TABLE.search(text):
            raise UsageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error
        return None
    if is_ours:
        return Table(document, name)
    tools = document.get("tool")
    if isinstance(tools, dict) and "testbench" in tools:
        return Table(tools["testbench"], name, "tool.testbench.")
    return None
