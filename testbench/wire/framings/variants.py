"""The framings that differ from a stock one in its checksum or its length rule."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from testbench.errors import UsageError
from testbench.wire.checksums import NAMES, checksum
from testbench.wire.framing import Framing
from testbench.wire.framings.checksummed import ChecksummedFraming
from testbench.wire.framings.frame_layout import Kind
from testbench.wire.framings.layout_table import FrameTable
from testbench.wire.framings.layouts import LayoutFraming
from testbench.wire.framings.length_prefix import PARTS, LengthPrefix
from testbench.wire.framings.line import Line
from testbench.wire.framings.stock import KINDS

# The options that differ. `length` stands for that word of each layout.
Changes = dict[str, Any]

_LENGTH_WORD = re.compile(r"\blength:\w+")
_LENGTHS = "u8", "u16le", "u16be", "u32le", "u32be", "varint"


def _table(framing: Framing) -> FrameTable | None:
    return framing.table if isinstance(framing, LayoutFraming) else None


def is_stock(framing: Framing) -> bool:
    """Whether a description can say it."""
    return type(framing) in KINDS.values() or _table(framing) is not None


def spelled(framing: Framing, changes: Changes) -> str:
    """The `changes` as the description of `framing` would have them."""
    table, lines = _table(framing), []
    for key, value in changes.items():
        text = json.dumps(value)
        if isinstance(value, dict):
            text = "{ " + ", ".join(f"{name} = {json.dumps(each)}" for name, each in value.items()) + " }"
        if value is None:
            lines.append(f"no {key}")
        elif key == "length":
            lines.append(f"length:{value} in the layout")
        else:
            prefix = "" if key == "checksum" else "frame." if table else "framing."
            lines.append(f"{prefix}{key} = {text}")
    return " and ".join(lines)


def changed(framing: Framing, changes: Changes) -> Framing | None:
    """`framing` with those `changes`; None if it cannot have them, as Modbus has only one checksum."""
    try:
        if table := _table(framing):
            return _changed_table(table, changes).framing()
        if isinstance(framing, ChecksummedFraming) and is_stock(framing):
            make: Callable[..., Framing] = type(framing)
            is_known = isinstance(framing, LengthPrefix) or changes.keys() == {"checksum"}
            return make(**framing.options | changes) if is_known else None
    except UsageError:
        pass
    return None


def _changed_table(table: FrameTable, changes: Mapping[str, Any]) -> FrameTable:
    values = {**table.values, **changes}
    if length := values.pop("length", None):
        rows = values["layout"]
        words = [
            _LENGTH_WORD.sub(f"length:{length}", row) for row in (rows if isinstance(rows, list) else [rows])
        ]
        values["layout"] = words if isinstance(rows, list) else words[0]
    return replace(table, values=values)


def candidates(framing: Framing, has_right_ends: Callable[[Changes], bool]) -> list[Changes]:
    """What to try in place of a stock `framing`, with the fewest changes first.

    `has_right_ends` says whether frames end in the right places with some changes, whatever their checksums.
    That rules out most length rules of a layout, each of which would have to meet every checksum.
    """
    if not (isinstance(framing, ChecksummedFraming) and is_stock(framing)):
        return []
    checksums: list[Changes] = [{"checksum": each} for each in _checksums(framing)]
    mixed: list[tuple[Changes, ...]] = [(each,) for each in checksums]
    if table := _table(framing):
        mixed = list(_of_layout(table, checksums, has_right_ends))
    elif isinstance(framing, LengthPrefix):
        sizes = {"start": len(framing.start), "checksum": framing.checksum_size, "end": len(framing.end)}
        present = [part for part in PARTS if sizes.get(part, 1)]
        covered = [part for part in present if part not in ("checksum", "end")]
        covers = [{"checksum_covers": parts} for parts in _with_payload(covered)]
        counts = [{"length_counts": parts} for parts in _with_payload(present)]
        widths = [{"length_size": size} for size in (1, 2, 3, 4)]
        mixed = [*product(checksums, [{}, *covers]), *product([{}, *widths], [{}, *counts], [{}, *covers])]
    changes = [{key: value for part in parts for key, value in part.items()} for parts in mixed]
    return sorted(filter(None, changes), key=len)


def _of_layout(
    table: FrameTable, checksums: list[Changes], has_right_ends: Callable[[Changes], bool]
) -> Iterator[tuple[Changes, ...]]:
    row = max(table.rows(), key=len)
    names, kinds = [part.name for part in row], [part.kind for part in row]
    body = kinds.index(Kind.BODY) if Kind.BODY in kinds else 0
    ranges = [
        (first, last, names[first] if first == last else f"{names[first]}..{names[last]}")
        for first, last in product(range(body, -1, -1), range(body, len(row)))
    ]
    covers = [
        {"checksum_covers": text} for first, last, text in ranges if "checksum" not in names[first : last + 1]
    ]
    counts: list[Changes] = [{"length_counts": text} for _, _, text in ranges if Kind.LENGTH in kinds]
    lengths: list[Changes] = [{"length": word} for word in _LENGTHS if Kind.LENGTH in kinds]
    by_size: dict[int, list[Changes]] = {-1: [{}]}  # the stated one
    for each in checksums:
        by_size.setdefault(checksum(each["checksum"]).size, []).append(each)
    for length, counted, alike in product([{}, *lengths], [{}, *counts], by_size.values()):
        if has_right_ends(length | counted | alike[0]):
            yield from product(alike, [length], [counted], [{}, *covers])


def _with_payload(parts: list[str]) -> list[list[str]]:
    subsets = (each for size in range(len(parts)) for each in combinations(parts, size + 1))
    return [list(each) for each in subsets if "payload" in each]


def _checksums(framing: ChecksummedFraming) -> Iterator[str | dict[str, str] | None]:
    """Each stock one in both byte orders, and none."""
    table = _table(framing)
    usual = table.order if table else framing.options.get("byte_order", "big")
    # These two framings give a checksum an order of their own, whatever the description's is.
    usual = "big" if isinstance(framing, Line) else usual
    usual = "little" if type(framing) is KINDS["modbus-rtu"] else usual
    for name in NAMES:
        yield name
        if checksum(name).size > 1:
            yield {"name": name, "byte_order": "little" if usual == "big" else "big"}
        if isinstance(framing, Line):
            yield {"name": name, "text": "decimal"}
    yield None
