"""Answers gdb's commands while the firmware is halted."""

import re
import socket
from collections.abc import Callable
from enum import IntEnum

from testbench.emulator.architecture import WORD
from testbench.emulator.gdb_server.halting import Access, Halting, Reason, Watchpoint
from testbench.emulator.gdb_server.packets import MAX_PACKET, Packets, is_readable, wait_until_readable
from testbench.emulator.machine.machine import Machine
from testbench.emulator.machine.registers import target_description
from testbench.errors import Evidence, Stop, StopKind, UsageError

HOST = "127.0.0.1"
_FEATURES = f"PacketSize={MAX_PACKET:x};qXfer:features:read+;vContSupported+;swbreak+"
_DESCRIPTION = "qXfer:features:read:target.xml:"
_FIXED_REPLIES = {
    "!": "OK",
    "vCont?": "vCont;c;C;s;S",
    "qAttached": "1",
    "qC": "QC1",
    "qfThreadInfo": "m1",
    "qsThreadInfo": "l",
}
_ACCESSES = {2: Access.WRITE, 3: Access.READ, 4: Access.WRITE | Access.READ}  # by the type in a Z packet
_WATCH_NAMES = {Access.WRITE: "watch", Access.READ: "rwatch", Access.WRITE | Access.READ: "awatch"}
_MONITOR = re.compile(r"qRcmd,((?:[0-9a-fA-F]{2})*)")
_REFUSED = "E01"


class Signal(IntEnum):
    """By gdb's own numbers."""

    NONE, INT, ILL, TRAP, FPE, SEGV, XCPU = 0, 2, 4, 5, 8, 11, 24


_SIGNALS: dict[str, Signal] = {
    StopKind.ILLEGAL_INSTRUCTION: Signal.ILL,
    StopKind.SYSTEM_CALL: Signal.ILL,
    StopKind.FPU_OFF: Signal.ILL,
    StopKind.BREAKPOINT: Signal.TRAP,
    StopKind.DIVISION_BY_ZERO: Signal.FPE,
}


class Restart(Exception):
    """By `run` or `monitor reset`. Whoever runs the firmware takes it back to its start, and calls `halt`."""


