"""A hang is told from idleness while ticks, heartbeats and control loops go on."""

import pytest

import testbench
from testbench.emulator.link import EmulatorLink
from tests.emulator.firmwares import STM32F4_BOARD, scheduler, stm32f4
from tests.emulator.probes import functions
from tests.firmware.peer import Peer
from tests.firmware.triggers import TRIGGERS

SCHEDULERS = [("m3",), ("rv32",), ("m3", "-DQUIET", "-DBUSY_IDLE"), ("m3", "-DCONTROL_LOOP")]


def deadlock(link):
    assert not TRIGGERS["lock-leak"][0](Peer(link))
    assert link.read(1) == b""
    return link.diagnose()


@pytest.mark.slow
@pytest.mark.parametrize("board", [str(STM32F4_BOARD), "stm32f4"], ids=["version 1", "built in"])
def test_a_deadlock_under_systick_is_a_spin_in_its_own_function(board):
    with EmulatorLink(stm32f4("-DSYSTICK", bug="lock-leak"), board) as link:
        stop = deadlock(link)
    assert stop.kind == "spin"
    assert "minrpc_heap_allocate" in functions(stop)[:2]


@pytest.mark.slow
@pytest.mark.parametrize("build", SCHEDULERS, ids=" ".join)
def test_a_deadlock_in_a_task_is_a_spin_and_no_stack_overflow(build):
    with EmulatorLink(scheduler(*build, bug="lock-leak")) as link:
        stop = deadlock(link)
    assert stop.kind == "spin"
    assert "minrpc_heap_allocate" in functions(stop)[:2]
    assert "serve" in functions(stop)


@pytest.mark.slow
@pytest.mark.parametrize("build", SCHEDULERS, ids=" ".join)
def test_silence_under_a_scheduler_is_idleness_and_costs_little(build):
    with EmulatorLink(scheduler(*build)) as link:
        link.read(0)
        link.write(b"noise", 0)
        before = link.machine.status.instructions
        assert link.read(1) == b""
        assert link.machine.status.instructions - before < link.budget / 2
        assert link.diagnose() is None


def test_an_error_handler_that_masks_the_tick_is_a_plain_spin():
    with EmulatorLink(stm32f4("-DSYSTICK", "-DERRHANDLER"), "stm32f4") as link:
        stop = link.diagnose()
    assert (stop.summary, functions(stop)) == ("spin: an endless loop", ["reset_handler"])


@pytest.mark.parametrize("flag", ["-DHEARTBEAT", "-DWORK"])
def test_a_heartbeat_or_a_control_loop_is_no_hang(flag):
    with testbench.connect(stm32f4("-DSYSTICK", flag), board="stm32f4") as device:
        assert device.system_lib()["echo"](7) == 7
        while device.link.read(0):
            pass
        assert device.link.diagnose() is None


def test_a_heartbeat_does_not_prolong_a_wait():
    with EmulatorLink(stm32f4("-DHEARTBEAT"), "stm32f4") as link:
        link.read(0)
        link.write(b"noise", 0)
        heard = [link.read(left / 1000) for left in range(2000, 1994, -1)]
    assert heard == [b"alive\r\n"] * 5 + [b""]  # a beat every 0.6 s, and a wait of 3
