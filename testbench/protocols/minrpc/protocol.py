"""minRPC as the rest of the testbench sees it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from testbench.protocols.interface import FullProtocol
from testbench.protocols.minrpc.wire.codec import HEAD, packet_code
from testbench.protocols.minrpc.wire.describe import describe_message
from testbench.protocols.minrpc.wire.frames import START, encode_frame
from testbench.protocols.minrpc.wire.framing import MinRpcFraming
from testbench.protocols.minrpc.wire.packets import LENGTH_SIZE, REPLY_CODES, Code
from testbench.protocols.minrpc.wire.session import HEADER_SIZE, Kind, decode_message, start_init
from testbench.wire.culprit import Culprit
from testbench.wire.frames import Direction
from testbench.wire.framing import Fault
from testbench.wire.protocol import Clause, Turn

if TYPE_CHECKING:
    from testbench.checks.check import Check
    from testbench.checks.rig import Rig
    from testbench.fuzz.grammar import Grammar
    from testbench.links.base import Link
    from testbench.links.transports.simulated import Simulated
    from testbench.protocols.minrpc.client.device import Device
    from testbench.trace.events import Sink
    from testbench.trace.listener import Listener
    from testbench.workers.protocol import Workload

_ABOUT_ADDRESSES = 5, 6  # clauses
# What each is from the host, and from the device.
_CONTROL_TURNS: dict[int, tuple[Turn | None, Turn | None]] = {
    Kind.START_INIT: (Turn.REQUEST, None),
    Kind.START_REPLY: (None, Turn.REPLY),
    Kind.TERMINATE: (Turn.ORDER, Turn.EVENT),
    Kind.LOG: (None, Turn.EVENT),
}


class MinRpc(FullProtocol):
    name = "minrpc"
    framing = MinRpcFraming()
    clauses = MappingProxyType(
        {
            1: Clause("Valid requests"),
            2: Clause("Buffer limit"),
            3: Clause("Damaged frames"),
            4: Clause("Malformed packets"),
            5: Clause("Allocation"),
            6: Clause("Wild addresses", advisory=True, unsafe=True),
        }
    )
    header_size = HEADER_SIZE
    frame_start = START
    unframed_fields = MappingProxyType({"packet length": 0, "code": LENGTH_SIZE, "body": HEAD.size})
    session_start = encode_frame(start_init(1).encode())[:6]  # up to its length, which no request has

    def describe(self, payload: bytes, direction: Direction) -> str:
        return describe_message(decode_message(payload))

    def turn(self, payload: bytes, direction: Direction) -> Turn | None:
        if (message := decode_message(payload)) is None:
            return None
        turns: tuple[Turn | None, Turn | None] = _CONTROL_TURNS.get(message.kind, (None, None))
        if message.kind == Kind.NORMAL and len(message.body) >= HEAD.size:
            code = HEAD.unpack_from(message.body)[1]
            asked = Turn.ORDER if code == Code.Shutdown else Turn.REQUEST
            turns = (None, Turn.REPLY) if code in REPLY_CODES else (asked, None)
        return turns[direction is Direction.TO_HOST]

    @property
    def request_names(self) -> Sequence[str]:
        return "StartInit", *(code.name for code in Code if code not in REPLY_CODES)

    def request_name(self, payload: bytes) -> str | None:
        message = decode_message(payload)
        if message and message.kind == Kind.START_INIT:
            return "StartInit"
        if message and message.kind == Kind.NORMAL:
            claimed = packet_code(message.body)
            return next((code.name for code in Code if code == claimed and code not in REPLY_CODES), None)
        return None

    def is_answer(self, request: bytes, payload: bytes) -> bool:
        asked, reply = decode_message(request), decode_message(payload)
        if not (asked and reply) or self.turn(payload, Direction.TO_HOST) is not Turn.REPLY:
            return False
        if asked.kind == Kind.START_INIT:
            return reply.answers(asked.initiator)
        return reply.kind == Kind.NORMAL and reply.session == asked.session

    def fields(self, payload: bytes, direction: Direction) -> dict[str, int]:
        message = decode_message(payload)
        if message is None or message.kind != Kind.NORMAL:
            return {"session": 0, "body": HEADER_SIZE}
        return {"session": 0} | {name: HEADER_SIZE + start for name, start in self.unframed_fields.items()}

    def faults(self, payload: bytes, direction: Direction) -> list[Fault]:
        message = decode_message(payload)
        if message is None:
            return [Fault(range(len(payload)), "too short for a session header")] if payload else []
        if message.kind not in list(Kind):
            return [Fault(range(HEADER_SIZE - 1, HEADER_SIZE), "an unknown message type")]
        claimed, real = int.from_bytes(message.body[:LENGTH_SIZE], "little"), len(message.body) - LENGTH_SIZE
        if message.kind == Kind.NORMAL and real >= 0 and claimed != real:
            why = f"a packet length of {claimed:,}, where {real:,} bytes follow"
            return [Fault(range(HEADER_SIZE, HEADER_SIZE + LENGTH_SIZE), why)]
        return []

    def subject(self, payload: bytes, clause: int) -> Culprit | None:
        from testbench.protocols.minrpc.trace.addresses import address_in

        return address_in(payload[HEADER_SIZE:]) if clause in _ABOUT_ADDRESSES else None

    def is_unframed(self, opening: bytes) -> bool:
        from testbench.protocols.minrpc.wire.bare import is_bare

        return is_bare(opening)

    def listener(self, emit: Sink, framed: bool = True, dialect: str | None = None) -> Listener:
        from testbench.protocols.minrpc.trace.bare import BareListener
        from testbench.protocols.minrpc.trace.listener import FramedListener

        return FramedListener(emit) if framed else BareListener(emit, dialect)

    def rig(self, link: Link, timeout: float, unsafe: bool = False, may_call: Collection[str] = ()) -> Rig:
        from testbench.protocols.minrpc.checks.rig import BareRig, MinRpcRig

        return (MinRpcRig if link.traits.framed else BareRig)(link, timeout, unsafe, may_call)

    def checks(self) -> Sequence[Check]:
        from testbench.protocols.minrpc.checks.catalog import CHECKS

        return CHECKS

    def grammar(self) -> Grammar:
        from testbench.protocols.minrpc.fuzz.grammar import MinRpcGrammar

        return MinRpcGrammar()

    def client(self, link: Link, timeout: float) -> Device:
        from testbench.protocols.minrpc.client.device import Device

        return Device(link, timeout)

    def call(self, client: Device, name: str, arguments: Sequence[str]) -> list[str]:
        from testbench.protocols.minrpc.client.command import call

        return call(client, name, arguments)

    def simulator(
        self, functions: Mapping[str, Callable[..., Any]] | None = None, **options: Any
    ) -> Simulated:
        from testbench.protocols.minrpc.sim.mcu import Simulator

        return Simulator(functions=functions, **options)

    def replay(self, capture: Path) -> Link:
        from testbench.protocols.minrpc.replay import ReplayLink

        return ReplayLink(capture)

    def workload(self, client: Device, size: int | None, call: str | None) -> Workload:
        from testbench.protocols.minrpc.soak.workload import MinRpcWorkload

        return MinRpcWorkload(client, size, call)

    def served(self, link: Link) -> Link:
        from testbench.protocols.minrpc.serve.shutdown_filter import ShutdownFilter

        return ShutdownFilter(link)

    def open_server(self, address: str, **options: Any) -> Link:
        from testbench.protocols.minrpc.client.tcp import TvmLink

        return TvmLink(address, **options)