class GdbServer:
    """Listens from the start, and serves one gdb at a time. Raises `UsageError` if the port is taken."""

    def __init__(self, machine: Machine, port: int) -> None:
        try:
            self._listener = socket.create_server((HOST, port))
        except OSError as error:
            raise UsageError(f"cannot listen for gdb on {HOST}:{port}: {error.strerror}") from None
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self.halting = Halting(machine, self._on_halt)
        self._gdb: Packets | None = None
        self._stop_reply = ""
        self._is_resetting = False  # `monitor reset` waits for its answer
        self._commands: dict[str, Callable[[str], str]] = {
            "?": lambda _: self._stop_reply,
            "H": lambda _: "OK",
            "T": lambda _: "OK",
            "g": self._read_registers,
            "G": self._write_registers,
            "p": lambda text: self.halting.register(_numbers(text)[0]).hex(),
            "P": self._write_register,
            "m": self._read_memory,
            "M": self._write_memory,
            "Z": lambda text: self._mark(text, True),
            "z": lambda text: self._mark(text, False),
            "q": self._query,
        }

    @property
    def is_attached(self) -> bool:
        return self._gdb is not None

    def attach(self) -> None:
        """Wait for a gdb, and serve it until it resumes the firmware or leaves. Raises `Restart`."""
        wait_until_readable(self._listener)
        self._gdb = Packets(self._listener.accept()[0])
        self._stop_reply = f"T{Signal.TRAP:02x}thread:1;"
        self._talk(self._serve)

    def poll(self, wait: float = 0.0) -> None:
        """Between two runs: halt if gdb asks for that within `wait` seconds, or if a new one has come."""
        self.halting.raise_failure()
        if self._gdb:
            self._talk(lambda gdb: self.halt(Signal.INT) if gdb.is_interrupted(wait) else None)
        elif is_readable(self._listener, 0):
            self.attach()

    def print(self, text: str) -> None:
        """On gdb's console, while the firmware runs."""
        self._talk(lambda gdb: gdb.print(text))

    def halt(self, signal: Signal, text: str = "", detail: str = "") -> None:
        """Show `text` in gdb, and serve it until it resumes the firmware or leaves. Raises `Restart`."""

        def report(gdb: Packets) -> None:
            gdb.send("OK" if self._is_resetting else self._stop_reply)
            self._is_resetting = False
            self._serve(gdb)

        self._stop_reply = f"T{signal:02x}{detail}thread:1;"
        self.print(text)
        self._talk(report)

    def halt_at(self, stop: Stop) -> None:
        """Like `halt`, for firmware that has crashed or hangs."""
        signal = _SIGNALS.get(stop.kind, Signal.SEGV) if stop.crashed else Signal.XCPU
        self.halting.at_fault = self.halting.machine.trap().registers if stop.crashed else []
        try:
            self.halt(signal if stop.halted else Signal.NONE, "\n".join(Evidence(stop=stop).lines()))
        finally:
            self.halting.at_fault = []

    def close(self) -> None:
        self._detach()
        self._listener.close()

    def _on_halt(self, reason: Reason, watchpoint: Watchpoint | None) -> None:
        if reason is Reason.POLL:
            self.poll()
        elif watchpoint:
            self.halt(Signal.TRAP, detail=f"{_WATCH_NAMES[watchpoint.accesses]}:{watchpoint.start:x};")
        else:
            self.halt(Signal.TRAP, detail="swbreak:;" if reason is Reason.BREAKPOINT else "")

    def _talk(self, conversation: Callable[[Packets], None]) -> None:
        try:
            if self._gdb:
                conversation(self._gdb)
        except OSError:
            self._detach()

    def _detach(self) -> None:
        self._is_resetting = False
        self.halting.release()
        self.halting.breakpoints.clear()
        self.halting.watchpoints.clear()
        if self._gdb:
            self._gdb.close()
            self._gdb = None

    def _serve(self, gdb: Packets) -> None:
        while True:
            packet = gdb.receive()
            action = packet.removeprefix("vCont;")[:1]
            if action in ("c", "C", "s", "S"):  # a signal that comes with it means nothing to firmware
                self.halting.resume(step=action in "sS")
                return
            if packet.startswith("vRun"):
                raise Restart
            if packet.startswith("D"):
                gdb.send("OK")
                self._detach()
                return
            if monitor := _MONITOR.fullmatch(packet):
                self._monitor(gdb, bytes.fromhex(monitor[1]).decode("latin-1"))
            else:
                gdb.send(self._answer(packet))

    def _answer(self, packet: str) -> str:
        """An empty one says that the command is not known."""
        if packet.startswith("vKill"):  # `run` or the end of the connection follows
            return "OK"
        command = self._commands.get(packet[:1])
        try:
            return _FIXED_REPLIES.get(packet) or (command(packet[1:]) if command else "")
        except (ValueError, IndexError):
            return _REFUSED

    def _read_registers(self, _: str) -> str:
        return b"".join(map(self.halting.register, range(len(self.halting.registers)))).hex()

    def _write_registers(self, text: str) -> str:
        """Only those that differ, or the old value of `msp` would undo a new `sp`."""
        data, old = bytes.fromhex(text), [*map(self.halting.register, range(len(self.halting.registers)))]
        if len(data) != sum(map(len, old)):
            return _REFUSED
        for number, value in enumerate(old):
            new, data = data[: len(value)], data[len(value) :]
            if new != value:
                self.halting.set_register(number, new)
        return "OK"

    def _write_register(self, text: str) -> str:
        where, value = text.split("=")
        (number,), data = _numbers(where), bytes.fromhex(value)
        if len(data) != self.halting.registers[number].size:
            return _REFUSED
        self.halting.set_register(number, data)
        return "OK"

    def _read_memory(self, text: str) -> str:
        address, size = _numbers(text)
        return self.halting.read(address, min(size, MAX_PACKET // 2)).hex() or _REFUSED

    def _write_memory(self, text: str) -> str:
        where, data = text.split(":")
        return "OK" if self.halting.write(_numbers(where)[0], bytes.fromhex(data)) else _REFUSED

    def _mark(self, text: str, insert: bool) -> str:
        kind, address, size = _numbers(text)
        if kind in _ACCESSES:
            watchpoint = Watchpoint(address, min(address + size - 1, WORD), _ACCESSES[kind])
            (self.halting.watchpoints.append if insert else self.halting.watchpoints.remove)(watchpoint)
        else:
            (self.halting.breakpoints.append if insert else self.halting.breakpoints.remove)(address)
        return "OK"

    def _query(self, text: str) -> str:
        packet, machine = f"q{text}", self.halting.machine
        if packet.startswith("qSupported"):
            return _FEATURES
        if packet.startswith(_DESCRIPTION):
            offset, size = _numbers(packet.removeprefix(_DESCRIPTION))
            rest = target_description(machine.image.cpu)[offset:]
            return ("m" if len(rest) > size else "l") + rest[:size]
        return ""

    def _monitor(self, gdb: Packets, command: str) -> None:
        machine = self.halting.machine
        match command.split():
            case ["reset"] | ["reset", "halt" | "init"]:  # as editors say it to OpenOCD
                self._is_resetting = True
                raise Restart
            case ["time"]:
                taken = machine.status.exceptions
                gdb.print(f"{machine.seconds:.9f} s, cycle {machine.now}, {taken} interrupts taken")
            case ["backtrace" | "bt"]:
                gdb.print("\n".join(Stop("", "", self.halting.backtrace()).lines()[1:]))
            case _:
                gdb.print("The monitor commands are `backtrace`, `reset` and `time`.")
        gdb.send("OK")


def _numbers(text: str) -> list[int]:
    """Raises `ValueError` unless they are words in hex, with commas between."""
    numbers = [int(part, 16) for part in text.split(",")]
    if not all(0 <= number <= WORD for number in numbers):
        raise ValueError(text)
    return numbers
