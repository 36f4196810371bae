"""Both watchdogs, and the flags that say which has reset the chip."""

import pytest

KEY, PRESCALER, RELOAD, WINDOW = 0x40003000, 0x40003004, 0x40003008, 0x40003010
WWDG_CONTROL, WWDG_CONFIGURATION, WWDG_STATUS = 0x40002C00, 0x40002C04, 0x40002C08
CSR, AIRCR, REMOVE_FLAGS = 0x40021060, 0xE000ED0C, 1 << 23
PIN, POWER, SOFTWARE, INDEPENDENT, WINDOWED = (1 << bit for bit in range(26, 31))
STEP = 4096 / 64e6  # of the window watchdog


@pytest.fixture
def g0(chip):
    g0 = chip("stm32g0")
    assert g0[CSR] == PIN | POWER
    g0[CSR] = REMOVE_FLAGS
    return g0


def start_independent(chip):
    """For 0.1 s."""
    chip[KEY] = 0xCCCC
    chip[KEY] = 0x5555
    chip[PRESCALER], chip[RELOAD] = 3, 99
    chip[KEY] = 0xAAAA


def test_a_software_reset_sets_its_flag(g0):
    g0[AIRCR] = 0x05FA0004
    assert (g0[CSR], g0.link.take_restart().kind) == (PIN | SOFTWARE, "restart")


def test_the_independent_one_bites_once_it_is_no_longer_fed(g0):
    start_independent(g0)
    for _ in range(5):
        g0.advance(0.095)
        g0[KEY] = 0xAAAA
    assert g0.link.take_restart() is None
    g0.advance(0.105)
    assert g0.link.take_restart().summary == "watchdog: IWDG was not fed for 0.1 s"
    assert (g0[CSR], g0[RELOAD]) == (PIN | INDEPENDENT, 0xFFF)


def test_its_registers_are_locked_without_the_key(g0):
    g0[RELOAD] = 5
    assert g0[RELOAD] == 0xFFF


def test_its_window_forbids_an_early_feed(g0):
    start_independent(g0)
    g0[KEY] = 0x5555
    g0[WINDOW] = 49
    g0.advance(0.06)
    g0[KEY] = 0xAAAA
    assert g0.link.take_restart() is None
    g0.advance(0.04)
    g0[KEY] = 0xAAAA
    assert "before its window opened" in g0.link.take_restart().summary


def test_the_window_watchdog_warns_one_step_before_it_bites(g0):
    g0[WWDG_CONFIGURATION] = 1 << 9 | 0x7F
    g0.enable(0)
    g0[WWDG_CONTROL] = 0x80 | 0x50
    g0.advance(10.2 * STEP)
    assert (g0[WWDG_CONTROL], g0.taken(0)) == (0x80 | 0x46, 0)
    g0.advance(6 * STEP)
    assert (g0[WWDG_STATUS], g0.taken(0), g0.link.take_restart()) == (1, 1, None)
    g0.advance(STEP)
    assert (g0.link.take_restart().kind, g0[CSR]) == ("watchdog", PIN | WINDOWED)


@pytest.mark.parametrize(("steps", "bites"), [(10, True), (20, False)])
def test_the_window_watchdog_may_be_fed_only_below_its_window(g0, steps, bites):
    g0[WWDG_CONFIGURATION] = 0x70
    g0[WWDG_CONTROL] = 0xFF
    g0.advance(steps * STEP)
    g0[WWDG_CONTROL] = 0xFF
    assert bool(g0.link.take_restart()) == bites
