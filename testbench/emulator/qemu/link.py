"""Firmware in QEMU, which has interrupts and whole boards, on the wall clock."""

import platform
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from testbench.emulator.architecture import CORTEX_M
from testbench.emulator.boards.board import Peripheral
from testbench.emulator.image.image import Image, load_image
from testbench.emulator.image.shadow import find_shadow
from testbench.emulator.qemu.gdb_client import Debugger
from testbench.emulator.stops.diagnosis import LOOP_STEPS, Diagnosis
from testbench.emulator.stops.traps import RISCV_EXCEPTIONS, Cause, Trap
from testbench.emulator.symbols.unwind import leave_exception, unwinder_for
from testbench.errors import LinkError, Stop, UsageError
from testbench.links.transports.process import ProcessLink

_START_TIMEOUT = 30.0  # seconds; it takes a tenth of one on an idle machine
_EXIT_TIMEOUT = 5.0  # seconds from the end of its debug connection to the end of the process
_BOOT_TIME = 0.5  # seconds that firmware gets to set up its UART before it is sent anything
_POLL_TIME = 0.2  # seconds without a look at the UART after which firmware is not polling it
_HALTS, _HALT_GAP = 30, 0.0037  # tries to find it outside a handler, and seconds between: no tick's multiple

# A Cortex-M's fault status and address registers, and the bits of the first.
_CFSR, _MMFAR, _BFAR = 0xE000ED28, 0xE000ED34, 0xE000ED38
_MMFAR_VALID, _BFAR_VALID, _STACKING_FAILED = 0x80, 0x8000, 0x1010
_FETCH_FORBIDDEN, _MPU_STACKING_FAILED, _NO_COPROCESSOR = 0x1, 0x10, 0x80000
_FAULT_CAUSES = {
    0x60101: Cause.JUMP,
    0x90000: Cause.ILLEGAL,
    0x1000000: Cause.UNALIGNED,
    0x2000000: Cause.DIVISION,
}
_SYSTEM_CONTROL_SPACE = range(0xE000E000, 0xE000F000)
_MVFR0 = 0xE000EF40  # it is 0 without an FPU
_PROCESS_STACK = 0x4  # in EXC_RETURN
_BKPT = 0xBE
_PSP, _PRIMASK = 9, 16  # as MRS numbers them
_EXCEPTION_NUMBER = 0x1FF  # in xPSR
_MSTATUS_MIE = 0x8

_SYST_CSR, _SYSTICK_INTERRUPTS = 0xE000E010, 0b11  # enabled, and with its interrupt
_NVIC_ISER = range(0xE000E100, 0xE000E140, 4)

# By type of UART: the offset of its control register, and the bit that enables the receiver.
_RECEIVER_ENABLE = {"cmsdk": (8, 0x2), "stm32-sr": (0xC, 0x4), "stm32-isr": (0, 0x4)}
# Of the register that firmware polls.
_STATUS_OFFSETS = {"cmsdk": 4, "stm32-isr": 0x1C, "ns16550": 5, "nrf-uart": 0x108}

# The UARTs of QEMU's machines, in the order in which it connects them.
_STM32_PORTS = 0x40011000, 0x40004400, 0x40004800, 0x40004C00, 0x40005000, 0x40011400
_SERIAL_PORTS = {
    "mps2-an": (0x40004000, 0x40005000, 0x40006000, 0x40007000, 0x40009000),
    "netduino": _STM32_PORTS,
    "olimex-stm32": _STM32_PORTS,
    "stm32vldiscovery": (0x40013800, 0x40004400, 0x40004800),
    "lm3s": (0x4000C000, 0x4000D000, 0x4000E000, 0x4000F000),
}


def _status_register(uart: Peripheral) -> int:
    return uart.settings.get("status", uart.start + _STATUS_OFFSETS.get(uart.model.type, 0))


def _qemu_command(image: Image, uart: Peripheral) -> list[str]:
    if platform.system() == "Windows":
        raise UsageError(
            "qemu: does not work on Windows, where QEMU's standard input drops carriage returns and so "
            "damages frames: give the file without qemu: to run it in the built-in emulator, or use WSL"
        )
    board, is_arm = image.board, image.program.architecture is CORTEX_M
    if find_shadow(image.program):
        raise UsageError(
            f"{image.program.name} is a sanitizer build, whose shadow memory QEMU lacks: "
            "give it without qemu:"
        )
    if "usb" in uart.model.type:
        raise UsageError(f"QEMU has no USB device, so it cannot use {uart.name}: give the file without qemu:")
    if image.cpu not in board.qemu:
        raise UsageError(
            f"the board {board.name} names no QEMU machine for a {image.cpu}: set qemu in its file"
        )
    if is_arm and image.vector_table is None:
        raise UsageError(f"{image.program.name} has no vector table, so QEMU cannot start it")
    name = "qemu-system-arm" if is_arm else "qemu-system-riscv32"
    program = shutil.which(name)
    if not program:
        raise LinkError(
            f"{name} is not installed: on Debian, it is in qemu-system-{'arm' if is_arm else 'misc'}"
        )
    command = [program, "-M", board.qemu[image.cpu], "-nodefaults", "-display", "none", "-S"]
    command += ["-serial", "null"] * _serial_port(board.qemu[image.cpu], _status_register(uart))
    command += ["-chardev", "stdio,id=uart,signal=off", "-serial", "chardev:uart"]  # no byte is an escape
    if _is_one_elf(image):
        command += ["-device", "loader,file=" + str(Path(image.program.name).absolute()).replace(",", ",,")]
    if not is_arm:
        return [*command, "-bios", "none", "-device", f"loader,addr={image.start:#x},cpu-num=0"]
    if image.vector_table != (board.flash or board.ram)[0].start:
        command += ["-global", f"armv7m.init-nsvtor={image.vector_table}"]
    return command


