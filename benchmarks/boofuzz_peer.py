"""boofuzz on an ELF in QEMU, set up as well as somebody who knows the protocol could.

It gets every layer as fields, with lengths, escapes and the CRC mended unless they are the field under test;
a live session, handle and block; no pauses and no console; and after each case a request that must get its
right reply. It has no model of memory and sends one request a case, as its users would.
"""

import binascii
import os
import struct
import tempfile
import time
from pathlib import Path

import boofuzz as bf
import psutil

import testbench
from testbench.links.deadline import Deadline
from testbench.protocols.minrpc.checks import requests
from testbench.protocols.minrpc.client.framed import FramedChannel
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import packet_code
from testbench.protocols.minrpc.wire.frames import GUARD, START, Deframer, encode_frame, escape
from testbench.protocols.minrpc.wire.session import Kind, Message, decode_message
from testbench.wire.frames import Frame

PATIENCE = 1.0  # seconds for a reply, beside QEMU's time for the bytes
QEMU_BYTE = 1e-4


class Finished(BaseException):
    pass


class Board(bf.ITargetConnection):
    """Every restart leads to the same session, handle and address, so the description can hold them."""

    info = "QEMU"

    def __init__(self, link):
        self.link, self.sent = link, b""
        self.restart()

    def restart(self):
        self.link.reset()
        channel = self.channel = FramedChannel(self.link)
        channel.nonce = 0
        channel.start(10)
        self.session = channel.session
        self.function = channel.request(requests.lookup(packets.MAX_PACKET_SIZE), 10).value.handle
        self.block = channel.request(requests.allocation(1 << 17), 10).value.handle
        self.probe = encode_frame(
            Message(self.session, Kind.NORMAL, CLASSIC.encode(packets.Call(self.function))).encode()
        )
        self.answer = CLASSIC.encode(channel.request(packets.Call(self.function), 10))

    def open(self):
        pass

    def close(self):
        pass

    def send(self, data):
        self.sent = data
        self.link.send(data, 60)
        return len(data)

    def recv(self, max_bytes):
        return b""

    def is_well(self):
        """The case's own reply is skipped. It cannot pass for the probe's: no case calls that function."""
        receiver = Deframer(1 << 18)
        messages = [decode_message(e.payload) for e in receiver.feed(self.sent) if isinstance(e, Frame)]
        for message in filter(None, messages):
            if message.kind < Kind.LOG or packet_code(message.body) == packets.Code.Shutdown:
                self.restart()  # the session has ended, as it should
                return True
        deadline = Deadline(PATIENCE, QEMU_BYTE * len(self.sent))
        try:
            self.link.send(GUARD * receiver.dangling + self.probe, 60)
            while reply := self.channel.receive(deadline):
                if (message := decode_message(reply)) and message.body == self.answer:
                    return True
        except testbench.DeviceError:
            pass
        return False


def _framed(length_and_payload):
    head = START + escape(length_and_payload)
    return head + escape(struct.pack("<H", binascii.crc_hqx(head, 0xFFFF)))


def _payload(board, code, fields):
    packet = bf.Block("packet", children=[bf.DWord(default_value=code), *fields])
    header = [bf.Word(default_value=board.session), bf.Byte(default_value=Kind.NORMAL)]
    return bf.Block("payload", children=[*header, bf.Size(block_name="packet", length=8), packet])


def _request(name, board, code, *fields):
    inside = [bf.Size(block_name="payload", length=4), _payload(board, code, fields)]
    return bf.Request(name, children=[bf.Block("frame", children=inside, encoder=_framed)])


