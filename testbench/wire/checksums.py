"""Checksums: the CRCs of the public catalogue by name, any CRC by its parameters, and simple sums."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import accumulate
from operator import xor

from fastcrc import crc8, crc16, crc32, crc64

from testbench.errors import UsageError
from testbench.wire import options
from testbench.wire.options import ByteOrder

Function = Callable[[bytes], int]


@dataclass(frozen=True)
class Checksum:
    """A function of bytes, and how its value is sent. A framing takes one as its `checksum`.

    Args:
        name: What messages call it.
        size: In bytes.
        function: Takes the bytes that are covered, and returns a whole number.
        byte_order: "big" or "little".
        is_decimal: Whether a line of text has it in decimal, and not in hex.
    """

    name: str
    size: int
    function: Function
    byte_order: ByteOrder = "big"
    is_decimal: bool = False

    def of(self, data: bytes, error: int = 0) -> bytes:
        """Return the checksum of `data` as it is sent, after an XOR with `error`."""
        return ((self.function(data) ^ error) % (1 << 8 * self.size)).to_bytes(self.size, self.byte_order)


ChecksumOption = Checksum | str | Mapping[str, object] | None
NO_CHECKSUM = Checksum("none", 0, len)


def _fletcher16(data: bytes) -> int:
    return sum(accumulate(data)) % 255 << 8 | sum(data) % 255


def _fletcher16_mod256(data: bytes) -> int:
    return sum(accumulate(data)) % 256 << 8 | sum(data) % 256


_NAMED: dict[str, tuple[int, Function]] = {
    "sum-8": (1, lambda data: sum(data) & 0xFF),
    "sum-8/negated": (1, lambda data: -sum(data) & 0xFF),
    "sum-8/inverted": (1, lambda data: ~sum(data) & 0xFF),
    "sum-16": (2, lambda data: sum(data) & 0xFFFF),
    "xor-8": (1, lambda data: reduce(xor, data, 0)),
    "fletcher-16": (2, _fletcher16),
    "fletcher-16/mod-256": (2, _fletcher16_mod256),
} | {
    f"crc-{8 * size}/{name.replace('_', '-')}": (size, getattr(module, name))
    for size, module in {1: crc8, 2: crc16, 4: crc32, 8: crc64}.items()
    for name in sorted(module.algorithms_available)
}

# The catalogue's CRCs of whole bytes that fastcrc lacks: width, poly, init, reflect, xorout.
_NOT_IN_FASTCRC = {
    "crc-8/hitag": (8, 0x1D, 0xFF, False, 0),
    "crc-16/m17": (16, 0x5935, 0xFFFF, False, 0),
    "crc-24/ble": (24, 0x00065B, 0x555555, True, 0),
    "crc-24/flexray-a": (24, 0x5D6DCB, 0xFEDCBA, False, 0),
    "crc-24/flexray-b": (24, 0x5D6DCB, 0xABCDEF, False, 0),
    "crc-24/interlaken": (24, 0x328B63, 0xFFFFFF, False, 0xFFFFFF),
    "crc-24/lte-a": (24, 0x864CFB, 0, False, 0),
    "crc-24/lte-b": (24, 0x800063, 0, False, 0),
    "crc-24/openpgp": (24, 0x864CFB, 0xB704CE, False, 0),
    "crc-24/os-9": (24, 0x800063, 0xFFFFFF, False, 0xFFFFFF),
    "crc-32/mef": (32, 0x741B8CD7, 0xFFFFFFFF, True, 0),
    "crc-64/ms": (64, 0x259C84CBA6426349, 2**64 - 1, True, 0),
    "crc-64/nvme": (64, 0xAD93D23594C93659, 2**64 - 1, True, 2**64 - 1),
    "crc-64/redis": (64, 0xAD93D23594C935A9, 0, True, 0),
}

_OTHER_NAMES = {
    "crc-8/smbus": "crc-8",
    "crc-8/i-432-1": "crc-8/itu",
    "crc-8/maxim-dow": "crc-8/maxim crc-8/dallas dow-crc",
    "crc-8/tech-3250": "crc-8/aes crc-8/ebu",
    "crc-16/arc": "arc crc-16 crc-16/lha crc-ibm",
    "crc-16/dect-r": "r-crc-16",
    "crc-16/dect-x": "x-crc-16",
    "crc-16/genibus": "crc-16/darc crc-16/epc crc-16/epc-c1g2 crc-16/i-code",
    "crc-16/ibm-3740": "crc-16/autosar crc-16/ccitt-false",
    "crc-16/ibm-sdlc": "crc-16/iso-hdlc crc-16/iso-iec-14443-3-b crc-16/x-25 crc-b x-25",
    "crc-16/iso-iec-14443-3-a": "crc-a",
    "crc-16/kermit": "crc-16/bluetooth crc-16/ccitt crc-16/ccitt-true crc-16/v-41-lsb crc-ccitt kermit",
    "crc-16/maxim-dow": "crc-16/maxim",
    "crc-16/modbus": "modbus",
    "crc-16/profibus": "crc-16/iec-61158-2",
    "crc-16/spi-fujitsu": "crc-16/aug-ccitt",
    "crc-16/umts": "crc-16/buypass crc-16/verifone",
    "crc-16/xmodem": "crc-16/acorn crc-16/lte crc-16/v-41-msb xmodem zmodem",
    "crc-24/openpgp": "crc-24",
    "crc-32/aixm": "crc-32q",
    "crc-32/base91-d": "crc-32d",
    "crc-32/bzip2": "crc-32/aal5 crc-32/dect-b b-crc-32",
    "crc-32/cksum": "cksum crc-32/posix",
    "crc-32/iscsi": "crc-32/base91-c crc-32/castagnoli crc-32/interlaken crc-32/nvme crc-32c",
    "crc-32/iso-hdlc": "crc-32 crc-32/adccp crc-32/v-42 crc-32/xz pkzip",
    "crc-32/jamcrc": "jamcrc",
    "crc-32/xfer": "xfer",
    "crc-64/ecma-182": "crc-64",
    "crc-64/xz": "crc-64/go-ecma",
}


def _letters(name: str) -> str:
    """People write `CRC16_MODBUS` for `crc-16/modbus`."""
    return re.sub(r"[-_/ .]", "", name.lower())


NAMES = *_NAMED, *_NOT_IN_FASTCRC
_SPELLINGS = {name: name for name in NAMES} | {
    other: name for name, others in _OTHER_NAMES.items() for other in others.split()
}
_BY_LETTERS = {_letters(spelling): name for spelling, name in _SPELLINGS.items()}
_PARAMETERS = "width", "poly", "init", "reflect", "xorout"


def _reversed(value: int, width: int) -> int:
    return int(f"{value:0{width}b}"[::-1], 2)


def crc_table(width: int, poly: int) -> list[int]:
    """What each byte does to a CRC register that shifts to the right."""
    table, poly = list(range(256)), _reversed(poly, width)
    for _ in range(8):
        table = [value >> 1 ^ (poly if value & 1 else 0) for value in table]
    return table


_MIRRORED = bytes(_reversed(byte, 8) for byte in range(256))


@cache
def _crc(width: int, poly: int, init: int, reflect: bool, xorout: int) -> Function:
    # A CRC that is not reflected is the mirror image of one that is, so one loop serves both at any width.
    table, first = crc_table(width, poly), _reversed(init, width)

    def function(data: bytes) -> int:
        register = first
        for byte in data if reflect else data.translate(_MIRRORED):
            register = register >> 8 ^ table[(register ^ byte) & 0xFF]
        return (register if reflect else _reversed(register, width)) ^ xorout

    return function


def _by_parameters(table: Mapping[str, object], byte_order: ByteOrder) -> Checksum:
    if missing := [key for key in _PARAMETERS if key not in table]:
        raise UsageError(f"checksum.{missing[0]}: missing; give a name, or all of {', '.join(_PARAMETERS)}")
    width = options.integer("checksum.width", table["width"], 1, 64)
    poly, init, xorout = (
        options.integer(f"checksum.{key}", table[key], 0, 2**width - 1) for key in ("poly", "init", "xorout")
    )
    if not poly & 1:
        raise UsageError(
            f"checksum.poly: {poly:#x} is even; if the code shifts right, it is {_reversed(poly, width):#x} "
            "with reflect = true"
        )
    function = _crc(width, poly, init, options.flag("checksum.reflect", table["reflect"]), xorout)
    return Checksum(f"crc-{width} with the polynomial {poly:#x}", (width + 7) // 8, function, byte_order)


def _by_name(spelling: object, byte_order: ByteOrder) -> Checksum:
    if not isinstance(spelling, str):
        raise options.wrong("checksum", 'a name such as "crc-16/xmodem", or a table', spelling)
    name = _BY_LETTERS.get(_letters(spelling))
    if name is None:
        raise UsageError(
            f"checksum: {spelling!r} is unknown. Any CRC can be given by {', '.join(_PARAMETERS)}. "
            f"As for names, {options.suggestion(spelling.lower(), _SPELLINGS)}"
        )
    if parameters := _NOT_IN_FASTCRC.get(name):
        return Checksum(name, parameters[0] // 8, _crc(*parameters), byte_order)
    return Checksum(name, *_NAMED[name], byte_order)


def checksum(value: object, byte_order: str = "big") -> Checksum:
    """The checksum that a description's `checksum` stands for.

    Args:
        value: None or "none", a name, a `Checksum`, or a table. A table has `name`, or else `width`,
            `poly`, `init`, `reflect` and `xorout`; it may have `byte_order`, and `text = "decimal"`.
        byte_order: "big" or "little", for a checksum that has no order of its own.

    Raises:
        UsageError: It names the key that is wrong.
    """
    order = options.order("byte_order", byte_order)
    if value is None or value == "none":
        return NO_CHECKSUM
    if isinstance(value, Checksum):
        return value
    if not isinstance(value, Mapping):
        return _by_name(value, order)
    options.known_keys(value, ("name", "byte_order", "text", *_PARAMETERS), "checksum.")
    order = options.order("checksum.byte_order", value.get("byte_order", order))
    if (text := value.get("text", "hex")) not in ("hex", "decimal"):
        raise options.wrong("checksum.text", '"hex" or "decimal"', text)
    if "name" in value and (surplus := [key for key in _PARAMETERS if key in value]):
        raise UsageError(f"checksum.{surplus[0]}: a checksum has a name or parameters, not both")
    found = _by_name(value["name"], order) if "name" in value else _by_parameters(value, order)
    return replace(found, is_decimal=text == "decimal")
