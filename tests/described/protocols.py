"""Descriptions that the tests share."""

import re
from dataclasses import replace
from pathlib import Path

from testbench import WireLog
from testbench.checks.runner import CheckRunner, Settings
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.described import loads
from testbench.trace.capture import Chunk
from testbench.trace.playback import play
from testbench.wire.frames import Direction

DATA = Path(__file__).parents[1] / "data" / "protocols"
APP = DATA / "app.toml"

FRAMINGS = {
    "cobs": '"cobs"',
    "slip": '"slip"',
    "hdlc": '"hdlc"',
    "length-prefix": '{ kind = "length-prefix", start = "aa 55", length_size = 2, idle_gap = 0.05 }',
    "line": '"line"',
    "modbus-rtu": '"modbus-rtu"',
}


def app_text(framing="cobs", more="", **keys):
    """app.toml with other top-level keys. None takes a key out."""
    text = APP.read_text("utf-8")
    keys = {"framing": FRAMINGS.get(framing, framing)} | keys
    if framing == "modbus-rtu":
        keys["checksum"] = None
    for key, value in keys.items():
        text = re.sub(rf"(?m)^{key} = .*\n", "", text)
        text = text if value is None else f"{key} = {value}\n{text}"
    return text + more


def app(framing="cobs", more="", **keys):
    return loads(app_text(framing, more, **keys), "app")


def described(messages, top='framing = "cobs"\nchecksum = "crc-16/xmodem"\nmax_payload = 64'):
    """A description with a ping and these messages."""
    return loads(f'version = 1\n{top}\n[requests.ping]\nsend = "01"\nreply = "81"\n{messages}', "app")


def version_2(text):
    """A description with COBS frames, and then these keys and tables."""
    return loads(
        f'version = 2\nframing = "cobs"\nchecksum = "crc-16/xmodem"\nmax_payload = 64\n{text}', "app"
    )


def heard(protocol, *steps):
    """The log of these payloads. One that starts with `>` is the host's, and one with `<` the device's."""
    log, chunks = WireLog(), []
    for step in steps:
        direction = Direction.TO_DEVICE if step[0] == ">" else Direction.TO_HOST
        payload = step[2:-1].encode() if step[1] == "'" else bytes.fromhex(step[1:])
        chunks.append(Chunk(direction, protocol.framing_for(direction).encode(payload), len(chunks)))
    play(chunks, log, protocol=protocol)
    return log


def outcomes(link, *names, **settings):
    """What became of these checks, or of all that are not generated."""
    runner, checks = CheckRunner(link, Settings(seed=1, **settings)), link.traits.protocol.checks()
    chosen = [check for check in checks if (check.name in names if names else not check.generated)]
    return {check.name: runner.run(check) for check in chosen}


def link_to(simulator):
    link = SimulatorLink(simulator)
    link.traits = replace(link.traits, protocol=simulator.protocol)
    return link
