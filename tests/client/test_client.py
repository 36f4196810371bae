import gc
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given

import testbench
from testbench import Simulator, strategies
from testbench.links.base import LinkWrapper
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.wire.packets import Shutdown


class Held(LinkWrapper):
    """While `holding`, replies are late: they come only after the next write."""

    holding = False

    def read(self, timeout):
        return b"" if self.holding else self.inner.read(timeout)


@pytest.fixture
def seen():
    return []


@pytest.fixture
def simulator(seen):
    return Simulator(512, heap=1 << 16, observer=lambda request, reply: seen.append(request))


@pytest.fixture
def device(simulator):
    with testbench.connect(Held(SimulatorLink(simulator))) as device:
        yield device


@pytest.mark.slow
@given(strategies.values())
def test_values_come_back(value):
    with testbench.connect() as device:
        assert repr(device.system_lib()["echo"](value)) == repr(value)


@given(strategies.tensors(max_side=9))
def test_tensors_come_back(array):
    with testbench.connect("sim://?rx_buffer=256") as device:
        back = device.array(array).numpy()
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_arrays_of_any_layout_are_sent_in_row_major_little_endian_order(device):
    array = np.arange(12, dtype=">i4").reshape(3, 4).T[::2]
    assert device.array(array).numpy().tolist() == array.tolist()


def test_numpy_scalars_and_types_are_arguments(device):
    echo = device.system_lib()["echo"]
    assert [echo(np.int8(-3)), echo(np.float32(0.5)), echo(bytearray(b"a"))] == [-3, 0.5, b"a"]
    assert str(echo(np.dtype("int16"))) == "int16"


def test_functions_modules_and_tensors_that_a_call_returns(device):
    library, tensor = device.system_lib(), device.array([1])
    echo = library["echo"]
    assert echo(echo)(5) == 5
    assert echo(library)["echo"]("deep") == "deep"
    assert echo(tensor) is tensor


def test_timing(device):
    a = device.array(np.ones(4, "float32"))
    timing = device.system_lib().time("add", a, a, a, number=2, repeat=3)
    assert len(timing.results) == 3
    assert a.numpy()[0] == 2**7  # one warm-up, and three times two


def test_views_and_copies_on_the_device(device):
    whole = device.array(np.arange(8, dtype="int16"))
    part = device.empty((2, 2), "int16").copy_from(whole.view((2, 2), offset=4))
    assert part.numpy().tolist() == [[2, 3], [4, 5]]
    with pytest.raises(testbench.UsageError, match="does not fit"):
        whole.view((8,), offset=2)


def test_device_logs_go_to_logging_as_inert_text(simulator, device, caplog):
    with caplog.at_level(logging.INFO, "testbench.device"):
        simulator.log("\x1b[2J%s\nfake")
        device.system_lib()["say"]()
    assert caplog.messages == [r"\x1b[2J%s\nfake", "hello from the device"]


@pytest.mark.parametrize(
    ("act", "error", "text"),
    [
        (lambda d: d.function("no.such"), testbench.NotFound, "no global function 'no.such'"),
        (lambda d: d.system_lib()["absent"], testbench.NotFound, "no function 'absent'"),
        (lambda d: d.system_lib()["fail"](), testbench.RemoteError, "^sensor not ready$"),
        (lambda d: d.empty(2**30, "uint8"), testbench.RemoteError, "could not allocate 1,073,741,824 bytes"),
        (lambda d: d.empty(-1), testbench.UsageError, "negative"),
        (lambda d: d.array(["text"]), testbench.UsageError, "no element type"),
        (lambda d: d.empty(2).copy_from([1, 2, 3]), testbench.UsageError, "cannot copy"),
        (lambda d: d.system_lib()["echo"](np.ones(2)), testbench.UsageError, "device.array"),
        (lambda d: d.system_lib()["echo"]({}), testbench.UsageError, "dict"),
    ],
)
def test_errors_are_typed_and_leave_the_connection_usable(device, act, error, text):
    with pytest.raises(error, match=text):
        act(device)
    assert device.system_lib()["echo"](1) == 1


def test_a_call_too_large_is_refused_before_it_is_sent(device, simulator):
    echo = device.system_lib()["echo"]
    assert len(echo(bytes(473))) == 473
    assert simulator.counters.high_water == 512
    frames = simulator.counters.frames
    with pytest.raises(testbench.RequestTooLarge, match="502 bytes, and the device takes 501"):
        echo(bytes(474))
    assert (simulator.counters.frames, simulator.counters.drops) == (frames, {})


def test_a_late_reply_is_not_the_next_calls_and_nothing_is_resent(device, seen):
    echo = device.system_lib()["echo"]
    device.link.holding = True
    with pytest.raises(testbench.DeviceTimeout, match=r'no reply to CallFunc .*"first"'):
        echo("first")
    device.link.holding = False
    assert echo("second") == "second"
    assert [request.args for request in seen].count(("first",)) == 1


def test_collection_sends_nothing_and_the_next_request_frees(device, simulator, seen):
    echo, tensor = device.system_lib()["echo"], device.empty(4)
    seen.clear()
    del tensor
    gc.collect()
    assert (seen, simulator.heap.used) == ([], 16)
    echo(0)
    assert simulator.heap.used == 0


def test_a_tensor_is_freed_once(device, simulator):
    with device.empty(4) as first:
        pass
    second = device.empty(4)
    first.free()
    assert simulator.heap.blocks == {second.address: 16}
    with pytest.raises(testbench.UsageError, match="has been freed"):
        first.numpy()


def test_closing_frees_all_and_sends_no_shutdown(device, simulator, seen):
    tensor = device.empty(4)
    device.close()
    device.close()
    assert simulator.heap.blocks == {}
    assert Shutdown() not in seen
    with pytest.raises(testbench.Error, match=r"freed|closed"):
        tensor.numpy()


def test_after_a_reset_old_tensors_are_lost_and_never_freed(device, simulator):
    old = device.empty(4)
    device.reset()
    new = device.empty(4)
    with pytest.raises(testbench.DeviceReset, match="was lost"):
        old.numpy()
    old.free()
    assert (old.address, simulator.heap.blocks) == (new.address, {new.address: 16})


def test_a_tensor_of_another_connection_is_refused(device):
    with testbench.connect() as other, pytest.raises(testbench.UsageError, match="another connection"):
        device.system_lib()["echo"](other.empty(1))


def test_threads_get_their_own_replies(device):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(device.system_lib()["echo"], range(2000))) == list(range(2000))
