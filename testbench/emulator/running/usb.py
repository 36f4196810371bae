"""What the USB host can tell of firmware: which port is open, and why one is not, or is silent."""

from testbench.emulator.machine.machine import Machine
from testbench.emulator.native import usb
from testbench.emulator.native.usb import Fault, Handshake, Phase, Request, UsbStatus
from testbench.errors import Stop, StopKind
from testbench.text import count

_ENUMERATING = (Phase.DEBOUNCING, Phase.RESETTING, Phase.ENUMERATING)
_REQUESTS = {
    Request.GET_DEVICE: "GET_DESCRIPTOR for the device",
    Request.SET_ADDRESS: "SET_ADDRESS",
    Request.GET_CONFIGURATION_SIZE: "GET_DESCRIPTOR for the configuration",
    Request.GET_CONFIGURATION: "GET_DESCRIPTOR for the configuration",
    Request.SET_CONFIGURATION: "SET_CONFIGURATION",
    Request.SET_LINE_CODING: "SET_LINE_CODING",
    Request.SET_CONTROL_LINES: "SET_CONTROL_LINE_STATE",
}
_FAULTS = {
    Fault.NONE: "has not yet answered {}",
    Fault.TIMEOUT: "did not answer {}",
    Fault.STALL: "stalled {}",
    Fault.DESCRIPTOR: "answered {} with a descriptor that is not valid at full speed",
    Fault.LONG_PACKET: "answered {} with more bytes than it may",
}
_CLASSES = {
    1: "audio",
    2: "communications",
    3: "HID",
    8: "mass storage",
    10: "CDC data",
    14: "video",
    0xFE: "DFU or test and measurement",
    0xFF: "vendor-specific",
}


def _statuses(machine: Machine) -> dict[int, UsbStatus]:
    """Of each USB controller, by its number among the serial ports."""
    ports = range(len(machine.image.board.uarts))
    return {port: status for port in ports if (status := usb.status(machine.engine.core, port))}


def is_enumerating(machine: Machine) -> bool:
    return any(status.phase in _ENUMERATING for status in _statuses(machine).values())


def open_ports(machine: Machine) -> list[int]:
    return [port for port, status in _statuses(machine).items() if status.phase == Phase.OPEN]


def clues(machine: Machine) -> list[str]:
    """Why each controller that is attached, or is the one to talk to, has no open port."""
    return [
        _why_closed(machine.image.board.uarts[port].name, status)
        for port, status in _statuses(machine).items()
        if status.phase != Phase.OPEN and (status.phase != Phase.DETACHED or port == machine.controls.uart)
    ]


def _why_closed(name: str, status: UsbStatus) -> str:
    if status.phase == Phase.DETACHED:
        return f"it has {'detached' if status.has_opened else 'not attached'} its device on {name}"
    if status.phase == Phase.NO_PORT:
        classes = status.classes[: status.interface_count]
        names = ", ".join(dict.fromkeys(_CLASSES.get(each, f"class {each:#04x}") for each in classes))
        return f"its device on {name} has no CDC-ACM serial port (its interfaces: {names or 'none'})"
    fault = _FAULTS[Fault(status.fault)].format(_REQUESTS[Request(status.request)])
    return f"its device on {name} has not been enumerated: it {fault}"


def cause_of_silence(machine: Machine) -> Stop | None:
    """What keeps a request or a reply from passing the connected port, if that is one on USB."""
    port = machine.controls.uart
    status = _statuses(machine).get(port)
    if not status or not status.has_opened:
        return None
    cause = _why_blocked(status, machine.unread)
    if status.phase != Phase.OPEN:
        cause = f"the port is gone, as {_why_closed(machine.image.board.uarts[port].name, status)}"
    return Stop(StopKind.USB, f"usb: {cause}") if cause else None


def _why_blocked(status: UsbStatus, unread: int) -> str | None:
    if status.fault == Fault.LONG_PACKET:
        return f"IN endpoint {status.in_endpoint} sent a longer packet than its descriptor allows"
    if status.held and status.in_handshake != Handshake.ACK:
        return (
            f"the reply ends with a full packet of {status.held} bytes, and no empty packet (ZLP) follows, "
            "so the host keeps waiting for the rest"
        )
    if status.in_handshake == Handshake.STALL:
        return f"IN endpoint {status.in_endpoint} is stalled"
    if unread and status.out_handshake != Handshake.ACK:
        state = "is stalled" if status.out_handshake == Handshake.STALL else "has not been made ready again"
        left = count(unread, "byte")
        return f"OUT endpoint {status.out_endpoint} {state}, so the host still has {left} to send"
    return None
