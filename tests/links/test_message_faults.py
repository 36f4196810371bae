"""Faults that name a message."""

from dataclasses import replace
from pathlib import Path

import pytest

import testbench
from testbench import DeviceError, FaultyLink, UsageError
from testbench.links.base import LinkWrapper
from testbench.links.wrappers.faults import parse_faults
from testbench.wire.frames import Direction, Dropped, Frame

MOTOR = Path(__file__).parents[2] / "examples" / "motor" / "motor.toml"
NAMES = {
    MOTOR: "get_speed",
    "modbus": "write_register",
    "smp": "echo",
    "smp-raw": "echo",
    "minrpc": "DevAllocDataWithScope",
}


class Tap(LinkWrapper):
    def __init__(self, inner):
        super().__init__(inner)
        self.sent = self.received = b""

    def write(self, data, timeout):
        self.sent += data
        return self.inner.write(data, timeout)

    def read(self, timeout):
        data = self.inner.read(timeout)
        self.received += data
        return data


def simulated(protocol, disposable=True):
    link = testbench.open_link("sim://", protocol=protocol)
    link.traits = replace(link.traits, disposable=disposable)
    return Tap(link)


def frame(link, name, **values):
    protocol = link.traits.protocol
    return protocol.framing.encode(protocol.encode(protocol.request(name, **values)))


def read_all(link, timeout=0.5):
    return b"".join(iter(lambda: link.read(timeout), b""))


def exchange(protocol):
    """The bytes of a session's start, and of a request and its reply."""
    tap = simulated(protocol)
    device = testbench.connect(tap)
    opening, tap.sent, tap.received = tap.sent, b"", b""
    if protocol == "minrpc":
        kept = device.empty(4)
        return opening, tap.sent, tap.received, kept
    name = NAMES[protocol]
    tap.send(frame(tap, name), 1)
    return opening, tap.sent, read_all(tap), None


@pytest.mark.slow
@pytest.mark.parametrize("piece", [1, 4096])
@pytest.mark.parametrize("kind", ["lose", "delay", "repeat", "damage"])
@pytest.mark.parametrize("direction", Direction)
@pytest.mark.parametrize("protocol", NAMES, ids=lambda each: Path(each).stem)
def test_each_kind_strikes_the_named_message(protocol, direction, kind, piece):
    opening, request, reply, _ = exchange(protocol)
    tap = simulated(protocol)
    link = FaultyLink(tap, f"{direction}:{kind}@{NAMES[protocol]}" + ("+0.01" if kind == "delay" else ""))
    link.send(opening, 1)
    read_all(link)
    tap.sent = b""
    for start in range(0, len(request), piece):
        link.send(request[start : start + piece], 1)
    received = read_all(link)
    meant, came = (request, tap.sent) if direction is Direction.TO_DEVICE else (reply, received)
    if kind == "damage":
        decoder = link.traits.protocol.decoder(direction, 4096)
        found = decoder.feed(came) + decoder.flush()
        assert came != meant
        assert any(isinstance(each, Frame if protocol == "smp-raw" else Dropped) for each in found)
    else:
        assert came == meant * {"lose": 0, "delay": 1, "repeat": 2}[kind]
    if (direction, kind) == ("h2d", "repeat"):
        assert len(received) > 1.5 * len(reply)  # the device has seen two frames, and not one long one
    assert link.missed() == []


@pytest.mark.parametrize(("nth", "answered"), [("", "011"), ("#2", "101"), ("#*", "000")])
def test_the_nth_is_counted_by_name(nth, answered):
    with FaultyLink(simulated(MOTOR), f"d2h:lose@GET_SPEED{nth}") as link:
        for expected in answered:
            link.send(frame(link, "ping"), 1)
            assert read_all(link)
            link.send(frame(link, "get_speed"), 1)
            assert bool(read_all(link)) == (expected == "1")


def test_an_error_is_a_reply_too_and_requests_may_overlap():
    with FaultyLink(tap := simulated(MOTOR), "d2h:lose@set_speed") as link:
        refused = link.traits.protocol.framing.encode(bytes.fromhex("0301ffff"))
        link.send(frame(link, "ping") + refused + frame(link, "ping"), 1)
        received = read_all(link)
    first, error, last, _ = tap.received.split(b"\0")
    assert b"\xee" in error
    assert received == first + b"\0" + last + b"\0"


