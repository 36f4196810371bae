"""Firmware for the RP2040."""

from tests.emulator.firmwares import FOLDER, _link


def firmware(*flags):
    """firmware/rp2040.c lists the flags."""
    return _link("m0", ("rp2040.c",), flags, (), (FOLDER / "rp2040.ld",))
