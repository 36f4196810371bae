"""Cases from recorded minRPC traffic.

Its handles and addresses mean nothing to another device. So each call is rebuilt from the name of its
function and from what had been uploaded to its tensors.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from testbench.errors import UsageError
from testbench.fuzz.case import Action, Case
from testbench.fuzz.grammar import MAX_ACTIONS, Seeds
from testbench.protocols.minrpc.checks.memory import Block, Memory
from testbench.protocols.minrpc.checks.model import handle_of
from testbench.protocols.minrpc.fuzz.calls import UPLOADED, Argument, Tensor, lay_out, member_lookup
from testbench.protocols.minrpc.fuzz.placeholders import BLOCKS, FUNCTIONS, SLOTS, number
from testbench.protocols.minrpc.fuzz.signature import MAX_TENSOR_BYTES, signatures_of
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.packets import (
    Call,
    Code,
    CopyTo,
    Packet,
    Result,
    Syscall,
    allocation_size,
)
from testbench.protocols.minrpc.wire.session import Kind, decode_message
from testbench.protocols.minrpc.wire.values import UINT8, ModuleRef, Reference, TensorRef, Value


def _packet(payload: bytes) -> Packet | None:
    message = decode_message(payload)
    with suppress(MalformedPacket):
        return CLASSIC.decode(message.body) if message and message.kind == Kind.NORMAL else None
    return None


def _call(name: str, arguments: Sequence[Argument], slot: int) -> Case:
    setup, values, _ = lay_out(arguments, BLOCKS[slot])
    lookup = Action(CLASSIC.encode(member_lookup(name)), FUNCTIONS[slot])
    return (*setup, lookup, Action(CLASSIC.encode(Call(number(FUNCTIONS[slot]), values))))


class _Recording:
    def __init__(self, may_call: Collection[str]) -> None:
        self.seeds = Seeds()
        self._may_call = may_call
        self._memory = Memory()
        self._names: dict[int, str] = {}  # of the system library's functions, by handle
        self._run: list[Case] = []  # the latest calls, since one may set the stage for the next

    def follow(self, request: Packet, reply: Packet | None) -> None:
        handle = handle_of(reply)
        match request:
            case Call(function, args) if function in self._names:
                self._called(self._names[function], args, accepted=isinstance(reply, Result))
            case Call(_, (ModuleRef(), str(name), *_)) if handle:  # a lookup, or the time evaluator
                self._names[handle] = name
            case CopyTo(tensor, data):
                if found := self._memory.locate(tensor.address, tensor.offset, len(data)):
                    found[0].store(found[1], data)
                part = data[:UPLOADED]
                self.seeds.cases.append(tuple(lay_out([Tensor(UINT8, (len(part),), part)], BLOCKS[0])[0]))
            case Syscall(Code.DevFreeData, (_, block)) if isinstance(block, Reference):
                self._memory.blocks.pop(block.handle, None)
            case Syscall(code, args) if not any(isinstance(arg, Reference) for arg in args):
                size = allocation_size(request)
                if handle and size is not None:
                    self._memory.blocks[handle] = Block(handle, size)
                elif handle and code == Code.GetGlobalFunc:
                    self._names.pop(handle, None)
                binds = "" if size is None else BLOCKS[0]
                self.seeds.cases.append((Action(CLASSIC.encode(request), binds),))

    def _argument(self, value: Value) -> Argument:
        if not isinstance(value, TensorRef):
            return None if isinstance(value, Reference) else value
        found = self._memory.locate(value.address, value.offset, value.nbytes)
        data = found[0].contents(found[1], min(value.nbytes, UPLOADED))[0] if found else b""
        return Tensor(value.dtype, value.shape, data)

    def _called(self, name: str, args: Sequence[Value], accepted: bool) -> None:
        if name not in self._may_call:
            self.seeds.uncalled.add(name)
            return
        sizes = [arg.nbytes for arg in args if isinstance(arg, TensorRef)]
        if min(sizes, default=0) < 0 or sum(sizes) > MAX_TENSOR_BYTES:
            return
        if accepted:
            self.seeds.signatures += signatures_of(name, args)
        arguments = [self._argument(arg) for arg in args]
        alone = _call(name, arguments, 0)
        self.seeds.cases.append(alone)
        if len(self._run) == SLOTS or sum(map(len, self._run)) + len(alone) > MAX_ACTIONS:
            self._run = []
        self._run.append(_call(name, arguments, len(self._run)))
        self.seeds.cases.append(sum(self._run, ()))


def seeds_of(exchanges: Iterable[tuple[bytes, list[bytes]]], may_call: Collection[str]) -> Seeds:
    recording = _Recording(may_call)
    for payload, replies in exchanges:
        if request := _packet(payload):
            with suppress(UsageError):  # a value that can be read, but not written
                recording.follow(request, next(filter(None, map(_packet, replies)), None))
    return recording.seeds
