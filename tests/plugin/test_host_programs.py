"""The fixtures and the marker for a host program, with our example and with other people's hosts."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import serial

from tests.state import node

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
MOTOR = f"--testbench-target=sim://?protocol={EXAMPLES / 'motor' / 'motor.toml'}"
MODBUS = "--testbench-target=sim://?protocol=modbus"
PORTS = ["tcp"] if sys.platform == "win32" else ["pty", "tcp"]

PING = """
import serial, subprocess, sys, time
PING, PONG = bytes.fromhex("0401102100"), bytes.fromhex("048181a900")

def ping(name, timeout=10, tries=1):
    with serial.serial_for_url(name, timeout=timeout) as port:
        for _ in range(tries):
            port.write(PING)
            if port.read(5) == PONG:
                return True
    return False
"""


@pytest.mark.parametrize("port", PORTS)
def test_the_port_and_its_faults(suite, port):
    source = """
def test_opened_again_and_by_another_process(device_port):
    assert ping(device_port) and ping(device_port)
    code = "import sys, test_it; sys.exit(not test_it.ping(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", code, device_port], check=True, timeout=60)
    assert ping(device_port)

def test_lost(device_port, inject_faults):
    assert ping(device_port)
    inject_faults("d2h:lose@ping")
    assert not ping(device_port, timeout=0.2)
    assert ping(device_port)

def test_never_struck(device_port, inject_faults):
    inject_faults("d2h:lose@ping#2")
    assert ping(device_port)

def test_unknown(inject_faults):
    inject_faults("d2h:lose@pong")

def test_two_hosts(device, device_port):
    pass

def test_device_afterwards(device):
    device.ping()
"""
    run = suite(MOTOR, f"--testbench-port={port}", source=PING + source)
    passed = {"test_opened_again_and_by_another_process", "test_lost", "test_device_afterwards"}
    assert run.having("passed") == passed, run.output
    assert "never struck: the host sent ping 1 time" in run.texts["test_never_struck"]
    assert "ping()" in run.texts["test_never_struck"]  # the traffic
    assert "it has ping, echo" in run.texts["test_unknown"]
    assert "each other's replies" in run.texts["test_two_hosts"]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
@pytest.mark.parametrize(("nth", "status"), [(2, 0), (9, 2)])
def test_serve_has_the_faults_too(nth, status):
    command = [sys.executable, "-m", "testbench", "serve", MOTOR.partition("=")[2], "--tcp", "0"]
    with subprocess.Popen([*command, f"--faults=d2h:repeat@ping#{nth}"], stdout=subprocess.PIPE) as server:
        try:
            with serial.serial_for_url(server.stdout.readline().decode().strip(), timeout=30) as port:
                port.write(bytes.fromhex("0401102100") * 2)
                replies = 3 if nth == 2 else 2
                assert port.read(5 * replies) == bytes.fromhex("048181a900") * replies
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == status


def test_the_result_names_what_the_host_did_not_survive_and_repeats_it(suite):
    source = """
@pytest.mark.testbench_each_fault(kinds=["lose", "repeat"])
def test_careless(device_port):
    assert ping(device_port, timeout=1)

@pytest.mark.testbench_each_fault(delay=0.3)
def test_careful(device_port):
    assert ping(device_port, timeout=0.2, tries=50)
"""
    run = suite(MOTOR, "-n", 1, source=PING + source)
    assert run.outcomes == {"test_careless": "failure", "test_careful": "passed"}, run.output
    assert "test_careful: the host survived 8 of 8 faults" in run.output
    text = run.texts["test_careless"]
    assert "survived 2 of 4 faults" in text
    assert re.findall(r"(?m)^  (\S+): ", text) == ["h2d:lose@ping#1", "d2h:lose@ping#1"]
    assert "Not tried: delay, damage, which the marker leaves out" in text
    again = suite(*shlex.split(re.search(r"with its traffic: pytest (.*)", text)[1]))
    assert again.outcomes == {"test_careless": "failure"}
    assert "assert ping(device_port, timeout=1)" in again.output


def test_a_host_that_hangs_is_ended(suite):
    source = """
