"""Whose fault a stop in Unicorn is: the firmware's, a `Stop`, or the emulator's, an `Unsupported`."""

import re
from functools import lru_cache

from testbench.emulator.architecture import ARMV8_1M, CORTEX_M
from testbench.emulator.image.image import Image
from testbench.emulator.image.program import Program
from testbench.emulator.machine.machine import Machine
from testbench.emulator.native import Exit, ResetCause, Uses
from testbench.emulator.native.models import Connector
from testbench.emulator.running.hangs import may_come_in
from testbench.emulator.stops.diagnosis import LOOP_STEPS, Diagnosis
from testbench.emulator.stops.traps import Cause
from testbench.errors import Stop, StopKind, Unsupported

_POINTER_REACH = 0x100  # an access this far past an address that the host sent is put down to that address
_NULL_REACH = 0x1000  # and one below this to a null pointer
_SEMIHOSTING = 0xBEAB  # bkpt 0xab
_RISCV_SYSTEM, _RISCV_UNIMP = 0x73, 0xC0001073
_HANDLER_BLOCKS = 10_000  # within which a tick's handler returns
# These reuse encodings that Unicorn takes for other instructions, so it would go wrong without a fault.
_MISREAD_EXTENSIONS = {ARMV8_1M, "zcmp", "zcmt", "zfinx", "zdinx"}
_WAYS_TO_CONNECT = {Connector.PINS: "drive_pin", Connector.CHANNELS: "set_adc", Connector.I2C: "attach_i2c"}


def _beyond_emulator(complaint: str, stop: Stop) -> Unsupported:
    return Unsupported("\n".join(Stop(stop.kind, complaint, stop.chain).lines()))


def _elsewhere(machine: Machine) -> str:
    image = machine.image
    return f"run it as qemu:{image.program.name}" if image.cpu in image.board.qemu else "run it on a board"


def require_known_instructions(image: Image) -> None:
    """Raises `Unsupported` for firmware that Unicorn would run wrongly."""
    if misread := image.program.extensions & _MISREAD_EXTENSIONS:
        instead = "for a Cortex-M33" if ARMV8_1M in misread else "for RV32IMAFDC"
        raise Unsupported(
            f"{image.program.name} is built for {' and '.join(sorted(misread))}, which our emulator lacks: "
            f"build it {instead}, or run it on a board"
        )


def _missing_instruction(image: Image) -> str | None:
    """Why an instruction that Unicorn refuses may be sound, if it may."""
    if image.program.extensions:
        return f"the firmware is built with {', '.join(sorted(image.program.extensions))}"
    return None if image.program.core else "nothing says which processor the firmware is built for"


def judge_trap(machine: Machine, heard: bytes | None) -> Stop | Unsupported:
    """`heard` is the host's recent input, and None while the firmware boots."""
    trap, image = machine.trap(), machine.image
    elf, board = image.program, image.board
    stop = Diagnosis(image, machine.memory.read).crash(trap)
    if machine.sanitizer:
        stop = machine.sanitizer.explain(trap, stop)
    instruction = machine.memory.word(trap.registers[-1])
    if trap.cause is Cause.BREAKPOINT and instruction & 0xFFFF == _SEMIHOSTING:
        return _beyond_emulator(
            "the firmware uses semihosting, which needs a debugger: build it without", stop
        )
    if trap.cause is Cause.ILLEGAL and elf.architecture is not CORTEX_M and _uses_csr(instruction):
        return _beyond_emulator(
            f"Unicorn's RV32 core has no CSR {instruction >> 20:#x}: {_elsewhere(machine)}", stop
        )
    is_unknown = trap.cause is Cause.ILLEGAL and not elf.architecture.is_deliberate_trap(instruction)
    if is_unknown and (reason := _missing_instruction(image)):
        return _beyond_emulator(
            f"our emulator lacks the instruction at {trap.registers[-1]:#010x}, and {reason}: "
            f"{_elsewhere(machine)}",
            stop,
        )
    register, mask = board.flash_programming or (0, 0)
    if stop.kind == StopKind.WRITE_TO_FLASH and machine.memory.word(register) & mask:
        return _beyond_emulator(
            "the firmware programs its flash, and this board file has no model of the controller: "
            "extend one of our boards, or list those pages under ram",
            stop,
        )
    address = trap.address
    is_missing = stop.kind == StopKind.BUS_FAULT and trap.cause in (Cause.READ, Cause.WRITE)
    if is_missing and address is not None and _meant_as_register(elf, address, heard):
        return _beyond_emulator(
            f"the firmware {'writes' if trap.cause is Cause.WRITE else 'reads'} a register at "
            f"{board.register(address)}, which the board {board.name} does not have: add it to "
            "`unmodelled` in a board file, and give that with --board",
            stop,
        )
    return stop


def judge_limit(machine: Machine) -> Unsupported:
    """After `Exit.UNSUPPORTED`."""
    return _beyond_emulator(_limit(machine), Stop("", "", machine.backtrace()))


def _limit(machine: Machine) -> str:
    peripheral = machine.image.board.peripherals[machine.status.limited_peripheral]
    return (
        f"the firmware {machine.status.limit.decode()}, which our model of {peripheral.name} leaves out: "
        "replace that driver with the emulator fixture, or run it on a board"
    )


def null_read(machine: Machine) -> str:
    """A chip that shows its flash at address 0 lets such a read pass, and some firmware means it."""
    status = machine.status
    place = Diagnosis(machine.image, machine.memory.read).place(status.null_reader)
    return f"a read through a null pointer, at {status.null_address:#x}, got a word of flash in {place}"


