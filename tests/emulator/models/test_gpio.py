"""ST's ports of pins, and the interrupts on their edges."""

import pytest

F4_PORT_C, F1_PORT_C = 0x40020800, 0x40011000
MODER, OTYPER, PUPDR, IDR, ODR, BSRR = (F4_PORT_C + offset for offset in (0, 4, 0xC, 0x10, 0x14, 0x18))


def test_an_input_follows_its_pull_unless_it_is_driven(chip):
    f4 = chip("stm32f4")
    f4[PUPDR] = 0b10_01_00
    assert f4[IDR] == 0b010
    for pin, level in (("PC0", True), ("PC1", False), ("PC2", True)):
        f4.emulator.drive_pin(pin, level)
    assert f4[IDR] == 0b101
    f4.emulator.drive_pin("PC2", None)
    assert f4[IDR] == 0b001
    f4[MODER] = 0b11  # analog
    assert f4[IDR] == 0


def test_an_output_reads_back_and_setting_wins_over_resetting(chip):
    f4 = chip("stm32f4")
    f4[MODER], f4[ODR] = 0b01_01_01, 0b001
    f4[BSRR] = 0b011 << 16 | 0b110
    assert (f4[ODR], f4[IDR], f4[BSRR]) == (0b110, 0b110, 0)
    f4.write(BSRR + 2, 0b100, size=2)
    assert [f4.emulator.read_pin(f"PC{pin}") for pin in range(3)] == [False, True, False]


@pytest.mark.parametrize(("open_drain", "level"), [(0, 1), (1, 0)])
def test_only_an_open_drain_can_be_pulled_low_from_outside(chip, open_drain, level):
    f4 = chip("stm32f4")
    f4[MODER], f4[OTYPER], f4[ODR] = 1, open_drain, 1
    assert f4[IDR] == 1
    f4.emulator.drive_pin("PC0", False)
    assert f4[IDR] == level


def test_on_the_f1_the_output_register_chooses_the_pull(chip):
    f1 = chip("stm32f1")
    assert f1[F1_PORT_C + 4] == 0x44444444
    f1[F1_PORT_C + 4] = 0x44444288  # 8 and 9 are pulled, and 10 is an output
    f1[F1_PORT_C + 0x10] = 0b1101 << 8
    assert f1[F1_PORT_C + 8] == 0b0101 << 8
    f1[F1_PORT_C + 0x14] = 1 << 8
    assert f1[F1_PORT_C + 8] == 0b0100 << 8


@pytest.mark.parametrize(
    ("board", "interrupt", "setup", "pending"),
    [
        ("stm32f1", 40, {0x40010014: 0x20, 0x4001040C: 1 << 13, 0x40010400: 1 << 13}, 0x40010414),
        ("stm32f4", 40, {0x40013814: 0x20, 0x40013C0C: 1 << 13, 0x40013C00: 1 << 13}, 0x40013C14),
        (
            "stm32g0",
            7,
            {0x50000800: 0, 0x4002186C: 0x200, 0x40021804: 1 << 13, 0x40021880: 1 << 13},
            0x40021810,
        ),
    ],
)
def test_only_the_chosen_edge_of_the_chosen_port_interrupts(chip, board, interrupt, setup, pending):
    part = chip(board)
    for address, value in setup.items():
        part[address] = value
    part.enable(interrupt)
    for pin, level in (("PB13", True), ("PB13", False), ("PC13", True)):
        part.emulator.drive_pin(pin, level)
    assert (part[pending], part.taken(interrupt)) == (0, 0)
    part.emulator.drive_pin("PC13", False)
    assert (part[pending], part.taken(interrupt)) == (1 << 13, 1)
    part[pending] = 1 << 13
    assert part[pending] == 0
