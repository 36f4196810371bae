"""Protobuf fields, beside Google's own library."""

import random
import re

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from testbench.errors import UsageError
from testbench.protocols.base.grammar import RandomDraws
from testbench.protocols.described.layout import Layout
from tests.described.protocols import DATA


def layout_of(name, file="sensor.desc"):
    return Layout(f"body:protobuf[{file}:{name}]", "big", read_file=lambda name: (DATA / name).read_bytes())


def their_class(name):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(descriptor_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString((DATA / "sensor.desc").read_bytes()).file[0])
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def test_the_library_gives_drawn_values_the_same_bytes():
    layout, theirs, rng = layout_of("Config"), their_class("sensor.Config"), random.Random(0)
    source = RandomDraws(rng, lambda size, is_text: bytes(rng.choices(b"abc", k=size)))
    for _ in range(200):
        payload = layout.build({"body": layout.fields[0].kind.draw(source, 100)})
        body = layout.parse(payload)["body"]
        assert layout.fields[0].accepts(body)
        assert theirs(**body).SerializeToString() == payload


def test_what_is_not_set_has_its_default_or_is_none():
    body = layout_of("sensor.Config").parse(b"\x30\x01\x30\x02\xf8\x01\x07")[
        "body"
    ]  # unpacked, and a new field
    defaults = {"period": 0, "trim": 0, "name": "", "mode": "IDLE", "points": []}
    assert body == defaults | {"steps": [-1, 1], "is_on": None, "pin": None, "key": None}


@pytest.mark.parametrize(
    ("name", "largest", "too_large"),
    [
        ("period", 65535, 65536),
        ("name", "a" * 7, "a" * 8),
        ("key", b"abcd", b"abcde"),
        ("steps", [0] * 4, [0] * 5),
    ],
)
def test_the_limits_of_nanopb_are_ranges(name, largest, too_large):
    kind = layout_of("Config").fields[0].kind.inner(name)
    assert (kind.accepts(largest), kind.accepts(too_large)) == (True, False)


def test_a_message_that_holds_itself_is_bytes_there():
    assert layout_of("Tree").parse(b"\x0a\x02\x0a\x00") == {"body": {"left": b"\x0a\x00", "weight": 0.0}}


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="there is no message Confg; there are sensor"):
        layout_of("Confg")
    with pytest.raises(UsageError, match="this is no descriptor set"):
        layout_of("Config", "sensor.proto")
    with pytest.raises(UsageError, match=re.escape("in body, only one of pin, key can be set")):
        layout_of("Config").build({"body": {"pin": 1, "key": b""}})
