"""Each mistake in the keys of state is named with its key."""

import pytest

from testbench import UsageError
from tests.state.devices import protocol

SETUP, AFTER, USES = '"login pin=0x1234"', '"begin size=9"', '{ handle = "open.handle" }'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SETUP, '"logon pin=1"', "setup: there is no request 'logon'; did you mean login"),
        (SETUP, '"login code=1"', "setup: 'code=1' is not a field's value; login takes pin=VALUE"),
        (SETUP, '"login pin=70000"', "setup: "),
        (SETUP, '"login pin=\'1"', "setup: a quote is not closed"),
        (SETUP, "3", "setup: .*a request in quotes"),
        (SETUP, '""', "setup: .*a request in quotes"),
        (SETUP, '"set rpm=3001"', "setup: .* has a value for rpm that set does not allow"),
        (SETUP, '"write"', "setup: write needs begin, so list that before it"),
        ('reply = "82"', 'reply = "82"\ndestructive = true', "setup: login is destructive"),
        (AFTER, '"start"', "requests.write.after: there is no request 'start'"),
        (AFTER, '"write"', "requests.write.after: none can come first in write -> write"),
        ('reply = "a0"', 'reply = "a0"\nafter = "write"', "after: none can come first"),
        ('reply = "81"', 'reply = "81"\nafter = "login"', "requests.ping.after: the ping must be"),
        (USES, '"open.handle"', "requests.read.uses: .*a table"),
        (USES, '{ file = "open.handle" }', "requests.read.uses.file: read has no such field"),
        (USES, '{ handle = "open" }', "requests.read.uses.handle: .*a request and a field"),
        (
            USES,
            '{ handle = "open.file" }',
            "requests.read.uses.handle: the reply to open has no field 'file'",
        ),
        ("90 handle:u8", "90 handle:u16", "requests.read.uses.handle: it cannot hold all"),
        (
            'reads_back = "set"',
            'reads_back = "begin"',
            "requests.get.reads_back: the reply to get has no field",
        ),
        ("b1 rpm:u16", "b1 rpm:u8", "requests.get.reads_back: rpm cannot hold all"),
        ('reads_back = "set"', "", 'requests.save.saves: .* add reads_back = "set"'),
        ('saves = "set"', "saves = true", "requests.save.saves: .*a request in quotes"),
        ('saves = "set"', 'setup = ["login"]', "requests.save.setup: no such key; move it above"),
    ],
)
def test_a_mistake_is_named(old, new, message):
    with pytest.raises(UsageError, match=message):
        protocol((old, new))


def test_a_check_is_left_out_without_its_key():
    def names(*changes):
        return {check.name for check in protocol(*changes).checks()}

    without_values = names(('saves = "set"', ""), ('reads_back = "set"', ""))
    assert names() - without_values == {"read-back", "refusal-changes-nothing", "power-cut"}
