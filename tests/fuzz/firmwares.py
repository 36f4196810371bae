"""Builds of the firmware that only the fuzzer is tried on."""

from tests.emulator.firmwares import FOLDER, _default_layout, _link

UPDATER = FOLDER / "updater.toml"


def keyed(cpu, *flags):
    """A device with no description, on a Cortex-M. keyed.c lists the flags."""
    return _link(cpu, ("keyed.c",), flags, (), _default_layout(cpu))


def updater(cpu, *flags):
    """A device for UPDATER, on a Cortex-M. updater.c lists the bugs."""
    return _link(cpu, ("updater.c",), flags, (), _default_layout(cpu))
