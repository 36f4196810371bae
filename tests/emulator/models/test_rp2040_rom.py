"""The functions of the RP2040's ROM, called by firmware, beside Python's arithmetic."""

import math
import operator
import random
import struct
from fractions import Fraction

import pytest

from testbench import Emulator
from testbench.emulator.link import EmulatorLink
from testbench.errors import LinkClosed, Unsupported
from tests.emulator.probes import ask
from tests.emulator.rp2040 import firmware

RAM, FLASH, WORD = 0x20010000, 0x10000000, 0xFFFFFFFF
CASES = 200
SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -(2.0**63), 2.0**64)


class Rom:
    def __init__(self, link):
        self.link, self.emulator = link, Emulator(link)

    def number(self, address, size):
        return int.from_bytes(self.emulator.read(address, size), "little")

    def call_each(self, function, arguments):
        """Each argument and each result is the 16 bytes of r0 to r3."""
        answer = ask(self.link, b"".join(struct.pack("<I16s", function, each) for each in arguments))
        assert len(answer) == 16 * len(arguments)
        return [answer[at : at + 16] for at in range(0, len(answer), 16)]

    def call(self, function, *words):
        return struct.unpack("<4I", self.call_each(function, [struct.pack(f"<{len(words)}I", *words)])[0])[0]

    def look_up(self, code, table=0x14):
        return self.call(self.number(0x18, 2), self.number(table, 2), int.from_bytes(code, "little"))

    def compute(self, kind, offset, takes, gives, cases):
        """`kind` is struct's letter for the table's numbers. An x in the formats stands for it."""
        function = self.number(self.look_up(b"SF" if kind == "f" else b"SD", 0x16) + offset, 4)
        takes, gives = ("<" + each.replace("x", kind) for each in (takes, gives))
        results = self.call_each(function, [struct.pack(takes, *case) for case in cases])
        return [struct.unpack_from(gives, result) for result in results]


@pytest.fixture
def rom():
    with EmulatorLink(firmware("-DCALLS"), "rp2040") as link:
        yield Rom(link)


@pytest.fixture(params="fd")
def kind(request):
    return request.param


def rounded(kind, exact):
    """To the nearest even in one step, with no denormals."""
    digits, least, most = (24, -126, 128) if kind == "f" else (53, -1022, 1024)
    exact = Fraction(exact)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent += abs(exact) >= Fraction(2) ** exponent
    unit = Fraction(2) ** (exponent - digits)
    value = round(exact / unit) * unit
    if abs(value) >= 2**most:
        return math.inf if value > 0 else -math.inf
    return float(value) if abs(value) >= Fraction(2) ** least else 0.0


def numbers(kind, seed, reach):
    draw = random.Random(seed)
    return [rounded(kind, math.ldexp(draw.uniform(-1, 1), draw.randint(-reach, reach))) for _ in range(CASES)]


def test_it_has_version_3_and_tells_the_length_of_its_tables(rom):
    assert rom.emulator.read(0x10, 4) == b"Mu\x01\x03"
    assert rom.number(rom.look_up(b"SF", 0x16) - 2, 1) == rom.number(rom.look_up(b"FZ", 0x16), 1) == 32
    assert rom.look_up(b"??") == 0


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (b"P3", int.bit_count),
        (b"R3", lambda word: int(f"{word:032b}"[::-1], 2)),
        (b"L3", lambda word: 32 - word.bit_length()),
        (b"T3", lambda word: 32 - len(f"{word:032b}".rstrip("0"))),
    ],
)
def test_functions_of_bits(rom, code, expected):
    draw = random.Random(1)
    words = [
        0,
        WORD,
        *(draw.getrandbits(draw.randint(1, 32)) << draw.randrange(32) & WORD for _ in range(CASES)),
    ]
    results = rom.call_each(rom.look_up(code), [struct.pack("<I", word) for word in words])
    assert [struct.unpack_from("<I", result)[0] for result in results] == list(map(expected, words))


@pytest.mark.parametrize(
    ("offset", "operation"), [(0, operator.add), (4, operator.sub), (8, operator.mul), (12, operator.truediv)]
)
def test_arithmetic_is_rounded_exactly(rom, kind, offset, operation):
    reaches = 10, 100 if kind == "f" else 900
    pairs = [
        pair for far in reaches for pair in zip(numbers(kind, 1, far), numbers(kind, 2, far), strict=True)
    ]
    expected = [(rounded(kind, operation(Fraction(a), Fraction(b))),) for a, b in pairs]
    assert rom.compute(kind, offset, "xx", "x", pairs) == expected


@pytest.mark.parametrize(
    ("offset", "function"),
    [
        (0x18, lambda x: math.sqrt(x) if x >= 0 else -math.inf),
        (0x3C, math.cos),
        (0x40, math.sin),
        (0x44, math.tan),
        (0x4C, math.exp),
        (0x50, lambda x: math.log(x) if x > 0 else -math.inf),
    ],
)
def test_scientific_functions(rom, kind, offset, function):
    values = [0.0, *numbers(kind, 3, 6)]
    results = [result for (result,) in rom.compute(kind, offset, "x", "x", [(each,) for each in values])]
    assert results == pytest.approx(list(map(function, values)), rel=2**-23 if kind == "f" else 2**-51, abs=0)


