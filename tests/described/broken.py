"""Devices that speak app.toml, each broken in one way. They receive a byte at a time, as firmware does."""

import binascii

from testbench.protocols.base.simulator import MessageSimulator
from testbench.wire.frames import Frame
from testbench.wire.loader import load_protocol
from tests.described.protocols import app

END, ESC = 0xC0, 0xDB
SIZE = 128  # app.toml's max_payload


class Slip(MessageSimulator):
    """A sound SLIP device with a receiver of its own, made of small steps for a subclass to get wrong."""

    framing, keys = "slip", {}
    room = SIZE + 2

    def __init__(self):
        super().__init__(app(self.framing, **self.keys))

    def reset(self):
        super().reset()
        self.frame, self.escaped, self.overflowed, self.hung = bytearray(), False, False, False

    def feed(self, data):
        for byte in data:
            if not self.hung:
                self.take(byte)

    def take(self, byte):
        if byte == END:
            self.end()
        elif self.escaped:
            self.escaped = False
            self.store(self.unescape(byte))
        elif byte == ESC:
            self.escaped = True
        else:
            self.store(byte)

    def unescape(self, byte):
        return {0xDC: END, 0xDD: ESC}.get(byte, byte)

    def store(self, byte):
        if len(self.frame) < self.room:
            self.frame.append(byte)
        else:
            self.overflow(byte)

    def overflow(self, byte):
        self.overflowed = True

    def end(self):
        frame, overflowed = bytes(self.frame), self.overflowed
        self.frame, self.escaped, self.overflowed = bytearray(), False, False
        if not overflowed and len(frame) > 2 and self.is_sound(frame):
            self.run(frame[:-2])
        elif frame:
            self.drop(frame)

    def is_sound(self, frame):
        return binascii.crc_hqx(frame, 0) == 0

    def drop(self, frame):
        pass

    def run(self, payload):
        for message in self.serve(payload):
            self.send(message)


class AnswersPingTwice(Slip):
    def run(self, payload):
        self.pings = getattr(self, "pings", 0) + (payload == b"\1")
        for _ in range(2 if self.pings == 4 else 1):
            super().run(payload)


class ForgetsACommand(Slip):
    def run(self, payload):
        if payload[0] != 3:
            super().run(payload)


class RefusesTheLastMotor(Slip):
    def run(self, payload):
        super().run(b"\3\4" + payload[2:] if payload[:2] == b"\3\3" else payload)


class UnescapesWrongly(Slip):
    def unescape(self, byte):
        return END if byte == 0xDC else byte


class TakesTheChecksumRaw(Slip):
    def is_sound(self, frame):
        return super().is_sound(frame) and END not in frame[-2:]


class ExpectsWholeFrames(Slip):
    def feed(self, data):
        self.frame.clear()
        super().feed(data)


class AnswersTheLastOfABurst(Slip):
    """It queues pointers to its one buffer."""

    def feed(self, data):
        self.queue = []
        super().feed(data)
        for _ in self.queue:
            super().run(self.queue[-1])

    def run(self, payload):
        self.queue.append(payload)


class HasNoRoomForTheChecksum(Slip):
    room = SIZE


class IsOneByteShort(Slip):
    room = SIZE + 1


class CountsEscapes(Slip):
    def take(self, byte):
        self.overflowed |= len(self.frame) + self.frame.count(END) + self.frame.count(ESC) > self.room + 8
        super().take(byte)


class HangsAtOverflow(Slip):
    def overflow(self, byte):
        self.hung = True


class OverrunsFarEnough(Slip):
    def reset(self):
        super().reset()
        self.excess = 0

    def overflow(self, byte):
        super().overflow(byte)
        self.excess += 1
        self.hung = self.excess > 64

    def end(self):
        self.excess = 0
        super().end()


class StartsAnewWhenFull(Slip):
    def overflow(self, byte):
        self.frame.clear()


class UnescapesWhileItDiscards(Slip):
    discards = False

    def store(self, byte):
        self.discards |= self.overflowed
        if self.discards and byte == END:
            self.end()
        else:
            super().store(byte)


