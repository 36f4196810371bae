"""The simulated MCU: bytes in, bytes out."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from testbench.errors import UsageError
from testbench.links.transports.functions import restart_functions
from testbench.links.transports.simulated import Simulated
from testbench.protocols.minrpc.sim.heap import DEFAULT_HEAP, MAX_HEAP, Heap
from testbench.protocols.minrpc.sim.runtime import Runtime
from testbench.protocols.minrpc.sim.samples import Kernel
from testbench.protocols.minrpc.wire import session
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.frames import DEFAULT_BUFFER, GUARD, Deframer, encode_frame
from testbench.protocols.minrpc.wire.packets import BUFFER_OVERHEAD, Packet, Raised, Reply, Shutdown
from testbench.protocols.minrpc.wire.session import NO_SESSION, Kind, Message
from testbench.wire.frames import Dropped, Frame

MIN_BUFFER = 256  # the longest standard request, to the time evaluator, needs about 200 bytes
MAX_BUFFER = 1 << 30

K = TypeVar("K", bound=Kernel)
Observer = Callable[[Packet | MalformedPacket, Reply | None], None]


@dataclass
class Counters:
    """Since the simulator was made; a reset does not clear them."""

    frames: int = 0
    requests: int = 0
    noise_bytes: int = 0
    high_water: int = 0  # the most bytes that the receive buffer has held
    resets: int = 0
    drops: Counter[str] = field(default_factory=Counter)  # by cause


class Simulator(Simulated):
    """The simulated minRPC microcontroller, which passes every check. Give it to `connect`.

    Args:
        rx_buffer: The size of its one receive buffer, in bytes.
        advertise: A smaller size to tell hosts instead.
        heap: The size of its heap, in bytes.
        functions: More functions for its system library, by name. They get tensors as writable numpy views.
        observer: Called with each request and its reply, as `ServerLog` is.

    Raises:
        UsageError: A size is out of range.
    """

    def __init__(
        self,
        rx_buffer: int = DEFAULT_BUFFER,
        *,
        advertise: int | None = None,
        heap: int = DEFAULT_HEAP,
        functions: Mapping[str, Kernel] | None = None,
        observer: Observer | None = None,
    ) -> None:
        advertise = rx_buffer if advertise is None else advertise
        for name, size, low, high in [
            ("rx_buffer", rx_buffer, MIN_BUFFER, MAX_BUFFER),
            ("advertise", advertise, MIN_BUFFER, rx_buffer),
            ("heap", heap, 0, MAX_HEAP),
        ]:
            if not low <= size <= high:
                raise UsageError(f"{name} must be from {low:,} to {high:,} bytes, not {size:,}")
        self.counters = Counters()
        self.observer = observer
        self._runtime = Runtime(advertise - BUFFER_OVERHEAD, self.log, heap, functions)
        self._deframer = Deframer(rx_buffer)
        self._boot()

    @property
    def heap(self) -> Heap:
        """Its heap, with `size`, `used`, `high_water`, and `blocks` by address."""
        return self._runtime.heap

    def function(self, kernel: K) -> K:
        """A decorator: add `kernel` to the system library under its own name, and return it."""
        self._runtime.functions[kernel.__name__] = kernel
        return kernel

    def log(self, text: str) -> None:
        """Send the host `text` as a line of the device's log."""
        self._send(session.log_message(text))

    def reset(self) -> None:
        self.counters.resets += 1
        self._deframer.flush()
        self._runtime.reset()
        restart_functions(self._runtime.functions.values())
        self._boot()

    def _boot(self) -> None:
        self._session = NO_SESSION
        self._nonce = 0xC6
        self._output = [GUARD]
        self._send(session.TERMINATE)

    def take_output(self) -> bytes:
        """Return what the device has sent since the last call."""
        output = b"".join(self._output)
        self._output.clear()
        return output

    def feed(self, data: bytes) -> None:
        """Take `data` from the host, and serve each request that it completes."""
        counters = self.counters
        for event in self._deframer.feed(data):
            if isinstance(event, Frame):
                counters.frames += 1
                if len(event.payload) > counters.high_water:
                    counters.high_water = len(event.payload)
                self._receive(session.decode_message(event.payload))
            elif isinstance(event, Dropped):
                counters.high_water = max(counters.high_water, len(event.payload))
                self._dropped(event)
            else:
                counters.noise_bytes += event.size

    def _dropped(self, event: Dropped) -> None:
        self.counters.drops[event.reason.value] += 1
        self.log(f"dropped: {event}")

    def _receive(self, message: Message | None) -> None:
        if message is None:
            self.counters.drops["short-message"] += 1
        elif message.kind == session.NORMAL:
            if message.session == self._session != NO_SESSION:
                self._serve(message.body)
            else:
                self.counters.drops["wrong-session"] += 1
        elif message.kind == Kind.START_INIT and message.initiator:
            self._nonce = session.next_nonce(self._nonce)
            reply = session.start_reply(message.initiator, self._nonce)
            self._session = reply.session
            self._send(reply)
        elif message.kind == Kind.TERMINATE:
            self._session = NO_SESSION
        elif message.kind != Kind.LOG:
            self.counters.drops["unexpected-message"] += 1

    def _serve(self, body: bytes) -> None:
        request: Packet | MalformedPacket
        reply: Reply | None
        try:
            request = CLASSIC.decode(body)
        except MalformedPacket as error:
            self.counters.drops["malformed"] += 1
            request, reply = error, Raised(f"malformed packet: {error}")
        else:
            self.counters.requests += 1
            reply = self._runtime.serve(request)
        if reply is not None:
            self._reply(reply)
        elif isinstance(request, Shutdown):
            self._session = NO_SESSION
        if self.observer:
            self.observer(request, reply)

    def _reply(self, reply: Reply) -> None:
        try:
            body = CLASSIC.encode(reply)
        except UsageError as error:  # a user's function returned an integer past 64 bits, say
            body = CLASSIC.encode(Raised(str(error)))
        self._output.append(encode_frame(session.encode_normal(self._session, body)))

    def _send(self, message: Message) -> None:
        self._output.append(encode_frame(message.encode()))
