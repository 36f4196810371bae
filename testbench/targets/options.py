"""Every option of a target. Each is a query key, a command-line flag and a keyword of `connect`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any


class Kind(StrEnum):
    SIM = "sim://"
    SERIAL = "a serial port"
    EXEC = "exec:"
    ELF = "an ELF"
    QEMU = "qemu:"
    TVM = "tvm://"


@dataclass(frozen=True)
class Option:
    parse: Callable[[str], Any]  # raises ValueError
    kinds: set[Kind]
    metavar: str
    help: str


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


OPTIONS = {
    "rx_buffer": Option(size, {Kind.SIM}, "N", "the simulator's receive buffer, in bytes (65536)"),
    "advertise": Option(size, {Kind.SIM}, "N", "a smaller buffer for the simulator to tell hosts of"),
    "heap": Option(size, {Kind.SIM}, "N", "the simulator's heap, in bytes (16M)"),
    "functions": Option(Path, {Kind.SIM}, "FILE.py", "add the file's public functions to the simulator"),
    "baud": Option(positive, {Kind.SERIAL}, "RATE", "the line's speed (115200)"),
    "board": Option(str, {Kind.ELF, Kind.QEMU}, "NAME|FILE", "the board to run an ELF on"),
    "budget": Option(positive, {Kind.ELF}, "N", "instructions without I/O that count as a hang"),
    "key": Option(str, {Kind.TVM}, "KEY", "the key of a TVM RPC server"),
    "dialect": Option(one_of("classic", "ffi"), {Kind.TVM}, "NAME", "classic or ffi (found by itself)"),
}
