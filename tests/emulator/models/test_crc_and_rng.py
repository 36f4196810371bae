"""ST's CRC unit and random number generator."""

import pytest
from crccheck import crc

CRC, RNG = 0x40023000, 0x50060800
DATA = b"123456789\xff\x00\x80"
SIZES = {32: 0, 16: 1, 8: 2, 7: 3}


def test_the_fixed_unit_takes_words_and_ignores_options(chip):
    f4 = chip("stm32f4")
    f4[CRC], f4[CRC + 0x10], f4[CRC + 8] = 1, 0, 0xF9
    for at in range(0, len(DATA), 4):
        f4[CRC] = int.from_bytes(DATA[at : at + 4], "big")
    assert f4[CRC] == crc.Crc32Mpeg2.calc(DATA)


@pytest.mark.parametrize(
    "kind",
    [crc.Crc32, crc.Crc32c, crc.Crc16Modbus, crc.Crc16Xmodem, crc.Crc8Maxim, crc.Crc7Mmc, crc.Crc7Rohc],
)
def test_the_programmable_unit_agrees_with_crccheck(chip, kind):
    g0, reflects = chip("stm32g0"), kind.reflect_input()
    g0[CRC + 0x10], g0[CRC + 0x14] = kind.initvalue(), kind.poly()
    for size, reversal in ((1, 1), (2, 1), (4, 1), (2, 2), (4, 3)):
        g0[CRC + 8] = 1 | SIZES[kind.width()] << 3 | (reversal << 5 | 0x80 if reflects else 0)
        order = "little" if reflects and reversal > 1 else "big"
        for at in range(0, len(DATA), size):
            g0.write(CRC, int.from_bytes(DATA[at : at + size], order), size)
        assert g0[CRC] ^ kind.xor_output() == kind.calc(DATA)


def test_random_numbers_vary_and_are_the_same_for_a_seed(chip):
    def draw(seed):
        f4 = chip(
            "stm32f4", f'RNG = {{ type = "stm32-rng", start = {RNG}, interrupts = [80], seed = {seed} }}'
        )
        f4.enable(80)
        assert f4[RNG + 4] == 0
        f4[RNG] = 0xC
        assert (f4[RNG + 4], f4.taken(80)) == (1, 1)
        return [f4[RNG + 8] for _ in range(64)]

    numbers = draw(0)
    assert draw(0) == numbers
    assert len({*numbers, *draw(1)}) == 128
    assert all(16 < sum(number >> bit & 1 for number in numbers) < 48 for bit in range(32))
