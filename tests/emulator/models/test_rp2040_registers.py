"""The RP2040's peripherals, through their registers."""

import random

import pytest

from testbench.errors import Unsupported
from tests.emulator.models.registers import FREE_RAM

TOGGLE, SET, CLEAR, WORD = 0x1000, 0x2000, 0x3000, 0xFFFFFFFF
CLOCKS, RESETS, IO_BANK, PADS, PLL = 0x40008000, 0x4000C000, 0x40014000, 0x4001C000, 0x40028000
UART, ADC, PWM, TIMER, WATCHDOG = 0x40034000, 0x4004C000, 0x40050000, 0x40054000, 0x40058000
DMA, SIO, SSI, FLASH_SELECT = 0x50000000, 0xD0000000, 0x18000000, 0x4001800C
DIVIDER, INTERP0, INTERP1 = SIO + 0x60, SIO + 0x80, SIO + 0xC0
BYTE_TIME = 10 / 115200
WORDS, INCREMENTS, UNPACED, BUSY = 2 << 2, 3 << 4, 0x3F << 15, 1 << 24  # of a DMA channel


@pytest.fixture
def rp(chip, tmp_path):
    """It has more flash, where the firmware of `Registers` is linked."""
    (tmp_path / "rp.toml").write_text(
        'version = 3\nextends = "rp2040"\n'
        "flash = [{ start = 0x10000000, size = 0x200000 }, { start = 0x08000000, size = 0x10000 }]"
    )
    return chip("rp.toml")


def put(rp, address, *words):
    for index, word in enumerate(words):
        rp[address + 4 * index] = word & WORD


def get(rp, address, count):
    return [rp[address + 4 * index] for index in range(count)]


@pytest.mark.parametrize(
    "register", [WATCHDOG + 0xC, PWM + 0xC, 0x40004004], ids=["model", "none", "setting"]
)
def test_aliases_toggle_set_and_clear(rp, register):
    rp[register], seen = 0b1100, []
    for alias, bits in (TOGGLE, 0b0110), (SET, 0b0011), (CLEAR, 0b1100):
        rp[register + alias] = bits
        seen.append(rp[register])
    assert (seen, rp[register + SET]) == ([0b1010, 0b1011, 0b0011], 0b0011)


