"""Ways to make a frame wrong on purpose, at one layer, with every layer below it mended."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class DamageKind(StrEnum):
    """The kinds that framings share. A protocol or a framing may have more of its own."""

    # The message
    POKE = "poke"  # XOR byte `at` with `value`
    # The frame; `at` counts its bytes before any escaping
    LENGTH = "length"  # add `value` to the length field
    CRC = "crc"  # XOR the checksum with `value`
    HEADER_CRC = "header-crc"  # likewise the checksum of the header
    PAD = "pad"  # padding before byte `at`, which is legal
    ESCAPE = "escape"  # the escape byte and `value` before byte `at`
    # The bytes as sent
    FLIP = "flip"  # XOR byte `at` with `value`
    LOSE = "lose"  # leave byte `at` out
    INSERT = "insert"  # `data` before byte `at`; at 0 it is noise
    CUT = "cut"  # keep `at` bytes


LINE_DAMAGE = DamageKind.FLIP, DamageKind.LOSE, DamageKind.INSERT, DamageKind.CUT


@dataclass(frozen=True, slots=True)
class Damage:
    """`at` wraps around, so any number names a byte, and -1 is the last."""

    harm: str  # its kind, under the name that findings store
    at: int = 0
    value: int = 0
    data: bytes = b""


def xor_byte(data: bytes, damage: Damage) -> bytes:
    changed = bytearray(data)
    if changed:
        changed[damage.at % len(data)] ^= damage.value & 0xFF
    return bytes(changed)


def damage_line(wire: bytes, damages: Sequence[Damage]) -> bytes:
    """`wire` after those of the damages that a line does, which suit every framing."""
    for damage in damages:
        at = damage.at % (len(wire) or 1)
        match damage.harm:
            case DamageKind.FLIP:
                wire = xor_byte(wire, damage)
            case DamageKind.LOSE:
                wire = wire[:at] + wire[at + 1 :]
            case DamageKind.INSERT:
                wire = wire[:at] + damage.data + wire[at:]
            case DamageKind.CUT:
                wire = wire[:at]
    return wire