class Truncates(Slip):
    """With no checksum, only the echo shows it."""

    keys, room = {"checksum": None}, SIZE

    def overflow(self, byte):
        pass

    def end(self):
        self.frame += b"cs"
        super().end()

    def is_sound(self, frame):
        return True


class RunsTheLastRequestAgain(Slip):
    last = b""

    def end(self):
        if not self.frame and self.last:
            self.run(self.last)
        super().end()

    def run(self, payload):
        self.last = payload
        super().run(payload)

    def reset(self):
        super().reset()
        self.last = b""


class KeepsWhatItDropped(Slip):
    def drop(self, frame):
        if not frame.endswith(b"\1\x10\x21"):  # once it has cost a ping, it is gone
            self.frame += frame[:8]


class IgnoresTheChecksum(Slip):
    def is_sound(self, frame):
        return True


class ChecksHalfTheChecksum(Slip):
    def is_sound(self, frame):
        return binascii.crc_hqx(frame[:-2], 0) & 0xFF == frame[-1]


class UnderflowsOnAShortFrame(Slip):
    def drop(self, frame):
        self.hung = len(frame) < 2


class HangsOnAnInvalidEscape(Slip):
    def unescape(self, byte):
        self.hung = byte not in (0xDC, 0xDD)
        return super().unescape(byte)


class TrustsTheSize(Slip):
    def run(self, payload):
        self.hung = payload[0] == 3 and len(payload) != 4
        super().run(payload)


class TrustsTheMotor(Slip):
    def run(self, payload):
        self.hung = payload[0] == 3 and payload[1:2] > b"\3"
        super().run(payload)


class TrustsTheType(Slip):
    def run(self, payload):
        self.hung = payload[0] == 4
        super().run(payload)


class LosesTheTopBit(Slip):
    def run(self, payload):
        super().run(payload[:2] + bytes(byte & 0x7F for byte in payload[2:]))


class AddsAZeroAfterAFullBlock(Slip):
    framing, keys, room = "cobs", {"max_payload": 300}, 400

    def take(self, byte):
        if byte:
            self.store(byte)
            return
        rest, blocks = bytes(self.frame), []
        while rest:
            blocks.append(rest[1 : rest[0]])
            rest = rest[rest[0] :]
        self.frame = bytearray(b"\0".join(blocks))
        self.end()


class ServesACutBlock(AddsAZeroAfterAFullBlock):
    """It takes a COBS code that points past the frame's end for one that points at it."""

    keys, room = {"checksum": None}, 400

    def end(self):
        self.frame += b"cs" if self.frame else b""
        super().end()

    def is_sound(self, frame):
        return True


class Prefixed(Slip):
    """A sound device for the length prefix."""

    framing = "length-prefix"

    def take(self, byte):
        frame = self.frame
        frame.append(byte)
        if not b"\xaa\x55".startswith(frame[:2]):
            frame.clear()
        elif len(frame) > 4 and len(frame) == 6 + self.length():
            self.overflowed = self.length() > SIZE
            del frame[:4]
            self.end()

    def length(self):
        return int.from_bytes(self.frame[2:4])

    def idle(self, seconds):
        if seconds >= self.protocol.framing.idle_gap:
            self.frame.clear()


class Hunts(Prefixed):
    """Sound: it refuses an impossible length at once, and looks for the next start."""

    def take(self, byte):
        super().take(byte)
        if len(self.frame) == 4 and self.length() > SIZE:
            self.frame.clear()


class HuntsInModbus(MessageSimulator):
    """Sound: it serves a ping wherever it finds one in a frame that is too large, or that is damaged."""

    def __init__(self):
        super().__init__(app("modbus-rtu"))
        self.ping, self.heard = self.protocol.framing.encode(b"\1"), b""

    def feed(self, data):
        self.heard += data
        super().feed(data)

    def idle(self, seconds):
        if seconds >= self.protocol.framing.idle_gap:
            heard, self.heard = self.heard, b""
            if len(heard) > SIZE + 2 or self.protocol.framing.encode(heard[:-2]) != heard:
                for _ in range(heard.count(self.ping)):
                    self.send(self.protocol.reply(self.protocol.ping(0)))
        super().idle(seconds)


