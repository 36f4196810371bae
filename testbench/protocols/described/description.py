"""Reads a description. Each mistake is named with its key."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.fields import LARGEST_PAYLOAD, Field, free_fields
from testbench.protocols.base.message import Role
from testbench.protocols.base.safety_filter import Hazard
from testbench.protocols.described.frame import MESSAGE_KEYS, Framed, read_framings
from testbench.protocols.described.layout import Layout, Order
from testbench.protocols.described.protocol import DescribedProtocol, Description, Shape
from testbench.protocols.described.source import Source, read_description
from testbench.text import printable
from testbench.wire import options
from testbench.wire.frames import Direction
from testbench.wire.framing import Framing

VERSION = 2

_MOST_MESSAGES = 512
_MOST_PIPELINED = 64
_NAME = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)
_SECTIONS = {"requests": Role.REQUEST, "errors": Role.ERROR, "events": Role.EVENT}
_KEYS = (
    "version",
    "name",
    "extends",
    "files",
    "partial",
    "frame",
    "framing",
    "checksum",
    "byte_order",
    "bit_order",
    "max_payload",
    "sequence",
    "pipeline",
    *_SECTIONS,
)


def load(path: Path, station: int | None = None) -> DescribedProtocol:
    """The protocol that a file describes, for the `station` on its bus if one is given.

    Raises:
        UsageError: The file cannot be read, or has a mistake.
    """
    return _protocol(read_description(path), path.stem, str(path), path.parent, station)


def loads(text: str, name: str, source: str = "") -> DescribedProtocol:
    """The protocol that TOML text describes. It is called `name`, unless it names itself.

    Raises:
        UsageError: It has a mistake. The message starts with `source`, or else with `name`.
    """
    return _protocol(text, name, source or name)


def _protocol(
    text: str, name: str, where: str, folder: Path | None = None, station: int | None = None
) -> DescribedProtocol:
    try:
        source = Source(text, folder)
        if station is not None:
            if not isinstance(source.table.get("address"), dict):
                raise UsageError(f"it has no [address], so :{station} names no station")
            source.table["address"] = source.table["address"] | {"ours": station}
        protocol = DescribedProtocol(_description(source, name))
        _require_usable(protocol)
    except UsageError as error:
        raise UsageError(printable(f"{where}: {error}")) from None
    return protocol


class Syntax(NamedTuple):
    """What the words of a message depend on."""

    order: Order
    bit_order: Order
    read_file: Callable[[str], bytes]


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None


def _table(key: str, value: object, known: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise options.wrong(key, f"a table, as under [{key}]", value)
    prefix = f"{key}." if key else ""
    for each in value:
        if known is not None and each not in known:
            is_stray = key and each in _KEYS  # TOML gives a key to the table above it
            hint = "move it above the first [table]" if is_stray else options.suggestion(each, known)
            raise UsageError(f"{prefix}{each}: no such key; {hint}")
    return value


def _description(source: Source, name: str) -> Description:
    table = source.table
    version = table.get("version")
    if version is not None and (type(version) is not int or not 1 <= version <= VERSION):
        raise UsageError(f"version: this testbench reads versions 1 to {VERSION}, not {version!r}")
    _table("", table, _KEYS)
    order = options.order("byte_order", table.get("byte_order", "big"))
    syntax = Syntax(order, options.order("bit_order", table.get("bit_order", "big")), source.read_file)
    shapes, destructive = _shapes(table, syntax)
    for key, example in ("version", VERSION), ("max_payload", 128):
        if key not in table:
            raise UsageError(f"{key}: missing; add a line such as {key} = {example}")
    framing, reply_framing = _framings(table, order, shapes)
    name = table.get("name", name)
    if "name" in table and not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise options.wrong("name", "a word of letters, digits, - and _", name)
    sequence = table.get("sequence", "")
    return Description(
        name,
        source.text,
        framing,
        reply_framing,
        options.integer("max_payload", table["max_payload"], 1, LARGEST_PAYLOAD),
        tuple(shapes),
        frozenset(destructive),
        sequence,
        _ids(sequence, shapes) if "sequence" in table else 0,
        options.integer("pipeline", table.get("pipeline", 1), 1, _MOST_PIPELINED),
    )


def _framings(table: dict[str, Any], order: Order, shapes: list[Shape]) -> tuple[Framing, Framing]:
    sections = {role: section for section, role in _SECTIONS.items()} | {Role.REPLY: "requests"}
    messages = [
        Framed(f"{section}.{shape.name}", shape.role, shape.layout, table[section][shape.name])
        for shape in shapes
        for section in [sections[shape.role]]
    ]
    return read_framings(table, order, messages)


def _shapes(table: dict[str, Any], syntax: Syntax) -> tuple[list[Shape], set[str]]:
    shapes: list[Shape] = []
    destructive = set()
    for section, role in _SECTIONS.items():
        for name, entry in _table(section, table.get(section, {})).items():
            key = f"{section}.{name}"
            if not _NAME.fullmatch(name):
                raise UsageError(f"{key}: a name starts with a letter, and has only letters, digits, - and _")
            if len(shapes) >= _MOST_MESSAGES:
                raise UsageError(f"{key}: a description has at most {_MOST_MESSAGES} messages")
            if role is not Role.REQUEST:
                shapes.append(
                    Shape(
                        role,
                        name,
                        _layout(_table(key, entry, ["reply", "checksum_extra"]), key, "reply", syntax),
                    )
                )
                continue
            request = _layout(
                _table(key, entry, ["send", "reply", "destructive", "writes", *MESSAGE_KEYS]),
                key,
                "send",
                syntax,
            )
            shapes.append(Shape(role, name, request))
            if "reply" in entry:
                shapes.append(Shape(Role.REPLY, name, _layout(entry, key, "reply", syntax)))
                _require_same_kinds(key, request, shapes[-1].layout)
            if options.flag(f"{key}.destructive", entry.get("destructive", entry.get("writes", False))):
                if not request.marker:
                    raise UsageError(f"{key}.send: a destructive request needs fixed bytes to be known by")
                destructive.add(name)
    return shapes, destructive


def _layout(entry: dict[str, Any], key: str, which: str, syntax: Syntax) -> Layout:
    if which not in entry:
        raise UsageError(f'{key}.{which}: missing; add a line such as {which} = "01 value:u8"')
    if not isinstance(entry[which], str):
        raise options.wrong(f"{key}.{which}", 'words in quotes, such as "01 value:u8"', entry[which])
    with _under(f"{key}.{which}"):
        return Layout(entry[which], syntax.order)


def _require_same_kinds(key: str, request: Layout, reply: Layout) -> None:
    """Or no device could pass, and it would be blamed for the description's mistake."""
    sent = {field.name: field for field in request.fields}
    for field in reply.fields:
        if (other := sent.get(field.name)) and not _can_hold(field, other):
            raise UsageError(
                f"{key}.reply: {field.name} must come back equal, but cannot hold all that is sent as"
                f" {field.name}; give both one type, or give one another name"
            )


