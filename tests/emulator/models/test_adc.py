"""ST's ADCs."""

import struct

import pytest

from tests.emulator.models.registers import FREE_RAM

F1, F1_SECOND, F4, G0, L4 = 0x40012400, 0x40012800, 0x40012000, 0x40012400, 0x50040000
SR, CR1, CR2, SQR1, SQR3, JSQR, JDR1, DR = 0, 4, 8, 0x2C, 0x34, 0x38, 0x3C, 0x4C
ISR, IER, CR, CFGR, CFGR2, CHSELR, ISR_DR = 0, 4, 8, 0xC, 0x10, 0x28, 0x40
ENOUGH = 0.0001  # seconds for a conversion, and too few for a repetition


def results(part, data, count):
    """As a driver that polls gets them."""
    found = []
    for _ in range(count):
        part.advance(ENOUGH)
        found.append(part[data])
    return found


def number_channels(part):
    part[FREE_RAM] = 0  # so that it does not boot anew
    for channel in range(1, 6):
        part.emulator.set_adc(channel, 100 * channel)


def test_the_f1_calibrates_and_starts_when_switched_on_again(chip):
    f1 = chip("stm32f1")
    f1[F1 + CR2] = 1
    f1[F1 + CR2] = 0b1101
    f1.advance(ENOUGH)
    assert (f1[F1 + CR2], f1[F1 + SR]) == (1, 0)
    f1[F1 + CR2] = 1
    f1.advance(ENOUGH)
    assert (f1[F1 + SR], f1[F1 + DR], f1[F1 + SR]) == (0x12, 2048, 0x10)


@pytest.mark.parametrize(
    ("cr1", "cr2", "result"),
    [(0, 0, 0xABC), (0, 1 << 11, 0xABC0), (1 << 24, 0, 0x2AF), (3 << 24, 1 << 11, 0xA8)],
)
def test_a_result_has_its_resolution_and_alignment_and_interrupts(chip, cr1, cr2, result):
    f4 = chip("stm32f4")
    f4.emulator.set_adc(0, 0xABC)
    f4.enable(18)
    f4[F4 + CR1], f4[F4 + CR2] = cr1 | 0x20, cr2 | 1 | 1 << 30
    f4.advance(ENOUGH)
    assert (f4.taken(18), f4[F4 + DR]) == (1, result)


def test_a_short_injected_sequence_takes_the_last_places_and_its_offset(chip):
    f4 = chip("stm32f4")
    number_channels(f4)
    f4[F4 + CR1], f4[F4 + JSQR], f4[F4 + 0x14] = 0x100, 1 << 20 | 5 << 15 | 2 << 10, 201
    f4[F4 + CR2] = 1 | 1 << 22
    f4.advance(ENOUGH)
    assert (f4[F4 + SR], f4[F4 + JDR1], f4[F4 + JDR1 + 4]) == (0xC, 0xFFFF, 500)


def test_discontinuous_mode_takes_the_next_rank_at_each_start(chip):
    f4 = chip("stm32f4")
    number_channels(f4)
    f4[F4 + CR1], f4[F4 + SQR1], f4[F4 + SQR3] = 0x900, 1 << 20, 4 << 5 | 2
    found = []
    for _ in range(3):
        f4[F4 + CR2] = 1 | 1 << 30
        found += results(f4, F4 + DR, 1)
    assert found == [200, 400, 200]


def test_continuous_conversion_is_paced_and_follows_its_input(chip):
    f4 = chip("stm32f4")
    f4[F4 + CR2] = 3 | 1 << 30
    f4.advance(0.01)
    f4.emulator.set_adc(0, 7)
    f4.advance(0.001)
    assert f4[F4 + DR] == 7
    f4.advance(ENOUGH)
    assert not f4[F4 + SR] & 2
    f4.advance(0.0005)
    assert f4[F4 + SR] & 2


