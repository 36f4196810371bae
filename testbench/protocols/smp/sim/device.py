"""A sound SMP device, with Zephyr's buffers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import cbor2

from testbench.errors import UsageError
from testbench.links.transports.functions import restart_functions
from testbench.protocols.base.simulator import MessageSimulator
from testbench.protocols.smp import messages
from testbench.protocols.smp.console import LARGEST_MESSAGE, LONGEST_LINE, MORE, START
from testbench.protocols.smp.messages import HEADER_SIZE, V2, Header
from testbench.protocols.smp.names import REQUESTS, Code, Op
from testbench.protocols.smp.sim.files import Files
from testbench.protocols.smp.sim.images import Images
from testbench.protocols.smp.sim.refusal import Refused, arguments
from testbench.protocols.smp.sim.system import System
from testbench.wire.frames import Frame, FrameEvent

if TYPE_CHECKING:
    from testbench.protocols.smp.protocol import Smp

_SMALLEST_BUFFER = 64
_PROMPT = b"uart:~$ "


class SmpSimulator(MessageSimulator):
    """Args:
        protocol: Which of the two framings it has.
        buf_size: Bytes in a packet buffer.
        buf_count: How many it advertises. It answers at once, so it never needs more than two.
        line_size: Bytes in the buffer for a line; a longer line is dropped.
        shell: Whether it shares the port with a shell, which echoes text and prints a prompt.
        input_timeout: Seconds of silence after which it gives up an unfinished line or raw message.
        slot_size: The largest image.
        functions: Handlers that replace or add to its own, by the name of a request.

    Attributes:
        images: The image group; `images.slots[1].data` is what was uploaded.
        files: Each file's bytes, by name.

    Raises:
        UsageError: An option is out of range, or does not suit the framing.
    """

    protocol: "Smp"

    def __init__(
        self,
        protocol: "Smp",
        buf_size: int = 384,
        buf_count: int = 4,
        line_size: int = 128,
        shell: bool = False,
        input_timeout: float = 0.0,
        slot_size: int = 1 << 20,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        if not _SMALLEST_BUFFER <= buf_size <= LARGEST_MESSAGE:
            raise UsageError(f"buf_size takes {_SMALLEST_BUFFER} to {LARGEST_MESSAGE:,}, not {buf_size:,}")
        if line_size < LONGEST_LINE:
            raise UsageError(f"line_size is at least {LONGEST_LINE}, the length of a full line")
        if shell and not protocol.framing.resynchronizes:
            raise UsageError("a raw UART cannot share its port with a shell")
        self._line_size, self._shell, self._input_timeout = line_size, shell, input_timeout
        largest = buf_size - protocol.overhead
        self.system = System(buf_size, buf_count, partial(setattr, self, "_restarts", True))
        self.images, self.files = Images(slot_size), Files(largest)
        super().__init__(protocol, largest, functions)

    def reset(self) -> None:
        super().reset()
        self._boot()

    def _boot(self) -> None:
        restart_functions(self.functions.values())
        self.images.boot()
        self._restarts = False
        self._forget_input()
        self._output += _PROMPT * self._shell

    def _forget_input(self) -> None:
        self._line, self._quiet = b"", 0.0
        self._decoder = self.protocol.framing.decoder(self.rx_buffer)

    def idle(self, seconds: float) -> None:
        self._quiet += seconds
        if 0 < self._input_timeout <= self._quiet and self.protocol.framing.may_time_out(self._line):
            self._forget_input()

    def feed(self, data: bytes) -> None:
        self._quiet = 0.0
        lines, rest = self.protocol.framing.lines(self._line + data)
        for line in lines:
            self.receive_line(line)
        self._line = rest[: self._line_size + 1]

    def receive_line(self, line: bytes) -> None:
        if self._shell:
            at = min((line.find(marker) for marker in (START, MORE) if marker in line), default=len(line))
            self._output += line[:at].replace(b"\n", b"\r\n" + _PROMPT)
            line = line[at:]
        if self.protocol.framing.is_taken(line, self._line_size):
            for event in self._decoder.feed(line):
                self.receive(event)

    def receive(self, event: FrameEvent) -> None:
        if isinstance(event, Frame) and len(event.payload) >= HEADER_SIZE:
            self.run(Header.read(event.payload), event.payload[HEADER_SIZE:])

    def run(self, header: Header, body: bytes) -> None:
        try:
            fields = self.handle(header, body)
        except Refused as refusal:
            fields = refusal.fields(header.version)
        op = Op.READ_REPLY if header.op == Op.READ else Op.WRITE_REPLY
        self.reply(Header(op, header.group, header.command, header.sequence, min(header.version, V2)), fields)
        if self._restarts:
            self._boot()

    def handle(self, header: Header, body: bytes) -> Mapping[str, Any]:
        """The fields of the reply. Raises `Refused`."""
        if header.length != len(body):
            raise Refused(Code.CORRUPT)
        if header.version > V2:
            raise Refused(Code.VERSION_TOO_NEW)
        name = header.name if header.op in (Op.READ, Op.WRITE) else ""
        method = name.replace("-", "_")
        group = next((each for each in (self.system, self.images, self.files) if hasattr(each, method)), None)
        if group is None and name not in self.functions:
            raise Refused(Code.NOT_SUPPORTED)
        try:
            values = arguments(REQUESTS[name], messages.decode_map(body) if body else {})
        except ValueError:
            raise Refused(Code.INVALID) from None
        if name not in self.functions:
            return dict(getattr(group, method)(**values))
        result = self._call(messages.request(header, values))
        if not isinstance(result, Mapping | None):
            raise UsageError(f"the function {name} must return a dict of fields, not {type(result).__name__}")
        return result or {}

    def reply(self, header: Header, fields: Mapping[str, Any]) -> None:
        body = cbor2.dumps(fields, indefinite_containers=True)
        if HEADER_SIZE + len(body) > self.rx_buffer + self.protocol.overhead:
            body = cbor2.dumps(Refused(Code.REPLY_TOO_LARGE).fields(header.version))
        self.transmit(header.pack(body))

    def transmit(self, message: bytes) -> None:
        self._output += self.protocol.framing.encode(message)
