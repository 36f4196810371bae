import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import testbench
from testbench import RemoteError, Simulator, UsageError, strategies
from testbench.protocols.minrpc.sim.runtime import Runtime
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.damage import encode_damaged
from testbench.protocols.minrpc.wire.frames import encode_frame
from testbench.protocols.minrpc.wire.packets import Raised, Shutdown, is_reply_to
from testbench.protocols.minrpc.wire.session import Kind, Message
from testbench.wire.damage import Damage, DamageKind
from tests.protocol.recordings import RECORDINGS, packets_of

KERNELS = """
from math import sqrt

def scale(x, factor):
    x *= factor

def total(x):
    return x.sum()

def ramp(n):
    import numpy
    return numpy.arange(n, dtype="int16")

def broken():
    return 1 / 0

def huge():
    return 2**70

def _private():
    pass
"""


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "my kernels.py"
    path.write_bytes(b"\xef\xbb\xbf" + KERNELS.replace("\n", "\r\n").encode())
    with testbench.connect(f"sim://?functions={path}") as device:
        yield device.system_lib()


def test_only_the_public_functions_of_a_file_are_added(library):
    assert [name in library for name in ("scale", "add", "sqrt", "_private")] == [True, True, False, False]


def test_tensors_arrive_as_writable_views(library):
    x = library.device.array([[1, 2], [3, 4]], "int32")
    library["scale"](x, 3)
    assert (x.numpy().tolist(), library["total"](x)) == ([[3, 6], [9, 12]], 30)


def test_a_returned_array_is_a_tensor_that_the_host_frees(library):
    heap = library.device.link.simulator.heap
    with library["ramp"](4) as ramp:
        assert (ramp.numpy().tolist(), ramp.dtype, heap.used) == ([0, 1, 2, 3], "int16", 8)
    assert heap.blocks == {}


@pytest.mark.parametrize(
    ("name", "text"), [("broken", "broken: ZeroDivisionError"), ("huge", "does not fit")]
)
def test_a_faulty_function_is_an_exception(library, name, text):
    with pytest.raises(RemoteError, match=text):
        library[name]()
    assert library["echo"](1) == 1


@pytest.mark.parametrize(
    ("source", "text"), [("def f(:", "SyntaxError"), ("\nimport nowhere", "line 2: Module")]
)
def test_a_faulty_file_is_named(tmp_path, source, text):
    (tmp_path / "k.py").write_text(source)
    with pytest.raises(UsageError, match=text):
        testbench.connect("sim://", functions=tmp_path / "k.py")


def test_functions_from_python():
    simulator = Simulator(functions={"twice": lambda x: 2 * x})

    @simulator.function
    def clear(tensor):
        tensor[:] = 0

    with testbench.connect(simulator) as device:
        tensor = device.array(np.ones(3))
        device.system_lib()["clear"](tensor)
        assert (device.system_lib()["twice"](21), tensor.numpy().tolist()) == (42, [0, 0, 0])


@pytest.mark.parametrize("query", ["rx_buffer=255", "rx_buffer=512&advertise=513", "heap=2g", "rx_buffer=x"])
def test_sizes_out_of_range(query):
    with pytest.raises(UsageError):
        testbench.connect(f"sim://?{query}")


def test_it_can_advertise_less_than_it_has():
    with testbench.connect("sim://?advertise=2k") as device:
        assert device.max_packet == 2037


def test_counters():
    simulator = Simulator(256)
    message = Message(0x0101, Kind.NORMAL, bytes(97))
    for damage in Damage(DamageKind.CRC, value=1), Damage(DamageKind.CUT, 20):
        simulator.feed(encode_damaged(message, [damage]))
    simulator.feed(encode_frame(message.encode()) + b"AT" + encode_frame(b"?"))
    assert (simulator.counters.high_water, simulator.counters.noise_bytes) == (100, 2)
    simulator.feed(encode_frame(bytes(257)))
    assert simulator.counters.high_water == 256
    causes = ["bad-crc", "cut", "wrong-session", "short-message", "too-large"]
    assert simulator.counters.drops == dict.fromkeys(causes, 1)


def test_shutdown_only_ends_the_session():
    with testbench.connect() as device:
        tensor = device.array([7])
        with pytest.raises(testbench.DeviceTimeout):
            device.request(Shutdown())
        assert tensor.numpy() == [7]


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(strategies.packets(), max_size=5))
def test_any_packet_gets_a_reply_of_its_kind(packets):
    runtime = Runtime(2037, print)
    for packet in packets:
        reply = runtime.serve(packet)
        assert (reply is None) == (packet.code == 0)
        assert reply is None or is_reply_to(packet, CLASSIC.decode(CLASSIC.encode(reply)))


def translated(node, ours, field=""):
    if dataclasses.is_dataclass(node):
        parts = {f.name: translated(getattr(node, f.name), ours, f.name) for f in dataclasses.fields(node)}
        return dataclasses.replace(node, **parts)
    if isinstance(node, tuple):
        return tuple(translated(item, ours) for item in node)
    return ours.get(node, node) if field in ("handle", "address", "function") else node


@pytest.mark.parametrize("name", ["connect", "scalars", "errors", "add", "chunked"])
def test_it_answers_tvms_client_as_tvms_firmware_did(name):
    """Handles and addresses are translated; error texts and timings are not compared."""
    path = RECORDINGS[0].with_name(f"{name}.jsonl")
    runtime, ours = Runtime(2037, lambda _: None), {}
    requests = packets_of(path, "h2d")
    assert requests.pop() == Shutdown()
    for request, recorded in zip(requests, packets_of(path, "d2h"), strict=True):
        reply = runtime.serve(translated(request, ours))
        assert type(reply) is type(recorded), request
        if handle := getattr(getattr(recorded, "value", None), "handle", 0):
            ours[handle] = reply.value.handle
        elif isinstance(getattr(recorded, "value", None), bytes) and name == "add":
            assert len(reply.value) == len(recorded.value)
        elif not isinstance(recorded, Raised):
            assert reply == recorded
