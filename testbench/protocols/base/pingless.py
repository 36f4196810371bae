"""The rig for a device with no ping, such as one that only listens."""

from typing import Any

from testbench.checks import triage
from testbench.checks.expectation import Expectation
from testbench.checks.failure import Symptom
from testbench.checks.matching import Matcher
from testbench.checks.transcript import Exchange
from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.rig import MessageRig
from testbench.wire.frames import Dropped, Frame


class PinglessRig(MessageRig):
    """No reply shows that the device has survived a probe, so the emulator is asked.

    Raises:
        UsageError: The link has no emulator, or the protocol has nothing to send.
    """

    def __init__(self, protocol: MessageProtocol, link: Link, timeout: float, unsafe: bool) -> None:
        protocol.ping(0)
        if not link.emulator:
            raise UsageError(
                f"{protocol.name} has no ping, so only the emulator can tell whether the device survives."
                " Give a firmware file as the target, or add [requests.ping]"
            )
        super().__init__(protocol, link, timeout, unsafe)
        self._emulator = link.emulator

    def discover(self) -> None:
        """Raises `NeverListened` if the firmware does not read its UART: it would survive anything."""
        super().discover()
        self.send(self.ping())
        self._emulator.explain_silence(None)

    def _probe(self, exchange: Exchange, split: int) -> Any:
        receiver = self.protocol.framing.decoder(len(exchange.probe))
        events = receiver.feed(exchange.probe)
        closing = receiver.resync
        exchange.probe += closing
        events += receiver.feed(closing) + receiver.idle()
        expected = self._review(exchange, events, self._expectations(events))
        self._expected, exchange.topic = expected[0], expected[0].topic
        matcher, deadline = Matcher(expected), self._transmit(exchange, split)
        is_one_request = len(expected) == 1 and any(isinstance(each, Frame | Dropped) for each in events)
        if is_one_request and not expected[0].optional:
            self._collect(exchange, matcher, deadline)
        else:
            self._listen(exchange, matcher, self.channel.quiet)
        self._require_running()
        self.observed.suspicious = self._emulator.warnings()
        return matcher.replies[0] if matcher.replies else None

    def _require_running(self) -> None:
        with self._blaming():
            evidence = self.channel.evidence(diagnose=True)
        if (stop := evidence.stop) and stop.halted:
            symptom = Symptom.DIED if stop.crashed else Symptom.NEEDS_RESET
            self._violation("the firmware to go on", triage.Triage(symptom, triage.STOPPED, evidence))
        self.require_no_restart()

    def _expected_text(self, awaited: Expectation) -> str:
        return awaited.text
