"""Modbus RTU with a server and a client that we did not write, on a pty."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import serial
from pymodbus.client import ModbusSerialClient

from tests.described.protocols import DATA

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs a pty")

PING, PONG = bytes.fromhex("01 03 0000 0001 840a"), bytes.fromhex("01 03 02")
# pymodbus ignores silence, and finds frames by their content. So a cut frame takes the next request with it.
KNOWN = {"noise", "empty-frame", "cut-frame", "wrong-size", "unknown-request"}


@pytest.fixture
def port():
    command = [sys.executable, Path(__file__).with_name("modbus_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()


def answers_a_ping(line):
    line.write(PING)
    return line.read(7).startswith(PONG)


@pytest.mark.slow
def test_each_failure_can_be_shown_with_raw_bytes(port, cli, tmp_path):
    options = "--unsafe", "--timeout", 1, "--seed", 1, "--skip", "any-*", "--json", tmp_path / "out.json"
    cli("check", port, "--protocol", DATA / "modbus.toml", *options)
    results = {
        each["name"]: each for each in json.loads((tmp_path / "out.json").read_text("utf-8"))["checks"]
    }
    passed = {name for name, each in results.items() if each["outcome"] == "passed"}
    assert passed >= {
        "ping",
        "each-request",
        "field-edges",
        "at-limit",
        "at-limit-escaped",
        "bad-crc",
        "over-limit",
    }
    failures = {name: each["failure"] for name, each in results.items() if each["outcome"] == "failed"}
    assert set(failures) <= KNOWN
    with serial.Serial(port, 115200, timeout=0.5) as line:
        for name, failure in failures.items():
            assert any(answers_a_ping(line) for _ in range(20))
            line.write(bytes.fromhex(failure["steps"][-1]["sent"]).removesuffix(PING))
            time.sleep(0.2)  # a hundred times the silence that ends a frame
            line.reset_input_buffer()
            assert not answers_a_ping(line), name


def test_a_client_that_we_did_not_write_talks_to_the_simulated_device(tmp_path):
    functions = tmp_path / "registers.py"
    functions.write_text("def read(address, count):\n    return {'data': bytes([0, address]) * count}\n")
    options = "--pty", "--protocol", DATA / "modbus.toml", "--functions", functions
    command = [sys.executable, "-m", "testbench", "serve", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            port = re.search(r"/dev/\S+", server.stdout.readline())[0]
            with ModbusSerialClient(port, baudrate=115200, timeout=10) as client:
                assert client.read_holding_registers(7, count=3).registers == [7, 7, 7]
                assert client.write_register(5, 1234).registers == [1234]
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_built_in_description_checks_pymodbus(port, cli, tmp_path):
    """Without --unsafe nothing is written."""
    gentle = "ping,each-request,field-edges,at-limit,bad-crc"
    for flags, at_limit in ((), "skipped"), (("--unsafe",), "passed"):
        options = "--timeout", 1, "--seed", 1, "--only", gentle, "--json", tmp_path / "out.json"
        done = cli("check", port, "--protocol", "modbus", *flags, *options)
        assert done.returncode == 0, done.stdout + done.stderr
        checks = json.loads((tmp_path / "out.json").read_text("utf-8"))["checks"]
        expected = dict.fromkeys(gentle.split(","), "passed") | {"at-limit": at_limit}
        assert {each["name"]: each["outcome"] for each in checks} == expected
        assert ("not sent, since they write" in done.stdout) == (not flags)
