"""Sends bytes, and watches the firmware in place of its replies.

There is no ping, so silence proves nothing either way. A crash and a restart show by themselves. A hang is
looked for once, after a case, and only in the emulator, which can see the loop. But a loop may be a pause
that some byte ends, as in a machine's feed hold. So it is blamed only if it outlasts every value of a byte.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from testbench.checks import triage
from testbench.checks.expectation import Expectation
from testbench.checks.failure import ContractViolation, Symptom
from testbench.checks.rig import Rig
from testbench.checks.transcript import Exchange
from testbench.errors import LinkClosed, Stop
from testbench.links.channel import Channel
from testbench.wire.protocol import SERVED

LONGEST_BURST = 1024

_KEEPS_RUNNING = Expectation("bytes", SERVED, "the firmware keeps running", lambda reply: True)
_SILENCE = 0.02  # seconds after each burst
_LONGEST_WATCHDOG = 10.0  # seconds for which a case goes on, to see whether it is still fed
_MOST_READS = 16  # after one burst, since firmware may never stop sending
_EVERY_BYTE = bytes(range(256))


class _RawChannel(Channel):
    has_sessions = False

    def start(self, timeout: float) -> None:
        """There is no session to start."""

    def ping(self, marker: bytes) -> tuple[bytes, Collection[bytes]]:
        return b"", ()

    def read(self, timeout: float) -> bytes:
        try:
            return self.link.read(timeout)
        except LinkClosed as error:
            raise self._with_evidence(error) from None


class RawRig(Rig):
    """Attributes:
    has_taken_bytes: Whether the firmware has read any. Outside the emulator, only an answer shows that.
    """

    session_start = replace(_KEEPS_RUNNING, text="the firmware keeps running while nothing is sent")
    channel: _RawChannel
    has_taken_bytes = False
    _is_first_case = False  # since the device was started

    def open_channel(self) -> Channel:
        return _RawChannel(self.link, self.protocol)

    def discover(self) -> None:
        """Firmware that stops with no input would have that put down to the first bytes."""
        self.capacity.advertised, self._is_first_case = LONGEST_BURST, True
        self._listen_to(Exchange(0, b""))
        self._await_watchdog()
        if (emulator := self.link.emulator) and (stop := self._hang()):
            emulator.explain_silence(stop)

    def expect(self, payload: bytes) -> Expectation:
        return _KEEPS_RUNNING

    def ping(self, unlike: Sequence[bytes] | None = None) -> bytes:
        return b""

    def read_reply(self, payload: bytes, exchange: Exchange) -> bytes:
        return payload

    def _probe(self, exchange: Exchange, split: int) -> Any:
        if not exchange.probe:
            return None
        emulator = self.link.emulator
        self._expected, exchange.topic = _KEEPS_RUNNING, _KEEPS_RUNNING.topic
        self._transmit(exchange, split)
        answer = self._listen_to(exchange)
        self.has_taken_bytes |= bool(emulator.instruments.received if emulator else answer)
        return answer or None

    def _listen_to(self, exchange: Exchange, silence: float = _SILENCE) -> bytes:
        """What the firmware sends until it has nothing more to do."""
        answer, emulator = b"", self.link.emulator
        most = len(exchange.probe) + _MOST_READS  # an echo may come byte by byte
        with self._blaming():
            for reads in range(most):
                # A timeout that counts down is one wait, which the firmware's chatter does not start again.
                if not (data := self.channel.read(silence / (1 + reads / most))):
                    break
                answer += data
                exchange.replies[:] = [answer]
        self.require_no_restart()
        if emulator:
            self.observed.suspicious = emulator.warnings()
        return answer

    def _await_watchdog(self) -> None:
        """The emulator may excuse a period in which it has skipped time, and then lets one more run."""
        if (emulator := self.link.emulator) and (left := emulator.instruments.watchdog_time):
            self._listen_to(Exchange(0, b""), min(3 * left, _LONGEST_WATCHDOG))

    def _hang(self) -> Stop | None:
        """Or a crash or a restart that is yet to come."""
        stop = self.link.diagnose()
        return stop if stop and (stop.halted or stop.restarted) else None

    def verify(self) -> None:
        emulator = self.link.emulator
        self._await_watchdog()
        # A process may take long to end, as a sanitizer writes its report. A failure is always run again on a
        # new one, as is a finding, so only the first case waits for that.
        waits, self._is_first_case = self._is_first_case, False
        if not (stop := self._hang() if emulator or waits else None) or not (emulator or stop.crashed):
            return
        if emulator and not emulator.instruments.received:
            emulator.explain_silence(stop)
        evidence = replace(self.channel.evidence(), stop=stop)
        if stop.restarted:
            self._violation(_KEEPS_RUNNING.text, triage.of_restart(evidence))
        if stop.crashed:
            self._violation(
                _KEEPS_RUNNING.text, triage.Triage(Symptom.DIED, "the firmware stopped", evidence)
            )
        if not self._is_ended_by_a_byte():
            happened = "the firmware hangs, and no value of a further byte ends that"
            self._violation(_KEEPS_RUNNING.text, triage.Triage(Symptom.NEEDS_RESET, happened, evidence))

    def _is_ended_by_a_byte(self) -> bool:
        """In both orders, since one byte may start the pause again that another has ended."""
        for burst in _EVERY_BYTE, _EVERY_BYTE[::-1]:
            self.link.send(burst, self.timeout)
            try:
                self._listen_to(Exchange(0, burst))
            except ContractViolation as violation:
                # These bytes are no part of the case. If one asks for a restart, the firmware was listening.
                stop = violation.failure.evidence.stop
                self.in_sync = True
                return stop is not None and stop.kind == "restart"
            if not self._hang():
                return True
        return False
