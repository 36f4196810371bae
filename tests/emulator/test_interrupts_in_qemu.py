"""Firmware with interrupts in QEMU: that ours is sound, and what `qemu:` says when it stops."""

import pytest

import testbench
from testbench.emulator.qemu.link import QemuLink
from testbench.protocols.minrpc.checks.catalog import CHECKS
from tests.emulator.assembly import IN_FLASH, link_text, program
from tests.emulator.firmwares import (
    CORES,
    NESTED_RESULTS,
    STM32F4_BOARD,
    exception_rules,
    nested_interrupts,
    scheduler,
    stm32f4,
)
from tests.emulator.probes import functions
from tests.emulator.qemu_sessions import PATIENCE, exchange, needs_qemu, receive

pytestmark = needs_qemu


def test_the_rules_of_exceptions():
    with QemuLink(exception_rules()) as link:
        assert receive(link, 9) == b"ABCDEFGHI"


@pytest.mark.parametrize(("core", "line"), NESTED_RESULTS.items(), ids=NESTED_RESULTS)
def test_nested_interrupts(core, line):
    with QemuLink(nested_interrupts(core)) as link:
        assert receive(link, len(line)) == line


@pytest.mark.slow
@pytest.mark.parametrize("core", CORES)
def test_tasks_are_preempted_and_keep_their_sums(core):
    with testbench.connect(f"qemu:{scheduler(core, '-DCONTROL_LOOP')}", timeout=PATIENCE) as device:
        library = device.system_lib()
        assert library["echo"]("x" * 1500) == "x" * 1500
        assert library["nap"](50) >= 50
        assert library["sums"]() > 0
        assert library["preemptions"]() > 0


def test_a_spin_with_interrupts_masked_is_a_plain_spin():
    with QemuLink(stm32f4("-DSYSTICK", "-DERRHANDLER"), str(STM32F4_BOARD)) as link:
        stop = link.diagnose()
        assert link.diagnose() == stop  # looking changed nothing
    assert (stop.summary, functions(stop)) == ("spin: it runs without a look at the UART", ["reset_handler"])


def test_a_spin_is_never_put_down_to_the_tick(tmp_path):
    """The tick's handler takes two fifths of the time, so QEMU is often halted in it."""
    code = """
        ldr r0, =0xe000e010; ldr r1, =25000; str r1, [r0, #4]; movs r1, #7; str r1, [r0]
    1:  b 1b
        .thumb_func
    tick:
        ldr r0, =0xe000e010; ldr r1, =15000
    2:  ldr r2, [r0, #8]; cmp r2, r1; bhi 2b
        bx lr
        .section .vectors
        .space 52
        .word tick
    """
    with QemuLink(link_text(tmp_path, program(code), IN_FLASH)) as link:
        for _ in range(6):
            stop = link.diagnose()
            assert functions(stop) == ["start"]
            assert "may only be waiting" in stop.summary


def test_a_fault_on_the_process_stack_is_named_where_it_happened(tmp_path):
    code = """
        ldr r0, =task_stack + 256; msr psp, r0; movs r0, #2; msr control, r0; isb; bl task
        .thumb_func
    task: udf #0
        .thumb_func
    fault: b fault
        .section .vectors
        .word fault, fault
        .bss
    task_stack: .space 256
    """
    with QemuLink(link_text(tmp_path, program(code), IN_FLASH)) as link:
        stop = link.diagnose()
    assert (stop.kind, functions(stop)[0]) == ("illegal instruction", "task")


@pytest.mark.parametrize("uart", [None, "uart1"])
def test_firmware_on_the_second_uart(tmp_path, uart):
    code = """
        ldr r0, =0x40005000; movs r1, #16; str r1, [r0, #16]; movs r1, #3; str r1, [r0, #8]
    1:  ldr r1, [r0, #4]; lsls r1, #30; bpl 1b
        ldr r1, [r0]; str r1, [r0]; b 1b
    """
    with QemuLink(link_text(tmp_path, program(code), IN_FLASH), uart=uart) as link:
        assert exchange(link, b"ping", 4) == b"ping"
        assert link.diagnose() is None


@pytest.mark.slow
def test_all_the_checks_that_did_not_run_share_one_line(cli):
    done = cli("check", f"qemu:{stm32f4('-DERRHANDLER')}", "--board", STM32F4_BOARD, "--timeout", "0.2")
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("not-run")]
    assert f" and {len(CHECKS) - 2} more: " in line
