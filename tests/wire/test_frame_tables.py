"""`[frame]` in a description: its mistakes, and what the checks make of it."""

import re

import pytest

from testbench import UsageError
from testbench.checks.runner import CheckRunner, Settings
from testbench.protocols.base.safety_filter import Hazard
from testbench.protocols.described import loads
from testbench.wire.checksums import checksum
from testbench.wire.frames import Direction
from tests.described.protocols import DATA, link_to

MESSAGES = """
[requests.ping]
send = "01"
reply = "81"
[requests.echo]
send = "02 data:bytes"
reply = "82 data:bytes"
"""
PLAIN = 'layout = "aa length:u8 body checksum"\n'
ESCAPE = 'escape = { byte = "7d", xor = 0x20, bytes = "7e" }'


def described(frame, top='checksum = "crc-16/xmodem"', messages=MESSAGES):
    return loads(f"version = 2\nmax_payload = 32\n{top}\n[frame]\n{frame}\n{messages}", "app")


@pytest.mark.parametrize(
    ("frame", "error"),
    [
        ("layout = 3", "frame.layout: expected words"),
        ('layout = ""', "frame.layout: it is empty"),
        ('layout = "aa length:u12 body checksum"', "frame.layout: 'length:u12': a length is"),
        ('layout = "aa head length:u8 body checksum"', "frame.layout: 'head' is not hex digits"),
        ('layout = "aa body length:u8 checksum"', "frame.layout: a length needs a body after it"),
        ('layout = "aa length:u8 body body checksum"', "frame.layout: body stands twice"),
        ('layout = "aa length:u8 body"', "frame.layout: it has no place for the checksum"),
        ('layout = "aa checksum"', "frame.layout: it holds no part of the message"),
        (f'layout = "{"aa " * 33}"', "frame.layout: a layout has at most 32 words"),
        (
            'layout = ["01 length:u8 body checksum", "0102 x:1"]',
            "frame.layout: the layouts of a list must differ",
        ),
        ('layout = ["01 length:u8 body checksum", "81"]', "requests.echo.send: with a list of layouts"),
        (
            PLAIN + 'length_counts = "bdy"',
            "frame.length_counts: the layout has no part 'bdy'; did you mean body",
        ),
        (PLAIN + 'length_counts = "checksum"', "frame.length_counts: it must take in the body"),
        (PLAIN + 'checksum_covers = "body..length"', "frame.checksum_covers: body comes after length"),
        (
            PLAIN + 'checksum_covers = "body..checksum"',
            "frame.checksum_covers: a checksum cannot cover itself",
        ),
        (PLAIN + 'resync = "seek"', 'frame.resync: expected "hunt" or "skip"'),
        (PLAIN + 'filler = "aa"', "frame.filler: expected a byte that starts no frame"),
        (PLAIN + "idlegap = 1", "frame.idlegap: no such key; did you mean idle_gap"),
        (PLAIN + ESCAPE, "frame.escape.bytes: they must include the leading byte, aa"),
        (PLAIN + 'escape = { byte = "7d" }', "frame.escape.xor: missing"),
        (PLAIN + 'replies.checksum = "crc-61"', "frame.replies.checksum: 'crc-61' is unknown"),
        (
            PLAIN + 'requests.framing = { kind = "line", blocks = 1 }',
            "frame.requests.framing.blocks: expected",
        ),
        ("requests." + PLAIN, "frame.replies: it has no layout and no framing"),
        (
            'framing = "cobs"\nidle_gap = 1',
            "frame.idle_gap: it needs a layout, in the place of frame.framing",
        ),
        ('framing = "none"', "requests.echo.send: nothing shows where it ends"),
        (
            'framing = "cobs"\nchecksum = { name = "xor-8", text = "decimal" }',
            "frame.checksum.text: only a line",
        ),
    ],
)
def test_a_mistake_is_named_with_its_key(frame, error):
    with pytest.raises(UsageError, match=re.escape(f"app: {error}")):
        described(frame)


