"""Scenarios from public bug reports about ports and processes, on ptys and loopback."""

import time
from contextlib import ExitStack, nullcontext

import pytest
import serial

import testbench
from tests.links.peers import (
    Board,
    Scripted,
    echoes,
    is_gone,
    posix_only,
    project,
    pty,
    python,
    simulated,
    tcp,
    telnet,
)

pytestmark = posix_only

DEAF = "exec:" + python("import time; time.sleep(3600)")
SILENT = {
    "pty": lambda folder: pty(),
    "socket": lambda folder: tcp(),
    "exec": lambda folder: nullcontext(DEAF),
    "project": lambda folder: nullcontext(project(folder) + "?quirk=ignores-timeouts"),
    "paced": lambda folder: nullcontext("sim://?boot_delay=3600&write_size=1&write_gap=3600"),
    "slow": lambda folder: nullcontext("sim://?boot_delay=3600&baud=300"),
}


@pytest.mark.parametrize("kind", SILENT)
def test_every_link_obeys_its_deadlines(kind, tmp_path):  # apache/tvm 12074
    with SILENT[kind](tmp_path) as target, testbench.open_link(target) as link:
        assert link.read(0.02) == b""
        with pytest.raises(testbench.DeviceTimeout, match="took only"):
            link.send(bytes(64 << 20), 0.1)


def test_rfc2217_obeys_its_deadlines():  # apache/tvm 12074
    with telnet(Board(Scripted())) as url, testbench.open_link(url) as link:
        assert link.read(0.02) == b""
        with pytest.raises(testbench.DeviceTimeout, match="took only"):
            link.send(bytes(64 << 20), 0.02)


def test_one_long_call_is_given_its_own_timeout():  # apache/tvm 12074
    board = simulated(functions={"slow": lambda: time.sleep(0.2) or 7})
    with pty(board) as path, testbench.connect(path, timeout=60) as device:
        slow, device.timeout = device.system_lib()["slow"], 0.01
        assert slow(timeout=60) == 7


def test_closing_a_stuck_simulator_leaves_no_process():  # apache/tvm 12125
    stuck = (
        "import os, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); child = os.fork();"
        "child and os.write(1, b'%d %d' % (os.getpid(), child)); time.sleep(3600)"
    )
    with testbench.open_link("exec:" + python(stuck)) as link:
        pids = link.read(60).split()
        while link.write(bytes(4096), 0.05):
            pass
    assert [is_gone(int(pid)) for pid in pids] == [True, True]


def test_closing_a_stuck_project_leaves_no_process(tmp_path):  # apache/tvm 12125
    with testbench.open_link(project(tmp_path) + "?quirk=ignores-timeouts") as link:
        link.read(0)
    assert is_gone(int((tmp_path / "pid").read_text()))


def test_dtr_and_rts_are_set_before_opening_so_the_board_is_not_reset():  # pyserial 124, 250
    board = Board(simulated(), reset_line="dtr")
    with telnet(board) as url, testbench.connect(url, dtr=False, rts=False) as device:
        assert echoes(device)
    assert board.history("dtr") == board.history("rts") == [False]
    assert board.device.simulator.counters.resets == 0


def test_a_port_is_configured_once(monkeypatch):  # pyserial 504, 376
    configure, times = serial.Serial._reconfigure_port, []
    monkeypatch.setattr(serial.Serial, "_reconfigure_port", lambda *a, **k: times.append(configure(*a, **k)))
    board = Board(simulated())
    for peer in pty(simulated()), telnet(board):
        with peer as name, testbench.connect(name) as device:
            assert [device.system_lib()["echo"](n, timeout=n) for n in (30, 40, 50)] == [30, 40, 50]
    assert len(times) == 1
    assert board.history("baudrate") == [115_200]


def test_rfc2217_and_a_pty_open_with_the_defaults_but_a_pty_has_no_dtr():  # pyserial 412, 133
    for peer in telnet(Board(simulated())), pty(simulated()):
        with peer as name, testbench.connect(name) as device:
            assert echoes(device)
    with pty() as path, pytest.raises(testbench.LinkError, match=r"a pty, which has no DTR.*--reset-command"):
        testbench.connect(path, reset="dtr")


def test_a_port_opens_exclusively():  # pyserial 86
    with pty(simulated()) as path, testbench.connect(path) as device:
        with pytest.raises(testbench.LinkError, match="it is busy"):
            testbench.connect(path)
        assert echoes(device)


@pytest.mark.parametrize(
    "peer", [pty, tcp, lambda device: telnet(Board(device))], ids=["pty", "tcp", "rfc2217"]
)
def test_a_closed_link_is_never_a_timeout(peer):  # pyserial 86
    with peer(simulated()) as name:
        device = testbench.connect(name, timeout=60)
    with device:
        for _ in range(2):
            with pytest.raises(testbench.LinkClosed):
                echoes(device)


@pytest.mark.parametrize("vanished_before", [False, True])
def test_a_port_that_vanishes_at_a_reset_is_awaited(tmp_path, vanished_before):  # robgonnella/ardi 92
    name = tmp_path / "board"
    # The command removes the port, and leaves a process behind that brings another a little later.
    replug = "import os, sys, time; _, name, new = sys.argv; os.unlink(name); os.fork() and exit();"
    replug += "time.sleep(0.3); os.symlink(new, name)"
    with ExitStack() as old, pty(simulated(rx_buffer=512)) as new:
        name.symlink_to(old.enter_context(pty(simulated())))
        with testbench.connect(name, reset_command=python(replug, name, new), port_wait=60) as device:
            if vanished_before:
                old.close()
            device.reset()
            assert device.max_packet == 512 - 11
            assert echoes(device)


def test_a_port_that_vanishes_only_after_it_was_reopened_is_awaited(tmp_path, monkeypatch):  # likewise
    name = tmp_path / "board"
    with ExitStack() as old, pty(simulated(rx_buffer=512)) as new:
        name.symlink_to(old.enter_context(pty(simulated())))
        with testbench.connect(name, reset_command=python("")) as device:
            reopen = device.link._open

            def reopen_then_replug(patience):
                reopen(patience)
                old.close()
                name.unlink()
                name.symlink_to(new)

            monkeypatch.setattr(device.link, "_open", reopen_then_replug)
            device.reset()
            assert device.max_packet == 512 - 11


def test_a_port_that_never_returns_is_awaited_until_a_deadline(tmp_path):  # robgonnella/ardi 92
    name = tmp_path / "board"
    with pty(simulated()) as path:
        name.symlink_to(path)
        unplug = python("import os, sys; os.unlink(sys.argv[1])", name)
        with (
            testbench.connect(name, reset_command=unplug, port_wait=0.1) as device,
            pytest.raises(testbench.LinkError, match=r"after waiting 0\.1 s for it: there is no such port"),
        ):
            device.reset()
