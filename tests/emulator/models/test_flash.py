import struct
from typing import NamedTuple

import pytest

from testbench import LinkClosed
from tests.emulator.probes import ask

FLASH, BLANK, PROGRAM, ERASE = 0x08000000, 0xFFFFFFFF, 1, 2


class Controller(NamedTuple):
    part: str
    key: int
    status: int
    control: int
    busy: int
    lock: int
    start: int
    width: int  # of a store
    program: int


F1 = Controller("stm32f103rb", 0x40022004, 0x4002200C, 0x40022010, 1, 1 << 7, 1 << 6, 2, PROGRAM)
F4 = Controller("stm32f429zi", 0x40023C04, 0x40023C0C, 0x40023C10, 1 << 16, 1 << 31, 1 << 16, 4, 0x201)
G0 = Controller("stm32g071rb", 0x40022008, 0x40022010, 0x40022014, 1 << 16, 1 << 31, 1 << 16, 4, PROGRAM)
L4 = G0._replace(part="stm32l476rg")


def unlock(chip, controller):
    chip[controller.key] = 0x45670123
    chip[controller.key] = 0xCDEF89AB
    return chip


def program(chip, controller, address, data):
    chip[controller.control] = controller.program
    for at in range(0, len(data), controller.width):
        chip.write(address + at, int.from_bytes(data[at : at + controller.width], "little"), controller.width)
    chip.advance(0.001)


@pytest.mark.parametrize("controller", [F1, F4, G0, L4], ids=lambda each: each.part)
def test_it_is_blank_and_locked_until_both_keys_are_given(chip, controller):
    chip = chip(controller.part)
    assert chip[FLASH + 0x8000] == BLANK
    chip[controller.key] = 0xCDEF89AB
    chip[controller.control] = controller.program
    assert chip[controller.control] & (controller.lock | PROGRAM) == controller.lock
    program(unlock(chip, controller), controller, FLASH + 0x8000, b"abcdefgh")
    assert chip.emulator.read(FLASH + 0x8000, 12) == b"abcdefgh\xff\xff\xff\xff"
    chip[controller.control] = controller.lock
    with pytest.raises(LinkClosed, match="write to flash"):
        chip.write(FLASH + 0x8010, 0, controller.width)


@pytest.mark.parametrize(
    ("controller", "selection", "offset", "size", "seconds"),
    [
        (F1, 0, 0x8400, 0x400, 0.022),
        (F4, 2 << 3, 0x8000, 0x4000, 0.256),
        (F4, 4 << 3, 0x10000, 0x10000, 0.576),
        (F4, 6 << 3, 0x40000, 0x20000, 1.002),
        (F4, 17 << 3, 0x104000, 0x4000, 0.256),
        (G0, 17 << 3, 0x8800, 0x800, 0.022),
        (L4, 1 << 11 | 3 << 3, 0x81800, 0x800, 0.022),
    ],
    ids=lambda value: getattr(value, "part", value),
)
def test_an_erase_takes_its_time_and_leaves_the_neighbours(
    chip, controller, selection, offset, size, seconds
):
    chip = unlock(chip(controller.part), controller)
    chip.emulator.write(FLASH + offset - 1, bytes(size + 2))
    if controller is F1:
        chip[F1.control + 4] = FLASH + offset + 5
    chip[controller.control] = ERASE | selection | controller.start
    chip.advance(seconds - 0.002)
    assert chip[controller.status] & controller.busy
    chip.advance(0.004)
    assert not chip[controller.status] & controller.busy
    assert chip.emulator.read(FLASH + offset - 1, size + 2) == b"\0" + b"\xff" * size + b"\0"


def test_the_f4_only_clears_bits(chip):
    chip = unlock(chip(F4.part), F4)
    program(chip, F4, FLASH + 0x8000, b"\x0f\x0f\xff\x00")
    program(chip, F4, FLASH + 0x8000, b"\x3c\xff\xff\xff")
    assert chip[FLASH + 0x8000] == 0x00FF0F0C


@pytest.mark.parametrize(("controller", "error"), [(F1, 1 << 2), (G0, 1 << 3)], ids=["f1", "g0"])
def test_the_others_refuse_a_second_write_unless_it_is_of_zeros(chip, controller, error):
    chip = unlock(chip(controller.part), controller)
    program(chip, controller, FLASH + 0x8000, b"abcdefgh")
    program(chip, controller, FLASH + 0x8000, b"AAAAAAAA")
    assert (chip.emulator.read(FLASH + 0x8000, 8), chip[controller.status] & error) == (b"abcdefgh", error)
    chip[controller.status] = 0xFF
    program(chip, controller, FLASH + 0x8000, bytes(8))
    assert (chip.emulator.read(FLASH + 0x8000, 8), chip[controller.status] & error) == (bytes(8), 0)


@pytest.mark.parametrize(
    ("controller", "address", "width", "error"),
    [(F4, 0x8000, 1, 1 << 6), (G0, 0x8000, 2, 1 << 6), (G0, 0x8004, 4, 1 << 5)],
)
def test_a_store_of_the_wrong_shape_changes_nothing(chip, controller, address, width, error):
    chip = unlock(chip(controller.part), controller)
    chip[controller.control] = controller.program
    chip.write(FLASH + address, 0, width)
    assert (chip[FLASH + address], chip[controller.status]) == (BLANK, error)


def test_code_that_was_programmed_runs_and_so_does_what_replaces_it(chip):
    chip = unlock(chip(G0.part), G0)
    for result in (5, 9):
        chip[G0.control] = ERASE | 16 << 3 | G0.start
        chip.advance(0.03)
        program(chip, G0, FLASH + 0x8000, struct.pack("<4H", 0x2000 | result, 0x4770, 0, 0))  # movs r0; bx lr
        assert ask(chip.link, struct.pack("<cBI", b"c", 0, FLASH + 0x8001))[0] == result


def test_option_bytes_that_were_saved_survive_a_reset(chip):
    chip, options = chip(F4.part), 0x40023C14
    chip[F4.key + 4] = 0x08192A3B
    chip[F4.key + 4] = 0x4C5D6E7F
    chip[options] = chip[options] & ~0xC | 2
    chip.link.reset()
    assert chip[options] & 0xF == 1


def test_flash_is_seen_at_0_where_a_read_is_a_warning_and_a_write_a_fault(chip):
    chip = chip(F4.part)
    assert (chip[0x8000], chip.link.warnings()) == (BLANK, ())
    assert chip[4] == chip[FLASH + 4]
    [warning] = chip.link.warnings()
    assert warning.startswith("a read through a null pointer, at 0x4, got a word of flash in reset_handler")
    with pytest.raises(LinkClosed, match="write to 0x00000004"):
        chip[4] = 0
