"""The words of a message: their bytes, their values, and the mistakes that can be made in them."""

import pickle
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbench.errors import UsageError
from testbench.protocols.base.expression import Expression
from testbench.protocols.base.fields import outside, same
from testbench.protocols.base.grammar import RandomDraws
from testbench.protocols.base.message import Command
from testbench.protocols.base.types.base import FieldPath
from testbench.protocols.base.values import changed, completed, drawn, invalid, nested_fields, with_plain
from testbench.protocols.described.layout import Layout

COILS = "count:u16[1..100] size:u8=(count+7)/8 bits:bytes[size]"
REGISTERS = "count:u8[1..4] size:u8=count*2 values:u16[0..999]*count"
MOVE = "'G1' (' X' x:float)? (' F' feed:dec[1..999])?"

MESSAGES = [
    ("v:u16*2 w:i8*", {"v": [1, 2], "w": [-1, 3]}, "0001 0002 ff 03"),
    ("n:u8 v:u24le*n end:u8", {"n": 2, "v": [1, 2], "end": 9}, "02 010000 020000 09"),
    ("size:u8[0..8] v:u16*(size/2)", {"size": 2, "v": [7]}, "02 0007"),
    ("v:f32*[1..2] 0a", {"v": [1.5]}, "3fc00000 0a"),
    ("n:u8 p:(a:i8 b:u16)*n", {"n": 1, "p": [{"a": -1, "b": 2}]}, "01 ff 0002"),
    ("p:(n:u8 d:bytes[n])*", {"p": [{"n": 1, "d": b"x"}, {"n": 0, "d": b""}]}, "01 78 00"),
    ("p:(name:str 00 v:u8)*2", {"p": [{"name": "a", "v": 1}, {"name": "", "v": 0}]}, "61 00 01 00 00"),
    (COILS, {"count": 9, "size": 2, "bits": b"\xff\1"}, "0009 02 ff01"),
    ("mode:u3 fault:u1 trim:i4", {"mode": 5, "fault": 1, "trim": -2}, "be"),
    ("a:u4 b:u8 c:u4 d:u8", {"a": 1, "b": 0x23, "c": 4, "d": 5}, "12 34 05"),
    ("mode:u8{idle=0,run=1} s:u2{on=3} t:u6", {"mode": "run", "s": "on", "t": 0}, "01 c0"),
    ("a:varint b:varint", {"a": 624485, "b": 0}, "e58e26 00"),  # the usual example of LEB128
    ("a:vlq b:vlq c:vlq d:vlq", {"a": 95, "b": 96, "c": -32, "d": -33}, "5f 8060 60 ff5f"),
    ("on:bool name:strz[4]", {"on": True, "name": "ab"}, "01 61620000"),
    ("01 a?:u8 b?:u16", {"a": 1, "b": None}, "01 01"),
    ("fd trimmed a:u16le b:u32", {"a": 1, "b": 0}, "fd 01"),
    ("fd trimmed a:u16", {"a": 0}, "fd 00"),
    ("mask:hex ',' day:dec2 byte:hex2", {"mask": 0xABC, "day": 8, "byte": 10}, b"ABC,080A".hex()),
    ("v:float ',' w?:float ',' z:float", {"v": -1.25, "w": None, "z": 1e-7}, b"-1.25,,0.0000001".hex()),
    (MOVE, {"x": None, "feed": 5}, b"G1 F5".hex()),
    ("name:str (',' n:dec)?", {"name": "a", "n": 1}, b"a,1".hex()),
    ("'L' v:(',' n:dec)* ';'", {"v": [{"n": 1}, {"n": 22}]}, b"L,1,22;".hex()),
    ("state:str{ON,ONCE} '!'", {"state": "ONCE"}, b"ONCE!".hex()),
    ("'D ' data:block ';'", {"data": b"a\n;"}, b"D #13a\n;;".hex()),
]
WORDS = [words for words, _, _ in MESSAGES] + [REGISTERS]


def fields_of(words):
    return Layout(words, "big").fields


@pytest.mark.parametrize(("words", "values", "payload"), MESSAGES)
def test_a_message_has_these_bytes(words, values, payload):
    layout, starts = Layout(words, "big"), {}
    assert layout.build(values) == bytes.fromhex(payload)
    assert layout.parse(bytes.fromhex(payload)) == values
    assert layout.parse(bytes.fromhex(payload), starts) == values  # which reads it part by part
    assert min(starts.values()) == 0