def _can_hold(field: Field, sent: Field) -> bool:
    if field.is_data or sent.is_data:
        is_fixed = field.low == field.high
        return field.type == sent.type and (not is_fixed or sent.low == sent.high == field.low)
    least, most = field.limits
    return field.is_float == sent.is_float and bool(least <= sent.low and sent.high <= most)


def _ids(sequence: object, shapes: list[Shape]) -> int:
    fields = [
        field for shape in shapes for field in free_fields(shape.layout.fields) if field.name == sequence
    ]
    if not fields or any(field.is_data or field.is_float or not field.accepts(0) for field in fields):
        raise options.wrong("sequence", "the name of a field that holds a whole number from 0 up", sequence)
    return int(min(field.high for field in fields)) + 1


def _require_usable(protocol: DescribedProtocol) -> None:
    ping = protocol.requests.get("ping")
    if ping is None:
        raise UsageError("requests.ping: missing; it can be any request that is harmless and always answered")
    if ping.reply is None:
        raise UsageError("requests.ping.reply: missing; the ping must be answered")
    if ping.destructive:
        raise UsageError("requests.ping.destructive: the ping must be harmless")
    for name, command in protocol.requests.items():
        with _under(f"requests.{name}.send"):
            least = sum(field.low for field in command.send if field.is_data)
            payload = b"" if least > protocol.max_payload else protocol.encode(protocol.request(name))
            if (size := max(least, len(payload))) > protocol.max_payload:
                raise UsageError(
                    f"it takes at least {size:,} bytes, and max_payload is {protocol.max_payload:,}"
                )
            protocol.framing.encode(payload)
            read = protocol.read(payload, Direction.TO_DEVICE)
            if read is None or read.name != name:
                said = protocol.describe(payload, Direction.TO_DEVICE)
                raise UsageError(
                    f"its bytes can also be read as {said}; fixed bytes must tell requests apart"
                )
            if name == "ping" and protocol.guard.of_payload(payload) is not Hazard.NONE:
                raise UsageError("a receiver could take the ping for a destructive request")
    options.integer("max_payload", protocol.max_payload, 1, protocol.largest_payload)
