"""Frames that are wrong on purpose, at one layer, with every layer below it mended."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from fastcrc.crc16 import ibm_3740 as crc16

from testbench.protocol.frames import PADDING, START, encode_frame, escape
from testbench.protocol.session import HEADER_SIZE, Message


class Harm(StrEnum):
    # The packet
    POKE = "poke"  # XOR byte `at` with `value`
    # The session header
    SESSION = "session"  # XOR the id with `value`
    TYPE = "type"  # set the type to `value`
    HEADER = "header"  # keep only `at` bytes of it, and no body
    # The frame; `at` counts unescaped bytes from the length field to the CRC
    LENGTH = "length"  # add `value` to the length field
    CRC = "crc"  # XOR the CRC with `value`
    PAD = "pad"  # padding before byte `at`, which is legal
    ESCAPE = "escape"  # `ff` and `value` before byte `at`
    # The bytes as sent
    FLIP = "flip"  # XOR byte `at` with `value`
    LOSE = "lose"  # leave byte `at` out
    INSERT = "insert"  # `data` before byte `at`; at 0 it is noise
    CUT = "cut"  # keep `at` bytes


@dataclass(frozen=True, slots=True)
class Damage:
    """`at` wraps around, so any number names a byte, and -1 is the last."""

    harm: Harm
    at: int = 0
    value: int = 0
    data: bytes = b""


def _xor(data: bytes, damage: Damage) -> bytes:
    changed = bytearray(data)
    if changed:
        changed[damage.at % len(data)] ^= damage.value & 0xFF
    return bytes(changed)


def _payload(message: Message, damages: Sequence[Damage]) -> bytes:
    keep = None
    for damage in damages:
        match damage.harm:
            case Harm.POKE:
                message = message._replace(body=_xor(message.body, damage))
            case Harm.SESSION:
                message = message._replace(session=message.session ^ damage.value & 0xFFFF)
            case Harm.TYPE:
                message = message._replace(kind=damage.value & 0xFF)
            case Harm.HEADER:
                keep = damage.at % HEADER_SIZE
    return message.encode()[:keep]


def _escape_around(plain: bytes, insertions: dict[int, bytes]) -> bytes:
    parts: list[bytes] = []
    start = 0
    for at in sorted(at for at in insertions if 0 <= at < len(plain)):
        parts += escape(plain[start:at]), insertions[at]
        start = at
    return b"".join(parts) + escape(plain[start:])


def _frame(payload: bytes, damages: Sequence[Damage]) -> bytes:
    length, crc_error = len(payload), 0
    insertions: dict[int, bytes] = {}
    for damage in damages:
        match damage.harm:
            case Harm.LENGTH:
                length += damage.value
            case Harm.CRC:
                crc_error ^= damage.value & 0xFFFF
            case Harm.PAD | Harm.ESCAPE:
                at = damage.at % (4 + len(payload) + 2)
                pair = PADDING if damage.harm is Harm.PAD else bytes([0xFF, damage.value & 0xFF])
                insertions[at] = insertions.get(at, b"") + pair
    plain = (length % 2**32).to_bytes(4, "little") + payload
    head = START + _escape_around(plain, insertions)
    crc = (crc16(head) ^ crc_error).to_bytes(2, "little")
    return head + _escape_around(crc, {at - len(plain): pair for at, pair in insertions.items()})


def encode_damaged(message: Message, damages: Sequence[Damage]) -> bytes:
    """The bytes to send. Whether they still hold a frame is for a receiver to say: damage can cancel out."""
    if not damages:
        return encode_frame(message.encode())
    wire = _frame(_payload(message, damages), damages)
    for damage in damages:
        at = damage.at % (len(wire) or 1)
        match damage.harm:
            case Harm.FLIP:
                wire = _xor(wire, damage)
            case Harm.LOSE:
                wire = wire[:at] + wire[at + 1 :]
            case Harm.INSERT:
                wire = wire[:at] + damage.data + wire[at:]
            case Harm.CUT:
                wire = wire[:at]
    return wire
