"""`replay --gdb`, driven by Debian's gdb-multiarch."""

import json
import re
import signal
import socket

import pytest

from testbench.emulator.gdb_server.halting import Access, Halting, Watchpoint
from testbench.emulator.image.image import load_image
from testbench.emulator.link import EmulatorLink
from testbench.emulator.machine.machine import Machine
from testbench.fuzz.findings import load_finding
from testbench.fuzz.replay import replay
from testbench.wire.loader import load_protocol
from tests.emulator.assembly import link_text
from tests.emulator.firmwares import NESTED_RESULTS, nested_interrupts, scheduler
from tests.emulator.gdb_sessions import needs_gdb, on_both, replaying, waiting
from tests.emulator.motor import motor
from tests.emulator.probes import probe

LONG_NAME = "7800000000000000 09000000 01000000 0b000000 6400000000000000" + "78" * 100  # a lookup
UNKNOWN_TYPE = "1800000000000000 0e000000 02000000 06000000 030000a2 a600010000000000"


def finding(folder, packet):
    path = folder / "finding.json"
    actions = [{"packet": packet.replace(" ", "")}]
    path.write_text(json.dumps({"format": "testbench-case", "version": 1, "actions": actions}))
    return path


def debug(elf, path, *commands, status=1):
    with replaying(elf, path, status=status) as session:
        return session(*commands)


@pytest.mark.slow
@needs_gdb
@on_both
def test_it_stops_at_a_crash_on_the_same_cycle_however_it_is_halted_on_the_way(core, tmp_path):
    elf, path = scheduler(core, bug="stack-overrun"), finding(tmp_path, LONG_NAME)
    with EmulatorLink(elf) as link:
        assert replay(load_finding(path), link)
        expected = f"cycle {link.machine.now}, {link.machine.status.exceptions} interrupts taken"
    meddling = [
        *("run", "monitor time", "starti"),
        *(
            "break keep_byte",
            "continue",
            "backtrace",
            "monitor backtrace",
            "continue",
            "print/x byte",
            "next 3",
            "delete",
            "stepi 300",
        ),
        *("watch ticks", "continue", "delete", "rwatch tail", "continue", "delete"),
        *("tbreak minrpc_give_global", "continue", "print name", "step 20", "continue", "monitor time"),
    ]
    output = debug(elf, path, *meddling, "frame")
    assert output.count(expected) == output.count("SIGSEGV") == 2, output
    assert "wild jump" in output
    assert re.search(r"Breakpoint 1, .*keep_byte \(byte=(byte@entry=)?255", output)
    assert core == "rv32" or "<signal handler called>" in output
    assert re.search(r"in keep_byte .*\n  called from uart_handler .*\n(.*\n)*.* interrupted run ", output)
    assert "$1 = 0xfd" in output
    old, new = map(int, re.search(r"Old value = (\d+)\nNew value = (\d+)\n.*count_tick", output).groups())
    assert new == old + 1
    assert re.search(r"read watchpoint 3: tail\n\nValue = \d+", output)
    assert "'x' <repeats 100 times>" in output
    assert re.search(r"#0 .*minrpc_give_global", output)
    assert "timing" not in output
    assert "sp alias" not in output


@needs_gdb
@pytest.mark.slow
@on_both
def test_a_hang_can_be_stepped_round(core, tmp_path):
    elf = scheduler(core, bug="unknown-type-hang")
    commands = "continue", "backtrace", "set $before = $pc", "stepi", "print $pc == $before"
    output = debug(elf, finding(tmp_path, UNKNOWN_TYPE), *commands)
    assert "SIGXCPU" in output
    assert re.search(r"#0 .*read_argument(.*\n)+#\d .*minrpc_on_frame", output), output
    assert "$1 = 1" in output


@needs_gdb
@pytest.mark.slow
@on_both
def test_memory_and_registers_can_be_changed_and_functions_called(core, tmp_path):
    elf = scheduler(core, bug="stack-overrun")
    argument, real = ("$a0", "$ft0.double") if core == "rv32" else ("$r0", "$d8")
    commands = [
        *("break *minrpc_give_global", "continue", f"set *(char *)({argument} + 4) = 0"),
        *(f"set {argument} = {argument} + 1", f"x/s {argument}", f"set {real} = 1.5", "stepi"),
        *(f"print {real}", "set $ticks = ticks", "call (void)count_tick()", "print ticks - $ticks"),
        *("x/w 0x70000000", "delete", "continue"),
    ]
    output = debug(elf, finding(tmp_path, LONG_NAME), *commands)
    assert '"xxx"' in output
    assert "$1 = 1.5" in output
    assert "$2 = 1" in output, output
    assert "Cannot access memory at address 0x70000000" in output
    assert "timing is no longer that of the run with no debugger" in output
    assert "The finding has ended" in output
    assert "SIGSEGV" not in output


