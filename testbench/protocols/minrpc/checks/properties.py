"""Checks whose cases Hypothesis generates and shrinks."""

from hypothesis import stateful
from hypothesis import strategies as st

from testbench import strategies
from testbench.checks.check import Checks, Effort, Risk
from testbench.checks.patterns import pattern
from testbench.checks.search import PropertySearch
from testbench.protocols.minrpc.checks import blocks, requests
from testbench.protocols.minrpc.checks.model import ABSENT
from testbench.protocols.minrpc.checks.rig import MinRpcRig
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.values import FLOAT32, TensorRef
from testbench.wire.damage import Damage, DamageKind

CHECKS = Checks[MinRpcRig](clause=1)

_BLOCK = 48


@CHECKS.add_property(clause=1, risk=Risk.UNUSUAL, traffic=600)
def any_encoding(rig: MinRpcRig, effort: Effort) -> None:
    """Any data arrives whole, however its frame is split, padded or led in by noise."""
    rig.require_frames()

    def example(data: bytes, pads: list[int], noise: bytes, split: int) -> None:
        damages = [Damage(DamageKind.PAD, at) for at in pads] + [Damage(DamageKind.INSERT, data=noise)]
        rig.ask(requests.upload(blocks.allocate(rig, _BLOCK), data), *damages, split=split)

    noise = strategies.payloads(8).map(lambda junk: junk.replace(b"\xfd", b""))
    pads = st.lists(st.integers(-3, 120), max_size=4)
    PropertySearch(rig, effort).for_all(example, strategies.payloads(_BLOCK), pads, noise, st.integers(0, 40))


@CHECKS.add_property(clause=3, risk=Risk.OVERFLOW, traffic=800)
def any_damage(rig: MinRpcRig, effort: Effort) -> None:
    """Whatever a line does to a frame, it runs only if it is still whole, and the next is served."""
    rig.require_frames()

    def example(data: bytes, damages: list[Damage]) -> None:
        rig.ask(requests.upload(blocks.filled(rig, _BLOCK), data), *damages)

    damages = st.lists(strategies.line_damage(), min_size=1, max_size=3)
    PropertySearch(rig, effort).for_all(example, strategies.payloads(_BLOCK), damages)


@CHECKS.add_property(clause=4, risk=Risk.MALFORMED, traffic=900)
def any_packet(rig: MinRpcRig, effort: Effort) -> None:
    """A packet with any byte changed, or its end cut off, is served if still valid and else refused."""
    rig.require_frames()

    def example(choice: int, changes: list[tuple[int, int]], lost: int) -> None:
        address = blocks.filled(rig, 16)
        packet = (
            requests.lookup(ABSENT),
            packets.Call(rig.handles[packets.SYSTEM_LIB], (1, "two", 3.0)),
            requests.upload(address, b"abcd", offset=4),
            requests.download(address, 8, offset=8),
            requests.allocation(16),
            requests.tensor_allocation(TensorRef(0, (2, 3), FLOAT32)),
        )[choice]
        body = bytearray(CLASSIC.encode(packet))
        for at, bits in changes:
            body[at % len(body)] ^= bits
        sent = requests.with_length(bytes(body[: len(body) - lost])) if lost else bytes(body)
        if not rig.model.expect_bytes(sent).unsafe:  # that is for the strict checks
            rig.send(sent)

    changes = st.lists(st.tuples(st.integers(8, 80), st.integers(1, 255)), max_size=2)
    PropertySearch(rig, effort).for_all(example, st.integers(0, 5), changes, st.just(0) | st.integers(0, 24))


@CHECKS.add_property(clause=5, risk=Risk.OVERFLOW, traffic=1500)
def memory_model(rig: MinRpcRig, effort: Effort) -> None:
    """Through any run of allocations, copies, frees, handshakes and link faults, memory is as modelled."""
    blocks.allocate(rig, 96)  # or there is nothing to model
    search, framed = PropertySearch(rig, effort), rig.link.traits.framed
    numbers = st.integers(0, 255)

    def pick(number: int) -> tuple[int, int]:
        live = list(rig.model.memory.blocks.values())
        block = live[number % len(live)]
        return block.address, block.size

    with_blocks = stateful.precondition(lambda _: bool(rig.model.memory.blocks))

    class Machine(stateful.RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            search.prepare()

        @stateful.rule(size=st.integers(1, 96))
        def allocate(self, size: int) -> None:
            with search.watching():
                if address := blocks.try_allocate(rig, size):
                    blocks.write(rig, address, pattern(size, address + size))

        @with_blocks
        @stateful.rule(which=numbers)
        def free(self, which: int) -> None:
            with search.watching():
                rig.verify()  # or what was uploaded to this block is never seen
                rig.ask(requests.free(pick(which)[0]))

        @with_blocks
        @stateful.rule(
            which=numbers,
            offset=numbers,
            data=strategies.payloads(_BLOCK),
            faults=st.lists(strategies.line_damage(), max_size=1 if framed else 0),
        )
        def upload(self, which: int, offset: int, data: bytes, faults: list[Damage]) -> None:
            address, size = pick(which)
            with search.watching():
                rig.ask(
                    requests.upload(address, data[: size - offset % size] or b"\0", offset % size), *faults
                )

        @with_blocks
        @stateful.rule(which=numbers, offset=numbers)
        def download(self, which: int, offset: int) -> None:
            address, size = pick(which)
            with search.watching():
                rig.ask(requests.download(address, size - offset % size, offset % size))

        @stateful.precondition(lambda _: len(rig.model.memory.blocks) > 1)
        @stateful.rule(which=numbers)
        def copy(self, which: int) -> None:
            (source, size), (target, room) = pick(which), pick(which + 1)
            shape = (min(size, room),)
            with search.watching():
                rig.ask(requests.copy_among(TensorRef(source, shape), TensorRef(target, shape)))

        @stateful.precondition(lambda _: framed)
        @stateful.rule()
        def handshake(self) -> None:
            with search.watching():
                rig.handshake()

        def teardown(self) -> None:
            if rig.in_sync:
                with search.watching():
                    rig.verify()

    search.explore(Machine)
