"""Descriptions of well-known protocols, against other people's implementations."""

import io
import random
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbench import Message
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Direction, Drop
from testbench.wire.loader import load_protocol
from tests.described.protocols import DATA
from tests.wire.streams import payloads, read

REQUESTS, REPLIES = Direction.TO_DEVICE, Direction.TO_HOST
U8, U16, U24, U32 = (st.integers(0, 2**bits - 1) for bits in (8, 16, 24, 32))
I16, I32 = (st.integers(-(2**bits), 2**bits - 1) for bits in (15, 31))


def described(name):
    return load_protocol(DATA / f"{name}.toml")


def decode(protocol, direction, wire):
    """The one message in `wire`, which must be framed again to the same bytes."""
    [payload] = payloads(read(protocol.decoder(direction, 2048), bytes(wire), 7))
    assert protocol.framing_for(direction).encode(payload) == wire
    return protocol.parse(payload, direction)


def encode(protocol, name, **fields):
    return protocol.framing.encode(protocol.encode(protocol.request(name, **fields)))


def assert_same(protocol, message, wire):
    """We write `message` as `wire`, and read `wire` as `message`."""
    assert framed(protocol, message) == wire
    assert decode(protocol, direction_of(message), wire) == message


def framed(protocol, message):
    return protocol.framing_for(direction_of(message)).encode(protocol.encode(message))


def direction_of(message):
    return REQUESTS if message.role == "request" else REPLIES


def array(items, size):
    return st.lists(items, min_size=size, max_size=size)


def text(least, most=None):
    return st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=least, max_size=most or least)


def drawn(rng, *pieces, most=12):
    """Data that is rich in these pieces."""
    return b"".join(rng.choice([*pieces, rng.randbytes(1)]) for _ in range(rng.randint(1, most)))


def mavlink_message(kind, rng):
    """With zeros in many fields, since those at the end are not sent."""
    values = {}
    for name, ctype in zip(kind.fieldnames, kind.fieldtypes, strict=True):
        if ctype == "char":
            values[name] = rng.choice([b"", b"RATE_P"])
        else:
            value = rng.randint(-9, 9) / 4 if ctype == "float" else rng.randint(1, 127)
            values[name] = rng.choice([0, value])
    return kind(**values), values


MAVLINK_EVENTS = """heartbeat sys_status system_time param_value gps_raw_int raw_imu scaled_pressure attitude
    local_position_ned global_position_int mission_current mission_count mission_ack vfr_hud command_ack
    radio_status extended_sys_state statustext"""


@pytest.fixture(scope="module")
def mavlink():
    common = pytest.importorskip("pymavlink.dialects.v20.common")
    return load_protocol("mavlink"), common, common.MAVLink(None, srcSystem=7, srcComponent=1)


def test_mavlink_agrees_with_pymavlink_on_each_message(mavlink):
    (protocol, common, peer), rng = mavlink, random.Random(1)
    names = [(REQUESTS, name) for name in protocol.requests if name != "ping"]
    names += [(REPLIES, name) for name in MAVLINK_EVENTS.split()]
    for direction, name in names * 8:
        message, values = mavlink_message(getattr(common, f"MAVLink_{name}_message"), rng)
        wire = message.pack(peer)
        ours = decode(protocol, direction, wire)
        sent = {key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()}
        assert (ours.name, {key: ours.fields[key] for key in values}) == (name, sent)
        assert protocol.framing_for(direction).encode(protocol.encode(ours)) == wire


def test_mavlinks_ping_is_a_timesync(mavlink):
    protocol, common, peer = mavlink
    asked = peer.decode(bytearray(encode(protocol, "ping", ts1=5)))
    assert (asked.get_type(), asked.tc1, asked.ts1) == ("TIMESYNC", 0, 5)
    for tc1, name in (9, "ping"), (0, "timesync"):
        assert decode(protocol, REPLIES, common.MAVLink_timesync_message(tc1, 5).pack(peer)).name == name


