"""Each kind of violation, and the sound traffic that comes closest to it."""

import pytest

from testbench.protocols.minrpc.wire.packets import (
    Call,
    Code,
    Empty,
    Raised,
    Result,
    Return,
    Syscall,
)
from testbench.protocols.minrpc.wire.session import (
    TERMINATE,
    log_message,
    start_init,
    start_reply,
)
from testbench.protocols.minrpc.wire.values import NULL, Handle
from testbench.trace.events import ViolationKind
from tests.trace.traffic import (
    AGAIN,
    ALLOCATE,
    BLOCK,
    BOOT,
    FAULTY,
    FORGET,
    FOUND,
    FREE,
    LIMIT,
    LOOKUP,
    RESET,
    RETURNED,
    ask,
    device,
    hear,
    host,
    of_payload,
    upload,
    wire,
)

SOUND = {
    "a payload of the listener's size": ask(of_payload(65536), Result()),
    "a request at the limit": LIMIT + ask(of_payload(111), Result()),
    "a copy to the last byte": ALLOCATE + ask(upload(32, 32)) + ask(upload(8, address=BLOCK + 56)) + FREE,
    "an address given out again": ALLOCATE + FREE + ALLOCATE + ask(upload(64)) + FREE,
    "a handle given out twice": ask(LOOKUP, FOUND) * 2 + FORGET + ask(Call(7), Result()) + FORGET,
    "a block that outlives its session": ALLOCATE + AGAIN + ask(upload(64)) + FREE,
    "a block lost to a reset": ALLOCATE + RESET,
    "a block lost to a reboot": ALLOCATE + device(TERMINATE),
    "a returned tensor": RETURNED + ask(upload(64)) + FORGET,
    "a returned view of a block": ALLOCATE + RETURNED + FORGET + ask(upload(64)) + FREE,
    "a pointer from the firmware": ask(Call(1), Result(Handle(BLOCK))) + ask(upload(64)),
    "a late reply": host(LOOKUP, TERMINATE, start_init(1)) + device(FOUND, start_reply(1, 2)),
    "requests in a burst": host(LOOKUP, Call(1), LOOKUP) + device(Return(NULL), Raised("no"), FOUND),
    "noise, logs and an empty packet": host(b"AT\r\n", Empty()) + device(b"boot\n", log_message("hi")),
}


@pytest.mark.parametrize(("kind", "words", "traffic"), FAULTY, ids=[kind for kind, _, _ in FAULTY])
def test_a_fault_gives_one_violation_of_its_kind(kind, words, traffic):
    [violation] = hear(BOOT + traffic).violations
    assert violation.kind == kind
    assert words in violation.text


def test_every_kind_is_tried():
    """Only SMP reads a crash from the console, and its recordings try that."""
    assert {kind for kind, _, _ in FAULTY} == set(ViolationKind) - {ViolationKind.CRASH}


@pytest.mark.parametrize("name", SOUND)
def test_sound_traffic_gives_none(name):
    assert hear(BOOT + SOUND[name]).violations == []


def test_a_capture_that_begins_in_mid_session_may_use_older_blocks():
    log = hear(ask(upload(64)) + FREE)
    assert (len(log.replies), log.violations) == (2, [])


def test_a_damaged_reply_does_not_shift_the_later_ones():
    other = Syscall(Code.GetGlobalFunc, ("g",))
    log = hear(BOOT + ask(LOOKUP, wire(FOUND)[:-1] + b"\0") + ask(other, FOUND))
    assert [violation.kind for violation in log.violations] == ["bad-crc", "unanswered"]
    assert log.replies[0].request.packet == other
