"""`testbench init`, and that what it writes runs."""

import shutil
import tomllib

import pytest

import testbench
from testbench.cli.starter import survey
from testbench.links.base import LinkWrapper
from tests.builds import built
from tests.emulator.firmwares import button

pytestmark = pytest.mark.slow


def settings(folder):
    return tomllib.loads((folder / "testbench.toml").read_text())


def test_a_known_protocol_is_found_and_all_is_green(cli, suite, tmp_path):
    shutil.copy(built("mps2-an385"), tmp_path / "app.elf")
    done = cli("init", tmp_path / "app.elf", cwd=tmp_path)
    assert done.returncode == 0
    assert "testbench check" in done.stdout
    assert settings(tmp_path).items() >= {"target": "app.elf", "protocol": "minrpc", "isolate": True}.items()
    assert cli("check", "--only", "bad-crc", cwd=tmp_path).returncode == 0
    assert list(suite().outcomes.values()) == ["passed", "passed"]


def test_an_unknown_protocol_is_left_to_fill_in(cli, suite, tmp_path):
    assert cli("init", button(), cwd=tmp_path).returncode == 0
    found = settings(tmp_path)
    assert (found["uart"], found["protocol"]) == ("USART2", "raw")
    assert found["board"].startswith("stm32f")
    run = suite("-rs")
    assert list(run.outcomes.values()) == ["passed", "skipped"]
    assert "fill in protocol.toml" in run.output
    assert cli("fuzz", "--cases", 5, cwd=tmp_path).returncode == 0
    assert cli("call", "sim://", "ping", "--protocol", "protocol.toml", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(("line", "is_scpi"), [(None, True), (b"<Idle|MPos:0,0,0|FS:0,0>\n", False)])
def test_a_line_with_three_commas_is_no_proof_of_scpi(line, is_scpi):
    class Chatty(LinkWrapper):
        def read(self, timeout):
            return (data := super().read(timeout)) and (line or data)

    assert survey._answers(Chatty(testbench.open_link("sim://?protocol=scpi")), "scpi") == is_scpi


def test_a_built_in_description_is_extended(cli, tmp_path):
    assert cli("init", button(), "--board", "stm32f4", "--protocol", "msp", cwd=tmp_path).returncode == 0
    assert settings(tmp_path)["protocol"] == "protocol.toml"
    assert cli("call", "sim://", "ping", cwd=tmp_path).returncode == 0


def test_firmware_that_never_listens_is_no_success(cli, suite, tmp_path):
    (tmp_path / "mocks.py").write_text("def setup(emulator):\n    emulator.drive_pin('PC13', True)")
    done = cli("init", button("-DHALTS"), "--board", "stm32f4", "--mocks", "mocks.py", cwd=tmp_path)
    assert done.returncode == 2
    assert "Fill in the board" in done.stderr
    assert settings(tmp_path)["mocks"] == "mocks.py"
    assert suite().having("passed") == set()


@pytest.mark.parametrize(
    "name", ["testbench.toml", "pyproject.toml", "protocol.toml", "tests/test_firmware.py"]
)
def test_nothing_is_overwritten(cli, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("[tool.testbench]")
    done = cli("init", button(), "--board", "stm32f4", "--protocol", "msp", cwd=tmp_path)
    assert done.returncode == 2
    assert "overwrites nothing" in done.stderr
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["[tool.testbench]"]


@pytest.mark.parametrize("firmware", ["missing.elf", "sim://"])
def test_what_is_no_firmware_writes_nothing(cli, tmp_path, firmware):
    done = cli("init", firmware, cwd=tmp_path)
    assert done.returncode == 2
    assert firmware in done.stderr
    assert not list(tmp_path.iterdir())
