"""A case is a short conversation that can be held with any device.

Its packets are bytes, so that they can be mutated at will. Where one needs a handle or an address, it has an
eight-byte placeholder such as `<block0>`, which is filled in from the device's own replies as the case runs.
"""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from testbench.checks.requests import pattern, with_length
from testbench.protocol.classic import CLASSIC
from testbench.protocol.damage import Damage, Harm
from testbench.protocol.describe import describe_message
from testbench.protocol.fields import MalformedPacket
from testbench.protocol.packets import Code, CopyTo, Syscall
from testbench.protocol.session import HEADER_SIZE, Kind, Message

PLACEHOLDER = re.compile(rb"(<[a-z]{5}[a-z0-9]>)")
SLOTS = 4  # of each kind
MAX_STRETCH = 1 << 24

# These are filled in before a case starts.
SYSTEM_LIB, LIBRARY, GET_FUNCTION, MAX_PACKET, BUFFER = (
    "<syslib>",
    "<module>",
    "<getfun>",
    "<maxpkt>",
    "<buffer>",
)
BLOCKS = [f"<block{slot}>" for slot in range(SLOTS)]
FUNCTIONS = [f"<funct{slot}>" for slot in range(SLOTS)]


def number(placeholder: str) -> int:
    """The integer whose bytes on the wire spell the placeholder."""
    return int.from_bytes(placeholder.encode(), "little")


def _name(value: int) -> str:
    spelled = value.to_bytes(8, "little")
    return spelled.decode() if PLACEHOLDER.fullmatch(spelled) else hex(value)


class Fill(StrEnum):
    PLAIN = "plain"
    ESCAPES = "ff"
    FRAMES = "frames"  # whole requests, which must not run


@dataclass(frozen=True, slots=True)
class Action:
    """One request; or, with no packet, a handshake."""

    packet: bytes | None = None
    binds: str = ""  # the placeholder that the reply's handle fills from here on
    damages: tuple[Damage, ...] = ()
    split: int = 0  # bytes in each write
    stretch: int | None = None  # grow the payload to the advertised buffer's size plus this
    fill: Fill = Fill.PLAIN

    def __str__(self) -> str:
        if self.packet is None:
            return "a new handshake"
        text = describe_message(Message(0, Kind.NORMAL, self.packet), _name).replace(
            str(number(BUFFER)), BUFFER
        )
        if self.stretch is not None:
            text += f", grown to the buffer's size {self.stretch:+} with {self.fill} bytes"
        text += "".join(f", {damage.harm} damage" for damage in self.damages)
        return text + (f" -> {self.binds}" if self.binds else "")

    def to_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"says": str(self)}
        if self.packet is not None:
            parts = PLACEHOLDER.split(self.packet)
            entry["packet"] = " ".join(p.decode() if i % 2 else p.hex() for i, p in enumerate(parts) if p)
        damages = [
            {"harm": d.harm}
            | {k: v for k, v in (("at", d.at), ("value", d.value), ("data", d.data.hex())) if v}
            for d in self.damages
        ]
        entry |= {k: v for k, v in (("binds", self.binds), ("damages", damages), ("split", self.split)) if v}
        return entry if self.stretch is None else entry | {"stretch": self.stretch, "fill": self.fill}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Action":
        """Raises `ValueError`, `TypeError`, `KeyError` or `AttributeError` at anything else."""
        if unknown := entry.keys() - {"says", "packet", "binds", "damages", "split", "stretch", "fill"}:
            raise ValueError(f"unknown key {min(unknown)!r}")
        if "packet" not in entry:
            return cls()
        words = entry["packet"].split()
        packet = b"".join(
            w.encode() if PLACEHOLDER.fullmatch(w.encode()) else bytes.fromhex(w) for w in words
        )
        damages = tuple(
            Damage(
                Harm(d["harm"]),
                _whole(d.get("at", 0)),
                _whole(d.get("value", 0)),
                bytes.fromhex(d.get("data", "")),
            )
            for d in entry.get("damages", ())
        )
        stretch = _whole(entry["stretch"]) if "stretch" in entry else None
        if abs(stretch or 0) > MAX_STRETCH:
            raise ValueError(f"a stretch is at most {MAX_STRETCH:,}")
        split = max(0, _whole(entry.get("split", 0)))
        return cls(
            packet, str(entry.get("binds", "")), damages, split, stretch, Fill(entry.get("fill", "plain"))
        )


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError(f"{value!r} is not a whole number")
    return value


Case = tuple[Action, ...]


def bind(packet: bytes, bindings: dict[bytes, bytes]) -> bytes:
    """Raises `KeyError` for a placeholder that no reply has filled."""
    return PLACEHOLDER.sub(lambda match: bindings[match[0]], packet)


def stretched(body: bytes, payload_size: int, fill: Fill, frame: bytes) -> bytes:
    """The packet grown to a payload's size: in its data or its name if it has one, and else at its end."""
    missing = max(0, payload_size - HEADER_SIZE - len(body))
    filler = {
        Fill.PLAIN: lambda: pattern(missing),
        Fill.ESCAPES: lambda: b"\xff" * missing,
        Fill.FRAMES: lambda: (frame + pattern(max(0, missing - 2 * len(frame))) + frame)[:missing],
    }[fill]()
    try:
        packet = CLASSIC.decode(body)
    except MalformedPacket:
        return body + filler
    match packet:
        case CopyTo(tensor, data):
            grown = data + filler
            return CLASSIC.encode(CopyTo(replace(tensor, shape=(len(grown),)), grown))
        case Syscall(Code.GetGlobalFunc, (str(name),)):
            tail = "x" * missing if fill is Fill.PLAIN else filler.decode("utf-8", "surrogateescape")
            return CLASSIC.encode(Syscall(packet.code, (name + tail,)))
    return with_length(body + filler)
