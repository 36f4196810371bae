"""Builds of the firmware in firmware/usb/. device.c lists the flags."""

from typing import NamedTuple

from testbench.firmware.toolchain import STUBS
from tests.emulator.firmwares import FOLDER, _compile, _digest, _link, _server

_USB = FOLDER / "usb"


class Chip(NamedTuple):
    board: str
    driver: str
    interrupt: int
    defines: str = ""


def _packet_memory(board, interrupt, defines, base=0x40005C00, memory=0x40006000):
    return Chip(board, "st_packet_memory", interrupt, f"BASE={base} MEMORY={memory} {defines}")


def _otg(board, interrupt=67, base=0x50000000):
    return Chip(board, "st_otg", interrupt, f"BASE={base}")


# One of each controller, and then the other places and layouts that ST has for its two.
CONTROLLERS = {
    "f4": _otg("stm32f407vg"),
    "g0": _packet_memory("stm32g0b1re", 8, "WORDS SOURCE=0x400100a0", memory=0x40009800),
    "nrf52840": Chip("nrf52", "nrf52840", 39),
    "rp2040": Chip("rp2040", "rp2040", 5),
}
CHIPS = CONTROLLERS | {
    "f0": _packet_memory("stm32f072rb", 31, "SPACING=1"),
    "f103": _packet_memory("stm32f103c8", 20, "SPACING=2 NO_PULL_UP"),
    "f105": _otg("stm32f105rc"),
    "f2": _otg("stm32f2"),
    "f303xc": _packet_memory("stm32f303vc", 20, "SPACING=2 NO_PULL_UP"),
    "f303xe": _packet_memory("stm32f303re", 20, "SPACING=1 NO_PULL_UP"),
    "f373": _packet_memory("stm32f373cc", 75, "SPACING=2 NO_PULL_UP"),
    "f7-hs": _otg("stm32f7", 77, 0x40040000),
    "g4-double": _packet_memory("stm32g4", 20, "SPACING=1 DOUBLE"),
    "l432": _packet_memory("stm32l432kc", 67, "SPACING=1", 0x40006800, 0x40006C00),
    "l476": _otg("stm32l476rg"),
}


def _build(name, flags, application):
    chip = CHIPS[name]
    defines = [f'DRIVER="{chip.driver}.h"', f"IRQ={chip.interrupt}", *chip.defines.split()]
    defines += ["MINRPC_STACK_SIZE=4096", f"HEADERS=0x{_digest(*sorted(_USB.glob('*.h')))}"]  # for the cache
    memory = _USB / ("st.ld" if chip.board.startswith("stm32") else f"{chip.driver}.ld")
    flags = (*(f"-D{each}" for each in defines), *flags)
    elf = _link("m0", (_USB / "device.c",), flags, application, (memory, STUBS / "ports" / "sections.ld"))
    return f"{elf}?board={chip.board}"


def echo(chip, *flags):
    """The target for echo.c."""
    return _build(chip, flags, [_compile("m0", _USB / "echo.c")])


def meter(chip, *flags):
    """The target for meter.c, which takes the flags."""
    return _build(chip, (), [_compile("m0", FOLDER / "meter.c", flags)])


def server(chip, *flags, bug=None):
    """The target for the C server, on one of CONTROLLERS."""
    return _build(chip, flags, _server("m0", bug))
