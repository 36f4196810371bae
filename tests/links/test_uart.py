"""On a clock of the test's own, which only sleeping moves."""

import time

import numpy as np
import pytest

import testbench
from testbench.links.transports.simulated_uart import Fifo
from testbench.links.wrappers.pacing import PacedLink
from tests.links.peers import Scripted, echoes


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds + 1e-9))
    return time.monotonic


@pytest.mark.parametrize("baud", [9600, 115_200, 921_600])
def test_copies_fill_the_line_and_timeouts_allow_for_it(clock, baud):
    data = np.zeros(65_000, "uint8")
    with testbench.connect(baud=baud, timeout=0.1) as device:
        tensor = device.empty(data.shape, data.dtype)
        for copy in lambda: tensor.copy_from(data), tensor.numpy:
            start = clock()
            copy()
            assert 0.99 < data.size * 10 / baud / (clock() - start) < 1


def test_a_reply_that_will_not_come_is_not_waited_for(clock):
    with testbench.open_link(baud=9600) as link:
        while link.read(60):
            pass
        link.send(b"noise", 60)
        assert link.read(60) == b""
    assert clock() < 0.1


def test_short_reads_see_the_noise_first_and_the_boot_when_it_is_due(clock):
    with testbench.open_link(boot_delay="2s", boot_noise=r"ROM\xff\n") as link:
        assert link.read(0) == b"ROM\xff\n"
        while not (data := link.read(0.01)):
            pass
    assert data.hex() == "fefffd030000000000026677"
    assert clock() == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("delay", [0.1, 1, 3.9, 4.6])
def test_any_boot_within_the_timeout_is_caught(delay):
    with testbench.connect(boot_delay=delay, timeout=5) as device:
        device.reset()
        assert echoes(device)


def test_a_boot_past_the_timeout_is_not():
    with pytest.raises(testbench.HandshakeError):
        testbench.connect(boot_delay=6, timeout=5)


def test_a_fifo_loses_what_comes_before_it_is_emptied():
    fifo = Fifo(size=2, latency=4)
    assert fifo.admit(b"abcdefghij", start=0, byte_time=1) == b"abefij"
    assert fifo.admit(b"kl", start=11, byte_time=1) == b"l"
    assert fifo.lost == 5


def test_pacing_leaves_the_line_idle_after_each_piece(clock):
    moments = []
    inner = Scripted(lambda data: moments.append(clock()) or b"", byte_time=0.25)
    link = PacedLink(inner, size=4, gap=2)
    link.send(b"0123456789", 60)
    assert inner.writes == [b"0123", b"4567", b"89"]
    assert moments == pytest.approx([0, 3, 6])
    assert link.traits.byte_time == 0.75
    assert link.write(b"x", 1) == 0
