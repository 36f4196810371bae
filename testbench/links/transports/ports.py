"""The serial ports of this machine, and their names by USB serial number."""

import os
import re
from collections import Counter
from dataclasses import dataclass

from serial.tools import list_ports

USB_PREFIX = "usb:"


@dataclass(frozen=True)
class Port:
    device: str
    usb_id: str | None
    serial_number: str | None
    description: str
    target: str  # the name that survives replugging, if there is one


def find_ports() -> list[Port]:
    # By location, since the interfaces of one board keep that order whichever device names they get.
    found = sorted(list_ports.comports(), key=lambda port: (port.location or "", port))
    totals = Counter(port.serial_number for port in found)
    seen: Counter[str] = Counter()
    ports = []
    for port in found:
        target = port.device
        if number := port.serial_number:
            seen[number] += 1
            target = USB_PREFIX + number + (f"/{seen[number]}" if totals[number] > 1 else "")
        usb_id = None if port.vid is None else f"{port.vid:04x}:{port.pid:04x}"
        description = "" if port.description == "n/a" else port.description
        ports.append(Port(port.device, usb_id, port.serial_number, description, target))
    return ports


def serial_number(name: str) -> str | None:
    """That of the board behind a port's name. A `usb:` board need not be plugged in."""
    if name.startswith(USB_PREFIX):
        return re.sub(r"/\d+$", "", name.removeprefix(USB_PREFIX))
    return next((port.serial_number for port in find_ports() if port.device == device_of(name)), None)


def device_of(name: str) -> str | None:
    """What a port's name stands for now, which is the same for all its names. None if it is unplugged."""
    if name.startswith(USB_PREFIX):
        return next((port.device for port in find_ports() if port.target.lower() == name.lower()), None)
    return os.path.realpath(name) if os.path.lexists(name) else name


def is_pty(name: str) -> bool:
    return bool(re.fullmatch(r"/dev/(pts/\d+|ttys\d{3,})", os.path.realpath(name)))
