"""Whether ten times the work takes ten times as long, and what `decode` needs for a capture of 1 GB."""

import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import testbench
from benchmarks.measure import ROUNDS, cpu_seconds, heading, row, spread
from testbench.emulator.coverage.coverage import Coverage, summarize
from testbench.protocols.minrpc.wire.frames import Deframer, encode_frame
from testbench.protocols.minrpc.wire.session import TERMINATE
from testbench.trace.capture import read_capture
from testbench.trace.playback import play
from tests.emulator.assembly import many_functions
from tests.links.peers import Scripted
from tests.wire.layouts import LAYOUTS
from tests.wire.streams import BANNER, CHECKED, is_message, read

HOST_DECODERS = "cobs", "slip", "hdlc", "length", "length-marked", "nmea", "modbus", "ubx", "xbee", "unframed"


def random_bytes(size):
    return np.random.default_rng(0).integers(0, 256, size, "uint8")


def capture(scale, folder):
    with testbench.connect(record=folder / "calls.jsonl") as device:
        echo = device.system_lib()["echo"]
        for number in range(2000 * scale):
            echo(number)
    return cpu_seconds(lambda: play(read_capture(folder / "calls.jsonl"), lambda event: None))


def tensor(scale, _):
    data = random_bytes(scale << 22)
    with testbench.connect("sim://?heap=64m") as device:
        return cpu_seconds(lambda: device.array(data).numpy())


def blocks(scale, _):
    data = random_bytes(12)
    with testbench.connect() as device:
        return cpu_seconds(lambda: [device.array(data) for _ in range(400 * scale)])


def noise(scale, _):
    data = random_bytes(scale << 22).tobytes()
    return cpu_seconds(lambda: Deframer().feed(data))


def functions(scale, folder):
    path = many_functions(folder, 500 * scale)
    path = path.rename(path.with_stem(secrets.token_hex(4)))  # what was parsed is kept by name and content
    return cpu_seconds(lambda: summarize(path, Coverage()).lcov())


def chatter(scale, _):
    """A device that greets without end. The timeout alone should decide when the host gives up."""
    device, greetings = Scripted(), encode_frame(TERMINATE.encode()) * 100 * scale
    device.read = lambda timeout: greetings

    start = time.perf_counter()
    with suppress(testbench.HandshakeError):
        testbench.connect(device, timeout=0.25)
    return time.perf_counter() - start


def decoder_growth(name, unit):
    def seconds(scale):
        decoder = (CHECKED | LAYOUTS)[name].decoder(256, is_message)
        return cpu_seconds(lambda: read(decoder, unit * scale, 4096))

    return [seconds(10) / seconds(1) for _ in range(ROUNDS)]


def decode_a_gigabyte(folder):
    path = folder / "large.jsonl"
    with testbench.connect(record=path) as device:
        remote = device.array(random_bytes(1 << 22))
        while path.stat().st_size < 1e9:
            remote.numpy()
    command = [sys.executable, "-m", "testbench", "decode", path]
    start, peak = sum(os.times()[2:4]), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return (
        f"{path.stat().st_size / 1e9:.2f} GB",
        f"{sum(os.times()[2:4]) - start:.1f}",
        f"{peak / 1e6:.0f} MB",
    )


WORK = {
    "Calls in a capture": capture,
    "Bytes in a tensor": tensor,
    "Blocks allocated": blocks,
    "Noise between minRPC frames": noise,
    "Functions in a summary of coverage": functions,
    "Greetings in a handshake that fails (should be 1)": chatter,
}
STREAMS = {
    "Noise, in the worst of ten decoders": random_bytes(4096).tobytes(),
    "Text, in the worst of ten decoders": BANNER * (4096 // len(BANNER)),
}


def main(wanted):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        heading("Ten times the", "Takes this many times as long")
        for name in filter(wanted, WORK):
            row(name, spread([WORK[name](10, folder) / WORK[name](1, folder) for _ in range(ROUNDS)]))
        for name in filter(wanted, STREAMS):
            growths = (decoder_growth(decoder, STREAMS[name]) for decoder in HOST_DECODERS)
            row(name, spread(max(growths, key=statistics.median)))
        if wanted("decode"):
            heading("`decode`, on tensor copies", "CPU seconds", "Most memory resident")
            row(*decode_a_gigabyte(folder))
