"""One fault at each byte of an upload, a call and a download, from the handshake to the last free."""

import itertools

import numpy as np
import pytest

import testbench
from tests.links.peers import simulated

# Escapes, a frame's start and padding are all in the data.
X = np.frombuffer(bytes.fromhex("fffd0100 fffffd40 fffe0000"), "float32")


def converse(device, sign):
    with device.array(sign * X) as x, device.array(np.zeros_like(X)) as out:
        device.system_lib()["add"](x, x, out)
        assert out.numpy().tobytes() == (2 * sign * X).tobytes(), "wrong data"


def survives(fault, seed):
    """Whether the fault cost an error; None if the conversation is over before its offset."""
    link = testbench.FaultyLink(simulated(rx_buffer=256), fault, seed)
    device, failed = None, False
    try:
        device = testbench.Device(link)
        converse(device, 1)
    except testbench.DeviceError:
        failed = True
    if not link.struck:
        assert not failed
        return None
    try:
        converse(device or testbench.Device(link), -1)
    except testbench.DeviceError as error:
        pytest.fail(f"after {fault}, the connection does not work: {error}")
    assert link.inner.simulator.counters.resets == 0
    return failed


def sweep(direction, kind):
    outcomes = (survives(f"{direction}:{kind}@{offset}", offset) for offset in itertools.count())
    failed = list(itertools.takewhile(lambda outcome: outcome is not None, outcomes))
    assert len(failed) > 400
    assert sum(failed) > 0.8 * len(failed)  # the rest strike the handshake, which is retried


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["h2d", "d2h"])
def test_a_conversation_cut_at_every_offset(direction):
    sweep(direction, "cut")


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["h2d", "d2h"])
@pytest.mark.parametrize("kind", ["flip", "drop", "insert"])
def test_a_conversation_corrupted_at_every_offset(direction, kind):
    sweep(direction, kind)
