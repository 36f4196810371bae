"""Serial ports on USB: each controller, the host's ways, and what is said when a port fails."""

from contextlib import ExitStack
from functools import partial

import pytest

import testbench
from testbench.emulator.native import usb
from testbench.errors import LinkClosed, NeverListened
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import CaseRunner
from testbench.fuzz.guided.timing import every_placement, play_fairly
from tests.emulator.firmwares import METER
from tests.emulator.probes import functions
from tests.emulator.usb_firmwares import CHIPS, CONTROLLERS, echo, meter, server
from tests.fuzz.planted import Bug, find


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda target: stack.enter_context(testbench.open_link(target, protocol="raw"))


@pytest.fixture(params=CONTROLLERS)
def chip(request):
    return request.param


def answer(link, data):
    link.write(data, 0)
    return b"".join(iter(lambda: link.read(1), b""))


def line(size):
    return bytes(0x30 + at % 75 for at in range(size - 1)) + b"\n"


def variable(link, name):
    return link.machine.memory.word(link.machine.image.program.addresses[name])


@pytest.mark.parametrize("chip", CHIPS)
def test_the_port_is_found_and_echoes_across_packets(start, chip):
    link = start(echo(chip))
    for size in (1, 2, 63, 64, 65, 128, 1000):
        assert answer(link, line(size)) == line(size)
    assert (link.diagnose(), link.assumptions(), link.machine.status.lost) == (None, (), 0)


@pytest.mark.parametrize("flag", ["-DPOLLED", "-DSENDS_AT_FRAMES", "-DBUG=NO_LINE_CODING"])
def test_other_ways_to_serve_a_port(start, chip, flag):
    link = start(echo(chip, flag))
    assert answer(link, line(64) + line(200)) == line(64) + line(200)
    assert link.diagnose() is None


def test_endless_empty_packets_are_silence(start):
    link = start(echo("g0", "-DBUG=EMPTY_PACKETS"))
    before = link.seconds
    assert answer(link, line(5)) == line(5)
    assert link.seconds - before == pytest.approx(1.5, abs=0.01)


def test_a_store_to_the_rom_passes_only_during_the_enumeration(start):
    link = start(echo("rp2040", "-DSTORES_TO_NULL=CONTROL"))
    assert answer(link, line(5)) == line(5)
    assert link.machine.memory.word(0) == start(echo("rp2040")).machine.memory.word(0)
    with pytest.raises(LinkClosed, match="0x00000000 is read-only"):
        answer(start(echo("rp2040", "-DSTORES_TO_NULL=BULK_IN")), line(5))


def test_a_flood_waits_until_there_is_room(start, chip):
    flood = line(1000) * 20
    assert answer(start(echo(chip)), flood) == flood


def test_the_line_coding_has_the_baud_rate(start):
    assert variable(start(echo("f4") + "&baud=250000"), "baud") == 250_000


def test_a_missing_empty_packet_is_named(start, chip):
    link = start(echo(chip, "-DBUG=NO_EMPTY_PACKET"))
    assert answer(link, line(63)) == line(63)
    assert answer(link, line(64)) == b""
    stop = link.diagnose()
    assert (stop.kind, stop.halted) == ("usb", False)
    assert "a full packet of 64 bytes, and no empty packet (ZLP) follows" in stop.summary
    assert answer(link, line(2)) == line(64) + line(2)
    assert link.diagnose() is None


@pytest.mark.parametrize(
    ("bug", "request_size", "cause"),
    [
        ("NOT_REARMED", 70, "OUT endpoint 1 has not been made ready again, so the host still has 6 bytes"),
        ("LONG_PACKET", 40, "IN endpoint 2 sent a longer packet than its descriptor allows"),
    ],
)
def test_other_faults_of_an_endpoint_are_named(start, bug, request_size, cause):
    link = start(echo("g0", f"-DBUG={bug}"))
    assert answer(link, line(request_size)) == b""
    assert cause in link.diagnose().summary


def test_it_is_enumerated_again_after_each_kind_of_reset(start, chip):
    link = start(echo(chip))
    assert (answer(link, b"!a\n"), variable(link, "resets")) == (b"", 2)
    assert answer(link, line(70)) == line(70)
    assert (answer(link, b"!r\n"), variable(link, "resets")) == (b"", 1)
    assert link.take_restart().kind == "restart"
    assert answer(link, line(70)) == line(70)
    link.reboot()
    assert answer(link, line(70)) == line(70)


