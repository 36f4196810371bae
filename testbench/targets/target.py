"""Target strings."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.targets.options import OPTIONS, Kind

DEFAULT_TARGET = "sim://"

_PREFIXES = {"sim://": Kind.SIM, "exec:": Kind.EXEC, "qemu:": Kind.QEMU, "tvm://": Kind.TVM}


@dataclass(frozen=True)
class Target:
    """A parsed target. It holds nothing open, so it can be sent to another process."""

    text: str
    kind: Kind
    address: str
    options: dict[str, Any]

    def open(self) -> Link:
        # Each kind is imported as it is needed: Unicorn and numpy are slow to load.
        options = dict(self.options)
        match self.kind:
            case Kind.SIM:
                from testbench.sim.library import load_functions
                from testbench.sim.link import SimulatorLink
                from testbench.sim.mcu import Simulator

                if "functions" in options:
                    options["functions"] = load_functions(options["functions"])
                return SimulatorLink(Simulator(**options), self.text)
            case Kind.SERIAL:
                from testbench.links.serial_port import SerialLink

                return SerialLink(self.address, **options)
            case Kind.EXEC:
                from testbench.links.process import ProcessLink, split_command

                return ProcessLink(split_command(self.address), self.text)
            case Kind.ELF:
                from testbench.emulator.link import EmulatorLink

                return EmulatorLink(Path(self.address), **options)
            case Kind.QEMU:
                from testbench.emulator.qemu import QemuLink

                return QemuLink(Path(self.address), **options)
            case Kind.TVM:
                from testbench.links.tcp import TvmLink

                return TvmLink(self.address, **options)


def parse_target(target: str | os.PathLike[str], **given: Any) -> Target:
    """`given` options win over those in the string, and None stands for one that was not given."""
    text = os.fspath(target)
    prefix = next((prefix for prefix in _PREFIXES if text.startswith(prefix)), "")
    address, query = text.removeprefix(prefix), ""
    if prefix != "exec:":  # a command may hold any character
        address, _, query = address.partition("?")
    kind = _PREFIXES.get(prefix) or (Kind.ELF if _is_firmware(address) else Kind.SERIAL)
    if bool(address) == (kind is Kind.SIM):
        raise UsageError(f"{text!r} is not a target; try sim://, sim://?rx_buffer=512, a port or an ELF")

    options: dict[str, Any] = {}
    foreign = []
    for pair in filter(None, query.split("&")):
        key, _, value = pair.partition("=")
        if kind is Kind.SERIAL and "://" in address and key.replace("-", "_") not in OPTIONS:
            foreign.append(pair)  # pyserial's own
        else:
            options[key.replace("-", "_")] = unquote(value)
    if foreign:
        address += "?" + "&".join(foreign)
    options |= {key: value for key, value in given.items() if value is not None}
    return Target(text, kind, address, {key: _option(kind, key, value) for key, value in options.items()})


def _is_firmware(address: str) -> bool:
    """By its name too, so that a missing or wrong file is not reported as a missing port."""
    path = Path(address)
    return path.suffix.lower() in (".elf", ".axf", ".out", ".o", ".bin", ".hex") or path.is_file()


def _option(kind: Kind, key: str, value: Any) -> Any:
    if key not in OPTIONS or kind not in OPTIONS[key].kinds:
        known = ", ".join(name for name, option in OPTIONS.items() if kind in option.kinds)
        raise UsageError(f"{kind} has no option {key!r}; it takes {known or 'none'}")
    try:
        return OPTIONS[key].parse(str(value))
    except ValueError as error:
        raise UsageError(f"{key}={value}: {error}") from error
