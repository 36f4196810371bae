import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbench.errors import UsageError
from testbench.protocols.base.message import Message
from testbench.protocols.described.description import load, loads
from testbench.protocols.described.layout import Layout
from tests.described.protocols import APP, app, app_text, described


@pytest.mark.parametrize(
    ("words", "values", "payload"),
    [
        ("aa55 0x01", {}, "aa 55 01"),
        ("03 motor:u8[0..3] rpm:u16", {"motor": 1, "rpm": 900}, "03 01 03 84"),
        ("a:i16 b:u16le c:u24 d:i64", {"a": -2, "b": 1, "c": 2, "d": -1}, "fffe 0100 000002" + "ff" * 8),
        ("x:f32 y:f64le", {"x": 1.5, "y": -2.0}, "3fc00000 00000000000000c0"),
        ("02 data:bytes tail:u8", {"data": b"\1\2", "tail": 3}, "02 01 02 03"),
        ("n:u8 data:bytes[n] rest:str", {"n": 2, "data": b"ab", "rest": "é"}, "02 6162 c3a9"),
        ("key:bytes[2] name:str[1..4]", {"key": b"\0\0", "name": "x"}, "00 00 78"),
        ("'SET ' key:str '=' value:dec", {"key": "a b", "value": -12}, b"SET a b=-12".hex()),
    ],
)
def test_a_message_has_these_bytes(words, values, payload):
    layout = Layout(words, "big")
    assert layout.build(values) == bytes.fromhex(payload)
    assert layout.parse(bytes.fromhex(payload)) == values


def test_a_length_is_worked_out():
    assert Layout("n:u16 data:bytes[n]", "little").build({"data": b"abc"}) == b"\3\0abc"


@given(st.binary(max_size=12))
def test_what_is_parsed_is_built_the_same(payload):
    for words in "n:i8 a:bytes[n] b:u16", "a:str 00 b:bytes c:i16", "a:bytes[2] b:u24le c:bytes":
        layout = Layout(words, "big")
        try:
            values = layout.parse(payload)
        except ValueError:
            continue
        assert layout.build(values) == payload


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"motor": 256, "rpm": 0}, "motor=256 does not fit its type, u8"),
        ({"motor": 1.5, "rpm": 0}, "motor=1.5 does not fit"),
        ({"motor": 1}, "rpm needs a value"),
        ({"motor": 1, "rpm": 0, "rmp": 0}, "there is no field rmp; it has motor, rpm"),
    ],
)
def test_a_wrong_value_is_named(values, problem):
    with pytest.raises(UsageError, match=f"the request set_speed: {problem}"):
        app().encode(Message("request", "set_speed", values))


@pytest.mark.parametrize(
    ("payload", "direction", "said"),
    [
        ("03 01 0384", "h2d", "set_speed(motor=1, rpm=900)"),
        ("82 07 1b", "d2h", "echo reply(seq=7, data=<1b>)"),
        ("ee 02", "d2h", "error refused(code=2)"),
        ("f0 0ce4", "d2h", "event telemetry(millivolts=3300)"),
        ("03 01 03", "h2d", "03 01 03 (it starts like set_speed, but it ends before rpm does)"),
        ("55", "h2d", "55 (not in the description)"),
    ],
)
def test_any_payload_is_put_into_words(payload, direction, said):
    assert app().describe(bytes.fromhex(payload), direction) == said


def test_a_shared_acknowledgement_answers_each_request_but_names_none():
    protocol = described('[requests.a]\nsend = "02"\nreply = "06"\n[requests.b]\nsend = "03"\nreply = "06"')
    assert protocol.parse(b"\6", "d2h").name == ""
    assert [protocol.answer(protocol.request(name), b"\6").name for name in "ab"] == ["a", "b"]
    assert protocol.answer(protocol.ping(0), b"\6") is None


def test_an_event_is_not_taken_for_a_reply_that_could_be_anything():
    protocol = described(
        '[requests.get]\nsend = "02"\nreply = "text:str"\n[events.tick]\nreply = "\'T\' n:dec"'
    )
    assert protocol.answer(protocol.request("get"), b"T5") is None
    assert protocol.answer(protocol.request("get"), b"Tom").fields == {"text": "Tom"}


def test_a_sequence_field_is_the_id():
    protocol = app(sequence='"seq"')
    request = protocol.request("echo", 257, data=b"x")
    assert (request.id, protocol.encode(request)) == (1, b"\2\1x")
    assert protocol.answer(request, b"\x82\1x")
    assert protocol.answer(request, b"\x82\0x") is None


