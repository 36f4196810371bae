"""Faults strike after a job has judged its bytes, so those are judged again as they reach the port."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

import testbench
from testbench.checks.runner import CheckRunner, Settings
from testbench.errors import DeviceError
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.findings import Finding
from testbench.fuzz.replay import replay
from testbench.links.base import LinkWrapper
from testbench.links.wrappers.faults import FaultyLink
from testbench.links.wrappers.pacing import PacedLink
from testbench.protocols.smp.allowed import packets_in
from testbench.protocols.smp.messages import HEADER_SIZE, Header
from testbench.wire.frames import Dropped, Frame
from tests.described.protocols import FRAMINGS, described, link_to

# Each of these types is one flipped bit from the ping's or the echo's.
MESSAGES = (
    '[requests.echo]\nsend = "02 data:bytes"\nreply = "82 data:bytes"\n'
    + "".join(f'[requests.erase{n}]\nsend = "{n:02x}"\ndestructive = true\n' for n in (3, 5, 6, 9))
    + '[errors.refused]\nreply = "ee"'
)


class Port(LinkWrapper):
    """Stands for a board's port, and keeps the bytes between the silences that reach it."""

    def __init__(self, inner):
        super().__init__(inner)
        self.traits = replace(inner.traits, disposable=False)
        self.runs = [b""]

    def write(self, data, timeout):
        taken = super().write(data, timeout)
        self.runs[-1] += data[:taken]
        return taken

    def pause(self, seconds):
        if 0 < self.traits.protocol.framing.idle_gap <= seconds:
            self.runs.append(b"")
        super().pause(seconds)

    def payloads(self):
        """What a receiver would run that ignores the checksum."""
        receiver = self.traits.protocol.framing.decoder(4096)
        events = [event for run in self.runs for event in receiver.feed(run) + receiver.idle()]
        return [event.payload for event in events if isinstance(event, Frame | Dropped)]


def check(link, unsafe):
    for each in link.traits.protocol.checks():
        if each.name in ("ping", "each-request", "field-edges", "split-frame"):
            CheckRunner(link, Settings(unsafe=unsafe)).run(each)


def fuzz(link, unsafe):
    runner = CaseRunner(link, 1, unsafe)
    generator = runner.grammar.generator(random.Random(0), [])
    for _ in range(10):
        runner.play(generator.case())


def replay_pings(link, unsafe):
    replay(Finding((Action(b"\1"),) * 20, protocol=link.traits.protocol), link, unsafe=unsafe)


def soak(link, unsafe):
    device = testbench.connect(link)
    workload = device.protocol.workload(device, 4, None)
    for turn in range(10):
        with suppress(DeviceError):
            workload.request()()
            workload.round_trip(random.Random(turn), lambda: None)


def heard(protocol, job, faults, unsafe=True, paced=False):
    """The payloads that reach a board in a few runs of a job, and how many faults have struck."""
    payloads, strikes = [], 0
    for seed in range(6):
        port = Port(link_to(protocol.simulator()))
        link = FaultyLink(port, faults, seed)
        with suppress(DeviceError):
            job(PacedLink(link, 1, gap=0) if paced else link, unsafe)
        payloads += port.payloads()
        strikes += len(link.struck)
    return payloads, strikes


@pytest.mark.parametrize("job", [check, fuzz, replay_pings, soak])
@pytest.mark.parametrize("framing", ["slip", "length-prefix"])
def test_no_fault_makes_a_destructive_request(framing, job):
    protocol = described(MESSAGES, f"framing = {FRAMINGS[framing]}\nmax_payload = 64")
    payloads, strikes = heard(protocol, job, "h2d:flip:0.1,h2d:drop:0.02", paced=job is check)
    assert strikes > 5
    assert not {payload[:1] for payload in payloads} & {b"\3", b"\5", b"\6", b"\x09"}


def test_a_fault_makes_an_unlisted_request_only_with_unsafe():
    protocol = described(MESSAGES, 'framing = "slip"\nmax_payload = 64')
    careful, _ = heard(protocol, check, "h2d:flip:0.1", unsafe=False)
    unsafe, _ = heard(protocol, check, "h2d:flip:0.1", unsafe=True)
    assert {payload[0] for payload in careful} == {1, 2} < {payload[0] for payload in unsafe}


def test_a_lost_delimiter_does_not_join_two_requests_into_a_destructive_one():
    protocol = described(
        '[requests.blink]\nsend = "02"\n[requests.erase]\nsend = "02 02"\ndestructive = true',
        'framing = "slip"\nmax_payload = 64',
    )
    port = Port(link_to(protocol.simulator()))
    link = FaultyLink(port, "h2d:drop@4")  # after a delimiter, the ping's two bytes and the first blink
    with testbench.connect(link) as device:
        device.blink()
        device.blink()
    assert (len(link.struck), port.payloads()) == (1, [b"\1", b"\2", b"\2"])


@pytest.mark.parametrize("name", ["smp", "smp-raw"])
def test_no_fault_changes_an_smp_command(name):
    for seed in range(8):
        port = Port(testbench.open_link(protocol=name))
        with suppress(DeviceError):
            device = testbench.connect(FaultyLink(port, "h2d:flip:0.03", seed))
            for _ in range(20):
                with suppress(DeviceError):
                    device.ping()
        if name == "smp":
            messages = [packet[2:] for is_start, packet in packets_in(port.runs[0]) if is_start]
        else:
            messages = port.payloads()
        headers = [Header.read(message) for message in messages if len(message) >= HEADER_SIZE]
        assert headers
        assert not [each for each in headers if port.traits.protocol.requests[each.name].destructive]


@pytest.mark.parametrize("faults", ["flip:0.2,drop:0.1", "repeat:0.2,insert:0.2,split:0.3", "cut@9"])
def test_what_is_foreseen_is_what_arrives(faults):
    port = Port(testbench.open_link(protocol="smp"))
    link = FaultyLink(FaultyLink(port, faults, 1), faults, 2)
    data = bytes(range(65, 120))
    foreseen = link.foresee(data)
    link.send(data, 1)
    link.spare(len(data))
    link.send(data, 1)
    assert foreseen != data
    assert port.runs == [foreseen + data]


@pytest.mark.parametrize(
    "command",
    [("call", "sim://", "echo", "1"), ("check", "--only", "noise"), ("replay", "FINDING", "--quiet")],
)
def test_a_command_says_which_faults_never_struck(cli, command, tmp_path):
    finding = Finding((Action(),)).write(tmp_path)
    words = [finding if word == "FINDING" else word for word in command]
    done = cli(*words, "--faults", "d2h:drop@99999,split@3")
    assert done.returncode == 0
    assert "the fault d2h:drop@99999 never struck: the host sent " in done.stderr
    assert "split" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ("serve", "--stdio"),
        ("fuzz", "--cases", "3"),
        ("soak", "sim://", "--epochs", "1", "--seconds", "0.01"),
    ],
)
def test_so_does_a_server_and_a_worker(cli_process, command, tmp_path):
    done = cli_process(*command, "--faults", "d2h:drop@999999999", input="", cwd=tmp_path, errors="replace")
    assert (done.returncode, done.stderr.count("the fault d2h:drop@999999999 never struck")) == (0, 1)


def test_a_fault_that_was_held_back_is_told(caplog):
    protocol = described(MESSAGES, 'framing = "slip"\nmax_payload = 64')
    with testbench.connect(FaultyLink(Port(link_to(protocol.simulator())), "h2d:flip:1")) as device:
        device.ping()
    assert "the fault h2d:flip:1.0 was held back" in caplog.text
