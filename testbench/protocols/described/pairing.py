"""Reads `sequence` and `[address]`: the fields that say which request, and which device, a message is of."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.fields import free_fields
from testbench.protocols.base.message import Role
from testbench.protocols.base.rules import Address
from testbench.protocols.described.shapes import Shape, whole_field
from testbench.wire import options


class Numbering(NamedTuple):
    field: str = ""  # that numbers requests, if any
    ids: int = 0
    start: int | None = None  # None if the device takes any number
    reply_adds: int = 0


def read_sequence(top: Mapping[str, Any], shapes: list[Shape]) -> Numbering:
    """Raises `UsageError`."""
    if "sequence" not in top:
        return Numbering()
    if not isinstance(name := top["sequence"], dict):
        return Numbering(name, _ids("sequence", name, shapes))
    table = options.table("sequence", top["sequence"], ("field", "start", "reply_adds"))
    name = _required("sequence", table, "field")
    ids = _ids("sequence.field", name, shapes)
    start = options.integer("sequence.start", table["start"], 0, ids - 1) if "start" in table else None
    if start is not None:
        _require_in_each_request("sequence", name, shapes)
    return Numbering(
        name, ids, start, options.integer("sequence.reply_adds", table.get("reply_adds", 0), 0, 1)
    )


def _required(section: str, table: Mapping[str, Any], key: str) -> Any:
    if key not in table:
        raise UsageError(f"{section}.{key}: missing")
    return table[key]


def _ids(key: str, name: object, shapes: list[Shape]) -> int:
    having = [shape for shape in shapes if name in [field.name for field in free_fields(shape.layout.fields)]]
    fields = [field for shape in having if (field := whole_field(shape, name)) and field.accepts(0)]
    if not fields or len(fields) < len(having):
        raise options.wrong(key, "the name of a field that holds a whole number from 0 up", name)
    return int(min(field.high for field in fields)) + 1


def _require_in_each_request(key: str, name: object, shapes: list[Shape]) -> None:
    for shape in shapes:
        if shape.role is Role.REQUEST and not whole_field(shape, name):
            raise UsageError(f"{shape.key}.send: it lacks a whole number {name}, which {key}.field names")


def read_address(top: Mapping[str, Any], shapes: list[Shape]) -> Address | None:
    """Raises `UsageError`."""
    if "address" not in top:
        return None
    table = options.table("address", top["address"], ("field", "ours", "broadcast", "others"))
    name = _required("address", table, "field")
    fields = [field for shape in shapes if (field := whole_field(shape, name))]
    if not fields:
        raise options.wrong("address.field", "the name of a field that holds a whole number", name)
    _require_in_each_request("address", name, shapes)
    low, high = max(field.low for field in fields), min(field.high for field in fields)
    ours = options.integer("address.ours", _required("address", table, "ours"), low, high)
    broadcast = None
    if "broadcast" in table:
        broadcast = options.integer("address.broadcast", table["broadcast"], low, high)
    if not isinstance(listed := table.get("others", []), list):
        raise options.wrong("address.others", "a list of numbers", listed)
    others = frozenset(options.integer("address.others", each, low, high) for each in listed)
    if ours == broadcast or ours in others:
        raise UsageError(f"address.ours: {ours} is the broadcast or among the others too")
    # A faulty comparison takes a neighbour for its own address, or looks at only some of the bits.
    near = [ours + 1, ours - 1, *(ours ^ 1 << bit for bit in range(high.bit_length())), low, high]
    taken = {ours, broadcast, *others}
    absent = tuple(each for each in dict.fromkeys(near) if low <= each <= high and each not in taken)
    return Address(name, ours, broadcast, others, absent)
