"""Described protocols on firmware in the emulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from testbench.cli.main import main
from testbench.firmware.toolchain import STUBS
from testbench.fuzz.case import Action
from testbench.fuzz.shrink import shrink
from tests.described.motor import MOTOR, build
from tests.described.protocols import APP, DATA, FRAMINGS, app, app_text

STORED = DATA.parent / "findings" / "version-2.json"


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def motor(tmp_path_factory):
    out = tmp_path_factory.mktemp("motor") / "motor.elf"
    return build(out, MOTOR / "motor.ld", "-Wall", "-Wextra", MOTOR / "motor.c")


@pytest.mark.slow
def test_the_example_passes_on_its_firmware_and_on_its_simulated_device(motor, tmp_path):
    description = MOTOR / "motor.toml"
    targets = (
        f"{motor}?protocol={description}",
        f"sim://?protocol={description}&functions={MOTOR / 'behaviour.py'}",
    )
    output = run_pytest(
        tmp_path, MOTOR, *(f"--testbench-target={each}" for each in targets), "-k", "not any-"
    )
    assert "52 passed, 2 skipped" in output


@pytest.mark.slow
def test_the_link_fixture_needs_no_description(motor, tmp_path):
    (tmp_path / "test_raw.py").write_text(
        "def test_ping(link):\n"
        "    link.send(bytes.fromhex('04 01 10 21 00'), timeout=1)\n"
        "    assert link.read(timeout=1).hex(' ') == '04 81 81 a9 00'\n"
    )
    assert "1 passed" in run_pytest(tmp_path, f"--testbench-target={motor}")


@pytest.mark.slow
def test_the_solver_does_not_reach_a_destructive_request(motor, tmp_path):
    """Its type byte is one comparison away from any other request."""
    arguments = motor, "--protocol", MOTOR / "motor.toml", "--cases", 150, "--seed", 1, "--out", tmp_path
    assert main(["fuzz", *map(str, arguments)]) == 0
    source = (MOTOR / "motor.c").read_text("utf-8").splitlines()
    line = next(number for number, text in enumerate(source, 1) if "REPLY | FACTORY_RESET" in text)
    assert f"\nDA:{line},0\n" in (tmp_path / "coverage.lcov").read_text("utf-8")


def test_shrinking_finds_what_matters_in_the_middle_of_a_field():
    grammar = app().grammar()
    case = (Action(b"\x02\0" + bytes(range(1, 30)) + b"\0\xfe" + bytes(range(30, 45))),)
    assert shrink(grammar, case, lambda case: b"\0\xfe" in (case[0].packet or b"")[2:], lambda: True) == (
        Action(b"\x02\0\0\xfe"),
    )


@pytest.mark.slow
def test_fuzz_finds_a_stack_overrun_from_a_description_alone(cli, tmp_path):
    port = STUBS / "ports" / "mps2-an385"
    script = tmp_path / "link.ld"
    script.write_bytes((port / "memory.ld").read_bytes() + (port.parent / "sections.ld").read_bytes())
    names = "-Dminrpc_start=cobs_start", "-Dminrpc_receive=cobs_receive"
    elf = build(
        tmp_path / "cobs.elf", script, *names, "-I", STUBS / "include", port / "port.c", DATA / "cobs.c"
    )
    for seed in range(5):
        out = tmp_path / f"out{seed}"
        done = cli("fuzz", elf, "--protocol", DATA / "cobs.toml", "--cases", 60, "--seed", seed, "--out", out)
        if "in label at" in done.stdout:
            break
    assert done.returncode == 1
    assert "in label at" in done.stdout
    assert "cobs.c:13" in done.stdout
    [finding] = [path for path in (out / "findings").iterdir() if "label" in path.name]
    assert json.loads(finding.read_text("utf-8"))["version"] == 2
    for path in finding, STORED:  # each holds its description
        assert main(["replay", str(path), "--target", str(elf)]) == 1
        assert main(["replay", str(path), "--target", "sim://"]) == 0


@pytest.mark.parametrize("name", ["Mine", "mine.py:Mine", "mine"])
def test_a_finding_never_imports_python(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("mine.py").write_text("open('imported', 'w').close()")
    Path("finding.json").write_text(
        json.dumps(json.loads(STORED.read_text("utf-8")) | {"protocol": {"name": name}})
    )
    assert main(["replay", "finding.json", "--target", "sim://"]) == 2
    assert "--protocol FILE.py:Class" in capsys.readouterr().err
    assert not Path("imported").exists()


@pytest.mark.slow
@pytest.mark.parametrize("framing", FRAMINGS)
def test_fuzz_finds_nothing_in_the_simulated_device(framing, tmp_path):
    description = tmp_path / APP.name
    description.write_text(app_text(framing), "utf-8")
    arguments = "--protocol", description, "--cases", 200, "--seed", 1, "--out", tmp_path / "out"
    assert main(["fuzz", "sim://", *map(str, arguments)]) == 0
