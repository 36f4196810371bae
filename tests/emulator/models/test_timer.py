import pytest

TIM2, TIM3, TIM1, RCC_CFGR = 0x40000000, 0x40000400, 0x40010000, 0x40023808
CR1, SMCR, DIER, SR, EGR, CCMR1, CNT, PSC, ARR, RCR, CCR1 = (
    0,
    8,
    0xC,
    0x10,
    0x14,
    0x18,
    0x24,
    0x28,
    0x2C,
    0x30,
    0x34,
)
ENABLE, ONE_PULSE, DOWN, CENTRED = 1, 8, 0x10, 0x20


@pytest.fixture
def f4(chip):
    return chip("stm32f4")


def start(chip, timer, mode=0, reload=99):
    """A step each 0.1 ms at 168 MHz."""
    chip[timer + PSC], chip[timer + ARR] = 16_799, reload
    chip[timer + CR1] = mode
    chip[timer + EGR], chip[timer + SR] = 1, 0
    chip[timer + CR1] = mode | ENABLE


def test_the_period_starts_as_wide_as_the_counter(f4):
    assert (f4[TIM3 + ARR], f4[TIM2 + ARR]) == (0xFFFF, 0xFFFFFFFF)


@pytest.mark.parametrize(("prescaler", "count"), [(0, 80), (4, 80), (5, 40), (6, 20)])
def test_it_counts_on_the_clock_of_its_bus(f4, prescaler, count):
    f4[RCC_CFGR] = prescaler << 10
    start(f4, TIM3)
    f4.advance(0.008)
    assert f4[TIM3 + CNT] == count


@pytest.mark.parametrize(("mode", "counts"), [(0, [30, 30]), (DOWN, [69, 69]), (CENTRED, [30, 68])])
def test_the_three_ways_to_count(f4, mode, counts):
    start(f4, TIM3, mode)
    f4.advance(0.003)
    first = (f4[TIM3 + CNT], f4[TIM3 + SR] & 1)
    f4.advance(0.01)
    assert [first, (f4[TIM3 + CNT], f4[TIM3 + SR] & 1)] == [(counts[0], 0), (counts[1], 1)]


def test_a_compare_has_its_own_interrupt_on_an_advanced_timer(f4):
    start(f4, TIM1)
    f4[TIM1 + CCR1 + 4], f4[TIM1 + DIER] = 40, 0b101
    f4.enable(25), f4.enable(27)
    taken = []
    for seconds in (0.0039, 0.0002, 0.006):
        f4.advance(seconds)
        taken.append((f4.taken(27), f4.taken(25)))
    assert taken == [(0, 0), (1, 0), (1, 1)]


def test_a_channel_that_captures_never_matches(f4):
    f4[TIM3 + CCMR1], f4[TIM3 + CCR1], f4[TIM3 + CCR1 + 4] = 1, 5, 5
    start(f4, TIM3)
    f4.advance(0.001)
    assert f4[TIM3 + SR] == 0b100


def test_one_pulse_stops_after_its_repetitions(f4):
    f4[TIM1 + RCR] = 2
    start(f4, TIM1, ONE_PULSE)
    f4.advance(0.025)
    assert (f4[TIM1 + SR] & 1, f4[TIM1 + CR1] & ENABLE) == (0, 1)
    f4.advance(0.1)
    assert (f4[TIM1 + SR] & 1, f4[TIM1 + CR1] & ENABLE, f4[TIM1 + CNT]) == (1, 0, 0)


def test_an_encoder_stands_still(f4):
    f4[TIM3 + SMCR] = 3
    start(f4, TIM3)
    f4.advance(0.005)
    assert f4[TIM3 + CNT] == 0