def test_a_port_that_is_gone_is_named(start, chip):
    link = start(echo(chip))
    assert answer(link, b"!d\n") + answer(link, line(5)) == b""
    assert link.diagnose().summary == "usb: the port is gone, as it has detached its device on USB"


@pytest.mark.parametrize("flags", [(), ("-DPOLLED",), ("-DSENDS_AT_FRAMES",)])
def test_a_hang_is_found(start, flags):
    link = start(echo("f4", *flags))
    assert answer(link, b"!h\n" + line(1000)) == b""
    stop = link.diagnose()
    assert (stop.kind, functions(stop)[0]) == ("spin", "hang")


def test_a_crash_is_found(start):
    with pytest.raises(LinkClosed, match="crashed"):
        answer(start(echo("f4")), b"!c\n")


@pytest.mark.parametrize("flags", [(), ("-DPOLLED",)])
def test_an_idle_port_costs_next_to_nothing(start, chip, flags):
    link = start(echo(chip, *flags))
    before = link.machine.status.instructions
    link.advance(60)
    assert link.machine.status.instructions - before < 50_000


def test_a_snapshot_holds_transfers_that_are_under_way(start, chip):
    link = start(echo(chip))
    link.write(line(1000), 0)
    link.advance(0.0003)
    assert 0 < link.machine.unread < 1000
    snapshot = link.snapshot()
    first = answer(link, b""), link.seconds
    link.restore(snapshot)
    assert (answer(link, b""), link.seconds) == first
    assert first[0] == line(1000)


@pytest.mark.parametrize(
    ("option", "reply"), [("", b"ab\n"), ("&uart=usb", b"ab\n"), ("&uart=USART2", b">AB*")]
)
def test_the_port_wins_over_a_console_unless_that_is_asked_for(start, option, reply):
    assert answer(start(echo("f4", "-DCONSOLE") + option), b"ab\n") == reply


def test_a_silent_port_points_to_the_console(start):
    link = start(echo("f4", "-DCONSOLE"))
    assert answer(link, b"no end of line") == b""
    assert "it also receives on USART2, which --uart chooses" in link.explain_silence(None)


def test_a_uart_is_used_if_the_device_has_no_port(start):
    assert answer(start(echo("f4", "-DCONSOLE", "-DBUG=NO_PORT")), b"ab\n") == b">AB*"


@pytest.mark.parametrize(
    ("flag", "option", "cause"),
    [
        ("-DBUG=NO_PORT", "", "no CDC-ACM serial port (its interfaces: vendor-specific, HID, mass storage)"),
        ("-DBUG=STALLS", "", "USB has not been enumerated: it stalled SET_CONFIGURATION"),
        ("-DBUG=DEAF", "", "USB has not been enumerated: it did not answer GET_DESCRIPTOR for the device"),
        ("-DON_UART", "&uart=USB", "it has not attached its device on USB"),
    ],
)
def test_a_device_with_no_open_port_gets_no_verdict(flag, option, cause):
    with pytest.raises(NeverListened) as caught:
        testbench.connect(server("f4", flag) + option)
    assert cause in str(caught.value)


def test_the_status_is_mirrored_whole(start):
    link = start(echo("g0"))
    machine = link.machine
    status = usb.status(machine.engine.core, machine.controls.uart)
    assert (status.phase, status.request) == (usb.Phase.OPEN, usb.Request.SET_CONTROL_LINES)
    assert status.classes[: status.interface_count] == [0xFF, 2, 10]
    assert usb.status(machine.engine.core, 0) is None


@pytest.mark.slow
def test_the_server_keeps_the_contract(cli, chip):
    done = cli("check", server(chip))
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_the_fuzzer_gets_past_a_comparison(tmp_path):
    bug = Bug(partial(meter, "f4", "-DBUG=WIDE_KEY"), "crash in unlock", METER)
    assert find({"key": bug}, tmp_path)[0].keys() == {"key"}


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "has_race"), [((), False), (("-DBUG=COUNTER",), True)])
def test_a_placed_interrupt_finds_a_race_and_blames_nothing_else(flags, has_race):
    with testbench.open_link(server("f4", "-DSENDS_AT_FRAMES", *flags)) as link:
        runner = CaseRunner(link, timeout=2)
        cases = every_placement(runner, (Action(runner.grammar.plainest),))
        assert cases
        assert any(play_fairly(runner, case).failure for case in cases) == has_race
