"""The emulator beside its peers. Each figure is taken in a process of its own, and the two sides take turns.

TESTBENCH_PEER_PYTHON names an interpreter that has commit a06051e installed. It runs this very file, which
therefore imports nothing of the project at its top.
"""

import binascii
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
SECONDS = 1.0
WARM_UP, CONVERSATIONS = 600, 1200


def _rate(work, clock=time.process_time):
    work()
    start, calls = clock(), 0
    while (elapsed := clock() - start) < SECONDS:
        work()
        calls += 1
    return calls / elapsed


def conversation(elf):
    """Replays the bytes of real calls, one request at a time, so that no codec is measured."""
    import testbench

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

        return _rate(play)


def fuzzed_conversations(elf):
    """Unguided, so that all of the time goes to conversations.

    The first ones are not timed: ours try the buffer's edge early, so there the two sides do different work.
    """
    import testbench
    from testbench.fuzz.fuzzer import Fuzzer, Plan

    try:
        from testbench.fuzz.case_runner import CaseRunner
    except ImportError:  # the release that this is measured against
        from testbench.fuzz.player import Player as CaseRunner

    with testbench.open_link(elf) as link, tempfile.TemporaryDirectory() as out:
        fuzzer = Fuzzer(CaseRunner(link, timeout=2), Plan(Path(out), guided=False), "0")
        while fuzzer.cases < WARM_UP:
            fuzzer.step(lambda: True)
        start = time.process_time()
        while fuzzer.cases < WARM_UP + CONVERSATIONS:
            fuzzer.step(lambda: True)
        return CONVERSATIONS / (time.process_time() - start)


def calls(target, argument=7, clock=time.process_time):
    import testbench

    with testbench.connect(target) as device:
        echo = device.system_lib()["echo"]
        return _rate(lambda: echo(argument), clock)


def echoes(target):
    """By the wall clock, as QEMU is another process."""
    return calls(target, bytes(range(32)), time.perf_counter)


def framed_echoes(target):
    """Of appliance.c. The frame is made once, so that no codec is measured."""
    from cobs import cobs

    import testbench

    payload = b"\x02" + bytes(range(32))
    frame = cobs.encode(payload + binascii.crc_hqx(payload, 0).to_bytes(2)) + b"\0"
    with testbench.open_link(target, board="stm32f4", uart="USART2") as link:

        def echo():
            link.send(frame, 1)
            reply = b""
            while len(reply) < len(frame):
                reply += link.read(1) or sys.exit(f"{target} did not answer")

        return _rate(echo, time.perf_counter)


def boot_seconds(elf):
    """Of virtual time, with all that opening the link costs."""
    import testbench

    return 8 * _rate(lambda: testbench.open_link(elf, board="stm32f4").close())


def own_echoes(target):
    """In CPU seconds, for two targets that both run in this process."""
    return calls(target, bytes(range(32)))


def idle_seconds(elf):
    import testbench

    with testbench.open_link(elf) as link:
        return 2 * _rate(lambda: link.advance(2))


def _measure(python, work, target):
    # Without the script's folder and the current one on its path, the peer imports its own testbench.
    done = subprocess.run([python, "-I", __file__, work, str(target)], check=True, stdout=subprocess.PIPE)
    return float(done.stdout)


def main(wanted):
    from benchmarks.measure import heading, row, spread
    from tests.builds import built
    from tests.emulator.firmwares import appliance, scheduler
    from tests.emulator.usb_firmwares import server

    ours, peer = sys.executable, os.environ.get("TESTBENCH_PEER_PYTHON")
    polled, ticking = built("mps2-an385"), scheduler("m3", "-DQUIET")
    by_interrupt, by_dma = appliance("f4", "-DBY_INTERRUPT"), appliance("f4")
    on_usb, on_uart = server("f4"), server("f4", "-DON_UART")
    table = [
        ("Restore and run a 1,000-byte conversation", "conversation", polled, (peer, polled), 0.95, 1),
        ("The fuzzer's conversations", "fuzzed_conversations", polled, (peer, polled), 0.95, 1),
        ("Small calls to the stub", "calls", polled, (peer, polled), 0.95, 1),
        ("32-byte echoes, driven by interrupts", "echoes", ticking, (ours, f"qemu:{ticking}"), 5, 20),
        ("The same on an STM32F4", "framed_echoes", by_interrupt, (ours, f"qemu:{by_interrupt}"), 5, 20),
        ("The same by DMA, beside by interrupt", "framed_echoes", by_dma, (ours, by_interrupt), 2, 5),
        ("32-byte echoes over USB, beside by interrupt", "own_echoes", on_usb, (ours, on_uart), 1, 2),
        ("Seconds of a boot that waits 8 s", "boot_seconds", appliance("f4", "-DSLOW_BOOT"), None, 4, 20),
        ("Idle seconds under a 1 kHz tick", "idle_seconds", ticking, None, 100, 500),
    ]
    heading("Work", "Ours", "Peer", "Ratio", "Floor", "Aim")
    for name, work, target, other, floor, aim in table:
        if not wanted(name):
            continue
        if other and not other[0]:
            row(name, "not run: set TESTBENCH_PEER_PYTHON", *[""] * 4)
            continue
        rounds = [
            (_measure(ours, work, target), _measure(other[0], work, other[1]) if other else 1)
            for _ in range(ROUNDS)
        ]
        ratios = [mine / theirs for mine, theirs in rounds]
        marks = (
            f"{goal} {'met' if statistics.median(ratios) >= goal else 'missed'}" for goal in (floor, aim)
        )
        row(name, *(spread(side, "/s") for side in zip(*rounds, strict=True)), spread(ratios), *marks)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2]))
