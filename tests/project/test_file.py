"""testbench.toml, for the commands."""

import json
import os
import shutil
from pathlib import Path

import pytest

from testbench.targets.project import Project
from testbench.targets.project_file import find_project_file

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests/data/projects/version-1.toml"
SIZE = "tvm.rpc.server.GetCRTMaxPacketSize"
OVERHEAD = 11  # bytes of the buffer that are not the packet


def project_from(folder):
    return Project(find_project_file(folder), folder)


@pytest.fixture
def motor(tmp_path):
    """A folder inside a project for the simulated motor."""
    shutil.copy(ROOT / "examples/motor/motor.toml", tmp_path)
    (tmp_path / "testbench.toml").write_text('target = "sim://"\nprotocol = "motor.toml"\n')
    (tmp_path / "src").mkdir()
    return tmp_path / "src"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_version_1_opens_whole_with_paths_from_the_file(tmp_path, encoding, end):
    (tmp_path / "testbench.toml").write_text(SAMPLE.read_text(), encoding, newline=end)
    project, up = project_from(tmp_path / "src"), lambda name: str(Path("..", name))
    assert (project.name, project.target, project.isolate) == (
        up("testbench.toml"),
        up("build/app.elf"),
        True,
    )
    assert project.options_for(project.target) == {
        "uart": "USART2",
        "board": "stm32f411re",
        "protocol": up("app.toml"),
        "mocks": up("tests/mocks.py"),
        "load": [up("build/boot.bin@0x08000000")],
        "write_size": "32",
    }
    assert project.settings_for(project.target, project.protocol) == {
        "max_stack": "1k",
        "max_time": "400ms",
        "expect_failure": ["cut-frame"],
        "known": up("known-findings"),
    }


def test_another_target_gets_only_what_holds_for_it(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "testbench.toml")
    project = project_from(tmp_path)
    assert project.options_for("/dev/ttyACM0?write-size=8") == {"protocol": "app.toml"}
    assert "load" not in project.options_for("other.elf")
    assert project.settings_for("/dev/ttyACM0", "./app.toml").keys() == {"expect_failure", "known"}
    assert project.settings_for("sim://", "app.toml") == {}
    assert project.settings_for(project.target, "raw").keys() == {"max_stack", "max_time"}


def test_a_command_names_files_from_the_project(tmp_path):
    (tmp_path / "server.py").touch()
    (tmp_path / "python").touch()
    (tmp_path / "testbench.toml").write_text('target = "exec:python server.py -v"')
    assert project_from(tmp_path / "src").target == f"exec:python {tmp_path / 'server.py'} -v"


@pytest.mark.parametrize(
    "words",
    [
        ["call", "ping"],
        ["call", "set_speed", "--log", "motor=1", "rpm=5"],
        ["call", "sim://", "ping"],
        ["check", "--only", "each-request"],
        ["fuzz", "--cases", "3"],
        ["soak", "--epochs", "1", "--seconds", "0.05", "--call", "ping"],
    ],
)
def test_each_command_reads_it_and_says_so_on_standard_error(cli, motor, words):
    done = cli(*words, cwd=motor)
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith(f"testbench: using ..{os.sep}testbench.toml\n")
    assert "testbench.toml" not in done.stdout


def test_decode_takes_the_protocol_and_keeps_its_output_json(cli, motor):
    (motor / "tx.bin").write_bytes(bytes.fromhex("0401102100"))
    done = cli("decode", "tx.bin", "--from-host", "tx.bin", "--format", "json", cwd=motor)
    assert "ping" in str([json.loads(line) for line in done.stdout.splitlines()]), done.stderr


@pytest.mark.parametrize(
    ("words", "size"),
    [
        ([SIZE], 512),
        ([SIZE, "--rx-buffer", "600"], 600),
        (["sim://?rx_buffer=700", SIZE], 700),
        (["sim://", SIZE, "--no-project"], 65536),
    ],
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("testbench.toml", 'target = "sim://?rx_buffer=512"'),
        ("pyproject.toml", '[tool.testbench]\ntarget = "sim://"\nrx_buffer = 512'),
    ],
)
def test_the_command_line_wins(cli, tmp_path, name, text, words, size):
    (tmp_path / name).write_text(text)
    assert cli("call", *words, cwd=tmp_path).stdout == f"{size - OVERHEAD}\n"


@pytest.mark.parametrize("text", ["[tool.ruff]\n", "not TOML, and no testbench ["])
def test_a_pyproject_with_nothing_of_ours_is_passed_over(cli, tmp_path, text):
    (inner := tmp_path / "inner").mkdir()
    (inner / "pyproject.toml").write_text(text)
    done = cli("call", "sim://", SIZE, cwd=inner)
    assert (done.stdout, done.stderr) == (f"{65536 - OVERHEAD}\n", "")
    (tmp_path / "testbench.toml").write_text("rx_buffer = 512")
    assert cli("call", "sim://", SIZE, cwd=inner).stdout == f"{512 - OVERHEAD}\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('bord = "stm32f4"', "bord is not a known key; did you mean board?"),
        ("unsafe = true", "unsafe cannot be set in a file"),
        ('target = "sim://?unsafe=1"', "target has unsafe, which cannot be set"),
        ('target = "loop://?a=1&unsafe"', "target has unsafe, which cannot be set"),
        ('target = "app.elf?bord=x"', "has no option 'bord'"),
        ("version = 2", "version is 2, and this testbench reads 1"),
        ('baud = "fast"', "baud is 'fast'"),
        ("max_time = 0", "max_time must be above 0"),
        ("board = [1]", "board must be one value"),
        ("expect_failure = [1]", "expect_failure must be a list of strings"),
        ('isolate = "yes"', "isolate must be true or false"),
        ("target = ", "cannot read testbench.toml"),
    ],
)
def test_a_faulty_file_is_named_and_leaves_no_old_report(cli, tmp_path, text, complaint):
    (tmp_path / "testbench.toml").write_text(text)
    (tmp_path / "out.xml").write_text("an earlier pass")
    done = cli("check", "--junit", "out.xml", cwd=tmp_path)
    assert done.returncode == 2
    assert complaint in done.stderr
    assert "testbench.toml" in done.stderr
    assert (tmp_path / "out.xml").read_text() == ""


def test_an_expected_failure_that_passes_is_said(cli, tmp_path):
    (tmp_path / "testbench.toml").write_text('expect_failure = ["bad-crc"]')
    done = cli("check", "--only", "bad-crc", cwd=tmp_path)
    assert done.returncode == 1
    assert "it passes now" in done.stdout
    assert cli("check", "--only", "bad-crc", "--expect-failure", "cut-*", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("words", [["soak"], ["call", "ping"]])
def test_with_no_file_these_need_a_target(cli, tmp_path, words):
    done = cli(*words, cwd=tmp_path)
    assert done.returncode == 2
    assert "TARGET" in done.stderr


def test_a_run_that_cannot_measure_the_budgets_says_so(tmp_path, cli):
    (tmp_path / "testbench.toml").write_text('max_stack = "1k"')
    done = cli("check", "--only", "ping", "--protocol", "modbus", cwd=tmp_path)
    assert done.returncode == 0
    assert "max_stack not tested" in done.stderr
