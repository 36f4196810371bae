"""Simulated devices, each with one fault. Most are faults that Zephyr or MCUboot has had."""

import binascii

import cbor2

from testbench.errors import Evidence, LinkClosed
from testbench.links.base import Traits
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.smp import PROTOCOL, VARIANTS, console
from testbench.protocols.smp.console import MORE, START
from testbench.protocols.smp.messages import Header, nests_deeper
from testbench.protocols.smp.names import GROUP_NAMES, Code
from testbench.protocols.smp.sim.device import SmpSimulator
from testbench.protocols.smp.sim.refusal import Refused
from testbench.wire.frames import Drop, Dropped, Frame

(RAW,) = VARIANTS


def link_to(device, disposable=True):
    link = SimulatorLink(device)
    link.traits = Traits("sim", disposable=disposable, resettable=True, protocol=device.protocol)
    return link


class Device(SmpSimulator):
    """It hears nothing once `hung` is set, until it is reset."""

    def __init__(self, protocol=PROTOCOL, **options):
        super().__init__(protocol, **options)

    def reset(self):
        super().reset()
        self.hung, self.count, self.previous = False, 0, None

    def feed(self, data):
        if not self.hung:
            super().feed(data)

    def transmit(self, message):
        if not self.hung:
            super().transmit(message)


def variant(hook):
    """Makes a decorator: the function replaces this method of a sound device, which it gets as `sound`."""

    def decorate(function):
        def method(self, *args):
            return function(self, getattr(super(made, self), hook), *args)

        made = type(function.__name__, (Device,), {hook: method})
        return made

    return decorate


def hangs(hook, when, name):
    """A device that locks up when the arguments of this method meet a condition."""

    def fault(self, sound, *args):
        self.hung |= bool(when(*args))
        return sound(*args)

    fault.__name__ = name
    return variant(hook)(fault)


def runs_dropped(when, name):
    def fault(self, sound, event):
        is_run = isinstance(event, Dropped) and when(event)
        sound(Frame(0, 0, event.payload) if is_run else event)

    fault.__name__ = name
    return variant("receive")(fault)


def leaks(when, name):
    def fault(self, sound, event):
        self.count += isinstance(event, Dropped) and when(event)
        self.hung |= self.count >= 4
        sound(event)

    fault.__name__ = name
    return variant("receive")(fault)


@variant("transmit")
def states_a_wrong_length(self, sound, message):
    header = Header.read(message)
    sound(header.pack(message[8:], 1 - header.length) if header.group == 1 else message)


@variant("reply")
def keeps_seven_bits_of_the_sequence(self, sound, header, fields):
    sound(header._replace(sequence=header.sequence & 0x7F), fields)


@variant("run")
def ignores_echo(self, sound, header, body):
    if header.name != "echo":
        sound(header, body)


@variant("feed")
def needs_a_line_in_one_piece(self, sound, data):
    self._line = b""
    sound(data)


@variant("handle")
def accepts_any_command(self, sound, header, body):
    return {} if header.command == 255 else sound(header, body)


@variant("transmit")
def leaves_the_crc_out_of_the_length(self, sound, message):
    self._output += b"".join(console.lines_of(console.packet_of(message, length_error=-2)))


@variant("transmit")
def never_splits_a_reply(self, sound, message):
    self._output += b"".join(console.lines_of(console.packet_of(message), 9999))


@variant("transmit")
def starts_a_long_reply_twice(self, sound, message):
    lines = console.lines_of(console.packet_of(message))
    self._output += b"".join(START + line[2:] if at == 2 else line for at, line in enumerate(lines))


@variant("transmit")
def loses_the_crc_of_a_full_line(self, sound, message):
    packet = console.packet_of(message)
    is_full = len(packet) - 2 == console.LINE_DATA
    self._output += b"".join(console.lines_of(packet[:-2] if is_full else packet))


@variant("receive")
def has_less_room_than_it_says(self, sound, event):
    if not (isinstance(event, Frame) and len(event.payload) > 376):
        sound(event)


@variant("handle")
def empties_a_long_echo(self, sound, header, body):
    return {"r": ""} if header.name == "echo" and len(body) > 132 else sound(header, body)


@variant("transmit")
def cuts_a_long_reply_off(self, sound, message):
    sound(Header.read(message).pack(message[8:168]))


@variant("transmit")
def repeats_a_reply_that_is_still_queued(self, sound, message):
    sound(self.previous if self._output else message)
    self.previous = message


@variant("receive_line")
def takes_bad_base64_for_zero(self, sound, line):
    sound(line.replace(b"*", b"A"))


@variant("receive_line")
def ignores_the_packet_length(self, sound, line):
    packet = binascii.a2b_base64(line[2:]) if line.startswith(START) else b""
    if packet[-2:] == console.crc(packet[2:-2]):
        self.receive(Frame(0, 0, packet[2:-2]))


@variant("receive_line")
def takes_a_stray_continuation_for_a_start(self, sound, line):
    sound(line if self._decoder.partial else START + line[2:])


@variant("receive_line")
def continues_a_packet_with_a_start(self, sound, line):
    sound(MORE + line[2:] if self._decoder.partial else line)


@variant("receive_line")
def gives_a_packet_up_at_text(self, sound, line):
    if not line.startswith((START, MORE)):
        self._decoder.flush()
    sound(line)


