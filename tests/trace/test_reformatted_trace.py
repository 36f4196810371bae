"""sigrok's trace, after a program that formats JSON has saved it again."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data"
MOTOR = DATA.parents[1] / "examples" / "motor" / "motor.toml"
REINDENTED = DATA / "exports" / "sigrok-reindented.json"


@pytest.mark.parametrize(
    "save",
    [
        lambda trace: REINDENTED.read_text("utf-8"),
        lambda trace: json.dumps(trace, separators=(",", ":")),
        lambda trace: json.dumps(trace, indent="\t", sort_keys=True).replace("\n", "\r\n"),
    ],
    ids=["indented", "on one line", "with sorted keys"],
)
def test_it_reads_as_the_original(decode_files, save):
    trace = json.loads(REINDENTED.read_text("utf-8"))
    as_written = '{"traceEvents": [\n' + ",\n".join(map(json.dumps, trace["traceEvents"])) + "\n]}\n"
    original = decode_files("--protocol", MOTOR, a=as_written)
    assert original.status == 0
    assert decode_files("--protocol", MOTOR, a=save(trace)) == original
