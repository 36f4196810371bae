"""The text of `testbench firmware boards`."""

from collections.abc import Sequence
from itertools import groupby

from testbench.emulator.boards.board import Board
from testbench.emulator.boards.catalog import built_in_boards, load_board
from testbench.emulator.boards.parts import all_parts, find_part
from testbench.errors import UsageError

_HEADINGS = ("NAME", "PROCESSOR", "MHZ", "FLASH", "RAM")


def list_boards() -> str:
    """The built-in boards, each with the lines of parts that are built on it."""
    rows: list[tuple[str, ...]] = [(*_HEADINGS, "PARTS")]
    for name in built_in_boards():
        lines = dict.fromkeys(part.line for part in all_parts() if part.family == name)
        rows.append((*_row(load_board(name)), _span(list(lines))))
    advice = f"Name some letters to search {len(all_parts())} parts, as in: testbench firmware boards f411"
    return f"{_table(rows)}\n\n{advice}"


def search_boards(text: str) -> str:
    """The boards and parts with `text` in their names, or else the part that --board would take it for.

    Raises `UsageError` if there is none, with the reason for a part that the emulator cannot run.
    """
    text = text.lower()
    names = [name for name in (*built_in_boards(), *(part.name for part in all_parts())) if text in name]
    if not names and (part := find_part(text)):
        names = [part.name]
    if not names:
        raise UsageError(f"no board or part has {text} in its name: `testbench firmware boards` lists them")
    boards = list(map(load_board, names))
    table = _table([_HEADINGS, *map(_row, boards)])
    return f"{table}\n\n{_peripherals(boards[0])}" if len(boards) == 1 else table


def _span(names: Sequence[str]) -> str:
    return f"{names[0]} to {names[-1]}" if len(names) > 1 else "".join(names)


def _row(board: Board) -> tuple[str, ...]:
    flash, ram = ("+".join(f"{len(span) >> 10}K" for span in spans) for spans in (board.flash, board.ram))
    return board.name, board.cpu, f"{board.hertz / 1e6:g}", flash or "-", ram


def _peripherals(board: Board) -> str:
    by_type = groupby(board.peripherals, key=lambda each: each.model.type)
    rows = [(kind, " ".join(each.name for each in group)) for kind, group in by_type]
    return _table([("MODEL", "PERIPHERALS OF ITS FAMILY"), *rows])


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
