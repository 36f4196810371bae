"""Finds a board by its name or its path, with all that it extends."""

import functools
import tomllib
from pathlib import Path
from typing import Any

from testbench.emulator.boards.board import Board
from testbench.emulator.boards.board_file import read_board
from testbench.errors import UsageError
from testbench.files import read_text
from testbench.table import Table, merged

MAX_FILE_SIZE = 1 << 20
MAX_EXTENDS = 8  # files in a row
_FOLDER = Path(__file__).parent


@functools.cache
def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.rglob("*.toml"), key=lambda path: path.stem)}


def built_in_boards() -> list[str]:
    return list(_built_in())


def load_board(name: str) -> Board:
    """A built-in board by its name, or a board file by its path. Raises `UsageError`."""
    return read_board(Table(_document(name, Path(), MAX_EXTENDS), name))


def _document(name: str, folder: Path, depth_left: int) -> dict[str, Any]:
    path = _built_in().get(name) or folder / name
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
    try:
        if not path.is_file():
            raise UsageError(
                f"there is no board {name}: give a TOML file, or one of {', '.join(built_in_boards())}"
            )
        if path.stat().st_size > MAX_FILE_SIZE:
            raise UsageError(f"{name} is larger than the limit for a board file, {MAX_FILE_SIZE >> 20} MiB")
        return tomllib.loads(read_text(path))
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not a TOML file: {error}") from error
