"""Descriptions that the tests share."""

import re
from dataclasses import replace
from pathlib import Path

from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.described import loads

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


def link_to(simulator):
    link = SimulatorLink(simulator)
    link.traits = replace(link.traits, protocol=simulator.protocol)
    return link
