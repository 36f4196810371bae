"""The packets of gdb's remote protocol, on the server's side of a TCP connection."""

import re
import select
import socket

MAX_PACKET = 0x4000
_INTERRUPT = b"\x03"
_PACKET = re.compile(rb"\$([^#$]*)#(..)", re.DOTALL)
_PATIENCE = 0.2  # seconds; Windows notices Ctrl-C only between two waits


def is_readable(connection: socket.socket, wait: float) -> bool:
    return bool(select.select([connection], [], [], wait)[0])


def wait_until_readable(connection: socket.socket) -> None:
    while not is_readable(connection, _PATIENCE):
        pass


def _checksum(payload: bytes) -> bytes:
    return b"%02x" % (sum(payload) & 0xFF)


class Packets:
    """Each method raises `OSError` once gdb has gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        self._received = b""

    def receive(self) -> str:
        while True:
            while not (packet := _PACKET.search(self._received)):
                wait_until_readable(self._connection)
                self._read()
            self._received = self._received[packet.end() :]
            sound = packet[2].lower() == _checksum(packet[1])
            self._connection.sendall(b"+" if sound else b"-")
            if sound:
                return packet[1].decode("latin-1")

    def send(self, payload: str) -> None:
        """It must have none of `$`, `#`, `*` and `}`, which would need escapes."""
        data = payload.encode("ascii")
        self._connection.sendall(b"$%s#%s" % (data, _checksum(data)))

    def print(self, text: str) -> None:
        """On gdb's console, while it waits for a stop or for the end of a `monitor` command."""
        for line in text.splitlines():
            self.send("O" + f"{line[: MAX_PACKET // 16]}\n".encode(errors="replace").hex())

    def is_interrupted(self, wait: float) -> bool:
        """Whether the user has pressed Ctrl-C in gdb, or does within that many seconds."""
        if _INTERRUPT not in self._received and is_readable(self._connection, wait):
            self._read()
        pressed = _INTERRUPT in self._received
        self._received = self._received.replace(_INTERRUPT, b"")
        return pressed

    def close(self) -> None:
        self._connection.close()

    def _read(self) -> None:
        if not (data := self._connection.recv(MAX_PACKET)):
            raise ConnectionResetError("gdb has closed its connection")
        self._received = (self._received + data)[-2 * MAX_PACKET :]
