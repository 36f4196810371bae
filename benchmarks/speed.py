"""Calls and copies on `sim://`, and start-up, by the wall clock."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import testbench
from benchmarks.measure import Comparison, compare, rate

RANDOM = np.random.default_rng(0).integers(0, 256, 1 << 20, "uint8")
ALL_FF = np.full(1 << 20, 0xFF, "uint8")
MEGABYTES = 2 * RANDOM.nbytes / 1e6  # up and down
BAUD = 921_600


def calls(**options):
    with testbench.connect("sim://", **options) as device:
        return rate(partial(device.system_lib()["echo"], 7))


def logged_calls():
    with tempfile.TemporaryFile("w", encoding="utf-8") as file:
        return calls(log=file)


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


def starts(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return 1 / (time.perf_counter() - start)


def _table(session):
    tvm_calls, tvm_tensor = partial(stock_calls, session), partial(stock_tensor, session)
    random_tensor, ff_tensor = partial(tensor, RANDOM), partial(tensor, ALL_FF)
    our_start = partial(starts, Path(sys.executable).with_name("testbench"), "--help")
    return [
        Comparison("Small calls on `sim://`", calls, "`apache-tvm`", tvm_calls, 0.75, 1),
        Comparison("Small calls, logged", logged_calls, "Ours with no log", calls, 0.4, 0.6),
        Comparison("1 MiB up and down", random_tensor, "`apache-tvm`", tvm_tensor, 6, 10, " MB/s"),
        Comparison("1 MiB of `ff`", ff_tensor, "Ours on random bytes", random_tensor, 0.1, 0.25, " MB/s"),
        Comparison(
            "Upload at 921,600 baud", paced_upload, "The line", lambda: BAUD / 1e4, 0.95, 0.99, " kB/s"
        ),
        Comparison(
            "`testbench --help`", our_start, "`import tvm`", partial(starts, "-c", "import tvm"), 10, 20
        ),
    ]


def main(wanted):
    with stock_session() as session:
        compare(_table(session), wanted)
