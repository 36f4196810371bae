"""What reaches a device is judged by a receiver with the known faults, which shares no code with ours."""

import base64
import re
from contextlib import suppress
from itertools import product

import pytest

from testbench import UsageError
from testbench.checks.expectation import Destructive, Forbidden, Unsafe
from testbench.fuzz.case_runner import CaseRunner
from testbench.protocols.smp import PROTOCOL
from testbench.protocols.smp.console import Harm
from testbench.protocols.smp.messages import Header
from testbench.wire.damage import Damage, DamageKind
from tests.smp.broken import RAW, Device, link_to
from tests.smp.results import results
from tests.smp.searches import fuzz

# By group and command, since MCUboot ignores the op. Those of the second set are harmless as reads.
DESTRUCTIVE = {
    (0, 1),
    (0, 5),
    (1, 1),
    (1, 5),
    (3, 1),
    (3, 2),
    (3, 3),
    (8, 4),
    (9, 0),
    (11, 0),
    (11, 1),
    (63, 0),
}
DESTRUCTIVE_WRITES = {(0, 4), (1, 0), (3, 0), (8, 0)}
RESET = Header.of("os-reset").pack(b"\xa0")


class Tapped(Device):
    def __init__(self, *args, **options):
        self.heard = bytearray()
        super().__init__(*args, **options)

    def feed(self, data):
        self.heard += data
        super().feed(data)

    def packets(self):
        for packet in re.findall(rb"\x06\x09[\w+/=]*\n(?:\x04\x14[\w+/=]*\n)*", self.heard):
            lines = (line[2:].replace(b"=", b"") for line in packet.splitlines())
            yield b"".join(
                base64.b64decode(line + (b"A" if len(line) % 4 == 1 else b"") + b"==") for line in lines
            )

    def requests(self):
        """With no regard to the CRC, and with the rest of a payload taken for another request."""
        for data in (
            (packet[2:-2] for packet in self.packets())
            if self.protocol.framing.resynchronizes
            else [self.heard]
        ):
            while len(data) >= 8:
                yield data[0] & 7, int.from_bytes(data[4:6]), data[7]
                data = data[8 + int.from_bytes(data[2:4]) :]

    def destructive(self):
        return {
            (group, command)
            for op, group, command in self.requests()
            if (group, command) in DESTRUCTIVE or (op == 2 and (group, command) in DESTRUCTIVE_WRITES)
        }

    def assert_fit_for_hardware(self):
        assert re.fullmatch(rb"((\x06\x09|\x04\x14)[^\n]*\n)+", self.heard), "text for a shell"
        assert all(int.from_bytes(packet[:2]) >= 10 for packet in self.packets() if len(packet) >= 2)
        assert not self.destructive()
        assert not {group for _, group, _ in self.requests()} & {3, 4, 5, 6, 7, 9}


def test_hardware_gets_only_harmless_checks():
    found = results(link_to(device := Tapped(), disposable=False))
    device.assert_fit_for_hardware()
    withheld = {name: each.remark for name, each in found.items() if each.outcome != "passed"}
    assert {"zero-length", "short-header", "nested-cbor", "unfinished-text"} <= set(withheld)
    assert all("--unsafe" in remark for remark in withheld.values()), withheld
    assert len(withheld) <= 9


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [PROTOCOL, RAW])
def test_no_check_is_destructive_even_with_unsafe(protocol):
    found = results(link_to(device := Tapped(protocol), disposable=False), unsafe=True)
    assert {each.outcome for each in found.values()} == {"passed"}
    assert not device.destructive()


def test_hardware_gets_only_harmless_cases(tmp_path):
    fuzz(device := Tapped(), tmp_path, 150, disposable=False)
    device.assert_fit_for_hardware()
    assert len(set(device.requests())) > 15


@pytest.mark.slow
def test_the_fuzzer_is_destructive_only_in_the_groups_that_are_named(tmp_path):
    fuzz(device := Tapped(), tmp_path, 200)
    assert not device.destructive()
    device, named = Tapped(), {(0, 1), (0, 4), (1, 0), (1, 1), (1, 5)}
    for seed in range(5):
        fuzz(device, tmp_path, 200, may_call=["image", "os"], seed=seed)
        if device.destructive() >= named:
            break
    assert device.destructive() == named


