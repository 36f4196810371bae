"""The same generated traffic goes to the simulator and to the C server, and their replies must agree."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from testbench.emulator.link import EmulatorLink
from testbench.firmware.build import DEFAULT_HEAP
from testbench.links.transports.process import ProcessLink
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.sim.mcu import Simulator
from testbench.protocols.minrpc.wire import packets, session
from testbench.protocols.minrpc.wire.frames import GUARD, PADDING, START, encode_frame, escape
from testbench.protocols.minrpc.wire.packets import (
    Call,
    Code,
    CopyFrom,
    CopyTo,
    InitServer,
    Result,
    Return,
    Syscall,
)
from testbench.protocols.minrpc.wire.values import (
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
)
from tests.builds import SANITIZED, built
from tests.firmware.peer import Peer, allocation, lookup, seal
from tests.firmware.twins import Twins

RX_BUFFER = 512
GLOBALS = [
    packets.SYSTEM_LIB,
    packets.FFI_SYSTEM_LIB,
    packets.MODULE_GET_FUNCTION,
    packets.MAX_PACKET_SIZE,
    packets.TIME_EVALUATOR,
    packets.RANDOM_FILL,
]
SAMPLES = ["add", "echo", "fail", "say"]
WILD = [0, 1, -1, 2**31, 2**32, 2**32 + 16, 2**63 - 1, -(2**63)]
STEPS = 40


class Conversation:
    """Each public method is a step. Most of what one draws is valid, so that it gets far."""

    def __init__(self, twins, random):
        self.twins, self.random = twins, random
        self.functions = {}
        self.timers = []
        self.module = ModuleRef(5)

    def _pick(self, *choices):
        return self.random.choice(choices)

    def _usually(self, usual, *others):
        return usual if self.random.random() < 0.88 else self._pick(*others)

    def _bytes(self, size):
        return bytes(self._pick(0xFF, 0xFE, 0xFD, 0, self.random.randrange(256)) for _ in range(size))

    def _number(self, usual):
        return self._usually(usual, usual + (1 << 32), 0, 7, 2**64 - 1)

    def _place(self):
        return self._usually(CPU, Place(1, 1), Place(2, 0))

    def _block(self):
        return self._pick(*self.twins.blocks.items() or [(7, 8)], *[(at, 8) for at in self.twins.freed[-1:]])

    def _tensor(self):
        address, size = self._block()
        inside = self.random.randrange(size) if size and address in self.twins.blocks else 0
        step, offset = self._pick((0, 0), (inside, 0), (0, inside))
        count = self._usually(size - step - offset, 0, size + 1, *WILD)
        wrapping = (
            count or 1,
            2**61,
            8,
        )  # with a 0 it would be empty, but too wide for the simulator's numpy
        shape = self._usually((count,), (), (1, count), (count, *[1] * 7), (count, *[1] * 8), wrapping)
        offset = self._usually(offset, size + 1, 2**32, 2**64 - 1)
        return TensorRef(self._number(address + step), shape, UINT8, offset, self._place())

    def _handle(self):
        return self._number(self._pick(self.module.handle, *self.functions.values(), *self.timers))

    def _plain_value(self):
        return self._pick(
            *(None, True, False, self._pick(*WILD), UInt(2**64 - 1), self._pick(0.1, -1e300, float("nan"))),
            *(
                self._pick("", "héllo", "a\0b", "\udcff"),
                self._bytes(5),
                DType(2, 16, 4),
                self._place(),
                NULL,
            ),
        )

    def _value(self):
        reference = self._pick(ModuleRef, FunctionRef, ObjectRef)(self._handle())
        return self._pick(self._plain_value(), self._plain_value(), self._tensor(), reference)

    def _arguments(self, *usual):
        return self._usually(usual, usual[:-1], (*usual, None), (self._value(), *usual[1:]))

    def _name(self, names):
        name = self._pick(*names)
        return self._usually(name, "", name[:-1], name + "\0", name + "x")

    def _global(self, name):
        if name not in self.functions:
            self.functions[name] = self.twins.ask(lookup(name), gives_handle=True).value.handle
        return self.functions[name]

    def _call(self, function, args):
        reply = self.twins.ask(Call(self._number(function), args), gives_handle=True)
        return reply.value if isinstance(reply, Result) else None

    def _library(self):
        self.module = self.twins.ask(Call(self._global(packets.SYSTEM_LIB)), gives_handle=True).value
        return self.module

    def _sample(self, name):
        if name not in self.functions:
            call = Call(self._global(packets.MODULE_GET_FUNCTION), (self._library(), name, 1))
            self.functions[name] = self.twins.ask(call, gives_handle=True).value.handle
        return self.functions[name]

    def _fill_all(self):
        for address in self.twins.blocks:
            self.twins.fill(address)

    def look_up(self):
        self.twins.ask(Syscall(Code.GetGlobalFunc, self._arguments(self._name(GLOBALS))), gives_handle=True)
        args = self._arguments(self._library(), self._name(SAMPLES), self._pick(0, 1, True, UInt(1)))
        self._call(self._global(packets.MODULE_GET_FUNCTION), args)

    def free_handle(self):
        self.twins.ask(Syscall(Code.FreeHandle, (Handle(self._handle()), self._pick(9, 10, 10, 8, 13, -1))))

    def allocate(self):
        size = self._usually(self.random.randrange(48), 200, 100_000, DEFAULT_HEAP + 1, *WILD)
        alignment = self._usually(8, 0, 1, 3, 64, 4096, 8192, *WILD)
        shape = self._usually((size,), (), (size, 2**61, 8), (2**62, 2**62, 0), (0, -1), (1,) * 9)
        tensor = TensorRef(
            0, shape, self._pick(UINT8, FLOAT32, DType(1, 1), DType(0, 4, 3)), 0, self._place()
        )
        request = self._pick(
            Syscall(Code.DevAllocData, self._arguments(self._place(), size, alignment, UINT8)),
            Syscall(Code.DevAllocDataWithScope, (tensor, self._usually(None, "", "global", "texture", 0))),
        )
        reply = self.twins.ask(request, gives_handle=True)
        if isinstance(reply, Return):
            self.twins.adopt(reply.value.handle, packets.allocation_size(request))

    def free(self):
        self.twins.free(self._number(self._block()[0]), self._place())

    def upload(self):
        tensor = self._tensor()
        self.twins.ask(CopyTo(tensor, self._bytes(tensor.nbytes % 256)))

    def download(self):
        tensor = self._tensor()
        self.twins.ask(CopyFrom(tensor, tensor.nbytes % 2**64))

    def copy(self):
        source, target = self._tensor(), self._tensor()
        if self.random.random() < 0.8:
            shape = (min(source.nbytes, target.nbytes) % 256,)
            source, target = (TensorRef(t.address, shape, UINT8, t.offset, t.place) for t in (source, target))
        self.twins.ask(Syscall(Code.CopyAmongRemote, (source, target, self._usually(NULL, Handle(1)))))

    def other_system_call(self):
        code = self._pick(11, 12, 15, 18, 19, 20, 21, 22, 2**31 - 1)
        rest = {11: (), 18: (), 21: (), 12: (self._pick(0, 1),)}.get(code, (self._usually(NULL, Handle(1)),))
        self.twins.ask(Syscall(code, self._arguments(self._place(), *rest)))

    def other_packet(self):
        init = InitServer(self._name([packets.PROTOCOL_VERSION]), self._arguments())
        self.twins.ask(
            self._pick(init, packets.Empty(), packets.VOID, packets.Raised(""), packets.CopyAck(b""))
        )

    def echo(self):
        self._call(self._sample("echo"), self._arguments(self._value()))

    def call_with_anything(self):
        function = self._pick(self._global(packets.MAX_PACKET_SIZE), self._sample(self._pick("say", "fail")))
        self._call(function, self._pick((self._value(), self._value()), (), (None,) * 32, (None,) * 33))

    def add(self):
        self._fill_all()
        blocks = [self._block() for _ in range(3)]
        count = min(size for _, size in blocks) // 4
        shapes = [self._usually((count,), (1, count), (count + 1,), (0,)) for _ in blocks]
        tensors = [
            TensorRef(address, shape, self._usually(FLOAT32, DType(0, 32), DType(2, 16)))
            for (address, _), shape in zip(blocks, shapes, strict=True)
        ]
        self._call(self._sample("add"), self._arguments(*tensors))

    def random_fill(self):
        self._call(self._global(packets.RANDOM_FILL), self._arguments(self._tensor()))
        self._fill_all()

    def time(self):
        number, repeat, least = (
            self._usually(2, 0, -1, 2**31),
            self._usually(3, 0, 1025),
            self._usually(0, -1),
        )
        args = self._library(), self._name(SAMPLES), 1, 0, number, repeat, least, 100, 0, 1, 0, ""
        if timer := self._call(self._global(packets.TIME_EVALUATOR), self._arguments(*args)):
            self.timers.append(timer.handle)
        call = Call(self._pick(7, *self.timers[-2:], *self.timers[-1:]), (1,))
        ((expected, actual),) = self.twins.send(Peer.frame, call)
        assert type(actual) is type(expected)
        assert not isinstance(expected, Result) or len(actual.value) == len(expected.value)

    def malformed_packet(self):
        """Both get the same bytes, so the packet holds no handle that either has given out."""
        values = tuple(self._plain_value() for _ in range(self.random.randrange(3)))
        packet = self._pick(
            lookup("no.such"), Syscall(Code.DevStreamSync, (CPU, NULL)), Call(7, values), InitServer()
        )
        at, byte, how = self.random.random(), self.random.randrange(256), self.random.randrange(5)

        def damage(peer, body):
            index = int(at * len(body))
            changed = body[:index] + bytes([byte]) + body[index + 1 :]
            body = [changed, changed, body[:index], body + bytes([byte]), bytes(8) + body[8:index]][how]
            if byte % 4 and how in (2, 3) and len(body) >= 8:
                body = (len(body) - 8).to_bytes(8, "little") + body[8:]
            return peer.frame(body)

        self.twins.ask(packet, damage)

    def bad_packet_about_a_block(self):
        tensor, cut = self._tensor(), self._pick(-1, -8, 1)
        packet = self._pick(
            CopyTo(tensor, b"\1"),
            CopyFrom(tensor, 0),
            Syscall(Code.DevFreeData, (CPU, Handle(tensor.address))),
            Call(self._sample("echo"), (tensor,)),
        )

        def damage(peer, body):
            rest = body[8:cut] if cut < 0 else body[8:] + b"\0"
            return peer.frame(len(rest).to_bytes(8, "little") + rest)

        assert isinstance(self.twins.ask(packet, damage), packets.Raised)

    def buffer_edge(self):
        size = self._pick(RX_BUFFER - 1, RX_BUFFER, RX_BUFFER + 1, 2 * RX_BUFFER)
        inner = self._pick(b"", self.twins.simulator.frame(allocation(8)))
        empty = Call(self._sample("echo"), (b"",))
        data = inner.ljust(size - len(self.twins.simulator.payload(empty)), self._pick(b"\xff", b"x"))
        assert bool(self.twins.ask(Call(empty.function, (data,)))) == (size <= RX_BUFFER)

    def damaged_frame(self):
        payload = self.twins.simulator.payload(lookup(self._pick("no.such", "\udcff\udcfd\udcff")))
        head = START + escape(len(payload).to_bytes(4, "little") + payload)
        frame, at = seal(head), self.random.randrange(len(head) + 3)
        extra = self._pick(PADDING, START, b"\xff", b"\xff\x00", self._bytes(3))
        wire = self._pick(
            *(frame[:at], frame[:at] + extra + frame[at:], frame[:at] + frame[at + 1 :], extra + frame),
            *(seal(head[:at] + PADDING + head[at:]), seal(head, 1 << at % 16), self._bytes(at)),
        )
        self.twins.ask(None, lambda *_: wire)
        self.twins.ask(lookup("next"), lambda peer, body: GUARD * (at % 2) + peer.frame(body))
        self.twins.ask(None, lambda *_: GUARD)

    def session_message(self):
        own = self.twins.simulator.session
        message = session.Message(
            self._pick(own, 0, own ^ 0x4000, own ^ 0x40, own & 0xFF00),
            self._pick(*session.Kind, 0x04, 0xFF),
            self._pick(
                b"", session.VERSION, self.twins.simulator.payload(lookup("x"))[session.HEADER_SIZE :]
            ),
        )
        wire = encode_frame(self._usually(message.encode(), b"", message.encode()[:2]))
        if self.random.random() < 0.15:
            self.twins.ask(packets.Shutdown())
        self.twins.ask(None, lambda *_: wire)

    def _resume(self):
        """A step may have ended the session."""
        if not self.twins.ask(lookup("still.there")):
            init = encode_frame(session.start_init(self.random.randint(1, 255)).encode())
            self.twins.ask(None, lambda *_: init)

    def run(self):
        steps = [name for name in vars(Conversation) if not name.startswith("_") and name != "run"]
        for name in ["allocate"] * 3 + self.random.choices([*steps, "allocate"], k=STEPS):
            getattr(self, name)()
            self._resume()
        self.twins.compare_memory()


def compare(link, examples):
    @settings(max_examples=examples, phases=[Phase.generate])  # all that is drawn is a seed
    @given(st.randoms(use_true_random=True))
    def agree(random):
        link.reset()
        simulator = SimulatorLink(Simulator(RX_BUFFER, heap=DEFAULT_HEAP))
        Conversation(Twins(simulator, link), random).run()

    with link:
        agree()


@pytest.mark.slow
def test_the_host_port_under_sanitizers_agrees_with_the_simulator():
    compare(ProcessLink([str(built("host", rx_buffer=RX_BUFFER, **SANITIZED))], "server"), examples=100)


@pytest.mark.slow
@pytest.mark.parametrize("board", ["mps2-an385", "virt-rv32"])
def test_a_32_bit_board_agrees_with_the_simulator(board):
    compare(EmulatorLink(built(board, rx_buffer=RX_BUFFER)), examples=12)


@pytest.mark.slow
@pytest.mark.parametrize("bug", ["ignored-offset", "cut-frame", "size-truncated"])
def test_the_comparison_notices_a_bug(bug):
    with (
        EmulatorLink(built("mps2-an385", rx_buffer=RX_BUFFER, bug=bug)) as link,
        pytest.raises(AssertionError),
    ):
        compare(link, examples=100)
