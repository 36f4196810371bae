"""Board files of versions 2 and 3. test_files.py has those of version 1."""

import pytest

from testbench.emulator.boards.catalog import load_board
from testbench.errors import UsageError
from tests.emulator.firmwares import STM32F4_VERSION_2, chip
from tests.emulator.probes import ask


def board_file(folder, text, name="board.toml"):
    (folder / name).write_text(f"version = 3\n{text}")
    return str(folder / name)


def test_a_stored_file_of_version_2_runs_its_uarts_and_timers(boot):
    link = boot(chip("f4", "-DTIMER_TICK"), board=str(STM32F4_VERSION_2))
    link.write(b"d\x01", 0)
    assert link.read(1) == b"."


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 2", "version = 1", "hertz needs version = 2"),
        ("version = 2", 'version = 2\nextends = "stm32f1"', "extends needs version = 3"),
        ('"stm32-sr"', '"z80-sio"', "uarts.USART1.type must be one of cmsdk, .*stm32-sr"),
        ("interrupt = 37", "interrupt = 240", "uarts.USART1.interrupt must be a whole number from 0 to 0xef"),
        ("0x40023800 =", "0x30000000 =", "initial has 0x30000000, which is not in settings or unmodelled"),
        ("start = 0x20000000, size = 0x100000", "start = 0x22000000, size = 0x100000", "has an alias among"),
        ("start = 0x40010000, interrupt", "start = 0x40010002, interrupt", r"timers\[0\].start .* multiples"),
        ("priority_bits = 4", "plic = { start = 0x0c000000 }", "plic is for an RV32 board"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_of_version_2(tmp_path, old, new, message):
    path = tmp_path / "board.toml"
    path.write_text(STM32F4_VERSION_2.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        load_board(str(path))


def test_a_file_that_only_extends_a_board_is_that_board(boot, tmp_path):
    assert ask(boot(chip("l4"), board=board_file(tmp_path, 'extends = "stm32l4"')), b"e!") == b"!"


def test_tables_are_merged_and_the_later_file_wins(tmp_path):
    (tmp_path / "chips").mkdir()
    board_file(
        tmp_path / "chips",
        'extends = "mps2-an385"\nhertz = 1_000_000\n[peripherals]\n'
        "UART4 = false\nUART1 = { interrupts = [9] }",
        "base.toml",
    )
    board = load_board(board_file(tmp_path, 'extends = "chips/base.toml"\nhertz = 2_000_000'))
    assert (board.hertz, board.systick_divider) == (2_000_000, 25)
    assert [uart.name for uart in board.uarts] == ["UART0", "UART1", "UART2", "UART3"]
    assert (board.uarts[1].start, board.uarts[1].interrupts) == (0x40005000, (9,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "board.toml"', "extends leads through more than 8 files, or round in a circle"),
        ('extends = "nothing"', "there is no board nothing"),
        ("extends = 4", "extends must be the name of a board"),
        ('peripherals.X = { type = "radio" }', r"peripherals\.X\.type must be one of cmsdk"),
        ('peripherals.X = { type = "cmsdk" }', r"peripherals\.X\.start is missing"),
        ("peripherals.UART0.interrupt = 3", "interrupt is not a known key; did you mean interrupts"),
        ("peripherals.UART0.interrupts = [1, 2, 3]", "interrupts may have 2 at most for a cmsdk"),
        ("peripherals.UART0.interrupts = [240]", r"interrupts\[0\] must be a whole number from 0 to 0xef"),
        ("peripherals.UART0.start = 0x20000000", r"ram\[0\] and peripherals.UART0 overlap"),
        ("peripherals.UART0.start = 0x40005000", "peripherals.UART0 and peripherals.UART1 overlap"),
        ("flash_alias = 0x20000000", r"ram\[0\] and flash_alias overlap"),
        ("erased = 5", "erased must be 0xff or 0"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_of_version_3(tmp_path, text, message):
    base = "" if text.startswith("extends") else 'extends = "mps2-an385"\n'
    with pytest.raises(UsageError, match=message):
        load_board(board_file(tmp_path, base + text))
