"""Recordings of TVM's firmware, and the packets in them."""

import json
from pathlib import Path

from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.frames import Deframer
from testbench.protocols.minrpc.wire.session import Kind, decode_message
from testbench.wire.frames import Frame

RECORDINGS = sorted((Path(__file__).parents[1] / "data" / "micro").glob("*.jsonl"))


def events_of(path, direction):
    chunks = map(json.loads, path.read_text().splitlines())
    stream = b"".join(bytes.fromhex(chunk["hex"]) for chunk in chunks if chunk["dir"] == direction)
    deframer = Deframer()
    return stream, deframer.feed(stream) + deframer.flush()


def packets_of(path, direction):
    messages = [decode_message(e.payload) for e in events_of(path, direction)[1] if isinstance(e, Frame)]
    return [CLASSIC.decode(message.body) for message in messages if message.kind == Kind.NORMAL]
