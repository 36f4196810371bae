"""What a handshake shows of the line: why it failed, and whether bytes pass unchanged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from testbench.errors import Evidence
from testbench.links.base import Traits
from testbench.links.line_test import LineFault, telnet_greeting, translated
from testbench.protocols.minrpc.wire import session
from testbench.protocols.minrpc.wire.frames import encode_frame

_PLAIN_NONCE = b"\x55"  # no terminal treats it, or the CRC of its frame, specially
_OTHER_PROTOCOL = "If the firmware does not speak minRPC, name its protocol with --protocol"


@cache
def ping(marker: bytes) -> tuple[bytes, Sequence[bytes]]:
    """A StartInit with `marker` for its nonces, and its possible replies. These repeat the first nonce."""
    nonces = marker or _PLAIN_NONCE
    request = encode_frame(session.start_init(int.from_bytes(nonces, "little")).encode())
    return request, _replies(nonces[:1])


def _replies(nonces: Iterable[int]) -> list[bytes]:
    return [
        encode_frame(session.start_reply(ours, theirs).encode())
        for ours in nonces
        for theirs in range(1, 256)
    ]


@dataclass
class Attempts:
    """What came while the host tried to start a session."""

    nonces: list[int] = field(default_factory=list)
    echoed: bool = False
    boots: int = 0

    def line_fault(self, received: bytes) -> LineFault | None:
        greeting = encode_frame(session.TERMINATE.encode())
        return translated(received, [*_replies(self.nonces[:4]), greeting])

    def advice(self, received: bytes, evidence: Evidence, traits: Traits) -> str:
        """The end of the sentence which says that they failed."""
        if evidence.stop:
            return ""
        if greeting := telnet_greeting(received):
            return (
                f": the port speaks telnet (it sent {greeting[:12].hex(' ')}), which changes frames."
                " Open it as rfc2217://HOST:PORT, or set the port's server to raw mode"
            )
        if self.echoed:
            return ": it echoes what is sent. Is this a console, or is TX wired to RX?"
        if self.boots > 1:
            return (
                f": it started {self.boots:,} times meanwhile, so it is in a reboot loop."
                " Look for a watchdog, a brown-out or a fault at start-up"
            )
        text = evidence.noise.decode("ascii", "replace")
        garbage = sum(char == "\ufffd" or not (char.isprintable() or char.isspace()) for char in text)
        if 5 * garbage > len(text):
            advice = ": only garbage came. Check the baud rate (--baud) against the firmware's"
            return f"{advice}. {_OTHER_PROTOCOL}"
        if text:
            advice = ": text came, but no frame. Is this the RPC port, and is the RPC firmware running?"
            return f"{advice} {_OTHER_PROTOCOL}"
        if self.boots:
            return (
                ": its greeting came, so it runs, but it may not hear the host."
                " Check its receiver and the RX wire, and that the line carries all 8 bits to it"
            )
        if traits.disposable:  # there is no cable to check
            return f". {_OTHER_PROTOCOL}. For an ELF, check that the board has the UART that it uses"
        advice = ". Check that the firmware is running, and the port, the wiring and the baud rate (--baud)"
        advice += f". {_OTHER_PROTOCOL}"
        return f"{advice}. {traits.if_silent}" if traits.if_silent and not received else advice
