import re
import sys
from urllib.parse import quote

import pytest

from testbench.fuzz.case import Action
from testbench.fuzz.findings import Finding
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.packets import Code, Syscall
from tests.links.peers import posix_only, python

VERDICTS = """
from hypothesis import given, settings
from testbench import strategies
from testbench.protocols.minrpc.wire.packets import Code, Syscall
from testbench.protocols.minrpc.wire.values import CPU, UINT8

def leak(device):
    device.request(Syscall(Code.DevAllocData, (CPU, 40, 8, UINT8)))

def test_fails(device):
    device.system_lib()["say"]()
    assert device.system_lib()["echo"]("ping") == "pong"

def test_leaks(device):
    leak(device)

@pytest.mark.testbench_expect("leak")
def test_leaks_as_expected(device):
    leak(device)

@pytest.mark.testbench_expect("bad-crc")
def test_expects_something_else(device):
    leak(device)

@pytest.mark.testbench_expect("leek")
def test_misspells(device):
    pass

def test_violates(device):
    device.link.send(bytes.fromhex("fffd030000000000020000"), 1)

@pytest.fixture
def tensor(device):
    tensor = device.array([1, 2])
    yield tensor
    assert list(tensor.numpy()) == [1, 2]

def test_shares_the_device_with_a_fixture(tensor, device):
    device.empty(3)

def test_leaks_beside_a_fixture(tensor, device):
    leak(device)

def test_reads_the_log(device, wire_log):
    device.system_lib()["echo"](41)
    assert wire_log.replies[-1].packet.value == 41

@settings(max_examples=5)
@given(array=strategies.tensors())
def test_property(device, array):
    assert device.array(array).numpy().tobytes() == array.tobytes()

class TestInAClass:
    @settings(max_examples=5)
    @given(packet=strategies.packets())
    def test_method(self, device, packet):
        assert device.max_packet

@pytest.mark.parametrize("device", ["cpu"])
def test_has_a_device_of_its_own(device):
    assert device == "cpu"
"""


@pytest.mark.slow
def test_verdicts_and_what_a_failure_shows(suite, tmp_path, cli):
    run = suite(source=VERDICTS)
    assert run.having("failure") == {
        "test_fails",
        "test_leaks",
        "test_expects_something_else",
        "test_violates",
    }
    assert run.having("error") == {"test_misspells", "test_leaks_beside_a_fixture"}
    assert len(run.having("passed")) == 6
    assert "40 bytes" in run.texts["test_leaks"]
    assert 'testbench_expect("bad-crc")' in run.texts["test_violates"]
    assert "'leek' is not a kind" in run.texts["test_misspells"]
    for text in run.output, run.texts["test_fails"]:
        assert 'Return "ping"' in text
        assert "hello from the device" in text
    assert len(list((tmp_path / "testbench-captures").iterdir())) == 5
    (capture,) = tmp_path.glob("testbench-captures/*test_fails*")
    assert str(capture) in run.output
    assert 'Return "ping"' in cli("decode", capture).stdout


def test_other_suites_load_nothing(suite):
    source = """
import sys
def test_it():
    assert {name for name in sys.modules if name.startswith(("testbench", "numpy", "serial"))} == {
        "testbench", "testbench.pytest_plugin", "testbench.pytest_plugin.host_programs"
    }
"""
    run = suite(source=source)
    assert run.outcomes == {"test_it": "passed"}, run.output
    assert "testbench:" not in run.output


@pytest.mark.slow
@posix_only
def test_a_wedged_device_does_not_fail_the_next_test(suite, tmp_path):
    (tmp_path / "kernels.py").write_text("import time\ndef hang():\n    time.sleep(3600)\n")
    source = """
def test_wedges(device):
    device.system_lib()["hang"](timeout=0.05)

def test_next(device):
    assert device.system_lib()["echo"](1) == 1
"""
    target = f"exec:{sys.executable} -m testbench serve --stdio --functions kernels.py"
    run = suite("--testbench-target", target, "--testbench-timeout=60", source=source)
    assert run.outcomes == {"test_wedges": "failure", "test_next": "passed"}, run.output


@pytest.mark.slow
def test_a_device_that_was_wedged_unnoticed_is_revived(suite):
    source = """
def test_wedges(device):
    device.release_all()
    device.link.inner.inner.inner.simulator.feed = lambda data: None

def test_next(device):
    assert device.system_lib()["echo"](1) == 1
"""
    run = suite(source=source)
    assert run.outcomes == {"test_wedges": "passed", "test_next": "passed"}, run.output