def test_functions_of_two_results_or_two_arguments(rom, kind):
    pairs = [(1.0, 1.0), *zip(numbers(kind, 4, 6), numbers(kind, 5, 6), strict=True)]
    for offset in 0x40, 0x48:
        for (angle, _), result in zip(pairs, rom.compute(kind, offset, "xx", "xx", pairs), strict=True):
            assert result == pytest.approx((math.sin(angle), math.cos(angle)))
    angles = [angle for (angle,) in rom.compute(kind, 0x58, "xx", "x", pairs)]
    assert angles == pytest.approx([math.atan2(*pair) for pair in pairs])
    assert rom.compute(kind, 0x54, "xx", "i", pairs) == [((a > b) - (a < b),) for a, b in pairs]


@pytest.mark.parametrize(("offset", "integer"), [(0x1C, "i"), (0x24, "I"), (0x6C, "q"), (0x74, "Q")])
def test_conversions_to_integers_round_down_and_saturate(rom, kind, offset, integer):
    bits = 8 * struct.calcsize(integer)
    least = -(2 ** (bits - 1)) if integer.islower() else 0
    cases = [(value, index % 21 - 5) for index, value in enumerate([*SPECIAL, *numbers(kind, 6, 70)])]

    def expected(value):
        return (min(max(math.floor(value), least), least + 2**bits - 1),)

    assert rom.compute(kind, offset, "xi", integer, cases) == [expected(value) for value, _ in cases]
    assert rom.compute(kind, offset + 4, "xi", integer, cases) == [expected(x * 2.0**n) for x, n in cases]


@pytest.mark.parametrize(("offset", "integer"), [(0x2C, "i"), (0x34, "I"), (0x5C, "q"), (0x64, "Q")])
def test_conversions_from_integers_round_once(rom, kind, offset, integer):
    draw, size = random.Random(7), struct.calcsize(integer)
    patterns = [draw.randbytes(draw.randint(1, size)).ljust(size, b"\0") for _ in range(CASES)]
    patterns += [bytes(size), b"\xff" * size, (2**60 + 2**36 + 1).to_bytes(8, "little")[:size]]
    cases = [(struct.unpack(f"<{integer}", each)[0], draw.randint(-5, 40)) for each in patterns]
    assert rom.compute(kind, offset, f"{integer}i", "x", cases) == [(rounded(kind, x),) for x, _ in cases]
    fixed = [(rounded(kind, x / Fraction(2) ** n),) for x, n in cases]
    assert rom.compute(kind, offset + 4, f"{integer}i", "x", cases) == fixed


def test_conversions_between_the_widths(rom):
    singles, doubles = ([(each,) for each in numbers(*how)] for how in (("f", 8, 120), ("d", 8, 160)))
    assert rom.compute("f", 0x7C, "f", "d", singles) == singles
    assert rom.compute("d", 0x7C, "d", "f", doubles) == [(rounded("f", value),) for (value,) in doubles]


def test_denormals_are_zero_and_nans_are_infinite(rom, kind):
    denormal = 1e-40 if kind == "f" else 1e-310
    cases = [(denormal, 1e30), (math.nan, -1.0), (0.0, math.inf)]
    assert rom.compute(kind, 8, "xx", "x", cases) == [(0.0,), (-math.inf,), (math.inf,)]


@pytest.mark.parametrize(("copy", "fill", "size"), [(b"MC", b"MS", 7), (b"C4", b"S4", 12), (b"MC", b"MS", 0)])
def test_memcpy_and_memset(rom, copy, fill, size):
    assert rom.call(rom.look_up(fill), RAM, 0x1AB, size) == RAM
    assert rom.call(rom.look_up(copy), RAM + 16, FLASH + 0x100, size) == RAM + 16
    copied = rom.emulator.read(FLASH + 0x100, 16)[:size]
    assert rom.emulator.read(RAM, 32) == struct.pack("16s16s", b"\xab" * size, copied)


@pytest.mark.parametrize(
    ("to", "summary"), [(0x30000000, "write to 0x30000000"), (0, "0x00000000 is read-only")]
)
def test_a_bad_pointer_for_memcpy_is_a_crash_of_its_caller(rom, to, summary):
    with pytest.raises(LinkClosed, match=rf"{summary}\n +in call at"):
        rom.call(rom.look_up(b"MC"), to, RAM, 4)


def test_a_call_through_a_null_pointer_is_a_wild_jump(rom):
    with pytest.raises(LinkClosed, match="wild jump"):
        rom.call(1)


def test_flash_is_programmed_by_pages_and_erased_by_sectors(rom):
    program, place = rom.look_up(b"RP"), 0x100F00
    for byte in 0x3C, 0xF5:
        rom.call(rom.look_up(b"MS"), RAM, byte, 512)
        rom.call(program, place, RAM, 512)
    assert rom.emulator.read(FLASH + place - 1, 514) == b"\xff" + b"\x34" * 512 + b"\xff"
    rom.call(rom.look_up(b"RE"), 0x101000, 4096, 1 << 16, 0xD8)
    rom.call(rom.look_up(b"MC"), RAM, 0x13000000 + place, 512)  # past the cache
    assert rom.emulator.read(RAM, 512) == b"\x34" * 256 + b"\xff" * 256


def test_a_snapshot_holds_what_was_programmed(rom):
    program, blank = rom.look_up(b"RP"), rom.emulator.snapshot()
    rom.call(program, 0x8000, FLASH + 0x100, 256)
    assert rom.emulator.read(FLASH + 0x8000, 256) == rom.emulator.read(FLASH + 0x100, 256)
    rom.emulator.restore(blank)
    assert rom.emulator.read(FLASH + 0x8000, 256) == b"\xff" * 256


def test_what_it_leaves_out_gets_no_verdict(rom):
    with pytest.raises(Unsupported, match="reboots into the USB bootloader"):
        rom.call(rom.look_up(b"UB"))
