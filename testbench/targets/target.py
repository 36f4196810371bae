"""Target strings."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from testbench.errors import LinkError, UsageError
from testbench.links.base import Link
from testbench.links.protocol import LinkProtocol
from testbench.links.transports.process import ProcessLink, run_command, split_command
from testbench.links.wrappers.echo import EchoDroppingLink
from testbench.links.wrappers.faults import FaultyLink
from testbench.links.wrappers.pacing import DEFAULT_GAP, PacedLink
from testbench.targets.options import OPTIONS, Option, TargetKind
from testbench.wire.loader import load_protocol
from testbench.wire.protocol import WireProtocol

DEFAULT_TARGET = "sim://"

_PREFIXES = {kind.value: kind for kind in TargetKind if kind not in (TargetKind.SERIAL, TargetKind.ELF)}
# pyserial's own query keys. It has no readable error for another, or for a missing port number.
_URL_KEYS = {"socket": ["logging"], "rfc2217": ["logging", "ign_set_control", "poll_modem", "timeout"]}
_UART_OPTIONS = ("baud", "fifo", "fifo_latency", "boot_noise", "boot_delay")
_NEEDS = {"write_gap": "write_size", "fault_seed": "faults", "fifo_latency": "fifo"}


@dataclass(frozen=True)
class Target:
    """A parsed target. It holds nothing open, so it can be sent to another process."""

    text: str
    kind: TargetKind
    address: str
    options: dict[str, Any]
    _done: set[str] = field(default_factory=set, compare=False, repr=False)  # options that act only once

    @property
    def protocol(self) -> WireProtocol | None:
        """The one that its options name, if any. Raises `UsageError`."""
        return load_protocol(self.options["protocol"]) if "protocol" in self.options else None

    def speaking(self, protocol: WireProtocol) -> "Target":
        """The same target with this protocol, which is loaded already."""
        return replace(self, options=self.options | {"protocol": protocol})

    @property
    def lacks_mocks(self) -> bool:
        """Whether it could have mocks, and has none. A board has the real things in their place."""
        return self.kind is TargetKind.ELF and "mocks" not in self.options

    def open(self) -> Link:
        """A new link. Only the first one flashes the board."""
        options = {key: value for key, value in self.options.items() if key not in self._done}
        given = load_protocol(options.pop("protocol")) if "protocol" in options else None
        protocol = self._recorded_protocol(given) if self.kind is TargetKind.REPLAY else load_protocol(given)
        faults, seed = options.pop("faults", None), options.pop("fault_seed", 0)
        size, gap = options.pop("write_size", None), options.pop("write_gap", DEFAULT_GAP)
        echoes = options.pop("local_echo", False)
        if "reset_command" in options:
            if not shutil.which(program := options["reset_command"][0]):  # or it shows only after a hang
                raise LinkError(f"cannot run the reset command {program}: there is no such program")
            options["reset_command"] = partial(self._reset, options["reset_command"])
        if "flash_command" in options:
            run_command(self._command(options.pop("flash_command")), "flash")
            self._done.add("flash_command")
        link = self._open_device(LinkProtocol.of(protocol), options)
        link.traits = replace(link.traits, protocol=protocol)
        self._done.add("project_steps")
        if echoes:
            link = EchoDroppingLink(link)
        if faults:
            try:
                link = FaultyLink(link, faults, seed)
            except UsageError:  # a fault names no message of the protocol
                link.close()
                raise
        return PacedLink(link, size, gap) if size else link

    def _recorded_protocol(self, given: WireProtocol | None) -> WireProtocol:
        from testbench.trace.capture import open_capture

        if Path(self.address).is_dir():
            raise UsageError(
                f"{self.address} is a folder, which only pytest can replay; name one capture in it"
            )
        return open_capture(self.address, given)[0]

    def _command(self, words: list[str]) -> list[str]:
        """With this board's `{port}` and `{serial}`, so that one command serves a rack."""
        from testbench.links.transports import ports

        for mark, look_up in ("{port}", ports.device_of), ("{serial}", ports.serial_number):
            if any(mark in word for word in words):
                if not (value := look_up(self.address)):
                    raise LinkError(f"the command needs the {mark} of {self.address}; see `testbench ports`")
                words = [word.replace(mark, value) for word in words]
        return words

    def _reset(self, words: list[str]) -> None:
        run_command(self._command(words), "reset")

    def _open_device(self, protocol: LinkProtocol, options: dict[str, Any]) -> Link:
        # Each kind is imported as it is needed: Unicorn and numpy are slow to load.
        match self.kind:
            case TargetKind.SIM:
                from testbench.links.transports.functions import load_functions
                from testbench.links.transports.simulated import SimulatorLink
                from testbench.links.transports.simulated_uart import UartLink

                if "functions" in options:
                    options["functions"] = load_functions(options["functions"])
                uart = {key: options.pop(key) for key in _UART_OPTIONS if key in options}
                return (UartLink if uart else SimulatorLink)(protocol.simulator(**options), self.text, **uart)
            case TargetKind.SERIAL:
                from testbench.links.transports.serial_port import SerialLink

                awaited = "flash_command" in self.options or "port_wait" in options
                return SerialLink(self.address, awaited=awaited, **options)
            case TargetKind.EXEC:
                return ProcessLink(split_command(self.address), self.text)
            case TargetKind.ELF:
                from testbench.emulator.link import EmulatorLink

                if "mocks" in options:
                    from testbench.targets.mocks import install_mocks

                    options["before_boot"] = partial(install_mocks, options.pop("mocks"))
                return EmulatorLink(Path(self.address), **options)
            case TargetKind.QEMU:
                from testbench.emulator.qemu.link import QemuLink

                return QemuLink(Path(self.address), **options)
            case TargetKind.PROJECT:
                from testbench.links.microtvm.project import ProjectLink

                return ProjectLink(Path(self.address), protocol=protocol, **options)
            case TargetKind.REPLAY:
                return protocol.replay(Path(self.address))
            case TargetKind.TVM:
                return protocol.open_server(self.address, **options)


