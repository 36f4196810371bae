"""Nordic's pins, converters, flash and random generator, and what gives no verdict."""

import pytest

from testbench.errors import Error
from tests.emulator.models.nordic import AIRCR, ENABLE, INTENSET, RESTART, SHORTS, connect, start
from tests.emulator.models.registers import FREE_RAM

P0, P1, GPIOTE, ADC, RNG, NVMC = 0x50000000, 0x50000300, 0x40006000, 0x40007000, 0x4000D000, 0x4001E000
OUTSET, IN, LATCH, DETECTMODE, PIN_CNF, CONFIG, PORT = 0x508, 0x510, 0x520, 0x524, 0x700, 0x510, 0x17C
BLANK, UICR = 0xFFFFFFFF, 0x10001080


@pytest.fixture
def nrf(chip, tmp_path):
    return start(chip, tmp_path, "nrf52")


def test_a_pin_is_read_only_once_its_input_is_connected(nrf):
    nrf.emulator.drive_pin("P1.02", True)
    assert nrf[P1 + IN] == 0
    nrf[P1 + PIN_CNF + 8], nrf[P1 + PIN_CNF + 12] = 0, 0xC
    assert (nrf[P1 + IN], nrf[P0 + IN]) == (0b1100, 0)


def test_an_open_drain_that_is_let_go_can_be_pulled_low(nrf):
    nrf[P0 + PIN_CNF], nrf[P0 + OUTSET] = 0x601, 1
    assert nrf[P0 + IN] == 1
    nrf.emulator.drive_pin("P0.00", False)
    assert nrf[P0 + IN] == 0


def test_a_rising_edge_interrupts_and_toggles_another_pin(nrf):
    nrf[GPIOTE + CONFIG], nrf[GPIOTE + CONFIG + 4] = 1 | 37 << 8 | 1 << 16, 3 | 13 << 8 | 3 << 16 | 1 << 20
    connect(nrf, 3, GPIOTE + 0x100, GPIOTE + 4)
    nrf[GPIOTE + INTENSET] = 1
    nrf.enable(6)
    seen = []
    for level in False, True, False, True:
        nrf.emulator.drive_pin("P1.05", level)
        seen.append(nrf.emulator.read_pin("P0.13"))
    nrf[GPIOTE + CONFIG + 4] = 0
    assert (seen, nrf.taken(6), nrf.emulator.read_pin("P0.13")) == ([True, False, False, True], 1, False)


@pytest.mark.parametrize("is_latched", [False, True])
def test_a_sensed_level_is_latched_and_makes_one_event(nrf, is_latched):
    nrf[P0 + DETECTMODE], nrf[P0 + PIN_CNF + 4] = is_latched, 3 << 16 | 0xC
    assert nrf[GPIOTE + PORT] == 0
    nrf.emulator.drive_pin("P0.01", False)
    assert (nrf[GPIOTE + PORT], nrf[P0 + LATCH]) == (1, 2)
    nrf[GPIOTE + PORT], nrf[P0 + LATCH] = 0, 2
    assert (nrf[GPIOTE + PORT], nrf[P0 + LATCH]) == (is_latched, 2)


def test_the_saadc_scans_its_channels_into_ram(nrf):
    nrf.emulator.set_adc(3, 1000)
    nrf[ADC + ENABLE], nrf[ADC + 0x510], nrf[ADC + 0x530] = 1, 4, 1
    nrf[ADC + 0x62C], nrf[ADC + 0x630], nrf[ADC], nrf[ADC + 4] = FREE_RAM, 2, 1, 1
    nrf.advance(0.001)
    assert (nrf[ADC + 0x104], nrf[ADC + 0x634], nrf[FREE_RAM]) == (1, 2, 512 << 16 | 250)


def test_the_nrf51_converts_a_pin_and_its_temperature(chip, tmp_path):
    nrf = start(chip, tmp_path, "nrf51")
    nrf.emulator.set_adc(2, 4095)
    nrf[ADC + ENABLE], nrf[ADC + 0x504], nrf[ADC], nrf[0x4000C000] = 1, 1 << 10 | 1, 1, 1
    nrf.advance(0.001)
    assert (nrf[ADC + 0x100], nrf[ADC + 0x508], nrf[0x4000C508]) == (1, 511, 100)


@pytest.mark.parametrize(("board", "size"), [("nrf51", 0x400), ("nrf52", 0x1000)])
def test_an_erase_takes_one_page(chip, tmp_path, board, size):
    nrf = start(chip, tmp_path, board)
    words = 0x8000 - 4, 0x8000, 0x8000 + size - 4, 0x8000 + size
    nrf[NVMC + 0x504] = 1
    for address in words:
        nrf[address] = 0
    nrf[NVMC + 0x504], nrf[NVMC + 0x508] = 2, 0x8000
    assert [nrf[address] for address in words] == [0, BLANK, BLANK, 0]


@pytest.mark.parametrize(("config", "size"), [(0, 4), (2, 4), (1, 1)])
def test_only_words_may_be_written_and_only_when_that_is_enabled(nrf, config, size):
    nrf[NVMC + 0x504] = config
    with pytest.raises(Error, match="write to flash"):
        nrf.write(0x8000, 0, size)


def test_the_uicr_is_written_like_flash_and_outlasts_a_reset(nrf):
    nrf[UICR] = 0
    nrf[NVMC + 0x504], nrf[UICR], nrf[UICR] = 1, 0x0F, 0x3C
    nrf[AIRCR] = RESTART
    assert nrf[UICR] == 0x0C


def test_random_bytes_differ_and_a_short_stops_them(nrf):
    def draw():
        nrf[RNG + 0x100] = 0
        nrf.advance(0.0001)
        return nrf[RNG + 0x508] if nrf[RNG + 0x100] else None

    nrf[RNG] = 1
    assert len({draw() for _ in range(20)} - {None}) > 15
    nrf[RNG + SHORTS] = 1
    assert (draw() is None, draw() is None) == (False, True)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (0x40001000, "starts the radio"),
        (0x40001004, "starts the radio"),
        (0x4000E000, "encrypts in hardware, which our model of ECB"),
        (0x4000F004, "encrypts in hardware, which our model of CCM"),
        (0x5002A500, "encrypts in hardware, which our model of CRYPTOCELL"),
        (0x40000500, "switches the chip off"),
    ],
)
def test_what_is_left_out_is_named(nrf, address, message):
    with pytest.raises(Error, match=message):
        nrf[address] = 1
