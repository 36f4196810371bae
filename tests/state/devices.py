"""A small description with every key of state, and simulated devices that break it."""

from testbench import Message
from testbench.checks.runner import CheckRunner, Settings
from testbench.protocols.described import loads
from tests.described.protocols import link_to

TEXT = """
version = 2
framing = "cobs"
checksum = "crc-16/xmodem"
max_payload = 32
setup = ["login pin=0x1234"]

[requests.ping]
send = "01"
reply = "81"

[requests.login]
send = "02 pin:u16"
reply = "82"

[requests.open]
send = "10"
reply = "90 handle:u8"

[requests.read]
send = "11 handle:u8 size:u8"
reply = "91"
uses = { handle = "open.handle" }

[requests.begin]
send = "20 size:u8"
reply = "a0"

[requests.write]
send = "21 data:bytes"
reply = "a1"
after = "begin size=9"

[requests.set]
send = "30 motor:u8[0..3] rpm:u16[0..3000] ramp:u8[0..9]"
reply = "b0"

[requests.get]
send = "31 motor:u8[0..3]"
reply = "b1 rpm:u16 ramp:u8"
reads_back = "set"

[requests.save]
send = "32"
reply = "b2"
saves = "set"

[errors.refused]
reply = "ee"
"""
REFUSED = Message("error", "refused")


def protocol(*changes):
    """TEXT with each pair of an old and a new text replaced."""
    text = TEXT
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return loads(text, "app")


class Device:
    """Sound firmware with a login and a handle, written without the model of a session.

    Attributes:
        served: Each request that has arrived in a sound frame.
    """

    def __init__(self, described=None):
        self.protocol, self.served = described or protocol(), []
        self.simulator = self.protocol.simulator()
        self.simulator.serve = self.serve
        reset = self.simulator.reset
        self.simulator.reset = lambda: (reset(), self.reset())
        self.reset()

    def link(self):
        return link_to(self.simulator)

    def reset(self):
        self.is_logged_in, self.handle, self.size, self.motors = False, None, 0, {}

    def serve(self, payload):
        request = self.protocol.read(payload, "h2d")
        if request is None:
            return [REFUSED]
        self.served.append(request)
        if not self.is_logged_in and request.name not in ("ping", "login"):
            return self.when_locked()
        fields = getattr(self, request.name, lambda **_: {})(**request.fields)
        return [REFUSED if fields is None else self.protocol.reply(request, **fields)]

    def when_locked(self):
        return [REFUSED]

    def login(self, pin):
        self.is_logged_in = pin == 0x1234
        return {} if self.is_logged_in else None

    def open(self):
        self.handle = 0x5A
        return {"handle": self.handle}

    def read(self, handle, size):
        return {} if handle == self.handle else None

    def begin(self, size):
        self.size = size
        return {}

    def write(self, data):
        return {} if self.size else None

    def set(self, motor, rpm, ramp):
        if motor > 3 or rpm > 3000 or ramp > 9:
            return None
        self.motors[motor] = {"rpm": rpm, "ramp": ramp}
        return {}

    def get(self, motor):
        return self.motors.get(motor, {}) if motor <= 3 else None


class SilentWhenLocked(Device):
    def when_locked(self):
        return []


class Clamps(Device):
    """It takes values out of range, which the description does not forbid."""

    def set(self, motor, rpm, ramp):
        return super().set(min(motor, 3), min(rpm, 3000), min(ramp, 9))


class Narrows(Device):
    def set(self, motor, rpm, ramp):
        return super().set(motor, rpm if rpm > 3000 else rpm & 0xFF, ramp)


class SharesASlot(Device):
    def set(self, motor, rpm, ramp):
        if motor == 3:
            super().set(0, rpm, ramp)
        return super().set(motor, rpm, ramp)


class SetsBeforeItRefuses(Device):
    def set(self, motor, rpm, ramp):
        super().set(motor, rpm, self.motors.get(motor, {}).get("ramp", 0))
        return super().set(motor, rpm, ramp)


class HangsOnAnEarlyWrite(Device):
    def write(self, data):
        self.is_hung = not self.size
        return super().write(data)

    def reset(self):
        super().reset()
        self.is_hung = False

    def serve(self, payload):
        messages = [] if self.is_hung else super().serve(payload)
        return [] if self.is_hung else messages


def results(link, *names, **settings):
    runner = CheckRunner(link, Settings(**{"seed": 1, **settings}))
    checks = [check for check in link.traits.protocol.checks() if check.name in names or not names]
    return {check.name: runner.run(check) for check in checks}
