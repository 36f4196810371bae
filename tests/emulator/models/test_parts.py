"""Chips by their part numbers: finding, listing and guessing them."""

import struct
from pathlib import Path

import pytest

from testbench.emulator.boards.catalog import built_in_boards, load_board
from testbench.emulator.boards.parts import all_parts
from testbench.emulator.image.image import load_image
from testbench.emulator.native.models import models
from testbench.errors import Error, UsageError


def kib(regions):
    return [len(region) // 1024 for region in regions]


def flash_controller(name):
    return next(each.settings for each in load_board(name).peripherals if each.name == "FLASH")


@pytest.mark.parametrize(
    ("name", "cpu", "megahertz", "flash", "ram"),
    [
        ("stm32f030f4", "cortex-m0", 48, 16, [4]),
        ("stm32f100rb", "cortex-m3", 24, 128, [8]),
        ("stm32f103c8", "cortex-m3", 72, 64, [20]),
        ("stm32f207zg", "cortex-m3", 120, 1024, [128]),
        ("stm32f303vc", "cortex-m4", 72, 256, [40, 8]),
        ("stm32f401re", "cortex-m4", 84, 512, [96]),
        ("stm32f407vg", "cortex-m4", 168, 1024, [128, 64]),
        ("stm32f413zh", "cortex-m4", 100, 1536, [320]),
        ("stm32f746zg", "cortex-m7", 216, 1024, [320, 16]),
        ("stm32g071rb", "cortex-m0", 64, 128, [36]),
        ("stm32g431kb", "cortex-m4", 170, 128, [32, 10]),
        ("stm32l476rg", "cortex-m4", 80, 1024, [96, 32]),
    ],
)
def test_a_part_has_the_figures_of_its_data_sheet(name, cpu, megahertz, flash, ram):
    board = load_board(name)
    assert (board.cpu, board.hertz) == (cpu, megahertz * 1_000_000)
    assert (kib(board.flash), kib(board.ram)) == ([flash], ram)


@pytest.mark.parametrize(
    "name", ["STM32F411RE", "stm32f411ret6", "STM32F411RETx", "STM32F411CEU6TR", "STM32F411xE", "stm32f411"]
)
def test_the_ways_to_write_a_number(name):
    board = load_board(name)
    assert (kib(board.flash), kib(board.ram), board.hertz) == ([512], [128], 100_000_000)


def test_a_part_leaves_its_family_as_it_was():
    assert flash_controller("stm32f103c8")["page_size"] == 1024
    assert flash_controller("STM32F1")["page_size"] == 2048
    assert kib(load_board("stm32f1").ram) == [96]


@pytest.mark.parametrize(
    ("name", "size"), [("stm32g0b1rb", 0), ("stm32g0b1re", 256), ("stm32f429zg", 0), ("stm32l476re", 256)]
)
def test_banks(name, size):
    assert flash_controller(name)["bank_size"] == size * 1024


@pytest.mark.slow
def test_every_part_loads_and_its_family_has_room_for_it():
    families = {name: load_board(name) for name in built_in_boards()}
    assert len({part.name for part in all_parts()}) == len(all_parts()) > 800
    for part in {(part.line, part.flash, part.ram): part for part in all_parts()}.values():
        board, family = load_board(part.name), families[part.family]
        assert (list(board.flash), list(board.ram)) == part.memories(family)
        for own, largest in zip(board.flash + board.ram, family.flash + family.ram, strict=False):
            assert len(own) <= len(largest), part.name


@pytest.mark.parametrize(
    ("name", "uarts"),
    [
        ("stm32f1", "USART1 USART2 USART3 UART4 UART5 USB"),
        ("stm32f4", "USART1 USART2 USART3 UART4 UART5 USART6 UART7 UART8 UART9 UART10 USB USB_HS"),
        ("stm32g0", "USART1 USART2 USART3 USART4 USART5 USART6 LPUART1 LPUART2 USB"),
        ("stm32l4", "USART1 USART2 USART3 UART4 UART5 LPUART1 USB"),
    ],
)
def test_the_names_of_uarts(name, uarts):
    assert [uart.name for uart in load_board(name).uarts] == uarts.split()


@pytest.mark.parametrize(
    ("name", "size_at", "size", "id_at", "device", "unique_at"),
    [
        ("stm32f103rb", 0x1FFFF7E0, 128, 0xE0042000, 0x410, 0x1FFFF7E8),
        ("stm32f411re", 0x1FFF7A22, 512, 0xE0042000, 0x431, 0x1FFF7A10),
        ("stm32f722ze", 0x1FF07A22, 512, 0xE0042000, 0x452, 0x1FF07A10),
        ("stm32g071rb", 0x1FFF75E0, 128, 0x40015800, 0x460, 0x1FFF7590),
    ],
)
def test_firmware_reads_the_factory_words(chip, name, size_at, size, id_at, device, unique_at):
    registers = chip(name)
    assert registers.read(size_at, 2) == size
    assert registers[id_at] & 0xFFF == device
    assert all(registers[unique_at + offset] not in (0, 0xFFFFFFFF) for offset in (0, 4, 8))


def test_an_l4_starts_with_the_range_of_its_clock_set(chip):
    assert chip("stm32l476rg")[0x40021094] == 0x0C000600


def test_a_file_of_version_2_keeps_its_timers_of_32_bits():
    board = load_board(str(Path(__file__).parents[1] / "probe" / "stm32f4-version-2.toml"))
    assert [each.settings["bits"] for each in board.peripherals if not each.model.is_serial] == [32] * 10
    assert len(board.uarts) == 8


def test_an_access_past_the_ram_of_a_part_faults(chip):
    past = 0x20000000 + 20 * 1024
    assert chip("stm32f1")[past] == 0
    registers = chip("stm32f103c8")
    assert registers[past - 4] == 0
    with pytest.raises(Error, match="bus fault: read from 0x20005000"):
        registers.read(past)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("STM32H743ZIT6", "cannot run the stm32h743zit6: no board file describes its family"),
        ("stm32wba52cg", "cannot run .* TrustZone"),
        ("stm32n657x0", "cannot run .* Armv8.1-M"),
        ("stm32f411rg", "no part stm32f411rg: the stm32f411 comes as cc, ce, rc, re, vc, ve"),
        ("stm32f411r", "no part stm32f411r:"),
        ("stn32f411re", r"no board stn32f411re \(did you mean stm32f411re\?\)"),
        ("stm32h7.toml", "no board stm32h7.toml: give a TOML file"),
        ("x" * 5000, "there is no board"),
    ],
    ids=lambda text: text[:16],
)
def test_a_name_that_is_refused_says_why(name, message):
    with pytest.raises(UsageError, match=message):
        load_board(name)


