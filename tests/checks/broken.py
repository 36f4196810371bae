"""For each check, a simulator that is broken in just the way that the check is there to find.

A fault replaces one stage of the device: the bytes in, a frame event, a message, a packet's bytes, a
request, or the bytes out. It gets the device, what comes to that stage, and the sound stage to fall back on.
"""

import struct
from copy import copy
from dataclasses import replace

from testbench import Simulator
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.sim.heap import BASE
from testbench.protocols.minrpc.wire import packets, session
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.fields import MalformedPacket
from testbench.protocols.minrpc.wire.frames import Deframer
from testbench.protocols.minrpc.wire.packets import (
    VOID,
    Call,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    Raised,
    Return,
    Syscall,
)
from testbench.protocols.minrpc.wire.session import Kind
from testbench.protocols.minrpc.wire.values import CPU, NULL, Handle, TensorRef
from testbench.wire.frames import Drop, Dropped, Frame, Noise

BUFFER = 512


class Hang(Exception):
    pass


class Broken(Simulator):
    def __init__(self, stage, fault, rx_buffer=BUFFER):
        self.stage, self.fault = stage, fault
        super().__init__(rx_buffer, heap=1 << 16)
        sound = self._runtime.serve
        self._runtime.serve = lambda request: self._through("request", request, sound)

    def _boot(self):
        self.hung, self.notes = False, []
        super()._boot()

    def _through(self, stage, item, sound):
        return self.fault(self, item, sound) if stage == self.stage else sound(item)

    def feed(self, data):
        try:
            if not self.hung:
                self._through("input", data, self._deframe)
        except Hang:
            self.hung = True

    def _deframe(self, data):
        for event in self._deframer.feed(data):
            self._through("event", event, self._handle)

    def _handle(self, event):
        if isinstance(event, Frame):
            self._through("message", session.decode_message(event.payload), self._receive)

    def _serve(self, body):
        self._through("packet", body, super()._serve)

    def take_output(self):
        return self._through("output", super().take_output(), bytes)


def link_to(check):
    return SimulatorLink(Broken(*FAULTS[check]))


def hang(*_):
    raise Hang


def ignore(*_):
    return None


def when(stage, condition, instead):
    return stage, lambda mcu, item, sound: instead(mcu, item, sound) if condition(mcu, item) else sound(item)


def changed(kind, change):
    """Requests of a kind are changed before they are served."""
    return when("request", is_a(kind), lambda mcu, request, sound: sound(change(request)))


def is_a(kind):
    return lambda mcu, request: request.code == kind if isinstance(kind, Code) else isinstance(request, kind)


def dropped(reason):
    return lambda mcu, event: isinstance(event, Dropped) and event.reason is reason


def frame_of(size):
    return lambda mcu, event: isinstance(event, Frame) and len(event.payload) == size


def run_anyway(mcu, event, sound):
    sound(Frame(0, 0, event.payload))


def malformed(text):
    def condition(mcu, body):
        try:
            CLASSIC.decode(body)
        except MalformedPacket as error:
            return text in str(error)
        return False

    return condition


def lenient(kind, reply):
    """What the sound device refuses, this one answers."""

    def fault(mcu, request, sound):
        answer = sound(request)
        return reply(mcu, request) if is_a(kind)(mcu, request) and isinstance(answer, Raised) else answer

    return "request", fault


def ignores_surplus(code):
    """A system call with too many arguments is served, by the first of them."""
    unchecked = copy(CLASSIC)
    unchecked.signatures = {}

    def serve(mcu, body, sound):
        args = unchecked.decode(body).args[: len(packets.SIGNATURES[code][0])]
        sound(CLASSIC.encode(Syscall(code, args)))

    return when("packet", malformed(f"{code.name} does not take"), serve)


def moved(request, **fields):
    return replace(request, tensor=replace(request.tensor, **fields))


def sized(change):
    return changed(Code.DevAllocData, lambda r: replace(r, args=(r.args[0], change(r.args[1]), *r.args[2:])))


def is_start(mcu, message):
    return message and message.kind == Kind.START_INIT


def count_handshakes(mcu, message, sound):
    mcu.notes = [*mcu.notes, message] if is_start(mcu, message) or message == session.TERMINATE else []
    (hang if len(mcu.notes) > 200 else sound)(message)