@variant("receive")
def runs_the_old_buffer(self, sound, event):
    """Zephyr's underflow of the length."""
    if isinstance(event, Dropped) and event.length == 0 and self.previous:
        event = self.previous
    self.previous = event if isinstance(event, Frame) else self.previous
    sound(event)


@variant("receive")
def completes_a_header_from_the_old_buffer(self, sound, event):
    if isinstance(event, Frame):
        old = self.previous or b""
        self.previous = event.payload + (old[len(event.payload) :] if len(event.payload) < 8 else b"")
        event = Frame(0, 0, self.previous)
    sound(event)


@variant("idle")
def hangs_at_a_pause(self, sound, seconds):
    self.hung |= seconds > 3 and bool(self._decoder.partial)
    sound(seconds)


@variant("transmit")
def hangs_with_no_free_buffer(self, sound, message):
    self.hung |= self._output.count(START) >= 4
    sound(message)


def crashes(when, name):
    """A raw UART may lose its place, so only a crash is a failure there."""

    def fault(self, sound, data):
        if when(data):
            raise LinkClosed("the firmware crashed", Evidence())
        sound(data)

    fault.__name__ = name
    return variant("feed")(fault)


def _is_cbor(body):
    try:
        cbor2.loads(body)
    except cbor2.CBORDecodeError:
        return False
    return True


class NoEchoNoParameters(Device):
    """As MCUboot is by default."""

    def handle(self, header, body):
        if header.name != "image-list":
            raise Refused(Code.NOT_SUPPORTED)
        return {"images": []}


overflows_its_stack = hangs("run", lambda _, body: nests_deeper(body, 21), "overflows_its_stack")
_wrong_length = hangs("run", lambda header, body: header.length > len(body), "trusts_the_header_length")
_two_messages = hangs("run", lambda header, body: len(body) >= header.length + 8, "hangs_at_two_messages")

FAILS = {
    "replies": [states_a_wrong_length],
    "sequence-numbers": [keeps_seven_bits_of_the_sequence],
    "echo-answered": [ignores_echo],
    "split-writes": [needs_a_line_in_one_piece],
    "unknown-command": [accepts_any_command],
    "unknown-group": [hangs("run", lambda header, _: header.group not in GROUP_NAMES, "locks_up_at_a_group")],
    "reply-length": [leaves_the_crc_out_of_the_length],
    "long-reply": [never_splits_a_reply, starts_a_long_reply_twice, loses_the_crc_of_a_full_line],
    "several-lines": [hangs("receive_line", lambda line: line.startswith(MORE), "faults_on_a_second_line")],
    "at-limit": [has_less_room_than_it_says],
    "buffer-size": [has_less_room_than_it_says],
    "over-limit": [hangs("receive", lambda e: getattr(e, "reason", 0) is Drop.TOO_LARGE, "overflows")],
    "echo-lengths": [empties_a_long_echo, cuts_a_long_reply_off, loses_the_crc_of_a_full_line],
    "queued-requests": [repeats_a_reply_that_is_still_queued],
    "bad-crc": [runs_dropped(lambda event: event.reason is Drop.BAD_CRC, "ignores_the_crc")],
    "bad-base64": [takes_bad_base64_for_zero],
    "packet-length": [ignores_the_packet_length],
    "missing-line": [takes_a_stray_continuation_for_a_start],
    "start-inside-packet": [continues_a_packet_with_a_start],
    "text-between-lines": [gives_a_packet_up_at_text],
    "unfinished-line": [hangs("receive_line", lambda line: START in line[2:], "blocks_at_a_cut_line")],
    "unfinished-text": [hangs("receive_line", lambda line: line.find(START) > 0, "blocks_at_cut_text")],
    "abandoned-packets": [leaks(lambda event: event.reason is Drop.CUT, "leaks_when_cut")],
    "repeated-damage": [leaks(lambda event: event.reason is Drop.BAD_CRC, "leaks_at_a_wrong_crc")],
    "short-header": [completes_a_header_from_the_old_buffer],
    "zero-length": [runs_the_old_buffer],
    "malformed-cbor": [hangs("run", lambda _, body: body and not _is_cbor(body), "hangs_at_bad_cbor")],
    "nested-cbor": [overflows_its_stack],
    "other-ops": [hangs("run", lambda header, _: header.op == 7, "hangs_at_op_7")],
    "reserved-bits": [hangs("run", lambda header, _: header.flags, "hangs_at_flags")],
    "burst": [hangs_with_no_free_buffer],
    "no-free-buffer": [hangs_with_no_free_buffer],
    "crlf": [hangs("receive_line", lambda line: b"\r" in line, "hangs_at_cr")],
    "unusual-base64": [hangs("receive_line", lambda line: (len(line) - 3) % 4, "hangs_with_no_padding")],
    "pause-between-lines": [hangs_at_a_pause],
    "long-line": [hangs("receive_line", lambda line: len(line) > 128, "overflows_its_line")],
    "header-length": [_wrong_length],
    "two-messages": [_two_messages],
}
FAILS_RAW = {
    "cut-message": crashes(lambda data: len(data) == 9 and data[3] > 1, "crashes_when_cut"),
    "unknown-op": crashes(lambda data: data[:1] == b"\x07", "crashes_at_op_7"),
    "stray-byte": crashes(lambda data: data == b"\xff", "crashes_at_a_stray_byte"),
    "over-limit": crashes(lambda data: len(data) > 384, "crashes_when_too_large"),
    "burst": crashes(lambda data: len(data) == 400, "crashes_in_a_burst"),
}
