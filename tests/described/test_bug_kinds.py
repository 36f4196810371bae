"""Kinds of bug that protocol libraries have had. Each check fails the broken device, and passes a sound one.

Those of counts and computed fields are in test_field_jobs.py, and those of a bus and of COBS in broken.py.
"""

import pytest

from testbench.checks.runner import CheckRunner, Outcome, Settings
from testbench.protocols.base.simulator import MessageSimulator
from testbench.protocols.described import loads
from tests.described.motor import MOTOR, build
from tests.described.protocols import DATA, link_to

SCPI = """
version = 2
extends = "scpi"
requests.echo = { send = "'ECHO? ' data:block", reply = "data:block" }
"""
PACKETS = """
version = 2
checksum = "crc-16/arc"
max_payload = 200
frame = {{ layout = "{}", length_counts = "body", idle_gap = 0.05 }}
requests.ping = {{ send = "12 01", reply = "12 81" }}
requests.echo = {{ send = "12 02 data:bytes", reply = "12 82 data:bytes" }}
"""


class EndsALineInABlock(MessageSimulator):
    def serve(self, payload):
        return [] if b"\n" in payload else super().serve(payload)


class TrustsTheLength(MessageSimulator):
    """It stores a frame of any length. What lies after its buffer is what keeps it running."""

    def __init__(self, protocol):
        super().__init__(protocol, rx_buffer=1 << 16)

    def reset(self):
        super().reset()
        self.is_hung = False

    def serve(self, payload):
        self.is_hung |= len(payload) > self.protocol.max_payload
        return [] if self.is_hung else super().serve(payload)


class DropsAFullPayload(MessageSimulator):
    def __init__(self, protocol):
        super().__init__(protocol, rx_buffer=protocol.max_payload - 1)


@pytest.mark.parametrize(
    ("broken", "text", "name"),
    [
        (EndsALineInABlock, SCPI, "field-edges"),
        (TrustsTheLength, PACKETS.format("aa head:2 length:varint body checksum 55"), "over-limit"),
        (
            DropsAFullPayload,
            PACKETS.format("01 id:1 length:u16 type:1 header_checksum body checksum"),
            "at-limit",
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_bug_is_found_and_a_sound_device_passes(broken, text, name):
    protocol = loads(text, "device")
    check = next(check for check in protocol.checks() if check.name == name)
    results = [
        CheckRunner(link_to(each(protocol)), Settings(seed=1)).run(check)
        for each in (broken, MessageSimulator)
    ]
    assert [result.outcome for result in results] == [Outcome.FAILED, Outcome.PASSED]


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "status"), [([], 1), (["-DCHECKED"], 0)])
def test_a_long_fraction_overflows_a_device_that_only_listens(cli, tmp_path, flags, status):
    traps = "-fsanitize=signed-integer-overflow", "-fsanitize-trap=signed-integer-overflow"
    elf = build(tmp_path / "digits.elf", MOTOR / "motor.ld", *traps, *flags, DATA / "digits.c")
    done = cli("check", elf, "--protocol", "nmea", "--only", "out-of-range")
    assert (done.returncode, "in with_digit" in done.stdout) == (status, bool(status)), (
        done.stdout + done.stderr
    )