class ReadsHalfTheLength(Prefixed):
    def length(self):
        return self.frame[3]


class NeverGivesUp(Prefixed):
    def idle(self, seconds):
        pass


class OnABus(MessageSimulator):
    """A sound Modbus station, whose `answers` a subclass gets wrong."""

    def __init__(self):
        super().__init__(load_protocol("modbus:17"))

    def answers(self, station, reply):
        return station == 17

    def _take(self, events):
        for event in events:
            if isinstance(event, Frame) and event.payload:
                for reply in self.serve(b"\x11" + event.payload[1:]):
                    if self.answers(event.payload[0], reply):
                        self.send(reply)


class ComparesSevenBits(OnABus):
    def answers(self, station, reply):
        return station & 0x7F == 17


class RefusesBeforeItLooksAtTheAddress(OnABus):
    def answers(self, station, reply):
        return station == 17 or reply.role == "error"


class RefusesABroadcast(OnABus):
    def answers(self, station, reply):
        return station == 17 or (station == 0 and reply.name == "illegal_data_value")


FAILS = {
    "other-stations": [ComparesSevenBits, RefusesBeforeItLooksAtTheAddress],
    "broadcast": [RefusesABroadcast, RefusesBeforeItLooksAtTheAddress],
    "ping": [AnswersPingTwice],
    "each-request": [ForgetsACommand],
    "field-edges": [RefusesTheLastMotor],
    "special-bytes": [UnescapesWrongly],
    "special-checksum": [TakesTheChecksumRaw],
    "encoding-edges": [AddsAZeroAfterAFullBlock],
    "split-frame": [ExpectsWholeFrames],
    "burst": [AnswersTheLastOfABurst],
    "below-limit": [HasNoRoomForTheChecksum],
    "at-limit": [IsOneByteShort],
    "at-limit-escaped": [CountsEscapes],
    "buffer-size": [HasNoRoomForTheChecksum],
    "over-limit": [HangsAtOverflow, Truncates],
    "double-limit": [OverrunsFarEnough],
    "nested-frame": [UnescapesWhileItDiscards],
    "oversized-tail": [StartsAnewWhenFull],
    "huge-length": [ReadsHalfTheLength],
    "empty-frame": [RunsTheLastRequestAgain],
    "noise": [KeepsWhatItDropped],
    "bad-crc": [IgnoresTheChecksum, ChecksHalfTheChecksum],
    "cut-frame": [UnderflowsOnAShortFrame, NeverGivesUp, ServesACutBlock],
    "wrong-frame-length": [NeverGivesUp, ServesACutBlock],
    "invalid-escape": [HangsOnAnInvalidEscape],
    "wrong-size": [TrustsTheSize],
    "out-of-range": [TrustsTheMotor],
    "unknown-request": [TrustsTheType],
    "any-request": [LosesTheTopBit],
    "any-size": [HangsAtOverflow, Truncates],
    "any-damage": [IgnoresTheChecksum],
    "any-message": [TrustsTheSize],
}


class HalfDuplex(Slip):
    """Sound, but deaf for a while after each frame that it drops, and slow to say so."""

    busy_for = 0.3

    def reset(self):
        super().reset()
        self.busy = 0

    def feed(self, data):
        for byte in data:
            if self.busy <= 0:
                self.take(byte)

    def drop(self, frame):
        self.busy = self.busy_for

    def idle(self, seconds):
        if 0 < self.busy <= seconds:
            self.send(self.protocol.errors[0])
        self.busy -= seconds


class Chatty(Slip):
    """Sound, with an event and a line of console text around each reply."""

    def run(self, payload):
        self.emit("telemetry", millivolts=3300)
        self._output += b"[info] serving\r\n"
        super().run(payload)
        self._output += b"[info] done\r\n"


class AnswersAnything(Slip):
    """Sound, though it takes whatever starts like a ping for one."""

    def run(self, payload):
        super().run(b"\1" if payload[0] == 1 else payload)


class Watched(Slip):
    """As careless as a receiver can be. It notes what it would have run."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def overflow(self, byte):
        self.frame[:] = [byte]

    def end(self):
        self.seen += [bytes(self.frame)] if self.frame else []
        super().end()
