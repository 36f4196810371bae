"""Whole firmware on the RP2040."""

import struct

import pytest

from testbench import Emulator, UsageError
from testbench.emulator.image.image import load_image
from testbench.emulator.link import EmulatorLink
from tests.emulator.rp2040 import firmware

FLASH, FAMILY = 0x10000000, 0xE48BFF56
MESSAGE = bytes(range(200))


def echo(link, data):
    """It waits, since the UART tells of its last bytes only after a silence."""
    link.send(data, 0)
    return b"".join(iter(lambda: link.read(0.01), b""))


@pytest.fixture(params=["elf", "uf2", "bin"])
def any_file(request, tmp_path):
    if request.param == "elf":
        return firmware()
    content = load_image(firmware(), "rp2040").program.loaded_at(FLASH, 1 << 20)
    if request.param == "uf2":
        pages = range(0, len(content), 256)
        content = b"".join(
            struct.pack("<8s6I", b"UF2\nWQ]\x9e", 0x2000, FLASH + at, 256, at // 256, len(pages), FAMILY)
            + struct.pack("<476sI", content[at : at + 256], 0x0AB16F30)
            for at in pages
        )
    path = tmp_path / f"echo.{request.param}"
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("flags", [(), ("-DBY_INTERRUPT",), ("-DBY_DMA",)])
def test_it_boots_with_nothing_assumed_and_echoes(flags):
    with EmulatorLink(firmware(*flags), "rp2040") as link:
        assert (echo(link, MESSAGE), echo(link, b"x"), link.assumptions()) == (MESSAGE, b"x", ())


def test_each_format_starts_behind_its_loader(any_file):
    with EmulatorLink(any_file, "rp2040") as link:
        assert echo(link, b"ping") == b"ping"


def test_with_no_board_the_rp2040_is_suggested(any_file):
    with pytest.raises(UsageError, match=r"--board.*; it fits rp2040$"):
        load_image(any_file)


def test_the_uart_interrupts_at_its_level_and_then_after_a_silence():
    with EmulatorLink(firmware("-DBY_INTERRUPT"), "rp2040") as link:
        assert echo(link, MESSAGE[:35]) == MESSAGE[:35]
        assert list(Emulator(link).read("causes"))[:4] == [0x10, 0x10, 0x40, 0]
