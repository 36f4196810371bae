"""ST's I2C and SPI controllers, as masters."""

import pytest

from tests.emulator.models.registers import FREE_RAM, Memory

I2C, SPI = 0x40005400, 0x40013000
CR1, CR2, DR, SR1, SR2 = (I2C + offset for offset in (0, 4, 0x10, 0x14, 0x18))
ISR, ICR, RXDR, TXDR = (I2C + offset for offset in (0x18, 0x1C, 0x24, 0x28))
PE, START, STOP, ACK, POS = 1, 0x100, 0x200, 0x400, 0x800
READ, NEW_START, RELOAD, AUTOEND = 0x400, 0x2000, 1 << 24, 1 << 25
ADDRESS = 0x50 << 1


def with_memory(part):
    memory = Memory()
    part.emulator.attach_i2c(0x50, memory, bus="I2C1")
    return part, memory


def put(part, *writes):
    """Pairs of an address and a value. Then the bus gets time for all that it can do."""
    for address, value in writes:
        part[address] = value
    part.advance(0.0003)


def start_dma(part, channel, register, count, to_peripheral=False):
    """On a controller with channels, by bytes."""
    first = 0x40020008 + 20 * (channel - 1)
    put(
        part,
        (first + 4, count),
        (first + 8, register),
        (first + 12, FREE_RAM),
        (first, 0x91 if to_peripheral else 0x81),
    )


def address_older(part, byte, control=0):
    put(part, (CR1, PE | START | control))
    assert part[SR1] & 1
    put(part, (DR, byte))
    assert part[SR1] & 2
    assert part[SR2] == (3 if byte & 1 else 7)


def test_the_older_controller_is_refused_by_an_empty_bus(chip):
    f4 = chip("stm32f4")
    f4.enable(31), f4.enable(32)
    put(f4, (CR2, 0x300), (CR1, PE | START))
    assert (f4[SR1], f4[SR2], f4.taken(31), f4.taken(32)) == (1, 3, 1, 0)
    put(f4, (DR, ADDRESS))
    assert (f4[SR1], f4.taken(32)) == (0x400, 1)
    put(f4, (SR1, 0), (CR1, PE | STOP))
    assert (f4[CR1], f4[SR1], f4[SR2]) == (PE, 0, 0)


def test_the_older_controller_writes_and_then_reads_three_bytes(chip):
    f4, memory = with_memory(chip("stm32f4"))
    address_older(f4, ADDRESS)
    put(f4, (DR, 1), (DR, 2))
    assert f4[SR1] == 0x84
    address_older(f4, ADDRESS | 1, ACK)
    put(f4)
    assert (f4[SR1], memory.writes) == (0x44, [b"\1\2"])
    put(f4, (CR1, PE))
    first = f4[DR]
    put(f4)
    put(f4, (CR1, PE | STOP))
    assert (bytes([first, f4[DR], f4[DR]]), f4[SR1], f4[SR2]) == (b"abc", 0, 0)


def test_the_older_controller_reads_two_bytes_with_pos(chip):
    f4, _ = with_memory(chip("stm32f4"))
    address_older(f4, ADDRESS | 1, ACK | POS)
    put(f4, (CR1, PE | POS))
    assert bytes([f4[DR], f4[DR]]) == b"ab"
    put(f4)
    assert f4[SR1] == 0


def test_the_older_controller_reads_by_dma_and_leaves_no_byte_behind(chip):
    f1, memory = with_memory(chip("stm32f1"))
    start_dma(f1, 7, DR, 3)
    f1[CR2] = 0x1800
    address_older(f1, ADDRESS | 1, ACK)
    put(f1)
    put(f1, (CR1, PE | STOP))
    assert (f1.emulator.read(FREE_RAM, 3), f1[SR1], f1[SR2]) == (b"abc", 0, 0)
    start_dma(f1, 6, DR, 2, to_peripheral=True)
    address_older(f1, ADDRESS)
    put(f1)
    put(f1, (CR1, PE | STOP))
    assert memory.writes == [b"ab"]


def test_the_newer_controller_is_refused_by_an_empty_bus(chip):
    g0 = chip("stm32g0")
    g0.enable(23)
    put(g0, (CR1, PE | 0x10), (CR2, ADDRESS | NEW_START | 1 << 16))
    assert (g0[ISR], g0.taken(23), g0[CR2] & NEW_START) == (0x31, 1, 0)
    g0[ICR] = 0x30
    assert g0[ISR] == 1


def test_the_newer_controller_reloads_restarts_and_stops(chip):
    g0, memory = with_memory(chip("stm32g0"))
    put(g0, (CR1, PE), (CR2, ADDRESS | NEW_START | RELOAD | 1 << 16))
    assert g0[ISR] == 0x8003
    put(g0, (TXDR, 1))
    assert g0[ISR] == 0x8081
    put(g0, (CR2, ADDRESS | 1 << 16), (TXDR, 2))
    assert g0[ISR] == 0x8041
    start_dma(g0, 1, RXDR, 5)
    put(g0, (CR1, PE | 0x8000), (CR2, ADDRESS | READ | NEW_START | AUTOEND | 5 << 16))
    assert (memory.writes, g0.emulator.read(FREE_RAM, 5), g0[ISR]) == ([b"\1\2"], b"abcd\xff", 0x21)


@pytest.mark.parametrize(
    ("board", "cr1", "cr2", "size", "status"),
    [
        ("stm32f4", 0, 0, 1, 3),
        ("stm32f4", 0x800, 0, 2, 3),
        ("stm32l4", 0, 0x1700, 1, 0x203),
        ("stm32l4", 0, 0x700, 2, 0x403),
    ],
)
def test_spi_receives_ones(chip, board, cr1, cr2, size, status):
    part = chip(board)
    part.enable(35)
    put(part, (SPI + 4, cr2 | 0x40), (SPI, cr1 | 0x44))
    assert (part[SPI + 8], part.taken(35)) == (2, 0)
    part.write(SPI + 0xC, 0x5A, size)
    put(part)
    assert (part[SPI + 8], part.taken(35)) == (status, 1)
    assert (part.read(SPI + 0xC, size), part[SPI + 8]) == (256**size - 1, 2)


def test_spi_moves_a_block_by_dma(chip):
    f1 = chip("stm32f1")
    f1.emulator.write(FREE_RAM, bytes(9))
    start_dma(f1, 2, SPI + 0xC, 8)
    start_dma(f1, 3, SPI + 0xC, 8, to_peripheral=True)
    put(f1, (SPI + 4, 3), (SPI, 0x44))
    assert (f1.emulator.read(FREE_RAM, 9), f1[SPI + 8]) == (b"\xff" * 8 + b"\0", 2)