def test_a_file_extends_a_part_and_wins_over_one_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stm32f411re").write_text(
        'version = 3\nextends = "STM32F103C8T6"\nflash = [{ start = 0x08000000, size = 0x20000 }]'
    )
    board = load_board("stm32f411re")
    assert (kib(board.ram), board.initial[0x1FFFF7E0]) == ([20], 128)


def test_the_flash_size_must_lie_in_settings(tmp_path):
    (path := tmp_path / "board.toml").write_text('version = 3\nextends = "stm32f1"\nflash_size_register = 8')
    with pytest.raises(UsageError, match="flash_size_register must be an even address in settings"):
        load_board(str(path))


def rows(done):
    return [line.split() for line in done.stdout.splitlines()]


def test_boards_are_listed(cli):
    listed = rows(cli("firmware", "boards"))
    assert [row[0] for row in listed[1:-2]] == built_in_boards()
    assert ["stm32g0", "cortex-m0", "64", "512K", "144K", "stm32g030", "to", "stm32g0c1"] in listed


def test_parts_are_searched(cli):
    assert rows(cli("firmware", "boards", "F411R"))[1:] == [
        ["stm32f411rc", "cortex-m4", "100", "256K", "128K"],
        ["stm32f411re", "cortex-m4", "100", "512K", "128K"],
    ]
    one = rows(cli("firmware", "boards", "STM32F103C8T6"))
    assert one[1][0] == "stm32f103c8"
    assert ["stm32-sr", "USART1", "USART2", "USART3", "UART4", "UART5"] in one


@pytest.mark.parametrize(("text", "message"), [("stm32h743", "cannot run"), ("z80", "no board or part")])
def test_a_search_that_finds_nothing(cli, text, message):
    done = cli("firmware", "boards", text)
    assert done.returncode == 2
    assert message in done.stderr


def advice(folder, stack, text=b""):
    path = folder / "app.bin"
    path.write_bytes(struct.pack("<IIH", stack, 0x08000009, 0xE7FE) + text)
    with pytest.raises(UsageError, match="name its chip with --board") as caught:
        load_image(path.with_name("app.bin@0x08000000"))
    return str(caught.value)


def test_a_guess_takes_the_name_that_the_file_has_most_often(tmp_path):
    text = b"stm32l412\0startup_stm32f411xe.s\0STM32F411xE\0stm32f4xx_hal.c\0"
    assert "; a guess from the names in the file is stm32f411xe; it fits " in advice(
        tmp_path, 0x20001234, text
    )


def test_a_guess_leaves_out_a_part_that_is_too_small(tmp_path):
    found = advice(tmp_path, 0x20018000, b"stm32f103xb")
    assert "the names in the file and where its stack starts is stm32f103xf, stm32f103xg;" in found


def test_a_guess_from_the_stack_alone(tmp_path):
    assert "a guess from where its stack starts is stm32f103x8, stm32f103xb;" in advice(tmp_path, 0x20005000)


def test_no_sign_gives_no_guess(tmp_path):
    assert "a guess" not in advice(tmp_path, 0x20001234)


def test_the_manual_has_each_type_with_its_keys():
    pages = (Path(__file__).parents[3] / "docs").glob("*.md")
    lines = [line for page in sorted(pages) for line in page.read_text("utf-8").splitlines()]
    for kind, model in models().items():
        row = next((line for line in lines if line.startswith("|") and f"`{kind}`" in line.split("|")[1]), "")
        assert row, kind
        assert kind == "plain" or all(f"`{key.name}`" in row for key in model.keys), kind