@needs_gdb
def test_a_finding_in_a_described_protocol(tmp_path):
    elf, description = motor()
    protocol = load_protocol(description)
    document = {"format": "testbench-case", "version": 2, "protocol": protocol.stored()}
    path = tmp_path / "finding.json"
    path.write_text(json.dumps(document | {"actions": [{"packet": "03020384"}]}))
    output = debug(elf, path, "watch speeds[2]", "continue", "backtrace", status=0)
    assert re.search(r"New value = 900\n(.*\n)+#0 .*set_speed", output), output


@pytest.mark.slow
def test_ctrl_c_ends_a_replay_that_is_halted_and_bad_packets_do_not(tmp_path):
    def ask(payload, checksum=None):
        client.sendall(b"$%s#%02x" % (payload, sum(payload) & 0xFF if checksum is None else checksum))
        reply = b""
        while reply != b"-" and reply[-3:-2] != b"#":
            reply += client.recv(1)
        return reply[2:-3] if reply != b"-" else None

    with waiting("replay", finding(tmp_path, LONG_NAME), "--target", scheduler("m4")) as (process, address):
        with socket.create_connection(("127.0.0.1", int(address.partition(":")[2])), 60) as client:
            assert ask(b"g", checksum=0) is None
            for payload in b"m", b"mzz,1", b"m-4,4", b"P99=00", b"Pf=00", b"M0,1:0", b"z0,4,2", b"Z2,1":
                assert ask(payload) == b"E01"
            assert ask(b"p99") == ask(b"G00") == b"E01"
            # All registers at once, with a new value for sp, which is also msp or psp.
            registers, sp = ask(b"g"), b"00080020"
            assert ask(b"G" + registers[: 8 * 13] + sp + registers[8 * 14 :]) == b"OK"
            assert ask(b"pd") == sp
            assert ask(b"s").startswith(b"T05")
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize(("core", "line"), NESTED_RESULTS.items(), ids=NESTED_RESULTS)
def test_the_hooks_leave_nested_interrupts_as_they_were(core, line):
    def run(hooked):
        machine, halts = Machine(load_image(nested_interrupts(core)), 0), []
        machine.controls.budget = 1 << 30
        if hooked:
            halting = Halting(machine, lambda *why: halts.append(why))
            halting.watchpoints.append(Watchpoint(0x40004000, 0x40004003, Access.WRITE))
            halting.resume(step=False)
        while not machine.output.endswith(b"\n"):
            machine.run(1_000_000)
        assert sum(watchpoint is not None for _, watchpoint in halts) == hooked * len(line)
        return machine.take_output(), machine.now

    assert run(hooked=True) == (line, run(hooked=False)[1])


# The tick's handler mixes the address of each interrupted instruction into r5.
LONG_BLOCKS = """
.word 0x20001000, start; .fill 13, 4, 0; .word tick
.global start
.thumb_func
start: ldr r0, =0xe000e010; movw r1, #1008; str r1, [r0, #4]; movs r1, #7; str r1, [r0]
mov r0, #0x20000000; b 1f
.ltorg
1: .rept 700; adds r4, #1; str r4, [r0]; .endr; b 1b
.thumb_func
tick: ldr r1, [sp, #24]; add r5, r1, r5, ror #3; bx lr
"""


def test_the_hooks_let_no_interrupt_into_a_long_run_of_instructions(tmp_path):
    def run():
        machine.restore(start)
        machine.run(200_000)
        return machine.now, machine.status.exceptions, machine.engine.registers()

    machine = Machine(load_image(link_text(tmp_path, LONG_BLOCKS, ". = 0; .text : { *(.text) }")))
    machine.controls.budget, start = 1 << 30, machine.save()
    alone = run()
    Halting(machine, lambda *_: None).resume(step=False)
    assert run() == alone
    assert alone[1] > 100


@pytest.mark.slow
def test_what_cannot_be_debugged_is_refused(cli, tmp_path):
    path = finding(tmp_path, LONG_NAME)
    assert "needs a firmware file" in cli("replay", path, "--gdb", 0).stderr
    assert "takes one finding, not 2" in cli("replay", path, path, "--target", probe(), "--gdb", 0).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", probe(), "--tcp", 0, "--gdb", taken.getsockname()[1])
    assert (done.returncode, "cannot listen for gdb" in done.stderr) == (2, True)
