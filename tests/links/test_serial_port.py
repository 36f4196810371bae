import errno
import json
import os
import socket
from types import SimpleNamespace

import pytest
import serial
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

import testbench
from testbench.cli.main import main
from testbench.links.transports.process import run_command, split_command
from testbench.protocols.minrpc.wire.frames import encode_frame
from testbench.protocols.minrpc.wire.session import TERMINATE
from testbench.targets.target import parse_target
from tests.links.peers import Board, Scripted, echoes, posix_only, pty, python, simulated, tcp, telnet

pytestmark = posix_only

APPEND = "import sys; print(*sys.argv[2:], file=open(sys.argv[1], 'a'))"


@pytest.fixture
def plug(monkeypatch):
    """Lists a path as a USB port."""
    ports = []
    monkeypatch.setattr(list_ports, "comports", lambda: ports)

    def plug(path, number, location="1-1"):
        port = ListPortInfo(path, skip_link_detection=True)
        vars(port).update(
            vid=0x2341, pid=0x43, serial_number=number, location=location, description="Uno\x1b[2J"
        )
        ports.append(port)

    return plug


def test_ports_are_listed_with_the_name_to_use(plug, capsys):
    assert main(["ports"]) == 0
    assert "no serial ports" in capsys.readouterr().err
    plug("/dev/ttyACM0", "7C:DF", "1-2:1.2")
    plug("/dev/ttyACM1", "7C:DF", "1-2:1.0")
    plug("/dev/ttyACM2", "A1")
    main(["ports"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows[0] == ["/dev/ttyACM2", "2341:0043", "A1", "usb:A1", r"Uno\x1b[2J"]
    main(["ports", "--json"])
    names = {port["device"]: port["target"] for port in json.loads(capsys.readouterr().out)["ports"]}
    assert names == {"/dev/ttyACM2": "usb:A1", "/dev/ttyACM1": "usb:7C:DF/1", "/dev/ttyACM0": "usb:7C:DF/2"}


def test_a_board_is_named_by_its_serial_number_and_flashed_once(plug, tmp_path):
    log = tmp_path / "log"
    with pty(simulated()) as path:
        plug(path, "AB12")
        target = parse_target("usb:AB12", flash_command=python(APPEND, log, "{serial}", "{port}"))
        for _ in range(2):
            with testbench.connect(target) as device:
                assert echoes(device)
        with pytest.raises(testbench.LinkError, match=r"no such port.*finds usb:AB12"):
            testbench.connect("usb:AB1")
    assert log.read_text() == f"AB12 {path}\n"


def test_a_reset_command_has_the_port_to_itself():
    take_port = "import serial, sys; serial.Serial(sys.argv[1], exclusive=True)"
    with (
        pty(simulated()) as path,
        testbench.connect(path, reset_command=python(take_port, "{port}")) as device,
    ):
        assert (device.link.traits.resettable, device.link.traits.disposable) == (True, False)
        tensor = device.empty(4)
        device.reset()
        assert echoes(device)
        with pytest.raises(testbench.DeviceReset):
            tensor.numpy()


def test_a_command_that_fails_or_hangs_is_shown():
    with pytest.raises(testbench.LinkError, match=r"(?s)flash command exited with status 1.*\| no probe"):
        testbench.connect("loop://", flash_command=python("exit('no ' + 'probe')"))
    with pytest.raises(testbench.LinkError, match="cannot run the flash command no-such-tool"):
        testbench.connect("loop://", flash_command="no-such-tool")
    with pytest.raises(testbench.LinkError, match="did not end"):
        run_command(split_command(python("import time; time.sleep(3600)")), "reset", timeout=0.1)


@pytest.mark.parametrize("line", ["dtr", "rts"])
def test_a_pulse_resets_the_board(line):
    board = Board(simulated(), reset_line=line)
    with telnet(board) as url, testbench.connect(url, reset=line) as device:
        assert (device.link.traits.resettable, device.link.traits.disposable) == (True, False)
        device.reset()
        assert echoes(device)
    assert board.history(line) == [False, True, False]
    assert board.device.simulator.counters.resets == 1


def test_the_line_is_set_up_as_asked():
    board = Board(simulated())
    with telnet(board) as url, testbench.open_link(f"{url}?timeout=30&baud=57600&flow=rtscts") as link:
        assert (board.baudrate, board.rtscts, link.traits.byte_time) == (57600, True, 10 / 57600)


@pytest.mark.parametrize("peer", [pty, tcp])
def test_a_port_with_no_wire_takes_no_time_unless_it_is_given_a_baud_rate(peer):
    for baud, byte_time in (None, 0), (9600, 10 / 9600):
        with peer() as name, testbench.open_link(name, baud=baud) as link:
            assert link.traits.byte_time == byte_time


def test_a_socket_is_read_in_bulk():
    with tcp(Scripted(lambda data: bytes(100_000))) as url, testbench.open_link(url) as link:
        link.send(b"?", 30)
        sizes = []
        while sum(sizes) < 100_000:
            sizes.append(len(link.read(30)))
    assert len(sizes) < 200


def test_ports_that_cannot_be_opened_say_what_to_try(tmp_path, monkeypatch):
    with pytest.raises(testbench.LinkError, match=r"no such port.*testbench ports"):
        testbench.connect(tmp_path / "ttyACM9")
    with pytest.raises(testbench.LinkError, match="project:"):
        testbench.connect(tmp_path)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(testbench.LinkError, match=r"refused.*server is running"):
            testbench.connect(f"socket://127.0.0.1:{unused.getsockname()[1]}")

    def forbid(path, flags):  # root can open any real file
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(serial.serialposix, "os", SimpleNamespace(**vars(os) | {"open": forbid}))
    with pytest.raises(testbench.LinkError, match=r"no permission.*dialout"):
        testbench.connect(tmp_path / "ttyACM0")


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (lambda data: b"\x80\x00\xf8\x78\xe0", r"only garbage came.*--baud"),
        (lambda data: b"boot\n" + encode_frame(TERMINATE.encode()), r"reboot loop.*watchdog"),
        (lambda data: data, "echoes what is sent"),
        (lambda data: b"", "firmware is running"),
    ],
)
def test_a_failed_handshake_says_what_to_try(answer, advice):
    with pytest.raises(testbench.HandshakeError, match=advice):
        testbench.connect(Scripted(answer))


def test_dtr_is_written_again_with_each_change_of_rts():
    board = Board(simulated(), reset_line="rts")
    with telnet(board) as url, testbench.connect(url, reset="rts", dtr=False) as device:
        board.settings.clear()
        device.reset()
    lines = [setting for setting in board.settings if setting[0] in ("dtr", "rts")]
    assert lines == [("rts", True), ("dtr", False), ("rts", False), ("dtr", False)]


@pytest.mark.parametrize(("options", "named"), [({"reset": "dtr"}, True), ({}, False)])
def test_silence_with_dtr_off_points_to_native_usb(options, named):
    with telnet(Board(Scripted())) as url, pytest.raises(testbench.HandshakeError) as caught:
        testbench.connect(url, timeout=0.1, **options)
    assert ("native USB" in str(caught.value)) == named
