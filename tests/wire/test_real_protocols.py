"""Descriptions of well-known protocols, against other people's implementations."""

import io
import random

import pytest

from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Drop
from testbench.wire.loader import load_protocol
from tests.wire.real_protocols import (
    REPLIES,
    REQUESTS,
    decode,
    described,
    encode,
)
from tests.wire.streams import payloads, read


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
