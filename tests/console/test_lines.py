"""Console text between the frames of each protocol."""

import re
from collections import deque

import pytest

import testbench
from testbench import DeviceTimeout, UsageError
from testbench.links.base import LinkWrapper
from testbench.protocols.described import loads
from testbench.wire.console.lines import LINES_KEPT, LONGEST_LINE
from tests.described.protocols import FRAMINGS, app

each_protocol = pytest.mark.parametrize("name", ["minrpc", *FRAMINGS])


class Printing(LinkWrapper):
    """A simulated device that also prints. A read gives at most `size` bytes."""

    def __init__(self, name, size=1 << 20):
        super().__init__(
            testbench.open_link("sim://", protocol=app(name) if name in list(FRAMINGS) else name)
        )
        self.size, self.pieces = size, deque()

    def print(self, data):
        self.pieces += (data[at : at + self.size] for at in range(0, len(data), self.size))

    def read(self, timeout):
        if not self.pieces:
            self.print(self.inner.read(timeout))
        return self.pieces.popleft() if self.pieces else b""


@each_protocol
@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_lines_come_once_and_in_order_however_the_bytes_are_split(name, size):
    link = Printing(name, size)
    link.print(b"boot\r\n\r\n\x1b[1;32mready\x1b[0m\r\n")
    with testbench.connect(link) as device:
        assert device.console.lines == ["boot", "ready"]
        link.print("25 °C\n".encode())
        assert device.console.wait_for("°C") == "25 °C"  # with no frame after it
        many = [f"sample {number}" for number in range(40)]  # more than a decoder keeps of noise
        link.print("".join(line + "\n" for line in many).encode())
        device.ping()
        link.print(b"no end yet")
        assert device.console.lines == ["boot", "ready", "25 °C", *many]
        link.print(b", and now\n")
        assert device.console.wait_for("end") == "no end yet, and now"
        device.ping()
        assert len(device.console.lines) == 44


@each_protocol
def test_a_replay_has_the_same_lines(name, tmp_path):
    def session(device, say):
        say(b"".join(b"sample %d\n" % number for number in range(40)))
        device.console.wait_for("sample 39")
        device.ping()
        say(b"done\n")
        device.console.wait_for("done")
        return device.console.lines

    link = Printing(name)
    with testbench.connect(link, record=tmp_path / "c.jsonl") as device:
        live = session(device, link.print)
    with testbench.connect(f"replay:{tmp_path / 'c.jsonl'}") as device:
        assert session(device, lambda text: None) == live
    assert len(live) == 41


@pytest.mark.parametrize("name", [name for name in FRAMINGS if name != "line"])
def test_text_in_a_frame_is_no_line_and_a_frame_is_not_lost_to_a_wait(name):
    link = Printing(name, 1)
    with testbench.connect(link) as device:
        device.echo(seq=1, data=b"\nin a frame\n")
        link.inner.simulator.emit("telemetry", millivolts=3300)
        link.print(link.inner.read(0) + b"after\n")
        assert device.console.wait_for("after") == "after"
        assert device.console.lines == ["after"]
        assert device.wait_for("telemetry").millivolts == 3300


@each_protocol
def test_a_stray_byte_at_boot_costs_one_line_at_most(name):
    link = Printing(name)
    link.print(b"\xf8ROM\nsecond stage\nready\n")
    assert testbench.Console(link).wait_for("ready") == "ready"
    link.print(b"\xf8ROM\nsecond stage\nready\n")
    with testbench.connect(link) as device:
        assert device.console.lines[-2:] == ["second stage", "ready"]


def test_each_wait_goes_on_from_the_last_ones_line():
    link = Printing("minrpc")
    console = testbench.Console(link)
    assert console.lines == []
    link.print(b"t=1\nt=2 (a.b)\nt=3\n$ ")
    assert console.wait_for("(a.b)") == "t=2 (a.b)"
    assert console.wait_for(re.compile(r"t=\d")) == "t=3"
    with pytest.raises(DeviceTimeout) as raised:
        console.wait_for("t=1", timeout=2)
    assert str(raised.value).splitlines()[:3] == [
        'no new console line with "t=1" in 2 s',
        '  outside any frame: "$ "',
        "  device log: t=1",
    ]
    link.print(b"old\n")
    console.clear()
    link.print(b"old again\n")
    assert console.wait_for("old") == "old again"
    assert console.lines == ["old again"]
    with pytest.raises(UsageError, match="cannot wait"):
        console.wait_for("x", timeout=float("nan"))


def test_a_reset_prints_the_banner_again_and_closing_keeps_it():
    with testbench.connect(r"sim://?boot_noise=ROM v1\n") as device:
        device.console.wait_for("ROM")
        device.reset()
        device.console.wait_for("ROM")
    assert device.console.lines == ["ROM v1", "ROM v1"]


def test_a_flood_keeps_the_latest_lines_and_breaks_an_endless_one():
    link = Printing("minrpc", 4096)
    console = testbench.Console(link)
    link.print(b"x\n" * LINES_KEPT + b"y" * (LONGEST_LINE + 3) + b"\nend\n")
    console.wait_for("end")
    lines = console.lines
    assert (len(lines), lines[-3:]) == (LINES_KEPT, ["y" * LONGEST_LINE, "yyy", "end"])


def test_an_event_that_is_text_is_no_line_even_while_half_its_terminator_has_come():
    description = r"""
        version = 1
        framing = { kind = "line", terminator = "\r\n" }
        max_payload = 64
        requests.ping = { send = "41 54", reply = "4f 4b" }
        events.ring = { reply = "52 49 4e 47" }
    """
    link = Printing(loads(description, "modem"), 1)
    link.print(b"RING\r\nready\r\n")
    console = testbench.Console(link)
    console.wait_for("ready")
    assert console.lines == ["ready"]
