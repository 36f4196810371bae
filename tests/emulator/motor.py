"""The example with a protocol of its own, built for the emulator."""

from pathlib import Path

from tests.emulator.firmwares import _link

FOLDER = Path(__file__).parents[2] / "examples" / "motor"


def motor():
    """The ELF, and its protocol's description."""
    return _link("m3", (FOLDER / "motor.c",), (), (), (FOLDER / "motor.ld",)), FOLDER / "motor.toml"


def motor_line(text):
    lines = (FOLDER / "motor.c").read_text("utf-8").splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)