def test_what_a_layout_needs_from_the_top_is_named_too():
    with pytest.raises(UsageError, match="app: checksum: missing, though the layout has one"):
        described(PLAIN, top="")
    with pytest.raises(UsageError, match=r"app: frame\.layout: it takes the place of framing"):
        described(PLAIN, top='framing = "cobs"')
    with pytest.raises(UsageError, match=r"app: requests\.echo\.checksum_extra: it needs a \[frame\]"):
        described('framing = "cobs"', messages=MESSAGES + 'checksum_extra = "01"')


@pytest.mark.parametrize(
    ("name", "value"),
    [("sum-8/negated", 0x23), ("sum-8/inverted", 0x22), ("sum-16", 0x01DD), ("fletcher-16/mod-256", 0x15DD)],
)
def test_the_further_sums(name, value):
    assert checksum(name).function(b"123456789") == value


def outcome(protocol, device, name):
    """Of one check by the description `protocol`, on a device that follows the description `device`."""
    link = link_to(device.simulator())
    link.traits = type(link.traits)(**vars(link.traits) | {"protocol": protocol})
    [check] = [check for check in protocol.checks() if check.name == name]
    return CheckRunner(link, Settings(seed=1)).run(check).outcome


@pytest.mark.parametrize("stated", ["hunt", "skip", None])
@pytest.mark.parametrize("true", ["hunt", "skip"])
def test_a_device_is_held_to_the_resync_that_is_stated(stated, true):
    def protocol(resync):
        return described(PLAIN + "idle_gap = 0.05\n" + (f'resync = "{resync}"' if resync else ""))

    expected = "passed" if stated in (None, true) else "failed"
    assert outcome(protocol(stated), protocol(true), "nested-frame") == expected


def test_a_device_that_ignores_the_header_checksum_fails():
    frame = 'layout = "aa type:1 length:u8 header_checksum body checksum"\nidle_gap = 0.05\n'
    protocol, device = described(frame), described(frame)
    assert outcome(protocol, device, "bad-crc") == "passed"

    class Anything(bytes):
        def __ne__(self, other):
            return False

    class Lax:
        size = 2

        def of(self, data, error=0):
            return Anything(2)

    device.framing.layouts[0].header_checksum = Lax()
    assert outcome(protocol, device, "bad-crc") == "failed"


@pytest.mark.parametrize(
    "frame",
    [
        'layout = "aa type:1 length:u8 body checksum"',
        'layout = "7e length:u8 body checksum"\n' + ESCAPE,
        'layout = "aa length:u8 body checksum"\nstuffing = { after = "7f", insert = "00" }',
        'framing = { kind = "line", start = ":", encoding = "hex" }',
    ],
)
def test_the_safety_filter_sees_a_request_that_the_frame_takes_apart(frame):
    protocol = described(frame, messages=MESSAGES + '[requests.erase]\nsend = "7f 7e"\ndestructive = true')
    framing = protocol.framing
    for inner, hazard in (b"\x7f\x7e", Hazard.DESTRUCTIVE), (b"\x01", Hazard.NONE):
        wire = framing.encode(b"\x02abcdef")[:-3] + framing.encode(inner)
        assert protocol.guard.is_hidden_in_wire(wire) == (hazard is Hazard.DESTRUCTIVE)


def test_each_direction_has_its_own_framing():
    protocol = described('requests.checksum = { name = "xor-8", text = "decimal" }', top='framing = "line"')
    assert [protocol.framing_for(each).encode(b"ok") for each in Direction] == [b"ok*4\n", b"ok\n"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["mavlink", "ubx", "msp", "crsf", "dynamixel", "xbee", "xmodem", "hci", "stm32-loader"]
)
def test_no_check_blames_a_sound_device_of_a_real_protocol(cli, name):
    file = DATA / f"{name}.toml"
    done = cli("check", "sim://", "--seed=0", f"--protocol={file if file.exists() else name}")
    assert done.returncode == 0, done.stdout
