"""Whether ten times the work takes ten times as long, and what `decode` needs for a capture of 1 GB."""

import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import testbench
from benchmarks.measure import heading, row, spread
from testbench.emulator.coverage.coverage import Coverage, summarize
from testbench.protocols.minrpc.wire.frames import Deframer, encode_frame
from testbench.protocols.minrpc.wire.session import TERMINATE
from testbench.trace.capture import read_capture
from testbench.trace.playback import play
from tests.emulator.assembly import many_functions
from tests.links.peers import Scripted

ROUNDS = 5


def random_bytes(size):
    return np.random.default_rng(0).integers(0, 256, size, "uint8")


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def capture(scale, folder):
    with testbench.connect(record=folder / "calls.jsonl") as device:
        echo = device.system_lib()["echo"]
        for number in range(2000 * scale):
            echo(number)
    return timed(lambda: play(read_capture(folder / "calls.jsonl"), lambda event: None))


def tensor(scale, _):
    data = random_bytes(scale << 22)
    with testbench.connect("sim://?heap=64m") as device:
        return timed(lambda: device.array(data).numpy())


def blocks(scale, _):
    data = random_bytes(12)
    with testbench.connect() as device:
        return timed(lambda: [device.array(data) for _ in range(400 * scale)])


def noise(scale, _):
    data = random_bytes(scale << 22).tobytes()
    return timed(lambda: Deframer().feed(data))


def functions(scale, folder):
    path = many_functions(folder, 500 * scale)
    path = path.rename(path.with_stem(secrets.token_hex(4)))  # what was parsed is kept by name and content
    return timed(lambda: summarize(path, Coverage()).lcov())


def chatter(scale, _):
    """A device that greets without end. The timeout alone should decide when the host gives up."""
    device, greetings = Scripted(), encode_frame(TERMINATE.encode()) * 100 * scale
    device.read = lambda timeout: greetings

    def give_up():
        with suppress(testbench.HandshakeError):
            testbench.connect(device, timeout=0.25)

    return timed(give_up)


def decode_a_gigabyte(folder):
    path = folder / "large.jsonl"
    with testbench.connect(record=path) as device:
        remote = device.array(random_bytes(1 << 22))
        while path.stat().st_size < 1e9:
            remote.numpy()
    command = [sys.executable, "-m", "testbench", "decode", path]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return (
        f"{path.stat().st_size / 1e9:.2f} GB in {time.perf_counter() - start:.0f} s and {peak / 1e6:.0f} MB"
    )


def main(wanted):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        heading("Ten times the", "Takes this many times as long")
        for work in capture, tensor, blocks, noise, functions, chatter:
            if wanted(work.__name__):
                row(work.__name__, spread([work(10, folder) / work(1, folder) for _ in range(ROUNDS)]))
        if wanted("decode"):
            print(f"\ndecode: {decode_a_gigabyte(folder)}")
