"""The fuzzer steers towards deep stacks and long times, and an excess is a finding."""

import json
import random

import pytest

from testbench.checks.budgets import Budgets
from testbench.errors import UsageError
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.findings import Finding, load_finding
from testbench.fuzz.guided.records import RecordHolders
from testbench.targets.target import parse_target
from testbench.wire.loader import load_protocol
from tests.emulator.firmwares import PARSER, parser


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["1", "2"])
@pytest.mark.parametrize(
    ("start", "subject", "budgets"),
    [
        (b"\x02[", ("parse", "main"), Budgets(max_stack=1 << 20)),
        (b"\x03\x02\x01", ("sort", ""), Budgets(max_time=9)),
    ],
)
def test_changing_the_record_holders_climbs_far_from_a_small_input(start, subject, budgets, seed):
    with parse_target(str(parser("m3")), protocol=str(PARSER)).open() as link:
        runner = CaseRunner(link, 2.0)
        runner.rig.meter.hold_to(budgets)
        usage = runner.rig.observed.usage
        holders = RecordHolders(usage, runner.grammar.generator(random.Random(seed), []), seed)
        case = (Action(start),)
        holders.add(case, runner.play(case))
        first = usage.records[subject].amount
        for case in filter(None, (holders.challenger() for _ in range(1000))):
            holders.add(case, runner.play(case))
    assert usage.records[subject].amount > 5 * first


@pytest.mark.slow
def test_an_excess_is_a_finding_that_is_shrunk_and_replays_with_its_budget(cli, tmp_path):
    firmware, out = parser("m3"), tmp_path / "out"
    flags = ["--out", out, "--json", tmp_path / "out.json", "--html", tmp_path / "out.html"]
    done = cli(
        "fuzz", firmware, "--protocol", PARSER, "--max-time", "0.1ms", "--cases", 150, "--seed", 1, *flags
    )
    report = json.loads((tmp_path / "out.json").read_text())
    [path] = [each["file"] for each in report["findings"] if each["cause"] == "time over budget, by sort"]
    assert done.returncode == 1
    assert report["usage"]["requests"]["sort"]["time"]["over_budget"]
    assert report["usage"]["requests"]["sort"]["time"]["chain"][0]["function"] == "sort"
    assert "bytes of main" in done.stdout
    assert "Stack and time" in (tmp_path / "out.html").read_text(encoding="utf-8")
    finding = load_finding(path)
    assert (len(finding.case), finding.budgets) == (1, Budgets(max_time=0.0001))

    again = cli("replay", path, "--target", firmware)
    assert again.returncode == 1
    assert "over budget" in again.stdout
    elsewhere = cli("replay", path, "--target", "sim://")
    assert elsewhere.returncode == 2
    assert "only the emulator can measure" in elsewhere.stdout + elsewhere.stderr
    raised = ["--max-time", "1s", "--known", path, "--out", tmp_path / "later"]
    assert "its case passes now" in cli("fuzz", firmware, "--protocol", PARSER, "--cases", 5, *raised).stdout


@pytest.mark.parametrize("stored", [{"max_stack": "1k"}, {"max_time": -1}, {"other": 1}, []])
def test_a_finding_with_a_bad_budget_is_refused(tmp_path, stored):
    path = Finding((Action(b"\x01"),), "any", protocol=load_protocol(PARSER)).write(tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"budgets": stored}))
    with pytest.raises(UsageError, match="is not a finding"):
        load_finding(path)
