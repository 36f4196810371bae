"""Every option of a target. Each is a query key, a command-line flag and a keyword of `connect`."""

import codecs
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from testbench.links.transports.process import split_command
from testbench.links.wrappers.faults import parse_faults


class TargetKind(StrEnum):
    SIM = "sim://"
    SERIAL = "a serial port"
    EXEC = "exec:"
    ELF = "an ELF"
    QEMU = "qemu:"
    PROJECT = "project:"
    REPLAY = "replay:"
    TVM = "tvm://"


@dataclass(frozen=True)
class Option:
    parse: Callable[[str], Any]  # raises ValueError
    kinds: set[TargetKind]
    metavar: str
    help: str
    repeatable: bool = False  # its value is then a list


def size(text: str) -> int:
    """A count such as 512, 0x200 or 64k."""
    match = re.fullmatch(r"(?:0x([0-9a-f]{1,16})|(\d{1,19}))(?:([kmg])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise ValueError("expected a whole number, such as 512 or 64k")
    number = int(match[1], 16) if match[1] else int(match[2])
    return number << 10 * " kmg".index(match[3] or " ")


def positive(text: str) -> int:
    if not (number := size(text)):
        raise ValueError("expected a number above 0")
    return number


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text

    return parse


def duration(text: str) -> float:
    """Seconds, such as 0.5, 2s or 10ms."""
    match = re.fullmatch(r"((?:\d{1,6}(?:\.\d*)?|\.\d+)(?:e-\d+)?) ?(ms|s)?", text.strip().lower())
    if not match:
        raise ValueError("expected a time under a million seconds, such as 0.5 or 10ms")
    return float(match[1]) / (1000 if match[2] == "ms" else 1)


def switch(text: str) -> bool:
    if text.lower() not in ("on", "off", "true", "false", "1", "0"):
        raise ValueError("expected on or off")
    return text.lower() in ("on", "true", "1")


def _flow(text: str) -> str:
    if text == "xonxoff":
        raise ValueError("frames hold any byte, XON and XOFF included; use rtscts, or --write-size")
    return one_of("none", "rtscts")(text)


def _escaped_bytes(text: str) -> bytes:
    return codecs.decode(text.encode(), "unicode_escape").encode("latin-1")


def _project_options(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    pairs = [pair.partition("=") for pair in text.split(",") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected NAME=VALUE,... or a JSON object")
    return {name.strip(): value for name, _, value in pairs}


def _project_steps(text: str) -> list[str]:
    return [one_of("build", "flash")(step.strip()) for step in text.split(",")]


_ANY = set(TargetKind)
_SIM, _SERIAL, _PROJECT = {TargetKind.SIM}, {TargetKind.SERIAL}, {TargetKind.PROJECT}
_FIRMWARE = {TargetKind.ELF, TargetKind.QEMU}
_ECHOING = {TargetKind.SERIAL, TargetKind.EXEC, TargetKind.PROJECT}

OPTIONS = {
    "protocol": Option(str, _ANY, "NAME|FILE", "a name, FILE.toml or FILE.py:Class (minrpc)"),
    "rx_buffer": Option(size, _SIM, "N", "the simulator's receive buffer, in bytes (65536)"),
    "advertise": Option(size, _SIM, "N", "a smaller buffer for the simulator to tell hosts of"),
    "heap": Option(size, _SIM, "N", "the simulator's heap, in bytes (16M)"),
    "functions": Option(Path, _SIM, "FILE.py", "add the file's public functions to the simulator"),
    "fifo": Option(positive, _SIM, "N", "give the simulator a UART FIFO of N bytes, which can overrun"),
    "fifo_latency": Option(duration, _SIM, "TIME", "how long bytes wait in that FIFO (10ms)"),
    "boot_noise": Option(_escaped_bytes, _SIM, "TEXT", r"what the simulator prints at boot; \n, \xff work"),
    "boot_delay": Option(duration, _SIM, "TIME", "how long the simulator is deaf after a reset"),
    "baud": Option(
        positive,
        _SIM | _SERIAL | _PROJECT | {TargetKind.ELF},
        "RATE",
        "the line's speed (115200 on a real port)",
    ),
    "flow": Option(_flow, _SERIAL, "none|rtscts", "flow control (none)"),
    "dtr": Option(switch, _SERIAL, "on|off", "DTR as the port opens (on, unless it is the reset line)"),
    "rts": Option(switch, _SERIAL, "on|off", "RTS as the port opens (on, unless it is the reset line)"),
    "reset": Option(one_of("dtr", "rts"), _SERIAL, "dtr|rts", "the line to pulse to reset the board"),
    "reset_command": Option(split_command, _SERIAL | _PROJECT, "COMMAND", "a command that resets the board"),
    "flash_command": Option(
        split_command, _SERIAL | _PROJECT, "COMMAND", "a command to run once, before connecting"
    ),
    "port_wait": Option(
        duration, _SERIAL, "TIME", "how long a port may be gone after a reset or a flash (10s)"
    ),
    "local_echo": Option(
        switch, _ECHOING, "on|off", "drop the echo of a two-wire line, such as RS-485 (off)"
    ),
    "write_size": Option(positive, _ANY, "N", "pace writes: at most N bytes at once"),
    "write_gap": Option(duration, _ANY, "TIME", "the pause after each paced write (10ms)"),
    "faults": Option(parse_faults, _ANY, "LIST", "a bad line, such as flip:0.001,d2h:drop@120"),
    "fault_seed": Option(size, _ANY, "N", "the seed of those faults (0)"),
    "project_options": Option(_project_options, _PROJECT, "NAME=VALUE,...", "for a project's API server"),
    "project_steps": Option(_project_steps, _PROJECT, "build,flash", "what that server does first, once"),
    "board": Option(str, _FIRMWARE, "NAME|FILE", "the board or part to emulate, such as stm32f411re"),
    "mocks": Option(Path, {TargetKind.ELF}, "FILE.py", "set pins, sensors and functions before the boot"),
    "svd": Option(Path, {TargetKind.ELF}, "FILE", "a CMSIS-SVD file, for the names of registers in reports"),
    "uart": Option(str, _FIRMWARE, "NAME", "the board's UART to talk to (the one that receives)"),
    "load": Option(str, _FIRMWARE, "FILE[@ADDRESS]", "another file to load; repeatable", repeatable=True),
    "symbols": Option(
        Path, _FIRMWARE, "FILE.elf", "names and lines for a HEX, binary or UF2", repeatable=True
    ),
    "budget": Option(positive, {TargetKind.ELF}, "N", "instructions without I/O that count as a hang"),
    "key": Option(str, {TargetKind.TVM}, "KEY", "the key of a TVM RPC server"),
    "dialect": Option(
        one_of("classic", "ffi"), {TargetKind.TVM}, "NAME", "classic or ffi packets (detected)"
    ),
}
