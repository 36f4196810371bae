"""The one interface between a host and a device."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

from testbench.errors import DeviceTimeout, LinkClosed, LinkError, Stop
from testbench.links.power_cuts import FlashRecording, PowerCut
from testbench.wire.loader import load_protocol
from testbench.wire.protocol import WireProtocol

BITS_PER_BYTE = 10  # on a UART, with the start and stop bits
_DRAIN_TIME = 5.0  # seconds


def sleep_until(moment: float) -> None:
    """`moment` is by `time.monotonic`."""
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


@dataclass(frozen=True)
class Traits:
    """What a job may know about a link without knowing its kind.

    Attributes:
        name: What messages call the link.
        disposable: Whether nothing that is sent to it can harm real hardware.
        resettable: Whether its `reset` works.
        framed: False where packets travel with no frames, as on TVM's TCP connections.
        dialect: The dialect of such packets, if the user has named it.
        byte_time: The seconds that one byte takes on the wire; 0 if that is negligible.
        boot_time: The seconds that the device is known to need for its first answer.
        if_silent: Advice to show when the device sends nothing at all.
        protocol: What its device speaks; None stands for minRPC.
    """

    name: str
    disposable: bool = False
    resettable: bool = False
    framed: bool = True
    dialect: str | None = None
    byte_time: float = 0.0
    boot_time: float = 0.0
    if_silent: str = ""
    protocol: WireProtocol | None = None


class Emulator(Protocol):
    """What runs a link's device, and sees which of its code runs."""

    @property
    def instruments(self) -> Any:
        """Its `Instruments`, which only the layers above the emulator can name."""

    @property
    def seconds(self) -> float:
        """The device's own time. Raises `LinkClosed`."""

    @property
    def is_readable(self) -> bool: ...
    def advance(self, seconds: float) -> bool: ...
    def coverage(self) -> Any: ...
    def assumptions(self, ever: bool = False) -> tuple[str, ...]: ...

    def preempt(self, byte: int, instructions: int) -> None:
        """As `Instruments.preempt`, but through the link, where `replay --gdb` notes what it must repeat."""

    def warnings(self) -> tuple[str, ...]:
        """What the firmware has ever done that the chip allows, but that is probably a mistake."""

    @property
    def power_cycles(self) -> int:
        """How often the power has been cut, so that a client can tell when to start a new session."""

    @property
    def last_cut(self) -> PowerCut | None:
        """From which the firmware has booted, until its recording is finished or the link starts afresh."""

    def power_cycle(self, seed: int) -> None:
        """Boot from cold, with noise in RAM."""

    def await_restart(self, seconds: float) -> None:
        """For firmware that has been asked to reset within that time: let it, and boot to the end."""

    def record_flash(self, action: Callable[[], object]) -> FlashRecording:
        """Run the action, and keep what is needed to cut the power in it."""

    def take_restart(self) -> Stop | None:
        """Where the firmware has restarted itself, if it has since the last call."""

    def explain_silence(self, stop: Stop | None) -> str:
        """After the first request has had no answer: where the firmware is, and what it has printed.

        Raises `NeverListened` if it has not taken the request.
        """


