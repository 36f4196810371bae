"""The Cortex-M's own faults and system registers. Each case of firmware/processor.c also runs in QEMU."""

import re

import pytest

from testbench.emulator.image.image import load_image
from testbench.emulator.link import EmulatorLink
from testbench.emulator.machine.machine import Machine
from testbench.emulator.native import Exit
from testbench.emulator.qemu.link import QemuLink
from testbench.emulator.stops.traps import Cause
from tests.emulator.assembly import IN_FLASH, link_text, program
from tests.emulator.firmwares import FOLDER, processor
from tests.emulator.probes import ask, crash, line_of, word
from tests.emulator.qemu_sessions import exchange, needs_qemu, receive, stop_after

UNALIGNED = "bus fault: unaligned access to"
FORBIDS = "MPU fault: the MPU forbids"
GUARD = "stack overflow: the stack grew to {}, which the MPU guards"
FPU_OFF = "FPU off: the instruction at"

# The letter, the mark of its line, and how the summary starts, with an offset into the firmware's `area`.
FAULTS = {
    "LDRD": ("a", "a", UNALIGNED + " {}", 1),
    "STRD": ("b", "b", UNALIGNED + " {}", 9),
    "STM": ("c", "c", UNALIGNED + " {}", 1),
    "an address that the block adds up": ("d", "d", UNALIGNED + " {}", 1),
    "an address that the block loads": ("e", "e", UNALIGNED + " {}", 1),
    "in an IT block": ("f", "f", UNALIGNED + " {}", 1),
    "LDREX": ("g", "g", UNALIGNED + " {}", 1),
    "an LDM that was aligned before": ("l", "load_many", UNALIGNED + " {}", 1),
    "VLDR": ("u", "u", UNALIGNED + " {}", 1),
    "UNALIGN_TRP": ("n", "load", UNALIGNED + " {}", 1),
    "DIV_0_TRP": ("q", "divide", "division by zero at", 0),
    "the FPU was never on": ("r", "scale", FPU_OFF, 0),
    "the FPU is off again": ("t", "scale", FPU_OFF, 0),
    "no privilege": ("v", "store", "bus fault: access to the system register at 0xe000e180 without", 0),
    "a guard": ("A", "load", FORBIDS + " a read from {}", 0),
    "a read-only page": ("B", "store", FORBIDS + " a write to {}", 4),
    "a guard that has moved": ("E", "store", FORBIDS + " a write to {}", 256),
    "a privileged region": ("G", "load", FORBIDS + " a read from {}", 0),
    "a push onto a guard": ("K", None, GUARD, 60),
    "a frame on a guard": ("L", None, GUARD, 40),
}
RESULTS = {
    "an LDRD that its condition skips": ("h", 1),
    "an odd base that becomes aligned": ("i", 1),
    "STREX": ("j", 0),
    "STREX after an exception": ("k", 1),
    "an unaligned LDR and STR": ("m", 7),
    "sound code under both traps": ("o", 8),
    "a division by zero with no trap": ("p", 0),
    "the FPU is on": ("s", 1),
    "STIR with USERSETMPEND, and a handler's privilege": ("w", 0x80),
    "CCR": ("0", 0x200),
    "SHCSR": ("1", 0x10080),
    "FPCCR": ("2", 0xC0000000),
    "MVFR0": ("3", 0x10110021),
    "a frame with the FPU": ("4", 0xFFFFFFE9),
    "none without ASPEN": ("5", 0xFFFFFFF9),
    "CFSR": ("6", 0),
    "next to a region": ("C", 14),
    "guards that move": ("D", sum(range(1000))),
    "a privileged region": ("F", 7),
    "a subregion that is off": ("H", 7),
    "an MPU that is off again": ("I", 7),
    "the MPU under FAULTMASK": ("J", 7),
    "pages that are guarded in part": ("N", 7),
}


def booted(elf):
    link = EmulatorLink(elf)
    assert ask(link) == b">"
    return link


def assert_is(stop, elf, mark, summary, offset):
    assert stop.summary.startswith(
        summary.format(f"{load_image(elf).program.addresses['area'] + offset:#010x}")
    )
    assert stop.crashed
    if mark:
        assert stop.chain[0].line == line_of(mark, FOLDER / "processor.c")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_stops_at_its_line(name):
    letter, *expected = FAULTS[name]
    with booted(processor("m4")) as link:
        start = link.snapshot()
        for _ in range(2):  # the second time, its hooks and its pages are known
            assert_is(crash(link, letter.encode()), processor("m4"), *expected)
            link.restore(start)
        assert ask(link, b"m") == word(7)  # and the snapshot has no trap and no MPU


@pytest.mark.parametrize("name", RESULTS)
def test_sound_code_gets_its_result(name):
    letter, result = RESULTS[name]
    with booted(processor("m4")) as link:
        assert ask(link, letter.encode()) == word(result)


