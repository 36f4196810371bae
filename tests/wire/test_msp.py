"""The description of MSP, against YAMSPy."""

import io
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbench import Message
from testbench.wire.loader import load_protocol
from tests.wire.real_protocols import (
    I16,
    I32,
    REPLIES,
    U8,
    U16,
    U32,
    array,
    assert_same,
    decode,
    framed,
    text,
)


@pytest.fixture(scope="module")
def msp():
    return load_protocol("msp"), pytest.importorskip("yamspy").MSPy


def msp_client(kind, incoming=b""):
    """A client of YAMSPy that reads `incoming`, and keeps what it writes in `conn.sent`."""
    with mock.patch("logging.basicConfig"):  # or it would log all of pytest to a file
        client = kind(device=None)
    source, sent = io.BytesIO(incoming), io.BytesIO()
    # At the end of its input it would wait for ever.
    client.conn = SimpleNamespace(
        read=lambda size=1: source.read(size) or pytest.fail("the frame is cut"), write=sent.write, sent=sent
    )
    client.INAV = True  # else it wants a longer `analog`, as later versions of Betaflight send
    return client


def msp_code(kind, name):
    name = {"ping": "api_version", "reboot": "set_reboot"}.get(name, name)
    return kind.MSPCodes[f"MSP_{name.upper()}"]


@given(data=st.data())
@settings(max_examples=25)
def test_msp_agrees_with_yamspy_on_each_request(msp, data):
    (protocol, kind), pulses = msp, st.integers(1000, 2000)
    for name in protocol.requests:
        client, fields = msp_client(kind), {}
        if name == "set_raw_rc":
            fields["channels"] = data.draw(st.lists(pulses, min_size=4, max_size=18))
            client.send_RAW_RC(fields["channels"])
        elif name == "set_motor":
            fields["motors"] = data.draw(array(pulses, 8))
            client.send_RAW_MOTORS(fields["motors"])
        elif name == "set_mode_range":  # it has the code, and no names for the fields
            body = data.draw(st.binary(min_size=5, max_size=64))
            fields = dict(
                zip(["index", "mode", "channel", "first", "last"], body, strict=False), rest=body[5:]
            )
            client.send_RAW_msg(msp_code(kind, name), body)
        else:
            client.send_RAW_msg(msp_code(kind, name))
        assert_same(protocol, Message("request", name, fields), client.conn.sent.getvalue())


MORE = st.binary(max_size=8)
MSP_REPLIES = {  # our fields, and pairs of what YAMSPy has read and what that must be
    "ping": (
        {"protocol": U8, "major": U8, "minor": U8, "more": MORE},
        lambda c, f: [
            (c.CONFIG["mspProtocolVersion"], f.protocol),
            (c.CONFIG["apiVersion"], f"{f.major}.{f.minor}.0"),
        ],
    ),
    "fc_variant": ({"variant": text(4)}, lambda c, f: [(c.CONFIG["flightControllerIdentifier"], f.variant)]),
    "fc_version": (
        {"major": U8, "minor": U8, "patch": U8},
        lambda c, f: [(c.CONFIG["flightControllerVersion"], f"{f.major}.{f.minor}.{f.patch}")],
    ),
    "board_info": (  # it needs three more bytes, of which the last counts a name
        {"board": text(4), "revision": U16, "more": st.just(bytes(3))},
        lambda c, f: [(c.CONFIG["boardIdentifier"], f.board), (c.CONFIG["boardVersion"], f.revision)],
    ),
    "build_info": (
        {"date": text(11), "time": text(8), "more": MORE},
        lambda c, f: [(c.CONFIG["buildInfo"], f"{f.date} {f.time}")],
    ),
    "status": (
        {"cycle_time": U16, "i2c_errors": U16, "sensors": U16, "modes": U32, "profile": U8, "more": MORE},
        lambda c, f: [
            (c.CONFIG["cycleTime"], f.cycle_time),
            (c.CONFIG["i2cError"], f.i2c_errors),
            (c.CONFIG["activeSensors"], f.sensors),
            (c.CONFIG["mode"], f.modes),
            (c.CONFIG["profile"], f.profile),
        ],
    ),
    "raw_imu": (
        dict.fromkeys(["acceleration", "gyro", "magnetic"], array(I16, 3)),
        lambda c, f: [
            (c.SENSOR_DATA["accelerometer"], f.acceleration),
            (c.SENSOR_DATA["gyroscope"], f.gyro),
            (c.SENSOR_DATA["magnetometer"], f.magnetic),
        ],
    ),
    "motor": ({"motors": st.lists(U16, min_size=1, max_size=8)}, lambda c, f: [(c.MOTOR_DATA, f.motors)]),
    "rc": (
        {"channels": st.lists(U16, min_size=1, max_size=18)},
        lambda c, f: [(c.RC["channels"], f.channels)],
    ),
    "attitude": (
        {"roll": I16, "pitch": I16, "heading": I16},
        lambda c, f: [(c.SENSOR_DATA["kinematics"], [f.roll / 10, f.pitch / 10, f.heading])],
    ),
    "altitude": (  # it does not read `climb`
        {"altitude": I32, "climb": I16, "more": MORE},
        lambda c, f: [(c.SENSOR_DATA["altitude"], f.altitude / 100)],
    ),
    "analog": (
        {"voltage": U8, "drawn": U16, "rssi": U16, "current": I16, "more": MORE},
        lambda c, f: [
            (c.ANALOG["voltage"], f.voltage / 10),
            (c.ANALOG["mAhdrawn"], f.drawn),
            (c.ANALOG["rssi"], f.rssi),
            (c.ANALOG["amperage"], f.current / 100),
        ],
    ),
    "pid": (
        {"gains": st.lists(st.fixed_dictionaries(dict.fromkeys("pid", U8)), max_size=10)},
        lambda c, f: [(c.PIDs, [[each[term] for term in "pid"] for each in f.gains])],
    ),
    "uid": ({"uid": array(U32, 3)}, lambda c, f: [(c.CONFIG["uid"], f.uid)]),
}


@pytest.mark.parametrize("name", MSP_REPLIES)
@given(data=st.data())
@settings(max_examples=25)
def test_yamspy_reads_our_replies(msp, name, data):
    (protocol, kind), (values, pairs) = msp, MSP_REPLIES[name]
    message = Message("reply", name, data.draw(st.fixed_dictionaries(values)))
    wire = framed(protocol, message)
    client = msp_client(kind, wire)
    frame = client.receive_msg()
    assert (frame["code"], frame["message_direction"]) == (msp_code(kind, name), 1)
    assert client.process_recv_data(frame) >= 0
    for theirs, ours in pairs(client, SimpleNamespace(**message.fields)):
        assert theirs == ours
    assert decode(protocol, REPLIES, wire) == message


@given(command=U8)
@settings(max_examples=25)
def test_yamspy_reads_our_refusal(msp, command):
    (protocol, kind), message = msp, Message("error", "refused", {"command": command})
    wire = framed(protocol, message)
    assert msp_client(kind, wire).receive_msg()["unsupported"]
    assert decode(protocol, REPLIES, wire) == message