each_loss = pytest.mark.testbench_each_fault(kinds=["lose"], timeout=1)

@each_loss
def test_blocks(device_port):
    assert ping(device_port, timeout=None)

@each_loss
def test_spins(device_port):
    answered = ping(device_port, timeout=0.5)
    while not answered:
        try:
            time.sleep(0.01)
        except Exception:
            pass
"""
    run = suite(MOTOR, "-n", 1, source=PING + source)
    assert run.having("failure") == {"test_blocks", "test_spins"}, run.output
    for text in run.texts.values():
        assert "d2h:lose@ping#1: Failed: the host had not ended after 1 s" in text


def test_a_host_that_catches_everything_cannot_hang_the_run(suite):
    source = """
from testbench.pytest_plugin import time_limit
time_limit._INTERRUPTIONS = 1

@pytest.mark.testbench_each_fault(timeout=0.2)
def test_stubborn(device_port):
    while True:
        try:
            time.sleep(100)
        except:
            pass
"""
    run = suite(MOTOR, source=PING + source)
    assert run.status == 1
    assert "test_it.py::test_stubborn: the host had not ended after 0.2 s" in run.output


def test_a_named_fault_of_the_target_must_strike_too(suite):
    run = suite(f"{MOTOR}&faults=d2h:lose@echo", source="def test_it(device): pass")
    assert run.status == 1
    assert "d2h:lose@echo#1 never struck" in run.output


def test_a_port_is_taken_for_real_hardware(suite):
    source = """
@pytest.mark.testbench_each_fault(delay=0.01)
def test_it(device_port):
    ping(device_port, timeout=0.3)
"""
    looped = MOTOR.replace("sim://", "loop://")  # it answers nothing but its echo
    run = suite(looped, "-rs", source=PING + source)
    assert run.outcomes == {"test_it": "skipped"}
    assert "cannot be reset" in run.output
    run = suite(f"{looped}&reset=dtr")
    assert "survived 2 of 2 faults" in run.output
    assert "Not tried: the reply to ping#1" in run.output
    assert "Not tried: repeating or damaging a request" in run.output


def test_minrpc(suite):
    source = """
@pytest.mark.testbench_each_fault(kinds=["lose"], requests=["StartInit", "CallFunc"])
def test_it(device_port):
    with testbench.connect(device_port, timeout=1.5) as device:
        assert device.system_lib()["echo"](7) == 7
"""
    text = suite(source=source).texts["test_it"]
    assert "d2h:lose@CallFunc#1: testbench.errors." in text
    assert "@StartInit" not in text  # our client tries its handshake again


def test_what_proves_nothing_is_no_pass(suite):
    source = """
each_fault, runs = pytest.mark.testbench_each_fault, []

@each_fault
def test_silent(device_port):
    pass

@each_fault
def test_no_port():
    pass

@each_fault(kind=["lose"])
def test_keyword(device_port):
    pass

@each_fault(requests=["pong"])
def test_name(device_port):
    pass

@each_fault(requests=["echo"])
def test_absent(device_port):
    ping(device_port)

@each_fault
def test_broken(device_port):
    assert not ping(device_port)

@each_fault(kinds=["lose"])
def test_wayward(device_port):
    runs.append(runs or ping(device_port))
"""
    run = suite(MOTOR, source=PING + source)
    expected = {
        "test_silent": "no fault was tried",
        "test_no_port": "must take `device_port`",
        "test_keyword": "only the keywords kinds, requests, delay, timeout",
        "test_name": "no request 'pong'",
        "test_absent": "never sent echo",
        "test_broken": "assert not True",
        "test_wayward": "Not tried: the fault h2d:lose@ping#1 never struck",
    }
    assert run.outcomes.keys() == expected.keys(), run.output
    for name, text in expected.items():
        assert text in run.texts[name]


def test_the_example_survives_each_fault_on_its_firmware(suite, tmp_path):
    shutil.copytree(EXAMPLES / "uploader", tmp_path, dirs_exist_ok=True)
    source = """
