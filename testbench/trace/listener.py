"""What the logging channel and `decode` ask of a protocol's listener."""

from abc import ABC, abstractmethod

from testbench.trace.events import Sink
from testbench.wire.frames import Direction

SENDERS = {Direction.TO_DEVICE: "host", Direction.TO_HOST: "device"}


class Listener(ABC):
    """Bytes of both directions in, events out. It has no I/O and no clock, and `time` is None if unknown."""

    def __init__(self, emit: Sink) -> None:
        self._emit = emit
        self.is_one_way = False  # it is fed one direction only, so it sees half of each handshake
        self.is_misfit = False  # its description is in doubt, which then explains what it cannot read

    @abstractmethod
    def feed(self, direction: Direction, data: bytes, time: float | None) -> None: ...

    def silence(self, time: float) -> None:  # noqa: B027
        """Nothing more has come until now."""

    @abstractmethod
    def reset(self, time: float | None) -> None:
        """The host has reset the device."""

    def gap(self, time: float | None) -> None:  # noqa: B027
        """Traffic may be missing here. Nothing that it could explain is a violation, before or after."""

    @abstractmethod
    def finish(self, time: float | None, leaks: bool = True) -> None:
        """Report what is still open: a cut frame, unanswered requests, live blocks. Each only once."""