@needs_qemu
@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_qemu_has_the_same_fault(name):
    """It records neither an unaligned address nor whether an access was a write."""
    letter, mark, summary, offset = FAULTS[name]
    summary = (
        UNALIGNED
        if summary.startswith(UNALIGNED)
        else re.sub("a read from|a write to", "an access to", summary)
    )
    if letter == "K":  # its fault's own frame does not fit either, and lies lower
        offset = 32
    with QemuLink(processor("m4")) as link:
        assert_is(stop_after(link, letter.encode()), processor("m4"), mark, summary, offset)


@needs_qemu
@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_qemu_has_the_same_result(name):
    letter, result = RESULTS[name]
    with QemuLink(processor("m4")) as link:
        assert receive(link, 1) == b">"
        assert exchange(link, letter.encode(), 4) == word(result)


@pytest.mark.parametrize(
    ("cpu", "name"),
    [
        ("m0", "an LDM that was aligned before"),
        ("m0", "a guard"),
        ("m33", "a read-only page"),
        ("m33", "a guard that has moved"),
        ("m33", "DIV_0_TRP"),
    ],
)
def test_other_processors_fault_too(cpu, name):
    letter, *expected = FAULTS[name]
    with booted(processor(cpu)) as link:
        assert_is(crash(link, letter.encode()), processor(cpu), *expected)


@pytest.mark.parametrize(
    ("cpu", "letter", "result"),
    [("m0", b"0", 0x208), ("m33", b"0", 0x201), ("m33", b"C", 14), ("m33", b"k", 1)],
)
def test_results_of_other_processors(cpu, letter, result):
    with booted(processor(cpu)) as link:
        assert ask(link, letter) == word(result)


def test_code_that_the_mpu_forbids_does_not_run():
    with booted(processor("m4")) as link:
        assert crash(link, b"M").summary.startswith(f"{FORBIDS} running the code at")


def _machine(elf):
    machine = Machine(load_image(elf))
    machine.controls.budget = 1_000_000
    return machine


def _first_trap(machine):
    return machine.trap().cause if machine.run(100_000) is Exit.TRAP else None


@pytest.mark.parametrize("letter", [b"a", b"e", b"l"])
def test_the_checks_outlast_the_hook_on_every_instruction(letter):
    machine = _machine(processor("m4"))
    machine.run(100_000)
    machine.feed(letter)
    start = machine.save()
    for hooked in (True, False, True):
        machine.restore(start)
        machine.engine.hook_instructions(hooked)
        assert _first_trap(machine) is Cause.UNALIGNED


def test_more_suspects_than_there_are_single_hooks(tmp_path):
    pair = "ldr r1, [r0]\nldrd r2, r3, [r1]\n"
    code = f"mov r0, #0x20000000\nstr r0, [r0]\n{pair * 300}adds r1, #1\nldm r1, {{r2, r3}}\nb ."
    machine = _machine(link_text(tmp_path, program(code), IN_FLASH))
    assert _first_trap(machine) is Cause.UNALIGNED
    assert machine.trap().address == 0x20000001


@pytest.mark.parametrize(
    ("register", "values", "instruction", "cause"),
    [
        (0xE000ED14, (0, 0x10), "udiv r0, r0, r2", Cause.DIVISION),
        (0xE000ED14, (0, 0x8), "ldr r0, [sp, #-7]", Cause.UNALIGNED),
        (0xE000ED88, (0xF00000, 0), "vadd.f32 s0, s0, s0", Cause.FPU_OFF),
    ],
)
def test_a_setting_holds_straight_after_its_barrier(tmp_path, register, values, instruction, cause):
    writes = "".join(f"ldr r1, ={value}\nstr r1, [r0]\nisb\n" for value in values)
    source = ".fpu fpv4-sp-d16\n" + program(f"movs r2, #0\nldr r0, ={register}\n{writes}{instruction}\nb .")
    assert _first_trap(_machine(link_text(tmp_path, source, IN_FLASH, cpu="cortex_m4+vfp4d16sp"))) is cause


@pytest.mark.parametrize(("start", "cause"), [("0", Cause.FPU_OFF), ("0x8000", None)])
def test_a_bootloader_that_is_absent_may_have_switched_the_fpu_on(tmp_path, start, cause):
    sections = IN_FLASH.replace(".vectors 0", f".vectors {start}")
    source = ".fpu fpv4-sp-d16\n" + program("vadd.f32 s0, s0, s0\nb .")
    elf = link_text(tmp_path, source, sections, cpu="cortex_m4+vfp4d16sp")
    assert _first_trap(_machine(elf)) is cause


def test_a_function_that_is_replaced_may_have_switched_the_fpu_on():
    machine = _machine(processor("m4", "-DEARLY_FLOAT"))
    engine, architecture = machine.engine, machine.image.program.architecture
    machine.set_breakpoint(
        machine.image.program.addresses["system_init"] & ~1,
        lambda: engine.set_register(architecture.pc, engine.registers()[architecture.link]),
    )
    for _ in range(2):  # to the replaced function, and on from it
        machine.run(100_000)
    assert machine.take_output() == b">"