def test_an_unlisted_mavlink_message_is_sound_though_its_extra_byte_is_unknown(mavlink):
    protocol, common, peer = mavlink
    wire = common.MAVLink_vibration_message(1, 2, 3, 4, 5, 6, 7).pack(peer)
    assert payloads(protocol.decoder(REPLIES, 300).feed(wire)) == [wire[2:-2]]
    heartbeat = common.MAVLink_heartbeat_message(2, 3, 81, 0, 4, 3).pack(peer)
    for error in range(1, 0x10000, 257):  # a listed one has all 16 bits of its CRC
        damaged = protocol.framing.encode(heartbeat[2:-2], [Damage(DamageKind.CRC, value=error)])
        assert read(protocol.decoder(REQUESTS, 300), damaged)[0].reason is Drop.BAD_CRC


def letters(name):
    return name.removesuffix("_bit").replace("_", "").replace("validflags", "valid").lower()


@pytest.mark.parametrize(
    ("name", "size"),
    [("POSLLH", 28), ("STATUS", 16), ("DOP", 18), ("PVT", 92), ("VELNED", 36), ("TIMEUTC", 20), ("SAT", 32)],
)
def test_ubx_agrees_with_pyubx2_on_each_navigation_message(name, size):
    pyubx2 = pytest.importorskip("pyubx2")
    protocol, rng = load_protocol("ubx"), random.Random(name)
    poll = pyubx2.UBXMessage("NAV", f"NAV-{name}", pyubx2.POLL).serialize()
    assert encode(protocol, f"poll_nav_{name.lower()}") == poll
    definition = {letters(key): (key, kind) for key, kind in pyubx2.UBX_PAYLOADS_GET[f"NAV-{name}"].items()}
    for _ in range(10):
        body = bytearray(rng.randbytes(size))
        body[5] = 2 if name == "SAT" else body[5]
        theirs = pyubx2.UBXMessage("NAV", f"NAV-{name}", pyubx2.GET, payload=bytes(body), parsebitfield=False)
        fields = dict(decode(protocol, REPLIES, theirs.serialize()).fields)
        if name == "SAT":
            assert [each["azim"] for each in fields.pop("satellites")] == [theirs.azim_01, theirs.azim_02]
        for key, value in fields.items():
            attribute, kind = definition[letters(key)]
            expected = getattr(theirs, attribute.removesuffix("_bit"))
            if isinstance(expected, bytes):
                expected = int.from_bytes(expected, "little")
            scale = kind[1] if isinstance(kind[1], float) else 1
            assert value * scale == pytest.approx(expected), key


def test_pyubx2_reads_our_configuration():
    pyubx2 = pytest.importorskip("pyubx2")
    protocol = load_protocol("ubx")
    for name in (name for name in protocol.requests if name.startswith("cfg_")):
        theirs = pyubx2.UBXReader.parse(encode(protocol, name), msgmode=pyubx2.SET)
        assert theirs.identity == name.upper().replace("_", "-")
    rate = pyubx2.UBXReader.parse(encode(protocol, "cfg_rate", period=250, cycles=2), msgmode=pyubx2.SET)
    assert (rate.measRate, rate.navRate) == (250, 2)


NMEA = {  # each field of ours, with pynmea2's name for it
    "GGA": "time=timestamp latitude=lat north_south=lat_dir longitude=lon east_west=lon_dir quality=gps_qual"
    " satellites=num_sats hdop=horizontal_dil altitude=altitude separation=geo_sep station=ref_station_id",
    "GLL": "latitude=lat longitude=lon time=timestamp status=status",
    "GSA": "selection=mode fix=mode_fix_type satellite1=sv_id01 satellite12=sv_id12 pdop=pdop vdop=vdop",
    "GST": "time=timestamp rms=rms orientation=orientation altitude_error=std_dev_altitude",
    "GSV": "sentences=num_messages sentence=msg_num in_view=num_sv_in_view",
    "RMC": "time=timestamp status=status latitude=lat knots=spd_over_grnd course=true_course date=datestamp"
    " variation=mag_variation",
    "VTG": "course=true_track magnetic_course=mag_track knots=spd_over_grnd_kts speed=spd_over_grnd_kmph",
    "ZDA": "time=timestamp day=day month=month year=year zone_hours=local_zone",
}


