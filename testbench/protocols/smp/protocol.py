"""SMP, as the jobs ask for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from testbench.errors import UsageError
from testbench.protocols.base.message import Command, Message, Role, show
from testbench.protocols.base.protocol import MALFORMED, MessageProtocol
from testbench.protocols.base.safety_filter import Marker
from testbench.protocols.smp import console, messages
from testbench.protocols.smp.framing import SmpFraming
from testbench.protocols.smp.messages import HEADER_FIELDS, HEADER_SIZE, Header
from testbench.protocols.smp.names import REQUESTS, Request
from testbench.protocols.smp.raw import RawDecoder, RawFraming
from testbench.targets import options as target_options
from testbench.text import count
from testbench.wire.culprit import Culprit, Mismatch
from testbench.wire.frames import Direction
from testbench.wire.framing import Decoder
from testbench.wire.protocol import BUFFER, DAMAGE, SERVED, Clause

if TYPE_CHECKING:
    from testbench.checks.check import Check
    from testbench.links.base import Link
    from testbench.protocols.smp.channel import SmpChannel
    from testbench.protocols.smp.client import SmpClient
    from testbench.protocols.smp.grammar import SmpGrammar
    from testbench.protocols.smp.listener import SmpListener
    from testbench.protocols.smp.rig import SmpRig
    from testbench.protocols.smp.sim.device import SmpSimulator
    from testbench.protocols.smp.workload import SmpWorkload
    from testbench.trace.events import Sink

MATCHING, DIFFERENCES, UPDATES = 5, 6, 7

CLAUSES = {
    SERVED: Clause("Replies, as upstream requires them"),
    BUFFER: Clause("Buffer limit (sensible)"),
    DAMAGE: Clause("Damaged packets (sensible)"),
    MALFORMED: Clause("Malformed payloads (sensible)"),
    MATCHING: Clause("One true reply to each request (sensible)"),
    DIFFERENCES: Clause("Where sound devices differ (reported)"),
    UPDATES: Clause("Updates, whenever the power fails"),
}
ECHOES = "echo", "echo-read"


def _command(request: Request) -> Command:
    """With the keys that it must have. The optional ones are in `REQUESTS`."""
    fields = [field for field in request.fields if not field.optional]
    return Command(fields, destructive=request.destructive)


def answers(request: Header, payload: bytes) -> bool:
    """Whether this is a reply with the request's sequence number, however wrong the rest of it is."""
    return len(payload) >= HEADER_SIZE and Header.read(payload).sequence == request.sequence


