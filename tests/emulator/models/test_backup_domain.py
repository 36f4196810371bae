"""ST's real-time clocks and backup registers."""

import pytest

from testbench.emulator.native import ResetCause

RTC = 0x40002800
TR, DR, ISR, INIT = RTC, RTC + 4, RTC + 0xC, 0x80


def restart(part):
    part.link.machine.reset(ResetCause.SOFTWARE)
    part.link.wake()


@pytest.mark.parametrize(
    ("board", "register", "kept"),
    [
        ("stm32f1", 0x40006C04, 0x5678),
        ("stm32f4", RTC + 0x50, 0x12345678),
        ("stm32g0", 0x4000B100, 0x12345678),
    ],
)
def test_a_backup_register_outlasts_a_reset_and_not_a_loss_of_power(chip, board, register, kept):
    part = chip(board)
    part[register] = 0x12345678
    restart(part)
    assert part[register] == kept
    part.link.machine.renew()
    assert part[register] == 0


@pytest.mark.parametrize(
    ("board", "control", "before", "after"),
    [
        ("stm32f4", {}, (0x235959, 0x246228), (0x000001, 0x248229)),
        ("stm32f4", {}, (0x235959, 0x234228), (0x000001, 0x236301)),
        ("stm32g0", {}, (0x235959, 0x23F231), (0x000001, 0x242101)),
        ("stm32f4", {RTC + 8: 0x40}, (0x115959, 0x242831), (0x520001, 0x242831)),
        ("stm32g0", {RTC + 0x18: 0x40}, (0x515959, 0x242930), (0x120001, 0x245001)),
    ],
)
def test_the_calendar_runs_and_its_running_is_not_stored(chip, board, control, before, after):
    part = chip(board)
    part[ISR] = INIT
    assert part[ISR] & 0x50 == 0x40
    for address, value in {**control, TR: before[0], DR: before[1], ISR: 0}.items():
        part[address] = value
    stored = part.link.machine.stored
    part.advance(2.5)
    assert (part[TR], part[DR], part[ISR] & 0xF0) == (*after, 0x30)
    assert part.link.machine.stored == stored
    restart(part)
    assert (part[TR], part[DR]) == before


def test_the_f1_counts_seconds_and_interrupts(chip):
    f1 = chip("stm32f1")
    f1.enable(3)
    for offset, value in ((4, 0x10), (0xC, 32767), (0x18, 1), (0x1C, 0xFFFF), (4, 0), (0, 1)):
        f1[RTC + offset] = value
    f1.advance(0.9)
    assert (f1[RTC + 4], f1.taken(3)) == (0x28, 0)
    f1.advance(0.2)
    assert (f1.taken(3), f1[RTC + 4], f1[RTC + 0x18], f1[RTC + 0x1C]) == (1, 0x29, 2, 0)
