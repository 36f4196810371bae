"""Work that is timed in a process of its own. Earlier commits run it too, so it keeps to what they have."""

import binascii
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import testbench
from benchmarks.measure import cpu_rate, rate

GUIDED_CONVERSATIONS = 3000


def replayed_conversations(elf):
    """Replays the bytes of real calls, one request at a time, so that no codec is measured."""
    with testbench.connect(elf) as device:
        echo, link, requests = device.system_lib()["echo"], device.link, []
        start, write = link.snapshot(), link.write
        link.write = lambda data, timeout: requests.append(bytes(data)) or write(data, timeout)
        while sum(map(len, requests)) < 1000:
            echo("x" * 64)
        del link.write

        def play():
            link.restore(start)
            for request in requests:
                link.write(request, 1)
                assert link.read(1)
            assert link.instruments.blocks

        return cpu_rate(play)


def _calls(target, argument, timer):
    with testbench.connect(target) as device:
        echo = device.system_lib()["echo"]
        return timer(lambda: echo(argument))


def calls(target):
    return _calls(target, 7, cpu_rate)


def calls_by_the_clock(target):
    """For a comparison with QEMU, which is another process."""
    return _calls(target, 7, rate)


def echoes(target):
    return _calls(target, bytes(range(32)), rate)


def framed_echoes(target):
    """Of appliance.c. The frame is made once, so that no codec is measured."""
    from cobs import cobs

    payload = b"\x02" + bytes(range(32))
    frame = cobs.encode(payload + binascii.crc_hqx(payload, 0).to_bytes(2)) + b"\0"
    with testbench.open_link(target, board="stm32f4", uart="USART2") as link:

        def echo():
            link.send(frame, 1)
            reply = b""
            while len(reply) < len(frame):
                reply += link.read(1) or sys.exit(f"{target} did not answer")

        return rate(echo)


def boot_seconds(elf):
    """Of virtual time, with all that opening the link costs."""
    return 8 * cpu_rate(lambda: testbench.open_link(elf, board="stm32f4").close())


def idle_seconds(elf):
    with testbench.open_link(elf) as link:
        return 2 * cpu_rate(lambda: link.advance(2))


@contextmanager
def _fuzzer(target, seed, guided, protocol=None):
    from testbench.fuzz.fuzzer import Fuzzer, Plan

    try:
        from testbench.fuzz.case_runner import CaseRunner
    except ImportError:  # the release
        from testbench.fuzz.player import Player as CaseRunner

    with testbench.open_link(target, protocol=protocol) as link, tempfile.TemporaryDirectory() as out:
        fuzzer = Fuzzer(CaseRunner(link, timeout=2), Plan(Path(out), guided=guided), f"{seed}/0")
        yield fuzzer
        assert not fuzzer.discoveries


def _conversations(fuzzer, untimed, timed):
    while fuzzer.cases < untimed:
        fuzzer.step(lambda: True)
    start, before = time.process_time(), fuzzer.cases
    while fuzzer.cases < untimed + timed:
        fuzzer.step(lambda: True)
    return (fuzzer.cases - before) / (time.process_time() - start)


def unguided_conversations(elf, seed):
    """The first are not timed: ours try the buffer's edge early, so there the two sides do different work."""
    with _fuzzer(elf, seed, guided=False) as fuzzer:
        return _conversations(fuzzer, 600, 1200)


def guided_conversations(elf, description, seed):
    with _fuzzer(elf, seed, guided=True, protocol=description) as fuzzer:
        return _conversations(fuzzer, 100, 1000)


def whole_guided_run(target, seed):
    """Judged conversations in a CPU second, with the boot and the time that the other searches take."""
    start = time.process_time()
    with _fuzzer(target, seed, guided=True) as fuzzer:
        while fuzzer.cases < GUIDED_CONVERSATIONS:
            fuzzer.step(lambda: True)
        return fuzzer.cases / (time.process_time() - start)
