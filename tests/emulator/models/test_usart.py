"""ST's USARTs. The line is connected to another port, so test_habits.py has what they receive."""

import pytest

BYTE = 10 / 115_200
TC, TXE, TXFE, TXFT = 1 << 6, 1 << 7, 1 << 23, 1 << 27
USART2 = 0x40004400
CR1, CR3, ISR, TDR = (USART2 + offset for offset in (0, 8, 0x1C, 0x28))


@pytest.mark.parametrize(
    ("board", "status", "data", "control", "on", "interrupt"),
    [("stm32f4", USART2, USART2 + 4, USART2 + 0xC, 0x2008, 38), ("stm32g0", ISR, TDR, CR1, 0x9, 28)],
)
def test_two_bytes_fill_it_and_it_is_complete_when_both_have_left(
    chip, board, status, data, control, on, interrupt
):
    chip = chip(board)
    chip[control] = on
    assert chip[status] & (TC | TXE) == TC | TXE
    chip[data] = 1
    assert chip[status] & (TC | TXE) == TXE
    chip[data] = 2
    assert chip[status] & (TC | TXE) == 0
    chip[control] = on | TC
    chip.enable(interrupt)
    chip.advance(BYTE)
    assert (chip[status] & (TC | TXE), chip.taken(interrupt)) == (TXE, 0)
    chip.advance(BYTE)
    assert (chip[status] & (TC | TXE), chip.taken(interrupt)) == (TC | TXE, 1)


def test_the_fifo_holds_eight_bytes_and_has_a_threshold(chip):
    chip = chip("stm32g0")
    chip[CR3] = 2 << 29  # half
    chip[CR1] = 1 << 29 | 0x9
    seen = []
    for written in range(1, 10):  # afresh each time, since looks in a row let time pass
        chip.write(TDR, 0, times=written)
        seen.append(chip[ISR] & (TXE | TXFE | TXFT))
        chip.advance(10 * BYTE)
    assert seen == [TXE | TXFE | TXFT, *[TXE | TXFT] * 4, *[TXE] * 3, 0]
