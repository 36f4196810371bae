from typing import NamedTuple

import pytest

from tests.emulator.models.registers import FREE_RAM

BYTE = 10 / 115_200
COUNT, PERIPHERAL, MEMORY = 4, 8, 12
SOURCE, TARGET = FREE_RAM, FREE_RAM + 0x100


class Unit(NamedTuple):
    """One stream or channel, and the bits of its kind."""

    board: str
    start: int
    status: int
    clear: int
    interrupt: int
    complete: int
    half: int
    failed: int
    on_complete: int
    copy: int
    to_peripheral: int
    circular: int
    increments: int  # of memory; that of the peripheral's address is the bit below
    usart: tuple[int, int, int]  # its data register, its CR3, and its CR1


STREAM = Unit(
    *("stm32f4", 0x40026488, 0x40026404, 0x4002640C, 68),
    *(1 << 11, 1 << 10, 1 << 9, 1 << 4, 1 << 7, 1 << 6, 1 << 8, 1 << 10),
    (0x40004404, 0x40004414, 0x4000440C),
)
CHANNEL = Unit(
    *("stm32g0", 0x4002001C, 0x40020000, 0x40020004, 10),
    *(1 << 5, 1 << 6, 1 << 7, 1 << 1, 1 << 14, 1 << 4, 1 << 5, 1 << 7),
    (0x40004428, 0x40004408, 0x40004400),
)


@pytest.fixture(params=[STREAM, CHANNEL], ids=["stream", "channel"])
def unit(request):
    return request.param


def start(chip, unit, peripheral, memory, count, mode):
    chip[unit.start + COUNT], chip[unit.start + PERIPHERAL], chip[unit.start + MEMORY] = (
        count,
        peripheral,
        memory,
    )
    chip[unit.start] = mode | unit.increments | 1


def flags(chip, unit):
    return chip[unit.status] & (unit.complete | unit.half | unit.failed)


def test_a_copy_in_memory_ends_with_its_flags_and_its_interrupt(chip, unit):
    chip = chip(unit.board)
    chip.emulator.write(SOURCE, b"abcdefgh")
    chip.enable(unit.interrupt)
    start(chip, unit, SOURCE, TARGET, 6, unit.copy | unit.increments >> 1 | unit.on_complete)
    assert chip.emulator.read(TARGET, 8) == b"abcdef\0\0"
    assert (flags(chip, unit), chip[unit.start + COUNT]) == (unit.complete | unit.half, 0)
    assert chip.taken(unit.interrupt) == 1
    chip[unit.clear] = unit.complete
    assert flags(chip, unit) == unit.half


def test_a_channel_widens_each_item(chip):
    chip = chip("stm32g0")
    chip.emulator.write(SOURCE, b"ab")
    start(chip, CHANNEL, SOURCE, TARGET, 2, CHANNEL.copy | 1 << 6 | 1 << 10)
    assert chip.emulator.read(TARGET, 4) == b"a\0b\0"


def test_an_address_with_nothing_there_is_an_error_that_stops_it(chip, unit):
    chip = chip(unit.board)
    start(chip, unit, 0x30000000, TARGET, 4, unit.copy)
    assert (flags(chip, unit), chip[unit.start] & 1, chip[unit.start + COUNT]) == (unit.failed, 0, 4)


def test_a_uart_is_served_at_its_own_pace_and_in_a_circle(chip, unit):
    chip, (data, cr3, cr1) = chip(unit.board), unit.usart
    chip[cr1] = 0x2009
    start(chip, unit, data, SOURCE, 10, unit.to_peripheral | unit.circular)
    assert chip[unit.start + COUNT] == 10  # it has not asked yet
    chip[cr3] = 0x80
    seen = []
    for bytes_sent in (0.5, 3, 6):
        chip.advance(bytes_sent * BYTE)
        seen.append((chip[unit.start + COUNT], flags(chip, unit)))
    assert seen == [(8, 0), (5, unit.half), (9, unit.half | unit.complete)]


def test_a_stream_that_is_switched_off_is_complete(chip):
    chip = chip("stm32f4")
    start(chip, STREAM, STREAM.usart[0], TARGET, 4, 0)
    chip[STREAM.start] = 0
    assert flags(chip, STREAM) == STREAM.complete