class Smp(MessageProtocol):
    """Over a console.

    Attributes:
        overhead: Bytes that share the device's buffer with a message.
    """

    name = "smp"
    framing: SmpFraming = console.ConsoleFraming()
    overhead = console.OVERHEAD
    max_payload = console.LARGEST_MESSAGE
    requests: Mapping[str, Command] = MappingProxyType({n: _command(r) for n, r in REQUESTS.items()})
    ids = 256
    clauses = MappingProxyType(CLAUSES)
    simulator_options = MappingProxyType(
        {
            "buf_size": target_options.positive,
            "buf_count": target_options.positive,
            "line_size": target_options.positive,
            "slot_size": target_options.positive,
            "input_timeout": target_options.duration,
            "shell": target_options.switch,
        }
    )

    def parse(self, payload: bytes, direction: Direction) -> Message:
        return messages.parse(payload, direction)

    def build(self, message: Message) -> bytes:
        return messages.build(message)

    def ping(self, serial: int) -> Message:
        """MCUboot often has neither echo nor parameters, but it does answer that it has not."""
        return self.request("parameters", serial)

    def is_right_reply(self, request: Message, payload: bytes) -> bool:
        if request.name != "parameters":
            return super().is_right_reply(request, payload)
        return answers(messages.header_of(request), payload) and bool(Header.read(payload).op & 1)

    def answer(self, request: Message, payload: bytes) -> Message | None:
        header = messages.header_of(request)
        if answers(header, payload) and not self.wrong_header(header, Header.read(payload)):
            return self.read(payload, Direction.TO_HOST)
        return None

    @staticmethod
    def wrong_header(request: Header, reply: Header) -> str | None:
        for field, due in ("op", request.op + 1), ("group", request.group), ("command", request.command):
            if getattr(reply, field) != due:
                return f"its {field} is {getattr(reply, field)}, and not {due}"
        if (reply.reserved or reply.flags) and not (request.reserved or request.flags):
            return "its header has reserved bits or flags set"
        return None

    def mismatch(self, request: Message, reply: Message) -> str | None:
        sent, came = request.fields.get("d"), reply.fields.get("r")
        if request.name not in ECHOES or reply.role is Role.ERROR or type(sent) is not str or sent == came:
            return None
        text = f"{reply}, where the text had {count(len(sent), 'character')}: {show(sent)}"
        return Mismatch(text).at(Culprit("CBOR", "not what was sent"))

    def marker(self, name: str) -> Marker:
        request = REQUESTS[name]
        return request.op, 0, None, None, *request.group.to_bytes(2), None, request.command

    def decoder(self, direction: Direction, capacity: int) -> Decoder:
        return console.ConsoleDecoder(capacity, of_replies=direction is Direction.TO_HOST)

    def describe(self, payload: bytes, direction: Direction) -> str:
        text = super().describe(payload, direction)
        if len(payload) < HEADER_SIZE or self.read(payload, direction):
            return text
        header = Header.read(payload)
        return f"#{header.sequence} {header.name}: {text}"

    @property
    def stated_buffer(self) -> None:
        """Only the device knows."""

    def fields(self, payload: bytes, direction: Direction) -> dict[str, int]:
        return {name: at for name, at in (HEADER_FIELDS | {"CBOR": HEADER_SIZE}).items() if at < len(payload)}

    # The parts that the jobs ask for.

    def channel(self, link: Link) -> SmpChannel:
        from testbench.protocols.smp.channel import SmpChannel

        return SmpChannel(link, self)

    def rig(self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()) -> SmpRig:
        from testbench.protocols.smp.rig import SmpRig

        return SmpRig(self, link, timeout, unsafe, may_call)

    def checks(self) -> Sequence[Check]:
        from testbench.protocols.smp.checks.catalog import OF_CONSOLE

        return OF_CONSOLE

    def update_check(self, image: Path) -> Check:
        from testbench.protocols.smp.checks.update import update_check

        return update_check(image)

    def grammar(self) -> SmpGrammar:
        from testbench.protocols.smp.grammar import SmpGrammar

        return SmpGrammar(self)

    def listener(self, emit: Sink, framed: bool = True, dialect: str | None = None) -> SmpListener:
        from testbench.protocols.smp.listener import SmpListener

        return SmpListener(self, emit)

    def client(self, link: Link, timeout: float) -> SmpClient:
        from testbench.protocols.smp.client import SmpClient

        return SmpClient(self, link, timeout)

    def call(self, client: Any, name: str, arguments: Sequence[str]) -> list[str]:
        from testbench.protocols.smp.client import call

        return call(client, name, arguments)

    def workload(self, client: Any, size: int | None, call: str | None) -> SmpWorkload:
        from testbench.protocols.smp.workload import SmpWorkload

        return SmpWorkload(client, size, call)

    def simulator(
        self, functions: Mapping[str, Callable[..., Any]] | None = None, **options: Any
    ) -> SmpSimulator:
        from testbench.protocols.smp.sim.device import SmpSimulator

        if unknown := options.keys() - self.simulator_options.keys():
            known = ", ".join(self.simulator_options)
            raise UsageError(
                f"the simulated device of {self.name} has no option {min(unknown)}; it has {known}"
            )
        by_request = {name.replace("_", "-"): function for name, function in (functions or {}).items()}
        return SmpSimulator(self, functions=by_request, **options)


class RawSmp(Smp):
    """Over a raw UART."""

    name = "smp-raw"
    framing = RawFraming()
    overhead = 0

    def decoder(self, direction: Direction, capacity: int) -> Decoder:
        return RawDecoder(capacity, skips_noise=True)

    def channel(self, link: Link) -> SmpChannel:
        from testbench.protocols.smp.channel import RawSmpChannel

        return RawSmpChannel(link, self)

    def rig(self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()) -> SmpRig:
        from testbench.protocols.smp.rig import RawSmpRig

        return RawSmpRig(self, link, timeout, unsafe, may_call)

    def checks(self) -> Sequence[Check]:
        from testbench.protocols.smp.checks.catalog import OF_RAW_UART

        return OF_RAW_UART