def test_bits_can_run_from_the_low_end():
    layout = Layout("a:u11 b:u11 c:u2", "big", "little")
    assert layout.build({"a": 0x401, "b": 3, "c": 2}) == (0x401 | 3 << 11 | 2 << 22).to_bytes(3, "little")


@pytest.mark.parametrize("words", WORDS)
def test_what_is_drawn_is_valid_and_comes_back(words):
    layout, rng = Layout(words, "big"), random.Random(0)
    source = RandomDraws(rng, lambda size, is_text: bytes(rng.choices(b"abc", k=size)))
    for values in [with_plain(layout.fields, {})] + [drawn(layout.fields, source, 40) for _ in range(40)]:
        read = layout.parse(layout.build(values))
        assert outside(layout.fields, read) is None or words.startswith("size:u8")
        assert "f32" in words or same(values, read)


@given(st.binary(max_size=10) | st.text("G1 XF.,-#L;0", max_size=10).map(str.encode))
def test_any_bytes_are_read_or_refused(payload):
    for layout in LAYOUTS:
        try:
            values = layout.parse(payload)
        except ValueError:
            continue
        assert values.keys() == {field.name for field in layout.fields}


LAYOUTS = [Layout(words, "big") for words in WORDS]


@pytest.mark.parametrize(
    ("words", "data", "size"),
    [
        ("01 n:u8 d:bytes[n]", "01 01 aa bb", 3),
        ("01 n:u8 d:bytes[n]", "01 02 aa", None),
        ("0102", "01", None),
    ],
)
def test_a_message_is_measured_by_its_fields(words, data, size):
    assert Layout(words, "big").measure(bytes.fromhex(data)) == size


def test_a_named_value_is_a_number_and_a_name():
    mode = pickle.loads(pickle.dumps(Layout("mode:u8{idle=0,run=1}", "big").parse(b"\1")["mode"]))
    assert (mode + 1, str(mode), mode == "run", mode != "idle") == (2, "run", True, True)
    assert not fields_of("m:u8{a=0,b=2}")[0].accepts(1)
    assert fields_of("m:u8[0..2]{a=0,b=2}")[0].accepts(1)


def test_a_count_and_its_data_follow_each_other():
    fields = fields_of(COILS)
    assert with_plain(fields, {"count": 17}) == {"count": 17, "bits": b"aaa"}
    assert completed(fields, {"bits": b"xy"}) == {"count": 16, "size": 2, "bits": b"xy"}
    assert completed(fields, {"bits": bytes(13)})["count"] == 100
    old = {"count": 9, "size": 2, "bits": b"xy"}
    assert changed(fields, old, FieldPath(["count"]), 8) == {"count": 8, "bits": b"x"}
    assert changed(fields, old, FieldPath(["bits"]), b"zz") == {"count": 9, "bits": b"zz"}
    assert changed(fields, old, FieldPath(["bits"]), b"xyz") == {"count": 24, "bits": b"xyz"}


def test_a_count_is_made_wrong_with_its_data_and_apart_from_it():
    layout = Layout(REGISTERS, "big")
    wrong = [completed(layout.fields, each) for each in invalid(layout.fields, bytes, 300)]
    assert all(outside(layout.fields, each) for each in wrong)
    shapes = {(each["count"], each["size"], len(each["values"])) for each in wrong}
    assert shapes >= {(5, 10, 5), (0, 0, 0), (2, 2, 1), (2, 2, 2), (1, 255, 1)}
    assert [1000] in [each["values"] for each in wrong]


def test_a_value_is_reached_by_its_path():
    fields = fields_of("n:u8 p:(size:u8 d:bytes[size] x:u8)*n")
    assert [field.name for field in nested_fields(fields)] == ["p", "p[0]", "p[0].d", "p[0].x"]
    assert with_plain(fields, {"p[1].x": 7}) == {"p": [{"d": b"", "x": 0}, {"d": b"", "x": 7}]}
    with pytest.raises(UsageError, match=re.escape("there is no field p[0].y")):
        with_plain(fields, {"p[0].y": 7})


