"""Whose fault a stop in Unicorn is: the firmware's, a `Stop`, or the emulator's, a `LinkError`."""

from functools import lru_cache

from testbench.emulator.architecture import CORTEX_M
from testbench.emulator.diagnosis import LOOP_STEPS, Diagnosis
from testbench.emulator.elf import Elf
from testbench.emulator.machine import Cause, Machine, Trap
from testbench.errors import LinkError, Stop

_POINTER_REACH = 0x100  # an access this far past an address that the host sent is put down to that address
_NULL_REACH = 0x1000  # and one below this to a null pointer
_SEMIHOSTING = 0xBEAB  # bkpt 0xab
_RISCV_SYSTEM, _RISCV_UNIMP = 0x73, 0xC0001073


def _beyond_emulator(complaint: str, stop: Stop) -> LinkError:
    return LinkError("\n".join(Stop(stop.kind, complaint, stop.chain).lines()))


def _use_qemu(machine: Machine) -> str:
    return f"run it as qemu:{machine.image.elf.name}"


def judge_trap(machine: Machine, heard: bytes) -> Stop | LinkError:
    """`heard` is the host's recent input, and empty while the firmware boots."""
    trap, image = machine.trap, machine.image
    assert trap
    elf, pc = image.elf, trap.registers[-1]
    if trap.cause is Cause.JUMP or not elf.is_code(pc):
        machine.rewind()
        trap = Trap(Cause.JUMP, pc if trap.address is None else trap.address, machine.engine.registers())
    stop = Diagnosis(image, machine.memory.read).crash(trap)
    instruction = elf.code_word(pc)
    if trap.cause is Cause.SYSTEM_CALL:
        return _beyond_emulator(
            f"the firmware makes a system call, as an RTOS does: {_use_qemu(machine)}", stop
        )
    if trap.cause is Cause.BREAKPOINT and instruction & 0xFFFF == _SEMIHOSTING:
        return _beyond_emulator(
            "the firmware uses semihosting, which needs a debugger: build it without", stop
        )
    if trap.cause is Cause.ILLEGAL and elf.architecture is not CORTEX_M and _uses_csr(instruction):
        return _beyond_emulator(
            f"Unicorn's RV32 core has no CSR {instruction >> 20:#x}: {_use_qemu(machine)}", stop
        )
    address = trap.address
    if stop.kind == "bus fault" and address is not None and _meant_as_register(elf, address, heard):
        return _beyond_emulator(
            f"the firmware {'writes' if trap.cause is Cause.WRITE else 'reads'} a register at "
            f"{address:#010x}, which the board {image.board.name} does not have: add it to the settings or "
            "constants of a board file, and give that with --board",
            stop,
        )
    return stop


def _uses_csr(instruction: int) -> bool:
    return instruction & 0x7F == _RISCV_SYSTEM and instruction & 0x3000 != 0 and instruction != _RISCV_UNIMP


def _meant_as_register(elf: Elf, address: int, heard: bytes) -> bool:
    """A driver has its register's address built in, while a wild pointer is from the host or is garbage."""
    if not heard:  # chips keep serial numbers and calibration data in all sorts of places
        return address >= _NULL_REACH
    if not any(address in space for space in elf.architecture.peripheral_space):
        return False
    heard += heard.replace(b"\xff\xff", b"\xff")  # frames double that byte
    if any((address - offset).to_bytes(4, "little") in heard for offset in range(_POINTER_REACH)):
        return False
    return _is_built_in(elf, address)


@lru_cache(maxsize=256)
def _is_built_in(elf: Elf, address: int) -> bool:
    return any(elf.architecture.has_base_of(section.data, address) for section in elf.sections)


def judge_hang(machine: Machine, summary: str, for_certain: bool, has_received: bool) -> Stop | LinkError:
    """Follows the loop. `for_certain` says that nothing changes in it, so it cannot end by itself."""
    image, engine, peripherals = machine.image, machine.engine, machine.peripherals
    diagnosis = Diagnosis(image, machine.memory.read)
    architecture = image.elf.architecture
    first = registers = engine.registers()
    samples: dict[tuple[int, ...], list[int]] = {}
    peripherals.last_read = None
    for _ in range(LOOP_STEPS):
        place = registers[-1], registers[architecture.sp], registers[architecture.link]
        if place not in samples:
            samples[place] = diagnosis.call_sites(registers)
        machine.run(1)
        registers = engine.registers()
        if registers == first or machine.trap:
            break
    stop = diagnosis.spin(summary, samples.values(), first)
    if stop.kind != "spin":
        return stop
    loop = {place[0] for place in samples}
    sleeps = sum(architecture.sleeps(image.elf.code_word(pc)) for pc in loop)
    dead_end = len(loop) - sleeps == 1  # a lone branch, which no interrupt would get it out of
    if for_certain and peripherals.last_read is not None:
        return _beyond_emulator(
            f"the firmware waits for the register at {peripherals.last_read:#010x} to change: give the value "
            f"that it waits for in the constants of a board file, or {_use_qemu(machine)}",
            stop,
        )
    could_wake = machine.interrupts_enabled()
    if (could_wake and for_certain and not dead_end) or (not has_received and (could_wake or sleeps)):
        return _beyond_emulator(
            f"the firmware waits for an interrupt, and Unicorn delivers none: {_use_qemu(machine)}", stop
        )
    if not has_received and peripherals.state.incoming:
        return _beyond_emulator(
            "the firmware polls the UART but takes no byte from it: "
            f"check [uart] of the board {image.board.name}",
            stop,
        )
    return stop
