"""Holds each case with two devices, request by request, and finds where their answers part.

Each device is also held to the contract. What may differ is not compared: addresses and handles, error texts,
whether a refusal is an Exception or silence, the sizes of buffer and heap, random bytes and timings.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import cast

from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation, Failure, Symptom
from testbench.checks.patterns import pattern
from testbench.errors import Evidence
from testbench.fuzz.case import Action, Case
from testbench.fuzz.case_runner import CaseResult, CaseRunner
from testbench.fuzz.grammar import Lacking
from testbench.protocols.minrpc.checks import blocks
from testbench.protocols.minrpc.checks.model import TIMER, handle_of
from testbench.protocols.minrpc.checks.rig import MinRpcRig
from testbench.protocols.minrpc.fuzz.placeholders import PLACEHOLDER
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import packet_code
from testbench.protocols.minrpc.wire.describe import describe
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.packets import Call, Code, CopyAck, Packet, Raised, Result, Return
from testbench.protocols.minrpc.wire.session import HEADER_SIZE
from testbench.protocols.minrpc.wire.values import TensorRef

_PAINTED = 1024  # bytes of a new block that are given the same contents on both devices, to be compared
_ALLOCATIONS = (Code.DevAllocData, Code.DevAllocDataWithScope)
_UNREPEATABLE = (packets.MAX_PACKET_SIZE, packets.RANDOM_FILL, TIMER)


class _Parted(Exception):
    """The devices are in different states by now, and neither is at fault."""


def _gist(reply: Packet | None) -> str:
    if reply is None or isinstance(reply, Raised):
        return "a refusal"
    if isinstance(reply, CopyAck):  # the model has checked every byte that it knows
        return f"{len(reply.data)} bytes"
    if isinstance(reply, Return | Result) and isinstance(reply.value, str | bytes):
        return repr(reply.value)  # in full
    return describe(reply, lambda handle: "given" if handle else "null")


def _rig(runner: CaseRunner) -> MinRpcRig:
    return cast(MinRpcRig, runner.rig)


def _aims(runner: CaseRunner, action: Action) -> tuple[tuple[int, int] | None, ...]:
    """For each placeholder, which of the live blocks it points into, and where.

    One that is stale or past its block's end can fall into another block, by the luck of one heap's layout.
    """
    memory, aims = _rig(runner).model.memory, []
    with suppress(Forbidden):
        for placeholder in PLACEHOLDER.findall(action.packet or b""):
            found = memory.locate(int.from_bytes(runner.sender.resolve(placeholder), "little"), 0, 0)
            aims.append(found and (list(memory.blocks).index(found[0].address), found[1]))
    return tuple(aims)


class Pair(CaseRunner):
    """The first device's coverage and conversation stand for both."""

    compares = True

    def __init__(self, runner: CaseRunner, other: CaseRunner) -> None:
        self._runners = runner, other
        self._current = runner
        self.rig, self.grammar, self.instruments = runner.rig, runner.grammar, runner.instruments
        self.sender = runner.sender

    def _in_turn(self) -> Iterator[CaseRunner]:
        """Notes whose turn it is, so that a failure names the right device."""
        for runner in self._runners:
            self._current = runner
            yield runner

    def prepare(self, afresh: bool = False) -> None:
        for runner in self._runners:
            runner.prepare(afresh)

    def _step(self, action: Action, at: int, result: CaseResult) -> bool:
        try:
            self._perform(action, at, result)
        except _Parted:
            return False
        return True

    def _conclude(self) -> None:
        for runner in self._in_turn():
            runner.sender.conclude()

    def play(self, case: Case, afresh: bool = False) -> CaseResult:
        result = super().play(case, afresh)
        if failure := result.failure:
            if self._current is not self._runners[0] and failure.symptom is not Symptom.DIFFERS:
                where = self._current.rig.link.traits.name
                result.failure = replace(failure, happened=f"on {where}, {failure.happened}")
            for runner in self._runners:
                runner.rig.in_sync = False  # the other still holds the case's blocks
        return result

    def _perform(self, action: Action, at: int, result: CaseResult) -> None:
        body = b""
        with suppress(Forbidden):  # which `perform` raises again below
            body = self._runners[0].sender.body(action)
        if action.stretch is None and len(body) + HEADER_SIZE > min(
            p.rig.capacity.promised for p in self._runners
        ):
            result.unsent[at] = Lacking("it does not fit the buffers of both targets")
            return
        replies: list[Packet | None] = []
        is_aimed_alike = len({_aims(runner, action) for runner in self._runners}) == 1
        for runner in self._in_turn():
            try:
                replies.append(runner.perform(action))
            except Forbidden as reason:
                result.unsent[at] = reason
                if replies:
                    raise _Parted from None
                return
        ours, theirs = map(_gist, replies)
        is_wild = any(p.rig.transcript.exchanges[-1].topic.startswith("wild") for p in self._runners)
        if is_wild or not is_aimed_alike or action.stretch is not None:
            raise _Parted
        function = self._called(body)
        if packet_code(body) in _ALLOCATIONS:
            if ours != theirs:
                raise _Parted
            self._paint(replies)
        elif function in _UNREPEATABLE:
            if function != packets.MAX_PACKET_SIZE:
                raise _Parted
        elif ours != theirs:
            self._differ(theirs, ours)
        elif function:
            self._compare_memory()

    def _called(self, body: bytes) -> str | None:
        try:
            packet = CLASSIC.decode(body)
        except MalformedPacket:
            return None
        return _rig(self).model.name_of(packet.function) if isinstance(packet, Call) else None

    def _paint(self, replies: list[Packet | None]) -> None:
        for runner, reply in zip(self._in_turn(), replies, strict=True):
            rig = _rig(runner)
            if block := rig.model.memory.blocks.get(handle_of(reply) or 0):
                if block.size > _PAINTED:
                    raise _Parted
                blocks.write(rig, block.address, pattern(block.size))

    def _compare_memory(self) -> None:
        contents = []
        for runner in self._in_turn():
            rig = _rig(runner)
            live = [block for block in rig.model.memory.blocks.values() if block.size]
            contents.append(
                [rig.ask(packets.CopyFrom(TensorRef(b.address, (b.size,)), b.size)) for b in live]
            )
        for ours, theirs in zip(*contents, strict=False):
            if isinstance(ours, CopyAck) and isinstance(theirs, CopyAck) and ours != theirs:
                at = next(
                    (i for i, (a, b) in enumerate(zip(ours.data, theirs.data, strict=False)) if a != b), 0
                )
                self._differ(
                    *(f"{r.data[at : at + 8].hex(' ')} from byte {at} of a block" for r in (theirs, ours))
                )

    def _differ(self, theirs: str, ours: str) -> None:
        steps = self.rig.steps()
        expected = f"{theirs}, as from {self._runners[1].rig.link.traits.name}"
        raise ContractViolation(Failure(Symptom.DIFFERS, 1, expected, ours, steps, Evidence()))