def test_a_reply_is_held_to_its_request():
    command = Command("count:u16[1..100]", "size:u8=(count+7)/8 bits:bytes[size]")
    assert command.reply_values({"count": 16}, {}) == {"size": 2, "bits": b"aa"}
    assert command.reply_fault({"count": 16}, {"size": 2, "bits": b"xy"}) is None
    fault = command.reply_fault({"count": 16}, {"size": 3, "bits": b"xyz"})
    assert (str(fault.path), fault.why) == ("size", "not 2, as (count+7)/8 is")


def test_a_reply_is_read_without_its_request():
    reply = Layout("83 v:u16*count 0a", "big", request=Layout("03 count:u8", "big"))
    assert reply.parse(b"\x83\0\1\0\2\n") == {"v": [1, 2]}


@pytest.mark.parametrize(
    ("text", "value"), [("2+3*n", 17), ("(n+7)/8", 1), ("n-1-1", 3), ("-n/2", -3), ("0x10/(n-5)", None)]
)
def test_an_expression_has_this_value(text, value):
    assert Expression(text).value({"n": 5}) == value


@pytest.mark.parametrize(
    ("words", "values", "problem"),
    [
        ("v:u8*2", {"v": [1]}, "v=[1] does not fit its type, u8*[2]"),
        ("p:(a:u8)*", {"p": [{"a": 256}]}, "in p, a=256 does not fit its type, u8"),
        ("a:u3 b:u5", {"a": 8, "b": 0}, "a=8 does not fit its type, u3"),
        ("m:u8{a=0}", {"m": "b"}, 'm="b" does not fit'),
        ("a?:u8 b?:u8", {"a": None, "b": 1}, "b cannot be sent without a"),
        ("s:strz[2]", {"s": "abc"}, 's="abc" does not fit its type, strz[2]'),
        (COILS, {"bits": 7}, "bits=7 does not fit"),
    ],
)
def test_a_wrong_value_is_named(words, values, problem):
    with pytest.raises(UsageError, match=re.escape(problem)):
        Layout(words, "big").build(values)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("a:u3 b:u4 c:bytes", "the bits of a, b do not fill whole bytes; add spare:u1"),
        ("a:u65", "there is no type 'u65'"),
        ("v:u8*n", "v:u8*n: n is not an earlier field that holds a whole number"),
        ("v:bytes*2", "each item of an array must take whole bytes"),
        ("v:u4*2", "each item of an array must take whole bytes"),
        ("v:dec*2", "numbers as text need a separator"),
        ("v:u8* w:u8*", "nothing shows where v ends"),
        ("v:float '.'", "nothing shows where v ends"),
        ("p:(a:u8 b:u9x)", "in p, b:u9x: there is no type"),
        ("p:(a:u8", "its brackets do not pair up"),
        ("('x')?", "needs at least one field"),
        ("p:(" * 9 + "a:u8" + ")" * 9, "brackets go at most 8 deep"),
        ("p:(a:u64*99999 b:u64*99999)", "it takes more than 1,048,576 bytes"),
        ("n:u8 s:u8=n" + "+1" * 16, "an expression has at most 32"),
        ("n:u8 s:u8=n**2", "lacks a number or a name before *"),
        ("s:u8=__import__('os')", "( has no place"),
        ("n:u8 s:u8=n/0", "divides by zero"),
        ("s:u8=300", "300 never lies within 0..255"),
        ("n:u8 s:f32=n", "only a whole number can be computed"),
        ("m:u8{a=0,b=0}", "a name or a number stands twice"),
        ("m:u8{a=256}", "a=256 does not fit u8"),
        ("m:f32{a=1}", "expected names as in"),
        ("s:strz", "expected its size"),
        ("a:u8!", "! has no meaning after a type"),
        ("d:bytes trimmed a:u8", "`trimmed` stands once, after words that have a fixed size"),
        ("b:protobuf[Config]", "expected a descriptor set"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named(words, problem):
    with pytest.raises(UsageError, match=re.escape(problem)):
        Layout(words, "big")


@given(st.text("ab:u8[]().*=?{},' 1+/dec", max_size=16), st.sampled_from(["a:u8 ", "a:u8 b:u8", "a:(b:"]))
def test_any_words_are_read_or_refused(text, start):
    try:
        layout = Layout(start + text, "big")
    except UsageError:
        return
    assert layout.fields[0].name == "a"