def parse_target(target: str | os.PathLike[str], **given: Any) -> Target:
    """`given` options win over those in the string, and None stands for one that was not given."""
    text = os.fspath(target)
    kind, address, query = split_target(text)
    address, options, for_project = _read_query(kind, address, query)
    options |= {key: value for key, value in given.items() if value is not None}
    table = _options_of(kind, options)
    options = {key: _option(kind, table, key, value) for key, value in options.items()}
    if for_project:
        options["project_options"] = for_project | options.get("project_options", {})
    for key, needed in _NEEDS.items():
        if key in options and needed not in options:
            raise UsageError(f"{key} has no effect without {needed}")
    return Target(text, kind, address, options)


def split_target(text: str) -> tuple[TargetKind, str, str]:
    """A target's kind, its address and its query."""
    prefix = next((prefix for prefix in _PREFIXES if text.startswith(prefix)), "")
    address, query = text.removeprefix(prefix), ""
    if prefix != "exec:":  # a command may hold any character
        address, _, query = address.partition("?")
    kind = _PREFIXES.get(prefix) or (TargetKind.ELF if _is_firmware(address) else TargetKind.SERIAL)
    if bool(address) == (kind is TargetKind.SIM) or (
        kind is TargetKind.SERIAL and address.rstrip(":/") == "sim"
    ):
        raise UsageError(f"{text!r} is not a target; try sim://, sim://?rx_buffer=512, a port or an ELF")
    scheme = address.partition("://")[0]
    if kind is TargetKind.SERIAL and scheme in _URL_KEYS and not re.fullmatch(r"\w+://.+:\d{1,5}/?", address):
        raise UsageError(f"{text!r} is not a target; write {scheme}://HOST:PORT")
    return kind, address, query


def _read_query(kind: TargetKind, address: str, query: str) -> tuple[str, dict[str, Any], dict[str, str]]:
    """Hands each key to its owner: pyserial's go back on the address, then come ours, then a project's."""
    scheme = address.partition("://")[0]
    options: dict[str, Any] = {}
    foreign, for_project = [], {}
    for pair in filter(None, query.split("&")):
        key, _, value = pair.partition("=")
        name = key.replace("-", "_")
        if (
            kind is TargetKind.SERIAL
            and "://" in address
            and name not in OPTIONS
            and key in _URL_KEYS.get(scheme, [key])
        ):
            foreign.append(pair)  # pyserial's own
        elif kind is TargetKind.PROJECT and not _takes(kind, name):
            for_project[key] = unquote(value)
        elif name in OPTIONS and OPTIONS[name].repeatable:
            options.setdefault(name, []).append(unquote(value))
        else:
            options[name] = unquote(value)
    if foreign:
        address += "?" + "&".join(foreign)
    return address, options, for_project


def _is_firmware(address: str) -> bool:
    """By its name too, so that a missing or wrong file is not reported as a missing port."""
    if "://" in address or address.startswith("usb:"):
        return False
    suffixes = ".elf", ".axf", ".out", ".o", ".bin", ".hex", ".uf2", ".srec", ".s19", ".s28", ".s37", ".mot"
    file = re.sub(r"@\w+$", "", address)  # a raw binary may have its address
    return file.lower().endswith(suffixes) or os.path.isfile(file)  # noqa: PTH113 (it never raises)


def _takes(kind: TargetKind, key: str) -> bool:
    return key in OPTIONS and kind in OPTIONS[key].kinds


def _options_of(kind: TargetKind, given: Mapping[str, Any]) -> dict[str, Option]:
    """Those of this kind of target, and those of the protocol's simulator if `given` needs them."""
    table = {name: option for name, option in OPTIONS.items() if kind in option.kinds}
    if kind is TargetKind.SIM and "protocol" in given and given.keys() - table.keys():
        for name, parse in LinkProtocol.of(load_protocol(given["protocol"])).simulator_options.items():
            table[name] = Option(parse, {kind}, "VALUE", "")
    return table


def _option(kind: TargetKind, table: Mapping[str, Option], key: str, value: Any) -> Any:
    if key not in table:
        known = ", ".join(table)
        raise UsageError(f"{kind} has no option {key!r}; it takes {known}")
    if isinstance(value, WireProtocol):
        return value
    try:
        if table[key].repeatable:
            values = value if isinstance(value, list | tuple) else [value]
            return [table[key].parse(_as_text(each)) for each in values]
        return table[key].parse(_as_text(value))
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{key}={value}: {error}") from error


def _as_text(value: Any) -> str:
    """A keyword's value, as it would be typed."""
    match value:
        case Mapping():
            return json.dumps(dict(value), default=os.fspath)
        case bytes():
            return value.decode("latin-1").encode("unicode_escape").decode()
    return str(value)