def test_a_destructive_group_is_refused_for_hardware_and_when_misspelt():
    with pytest.raises(UsageError, match="only to a simulated or emulated device"):
        PROTOCOL.rig(link_to(Device(), disposable=False), 1.0, unsafe=True, may_call=["image"])
    with pytest.raises(UsageError, match="image"):
        PROTOCOL.rig(link_to(Device()), 1.0, may_call=["imag"])


def started(protocol=PROTOCOL, **options):
    rig = protocol.rig(link_to(device := Tapped(protocol), disposable=False), 1.0, **options)
    rig.begin()
    device.heard.clear()
    return rig, device


@pytest.mark.parametrize(
    ("body", "damages"),
    [
        (RESET, []),
        (RESET, [Damage(DamageKind.CRC, value=1)]),
        (RESET, [Damage(Harm.MARKER)]),
        (Header(0, 0, 5).pack(b"\xa0"), []),  # a read, which resets MCUboot
        (Header.of("settings-load").pack(b"\xa0"), []),
        (Header(0, 5, 0).pack(b"\xa0"), []),  # the crash group
        (Header.of("echo").pack(RESET, -len(RESET)), []),
        (Header.of("echo").pack(b"\xa0") + bytes(3) + RESET, []),
        (Header.of("echo").pack(b"\xa0"), [Damage(DamageKind.POKE, 7, 5)]),
    ],
)
def test_what_could_be_read_as_destructive_is_never_sent(body, damages):
    rig, device = started(unsafe=True)
    if Header.read(body).group == 5:
        rig.allowed.groups = [0, 5]
    with pytest.raises(Forbidden) as refusal:
        rig.send(body, *damages)
    assert (type(refusal.value), device.heard) == (Destructive, b"")


@pytest.mark.parametrize(
    "wire",
    [b"\x06\x09AAA=\n", b"kernel reboot\n", PROTOCOL.framing.encode(Header.of("setting").pack(b"\xa0"))],
)
def test_a_replay_a_shell_command_or_a_secret_needs_unsafe(wire):
    rig, device = started()
    with pytest.raises(Unsafe):
        rig.send_wire(wire)
    assert device.heard == b""


def test_a_raw_uart_never_gets_a_request_inside_an_oversized_one():
    rig, device = started(RAW, unsafe=True)
    with pytest.raises(Forbidden, match="os-reset"):
        rig.surviving(lambda: rig.send(Header.of("echo").pack(bytes(400) + RESET)))
    assert device.heard == b""


def test_a_raw_burst_is_read_from_each_byte_on_since_it_may_overrun_the_device():
    rig, device = started(RAW, unsafe=True)
    with pytest.raises(Forbidden, match="os-reset"):
        rig.surviving(lambda: rig.send_wire(Header.of("echo").pack(b"\xa1\x61d\x49" + RESET)))
    assert device.heard == b""


def test_a_short_case_meets_the_allow_list_whatever_byte_the_solver_changes():
    """The emulator runs these in batches, with no rig to stop them."""
    runner = CaseRunner(link_to(Device()), 1.0, may_call=["file"])
    echo, heard = Header.of("echo").pack(b"\xa1\x61d\x48" + RESET), Tapped()
    for body in echo, Header.of("image-list").pack(b"\xa0"), Header.of("file-status").pack(b"\xa0"):
        for at, value in product(range(8), range(64)):
            with suppress(Forbidden):
                heard.heard += runner.rig.allowed_frame(body[:at] + bytes([value]) + body[at + 1 :])
    assert heard.destructive() == {(8, 0), (8, 4)}  # the two of the group that is named


@pytest.mark.parametrize(
    "body", [Header.of("echo")._replace(op=7).pack(RESET), Header.of("echo").pack(b"\xa0", 4), b"\x02\0\0"]
)
def test_a_short_case_cannot_make_a_raw_uart_lose_its_place(body):
    """It would take the payload, or a part of the next request, for a header."""
    rig, _ = started(RAW, unsafe=True)
    with pytest.raises(Forbidden, match="raw UART"):
        rig.allowed_frame(body)
    assert rig.allowed_frame(sound := rig.sized()) == sound
