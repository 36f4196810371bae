import json
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from testbench.protocols.minrpc.checks.catalog import CHECKS
from tests.builds import built

HOSTILE = "\x1b[2J<b>&\x00"


def outcomes(path):
    return {check["name"]: check["outcome"] for check in json.loads(path.read_text())["checks"]}


@pytest.fixture(scope="module")
def faulty():
    return built("mps2-an385", bug="escape-hang")


@pytest.mark.slow
def test_the_default_run_is_plain_lines_and_leaves_nothing_behind(cli, tmp_path):
    done = cli("check", cwd=tmp_path)
    assert done.returncode == 0
    assert f"{len(CHECKS)} passed" in done.stdout
    assert "\x1b" not in done.stdout
    assert not list(tmp_path.iterdir())


def test_list(cli):
    assert [line.split()[0] for line in cli("check", "--list").stdout.splitlines()] == [
        c.name for c in CHECKS
    ]


def test_only_and_skip(cli, tmp_path):
    cli("check", "--only", "cut-*,noise", "--skip", "cut-frame", "--json", tmp_path / "out.json")
    assert outcomes(tmp_path / "out.json") == {
        "noise": "passed",
        "cut-frame": "skipped",
        "cut-in-escape": "passed",
    }


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--only", "--skip", "--expect-failure"])
def test_a_misspelt_name_is_refused(cli, flag):
    done = cli("check", flag, "bad-src")
    assert (done.returncode, "no check named 'bad-src'" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_failure_names_its_line_in_each_report_and_its_command_repeats_it(cli, tmp_path, faulty):
    files = ["--json", tmp_path / "out.json", "--junit", tmp_path / "out.xml"]
    done = cli("check", faulty, "--only", "invalid-escape,bad-crc", *files)
    assert done.returncode == 1
    assert "in minrpc_receive at " in done.stdout
    entry = json.loads((tmp_path / "out.json").read_text())["checks"][1]
    assert (entry["outcome"], entry["failure"]["symptom"]) == ("failed", "needs a reset")
    assert entry["failure"]["stop"]["chain"][0]["file"].endswith("frame.c")
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "frame.c" in suite.find("testcase/failure").text

    again = cli(*shlex.split(entry["repeat"])[1:], *files)
    assert again.returncode == 1
    assert json.loads((tmp_path / "out.json").read_text())["checks"][0]["failure"] == entry["failure"]


def shape(node):
    if isinstance(node, dict):
        return {(key, *rest) for key, value in node.items() for rest in shape(value)}
    return set().union(*map(shape, node)) if isinstance(node, list) else {(type(node),)}


@pytest.mark.slow
def test_the_json_has_all_that_version_1_had(cli, tmp_path, faulty):
    cli("check", faulty, "--only", "invalid-escape,noise", "--json", tmp_path / "out.json")
    sample = Path(__file__).parents[1] / "data" / "checks" / "version-1.json"
    assert shape(json.loads(sample.read_text())) <= shape(json.loads((tmp_path / "out.json").read_text()))


@pytest.mark.slow
def test_an_expected_failure_keeps_ci_green_and_its_fix_is_noticed(cli, tmp_path, faulty):
    flags = [
        "--only",
        "invalid-escape",
        "--expect-failure",
        "invalid-escape",
        "--json",
        tmp_path / "out.json",
    ]
    assert cli("check", faulty, *flags).returncode == 0
    assert outcomes(tmp_path / "out.json") == {"invalid-escape": "expected-failure"}
    fixed = cli("check", *flags)
    assert (fixed.returncode, "it passes now" in fixed.stdout) == (1, True)


@pytest.mark.slow
def test_a_device_that_dies_at_once_fails_and_its_words_stay_text(cli, tmp_path):
    script = f"import sys; print({HOSTILE!r}); sys.exit({HOSTILE!r})"
    target = "exec:" + shlex.join([sys.executable, "-c", script])
    done = cli("check", target, "--json", tmp_path / "out.json", "--junit", tmp_path / "out.xml")
    assert done.returncode == 1
    assert "exited with status 1" in done.stdout
    assert "\x1b" not in done.stdout
    assert list(outcomes(tmp_path / "out.json").values())[:3] == ["failed", "not-run", "not-run"]
    assert r"\x1b[2J<b>&\x00" in ElementTree.parse(tmp_path / "out.xml").find(".//failure").text


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pty")
def test_through_pyserial_on_a_pty_against_another_process(cli, tmp_path):
    command = [sys.executable, "-m", "testbench", "serve", "--pty"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            runs = [cli("check", port, "--timeout", 20, *flags) for flags in ([], ["--unsafe", "--strict"])]
        finally:
            server.kill()
    assert [done.returncode for done in runs] == [0, 0]
    assert f"{len(CHECKS) - 7} passed, 7 skipped" in runs[0].stdout
    assert f"{len(CHECKS)} passed" in runs[1].stdout


@pytest.mark.parametrize("fault", ["h2d:flip@110", "d2h:drop@100", "d2h:lose@GetGlobalFunc#1"])
def test_a_failure_names_the_injected_fault_that_came_before_it(cli, fault):
    done = cli("check", "sim://", "--faults", f"split:0.1,{fault}", "--only", "bad-crc", "--seed", 1)
    assert f"the device may be sound: injected faults struck before this ({fault})" in done.stdout
