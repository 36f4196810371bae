"""Reads a description. Each mistake is named with its key."""

from pathlib import Path

from testbench.errors import UsageError
from testbench.protocols.base.fields import LARGEST_PAYLOAD
from testbench.protocols.base.safety_filter import Hazard
from testbench.protocols.described.frame import Framed, read_framings
from testbench.protocols.described.pairing import read_address, read_sequence
from testbench.protocols.described.protocol import DescribedProtocol, Description
from testbench.protocols.described.shapes import NAME, SECTIONS, Syntax, read_shapes, under
from testbench.protocols.described.source import Source, read_description
from testbench.text import printable
from testbench.wire import options
from testbench.wire.frames import Direction

VERSION = 2

_MOST_PIPELINED = 64
_KEYS = (
    "version",
    "name",
    "extends",
    "files",
    "partial",
    "refuses",
    "frame",
    "framing",
    "checksum",
    "byte_order",
    "bit_order",
    "max_payload",
    "sequence",
    "address",
    "pipeline",
    "setup",
    *SECTIONS,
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
        _require_ping(protocol, source.table["version"])
        _require_usable(protocol)
    except UsageError as error:
        raise UsageError(printable(f"{where}: {error}")) from None
    return protocol


def _description(source: Source, name: str) -> Description:
    table = source.table
    version = table.get("version")
    if version is not None and (type(version) is not int or not 1 <= version <= VERSION):
        raise UsageError(f"version: this testbench reads versions 1 to {VERSION}, not {version!r}")
    options.known_keys(table, _KEYS, "")
    for key, value in table.items():
        if isinstance(value, dict) and isinstance(value.get("extends"), str):
            raise UsageError(f"{key}.extends: no such key; move it above the first [table]")
    order = options.order("byte_order", table.get("byte_order", "big"))
    syntax = Syntax(order, options.order("bit_order", table.get("bit_order", "big")), source.read_file)
    shapes = read_shapes(table, syntax, _KEYS)
    for key, example in ("version", VERSION), ("max_payload", 128):
        if key not in table:
            raise UsageError(f"{key}: missing; add a line such as {key} = {example}")
    framed = [Framed(shape.key, shape.role, shape.layout, shape.entry) for shape in shapes]
    framing, reply_framing = read_framings(table, order, framed)
    name = table.get("name", name)
    if "name" in table and not (isinstance(name, str) and NAME.fullmatch(name)):
        raise options.wrong("name", "a word of letters, digits, - and _", name)
    return Description(
        name=name,
        text=source.text,
        framing=framing,
        reply_framing=reply_framing,
        max_payload=options.integer("max_payload", table["max_payload"], 1, LARGEST_PAYLOAD),
        shapes=tuple(shapes),
        numbering=read_sequence(table, shapes),
        address=read_address(table, shapes),
        pipeline=options.integer("pipeline", table.get("pipeline", 1), 1, _MOST_PIPELINED),
        setup=table.get("setup", []),
        partial=options.flag("partial", table.get("partial", False)),
        refuses=options.flag("refuses", table.get("refuses", False)),
    )


def _require_ping(protocol: DescribedProtocol, version: int) -> None:
    ping = protocol.requests.get("ping")
    if ping is None:
        if version == 1 or protocol.counting:
            raise UsageError(
                "requests.ping: missing; it can be any request that is harmless and always answered"
            )
    elif ping.reply is None:
        raise UsageError("requests.ping.reply: missing; the ping must be answered")
    elif ping.destructive:
        raise UsageError("requests.ping.destructive: the ping must be harmless")
    elif "ping" in protocol.writes:
        raise UsageError("requests.ping.writes: the ping must be harmless")


def _require_usable(protocol: DescribedProtocol) -> None:
    for name, command in protocol.requests.items():
        with under(f"requests.{name}.send"):
            least = sum(field.low for field in command.send if field.is_data)
            payload = b"" if least > protocol.max_payload else protocol.encode(protocol.request(name))
            if (size := max(least, len(payload))) > protocol.max_payload:
                raise UsageError(
                    f"it takes at least {size:,} bytes, and max_payload is {protocol.max_payload:,}"
                )
            protocol.framing.encode(payload)
            read = protocol.read(payload, Direction.TO_DEVICE)
            # The ping may be one case of a request that only reads, such as a read of the first register.
            is_read = command.send and not command.destructive and name not in protocol.writes
            if read is None or (read.name != name and not (read.name == "ping" and is_read)):
                said = protocol.describe(payload, Direction.TO_DEVICE)
                raise UsageError(
                    f"its bytes can also be read as {said}; fixed bytes must tell requests apart"
                )
    if protocol.has_ping:
        ping = protocol.encode(protocol.ping(0))
        if protocol.read_only.guard.of_payload(ping).hazard is not Hazard.NONE:
            raise UsageError("requests.ping.send: a receiver could take the ping for a destructive request")
    options.integer("max_payload", protocol.max_payload, 1, protocol.largest_payload)