def test_a_failing_flash_command_runs_once(suite, tmp_path):
    flash = python("print(file=open('flashes', 'a')); exit('no probe')")
    source = "def test_a(device): pass\ndef test_b(device): pass"
    run = suite(f"--testbench-target=loop://?flash_command={quote(flash)}", source=source)
    assert run.having("error") == {"test_a", "test_b"}
    assert "| no probe" in run.texts["test_b"]
    assert (tmp_path / "flashes").read_text() == "\n"


@pytest.mark.slow
def test_each_test_runs_on_each_target_and_finds_its_own_capture(suite, tmp_path):
    source = """
@pytest.mark.parametrize("word", ["a-b", "A-b", "../x"])
def test_echo(device, word):
    assert device.system_lib()["echo"](word) == word
"""
    (tmp_path / "pytest.ini").write_text("[pytest]\ntestbench_target =\n  sim://\n  sim://?heap=0\n")
    run = suite("--testbench-record=kept", source=source)
    assert len(run.having("passed")) == 6, run.output
    assert [len(list(folder.iterdir())) for folder in (tmp_path / "kept").iterdir()] == [3, 3]

    changed = source.replace('"../x"', '"../x", "new"').replace("](word)", "](word.lower())")
    run = suite("--testbench-target=replay:kept/sim", "-k", "not x", source=changed)
    assert run.outcomes == {
        "test_echo[a-b]": "passed",
        "test_echo[A-b]": "failure",
        "test_echo[new]": "error",
    }
    assert "departs from" in run.texts["test_echo[A-b]"]
    assert "--testbench-record" in run.texts["test_echo[new]"]


@pytest.mark.slow
def test_the_contract_fails_on_a_device_that_breaks_it(suite):
    source = "test_contract = testbench.contract_tests()"
    run = suite("--testbench-target=sim://?rx_buffer=512&fifo=300", "-x", source=source)
    (failed,) = run.having("failure")
    assert "overrun" in run.texts[failed]


@pytest.mark.slow
def test_each_finding_is_a_test_that_fails_while_its_bug_is_there(suite, tmp_path):
    folder = tmp_path / "regressions" / "findings"
    for cause, size in ("short", 1), ("long", 400):
        lookup = CLASSIC.encode(Syscall(Code.GetGlobalFunc, ("x" * size,)))
        Finding((Action(lookup),), cause).write(folder)
    Finding((Action(),), "differs", compared=True).write(folder)
    (folder.parent / "test_found.py").write_text(
        "import testbench\ntest = testbench.finding_tests('findings')"
    )
    run = suite("--testbench-target=sim://?rx_buffer=512&fifo=300")
    outcomes = {name.partition("-")[0]: outcome for name, outcome in run.outcomes.items()}
    assert outcomes == {"test[short": "passed", "test[long": "failure", "test[differs": "skipped"}, run.output


WEDGING_PROPERTIES = """
from hypothesis import Phase, given, settings, strategies as st

@pytest.fixture(autouse=True)
def a_long_frame_wedges_it_until_a_reset(testbench_visit):
    link = testbench_visit.device.link.inner.inner.inner
    simulator, wedged = link.simulator, []
    def write(data, timeout):
        if len(data) > 2000:
            wedged.append(simulator.counters.resets)
        if simulator.counters.resets not in wedged:
            simulator.feed(data)
        return len(data)
    link.write = write

def wedge_from_100(device, n):
    device.system_lib()["echo"](bytes(2000 if n >= 100 else 0))

@settings(derandomize=True, database=None, phases=[Phase.generate, Phase.shrink])
@given(n=st.integers(0, 1000))
def test_shrinks(device, n):
    wedge_from_100(device, n)

@pytest.fixture
def held(device):
    return device.empty(1)

@settings(derandomize=True, database=None)
@given(n=st.sampled_from([0, 777]))
def test_stops(device, held, n):
    wedge_from_100(device, n)
"""


@pytest.mark.slow
def test_a_property_that_wedges_the_device_blames_the_right_example(suite):
    run = suite(source=WEDGING_PROPERTIES)
    assert run.having("failure") == {"test_shrinks", "test_stops"}, run.output
    assert "n=100," in run.texts["test_shrinks"]
    assert re.search(r"not answered since the example .*n=777", run.texts["test_stops"])
