"""Modbus, SCPI, AT and G-code, against others' implementations and their documents' examples."""

from dataclasses import replace

import gcodeparser
import pytest
from attila.atre import ATRuntimeEnvironment
from hypothesis import given
from hypothesis import strategies as st
from pymodbus.framer import FramerAscii, FramerRTU
from pymodbus.pdu import DecodePDU, ExceptionResponse, bit_message, register_message
from pyvisa.util import from_ieee_block, to_ieee_block

from testbench import Message
from testbench.protocols.base.safety_filter import Hazard
from testbench.protocols.described import loads
from testbench.wire.frames import Direction
from testbench.wire.loader import load_protocol
from tests.described.protocols import DATA, heard, link_to, outcomes

HOST, DEVICE = Direction
MODBUS = {FramerRTU: load_protocol("modbus"), FramerAscii: load_protocol(DATA / "modbus-ascii.toml")}
AT, GCODE, SCPI = map(load_protocol, ("at", "gcode", "scpi"))
WORDS = st.integers(0, 0xFFFF)


def read(protocol, wire, direction):
    decoder = protocol.decoder(direction, 1024)
    [frame] = decoder.feed(wire) + decoder.idle()
    return frame.payload


def said(log):
    assert not log.violations
    return [event.summary() for event in log.events]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [*MODBUS.values(), AT, GCODE, SCPI], ids=lambda each: each.name)
def test_no_check_fails_on_the_simulated_device(protocol):
    results = outcomes(link_to(protocol.simulator()))
    assert {each.outcome for each in results.values()} <= {"passed", "skipped"}
    assert results["each-request"].outcome == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("framer", MODBUS)
