"""Every error that the testbench raises. Each says whose fault it was by its exit status."""

from dataclasses import dataclass, field
from enum import StrEnum

from testbench.text import printable


@dataclass(frozen=True)
class Location:
    """A place in firmware. A stripped ELF has only the address."""

    address: int
    function: str | None = None
    file: str | None = None
    line: int | None = None
    inlined: bool = False  # into the next location of its chain
    interrupted_by: str = ""  # the exception whose handler comes before it in its chain

    def __str__(self) -> str:
        text = self.function or f"{self.address:#010x}"
        if self.file:
            text += f" at {self.file}:{self.line}"
        return printable(text) + (" (inlined)" if self.inlined else "")


class StopKind(StrEnum):
    """The values of `Stop.kind` that are not a sanitizer's name for what it caught."""

    SPIN = "spin"
    LATE = "late"
    OVERRUN = "overrun"
    USB = "usb"
    OVER_BUDGET = "over budget"
    EXIT = "exit"
    RESTART = "restart"
    WATCHDOG = "watchdog"
    BOOT_LOOP = "boot loop"
    BUS_FAULT = "bus fault"
    WRITE_TO_FLASH = "write to flash"
    WILD_JUMP = "wild jump"
    STACK_OVERFLOW = "stack overflow"
    ILLEGAL_INSTRUCTION = "illegal instruction"
    BREAKPOINT = "breakpoint"
    SYSTEM_CALL = "system call"
    LOCKUP = "lockup"
    DIVISION_BY_ZERO = "division by zero"
    FPU_OFF = "FPU off"
    MPU_FAULT = "MPU fault"

    def __repr__(self) -> str:
        return repr(self.value)  # to a user, it is a string


@dataclass(frozen=True)
class Stop:
    """Why a device does not answer, as far as its link can see."""

    kind: str  # "spin", "overrun", "exit", "bus fault", "stack overflow" and the like
    summary: str
    chain: tuple[Location, ...] = ()  # innermost first
    registers: dict[str, int] = field(default_factory=dict)
    output: str = ""  # the last of what a process wrote to its standard error

    @property
    def halted(self) -> bool:
        """Whether only a reset brings it back. A UART that overran has just lost bytes."""
        goes_on = StopKind.OVERRUN, StopKind.LATE, StopKind.USB, StopKind.OVER_BUDGET
        return self.kind not in goes_on and not self.restarted

    @property
    def restarted(self) -> bool:
        """Whether the firmware has booted again, and `chain` is where it was before."""
        return self.kind in (StopKind.RESTART, StopKind.WATCHDOG)

    @property
    def crashed(self) -> bool:
        return self.halted and self.kind != StopKind.SPIN

    def lines(self) -> list[str]:
        lines = [printable(self.summary)]
        for depth, place in enumerate(self.chain):
            relation = f"{place.interrupted_by} interrupted" if place.interrupted_by else "called from"
            lines.append(f"  {relation if depth or place.interrupted_by else 'in'} {place}")
        cells = [f"{name:>4}={value:08x}" for name, value in self.registers.items()]
        lines += [" ".join(cells[start : start + 6]) for start in range(0, len(cells), 6)]
        return lines + [f"  | {printable(line)}" for line in self.output.splitlines()]


@dataclass(frozen=True)
class Evidence:
    """What the link saw while a request went wrong."""

    partial: str = ""  # the part of a frame that came
    dropped: tuple[str, ...] = ()  # frames that came damaged
    noise: bytes = b""
    logs: tuple[str, ...] = ()
    stop: Stop | None = None
    line: tuple[str, ...] = ()  # frames which show that the line changes or echoes bytes
    assumed: tuple[str, ...] = ()  # what an emulator has had to make up so far
    power_cut: tuple[str, ...] = ()  # after which it happened
    injected: tuple[str, ...] = ()  # the latest faults that the user has had put on the line

    def lines(self) -> list[str]:
        lines = list(self.power_cut)
        if faults := ", ".join(self.injected):
            lines.append(f"the device may be sound: injected faults struck before this ({faults})")
        lines += [f"arrived: {self.partial}"] if self.partial else []
        lines += [f"dropped: {reason}" for reason in self.dropped]
        lines += self.line
        if self.noise:
            lines.append(f'outside any frame: "{printable(self.noise)}"')
        lines += [f"device log: {printable(line)}" for line in self.logs]
        lines += self.stop.lines() if self.stop else []
        return lines + [f"this follows the emulator's assumption that {text}" for text in self.assumed]


class Error(Exception):
    """The base of every error that testbench raises."""

    exit_status = 2


class UsageError(Error, ValueError):
    """An argument, a target string or an input file that the testbench cannot work with."""


class RequestTooLarge(UsageError):
    """A call that would overflow the device's receive buffer. It was not sent."""


class NotFound(Error, LookupError):
    """The device has no function of that name."""

    exit_status = 1


class FormatError(Error):
    """The file under test is damaged."""

    exit_status = 1


class LinkError(Error):
    """A link could not be opened, or cannot do what was asked. This is no verdict on the firmware."""


class Unsupported(LinkError):
    """The firmware has done something that the emulator cannot follow. A reset of the link undoes it."""


class NeverListened(Unsupported):
    """Emulated firmware has not got as far as its serial port. `stop` is how it stopped, if it did."""

    def __init__(self, message: str, stop: Stop | None = None) -> None:
        super().__init__(message)
        self.stop = stop


class DeviceError(Error):
    """The device did not do what was asked.

    Args:
        message: What went wrong.
        evidence: What the link saw meanwhile, such as noise and logs. It is printed after the message.
    """

    exit_status = 1

    def __init__(self, message: str, evidence: Evidence | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.evidence = evidence or Evidence()

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.evidence.lines()])


class RemoteError(DeviceError):
    """The device refused the request: with an error message of its protocol, or minRPC's Exception."""


class DeviceTimeout(DeviceError):
    """No reply came in time. The request may or may not have run."""


class HandshakeError(DeviceTimeout):
    """No session could be started."""


class DeviceReset(DeviceError):
    """The device restarted, and has lost its blocks and handles."""


class ProtocolError(DeviceError):
    """The device's answer was malformed, or of the wrong kind."""


class LinkClosed(DeviceError):
    """The other end has gone: a process ended, a port vanished, a socket closed."""