@pytest.mark.parametrize("is_signed", [False, True])
def test_the_divider_agrees_with_python(rp, is_signed):
    draw, edges = random.Random(1), (0, 1, 2**31, 2**31 - 1, WORD)
    pairs = [(a, b) for a in edges for b in edges]
    pairs += [
        (draw.getrandbits(32), draw.choice((1, -1)) * draw.getrandbits(n % 32) & WORD) for n in range(200)
    ]
    for pair in pairs:
        a, b = (word - (word >> 31 << 32) if is_signed else word for word in pair)
        sign = -1 if (a < 0) != (b < 0) else 1
        quotient = sign * (abs(a) // abs(b)) if b else -sign
        put(rp, DIVIDER + 8 * is_signed, a, b)
        assert get(rp, DIVIDER + 0x10, 2) == [quotient & WORD, a - quotient * b & WORD], (a, b)


def test_a_handler_can_save_and_restore_the_divider(rp):
    put(rp, DIVIDER, 7, 2)
    assert [rp[DIVIDER + at] for at in (0x18, 0x14, 0x18, 0x10, 0x18)] == [3, 1, 3, 3, 1]
    put(rp, DIVIDER + 0x10, 5, 6)
    assert (rp[DIVIDER + 0x18], get(rp, DIVIDER, 6)) == (3, [7, 2, 7, 2, 5, 6])


def lane(shift=0, low=0, high=31):
    return shift | low << 5 | high << 10


def test_an_interpolator_masks_extends_and_crosses(rp):
    put(rp, INTERP0, 0x1234ABCD, 0, 0, 0, 0x100)
    put(rp, INTERP0 + 0x2C, lane(4, 4, 7), lane(0, 4, 7) | 3 << 15)
    assert get(rp, INTERP0 + 0x20, 3) == [0xB0, 0xFFFFFFC0, 0x170]
    assert rp[INTERP0 + 0x2C] >> 23 == 0b111
    put(rp, INTERP0, 123, 456, 1, 0)
    put(rp, INTERP0 + 0x2C, lane() | 1 << 17, lane() | 1 << 17)
    assert [rp[INTERP0 + 0x14] for _ in range(4)] == [124, 457, 125, 458]


def test_the_first_interpolator_blends_and_the_second_clamps(rp):
    put(rp, INTERP0 + 0x2C, lane() | 1 << 21, lane() | 1 << 15)
    rp[INTERP0 + 0x3C] = 1000 << 16 | -1000 & 0xFFFF
    put(rp, INTERP1 + 8, 0, 255)
    rp[INTERP1 + 0x2C] = lane(2, 0, 29) | 1 << 15 | 1 << 22
    for fraction, blended in (0, -1000), (42, -672), (255, 992):
        rp[INTERP0 + 4] = fraction
        assert rp[INTERP0 + 0x24] == blended & WORD
    for value, clamped in (-256, 0), (512, 128), (1024, 255):
        put(rp, INTERP1, value)
        assert rp[INTERP1 + 0x20] == clamped


def test_a_spinlock_is_taken_by_a_read_and_freed_by_a_write(rp):
    lock = SIO + 0x100 + 4 * 9
    assert (rp[lock], rp[lock], rp[SIO + 0x5C]) == (1 << 9, 0, 1 << 9)
    rp[lock] = 0
    assert (rp[SIO + 0x5C], rp[lock]) == (0, 1 << 9)


@pytest.mark.parametrize(("cycles", "hertz"), [(12, 1e6), (1, 12e6)])
def test_the_timer_counts_the_watchdogs_ticks_and_latches_its_high_word(rp, cycles, hertz):
    rp[WATCHDOG + 0x2C] = 1 << 9 | cycles
    rp[TIMER + 0x30], rp[TIMER + 4], rp[TIMER] = 1, WORD, 7
    assert rp[TIMER + 0xC] == WORD
    rp[TIMER + 0x30] = 0
    rp.advance(100)
    assert (rp[TIMER + 8], rp[TIMER + 0x24], rp[TIMER + 0x28]) == (7, 8, pytest.approx(100 * hertz, rel=0.02))


def test_an_alarm_interrupts_once_and_one_in_the_past_or_disarmed_does_not(rp):
    rp[TIMER + 0x38], now = 0xF, rp[TIMER + 0x28]
    put(rp, TIMER + 0x10, now - 1, now + 100_000_000, now + 100_000_000)
    rp[TIMER + 0x20] = 2
    rp.enable(2)
    rp.advance(90)
    assert (rp[TIMER + 0x20], rp.taken(2)) == (0b101, 0)
    rp.advance(11)
    assert (rp[TIMER + 0x20], rp[TIMER + 0x40], rp.taken(2)) == (0b001, 0b100, 1)
    rp[TIMER + 0x34 + CLEAR] = 0b100
    assert rp[TIMER + 0x34] == 0


def test_the_uart_sends_once_enabled_and_interrupts_as_its_fifo_drains(rp):
    rp[UART + 0x2C], rp[UART + 0x38] = 0x70, 0x20
    rp.enable(20)
    rp.write(UART, 0x55, times=32)
    assert (rp[UART + 0x18] & 0xA8, rp.taken(20)) == (0x28, 0)  # full and busy
    rp[UART + 0x30 + SET] = 1
    rp.advance(33 * BYTE_TIME)
    assert (rp[UART + 0x18] & 0xA8, rp[UART + 0x40], rp.taken(20)) == (0x80, 0x20, 1)
    rp[UART + 0x44] = 0x20
    assert rp[UART + 0x3C] == 0


def test_a_reset_clears_one_peripheral(rp):
    rp[RESETS + CLEAR] = 3 << 22
    rp[UART + 0x24] = rp[UART + 0x4024] = 67
    rp[RESETS + SET] = 1 << 22
    assert (rp[UART + 0x24], rp[UART + 0x4024], rp[RESETS + 8] >> 22) == (0, 67, 0b10)


def test_the_processor_runs_at_the_frequency_of_its_pll(rp):
    assert rp[PLL] >> 31 == 0
    put(rp, PLL, 1, 4, 100, 6 << 16 | 1 << 12)
    rp[CLOCKS + 0x3C], rp[CLOCKS + 0x94] = 1, 9
    assert (rp[PLL] >> 31, rp[CLOCKS + 0x44], rp[CLOCKS + 0x9C] >> 5) == (1, 2, 200_000)
    assert rp.link.open_machine().status.hertz == 200_000_000


def test_the_ring_oscillator_gives_random_bits(rp):
    assert 16 < sum(rp[0x4006001C] for _ in range(64)) < 48


def test_dma_swaps_bytes_wraps_in_a_ring_and_chains(rp):
    put(rp, FREE_RAM, 0x11223344, 0x55667788)
    rp[DMA + 0x404] = 2
    rp.enable(11)
    put(rp, DMA + 0x40, FREE_RAM + 0x100, FREE_RAM + 0x200, 200)
    rp[DMA + 0x50] = 1 | WORDS | INCREMENTS | UNPACED | 1 << 11 | 1 << 22
    put(rp, DMA, FREE_RAM, FREE_RAM + 0x100, 3, 1 | WORDS | INCREMENTS | UNPACED | 3 << 6 | 1 << 11)
    assert get(rp, FREE_RAM + 0x200, 4) == [0x44332211, 0x88776655, 0x44332211, 0]
    assert (rp[DMA + 0x44], rp[DMA + 0x400], rp[DMA + 0x40C], rp.taken(11)) == (FREE_RAM + 0x520, 3, 2, 1)


def test_dma_follows_control_blocks_until_a_null(rp):
    put(rp, FREE_RAM, 1, FREE_RAM + 0x100, 2, FREE_RAM + 0x110, 0, 0)
    rp[FREE_RAM + 0x100], rp[FREE_RAM + 0x110], rp[FREE_RAM + 0x114] = 7, 8, 9
    put(rp, DMA + 0x70, 1 | WORDS | INCREMENTS | UNPACED | 1 << 21, FREE_RAM + 0x200)
    put(rp, DMA, FREE_RAM, DMA + 0x78, 2, 1 | WORDS | INCREMENTS | UNPACED | 3 << 6 | 1 << 10 | 1 << 21)
    assert (get(rp, FREE_RAM + 0x200, 4), rp[DMA + 0x400]) == ([7, 8, 9, 0], 2)


def test_dma_waits_for_its_uart_and_stops_at_an_abort_or_a_bad_address(rp):
    rp[UART + 0x2C], rp[UART + 0x48] = 0x70, 2
    put(rp, DMA, FREE_RAM, UART, 40, 1 | 20 << 15)
    assert (rp[DMA + 8], rp[DMA + 0xC] & BUSY) == (8, BUSY)
    rp[DMA + 0x444] = 1
    assert rp[DMA + 0xC] & BUSY == 0
    put(rp, DMA, 0x30000000, FREE_RAM, 1, 1 | UNPACED)
    assert rp[DMA + 0xC] >> 24 == 0xC0


def test_the_watchdog_counts_by_twos_and_keeps_its_scratch_registers(rp):
    rp[WATCHDOG + 0xC], rp[WATCHDOG + 4], rp[WATCHDOG], rp[PWM + 0xC] = 42, 16_000_000, 1 << 30, 1
    rp.advance(6)
    assert (rp[PWM + 0xC], rp[WATCHDOG + 8]) == (1, 0)
    rp.advance(3)
    assert (rp[PWM + 0xC], rp[WATCHDOG + 8], rp[WATCHDOG + 0xC]) == (0, 1, 42)
    rp[WATCHDOG + SET] = 1 << 31
    assert (rp[WATCHDOG + 8], rp[WATCHDOG + 0xC]) == (2, 42)


def test_pins_are_pulled_driven_and_overridden(rp):
    rp[PADS + 4 + 4 * 3 + TOGGLE] = 0xC
    rp[SIO + 0x24] = rp[SIO + 0x1C] = 1 << 25
    assert rp[SIO + 4] == 1 << 3
    rp[IO_BANK + 4 + 8 * 25] = 5
    assert (rp[SIO + 4], rp.emulator.read_pin("GP25")) == (1 << 25 | 1 << 3, True)
    rp[IO_BANK + 4 + 8 * 25 + SET] = 1 << 8
    assert rp[SIO + 4] == 1 << 3


def test_an_edge_of_a_pin_interrupts(rp):
    rp[IO_BANK + 0x104] = 8 << 4
    rp.enable(13)
    rp.emulator.drive_pin("GP9", True)
    assert (rp[IO_BANK + 0xF4] >> 4 & 15, rp[IO_BANK + 0x124], rp.taken(13)) == (0b1010, 8 << 4, 1)
    rp[IO_BANK + 0xF4] = 8 << 4
    assert rp[IO_BANK + 0x124] == 0


def test_a_level_outlasts_a_reset_of_its_bank(rp):
    rp.emulator.drive_pin("GP0", True)
    rp[RESETS + CLEAR] = rp[RESETS + SET] = 1 << 5
    assert rp[IO_BANK + 0xF0] & 3 == 2


def test_the_adc_takes_its_inputs_in_turn(rp):
    rp.emulator.set_adc(1, 1234)
    rp[ADC], readings = 1 | 1 << 12 | 0b10110 << 16, []
    for _ in range(4):
        rp[ADC + SET] = 4
        readings.append(rp[ADC + 4])
    assert readings == [1234, 2048, 876, 1234]


def test_the_flash_chip_tells_its_kind_and_its_id(rp):
    def command(*sent):
        rp[FLASH_SELECT], received = 2 << 8, []
        for byte in sent:
            rp[SSI + 0x60] = byte
            received.append(rp[SSI + 0x60])
        rp[FLASH_SELECT] = 3 << 8
        return bytes(received)

    assert command(0x9F, 0, 0, 0) == b"\0\xef\x40\x15"
    assert command(0x4B, *bytes(12))[5:].hex() == "e6605838832b472f"
    assert command(0x03, 0, 1, 0, 0) == b"\0\0\0\0\xff"


def test_the_banks_of_ram_take_words_in_turn(rp):
    rp[FREE_RAM + 0x18] = 0x11223344
    rp.write(0x21020405, 0xAB, 1)
    assert rp[0x21020404] == rp[FREE_RAM + 0x18] == 0x1122AB44


@pytest.mark.parametrize(
    ("writes", "named"),
    [
        ({SIO + 0x54: 0}, "starts the second core"),
        ({0x50300000 + SET: 1}, "starts a PIO state machine.*PIO1"),
        ({DMA + 8: 1, DMA + 12: 1 | 16 << 15}, "paces DMA by something other than a UART"),
        ({DMA + 0x434: 1, DMA + 8: 1, DMA + 12: 1 | UNPACED | 1 << 23}, "has DMA compute a checksum"),
        ({SSI + 0x60: 0x20}, "sends the flash chip a command"),
        (
            {WATCHDOG + 0x1C: 0xB007C0D3, WATCHDOG + 0x20: -0xB007C0D3, WATCHDOG: 1 << 31},
            "reboots to an address",
        ),
    ],
)
def test_what_is_left_out_gets_no_verdict(rp, writes, named):
    *before, last = writes.items()
    for write in before:
        put(rp, *write)
    with pytest.raises(Unsupported, match=named):
        put(rp, *last)


@pytest.mark.parametrize("counter", [PWM + 8, PWM + 0x94], ids=["PWM0", "PWM7"])
def test_a_counter_that_nothing_advances_can_be_cleared_but_not_read(rp, counter):
    put(rp, counter, 0)
    with pytest.raises(Unsupported, match="reads a computed result"):
        get(rp, counter, 1)


def test_a_counter_of_the_bus_can_be_read_for_entropy(rp):
    assert get(rp, 0x40030008, 1) == [0]
