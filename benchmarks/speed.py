"""Each figure beside its peer. The two take turns, so that a busy moment hits both."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import testbench
from benchmarks import boofuzz_peer
from benchmarks.measure import heading, rate, row, spread
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.fuzzer import Fuzzer, Plan
from testbench.fuzz.guided.search import GuidedSearch
from tests.builds import built

ROUNDS = 5
RANDOM = np.random.default_rng(0).integers(0, 256, 1 << 20, "uint8")
ALL_FF = np.full(1 << 20, 0xFF, "uint8")
MEGABYTES = 2 * RANDOM.nbytes / 1e6  # up and down
BAUD = 921_600
FUZZ_SECONDS = 4


def calls(target, **options):
    with testbench.connect(target, **options) as device:
        return rate(partial(device.system_lib()["echo"], 7))


def logged_calls():
    with tempfile.TemporaryFile("w", encoding="utf-8") as file:
        return calls("sim://", log=file)


def tensor(data):
    with testbench.connect("sim://") as device:
        remote = device.empty(data.shape, "uint8")
        assert (remote.copy_from(data).numpy() == data).all()
        return MEGABYTES * rate(lambda: remote.copy_from(data).numpy())


def paced_upload():
    data = RANDOM[: 1 << 17]
    with testbench.connect("sim://", baud=BAUD) as device:
        remote = device.empty(data.shape, "uint8")
        return data.nbytes / 1e3 * rate(lambda: remote.copy_from(data))


@contextmanager
def stock_session():
    from tvm import rpc

    server = rpc.Server(host="127.0.0.1", silent=True)  # in a process of its own
    try:
        yield rpc.connect("127.0.0.1", server.port)
    finally:
        server.terminate()


def stock_calls(session):
    return rate(partial(session.get_function("testing.echo"), 7))


def stock_tensor(session):
    import tvm

    remote = tvm.runtime.empty(RANDOM.shape, "uint8", session.cpu(0))
    return MEGABYTES * rate(lambda: remote.copyfrom(RANDOM).numpy())


def short_cases(elf):
    """With their mutation and framing, from the corpus of a short run."""
    with testbench.open_link(elf) as link, tempfile.TemporaryDirectory() as out:
        runner, rng = CaseRunner(link, timeout=2), random.Random()
        fuzzer = Fuzzer(runner, Plan(Path(out)), str(rng.random()))
        while fuzzer.cases < 50:
            fuzzer.step(lambda: True)
        search = GuidedSearch(runner, runner.grammar.generator(rng, ()), rng, fuzzer.corpus)
        link.emulator.instruments.watch(False)
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < FUZZ_SECONDS:
            search.short_cases()
        return search.tally.cases / elapsed


def starts(*arguments):
    return rate(lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL))


def main(wanted):
    elf, command = built("mps2-an385"), str(Path(sys.executable).with_name("testbench"))
    with ExitStack() as stack:
        session = stack.enter_context(stock_session())
        import_tvm = partial(starts, "-c", "import tvm")
        table = [
            (
                "Small calls on `sim://`",
                "/s",
                partial(calls, "sim://"),
                partial(stock_calls, session),
                0.6,
                1,
            ),
            ("1 MiB up and down", " MB/s", partial(tensor, RANDOM), partial(stock_tensor, session), 4, 10),
            ("The same, all `ff`", " MB/s", partial(tensor, ALL_FF), partial(tensor, RANDOM), 0.1, 0.25),
            ("Small calls, logged", "/s", logged_calls, partial(calls, "sim://"), 0.4, 0.6),
            ("Upload at 921,600 baud", " kB/s", paced_upload, lambda: BAUD / 1e4, 0.95, 0.99),
            ("Small calls in Unicorn", "/s", partial(calls, elf), partial(calls, f"qemu:{elf}"), 2.5, 5),
            (
                "Short fuzz cases",
                "/s",
                partial(short_cases, elf),
                partial(boofuzz_peer.speed, elf, FUZZ_SECONDS),
                10,
                30,
            ),
            ("`testbench --help`", "/s", partial(starts, command, "--help"), import_tvm, 10, 20),
            ("`import testbench`", "/s", partial(starts, "-c", "import testbench"), import_tvm, 10, 20),
        ]
        heading("Work", "Ours", "Peer", "Ratio", "Floor", "Aim")
        for name, unit, ours, peer, floor, aim in table:
            if wanted(name):
                mine, theirs = zip(*((ours(), peer()) for _ in range(ROUNDS)), strict=True)
                ratios = [a / b for a, b in zip(mine, theirs, strict=True)]
                marks = (
                    f"{goal} {'met' if statistics.median(ratios) >= goal else 'missed'}"
                    for goal in (floor, aim)
                )
                row(name, spread(mine, unit), spread(theirs, unit), spread(ratios), *marks)
        del table, session