def description(board):
    def words(*values):
        return [bf.DWord(default_value=value) for value in values]

    def quads(*values):
        return [bf.QWord(default_value=value) for value in values]

    def dtype():
        return [bf.Byte(default_value=1), bf.Byte(default_value=8), bf.Word(default_value=1)]

    def tensor(address):
        return [*quads(address), *words(1, 0, 1), *dtype(), *quads(8, 0)]

    def counted(field):
        return [bf.Size(block_name="counted", length=8), bf.Block("counted", children=[field])]

    lookup = encode_frame(
        Message(board.session, Kind.NORMAL, CLASSIC.encode(requests.lookup("no.such"))).encode()
    )
    raw = [
        bf.Bytes(default_value=part, max_len=64)
        for part in (lookup[:2], lookup[2:6], lookup[6:-2], lookup[-2:])
    ]
    name = bf.String(default_value="no.such", max_len=300)
    around_the_limit = bf.Group(
        default_value=b"x", values=[b"x" * (65536 - 63 + step) for step in (-1, 0, 1)]
    )
    large = bf.Block("frame", encoder=lambda data: _upload(board, data), children=[around_the_limit])
    return [
        bf.Request("raw", children=raw),
        _request("lookup", board, 9, *words(1, 11), *counted(name)),
        _request("allocate", board, 13, *words(4, 6, 0, 0, 5, 1, 0), *quads(16, 8), *dtype(), *words(0)),
        bf.Request("large", children=[large]),
        _request(
            "upload",
            board,
            7,
            *tensor(board.block),
            *counted(bf.Bytes(default_value=b"12345678", max_len=300)),
        ),
        _request("download", board, 6, *tensor(board.block), *quads(8)),
        _request("call", board, 3, *quads(0x7E57), *words(1, 0), *quads(1)),
        _request("stream", board, 15, *words(2, 6, 3, 1, 0), *quads(0)),
        _request("free", board, 14, *words(2, 6, 3, 1, 0), *quads(0)),
    ]


def _upload(board, data):
    return encode_frame(
        Message(board.session, Kind.NORMAL, CLASSIC.encode(requests.upload(board.block, data))).encode()
    )


def _cpu_clock():
    """Seconds since now of the busier of boofuzz and QEMU, since with a core each they work side by side."""

    def used():
        alive = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        return time.process_time(), alive + sum(os.times()[2:4])

    start = used()
    return lambda: max(now - then for now, then in zip(used(), start, strict=True))


def _wall_clock():
    start = time.monotonic()
    return lambda: time.monotonic() - start


def _run(elf, seconds, start_clock):
    """Seconds, cases, and whether the last one failed."""
    with testbench.open_link(f"qemu:{elf}") as link, tempfile.TemporaryDirectory() as scratch:
        board, cases, failed = Board(link), 0, False

        def after_case(*_, **__):
            nonlocal cases, failed
            cases += 1
            try:
                failed = not board.is_well()
            except Exception as error:  # boofuzz would swallow it, and run on without a judge
                raise SystemExit(f"boofuzz's monitor is broken: {error!r}") from error
            if failed or (cases % 16 == 0 and elapsed() > seconds):  # the CPU's clock is slow to read
                raise Finished

        session = bf.Session(
            target=bf.Target(connection=board),
            web_port=None,
            fuzz_loggers=[],
            db_filename=str(Path(scratch) / "log.db"),
            fuzz_db_keep_only_n_pass_cases=1,
            reuse_target_connection=True,
            receive_data_after_each_request=False,
            post_test_case_callbacks=[after_case],
        )
        for request in description(board):
            session.connect(request)
        elapsed = start_clock()
        try:
            session.fuzz()
        except Finished:
            return elapsed(), cases, failed
    raise RuntimeError("boofuzz ran out of cases")


def speed(elf, seconds):
    elapsed, cases, failed = _run(elf, seconds, _wall_clock)
    assert not failed
    return cases / elapsed


def hunt(elf, seconds):
    """CPU seconds and cases to the first failure, or None. boofuzz has no seed: each run is the same."""
    elapsed, cases, failed = _run(elf, seconds, _cpu_clock)
    return (elapsed, cases) if failed else None