def test_two_triggered_adcs_of_the_f1_fill_a_buffer_by_dma(chip):
    f1 = chip("stm32f1")
    number_channels(f1)
    f1[0x4002000C], f1[0x40020010], f1[0x40020014], f1[0x40020008] = 2, F1 + DR, FREE_RAM, 0xAA1
    for adc, sequence in ((F1, 2 << 5 | 1), (F1_SECOND, 4 << 5 | 3)):
        f1[adc + CR1], f1[adc + SQR1], f1[adc + SQR3] = 0x100, 1 << 20, sequence
    f1[F1 + CR1], f1[F1_SECOND + CR2], f1[F1 + CR2] = 6 << 16 | 0x100, 0x1E0001, 0x180101
    f1.advance(0.002)
    assert struct.unpack("<4H", f1.emulator.read(FREE_RAM, 8)) == (100, 300, 200, 400)


@pytest.mark.parametrize(
    ("cfgr", "selection", "expected"),
    [(0, 0b101010, [100, 300, 500]), (4, 0b101010, [500, 300, 100]), (1 << 21, 0xF424, [400, 200, 400])],
)
def test_the_g0_converts_its_selection_in_order(chip, cfgr, selection, expected):
    g0 = chip("stm32g0")
    number_channels(g0)
    g0[G0 + CR] = 1 << 31
    g0[G0 + CR], g0[G0 + CFGR], g0[G0 + CHSELR] = 1, cfgr, selection
    assert (g0[G0 + CR], g0[G0 + ISR]) == (1, 0x2801)
    g0[G0 + ISR], g0[G0 + CR] = 0x2801, 4
    assert results(g0, G0 + ISR_DR, 3) == expected
    assert (g0[G0 + CR], g0[G0 + ISR]) == (1, 0xA)
    g0[G0 + CR] = 2
    assert g0[G0 + CR] == 0


@pytest.mark.parametrize(
    ("board", "adc", "jsqr"),
    [("stm32f3", 0x50000000, 5 << 8), ("stm32l4", L4, 5 << 8), ("stm32g4", 0x50000000, 5 << 9)],
)
def test_ranks_and_an_injected_channel(chip, board, adc, jsqr):
    part = chip(board)
    number_channels(part)
    part.enable(18)
    part[adc + CR], part[adc + IER], part[adc + 0x4C] = 1, 0x40, jsqr
    part[adc + 0x30], part[adc + 0x34] = 1 << 24 | 2 << 18 | 3 << 12 | 4 << 6 | 4, 5
    part[adc + CR] = 0xC
    assert results(part, adc + ISR_DR, 5) == [400, 300, 200, 100, 500]
    assert (part[adc + 0x80], part.taken(18)) == (500, 1)


def test_oversampling_sums_and_shifts(chip):
    l4 = chip("stm32l4")
    number_channels(l4)
    l4[L4 + CR], l4[L4 + CFGR2], l4[L4 + 0x30] = 1, 1 << 5 | 3 << 2 | 1, 1 << 6
    l4[L4 + CR] = 4
    assert results(l4, L4 + ISR_DR, 1) == [100 * 16 // 2]


@pytest.mark.parametrize(
    ("board", "channels", "words", "volts", "second_point"),
    [
        ("stm32f0", (16, 17), (0x1FFFF7BA, 0x1FFFF7B8, 0x1FFFF7C2), 3.3, 110),
        ("stm32g0", (12, 13), (0x1FFF75AA, 0x1FFF75A8, 0x1FFF75CA), 3.0, 130),
    ],
)
def test_the_calibration_words_give_the_supply_and_a_room(chip, board, channels, words, volts, second_point):
    part = chip(board)
    part[G0 + CR], part[G0 + CHSELR] = 1, sum(1 << channel for channel in channels)
    part[G0 + CR] = 4
    temperature, reference = results(part, G0 + ISR_DR, 2)
    calibrated, cold, hot = (part.read(address, 2) for address in words)
    supply = volts * calibrated / reference
    degrees = 30 + (temperature * supply / volts - cold) * (second_point - 30) / (hot - cold)
    assert (supply, degrees) == (pytest.approx(3.3, abs=0.01), pytest.approx(25, abs=1))