def _is_one_elf(image: Image) -> bool:
    """QEMU knows no UF2, and refuses two ELF files whose headers lie at one address, as they often do."""
    return len(image.files) == 1 and bool(image.files[0].elf_files)


def _serial_port(machine: str, register: int) -> int:
    """QEMU's number for the UART that has this register, or else its first."""
    ports = next((ports for family, ports in _SERIAL_PORTS.items() if machine.startswith(family)), ())
    return next((number for number, base in enumerate(ports) if 0 <= register - base < 0x400), 0)


class QemuLink(ProcessLink):
    """The UART that is named, or else the one that receives. A reset starts QEMU afresh."""

    def __init__(
        self,
        path: Path,
        board: str | None = None,
        load: Sequence[str] = (),
        symbols: Sequence[Path] = (),
        uart: str | None = None,
    ) -> None:
        self._image = load_image(path, board, load, symbols)
        uarts = self._image.board.uarts
        self._uart = uarts[self._image.board.uart_index(uart) if uart else 0]
        self._may_choose = not uart and len(uarts) > 1
        super().__init__(_qemu_command(self._image, self._uart), f"qemu:{path}")

    def close(self) -> None:
        self._stop(grace=0)  # it would not leave by itself

    def diagnose(self) -> Stop | None:
        if not self._running:
            return None
        try:
            self._debugger.halt()
            stop = self._examine()
            self._debugger.resume()
        except OSError:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT)
            return self._lockup(super().diagnose())
        return stop

    def _start(self) -> None:
        # QEMU calls us, so that no port stays open through which another user could drive it.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            gdb = f"socket,id=gdb,host=127.0.0.1,port={listener.getsockname()[1]},nodelay=on"
            self._command = [*_qemu_command(self._image, self._uart), "-chardev", gdb, "-gdb", "chardev:gdb"]
            super()._start()
            try:
                self._debugger = Debugger(self._accept(listener))
                self._load()
            except OSError as error:
                stop = super().diagnose()
                super()._stop(grace=0)
                raise LinkError(f"QEMU did not start: {stop.output.strip() if stop else error}") from error
        try:
            # Bytes that come before the UART is set up are lost, or lie unnoticed for a second.
            is_polled = self._debugger.run_until_read(_status_register(self._uart), _BOOT_TIME)
            uart = self._receiving_uart() if self._may_choose and not is_polled else self._uart
            self._debugger.resume()
        except OSError:
            return  # it locked up while booting, which the first read will tell
        self._may_choose = False
        if uart is not self._uart:
            self._uart = uart
            self.reset()

    def _receiving_uart(self) -> Peripheral:
        """The first whose receiver the firmware has switched on."""
        for uart in self._image.board.uarts:
            offset, bit = _RECEIVER_ENABLE.get(uart.model.type, (0, 0))
            if bit and self._debugger.word(uart.start + offset) & bit:
                return uart
        return self._uart

    def _load(self) -> None:
        if not _is_one_elf(self._image):
            for section in self._image.program.sections:
                self._debugger.write(section.load_address, section.data)
        self._debugger.monitor("system_reset")  # at which a Cortex-M reads its vector table

    def _accept(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(0.05)
        deadline = time.monotonic() + _START_TIMEOUT
        while True:
            try:
                return listener.accept()[0]
            except TimeoutError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise

    def _stop(self, grace: float) -> None:
        if self._running:
            super()._stop(grace)
            self._debugger.close()

    def _examine(self) -> Stop | None:
        debugger, elf = self._debugger, self._image.program
        if debugger.run_until_read(_status_register(self._uart), _POLL_TIME):
            return None
        diagnosis = Diagnosis(self._image, debugger.read)
        registers = self._registers()
        trap = self._arm_fault(registers) if elf.architecture is CORTEX_M else self._riscv_fault(registers)
        if trap:
            return diagnosis.crash(trap)
        has_interrupts, lets_them_in = self._interrupts_enabled(), False
        registers = now = self._leave_handlers() if has_interrupts else registers
        samples = [diagnosis.call_sites(registers)]
        for _ in range(LOOP_STEPS):
            if self._sleeps(now):
                if has_interrupts:
                    return None  # asleep until there is work; masks do not keep it from waking
                break
            lets_them_in = has_interrupts and (lets_them_in or not self._is_masked())
            debugger.step()
            if (now := self._registers()) == registers:
                break
            samples.append(diagnosis.call_sites(now))
        if not has_interrupts:  # on a busy host, the steps may have been its first and have enabled them
            lets_them_in = self._interrupts_enabled() and not self._is_masked()
        summary = "spin: it runs without a look at the UART"
        caveat = " (interrupts are enabled, so it may only be waiting for one)"
        return diagnosis.spin(summary + caveat if lets_them_in else summary, samples, registers)

    def _leave_handlers(self) -> list[int]:
        """Halt again until that is outside a handler, unless it is stuck in one. Gives the registers.

        Stepping out would not do: time passes in each step, so the next tick is due when the handler ends.
        """
        is_arm = self._image.program.architecture is CORTEX_M
        for _ in range(_HALTS):
            if not (self._debugger.status_register() & _EXCEPTION_NUMBER if is_arm else self._is_masked()):
                break
            self._debugger.run_until_read(_status_register(self._uart), _HALT_GAP)
        return self._registers()

    def _sleeps(self, registers: list[int]) -> bool:
        """Whether it is at or just past a WFI, over which a step would never end."""
        words = (self._debugger.word(registers[-1] - back) for back in (0, 2, 4) if registers[-1] >= back)
        return any(map(self._image.program.architecture.sleeps, words))

    def _is_masked(self) -> bool:
        if self._image.program.architecture is CORTEX_M:
            return self._debugger.special_register(_PRIMASK) != 0  # an IT block leaves it to the next step
        return not self._csr("mstatus") & _MSTATUS_MIE

    def _registers(self) -> list[int]:
        return self._debugger.registers(len(self._image.program.architecture.names))

    def _interrupts_enabled(self) -> bool:
        word = self._debugger.word
        if self._image.program.architecture is not CORTEX_M:
            return self._csr("mie") != 0
        return word(_SYST_CSR) & _SYSTICK_INTERRUPTS == _SYSTICK_INTERRUPTS or any(map(word, _NVIC_ISER))

    def _csr(self, name: str) -> int:
        found = re.search(rf"\b{name}\s+([0-9a-f]+)", self._debugger.monitor("info registers"))
        return int(found[1], 16) if found else 0

    def _riscv_fault(self, registers: list[int]) -> Trap | None:
        number, pc, address = self._csr("mcause"), self._csr("mepc"), self._csr("mtval")
        cause = RISCV_EXCEPTIONS.get(number)
        if not cause or cause is Cause.SYSTEM_CALL or number == pc == 0:
            return None
        handler = self._csr("mtvec") & ~3
        before = unwinder_for(self._image.program).handler_entry(handler, registers, self._debugger.read)
        return Trap(cause, address, [*before[:-1], pc])

    def _arm_fault(self, registers: list[int]) -> Trap | None:
        """The fault that led to the handler in which the processor now sits."""
        debugger = self._debugger
        handler = unwinder_for(self._image.program).exception_entry(registers, debugger.read)
        if not handler:
            return None
        status = debugger.word(_CFSR)
        sp = debugger.special_register(_PSP) if handler[-1] & _PROCESS_STACK else handler[CORTEX_M.sp]
        if status & _STACKING_FAILED:  # the PC is lost, but the stack that is there shows the callers
            if status & _MPU_STACKING_FAILED and sp is not None:
                return Trap(Cause.MPU_WRITE, sp, [*handler[: CORTEX_M.sp], sp, *handler[CORTEX_M.link :]])
            return Trap(Cause.WRITE, None, handler)
        if sp is None:
            return None
        faulted = leave_exception(handler, debugger.read(sp, 32), sp)
        if status & _BFAR_VALID:
            address = debugger.word(_BFAR)
            return Trap(
                Cause.UNPRIVILEGED if address in _SYSTEM_CONTROL_SPACE else Cause.ACCESS, address, faulted
            )
        if status & _MMFAR_VALID:
            return Trap(Cause.MPU_ACCESS, debugger.word(_MMFAR), faulted)
        if status & _FETCH_FORBIDDEN and self._image.program.is_code(faulted[-1]):
            return Trap(Cause.MPU_FETCH, faulted[-1], faulted)
        if status & _NO_COPROCESSOR and debugger.word(_MVFR0):
            return Trap(Cause.FPU_OFF, None, faulted)
        if cause := next((cause for bits, cause in _FAULT_CAUSES.items() if status & bits), None):
            return Trap(cause, faulted[-1] if cause is Cause.JUMP else None, faulted)
        is_breakpoint = self._image.program.code_word(faulted[-1]) >> 8 & 0xFF == _BKPT
        return Trap(Cause.BREAKPOINT, None, faulted) if is_breakpoint else None

    def _lockup(self, stop: Stop | None) -> Stop | None:
        """At a fault within a fault handler, QEMU prints the registers and aborts."""
        if not stop or "Lockup" not in stop.output:
            return stop
        registers = [int(value, 16) for value in re.findall(r"R\d\d=([0-9a-f]{8})", stop.output)]
        if len(registers) != len(CORTEX_M.names):
            return stop
        return Diagnosis(self._image, lambda address, size: b"").crash(Trap(Cause.LOCKUP, None, registers))
