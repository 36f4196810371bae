"""The host's end of a link that carries frames: deadlines, and a note of all else that arrives."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace

from testbench.errors import DeviceError, DeviceTimeout, Evidence, LinkClosed
from testbench.links.base import Link
from testbench.links.deadline import SLOWEST_BYTE, Deadline
from testbench.links.fault_filter import FaultFilter
from testbench.links.line_test import LineTester
from testbench.text import printable
from testbench.wire.console.lines import LineKeeper
from testbench.wire.frames import NOISE_SAMPLE, Direction, Dropped, Frame, FrameEvent
from testbench.wire.protocol import WireProtocol

DEFAULT_TIMEOUT = 5.0
MAX_REPLY = 1 << 20  # the host's receive buffer. Devices stream their replies, so these can exceed their own

device_log = logging.getLogger("testbench.device")

_LOGS_KEPT = 8
_LOG_LIMIT = 1024  # bytes of one line that an error repeats
_RAW_KEPT = 4096  # bytes from the start of an exchange, as they came
_GAP_MARGIN = 1.25  # a device counts its stated silence in ticks
_PING_TIME = 1.0  # seconds at most for each answer in a test of the line


def host_decoder(protocol: WireProtocol) -> LineKeeper:
    return LineKeeper(protocol.decoder(Direction.TO_HOST, MAX_REPLY), protocol.framing.guard)


class Channel(ABC):
    """A protocol says how a session starts, and which payloads can be replies.

    Attributes:
        session: The id of the current session; 0 if there is none, or the protocol has no sessions.
        has_sessions: Whether `start` is a handshake. If not, it only pings until the device answers.
        decoder: It finds the device's frames, and keeps the console text between them.
        received: The first bytes that came since the last `forget`, unread.
        quiet: Seconds without a reply after which the device is taken to be listening again. It is 0 for a
            device that must always listen, whatever it is doing.
        unsafe: Whether an injected fault may make a request that could harm real hardware.
    """

    has_sessions = True
    quiet = 0.0

    def __init__(self, link: Link, protocol: WireProtocol) -> None:
        self.link = link
        self.session = 0
        self.received = b""
        self.unsafe = link.traits.disposable
        self._framing = protocol.framing
        self._faults = FaultFilter(link, protocol.framing, self._is_harmless, self._end_open_frame)
        self._guard, self._idle_gap = protocol.framing.guard, protocol.framing.idle_gap
        self._reply_gap = protocol.framing_for(Direction.TO_HOST).idle_gap
        self.decoder = host_decoder(protocol)
        self._inbox: deque[bytes] = deque()
        self._logs: deque[str] = deque(maxlen=_LOGS_KEPT)
        self._dropped: deque[str] = deque(maxlen=_LOGS_KEPT)
        self._noise = b""
        self._awaits_gap = False  # bytes have come since the line was last idle
        self._line = LineTester(self)
        self._ping_time = _PING_TIME

    @abstractmethod
    def start(self, timeout: float) -> None:
        """Begin a session, whatever the device still holds. Raises `DeviceError`."""

    @abstractmethod
    def ping(self, marker: bytes) -> tuple[bytes, Collection[bytes]]:
        """For a test of the line, as `Pinger` says. With no replies, that marker is not tested."""

    def _hear(self, payload: bytes) -> None:
        """Take a sound frame's payload. What `receive` is to return goes into the inbox."""
        self._inbox.append(payload)

    def is_restart(self, payload: bytes) -> bool:
        """Whether the device says with this that it has booted."""
        return False

    def wire_time(self, size: int) -> float:
        return size * self.link.traits.byte_time

    def deadline(self, timeout: float, sending: int, receiving: int = 0) -> Deadline:
        """For an exchange of so many bytes. Those sent can wait unseen in buffers, so they get time too."""
        byte_time = self.link.traits.byte_time
        slowest = byte_time if byte_time > SLOWEST_BYTE else SLOWEST_BYTE
        return Deadline(timeout, sending * slowest + receiving * byte_time)

    def send(self, data: bytes, deadline: Deadline, split: int = 0) -> None:
        """In writes of `split` bytes, if given. Every byte to the device passes here."""
        self._faults.prepare(data)
        if not split:
            self._write(data, deadline)
            return
        for start in range(0, len(data), split):
            self._write(data[start : start + split], deadline)

    def _is_harmless(self, arriving: bytes, meant: bytes) -> bool:
        """Whether an injected fault may turn `meant` into `arriving`: not if it makes another sound frame."""
        if self.unsafe:
            return True
        found, sent = (
            {event.payload for event in self._read_as_device(wire) if isinstance(event, Frame)}
            for wire in (arriving, meant)
        )
        return found <= sent

    def _read_as_device(self, wire: bytes) -> list[FrameEvent]:
        """What a sound receiver with room for it all finds, once the last frame has been ended."""
        receiver = self._framing.decoder(len(wire))
        return receiver.feed(wire) + receiver.feed(receiver.resync) + receiver.flush()

    def _end_open_frame(self, closing: bytes) -> None:
        self._write(closing, self.deadline(DEFAULT_TIMEOUT, len(closing)))
        self.end_frame()

    def _write(self, data: bytes, deadline: Deadline) -> None:
        try:
            deadline.send(self.link, data)
        except (DeviceTimeout, LinkClosed) as error:
            raise self._with_evidence(error) from None

    def pause(self, seconds: float) -> None:
        """Keep the line to the device idle for so long."""
        try:
            self.link.pause(seconds)
        except (DeviceTimeout, LinkClosed) as error:
            raise self._with_evidence(error) from None

    def turn_around(self) -> None:  # noqa: B027
        """Wait as long as the device may need between the end of its reply and the next request."""

    def end_frame(self) -> None:
        """Keep the silence, if the framing has one, after which the device holds no part of a frame."""
        if self._idle_gap:
            self.pause(_GAP_MARGIN * self._idle_gap)

    def receive(self, deadline: Deadline) -> bytes | None:
        """The next payload that can be a reply; None once the time is up."""
        while not self._inbox:
            if not self._read(deadline):
                return None
        return self._inbox.popleft()

    def _read(self, deadline: Deadline) -> bool:
        """Wait for bytes, or for the silence that ends a frame. False once the time is up."""
        try:
            if self._awaits_gap:
                data = Deadline(self._reply_gap).read(self.link) if deadline.left else b""
                if not data:
                    self._awaits_gap = False
                    self._sort(self.decoder.idle())
                    return True
            elif not (data := deadline.read(self.link)):
                return False
        except LinkClosed as error:
            raise self._with_evidence(error) from None
        ended = self.take(data)
        deadline.receiving(self.decoder.due > 0, same=not ended)
        return True

    def take(self, data: bytes) -> bool:
        """Sort bytes that were read from the link. Returns whether they ended a frame, or a run of noise."""
        self.received += data[: _RAW_KEPT - len(self.received)]
        self._awaits_gap = self._reply_gap > 0
        events = self.decoder.feed(data)
        self._sort(events)
        return bool(events)

    def _sort(self, events: list[FrameEvent]) -> None:
        for event in events:
            if isinstance(event, Frame):
                self._hear(event.payload)
            elif isinstance(event, Dropped):
                self._dropped.append(str(event))
            elif event.sample != self._guard:
                self._noise = (self._noise + event.sample)[:NOISE_SAMPLE]

    def _log(self, line: bytes) -> None:
        """Keep a line that the device logged."""
        self._logs.append(line[:_LOG_LIMIT].decode("utf-8", "backslashreplace").rstrip())
        device_log.info("%s", printable(line.rstrip()))

    def forget(self, logs: bool = False) -> None:
        """Drop the evidence so far, which says nothing of the next request."""
        self._noise = self.received = b""
        self._dropped.clear()
        if logs:
            self._logs.clear()

    def evidence(self, diagnose: bool = False) -> Evidence:
        return Evidence(
            self.decoder.partial,
            tuple(self._dropped),
            (self._noise + self.decoder.noise)[:NOISE_SAMPLE],
            tuple(self._logs),
            self.link.diagnose() if diagnose else None,
            assumed=emulator.assumptions() if (emulator := self.link.emulator) else (),
        )

    def no_session(self, problem: str, advice: str, evidence: Evidence) -> str:
        """The message for a failed `start`. `advice` goes on with its sentence. Raises `NeverListened`."""
        emulator = self.link.emulator
        facts = emulator.explain_silence(evidence.stop) if emulator else ""
        if evidence.stop:
            return problem
        return f"{problem} ({facts}){advice}" if facts else problem + advice

    def _with_evidence(self, error: DeviceError) -> DeviceError:
        stop = error.evidence.stop or self.link.diagnose()
        return type(error)(error.message, replace(self.evidence(), stop=stop))

    def examine_line(
        self, sent: bytes, received: bytes, evidence: Evidence, timeout: float
    ) -> tuple[str, Evidence] | None:
        """The cause and its evidence, if an exchange failed because the line changes bytes.

        It may send pings, each with `timeout` at most for its reply, and that ends the session.
        """
        if evidence.stop:
            return None
        damaged = bool(evidence.dropped or evidence.partial)
        self._ping_time = min(timeout, _PING_TIME)
        try:
            fault = self._line.explain(sent, damaged)
        except DeviceError:
            return None
        if not fault:
            return None
        return str(fault), replace(evidence, line=fault.frames(sent, received if damaged else b""))

    def exchange(self, request: bytes, complete: Callable[[bytes], bool]) -> bytes:
        """Raw bytes for raw bytes, as a `Pinger`."""
        self.session, self.received = 0, b""
        deadline = self.deadline(self._ping_time, len(request), len(request))
        self.send(self._guard + request, deadline)
        while not complete(self.received) and (data := deadline.read(self.link)):
            self.take(data)
            # Of all that comes meanwhile, only a restart matters later.
            self._inbox = deque([each for each in self._inbox if self.is_restart(each)][:1])
        return self.received