def test_nothing_overtakes_a_delayed_reply_and_a_reset_forgets_it():
    with FaultyLink(simulated(MOTOR), "d2h:delay@get_speed+1000") as link:
        link.send(frame(link, "get_speed") + frame(link, "ping"), 1)
        assert link.read(0.01) == b""
        link.reset()
        link.send(frame(link, "ping"), 1)
        assert b"\x81" in read_all(link)


def test_bytes_that_are_no_frame_pass_unchanged():
    tap = Tap(testbench.open_link(r"sim://?boot_noise=login: ", protocol=MOTOR))
    link = FaultyLink(tap, "h2d:lose@echo")
    link.send(b"\x05half", 1)
    assert read_all(link) == b"login: "
    assert tap.sent == b"\x05half"


@pytest.mark.parametrize(
    "word",
    ["lose@ping", "d2h:flip@ping", "d2h:lose@ping#0", "d2h:lose@ping+1", "d2h:delay@ping+", "d2h:lose@3"],
)
def test_a_wrong_fault_is_refused(word):
    with pytest.raises(UsageError, match=r"not a fault|only a delay"):
        parse_faults(word)


def test_a_fault_reads_back_as_it_is_written():
    text = "h2d:delay@CopyToRemote#3+0.5,d2h:repeat@image-upload#*,d2h:repeat@12"
    assert ",".join(map(str, parse_faults(text))) == text


def test_an_unknown_name_lists_the_names(cli):
    done = cli("serve", "sim://", "--protocol", MOTOR, "--faults", "d2h:lose@spin", "--tcp", 0)
    assert done.returncode == 2
    assert "no request 'spin'; it has ping, echo, set_speed, get_speed, factory_reset" in done.stderr


@pytest.mark.parametrize("command", [("call", "sim://", "ping"), ("check", "sim://", "--only", "ping")])
def test_a_fault_that_never_struck_is_no_pass(cli, command):
    done = cli(*command, "--protocol", MOTOR, "--faults", "d2h:lose@set_speed")
    assert done.returncode == 2
    assert "d2h:lose@set_speed#1 never struck: the host sent set_speed 0 times" in done.stderr


def test_it_does_not_hide_why_a_run_has_ended():
    faults = "d2h:lose@get_speed,d2h:lose@echo"
    with pytest.raises(DeviceError), testbench.connect("sim://", protocol=MOTOR, faults=faults) as device:
        device.get_speed(motor=0)


@pytest.mark.parametrize("kind", ["repeat", "damage"])
def test_real_hardware_gets_no_request_that_was_not_sent(kind):
    link = FaultyLink(tap := simulated(MOTOR, disposable=False), f"h2d:{kind}@factory_reset")
    link.send(request := frame(link, "factory_reset"), 1)
    assert tap.sent == request
    with pytest.raises(UsageError, match="held back"):
        link.close()


def test_damage_that_would_make_a_destructive_request_is_held_back(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        'version = 1\nframing = "cobs"\nchecksum = "none"\nmax_payload = 8\n'
        '[requests.ping]\nsend = "01"\nreply = "81"\n[requests.look]\nsend = "10"\nreply = "90"\n'
        '[requests.erase]\nsend = "11"\nreply = "91"\ndestructive = true\n'
    )
    link = FaultyLink(tap := simulated(path), "h2d:damage@look")
    assert link.foresee(frame(link, "look")) == frame(link, "erase")
    device = testbench.connect(link)
    device.look()
    assert frame(link, "erase") not in tap.sent
    with pytest.raises(UsageError, match="held back"):
        device.close()


def test_nor_do_the_reports_of_a_check_say_that_it_passed(cli, tmp_path):
    reports = "--json", tmp_path / "r.json", "--junit", tmp_path / "r.xml"
    cli("check", "sim://", "--only", "ping", "--protocol", MOTOR, "--faults", "d2h:lose@set_speed", *reports)
    assert '"passed": false' in (tmp_path / "r.json").read_text("utf-8")
    assert 'errors="1"' in (tmp_path / "r.xml").read_text("utf-8")
