"""Scenarios from public bug reports, in which a bare timeout hid an overrun, a lost byte or a fault."""

import random
import tracemalloc

import numpy as np
import pytest

import testbench
from testbench.links.base import LinkWrapper
from testbench.protocols.minrpc.wire import session
from testbench.protocols.minrpc.wire.frames import START, encode_frame, escape
from testbench.trace.events import NoiseEvent
from testbench.trace.log import WireLog
from testbench.trace.taps import LoggingLink
from testbench.wire.frames import Direction
from tests.links.peers import Scripted, echoes, simulated


class Meddler(LinkWrapper):
    """`meddle` changes what the device sends."""

    meddle = staticmethod(lambda data: data)

    def read(self, timeout):
        data = self.inner.read(timeout)
        return data and self.meddle(data)


def pattern(size):
    return np.frombuffer(random.Random(size).randbytes(size), "uint8")


@pytest.mark.parametrize("rx_buffer", [512, 2048])
def test_copies_are_split_to_fit_the_device(rx_buffer):  # apache/tvm 7838
    log = WireLog()
    with testbench.connect(LoggingLink(simulated(rx_buffer=rx_buffer), log)) as device:
        for limit in device.piece_size, device.max_packet, rx_buffer:
            for size in limit - 1, limit, limit + 1, 3 * limit:
                np.testing.assert_array_equal(device.array(pattern(size)).numpy(), pattern(size))
    assert max(request.payload_size for request in log.requests) == rx_buffer
    assert not log.violations


@pytest.mark.parametrize("line", ["sim://?fifo=128", "sim://?fifo=128&baud=921600"])
def test_a_burst_overruns_a_small_fifo_and_paced_writes_do_not(line):  # apache/tvm 8021
    with testbench.connect(line) as device:
        with pytest.raises(testbench.DeviceTimeout, match=r"overrun.*128-byte FIFO.*--write-size 128"):
            device.array(pattern(1000))
        assert echoes(device)
    with testbench.connect(line, write_size=128) as device:
        np.testing.assert_array_equal(device.array(pattern(1000)).numpy(), pattern(1000))


def test_an_overrun_that_the_link_cannot_see_is_suggested():  # apache/tvm 8021
    suggestion = pytest.raises(testbench.DeviceTimeout, match=r"may have overrun the UART.*--write-size")
    with testbench.connect("sim://?baud=3000000&faults=h2d:drop@900") as device, suggestion:
        device.array(pattern(1000))


def test_a_device_that_aborts_in_mid_call_is_reported_with_its_last_logs():  # apache/tvm 14005
    link = Meddler(simulated())
    with testbench.connect(link) as device:
        say = device.system_lib()["say"]

        def abort(reply):
            link.inner.reset()
            return encode_frame(session.log_message("assert failed: conv.c:81").encode())

        link.meddle = lambda data: data if data.startswith(b"\xfe") else abort(data)
        with pytest.raises(testbench.DeviceReset, match=r"(?s)device reset during.*log: assert failed: conv"):
            say()
        del link.meddle
        assert echoes(device)


def test_a_timeout_says_how_much_of_which_frame_arrived():  # apache/tvm 8728
    link = Meddler(simulated())
    with testbench.connect(link) as device:
        tensor = device.array(np.zeros(100, "uint8"))
        link.meddle = lambda data: data[:46]
        with pytest.raises(
            testbench.DeviceTimeout, match=r"(?s)CopyFromRemote 100 bytes.* (39|40) of 115 payload"
        ):
            tensor.numpy()


@pytest.mark.parametrize("most", [1, 2, 7, 100])
def test_short_writes_deliver_each_byte_once(most):  # apache/tvm 8761
    sizes = random.Random(most)

    class Short(LinkWrapper):
        def write(self, data, timeout):
            return self.inner.write(data[: sizes.randint(1, most)], timeout)

    link = Short(simulated())
    with testbench.connect(link) as device:
        np.testing.assert_array_equal(device.array(pattern(6000)).numpy(), pattern(6000))
    counters = link.inner.simulator.counters
    assert (counters.drops, counters.noise_bytes) == ({}, 1)  # the `fe` before the handshake


def test_a_full_heap_names_the_size_that_was_asked_for():  # apache/tvm 9423
    with (
        testbench.connect(heap=4096) as device,
        pytest.raises(testbench.RemoteError, match="allocate 8,000 bytes"),
    ):
        device.empty(2000)


@pytest.mark.parametrize("length", [0, 2**31 - 1, 2**32 - 1])
def test_a_length_header_is_not_trusted(length):  # apache/tvm 19585
    header = START + escape(length.to_bytes(4, "little")) + b"and a little more"
    link = LoggingLink(Meddler(simulated()), WireLog())
    with testbench.connect(link) as device:
        link.inner.meddle = lambda data: header + data
        tracemalloc.start()
        try:
            link.send(header, 1)
            assert echoes(device)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()


def test_the_handshake_is_retried_through_a_boot():  # pyserial 124, 250
    with testbench.connect(boot_delay=0.4, boot_noise="bootloader v2\n", timeout=60) as device:
        assert echoes(device)


def test_a_failed_handshake_shows_the_boot_text():  # espressif/esptool 1123
    rom = Scripted(lambda data: b"rst:0x1 (POWERON_RESET)\r\nwaiting for download\r\n")
    with pytest.raises(testbench.HandshakeError, match=r"(?s)text came.*\\r\\nwaiting for download"):
        testbench.connect(rom)


@pytest.mark.parametrize("spoil", [lambda frame: frame[:12] + b"?" + frame[13:], lambda frame: frame[:12]])
def test_a_good_frame_does_not_wait_behind_a_bad_one(spoil):  # FeralFirmware/TailTalk 40
    log, link = WireLog(), Meddler(simulated())
    with testbench.connect(LoggingLink(link, log)) as device:
        echo = device.system_lib()["echo"]
        link.meddle = lambda data: spoil(data) + data
        assert echo(5) == 5
        assert [violation.kind in ("bad-crc", "cut") for violation in log.violations] == [True]
        assert log.replies[-1].packet.value == 5


@pytest.mark.parametrize("seed", range(3))
def test_every_byte_is_accounted_for(seed):  # zephyrproject-rtos/zephyr 92697
    faults = "flip:0.002,drop:0.002,insert:0.002,repeat:0.002"
    device, log, arrived = simulated(), WireLog(), []
    tap = Meddler(testbench.FaultyLink(device, faults, seed))
    tap.meddle = lambda data: arrived.append(data) or data
    link = LoggingLink(tap, log)
    for _ in range(40):
        try:
            echoes(testbench.Device(link))
        except testbench.DeviceError:
            continue
    link.finish()
    events = sorted(
        (each for each in log.events if each.direction is Direction.TO_HOST and each.size), key=_offset
    )
    ends = [event.offset + event.size for event in events]
    assert [0, *ends] == [*map(_offset, events), len(b"".join(arrived))]
    assert any(isinstance(event, NoiseEvent) for event in events)
    assert any(violation.size and violation.text for violation in log.violations)


def _offset(event):
    return event.offset


def test_the_next_host_connects_after_one_died_in_mid_frame():  # zephyrproject-rtos/zephyr 55594
    frame = encode_frame(b"\x01\x01\x10" + b"\xff\xfd\xff" * 4)
    for size in range(1, len(frame)):
        link = simulated()
        link.send(frame[:size], 1)
        with testbench.connect(link, timeout=0.25) as device:  # time for one try
            assert echoes(device)
        assert link.simulator.counters.resets == 0