class Link(ABC):
    """A two-way byte stream to a device. A subclass sets `traits` and writes `read`, `write` and `close`."""

    traits: Traits
    _closed = False

    @abstractmethod
    def read(self, timeout: float) -> bytes:
        """Wait up to `timeout` seconds for bytes from the device.

        Returns:
            Some bytes, as soon as there are any, or `b""` when the time is up. A device on virtual time says
                so at once when it knows that nothing would come, so callers take `b""` as the timeout and do
                not look at their own clock.

        Raises:
            LinkClosed: The other end has gone.
        """

    @abstractmethod
    def write(self, data: bytes, timeout: float) -> int:
        """Offer `data` to the device, and wait up to `timeout` seconds for it to take some.

        Returns:
            How many bytes were taken; 0 means that the time is up.

        Raises:
            LinkClosed: The other end has gone.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the device. It is bounded in time, and can be repeated."""

    def drain(self, timeout: float) -> None:  # noqa: B027
        """Wait up to `timeout` seconds until what `write` took has left this process."""

    def pause(self, seconds: float) -> None:
        """Keep the line to the device idle for `seconds` after the last byte that was written."""
        self.drain(_DRAIN_TIME)
        time.sleep(seconds)

    def backlog(self) -> int:
        """Return how many written bytes the device has yet to take, or 0 if the link cannot tell."""
        return 0

    def foresee(self, data: bytes) -> bytes:
        """Return what would reach the port if `data` were written next. Only injected faults change it."""
        return data

    def spare(self, size: int) -> None:  # noqa: B027
        """Let the next `size` bytes that are written reach the port unchanged."""

    def take_injected(self) -> tuple[str, ...]:
        """Return the latest few faults that were injected since the last call, as `faults` writes them."""
        return ()

    def forget_at_reset(self) -> None:  # noqa: B027
        """Let the next reset also undo what the device has stored, if it is emulated or simulated."""

    def reset(self) -> None:
        """Restart the device, and forget bytes in flight. Raises `LinkError` if the link cannot."""
        raise LinkError(f"{self.traits.name} cannot reset its device")

    def diagnose(self) -> Stop | None:
        """After a timeout, return why the device is silent; None if it seems well or the link cannot tell."""
        return None

    @property
    def emulator(self) -> Emulator | None:
        """The emulator behind this link, through any wrappers. A link that has one can take snapshots."""
        return None

    def snapshot(self) -> Any:
        """Return the state of the device and the line, for `restore`. Raises `LinkError` if not emulated."""
        raise LinkError(f"{self.traits.name} cannot take a snapshot of its device")

    def restore(self, snapshot: Any) -> None:
        """Go back to a `snapshot` of this link. Raises `LinkError` if the device is not emulated."""
        raise LinkError(f"{self.traits.name} cannot restore a snapshot of its device")

    def send(self, data: bytes, timeout: float) -> None:
        """Write every byte of `data` once. Raises `DeviceTimeout` if that takes over `timeout` seconds."""
        deadline = time.monotonic() + timeout
        sent, offer = 0, len(data)
        while sent < len(data):
            taken = self.write(data[sent : sent + offer], max(0.0, deadline - time.monotonic()))
            if not taken:
                raise DeviceTimeout(f"{self.traits.name} took only {sent:,} of {len(data):,} bytes in time")
            sent += taken
            offer = 2 * taken + 4096  # copying all the rest for each short write would be quadratic

    def _require_open(self) -> None:
        if self._closed:
            raise LinkClosed(f"the link to {self.traits.name} was closed")

    def __enter__(self) -> Self:
        self._entered_by = os.getpid()
        return self

    def __exit__(self, *exc_info: object) -> None:
        # A forked child leaves the block too, but the link is not its own.
        if os.getpid() == self._entered_by:
            self.close()


def start_afresh(link: Link) -> None:
    """Reset the device for a check, a case or a test, which must not see what an earlier one has stored."""
    link.forget_at_reset()
    link.reset()


def protocol_of(link: Link) -> WireProtocol:
    return link.traits.protocol or load_protocol()


class LinkWrapper(Link):
    """Passes everything on to another link. Logging, recording, pacing and faults each override a part.

    A wrapper whose state decides what arrives must add that state to `snapshot` and `restore`. One that
    changes the bytes that are written must say so in `foresee`, and obey `spare`.
    """

    def __init__(self, inner: Link) -> None:
        self.inner = inner
        self.traits = inner.traits

    def read(self, timeout: float) -> bytes:
        return self.inner.read(timeout)

    def write(self, data: bytes, timeout: float) -> int:
        return self.inner.write(data, timeout)

    def close(self) -> None:
        self.inner.close()

    def drain(self, timeout: float) -> None:
        self.inner.drain(timeout)

    def pause(self, seconds: float) -> None:
        self.inner.pause(seconds)

    def backlog(self) -> int:
        return self.inner.backlog()

    def foresee(self, data: bytes) -> bytes:
        return self.inner.foresee(data)

    def spare(self, size: int) -> None:
        self.inner.spare(size)

    def take_injected(self) -> tuple[str, ...]:
        return self.inner.take_injected()

    def forget_at_reset(self) -> None:
        self.inner.forget_at_reset()

    def reset(self) -> None:
        self.inner.reset()

    def diagnose(self) -> Stop | None:
        return self.inner.diagnose()

    @property
    def emulator(self) -> Emulator | None:
        return self.inner.emulator

    def snapshot(self) -> Any:
        return self.inner.snapshot()

    def restore(self, snapshot: Any) -> None:
        self.inner.restore(snapshot)