@given(
    station=st.integers(1, 247),
    address=WORDS,
    words=st.lists(WORDS, min_size=2, max_size=123),
    bits=st.lists(st.booleans(), min_size=1, max_size=200),
)
def test_modbus_has_the_bytes_of_pymodbus(framer, station, address, words, bits):
    protocol, theirs = MODBUS[framer], framer(DecodePDU(is_server=False))
    packed = sum(bit << at for at, bit in enumerate(bits)).to_bytes((len(bits) + 7) // 8, "little")
    n_bits, n_words, word, coil = {"count": len(bits)}, {"count": len(words)}, words[:1], bits[:1]
    b, r = bit_message, register_message
    exchanges = {
        "read_coils": (
            n_bits,
            b.ReadCoilsRequest,
            n_bits,
            {"bits": packed},
            b.ReadCoilsResponse,
            {"bits": bits},
        ),
        "read_discrete_inputs": (
            *(n_bits, b.ReadDiscreteInputsRequest, n_bits),
            *({"bits": packed}, b.ReadDiscreteInputsResponse, {"bits": bits}),
        ),
        "read_holding_registers": (
            *(n_words, r.ReadHoldingRegistersRequest, n_words),
            *({"values": words}, r.ReadHoldingRegistersResponse, {"registers": words}),
        ),
        "read_input_registers": (
            *(n_words, r.ReadInputRegistersRequest, n_words),
            *({"values": words}, r.ReadInputRegistersResponse, {"registers": words}),
        ),
        "write_coil": (
            *({"value": 0xFF00 if bits[0] else 0}, b.WriteSingleCoilRequest, {"bits": coil}),
            *({}, b.WriteSingleCoilResponse, {"bits": coil}),
        ),
        "write_register": (
            *({"value": words[0]}, r.WriteSingleRegisterRequest, {"registers": word}),
            *({}, r.WriteSingleRegisterResponse, {"registers": word}),
        ),
        "write_coils": (
            *(n_bits | {"bits": packed}, b.WriteMultipleCoilsRequest, {"bits": bits}),
            *({}, b.WriteMultipleCoilsResponse, n_bits),
        ),
        "write_registers": (
            *({"values": words}, r.WriteMultipleRegistersRequest, n_words | {"registers": words}),
            *({}, r.WriteMultipleRegistersResponse, n_words),
        ),
    }
    for name, (sent, request_class, asked, given_back, reply_class, answered) in exchanges.items():
        wire = theirs.buildFrame(request_class(dev_id=station, address=address, **asked))
        ours = protocol.request(name, station=station, address=address, **sent)
        assert protocol.framing.encode(protocol.encode(ours)) == wire
        request = protocol.parse(read(protocol, wire, HOST), HOST)
        wire = theirs.buildFrame(reply_class(dev_id=station, address=address, **answered))
        assert (
            protocol.reply_wire(protocol.encode(protocol.reply(request, station=station, **given_back)))
            == wire
        )
        assert protocol.is_right_reply(request, read(protocol, wire, DEVICE))
        for code in 1, 2, 3, 4, 6:
            wire = theirs.buildFrame(ExceptionResponse(request_class.function_code, code, station))
            assert protocol.answer(request, read(protocol, wire, DEVICE)).role == "error"


@pytest.mark.parametrize(
    ("request_bytes", "exception"),
    [
        ("01 2b 0e", "01 ab 01"),
        ("01 01 0000 07d1", "01 81 03"),
        ("01 04 0000 007e", "01 84 03"),
        ("01 05 0000 0001", "01 85 03"),
        ("01 0f 0000 0009 01 ff", "01 8f 03"),
        ("01 10 0000 0002 02 0001", "01 90 03"),
    ],
)
def test_the_simulated_station_refuses_as_the_specification_says(request_bytes, exception):
    protocol = MODBUS[FramerRTU]
    [error] = protocol.simulator().serve(bytes.fromhex(request_bytes))
    assert protocol.encode(error) == bytes.fromhex(exception)


BLOCKS = loads(
    'extends = "scpi"\n[requests.trace]\nsend = "\'DATA \' data:block"\nreply = "data:block"', "generator"
)


@given(st.binary(max_size=40) | st.just(b"a\nb\r\n"))
def test_an_scpi_block_has_the_bytes_of_pyvisa(data):
    block, device = to_ieee_block(list(data), "B"), BLOCKS.simulator()
    assert BLOCKS.encode(BLOCKS.request("trace", data=data)) == b"DATA " + block
    device.feed(b"DATA " + block + b"\n")
    assert from_ieee_block(device.take_output(), "B", container=bytes) == data


def test_scpi_in_the_forms_of_its_documents():
    steps = ">'*IDN?'", "<'XYZCO,246B,S000-0123-02,0'", ">'SYST:ERR?'", "<'-113,\"Undefined header\"'"
    steps += ">'*ESE 36'", ">'*ESE?'", "<'+36'", ">'SYST:VERS?'", "<'1999.0'", ">'MEAS:VOLT?'", "<'+1.2E+00'"
    assert said(heard(SCPI, *steps))[1::2] == [
        'ping reply(maker="XYZCO", model="246B", serial="S000-0123-02", firmware="0")',
        'next_error reply(code=-113, text=""Undefined header"")',
        "event_enable()",
        "version()",
        '"MEAS:VOLT?" (not in the description)',
    ]


def test_an_instrument_may_end_its_lines_with_cr_lf():
    payload = read(SCPI, b"+36\r\n", DEVICE)
    assert SCPI.is_right_reply(SCPI.request("event_enable"), payload)
    assert read(BLOCKS, b"#12a\r\n", DEVICE) == b"#12a\r"


@pytest.mark.parametrize(("rssi", "ber"), [(0, 0), (31, 7), (99, 99)])
def test_attila_talks_to_the_simulated_modem(rssi, ber):
    modem, host = AT.simulator({"signal": lambda: {"rssi": rssi, "ber": ber}}), ATRuntimeEnvironment(True)
    host.configure_virtual_communicator(
        "modem", 115200, 5, "\r", lambda _: modem.take_output().decode(), modem.feed, lambda: 0
    )
    host.open_serial()
    assert host.exec("AT+CSQ;;OK").full_response == [f"+CSQ: {rssi},{ber}", "OK"]
    assert host.exec("AT+NONE;;ERROR").full_response == ["ERROR"]


class Modem(type(AT.simulator())):
    """As V.250 has it: the command is echoed, and each line has CR LF on both sides."""

    def serve(self, payload):
        self._output += payload + b"\r"
        lines = {b"AT+CSQ": [b"RING", b"+CSQ: 21,99", b"+QIND: SMS DONE"], b"AT+CGMI": [b"ACME"]}
        self._output += b"".join(b"\r\n%s\r\n" % line for line in [*lines.get(payload, []), b"OK"])
        return []


def test_the_client_finds_a_reply_among_a_modems_echo_and_its_reports():
    client = AT.client(link_to(Modem(AT)), 1)
    assert vars(client.signal()) == {"rssi": 21, "ber": 99}
    assert client.manufacturer().text == "ACME"
    assert client.events == [Message("event", "ring")]


def test_an_unlisted_at_command_is_shown_as_such():
    assert said(heard(AT, ">'AT+CBC'", "<'+CBC: 0,80'", "<'OK'", ">'AT+CPIN?'", "<'+CME ERROR: 10'")) == [
        '"AT+CBC" (not in the description)',
        '"+CBC: 0,80" (not in the description)',
        "reply",
        "pin()",
        'error equipment(reason="10")',
    ]


@pytest.mark.parametrize(
    ("protocol", "payload", "hazard"),
    [
        (AT, b"ATz", Hazard.DESTRUCTIVE),
        (AT, b"ATO", Hazard.UNLISTED),
        (GCODE, b"M1", Hazard.UNLISTED),
        (GCODE, b"g28", Hazard.DESTRUCTIVE),
        (SCPI, b"*rst", Hazard.DESTRUCTIVE),
        (SCPI, b"*OPC?", Hazard.NONE),
    ],
)
def test_a_cut_or_longer_command_is_another_command(protocol, payload, hazard):
    assert protocol.read_only.guard.of_payload(payload).hazard is hazard


@pytest.mark.parametrize("protocol", [AT, GCODE, SCPI], ids=lambda each: each.name)
def test_hardware_gets_only_whole_commands_that_read(protocol):
    device, lines = protocol.simulator(), set()
    serve = device.serve
    device.serve = lambda payload: lines.add(payload) or serve(payload)
    link = link_to(device)
    link.traits = replace(link.traits, disposable=False)
    assert {each.outcome for each in outcomes(link).values()} == {"passed", "skipped"}
    reads = [name for name, command in protocol.read_only.requests.items() if not command.destructive]
    assert lines == {protocol.encode(protocol.request(name)) for name in reads}


@given(st.dictionaries(st.sampled_from("xyze"), st.integers(-99999, 99999).map(lambda each: each / 100)))
def test_a_move_reads_the_same_to_gcodeparser(axes):
    payload = GCODE.encode(GCODE.request("move", **dict.fromkeys([*"xyze", "feed"]) | axes))
    [line] = gcodeparser.parse_gcode_lines(payload.decode())
    assert (line.command, line.params) == (("G", 1), {axis.upper(): value for axis, value in axes.items()})
    fields = GCODE.parse(line.gcode_str.encode(), HOST).fields
    assert {name: value for name, value in fields.items() if value is not None} == axes


def test_gcode_in_the_forms_of_the_reprap_wiki():
    steps = ">'M105'", "<'ok T:201 B:117'", ">'M114'", "<'X:9.00 Y:0.00 Z:1.50 E:0.00 Count X:720'", "<'ok'"
    lines = said(heard(GCODE, *steps, ">'M42 P1'", "<'echo:busy: processing'", "<'ok'"))
    assert lines[1] == 'ping reply(hotend=201.0, others="B:117")'
    assert lines[4] == 'position reply(x=9.0, y=0.0, z=1.5, e=0.0, steps="Count X:720")'


@pytest.mark.parametrize("line", ["N3 T0*57", "N4 G92 E0*67", "N5 G28*22", "N6 G1 F1500.0*82"])
def test_numbered_gcode_has_the_checksums_of_the_reprap_wiki(line):
    protocol = loads(
        'extends = "gcode"\n[frame.requests]\nchecksum = { name = "xor-8", text = "decimal" }', "numbered"
    )
    assert protocol.framing.encode(line.partition("*")[0].encode()) == line.encode() + b"\n"
    assert protocol.reply_wire(b"ok") == b"ok\n"