def test_a_nan_comes_back_equal():
    protocol = described('[requests.f]\nsend = "02 x:f32"\nreply = "82 x:f32"')
    request = protocol.request("f", x=math.nan)
    assert protocol.mismatch(request, protocol.reply(request)) is None
    assert "x was sent as nan" in protocol.mismatch(request, protocol.reply(request, x=1.0))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("version = 1", "", "version: missing"),
        ("version = 1", "version = 3", "version: this testbench reads versions 1 to 2, not 3"),
        ("version = 1", "version = true", "version: this"),
        ("version = 1", "version = ", "this is not TOML: Invalid value (at line 2"),
        ("version = 1", "version = 1\nx = " + "[" * 5000, "this is not TOML: it is nested too deeply"),
        ("version = 1", "version = 1\n#" + "x" * 200_000, "a description has at most"),
        ("version = 1", "version = 1\npipeline = 0", "pipeline: expected a whole number"),
        ("version = 1", 'version = 1\nsequence = "data"', "sequence: expected the name of a field"),
        ("version = 1", "version = 1\nname = 3", "name: expected a word"),
        ('"cobs"', '"cob"', "framing: 'cob' is unknown; did you mean cobs?"),
        ("xmodem", "xmodm", "checksum: "),
        ('"big"', '"network"', "byte_order: expected"),
        ("max_payload", "max_paylod", "max_paylod: no such key; did you mean max_payload?"),
        ("= 128", '= "128"', "max_payload: expected a whole number"),
        ("= 128", "= 3", "requests.set_speed.send: it takes at least 4 bytes, and max_payload is 3"),
        ("requests.ping", "requests.hello", "requests.ping: missing"),
        ("requests.echo", 'requests."a\\u001b"', "requests.a\\x1b: a name starts with"),
        ('reply = "81"', "", "requests.ping.reply: missing"),
        ('reply = "81"', 'reply = "81"\ndestructive = true', "requests.ping.destructive: "),
        (
            'reply = "81"',
            'reply = "81"\nchecksum = "sum-8"',
            "requests.ping.checksum: no such key; move it",
        ),
        ('send = "01"', "send = 1", "requests.ping.send: expected words in quotes"),
        ('send = "01"', 'send = ""', "requests.ping.send: a message needs"),
        ('send = "01"', 'send = "1"', "requests.ping.send: '1' is not pairs of hex digits"),
        ('send = "01"', 'send = "\'PING"', "requests.ping.send: 'PING is not text between"),
        ('send = "01"', 'send = "7f"', "requests.erase.send: its bytes can also be read as ping()"),
        ('send = "7f"', 'send = "x:u64"', "requests.erase.send: a destructive request needs fixed bytes"),
        (
            "destructive = true",
            "destructiv = true",
            "requests.erase.destructiv: no such key; did you mean",
        ),
        ("destructive = true", 'destructive = "yes"', "requests.erase.destructive: expected true or false"),
        ("rpm:u16", "rpm:uint16", "requests.set_speed.send: rpm:uint16: there is no type 'uint16'"),
        ("rpm:u16", "motor:u16", "requests.set_speed.send: there are two fields named motor"),
        ("[0..3]", "[3..0]", "requests.set_speed.send: motor:u8[3..0]: the range must rise"),
        ("[0..3]", "[0..256]", "requests.set_speed.send: motor:u8[0..256]: the range must rise, and lie"),
        ("[0..3]", "[0-3]", "requests.set_speed.send: motor:u8[0-3]: expected a range"),
        (
            "02 seq:u8 data:bytes",
            "02 data:bytes[n]",
            "requests.echo.send: data:bytes[n]: n is not an earlier",
        ),
        ("02 seq:u8 data:bytes", "02 a:bytes b:bytes", "requests.echo.send: nothing shows where a ends"),
        ("02 seq:u8", "02 seq:u16", "requests.echo.reply: seq must come back equal, but cannot hold"),
        ('reply = "ee', 'send = "ee', "errors.refused.send: no such key"),
        ("[events.telemetry]", "[events]", "events.reply: expected a table"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_key(old, new, problem):
    with pytest.raises(UsageError, match="^" + re.escape(f"app: {problem}")):
        loads(app_text().replace(old, new), "app")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(encoding, tmp_path):
    path = tmp_path / "app.toml"
    path.write_text(APP.read_text("utf-8").replace('"7f"', '"7F"'), encoding, newline="\r\n")
    assert load(path).marker("erase") == (0x7F,)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match="there is no description at"):
        load(tmp_path)
