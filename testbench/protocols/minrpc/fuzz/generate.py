"""Valid conversations, made from the protocol's tables alone, and changes to their packets."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

from testbench.errors import UsageError
from testbench.fuzz.case import Action, Case, Fill
from testbench.fuzz.grammar import EDGES, MAX_ACTIONS, Generator
from testbench.protocols.minrpc.checks import requests
from testbench.protocols.minrpc.checks.model import ABSENT
from testbench.protocols.minrpc.checks.requests import with_length
from testbench.protocols.minrpc.fuzz import placeholders
from testbench.protocols.minrpc.fuzz.calls import ArgumentMaker, lay_out, member_lookup, signed
from testbench.protocols.minrpc.fuzz.placeholders import BLOCKS, FUNCTIONS, number
from testbench.protocols.minrpc.fuzz.signature import Signature, parse_signature
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.damage import SessionDamage
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.framing import MinRpcFraming
from testbench.protocols.minrpc.wire.packets import (
    LENGTH_SIZE,
    SIGNATURES,
    Call,
    Code,
    HandleKind,
    Packet,
    Syscall,
)
from testbench.protocols.minrpc.wire.session import Kind
from testbench.protocols.minrpc.wire.values import (
    BOOL,
    CPU,
    FLOAT32,
    NULL,
    UINT8,
    DType,
    FunctionRef,
    Handle,
    ModuleRef,
    ObjectRef,
    Place,
    TensorRef,
    UInt,
    Value,
)

_GLOBALS = [
    packets.SYSTEM_LIB,
    packets.MODULE_GET_FUNCTION,
    packets.MAX_PACKET_SIZE,
    packets.TIME_EVALUATOR,
    packets.RANDOM_FILL,
]
_DTYPES = [UINT8, FLOAT32, DType(0, 16), DType(0, 64), DType(2, 64), BOOL, DType(2, 32, 4), DType(4, 16)]
_SPECIAL_BYTES = [b"\xff", b"\xff\xff", b"\xff\xfd", b"\xff\xfe", b"\xfd", b"\xfe", b"\0"]
_CALL_SHARE = 0.6  # of cases do nothing but call the functions that the user named
_STATEFUL = {Code.GetGlobalFunc, Code.FreeHandle, Code.DevAllocData, Code.DevFreeData, Code.CopyAmongRemote}


class MinRpcGenerator(Generator):
    """Each case uses only a few kinds of request, so that runs of related ones are common (swarm testing)."""

    def __init__(self, rng: random.Random, may_call: Sequence[str] = ()) -> None:
        super().__init__(rng, MinRpcFraming.checksum_size)
        self._signatures: dict[str, list[Signature]] = {}  # a function may have several
        for signature in map(parse_signature, may_call):
            self._signatures.setdefault(signature.name, []).append(signature)
        self._may_call = list(self._signatures)
        self._maker = ArgumentMaker(rng, self)
        self._actions: list[Action] = []
        self._sizes: dict[str, int] = {}  # of the blocks that the case holds so far
        self._functions: list[str] = []
        self._moves: list[Callable[[], None]] = [
            self._allocate,
            self._allocate,
            self._free,
            self._upload,
            self._upload,
            self._download,
            self._copy_among,
            self._look_up,
            self._call,
            self._free_handle,
            self._device_call,
            self._oddity,
            lambda: self._actions.append(Action()),
            *[self._call_firmware] * (4 if may_call else 0),
        ]

    def case(self) -> Case:
        rng = self._rng
        self._actions, self._sizes, self._functions = [], {}, []
        if self._signatures and rng.random() < _CALL_SHARE:
            for _ in range(rng.choice([1, 1, 2, 3, 6])):  # one function may set the stage for another
                whole = len(self._actions)
                self._call_firmware()
                if len(self._actions) > MAX_ACTIONS:
                    return tuple(self._actions[: whole or MAX_ACTIONS])
            return tuple(self._actions)
        moves = rng.sample(self._moves, rng.choice([1, 1, 2, 2, 3, 4]))
        for _ in range(rng.choice([1, 1, 2, 3, 4, 6])):
            rng.choice(moves)()
        return tuple(self._actions[:MAX_ACTIONS])

    def large_case(self) -> Case:
        """One about the size of the receive buffer. It costs as much as hundreds of the others."""
        rng = self._rng
        self._actions, self._sizes, self._functions = [], {}, []
        block = number(BLOCKS[0])
        self._add(requests.allocation(number(placeholders.BUFFER)), BLOCKS[0])
        if rng.random() < 0.15:
            self._add(requests.download(block, number(placeholders.BUFFER)))
            return tuple(self._actions)
        if rng.random() < 0.2:
            self._actions.append(Action())
        request = requests.upload(block, b"") if rng.random() < 0.7 else requests.lookup(ABSENT)
        stretch = rng.choice([0, 0, 1, 1, 1, -1, 2, rng.randrange(3, 300)])
        fill = rng.choices(list(Fill), [4, 1, 3])[0]
        self._actions.append(Action(CLASSIC.encode(request), stretch=stretch, fill=fill))
        return tuple(self._actions)

    def _add(self, packet: Packet, binds: str = "") -> None:
        self._actions.append(Action(CLASSIC.encode(packet), binds))

    def data(self, size: int) -> bytes:
        rng = self._rng
        if rng.random() < 0.6:
            return rng.randbytes(size)
        return b"".join(rng.choice([*_SPECIAL_BYTES, rng.randbytes(3)]) for _ in range(size))[:size]

    def name(self) -> str:
        rng = self._rng
        known = rng.choice(_GLOBALS + self._may_call)
        odd = [
            known[: rng.randrange(len(known))],
            ABSENT + "x" * (self.size(9) - 1),
            ABSENT + "%s%n\udcff\0.",
        ]
        return rng.choice([known, known, *odd])

    def value(self, kind: type | None = None) -> Value:
        rng = self._rng
        makers: dict[type, Callable[[], Value]] = {
            int: lambda: rng.choice([0, 1, self.size(8), signed(rng.choice(EDGES))]),
            float: lambda: rng.choice([0.0, -1.5, 1e300, float("inf"), float("nan")]),
            bool: lambda: rng.random() < 0.5,
            NoneType: lambda: None,
            str: self.name,
            bytes: lambda: self.data(self.size(6) - 1),
            UInt: lambda: UInt(rng.choice(EDGES) % 2**64),
            DType: lambda: rng.choice(_DTYPES),
            Place: lambda: CPU if rng.random() < 0.9 else Place(rng.randrange(3), rng.randrange(2)),
            Handle: lambda: NULL,
            ModuleRef: lambda: ModuleRef(number(placeholders.LIBRARY)),
            FunctionRef: lambda: FunctionRef(number(placeholders.SYSTEM_LIB)),
            ObjectRef: lambda: ObjectRef(0),
            TensorRef: self._tensor,
        }
        return makers[kind or rng.choice(list(makers))]()

    def _block(self) -> tuple[int, int]:
        if not self._sizes:
            self._new_block(self.size(13 if self._rng.random() < 0.15 else 7))
        slot = self._rng.choice(list(self._sizes))
        return number(slot), self._sizes[slot]

    def _range(self, most: int) -> tuple[int, int, int]:
        """A block, and an offset and a size inside it."""
        address, size = self._block()
        offset = self._rng.choice([0, self._rng.randrange(size)])
        room = min(size - offset, most)
        return address, offset, self._rng.choice([room, self._rng.randint(1, room)])

    def _tensor(self, dtype: DType | None = None) -> TensorRef:
        address, offset, size = self._range(256)
        dtype = dtype or self._rng.choice(_DTYPES)
        shape = (1,) * self._rng.choice([0, 0, 1, 3]) + (size // dtype.itemsize,)
        return TensorRef(address, shape, dtype, offset - offset % dtype.itemsize)

    def _free_slot(self) -> str:
        return next((slot for slot in BLOCKS if slot not in self._sizes), self._rng.choice(BLOCKS))

    def _new_block(self, size: int) -> str:
        rng = self._rng
        slot = self._free_slot()
        if rng.random() < 0.6:
            self._add(requests.allocation(signed(size), rng.choice([8, 8, 1, 4, 64, 256])), slot)
        else:
            dtype = rng.choice(_DTYPES)
            shape = (signed(-(-size // dtype.itemsize)),) + (1,) * rng.randrange(3)
            self._add(requests.tensor_allocation(TensorRef(0, shape, dtype)), slot)
        if 0 < size <= 1 << 16:  # a larger one may well be refused
            self._sizes[slot] = size
        return slot

    def _allocate(self) -> None:
        rng = self._rng
        self._new_block(rng.choice([self.size(7), self.size(7), self.size(24), rng.choice(EDGES)]))

    def _free(self) -> None:
        self._block()
        slot = self._rng.choice(list(self._sizes))
        self._add(requests.free(number(slot)))
        del self._sizes[slot]

    def _upload(self) -> None:
        address, offset, size = self._range(self._rng.choice([16, 16, 64, 300]))
        self._add(requests.upload(address, self.data(size), offset))

    def _download(self) -> None:
        address, offset, size = self._range(8192)
        self._add(requests.download(address, size, offset))

    def _copy_among(self) -> None:
        self._new_block(self.size(7))
        (source, start, size), (target, at, room) = self._range(256), self._range(256)
        shape = (min(size, room),)
        self._add(
            requests.copy_among(TensorRef(source, shape, offset=start), TensorRef(target, shape, offset=at))
        )

    def _bind_function(self, packet: Packet) -> int:
        slot = self._rng.choice(FUNCTIONS)
        self._add(packet, slot)
        self._functions.append(slot)
        return number(slot)

    def _member(self, name: str) -> int:
        return self._bind_function(member_lookup(name))

    def _timer(self, name: str) -> int:
        evaluator = self._bind_function(requests.lookup(packets.TIME_EVALUATOR))
        settings = (1, 0, self._rng.randint(1, 3), self._rng.randint(1, 3), 0, 1, 0, 1, 0, "")
        return self._bind_function(
            Call(evaluator, (ModuleRef(number(placeholders.LIBRARY)), name, *settings))
        )

    def _look_up(self) -> None:
        if self._rng.random() < 0.7:
            self._bind_function(requests.lookup(self.name()))
        else:
            self._member(self.name())

    def _arguments(self) -> tuple[Value, ...]:
        rng = self._rng
        if rng.random() < 0.1:
            return (rng.choice([None, 0]),) * self.size(6)
        return tuple(self.value() for _ in range(rng.choice([0, 1, 1, 2, 3, 5])))

    def _call(self) -> None:
        rng = self._rng
        match rng.randrange(5):
            case 0:
                self._timer(self.name())
            case 1:
                tensor = self._tensor()
                self._add(Call(self._bind_function(requests.lookup(packets.RANDOM_FILL)), (tensor,)))
            case _:
                slot = rng.choice(
                    [
                        placeholders.SYSTEM_LIB,
                        placeholders.MAX_PACKET,
                        placeholders.GET_FUNCTION,
                        *self._functions,
                    ]
                )
                self._add(Call(number(slot), self._arguments()))

    def _call_firmware(self) -> None:
        rng = self._rng
        signature = rng.choice(self._signatures[rng.choice(self._may_call)])
        if rng.random() < (0.2 if signature.parameters is None else 0.03):
            args = self._arguments()
        else:
            slot = self._free_slot()
            setup, args, size = lay_out(self._maker.arguments(signature), slot)
            self._actions += setup
            self._sizes |= {slot: size} if size else {}
        self._add(Call((self._member if rng.random() < 0.95 else self._timer)(signature.name), args))

    def _free_handle(self) -> None:
        if self._rng.random() < 0.3:
            self._add(Call(number(placeholders.SYSTEM_LIB)))
            self._add(requests.free_handle(number(placeholders.LIBRARY), HandleKind.MODULE))
        else:
            handle = self._bind_function(requests.lookup(self._rng.choice(_GLOBALS)))
            self._add(requests.free_handle(handle, HandleKind.FUNCTION))

    def _device_call(self) -> None:
        codes = [code for code in SIGNATURES if code not in _STATEFUL and code != Code.DevAllocDataWithScope]
        rng, number_of_calls = self._rng, self._rng.randint(1, len(codes))
        with_repeats = rng.random() < 0.5
        for code in (
            rng.choices(codes, k=number_of_calls) if with_repeats else rng.sample(codes, number_of_calls)
        ):
            self._add(Syscall(code, tuple(map(self.value, SIGNATURES[code][0]))))

    def _oddity(self) -> None:
        rng = self._rng
        makers: list[Callable[[], Packet]] = [
            packets.Empty,
            packets.InitServer,
            lambda: packets.InitServer(self.name(), self._arguments()),
            lambda: Syscall(rng.randint(Code.GetGlobalFunc, max(Code) + 3), self._arguments()),
            packets.Return,
            lambda: packets.CopyAck(b"data"),
        ]
        self._add(rng.choice(makers)())

    def with_other_value(self, packet: bytes) -> bytes:
        try:
            request, rng = CLASSIC.decode(packet), self._rng
            if isinstance(request, Call) and request.args and self._signatures and rng.random() < 0.7:
                args, at = list(request.args), rng.randrange(len(request.args))
                args[at] = self._maker.changed(args[at])
                return CLASSIC.encode(replace(request, args=tuple(args)))
            return CLASSIC.encode(self._changed(request))
        except (MalformedPacket, UsageError):  # the new value does not fit its field
            return self.with_other_bytes(packet)

    def _changed(self, node: Any) -> Any:
        """A packet, or any part of one, with one leaf changed."""
        rng = self._rng
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            names = [
                field.name for field in dataclasses.fields(node) if field.compare and field.name != "code"
            ]
            name = rng.choice(names) if names else None
            return replace(node, **{name: self._changed(getattr(node, name))}) if name else node
        if isinstance(node, tuple):
            at = rng.randrange(len(node) + 1)
            match rng.randrange(6):
                case 0:
                    return node[:at] + node[at + 1 :]
                case 1:
                    return node[:at] + node[at : at + 1] * self.size(6) + node[at:]
                case _ if at == len(node) or rng.random() < 0.2:
                    return (*node[:at], self.value(), *node[at + 1 :])
            return (*node[:at], self._changed(node[at]), *node[at + 1 :])
        if type(node) is int:
            near = node + rng.choice([-1, 1]) * self.size(4)
            return rng.choice([near, self.size(16), signed(rng.choice(EDGES)), number(rng.choice(BLOCKS))])
        return self.value(type(node) if isinstance(node, str | bytes) else None)

    def with_other_bytes(self, packet: bytes) -> bytes:
        rng, body = self._rng, bytearray(packet)
        at = rng.randrange(len(body) + 1)
        match rng.randrange(7):
            case 0:
                del body[at:]
            case 1:
                body[at:at] = self.data(self.size(4))
            case 2:
                body[at : at + 1] = rng.randbytes(1)
            case _:  # a whole field; most start at a multiple of four
                width = rng.choice([4, 8])
                at -= at % 4 if rng.random() < 0.9 else 0
                old = int.from_bytes(body[at : at + width], "little")
                new = rng.choice([rng.choice(EDGES), rng.randrange(24), old + rng.choice([-1, 1]), -old, -1])
                body[at : at + width] = (new % 256**width).to_bytes(width, "little")
        mend = rng.random() < 0.9 and at >= LENGTH_SIZE
        return with_length(bytes(body)) if mend else bytes(body)

    def damage(self, kind: str, at: int, size: int) -> tuple[int, int]:
        if kind == SessionDamage.TYPE:
            return 0, self._rng.choice([*map(int, Kind), self._rng.randrange(256)])
        if kind == SessionDamage.SESSION:
            return 0, 1 << self._rng.randrange(16)
        return super().damage(kind, at, size)
