"""Nordic's UART, I2C and SPI. The line is on another port, so test_nordic.py has what is received."""

import pytest

from testbench.errors import Error
from tests.emulator.models.nordic import ENABLE, SHORTS, start
from tests.emulator.models.registers import FREE_RAM, Memory

UART, BUS, BYTE = 0x40002000, 0x40003000, 10 / 115_200
STARTRX, STOPRX, STARTTX, STOPTX, STOP, RESUME = 0, 4, 8, 0xC, 0x14, 0x20
STOPPED, READY, ENDRX, TXDRDY, ENDTX, ERROR, RXTO, TXSTOPPED = (
    0x104,
    0x108,
    0x110,
    0x11C,
    0x120,
    0x124,
    0x144,
    0x158,
)
RXD, TXD, RX_BUFFER, TX_BUFFER, AMOUNT = 0x518, 0x51C, 0x534, 0x544, 8


@pytest.fixture
def nrf(chip, tmp_path):
    return start(chip, tmp_path, "nrf52832")


def give(nrf, pointer, size, address=FREE_RAM):
    nrf[pointer], nrf[pointer + 4] = address, size


def test_the_uart_sends_only_once_it_is_started_and_takes_time(nrf):
    nrf[UART + ENABLE], nrf[UART + TXD] = 4, 1
    nrf.advance(2 * BYTE)
    nrf[UART + STARTTX] = 1
    assert nrf[UART + TXDRDY] == 0
    nrf.advance(BYTE)
    assert nrf[UART + TXDRDY] == 1


def test_the_uarte_keeps_the_buffer_that_it_started_with_and_counts_in_8_bits(nrf):
    give(nrf, UART + TX_BUFFER, 0x100 + 20)
    nrf[UART + ENABLE], nrf[UART + STARTTX] = 8, 1
    give(nrf, UART + TX_BUFFER, 1, address=0)
    nrf.advance(18 * BYTE)
    assert nrf[UART + ENDTX] == 0
    nrf.advance(2 * BYTE)
    assert (nrf[UART + ENDTX], nrf[UART + TX_BUFFER + AMOUNT], nrf[UART + TXSTOPPED]) == (1, 20, 0)


def test_stopping_the_uarte_ends_both_buffers(nrf):
    give(nrf, UART + TX_BUFFER, 20)
    give(nrf, UART + RX_BUFFER, 20)
    nrf[UART + ENABLE], nrf[UART + STARTTX], nrf[UART + STARTRX] = 8, 1, 1
    nrf.advance(4.2 * BYTE)
    nrf[UART + STOPTX], nrf[UART + STOPRX] = 1, 1
    assert (nrf[UART + ENDRX], nrf[UART + RXTO]) == (1, 0)
    nrf.advance(5 * BYTE)
    assert [nrf[UART + each] for each in (ENDTX, TXSTOPPED, RXTO, TX_BUFFER + AMOUNT)] == [1, 1, 1, 5]


def test_easydma_from_flash_is_named(nrf):
    give(nrf, UART + TX_BUFFER, 4, address=0x100)
    nrf[UART + ENABLE] = 8
    with pytest.raises(Error, match="points EasyDMA outside RAM"):
        nrf[UART + STARTTX] = 1


def put(nrf, *writes):
    """Pairs of an offset and a value. Then the bus gets time for all that it can do."""
    for offset, value in writes:
        nrf[BUS + offset] = value
    nrf.advance(0.0005)


@pytest.mark.parametrize("mode", [5, 6])
def test_nobody_acknowledges_an_address(nrf, mode):
    give(nrf, BUS + TX_BUFFER, 1)
    put(nrf, (ENABLE, mode), (0x588, 0x50), (STARTTX, 1))
    assert (nrf[BUS + ERROR], nrf[BUS + 0x4C4], nrf[BUS + STOPPED]) == (1, 2, 0)
    put(nrf, (STOP, 1))
    assert nrf[BUS + STOPPED] == 1


def test_the_twim_writes_and_then_reads_by_its_shorts(nrf):
    nrf.emulator.attach_i2c(0x50, memory := Memory(), bus="TWI0")
    nrf[FREE_RAM] = 0x3412
    give(nrf, BUS + TX_BUFFER, 2)
    give(nrf, BUS + RX_BUFFER, 3, FREE_RAM + 4)
    put(nrf, (ENABLE, 6), (0x588, 0x50), (SHORTS, 1 << 7 | 1 << 12), (STARTTX, 1))
    assert (memory.writes, nrf.emulator.read(FREE_RAM + 4, 4)) == ([b"\x12\x34"], b"abc\0")
    assert [nrf[BUS + each] for each in (STOPPED, ERROR, TX_BUFFER + AMOUNT, RX_BUFFER + AMOUNT)] == [
        1,
        0,
        2,
        3,
    ]


def test_the_twi_writes_and_then_reads_byte_by_byte(nrf):
    nrf.emulator.attach_i2c(0x50, memory := Memory())
    put(nrf, (ENABLE, 5), (0x588, 0x50), (STARTTX, 1), (TXD, 7))
    assert nrf[BUS + TXDRDY] == 1
    put(nrf, (SHORTS, 1), (STARTRX, 1))
    first = nrf[BUS + RXD]
    put(nrf, (READY, 0), (SHORTS, 2), (RESUME, 1))
    assert (nrf[BUS + READY], nrf[BUS + STOPPED]) == (1, 1)
    assert (memory.writes, bytes([first, nrf[BUS + RXD]])) == ([b"\x07"], b"ab")


def test_spi_announces_each_of_two_bytes(nrf):
    put(nrf, (ENABLE, 1), (TXD, 1), (TXD, 2))
    seen = []
    for _ in range(3):
        seen.append(nrf[BUS + READY])
        nrf[BUS + READY] = 0
        assert nrf[BUS + RXD] == 0xFF
    assert seen == [1, 1, 0]


def test_the_spim_fills_its_buffer(nrf):
    give(nrf, BUS + TX_BUFFER, 1)
    give(nrf, BUS + RX_BUFFER, 3)
    put(nrf, (ENABLE, 7), (0x10, 1))
    assert (nrf[BUS + 0x118], nrf[FREE_RAM]) == (1, 0xFFFFFF)