def handshake_takes_room(mcu, event, sound):
    room, mcu.notes = BUFFER - len(mcu.notes), event.payload if len(event.payload) == 4 else []
    if len(event.payload) <= room:
        sound(event)


def new_session_clears_heap(mcu, message, sound):
    for address in mcu.heap.blocks:
        mcu.heap.free(address)
    sound(message)


def never_merges(mcu, request, sound):
    """A freed block is reused whole, for the first request that fits."""
    if request.code == Code.DevFreeData:
        mcu.notes.append(request.args[1].handle)
        return VOID
    if request.code == Code.DevAllocData:
        for address in mcu.notes:
            if mcu.heap.blocks[address] >= request.args[1]:
                mcu.notes.remove(address)
                return Return(Handle(address))
    return sound(request)


def reuses_without_looking(mcu, request, sound):
    if request.code == Code.DevFreeData:
        mcu.notes.append(request.args[1])
    return Return(mcu.notes.pop()) if request.code == Code.DevAllocData and mcu.notes else sound(request)


def hunts_inside(mcu, event, sound):
    for inner in Deframer().feed(event.payload):
        sound(inner)


def loses_the_next_frame(mcu, event, sound):
    if not mcu.notes:
        sound(event)
    mcu.notes = dropped(Drop.CUT)(mcu, event)


def crc_sent_once(mcu, data, sound):
    return data[:-1] if data.endswith(b"\xff\xff") else data


def low_length_bits(mcu, body, sound):
    sound(body.replace(struct.pack("<Q", 2**32 + 7), struct.pack("<Q", 7)))


def has_lookup(test):
    return lambda mcu, request: request.code == Code.GetGlobalFunc and test(request.args[0])


def unescaped_in_place(request):
    return replace(request, data=request.data.replace(b"\xff\xfe", b"").ljust(len(request.data), b"\0"))


def by_shape_on_any_device(upload):
    return replace(moved(upload, place=CPU), data=upload.data[: upload.tensor.nbytes])


def without_offsets(call):
    args = (replace(arg, offset=0) if isinstance(arg, TensorRef) else arg for arg in call.args)
    return replace(call, args=tuple(args))


def past_end(mcu, request):
    return CopyAck(bytes(min(request.size, 4096)))


def too_large(size):
    return lambda mcu, event: dropped(Drop.TOO_LARGE)(mcu, event) and event.length >= size


