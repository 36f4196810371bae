"""Finds a board by its name, its part number or its path, with all that it extends."""

import functools
import os
import tomllib
from pathlib import Path
from typing import Any

from testbench.emulator.boards.board import Board
from testbench.emulator.boards.board_file import read_board
from testbench.emulator.boards.parts import PARTS_FILE, closest_part, find_part
from testbench.errors import UsageError
from testbench.files import read_text, reading
from testbench.table import Table, merged

MAX_FILE_SIZE = 1 << 20
MAX_EXTENDS = 8  # files in a row
_FOLDER = Path(__file__).parent


@functools.cache
def _built_in() -> dict[str, Path]:
    paths = (path for path in _FOLDER.glob("*/*.toml") if path.name != PARTS_FILE)
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def built_in_boards() -> list[str]:
    return [name for name in _built_in() if not name.startswith("_")]  # those are only extended


def load_board(name: str) -> Board:
    """A built-in board by name, a part by its number, or a board file by its path. Raises `UsageError`."""
    return read_board(Table(_document(name, Path(), MAX_EXTENDS), name))


@functools.cache
def _built_in_document(name: str) -> dict[str, Any]:
    """It is shared, so callers copy what they change."""
    return _extended(name, _built_in()[name], MAX_EXTENDS)


def _document(name: str, folder: Path, depth_left: int) -> dict[str, Any]:
    # Unlike `Path.is_file`, this does not raise for a name that is too long.
    if name not in _built_in() and os.path.isfile(folder / name):  # noqa: PTH113
        return _extended(name, folder / name, depth_left)
    lower = name.lower()
    if lower in _built_in():
        return _built_in_document(lower)
    if part := find_part(lower):
        return part.document(_built_in_document(part.family))
    close = closest_part(lower) if lower.isalnum() else None
    raise UsageError(
        f"there is no board {name}{f' (did you mean {close}?)' if close else ''}: give a TOML file, one of "
        f"{', '.join(built_in_boards())}, or a part's number from `testbench firmware boards`"
    )


def _extended(name: str, path: Path, depth_left: int) -> dict[str, Any]:
    document = _parse(name, path)
    if "extends" not in document:
        return document
    top = Table(document, name)
    if top.number("version") < 3:
        raise top.error("extends", "needs version = 3")
    if not isinstance(base := document.pop("extends"), str):
        raise top.error("extends", "must be the name of a board, or the path of a board file")
    if not depth_left:
        raise top.error("extends", f"leads through more than {MAX_EXTENDS} files, or round in a circle")
    return merged(_document(base, path.parent, depth_left - 1), document)


def _parse(name: str, path: Path) -> dict[str, Any]:
    with reading(path, MAX_FILE_SIZE, "a board file"):
        text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not a TOML file: {error}") from error
