"""As much of GDB's remote protocol as it takes to look at a machine in QEMU."""

import re
import socket
import struct

_PATIENCE = 10.0  # seconds for a reply that is sure to come
_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
_READ_SIZE = 1024  # QEMU's packets hold 4,096 characters, and a byte takes two
_IT_STATE = 0x0600FC00  # in xPSR


class Debugger:
    """Every method raises `OSError` if QEMU has gone. All but `halt` need the machine halted."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        self._received = b""
        self._pages: dict[int, bytes] = {}

    def resume(self) -> None:
        self._pages.clear()
        self._send("c")

    def halt(self) -> None:
        self._connection.sendall(b"\x03")
        self._receive(_PATIENCE)

    def step(self) -> None:
        self._pages.clear()
        self._ask("s")

    def run_until_read(self, address: int, timeout: float) -> bool:
        """Let the machine run for a while, and say whether it read that address. It is halted afterwards."""
        self._ask(f"Z3,{address:x},1")
        self.resume()
        try:
            reply = self._receive(timeout)
        except TimeoutError:
            self._connection.sendall(b"\x03")
            reply = self._receive(_PATIENCE)
        self._ask(f"z3,{address:x},1")
        return "watch" in reply

    def registers(self, count: int) -> list[int]:
        return list(struct.unpack_from(f"<{count}I", bytes.fromhex(self._ask("g"))))

    def status_register(self) -> int:
        """A Cortex-M's xPSR, which comes last in every version of QEMU."""
        return int.from_bytes(bytes.fromhex(self._ask("g"))[-4:], "little")

    def special_register(self, number: int) -> int | None:
        """A Cortex-M's, by its number in MRS. None inside an IT block, and 0 to unprivileged code.

        QEMU before version 8 shows these in no way, so the processor is made to read it, and put back.
        """
        if self.status_register() & _IT_STATE:
            return None
        state, pc = self._ask("g"), self.registers(16)[15]
        if not (code := self._read(pc, 4)):
            return None
        self.write(pc, struct.pack("<2H", 0xF3EF, 0x8000 | number))  # mrs r0
        self.step()
        value = self.registers(1)[0]
        self.write(pc, code)
        self._ask(f"G{state}")
        return value

    def word(self, address: int) -> int:
        return int.from_bytes(self._read(address, 4), "little")

    def read(self, address: int, size: int) -> bytes:
        """As many of the bytes of memory as there are."""
        data, first = b"", address & -_READ_SIZE
        for page in range(first, address + size, _READ_SIZE):
            if page not in self._pages:
                self._pages[page] = self._read(page, _READ_SIZE)
            if not self._pages[page]:
                break
            data += self._pages[page]
        return data[address - first :][:size]

    def write(self, address: int, data: bytes) -> None:
        """To RAM or flash."""
        for at in range(0, len(data), _READ_SIZE):
            part = data[at : at + _READ_SIZE]
            if self._ask(f"M{address + at:x},{len(part):x}:{part.hex()}") != "OK":
                raise OSError(f"its machine has no memory at {address + at:#010x}")

    def monitor(self, command: str) -> str:
        text, reply = b"", self._ask(f"qRcmd,{command.encode().hex()}")
        while reply.startswith("O") and reply != "OK":
            text += bytes.fromhex(reply[1:])
            reply = self._receive(_PATIENCE)
        return text.decode("ascii", "replace")

    def close(self) -> None:
        self._connection.close()

    def _read(self, address: int, size: int) -> bytes:
        reply = self._ask(f"m{address:x},{size:x}")
        return bytes.fromhex(reply) if len(reply) == 2 * size else b""

    def _ask(self, command: str) -> str:
        self._send(command)
        return self._receive(_PATIENCE)

    def _send(self, command: str) -> None:
        self._connection.sendall(f"${command}#{sum(command.encode()) & 0xFF:02x}".encode())

    def _receive(self, timeout: float) -> str:
        self._connection.settimeout(timeout)
        while not (packet := _PACKET.search(self._received)):
            chunk = self._connection.recv(65536)
            if not chunk:
                raise ConnectionResetError("QEMU closed its debug connection")
            self._received += chunk
        self._received = self._received[packet.end() :]
        self._connection.sendall(b"+")
        return packet[1].decode("ascii", "replace")
