"""The text of a new project's files."""

import json
from pathlib import Path
from typing import Any

from testbench.cli.starter.survey import Survey
from testbench.protocols.described import built_in_files
from testbench.targets.project_file import FILE_NAME, VERSION
from testbench.text import printable

DESCRIPTION = "protocol.toml"
FIRST_TEST = "tests/test_firmware.py"

_LATER_KEYS = """\
isolate = true  # each test starts from the end of the boot

# expect_failure = ["cut-frame"]  # checks that are known to fail
# known = "known-findings"        # a folder of findings that do not fail `fuzz`
# max_stack = "2k"                # budgets for each request
# max_time = "100ms"
"""

_BLANK_DESCRIPTION = f"""\
# Fill this in: every value below is only an example. Then set protocol = "{DESCRIPTION}" in {FILE_NAME}.
# docs/protocols.md of testbench has each key, and `testbench protocols modbus` prints a whole description.
version = 2
framing = "cobs"            # or "slip", "hdlc", "line" and others: see docs/framings.md
checksum = "crc-16/xmodem"  # leave it out if frames have none
byte_order = "little"
max_payload = 64            # the longest request that the firmware takes, in bytes

# Any request that is harmless and always answered. Try it with `testbench call ping --log`.
[requests.ping]
send = "01"
reply = "81"

# [requests.set_speed]
# send = "03 motor:u8[0..3] rpm:u16[0..3000]"
# reply = "83"

# [errors.refused]
# reply = "ee reason:u8"
"""

_EXTENDING_DESCRIPTION = """\
# The built-in description, which `testbench protocols {name}` prints. Fill in how your firmware differs:
# add its own requests, and take away with `NAME = false` those that it lacks.
extends = "{name}"

# max_payload = 64  # the longest request that the firmware takes, in bytes

[requests]
"""

_BOOT_TEST = '''\
"""Tests of the firmware. testbench.toml names the target, and `pytest` runs them."""
{imports}

def test_it_runs_for_a_second(emulator):
    start = emulator.time
    emulator.advance(seconds=1)  # of virtual time; a crash or a hang raises
    assert emulator.time > start


'''

_PING_TEST = """\
def test_it_answers(device, wire_log):
    {request}
    assert wire_log.replies
"""

_UNFINISHED = (
    f'@pytest.mark.skip(reason="fill in {DESCRIPTION}, name it in {FILE_NAME}, and remove this line")\n'
)


def starter_files(firmware: str, given: dict[str, Any], found: Survey) -> dict[Path, str]:
    """By their paths. `given` are the target's options that the user typed."""
    protocol = given.get("protocol") or found.protocol
    files = {}
    if not protocol:
        files[DESCRIPTION] = _BLANK_DESCRIPTION
    elif protocol in built_in_files():
        files[DESCRIPTION] = _EXTENDING_DESCRIPTION.format(name=protocol)
    request = "device.system_lib()" if protocol == "minrpc" else "device.ping()"
    if protocol in ("", "raw"):
        test = _BOOT_TEST.format(imports="\nimport pytest\n") + _UNFINISHED
    else:
        test = _BOOT_TEST.format(imports="")
    files[FIRST_TEST] = test + _PING_TEST.format(request=request)

    lines = [
        "# Every testbench command reads this file, and so does pytest. A flag wins over it.",
        _line("version", VERSION),
        _line("target", firmware),
        _line("board", found.board, found.guess and f"{found.guess}; correct it to the chip's number"),
    ]
    if found.uart:
        lines.append(_line("uart", found.uart))
    if protocol:
        lines.append(_line("protocol", DESCRIPTION if DESCRIPTION in files else protocol))
    else:
        lines.append(
            _line("protocol", "raw", f'only `fuzz` runs with this; fill in and name "{DESCRIPTION}"')
        )
    lines += [_line(key, value) for key, value in given.items() if key not in ("board", "uart", "protocol")]
    if "mocks" not in given:
        lines.append('# mocks = "mocks.py"  # its setup(emulator) sets pins and sensors before the boot')
    files[FILE_NAME] = "\n".join([*lines, _LATER_KEYS])  # last, so that it never names a missing file
    return {Path(name): text for name, text in files.items()}


def _line(key: str, value: object, remark: str = "") -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
    return f"{line}  # {printable(remark)}" if remark else line
