"""Nordic's clocks, timers, RTC, PPI and watchdog, and the causes of reset."""

import pytest

from tests.emulator.models.nordic import AIRCR, INTENCLR, INTENSET, PPI, RESTART, SHORTS, connect, start

CLOCK, TIMER, COUNTER, RTC, WDT, EGU = 0x40000000, 0x40008000, 0x40009000, 0x40011000, 0x40010000, 0x40014000
START, STOP, COUNT, CAPTURE, COMPARE, MODE, BITMODE, PRESCALER, CC = (
    0,
    4,
    8,
    0x40,
    0x140,
    0x504,
    0x508,
    0x510,
    0x540,
)
RESETREAS, GPREGRET, RELOAD = CLOCK + 0x400, CLOCK + 0x51C, 0x6E524635


@pytest.fixture
def nrf(chip, tmp_path):
    return start(chip, tmp_path, "nrf52")


def count(nrf, timer):
    nrf[timer + CAPTURE + 12] = 1
    return nrf[timer + CC + 12]


def count_events(nrf, event):
    nrf[COUNTER + MODE], nrf[COUNTER + START] = 1, 1
    connect(nrf, 0, event, COUNTER + COUNT)


def test_an_oscillator_starts_and_its_event_interrupts_once_that_is_enabled(nrf):
    nrf.enable(0)
    nrf[CLOCK + 0x518], nrf[CLOCK + 8] = 1, 1
    assert (nrf[CLOCK + 0x414], nrf[CLOCK + 0x418], nrf[CLOCK + 0x104]) == (1, 0, 0)
    nrf.advance(0.001)
    assert (nrf[CLOCK + 0x418], nrf[CLOCK + 0x104], nrf.taken(0)) == (0x10001, 1, 0)
    nrf[CLOCK + INTENSET] = 2
    nrf[CLOCK + 0xC] = 1
    assert (nrf[CLOCK + 0x418], nrf.taken(0)) == (0, 1)


@pytest.mark.parametrize(
    ("board", "timer", "prescaler", "expected"),
    [("nrf52", COUNTER, 4, 100_000), ("nrf52", TIMER, 9, 3125), ("nrf51", COUNTER, 4, 100_000 - 0x10000)],
)
def test_a_timer_counts_at_its_rate_and_width_until_it_is_stopped(
    chip, tmp_path, board, timer, prescaler, expected
):
    nrf = start(chip, tmp_path, board)
    nrf[timer + BITMODE], nrf[timer + PRESCALER], nrf[timer + START] = 3, prescaler, 1
    nrf.advance(0.1)
    nrf[timer + STOP] = 1
    nrf.advance(0.1)
    assert count(nrf, timer) == pytest.approx(expected, rel=0.02)


def test_a_timer_that_clears_itself_does_not_drift(nrf):
    count_events(nrf, TIMER + COMPARE)
    nrf[TIMER + PRESCALER], nrf[TIMER + CC], nrf[TIMER + SHORTS], nrf[TIMER + START] = 0, 1600, 1, 1
    nrf.advance(1)
    assert count(nrf, COUNTER) == pytest.approx(10_000, abs=2)


def test_a_timer_can_stop_itself_and_interrupt(nrf):
    nrf.enable(8)
    nrf[TIMER + CC + 4], nrf[TIMER + SHORTS], nrf[TIMER + INTENSET], nrf[TIMER + START] = (
        5000,
        0x200,
        1 << 17,
        1,
    )
    nrf.advance(0.004)
    assert nrf.taken(8) == 0
    nrf.advance(0.004)
    assert (nrf.taken(8), nrf[TIMER + COMPARE], count(nrf, TIMER)) == (1, 0, 5000)


def test_the_rtc_compares_only_where_that_is_enabled_and_keeps_its_prescaler(nrf):
    nrf.enable(17)
    nrf[RTC + 0x508], nrf[RTC + CC], nrf[RTC + CC + 4], nrf[RTC + INTENSET] = 31, 100, 50, 1 << 16
    nrf[RTC + START], nrf[RTC + 0x508] = 1, 0
    nrf.advance(99.1 / 1024)
    assert (nrf[RTC + 0x504], nrf.taken(17)) == (99, 0)
    nrf.advance(1 / 1024)
    assert (nrf[RTC + COMPARE], nrf[RTC + COMPARE + 4], nrf.taken(17)) == (1, 0, 1)


def test_the_rtc_overflows_and_reaches_the_ppi_only_through_evten(nrf):
    count_events(nrf, RTC + 0x104)
    seen = []
    for enable in INTENSET, 0x344:
        nrf[RTC + INTENCLR], nrf[RTC + 0x104] = 2, 0
        nrf[RTC + enable], nrf[RTC + 0xC], nrf[RTC + START] = 2, 1, 1
        nrf.advance(0.001)
        seen.append((nrf[RTC + 0x104], count(nrf, COUNTER)))
    assert seen == [(1, 0), (1, 1)]
    assert nrf[RTC + 0x504] < 32


def test_a_channel_forks_and_can_switch_its_own_group_off(nrf):
    count_events(nrf, EGU + 0x104)
    nrf[PPI + 0x910], nrf[PPI + 0x808] = PPI + 0x14, 1  # the fork is DIS of group 2
    nrf.write(EGU + 4, 1, times=3)
    assert (count(nrf, COUNTER), nrf[PPI + 0x500]) == (1, 0)
    nrf[PPI + 0x10], nrf[EGU + 4] = 1, 1
    assert count(nrf, COUNTER) == 2


def start_watchdog(nrf, requests=1, config=1):
    """For 0.125 s."""
    nrf[WDT + 0x504], nrf[WDT + 0x508], nrf[WDT + 0x50C], nrf[WDT + START] = 4095, requests, config, 1


def test_the_watchdog_needs_all_its_requests_and_cannot_be_changed(nrf):
    start_watchdog(nrf, requests=0b101)
    nrf[WDT + 0x504], nrf[GPREGRET] = 0xFFFFFFFF, 7
    for _ in range(3):
        nrf.advance(0.12)
        nrf[WDT + 0x600] = nrf[WDT + 0x608] = RELOAD
    nrf.advance(0.06)
    nrf[WDT + 0x600], nrf[WDT + 0x608] = RELOAD, 1
    assert (nrf[WDT + 0x404], nrf.link.take_restart()) == (0b100, None)
    nrf.advance(0.07)
    assert nrf.link.take_restart().summary == "watchdog: WDT was not fed for 0.125 s"
    assert (nrf[RESETREAS], nrf[WDT + 0x400], nrf[GPREGRET]) == (2, 0, 0)


def test_a_software_reset_keeps_the_watchdog_and_the_retained_byte(nrf):
    assert nrf[RESETREAS] == 0
    start_watchdog(nrf)
    nrf[GPREGRET], nrf[AIRCR] = 0xB1, RESTART
    assert (nrf[RESETREAS], nrf[GPREGRET], nrf[WDT + 0x400]) == (4, 0xB1, 1)
    nrf.advance(0.13)
    assert nrf[RESETREAS] == 6
    nrf[RESETREAS] = 4
    assert nrf[RESETREAS] == 2


def test_a_watchdog_that_pauses_in_sleep_never_bites(nrf):
    start_watchdog(nrf, config=0)
    nrf.advance(1)
    assert (nrf[WDT + 0x400], nrf.link.take_restart()) == (1, None)
