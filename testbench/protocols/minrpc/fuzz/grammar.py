"""minRPC's packets, as the fuzzer describes, stores, grows and shrinks them."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from testbench.checks.rig import Rig
from testbench.errors import UsageError
from testbench.fuzz.case import Fill
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.grammar import Generator, Grammar, RequestSender, Seeds, String, as_bytes, shorter
from testbench.protocols.minrpc.checks import requests
from testbench.protocols.minrpc.checks.model import ABSENT
from testbench.protocols.minrpc.checks.requests import with_length
from testbench.protocols.minrpc.fuzz import placeholders
from testbench.protocols.minrpc.fuzz.compare import Pair
from testbench.protocols.minrpc.fuzz.generate import MinRpcGenerator
from testbench.protocols.minrpc.fuzz.placeholders import BUFFER, PLACEHOLDER, number
from testbench.protocols.minrpc.fuzz.seeds import seeds_of
from testbench.protocols.minrpc.fuzz.sender import MinRpcSender
from testbench.protocols.minrpc.fuzz.signature import name_of
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.damage import SessionDamage
from testbench.protocols.minrpc.wire.describe import describe_message
from testbench.protocols.minrpc.wire.fields import MalformedPacket, write_str
from testbench.protocols.minrpc.wire.framing import MinRpcFraming
from testbench.protocols.minrpc.wire.packets import (
    MAX_PACKET_SIZE,
    MODULE_GET_FUNCTION,
    SYSTEM_LIB,
    Call,
    Code,
    CopyFrom,
    CopyTo,
    Packet,
    Syscall,
    allocation_size,
)
from testbench.protocols.minrpc.wire.session import HEADER_SIZE, Kind, Message
from testbench.protocols.minrpc.wire.values import TensorRef, Value
from testbench.wire.damage import LINE_DAMAGE, DamageKind


def _with_smaller_tensors(args: tuple[Value, ...]) -> Iterator[tuple[Value, ...]]:
    """Equal extents shrink together, since the function probably compares them."""
    for old in sorted({extent for arg in args if isinstance(arg, TensorRef) for extent in arg.shape}):
        for new in sorted({1, 2, old // 2, old - 1}):
            if 0 < new < old:
                yield tuple(
                    replace(arg, shape=tuple(new if extent == old else extent for extent in arg.shape))
                    if isinstance(arg, TensorRef)
                    else arg
                    for arg in args
                )


def _plainer_packets(packet: Packet) -> Iterator[Packet]:
    if (size := allocation_size(packet)) is not None:  # type: ignore[arg-type]
        yield from (requests.allocation(each) for each in (16, size // 2, size))
    match packet:
        case CopyTo(tensor, data):
            for offset in 0, tensor.offset:
                yield from (requests.upload(tensor.address, part, offset) for part in (*shorter(data), data))
        case CopyFrom(tensor, size):
            yield from (
                requests.download(tensor.address, each) for each in (1, size // 2, size * 7 // 8, size)
            )
        case Call(_, args) | Syscall(_, args):
            yield from (replace(packet, args=fewer) for fewer in shorter(args))
            yield from (replace(packet, args=smaller) for smaller in _with_smaller_tensors(args))
            for at, arg in enumerate(args):
                simpler = [None, *(shorter(arg) if isinstance(arg, str | bytes) else ())]
                yield from (replace(packet, args=(*args[:at], new, *args[at + 1 :])) for new in simpler)
                yield replace(packet, args=args[:at] + args[at + 1 :])


def _with_argument(packet: Call | Syscall, at: int, text: bytes) -> bytes:
    new = text.decode("utf-8", "surrogateescape") if isinstance(packet.args[at], str) else text
    return CLASSIC.encode(replace(packet, args=(*packet.args[:at], new, *packet.args[at + 1 :])))


def _with_data(packet: CopyTo, data: bytes) -> bytes:
    """It keeps its size, which its block was made for."""
    return CLASSIC.encode(replace(packet, data=(data + packet.data[len(data) :])[: len(packet.data)]))


class MinRpcGrammar(Grammar):
    damage_kinds = (DamageKind.POKE, *SessionDamage, *MinRpcFraming.damage_kinds, *LINE_DAMAGE)
    plainest = CLASSIC.encode(requests.lookup(ABSENT))
    setting = frozenset(
        ["allocation", "DevFreeData", "CopyFromRemote", "GetGlobalFunc"]
        + [f"call of {name}" for name in (SYSTEM_LIB, MODULE_GET_FUNCTION, MAX_PACKET_SIZE)]
    )
    session_start = "a new handshake"
    has_known_constants = True

    def generator(self, rng: random.Random, may_call: Sequence[str]) -> Generator:
        return MinRpcGenerator(rng, may_call)

    def sender(self, rig: Rig) -> RequestSender:
        return MinRpcSender(self, rig)

    def pair(self, runner: CaseRunner, other: CaseRunner) -> CaseRunner:
        return Pair(runner, other)

    def mentions(self, body: bytes, name: str) -> bool:
        return write_str(name_of(name)) in body

    def seeds(self, exchanges: Iterable[tuple[bytes, list[bytes]]], may_call: Sequence[str]) -> Seeds:
        return seeds_of(exchanges, set(map(name_of, may_call)))

    def describe(self, body: bytes) -> str:
        text = describe_message(Message(0, Kind.NORMAL, body), placeholders.name)
        return text.replace(str(number(BUFFER)), BUFFER)

    def spell(self, body: bytes) -> str:
        parts = PLACEHOLDER.split(body)
        return " ".join(
            part.decode() if index % 2 else part.hex() for index, part in enumerate(parts) if part
        )

    def read(self, spelled: str) -> bytes:
        words = spelled.split()
        return b"".join(w.encode() if PLACEHOLDER.fullmatch(w.encode()) else bytes.fromhex(w) for w in words)

    def strings(self, body: bytes) -> list[String]:
        with suppress(MalformedPacket):
            match packet := CLASSIC.decode(body):
                case CopyTo(_, data):
                    return [String(data, partial(_with_data, packet))]
                case Call(_, args) | Syscall(_, args):
                    return [
                        String(as_bytes(arg), partial(_with_argument, packet, at))
                        for at, arg in enumerate(args)
                        if isinstance(arg, str | bytes)
                    ]
        return []

    def simpler(self, body: bytes) -> Iterator[bytes]:
        try:
            packet = CLASSIC.decode(body)
        except MalformedPacket as error:
            if error.salvaged:
                yield CLASSIC.encode(error.salvaged)
            yield from map(with_length, shorter(body))
            return
        for plainer in _plainer_packets(packet):
            with suppress(UsageError):
                yield CLASSIC.encode(plainer)

    def stretched(self, body: bytes, payload_size: int, fill: Fill, frame: bytes) -> bytes:
        """It grows in its data or its name if it has one, and else at its end."""
        missing = max(0, payload_size - HEADER_SIZE - len(body))
        filler = fill.make(missing, frame)
        try:
            packet = CLASSIC.decode(body)
        except MalformedPacket:
            return body + filler
        match packet:
            case CopyTo(tensor, data):
                grown = data + filler
                return CLASSIC.encode(CopyTo(replace(tensor, shape=(len(grown),)), grown))
            case Syscall(Code.GetGlobalFunc, (str(name),)):
                tail = "x" * missing if fill is Fill.PLAIN else filler.decode("utf-8", "surrogateescape")
                return CLASSIC.encode(Syscall(packet.code, (name + tail,)))
        return with_length(body + filler)