FAULTS = {
    "standard-globals": when(
        "request", has_lookup(lambda name: name == packets.MODULE_GET_FUNCTION), lambda *_: Return(NULL)
    ),
    "missing-function": changed(
        Code.GetGlobalFunc,
        lambda r: Syscall(r.code, (packets.SYSTEM_LIB,)) if packets.SYSTEM_LIB.startswith(r.args[0]) else r,
    ),
    "long-name": when("request", has_lookup(lambda name: len(name) > 64), hang),
    "copy-round-trip": changed(CopyTo, lambda r: replace(r, data=r.data[: len(r.data) & ~3])),
    "copy-offset": changed(CopyTo, lambda r: moved(r, offset=0)),
    "argument-offset": changed(Call, without_offsets),
    "copy-on-device": when("request", is_a(Code.CopyAmongRemote), lambda *_: VOID),
    "escaped-payload": changed(CopyTo, unescaped_in_place),
    "escaped-length": ("output", lambda mcu, data, _: data.replace(b"\xff\xfd\xff\xff", b"\xff\xfd\xff")),
    "escaped-request-crc": when("input", lambda mcu, data: data.endswith(b"\xff\xff"), ignore),
    "escaped-reply-crc": ("output", crc_sent_once),
    "split-writes": (
        "input",
        lambda mcu, data, sound: sound(data.removesuffix(b"\xff") if len(data) < 8 else data),
    ),
    "new-session": when("message", is_start, new_session_clears_heap),
    "padding": ("input", lambda mcu, data, sound: sound(data.replace(b"\xff\xfe", b""))),
    "empty-packet": when("request", is_a(packets.Empty), lambda *_: VOID),
    "many-handshakes": ("message", count_handshakes),
    "below-limit": when("event", frame_of(BUFFER - 1), ignore),
    "at-limit": when("event", frame_of(BUFFER), ignore),
    "at-limit-escaped": when("event", lambda mcu, event: event.size > BUFFER + 32, ignore),
    "at-limit-after-handshake": when("event", lambda mcu, e: isinstance(e, Frame), handshake_takes_room),
    "buffer-size": when("event", lambda mcu, event: len(getattr(event, "payload", "")) > 300, ignore),
    "over-limit": when("event", too_large(BUFFER + 1), hang),
    "double-limit": when("event", too_large(2 * BUFFER), hang),
    "nested-frame": when("event", too_large(0), hunts_inside),
    "huge-length": when("event", too_large(2**31), hang),
    "free-and-reuse": ("request", reuses_without_looking),
    "exhaust-heap": when("request", is_a(Code.DevFreeData), lambda *_: VOID),
    "heap-fragmentation": ("request", never_merges),
    "huge-allocation": lenient(Code.DevAllocData, lambda *_: Return(NULL)),
    "size-64-bits": sized(lambda size: size % 2**32),
    "noise": when("event", lambda mcu, event: isinstance(event, Noise) and event.sample != b"\xfe", hang),
    "bad-crc": when("event", dropped(Drop.BAD_CRC), run_anyway),
    "wrong-session": when(
        "message",
        lambda mcu, message: message.kind == Kind.NORMAL and message.responder == mcu._session >> 8,
        lambda mcu, message, sound: sound(message._replace(session=mcu._session)),
    ),
    "unknown-message": when(
        "message",
        lambda mcu, message: message.kind & 0x10,
        lambda mcu, m, sound: sound(m._replace(kind=0x10)),
    ),
    "stray-session-message": when("message", lambda mcu, message: message.kind == Kind.START_REPLY, hang),
    "short-message": when("message", lambda mcu, message: message is None, hang),
    "cut-frame": ("event", loses_the_next_frame),
    "cut-in-escape": ("input", lambda mcu, data, sound: sound(data.replace(b"\xfe\xff\xfd", b"\xff\xfd"))),
    "wrong-frame-length": when(
        "event", lambda mcu, e: isinstance(e, Dropped) and e.received == e.length, run_anyway
    ),
    "invalid-escape": when("event", dropped(Drop.BAD_ESCAPE), hang),
    "handshake-after-cut": ("event", loses_the_next_frame),
    "unknown-system-call": when("request", lambda mcu, request: request.code > 21, lambda *_: VOID),
    "wrong-packet-length": when("packet", malformed("the length field says"), hang),
    "short-packet": when("packet", malformed("in mid-field"), lambda mcu, *_: mcu._reply(VOID)),
    "unknown-packet-code": when("packet", malformed("unknown packet code"), hang),
    "unknown-type-code": when("packet", malformed("unknown type code"), hang),
    "wrong-argument-type": when(
        "packet", malformed("does not take"), lambda mcu, *_: mcu._reply(Return(NULL))
    ),
    "string-past-packet": when("packet", malformed("runs past"), lambda mcu, *_: mcu._reply(Return(NULL))),
    "copy-past-packet": when(
        "packet",
        malformed("runs past"),
        lambda mcu, body, sound: (mcu.heap.view(BASE, 0, 8).__setitem__(slice(8), body[-8:]), sound(body)),
    ),
    "huge-count": when("packet", malformed("claims"), hang),
    "many-arguments": when("request", lambda mcu, r: isinstance(r, Call) and len(r.args) > 16, hang),
    "length-64-bits": ("packet", low_length_bits),
    "negative-dimensions": when("packet", malformed("claims -"), hang),
    "copy-on-other-device": lenient(CopyFrom, past_end),
    "unknown-object-type": when("packet", malformed("unknown type index"), hang),
    "init-server-arguments": lenient(packets.InitServer, hang),
    "unknown-function": lenient(Call, lambda *_: packets.Result()),
    "unknown-handle": lenient(Code.FreeHandle, lambda *_: VOID),
    "copy-past-block": lenient(CopyFrom, past_end),
    "use-after-free": lenient(CopyTo, lambda *_: VOID),
    "bad-free": lenient(Code.DevFreeData, lambda *_: VOID),
    "address-64-bits": changed(CopyFrom, lambda r: moved(r, address=r.tensor.address % 2**32)),
    "unmapped-address": lenient(CopyFrom, hang),
    "any-encoding": changed(CopyTo, unescaped_in_place),
    "any-damage": when("event", dropped(Drop.BAD_CRC), run_anyway),
    "any-packet": when("packet", malformed(""), hang),
    "memory-model": ("request", reuses_without_looking),
}
