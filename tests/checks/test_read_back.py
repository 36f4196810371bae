"""A reply is no proof: a payload is served only if all of it comes back."""

from dataclasses import replace

import pytest

from testbench import Simulator
from testbench.checks.runner import CheckRunner, Outcome
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.checks.catalog import CHECKS
from testbench.protocols.minrpc.checks.requests import allocation, upload
from testbench.protocols.minrpc.fuzz.placeholders import BLOCKS, number
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.frames import Deframer
from testbench.protocols.minrpc.wire.packets import Call, CopyTo, Raised
from testbench.wire.frames import Frame
from tests.checks import broken
from tests.checks.boards import BY_NAME, as_board
from tests.checks.broken import Broken, when

SIZE = 700
CLAUSE_2 = [check for check in CHECKS if check.clause == 2]


class Overflowing(Broken):
    """It takes a frame of up to `excess` bytes more than its buffer holds, and gives it to `fault`."""

    def __init__(self, fault, excess):
        def receive(mcu, event, sound):
            if not (isinstance(event, Frame) and len(event.payload) > SIZE):
                sound(event)
            elif payload := fault(mcu, event.payload):
                sound(Frame(0, 0, payload))

        super().__init__("event", receive, SIZE)
        self._deframer = Deframer(SIZE + excess)


def zeroes_tail(mcu, payload):
    return payload[:SIZE].ljust(len(payload), b"\0")


def repeats_last_byte(mcu, payload):
    return payload[:SIZE].ljust(len(payload), payload[SIZE - 1 : SIZE])


def repeats_last_part(mcu, payload):
    return (payload[:SIZE] + payload[max(0, 2 * SIZE - len(payload)) : SIZE] * 99)[: len(payload)]


def runs_what_fits(mcu, payload):
    return payload[:SIZE]


def loses_tail(mcu, payload):
    """An upload stores the bytes that fit, and leaves the rest of its block as it was."""
    try:
        request = CLASSIC.decode(payload[3:])
    except broken.MalformedPacket:
        return None
    if isinstance(request, CopyTo):
        request = replace(request, data=request.data[: SIZE - len(payload)])
    return payload[:3] + CLASSIC.encode(request)


def spills(pick, serves):
    def fault(mcu, payload):
        if blocks := mcu.heap.blocks:
            address = pick(blocks)
            tail = payload[SIZE:][: blocks[address]]
            mcu.heap.view(address, 0, len(tail))[:] = tail
        return payload if serves else None

    return fault


def outcomes(link, checks=CLAUSE_2):
    runner = CheckRunner(link)
    return {check.name: runner.run(check) for check in checks}, runner.capacity


@pytest.mark.slow
@pytest.mark.parametrize("link", [SimulatorLink, as_board])
@pytest.mark.parametrize("excess", [1, 1 << 22])
@pytest.mark.parametrize(
    "fault",
    [
        zeroes_tail,
        repeats_last_byte,
        repeats_last_part,
        loses_tail,
        runs_what_fits,
        pytest.param(spills(min, serves=True), id="spills_into_first_block"),
        pytest.param(spills(max, serves=True), id="spills_into_last_block"),
        pytest.param(spills(min, serves=False), id="spills_and_drops"),
    ],
)
def test_a_device_that_mishandles_the_tail_of_an_oversized_frame_fails(fault, excess, link):
    results, capacity = outcomes(link(Overflowing(fault, excess)))
    assert results["at-limit"].outcome is Outcome.PASSED
    assert results["over-limit"].outcome is Outcome.FAILED
    assert capacity.served == SIZE


@pytest.mark.parametrize("name", ["buffer-size", "over-limit", "double-limit", "nested-frame"])
def test_a_zeroed_tail_is_named_by_a_check_that_runs_alone(name):
    failure = CheckRunner(SimulatorLink(Overflowing(zeroes_tail, 4096))).run(BY_NAME[name]).failure
    assert failure.expected.startswith("that a payload of 701 bytes arrives whole")
    assert " is 00, not " in failure.happened


def test_harm_that_only_the_search_met_is_reported():
    device = Broken(*when("event", lambda mcu, event: getattr(event, "length", 0) == 1024, broken.hang), 900)
    device._runtime._globals[packets.MAX_PACKET_SIZE] = lambda: 512 - packets.BUFFER_OVERHEAD
    results, capacity = outcomes(SimulatorLink(device))
    assert (results["over-limit"].outcome, capacity.exact) == (Outcome.FAILED, 900)


def changes_the_middle():
    def change(request):
        data = bytearray(request.data)
        if len(data) > 1900:
            data[1000] ^= 1
        return replace(request, data=bytes(data))

    return SimulatorLink(Broken(*broken.changed(CopyTo, change), 2048))


@pytest.mark.parametrize(
    "name", ["below-limit", "at-limit-escaped", "at-limit-after-handshake", "buffer-size"]
)
def test_a_wrong_byte_in_the_middle_of_a_full_payload_fails(name):
    assert CheckRunner(changes_the_middle()).run(BY_NAME[name]).failure.happened.startswith("byte 1,000 of")


def test_the_fuzzer_sees_a_wrong_byte_in_the_middle_of_a_large_upload():
    case = (
        Action(CLASSIC.encode(allocation(2048)), BLOCKS[0]),
        Action(CLASSIC.encode(upload(number(BLOCKS[0]), b"")), stretch=0),
    )
    assert CaseRunner(changes_the_middle(), 5).play(case).failure.happened.startswith("byte 1,000 of")


@pytest.mark.parametrize("name", ["padding", "escaped-request-crc"])
def test_an_upload_is_read_back_before_the_next_replaces_it(name):
    def loses_the_first(mcu, request, sound):
        mcu.notes.append(request)
        return sound(request) if len(mcu.notes) > 1 else packets.VOID

    device = Broken(*when("request", broken.is_a(CopyTo), loses_the_first))
    assert CheckRunner(SimulatorLink(device)).run(BY_NAME[name]).outcome is Outcome.FAILED


@pytest.mark.parametrize("advertised", [512, 8192])
def test_a_small_heap_gets_neither_blame_nor_a_pass_for_what_was_not_read_back(advertised):
    results, capacity = outcomes(SimulatorLink(Simulator(8192, advertise=advertised, heap=2048)))
    assert {result.outcome for result in results.values()} == {Outcome.PASSED, Outcome.SKIPPED}
    assert (results["at-limit"].outcome is Outcome.PASSED) == (advertised == 512)
    assert "no room to show" in results["buffer-size"].remark
    assert results["over-limit"].outcome is Outcome.PASSED
    assert (capacity.exact, capacity.dropped) == (None, 8193)
    assert capacity.served < 4096
    assert "8,192 bytes got a reply, but were not read back" in str(capacity)


def test_a_long_name_is_sent_however_small_the_buffer():
    hangs = broken.has_lookup(lambda name: len(name) > 24)
    device = Broken(*when("request", lambda mcu, r: hangs(mcu, r) and "no.such" in r.args[0], broken.hang))
    device._runtime._globals[packets.MAX_PACKET_SIZE] = lambda: 128 - packets.BUFFER_OVERHEAD
    assert CheckRunner(SimulatorLink(device)).run(BY_NAME["long-name"]).outcome is Outcome.FAILED


def test_a_function_that_refuses_to_run_does_not_pass_its_check():
    def refuses(mcu, request, sound):
        return Raised("no") if isinstance(request, Call) and request.args else sound(request)

    result = CheckRunner(SimulatorLink(Broken("request", refuses))).run(BY_NAME["argument-offset"])
    assert result.outcome is Outcome.SKIPPED
