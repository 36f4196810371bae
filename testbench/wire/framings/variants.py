"""The framings that differ from a stock one in its checksum or its length rule."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, product
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.wire.checksums import NAMES, checksum
from testbench.wire.framing import Framing
from testbench.wire.framings.checksummed import ChecksummedFraming
from testbench.wire.framings.length_prefix import LengthPrefix
from testbench.wire.framings.line import Line
from testbench.wire.framings.stock import KINDS

_PARTS = "start", "length", "payload", "checksum", "end"  # of a frame with a length, in order


class Variant(NamedTuple):
    framing: Framing
    changes: dict[str, Any]  # its options that differ

    def __str__(self) -> str:
        return " and ".join(_spelled(key, value) for key, value in self.changes.items())


def _spelled(key: str, value: Any) -> str:
    """As a description has it."""
    if value is None:
        return f"no {key}"
    text = json.dumps(value)
    if isinstance(value, dict):
        text = "{ " + ", ".join(f"{name} = {json.dumps(each)}" for name, each in value.items()) + " }"
    return f"{key} = {text}" if key == "checksum" else f"framing.{key} = {text}"


def is_stock(framing: Framing) -> bool:
    return type(framing) in KINDS.values()


def variants(framing: Framing) -> Iterator[Variant]:
    """Those with the fewest changes come first. A framing that is no stock one has none."""
    if not (isinstance(framing, ChecksummedFraming) and is_stock(framing)):
        return
    checksums: list[dict[str, Any]] = [{"checksum": each} for each in _checksums(framing)]
    changes: list[dict[str, Any]] = checksums
    if isinstance(framing, LengthPrefix):
        sizes = {"start": len(framing.start), "checksum": framing.checksum_size, "end": len(framing.end)}
        present = [part for part in _PARTS if sizes.get(part, 1)]
        covered = [part for part in present if part not in ("checksum", "end")]
        covers = [{"checksum_covers": parts} for parts in _with_payload(covered)]
        counts = [{"length_counts": parts} for parts in _with_payload(present)]
        widths = [{"length_size": size} for size in (1, 2, 3, 4)]
        mixed = [*product(checksums, [{}, *covers]), *product([{}, *widths], [{}, *counts], [{}, *covers])]
        changes = [{key: value for part in parts for key, value in part.items()} for parts in mixed]
    make: Callable[..., Framing] = type(framing)
    for change in sorted(filter(None, changes), key=len):
        with suppress(UsageError):  # Modbus has only one checksum
            yield Variant(make(**framing.options | change), change)


def _with_payload(parts: list[str]) -> list[list[str]]:
    subsets = (each for size in range(len(parts)) for each in combinations(parts, size + 1))
    return [list(each) for each in subsets if "payload" in each]


def _checksums(framing: ChecksummedFraming) -> Iterator[str | dict[str, str] | None]:
    """Each stock one in both byte orders, and none."""
    # These two framings give a checksum an order of their own, whatever the description's is.
    usual = "big" if isinstance(framing, Line) else framing.options.get("byte_order", "big")
    usual = "little" if type(framing) is KINDS["modbus-rtu"] else usual
    for name in NAMES:
        yield name
        if checksum(name).size > 1:
            yield {"name": name, "byte_order": "little" if usual == "big" else "big"}
    yield None
