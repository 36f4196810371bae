"""Firmware is blamed for a restart, and for nothing before it has listened."""

import json

import pytest

import testbench
from testbench.cli.main import main
from tests.emulator.firmwares import HABITS, habits, habits_line


@pytest.fixture
def run(capsys):
    def command(name, firmware, *arguments, board="stm32f1"):
        words = [name, firmware, *arguments, "--board", board, "--protocol", HABITS]
        status = main(list(map(str, words)))
        return status, "".join(capsys.readouterr())

    return command


def test_a_restart_fails_a_check_and_names_the_line_that_asked_for_it(run):
    assert run("check", habits(), "--only", "unknown-*")[0] == 0
    status, text = run("check", habits("-DRESTARTS"), "--only", "unknown-*")
    assert status == 1
    assert "died: the device restarted" in text
    assert f"habits.c:{habits_line('restart')}\n" in text
    assert "called from serve_line" in text


def test_a_restart_is_one_finding_that_replays(run, tmp_path):
    status, text = run("fuzz", habits("-DRESTARTS"), "--cases", 30, "--seed", 1, "--out", tmp_path)
    [finding] = (tmp_path / "findings").glob("*.json")
    assert (status, "restart in serve_line" in text) == (1, True)
    assert json.loads(finding.read_text())
    assert main(["replay", str(finding), "--target", str(habits("-DRESTARTS")), "--board", "stm32f1"]) == 1
    assert main(["replay", str(finding), "--target", str(habits()), "--board", "stm32f1"]) == 0


def test_a_client_may_restart_the_firmware():
    with testbench.connect(habits("-DRESTARTS"), board="stm32f1", protocol=str(HABITS)) as device:
        device.link.send(b"reboot\n", 0)
        device.ping()
        assert device.link.diagnose().kind == "restart"


@pytest.mark.parametrize(
    ("flag", "facts"),
    [
        ("-DNEVER_LISTENS", ["in start at", "it printed nothing"]),
        ("-DNEEDS_SENSOR", ["blink_for_ever", "nothing models is 0xa0000010, in sensor_id at"]),
        ("-DCRASHES_AT_BOOT", ["wild jump: to 0x1fff0000", r'it printed "booting\n"']),
        ("-DRESTARTS_AT_BOOT", ["it keeps restarting", "in restart at"]),
    ],
)
@pytest.mark.parametrize(
    "command", [("call", "ping"), ("check",), ("fuzz", "--cases", 1)], ids=lambda c: c[0]
)
def test_firmware_that_has_never_listened_gets_no_verdict(run, command, flag, facts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, text = run(command[0], habits(flag), *command[1:])
    assert (status, "has never listened" in text) == (2, True)
    assert [fact for fact in facts if fact not in text] == []
    assert "Check the framing" not in text


def test_a_board_file_with_the_wrong_uart_is_no_verdict(run, tmp_path):
    board = tmp_path / "wrong.toml"
    board.write_text(
        'version = 2\ncpu = "cortex-m3"\n'
        "flash = [{ start = 0x08000000, size = 0x10000 }]\n"
        "ram = [{ start = 0x20000000, size = 0x8000 }]\n"
        'uarts.UART0 = { type = "stm32-isr", start = 0x40013800, interrupt = 0 }\n'
    )
    status, text = run("call", habits(), "ping", board=board)
    assert (status, "has never listened" in text) == (2, True)


def test_advice_on_framing_follows_the_facts_if_the_bytes_were_taken(run):
    status, text = run("call", habits("-DOTHER_PROTOCOL"), "ping")
    facts, advice = text.split("Check the framing")
    assert (status, "the checksum" in advice) == (1, True)
    assert "on USART1, and is in get at" in facts
    assert "it printed nothing" in facts