@pytest.mark.parametrize("name", NMEA)
def test_nmea_agrees_with_pynmea2_on_each_sentence(name):
    pynmea2 = pytest.importorskip("pynmea2")
    protocol, rng, kind = load_protocol("nmea"), random.Random(name), getattr(pynmea2, name)
    for _ in range(20):
        data = [rng.choice(["", f"{rng.randint(1, 13):02}"]) for _ in kind.fields]
        data[:2] = ["1", "2"] if name == "GSV" else data[:2]
        theirs = kind("GN", name, data)
        ours = decode(protocol, REPLIES, theirs.render(newline=True).encode())
        assert (ours.name, ours.fields["talker"]) == (name.lower(), "GN")
        for key, attribute in (pair.split("=") for pair in NMEA[name].split()):
            text, value = data[kind.name_to_idx[attribute]], ours.fields[key]
            assert value == (text if isinstance(value, str) else float(text) if text else None), key
    assert (
        pynmea2.parse(encode(protocol, name.lower(), talker="GP").decode(), check=True).sentence_type == name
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


@pytest.fixture(scope="module")
def crsf():
    return described("crsf"), pytest.importorskip("crsf_parser")


def crsf_frame(library, kind, fields):
    """Built by crsf-parser, and taken by its parser."""
    wire, seen = library.handling.crsf_build_frame(kind, fields), []
    library.CRSFParser(lambda _, status: seen.append(status)).parse_stream(bytearray(wire))
    assert seen == [library.PacketValidationStatus.VALID]
    return wire


@given(channels=array(st.integers(0, 2047), 16))
def test_crsf_agrees_with_crsf_parser_on_channels(crsf, channels):
    protocol, library = crsf
    # Its list runs from the last channel to the first.
    wire = crsf_frame(library, library.PacketsTypes.RC_CHANNELS_PACKED, {"channels": channels[::-1]})
    fields = {f"c{number}": value for number, value in enumerate(channels, 1)}
    assert_same(protocol, Message("request", "channels", fields), wire)


@given(voltage=I16, current=I16, used=U24, remaining=U8)
def test_crsf_agrees_with_crsf_parser_on_the_battery(crsf, voltage, current, used, remaining):
    protocol, library = crsf
    # It takes these two without a sign.
    theirs = {
        "voltage": voltage & 0xFFFF,
        "current": current & 0xFFFF,
        "capacity": used,
        "remaining": remaining,
    }
    ours = {"voltage": voltage, "current": current, "used": used, "remaining": remaining}
    wire = crsf_frame(library, library.PacketsTypes.BATTERY_SENSOR, theirs)
    assert_same(protocol, Message("event", "battery", ours), wire)


@given(origin=U8, name=text(0, 43), numbers=st.tuples(U32, U32, U32, U8, U8), angles=array(I16, 3))
def test_crsf_parser_reads_the_header_and_crc_of_the_other_messages(crsf, origin, name, numbers, angles):
    """It has no fields for these."""
    protocol, library = crsf
    keys = ["serial", "hardware", "firmware", "parameters", "parameter_version"]
    device = {"origin": origin, "name": name, **dict(zip(keys, numbers, strict=True))}
    attitude = dict(zip(["pitch", "roll", "yaw"], angles, strict=True))
    for message, expected in [
        (Message("request", "ping", {}), (0x28, 0, 0xEA)),
        (Message("reply", "ping", device), (0x29, 0xEA, origin)),
        (Message("event", "attitude", attitude), (library.PacketsTypes.ATTITUDE, None, None)),
    ]:
        wire = framed(protocol, message)
        header = library.frames.crsf_header.parse(wire)
        assert (header.type, header.destination_address, header.origin_address) == expected
        assert (header.frame_length, library.crsf_frame_crc(wire)) == (len(wire) - 2, wire[-1])
        assert decode(protocol, direction_of(message), wire) == message


def test_dynamixel_agrees_with_its_sdk_on_stuffing():
    handler = pytest.importorskip("dynamixel_sdk").PacketHandler(2.0)
    protocol, rng = described("dynamixel"), random.Random(1)
    assert encode(protocol, "ping").hex(" ") == "ff ff fd 00 01 03 00 01 19 4e"  # its manual's example
    for _ in range(100):
        data = drawn(rng, b"\xff\xff\xfd", b"\xff", b"\xfd")
        packet = handler.addStuffing([0xFF, 0xFF, 0xFD, 0, 1, len(data) + 5, 0, 3, 116, 0, *data, 0, 0])[:-2]
        sent = bytes(packet) + handler.updateCRC(0, packet, len(packet)).to_bytes(2, "little")
        assert decode(protocol, REQUESTS, sent).fields == {"address": 116, "data": data}


def test_xbee_agrees_with_digis_library_on_escapes():
    common = pytest.importorskip("digi.xbee.packets.common")
    from digi.xbee.models.address import XBee16BitAddress, XBee64BitAddress

    protocol, rng = described("xbee"), random.Random(1)
    for number in range(256):
        data, address = drawn(rng, b"\x7e", b"\x7d", b"\x11", b"\x13"), rng.randbytes(8)
        addresses = XBee64BitAddress(bytearray(address)), XBee16BitAddress.UNKNOWN_ADDRESS
        theirs = common.TransmitPacket(number, *addresses, 0, 0, rf_data=bytearray(data))
        fields = decode(protocol, REQUESTS, theirs.output(escaped=True)).fields
        assert (fields["id"], fields["address"], fields["data"]) == (number, int.from_bytes(address), data)


@pytest.mark.parametrize(("mode", "size"), [("xmodem", 128), ("xmodem1k", 1024)])
def test_the_xmodem_package_sends_a_file_to_our_simulated_device(mode, size):
    xmodem = pytest.importorskip("xmodem")
    blocks, content = [], random.Random(1).randbytes(3 * size)
    functions = dict.fromkeys(["block", "long_block"], lambda number, data: blocks.append((number, data)))
    device = described("xmodem").simulator(functions)
    device.emit("ready")
    sender = xmodem.XMODEM(lambda *_: device.take_output(), lambda data, *_: device.feed(bytes(data)), mode)
    assert sender.send(io.BytesIO(content), retry=1)
    assert blocks == [(at + 1, content[at * size :][:size]) for at in range(3)]


@pytest.fixture(scope="module")
def bluetooth():
    return described("hci"), pytest.importorskip("bumble.hci")


def assert_same_packet(bluetooth, message, packet):
    protocol, hci = bluetooth
    assert_same(protocol, message, bytes(packet))
    assert type(hci.HCI_Packet.from_bytes(framed(protocol, message))) is type(packet)


def assert_same_command(bluetooth, name, command, credits, returned, fields):
    complete = bluetooth[1].HCI_Command_Complete_Event(
        num_hci_command_packets=credits,
        command_opcode=command.op_code,
        return_parameters=command.return_parameters_class(status=0, **returned),
    )
    assert_same_packet(bluetooth, Message("request", name, {}), command)
    assert_same_packet(bluetooth, Message("reply", name, {"credits": credits, **fields}), complete)


@given(credits=U8, numbers=st.tuples(U8, U16, U8, U16, U16), address=st.binary(min_size=6, max_size=6))
def test_hci_agrees_with_bumble_on_each_command(bluetooth, credits, numbers, address):
    _, hci = bluetooth
    theirs, ours = (
        dict(zip(names.split(), numbers, strict=True))
        for names in (
            "hci_version hci_subversion lmp_version company_identifier lmp_subversion",
            "version revision lmp_version company lmp_subversion",
        )
    )
    assert_same_command(
        bluetooth, "ping", hci.HCI_Read_Local_Version_Information_Command(), credits, theirs, ours
    )
    theirs, ours = {"bd_addr": hci.Address(address)}, {"address": address}
    assert_same_command(bluetooth, "read_bd_addr", hci.HCI_Read_BD_ADDR_Command(), credits, theirs, ours)
    assert_same_command(bluetooth, "reset", hci.HCI_Reset_Command(), credits, {}, {})


@given(status=st.integers(1, 255), credits=U8, address=st.binary(min_size=6, max_size=6))
def test_hci_agrees_with_bumble_on_each_way_to_fail(bluetooth, status, credits, address):
    _, hci = bluetooth
    command = hci.HCI_Read_BD_ADDR_Command
    ours = {"status": status, "credits": credits, "opcode": command.op_code}
    theirs = {"num_hci_command_packets": credits, "command_opcode": command.op_code}
    event = hci.HCI_Command_Status_Event(status=status, **theirs)
    assert_same_packet(bluetooth, Message("error", "status", ours), event)
    for returned, more in [
        (hci.HCI_StatusReturnParameters(status=status), b""),
        (command.return_parameters_class(status=status, bd_addr=hci.Address(address)), address),
    ]:
        event = hci.HCI_Command_Complete_Event(return_parameters=returned, **theirs)
        assert_same_packet(bluetooth, Message("error", "failed", ours | {"more": more}), event)


@pytest.mark.parametrize(("role", "most"), [("request", 251), ("event", 1021)])
@given(
    connection=st.integers(0, 0xEFF), boundary=st.integers(0, 3), broadcast=st.integers(0, 1), data=st.data()
)
def test_hci_agrees_with_bumble_on_data(bluetooth, role, most, connection, boundary, broadcast, data):
    size = data.draw(st.integers(0, most))
    body = random.Random(size).randbytes(size)
    packet = bluetooth[1].HCI_AclDataPacket(connection, boundary, broadcast, size, body)
    fields = {"connection": connection, "boundary": boundary, "broadcast": broadcast, "data": body}
    assert_same_packet(bluetooth, Message(role, "acl", fields), packet)


@pytest.fixture(scope="module")
def rom():
    return described("stm32-loader"), pytest.importorskip("stm32loader.bootloader")


class LoaderPort:
    """A serial port to our simulated ROM loader, which keeps the bytes of each direction."""

    def __init__(self, protocol, **functions):
        self.protocol, self.device = protocol, protocol.simulator(functions)
        self.sent, self.replies, self.unread = b"", [], b""

    def write(self, data):
        self.sent += data
        self.device.feed(bytes(data))
        if reply := self.device.take_output():
            self.replies.append(reply)
            self.unread += reply

    def read(self, size=1):
        data, self.unread = self.unread[:size], self.unread[size:]
        return data

    def requests(self):
        """As the device reads them."""
        found = payloads(read(self.protocol.framing.decoder(64), self.sent))
        return [self.protocol.parse(payload, REQUESTS) for payload in found]


@given(product=U16, version=U8, commands=st.binary(min_size=3, max_size=20), offset=U24, word=U32)
def test_stm32loader_talks_to_our_simulated_device(rom, product, version, commands, offset, word):
    protocol, library = rom
    port = LoaderPort(
        protocol,
        ping=lambda: {"product": product},
        get=lambda: {"version": version, "commands": commands},
        four_bytes=lambda: {"word": word},
    )
    client = library.Stm32Bootloader(port, verbosity=0)
    client.reset_from_system_memory()
    assert client.get_id() == product
    assert (client.get(), client.extended_erase) == (version, client.Command.EXTENDED_ERASE in commands)
    assert client.read_memory(0x0800_0000 + offset, 4) == word.to_bytes(4, "little")
    client.command(client.Command.ERASE, "erase")
    assert port.unread == b""

    names = ["start", "ping", "get", "read_memory", "flash_address", "four_bytes", "erase"]
    requests = port.requests()
    assert ([each.name for each in requests], requests[4].fields) == (names, {"offset": offset})
    assert b"".join(framed(protocol, each) for each in requests) == port.sent
    for reply in port.replies:  # they have no frame, so each must end by its own fields
        assert payloads(read(protocol.decoder(REPLIES, 64), reply, 1)) == [reply]


def test_stm32loader_reads_our_refusal(rom):
    protocol, library = rom
    port = LoaderPort(protocol, read_memory=lambda: Message("error", "refused", {}))
    with pytest.raises(library.CommandError, match="NACK"):
        library.Stm32Bootloader(port, verbosity=0).read_memory(0x0800_0000, 4)


def test_the_rom_loaders_steps_end_by_their_own_fields():
    decoder = described("stm32-loader").decoder(REPLIES, 64)
    assert decoder.feed(b"\x79") == []  # it may be the start of a longer reply
    assert payloads(decoder.idle()) == [b"\x79"]
    assert payloads(decoder.feed(bytes.fromhex("79 01 04 10 79"))) == [bytes.fromhex("79 01 04 10 79")]


@pytest.mark.parametrize("size", [1, 5])
def test_a_frame_with_no_checksum_does_not_win_inside_one_that_has_one(size):
    """`08 0a` could be console text, and `7f` is a whole request."""
    wire = bytes.fromhex("08 0a 7f 00 7d")
    assert payloads(read(described("stm32-loader").decoder(REQUESTS, 64), wire, size)) == [wire[:-1]]