def _uses_csr(instruction: int) -> bool:
    return instruction & 0x7F == _RISCV_SYSTEM and instruction & 0x3000 != 0 and instruction != _RISCV_UNIMP


def _meant_as_register(elf: Program, address: int, heard: bytes | None) -> bool:
    """A driver has its register's address built in, while a wild pointer is from the host or is garbage."""
    if heard is None:  # chips keep serial numbers and calibration data in all sorts of places
        return address >= _NULL_REACH
    if not any(address in space for space in elf.architecture.peripheral_space):
        return False
    for base in (address, address - _POINTER_REACH + 1):
        # Whatever the framing, it may have put an escape between any two bytes.
        upper = (re.escape(bytes([byte])) for byte in base.to_bytes(4, "little")[1:])
        if re.search(b".?".join(upper), heard, re.DOTALL):
            return False
    return _is_built_in(elf, address)


@lru_cache(maxsize=256)
def _is_built_in(elf: Program, address: int) -> bool:
    return any(elf.architecture.has_base_of(section.data, address) for section in elf.sections)


def leave_handlers(machine: Machine) -> None:
    """Inside an experiment: go on to the code that a tick has just interrupted, if its handler returns."""
    for _ in range(_HANDLER_BLOCKS):
        if not machine.status.depth or machine.step() is not Exit.SLICE:
            return


def judge_restart(machine: Machine) -> Stop:
    """After `Exit.RESET`, and before the reset is done."""
    status = machine.status
    if status.reset_cause == ResetCause.SOFTWARE:
        return Stop(StopKind.RESTART, "restart: the firmware asked for a reset", machine.backtrace())
    name = machine.image.board.peripherals[status.reset_by].name
    if not status.starved_for:
        summary = f"watchdog: {name} was fed before its window opened, or told to reset the chip"
        return Stop(StopKind.WATCHDOG, summary, machine.backtrace())
    summary = f"watchdog: {name} was not fed for {status.starved_for / status.hertz:.3g} s"
    with machine.experiment():  # what has kept the firmware is a loop, and the bite can come anywhere in it
        leave_handlers(machine)
        return Stop(StopKind.WATCHDOG, summary, _follow_loop(machine, summary)[0].chain)


def _follow_loop(machine: Machine, summary: str) -> tuple[Stop, bool]:
    """Inside an experiment. Also whether it is a dead end, out of which no interrupt would lead."""
    engine, status = machine.engine, machine.status
    diagnosis = Diagnosis(machine.image, machine.memory.read)
    architecture = machine.image.program.architecture
    first = registers = engine.registers()
    active = machine.interruptions()
    samples: dict[tuple[int, ...], list[int]] = {}
    loop: set[int] = set()  # the halfwords of its code
    status.last_register = 0
    for _ in range(LOOP_STEPS):
        place = registers[-1], registers[architecture.sp], registers[architecture.link]
        if place not in samples:
            samples[place] = diagnosis.own_sites(registers, active)
        reason = machine.step()
        loop.update(range(status.block, status.block + status.block_size, 2))
        registers = engine.registers()
        if registers == first or reason is not Exit.SLICE or status.depth != len(active):
            break
    # A lone branch, or one around a WFI.
    dead_end = len(samples) <= 2 and sum(not architecture.sleeps(machine.memory.word(at)) for at in loop) <= 2
    return diagnosis.spin(summary, samples.values(), first, active), dead_end


def judge_hang(machine: Machine, summary: str, changes_nothing: bool) -> Stop | Unsupported:
    """Inside an experiment, follow the loop. One that `changes_nothing` can be ended only from outside."""
    image, status = machine.image, machine.status
    stop, dead_end = _follow_loop(machine, summary)
    if stop.kind != StopKind.SPIN:
        return stop
    if status.limit and not dead_end:
        return _beyond_emulator(_limit(machine), stop)
    if changes_nothing and status.last_register:
        return _beyond_emulator(
            f"the firmware waits for the register at {image.board.register(status.last_register)} to change: "
            f"{_how_to_end_wait(machine, status.last_register)}",
            stop,
        )
    if status.started_peripheral and not dead_end and (silent := _unmodelled_interrupts(machine)):
        return _beyond_emulator(
            f"the firmware has started a peripheral that is not modelled, and may be waiting for IRQ "
            f"{' or '.join(map(str, silent))}: raise that, or replace the driver, with the emulator fixture",
            stop,
        )
    if not status.received and machine.unread and changes_nothing and machine.uses() & Uses.POLLING:
        return _beyond_emulator(
            "the firmware polls the UART but takes no byte from it: "
            f"check [uart] of the board {image.board.name}",
            stop,
        )
    return stop


def _how_to_end_wait(machine: Machine, address: int) -> str:
    peripheral = machine.image.board.peripheral_at(address)
    if peripheral and peripheral.model.connector:
        return f"connect what it waits for from a test, with {_WAYS_TO_CONNECT[peripheral.model.connector]}"
    if any(address in span for span in machine.image.board.unmodelled):
        return "give the value that it waits for in the constants of a board file"
    return (
        "in a board file, list it under `unmodelled` and not under `constants` or `settings`, "
        "or else give the value that it waits for in `constants`"
    )


def _unmodelled_interrupts(machine: Machine) -> list[int]:
    board = machine.image.board
    modelled = {number for peripheral in board.peripherals for number in peripheral.interrupts}
    others = (number for number in board.interrupts if number not in modelled)
    return may_come_in(machine, list(filter(machine.is_enabled, others)))