import upload
from test_upload import TABLE

@pytest.mark.testbench_each_fault(kinds=["lose"], requests=["upload_finish"])
def test_resending(device_port, emulator, monkeypatch):
    assert emulator.get("corrections", "8h") == (0,) * 8  # the device is fresh
    def ask(*args, once=upload.ask):
        try:
            return once(*args)
        except upload.UploadError:
            return once(*args)
    monkeypatch.setattr(upload, "ask", ask)
    monkeypatch.setattr(upload, "ATTEMPTS", 1)
    upload.upload(device_port, TABLE)

def test_crash(device_port, emulator):
    emulator.write(emulator.address("serve") & ~1, bytes.fromhex("ffde"))  # an undefined instruction
    with pytest.raises(upload.UploadError):
        upload.upload(device_port, TABLE, timeout=0.2)

def test_power_cuts(device_port, emulator):
    with pytest.raises(testbench.UsageError, match="firmware to itself"):
        emulator.power_cuts(print)

def test_wrong_mock(device_port, emulator):
    emulator.replace("serve", lambda call: 1 / 0)
    with pytest.raises(Exception):
        upload.upload(device_port, TABLE, timeout=0.2)
"""
    run = suite(f"--testbench-target={node.target()}", source=source)
    assert run.having("failure") == {"test_resending", "test_crash", "test_wrong_mock"}, run.output
    assert len(run.having("passed")) == 4
    assert re.search(r"the host survived (\d\d) of \1 faults", run.output)
    assert re.findall(r"(?m)^  (\S+): ", run.texts["test_resending"]) == ["d2h:lose@upload_finish#1"]
    assert "ZeroDivisionError" in run.texts["test_wrong_mock"]
    assert re.search(r"(?s)has died.*serve", run.texts["test_crash"])


@pytest.mark.parametrize("port", PORTS)
def test_pymodbus(suite, port):
    source = """
from pymodbus.client import ModbusSerialClient

def use(port, retries):
    with ModbusSerialClient(port, baudrate=115200, timeout=0.5, retries=retries) as client:
        assert client.write_register(5, 1234).registers == [1234]

@pytest.mark.testbench_each_fault(delay=0.7)
def test_with_retries(device_port):
    use(device_port, 10)

@pytest.mark.testbench_each_fault(kinds=["lose"])
def test_without(device_port):
    use(device_port, 0)
"""
    run = suite(MODBUS, f"--testbench-port={port}", source=source)
    assert run.outcomes == {"test_with_retries": "passed", "test_without": "failure"}, run.output
    assert "survived 8 of 8 faults" in run.output
    assert "d2h:lose@write_register#1: pymodbus" in run.texts["test_without"]


def test_smpclient(suite):
    source = """
import asyncio
from smpclient import SMPClient
from smpclient.requests.image_management import ImageStatesRead
from smpclient.transport.serial import SMPSerialTransport
from testbench.protocols.smp.sim.images import make_image

IMAGE = make_image(bytes(100), (1, 2, 3))

async def update(port, attempts):
    async with SMPClient(SMPSerialTransport(), port, timeout_s=1) as client:
        assert len((await client.request(ImageStatesRead())).images) == 1  # the device is fresh
        for left in reversed(range(attempts)):
            try:
                return [offset async for offset in client.upload(IMAGE, first_timeout_s=1)][-1]
            except TimeoutError:
                if not left:
                    raise

@pytest.mark.parametrize("attempts", [1, 5])
@pytest.mark.testbench_each_fault(kinds=["lose"], requests=["image-upload"])
def test_update(device_port, attempts):
    assert asyncio.run(update(device_port, attempts)) == len(IMAGE)
"""
    run = suite("--testbench-target=sim://?protocol=smp", source=source)
    assert run.outcomes == {"test_update[1]": "failure", "test_update[5]": "passed"}, run.output
    assert "d2h:lose@image-upload#1: TimeoutError" in run.texts["test_update[1]"]
