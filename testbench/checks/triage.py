"""Finds out what has become of a device that did not answer."""

from dataclasses import replace
from typing import NamedTuple

from testbench.checks.failure import Symptom
from testbench.errors import DeviceError, DeviceTimeout, Evidence, LinkClosed, ProtocolError, Stop
from testbench.links.channel import Channel

DAMAGED = "a frame came, but not whole and sound"
STOPPED = "the firmware stopped"


class Triage(NamedTuple):
    symptom: Symptom
    happened: str
    evidence: Evidence


def _has_crashed(evidence: Evidence) -> bool:
    return evidence.stop is not None and evidence.stop.crashed


def of_restart(evidence: Evidence, place: Stop | None = None) -> Triage:
    """`place` is where the firmware was, which only an emulator can tell."""
    return Triage(Symptom.DIED, "the device restarted", replace(evidence, stop=place or evidence.stop))


def of_error(error: DeviceError) -> Triage:
    symptom = Symptom.NEEDS_RESET
    if isinstance(error, ProtocolError):
        symptom = Symptom.WRONG_REPLY
    elif isinstance(error, LinkClosed) or _has_crashed(error.evidence):
        symptom = Symptom.DIED
    return Triage(symptom, STOPPED if error.evidence.stop else error.message, error.evidence)


def of_damage(channel: Channel, sent: bytes, timeout: float) -> Triage:
    """For a damaged frame that came after `sent`."""
    found = Triage(Symptom.WRONG_REPLY, DAMAGED, channel.evidence())
    return _or_the_line(found, channel, sent, channel.received, timeout)


def of_silence(channel: Channel, sent: bytes, ping: bytes | None, timeout: float) -> Triage:
    """For no reply to `sent`. Each try to reach the device gets `timeout` seconds."""
    received = channel.received
    return _or_the_line(_revive(channel, ping, timeout), channel, sent, received, timeout)


def _or_the_line(found: Triage, channel: Channel, sent: bytes, received: bytes, timeout: float) -> Triage:
    if found.symptom is Symptom.DIED:
        return found
    line = channel.examine_line(sent, received, found.evidence, timeout)
    return Triage(found.symptom, *line) if line else found


def _revive(channel: Channel, ping: bytes | None, timeout: float) -> Triage:
    """Try the least that could bring the device back: the frame of a `ping`, then a new session."""
    evidence = channel.evidence(diagnose=True)
    if _has_crashed(evidence):
        return Triage(Symptom.DIED, STOPPED, evidence)
    if evidence.dropped or (evidence.partial and not evidence.stop):
        return Triage(Symptom.WRONG_REPLY, DAMAGED, evidence)
    try:
        if ping is not None:
            deadline = channel.deadline(timeout, len(ping), len(ping))
            channel.send(ping, deadline)
            if (reply := channel.receive(deadline)) is not None:
                if channel.is_restart(reply):
                    return of_restart(evidence)
                return Triage(
                    Symptom.LOST_REQUEST, "no reply, but a ping that was sent after it got one", evidence
                )
        channel.start(timeout)
    except DeviceTimeout as error:
        evidence = replace(evidence, stop=evidence.stop or error.evidence.stop)
        last_try = "a new handshake" if channel.has_sessions else "a ping"
        return Triage(Symptom.NEEDS_RESET, f"no reply, not even to {last_try}", evidence)
    except DeviceError as error:
        return of_error(error)
    if not channel.has_sessions:
        return Triage(
            Symptom.LOST_REQUEST,
            "no reply, nor to a ping that was sent after it, but a later ping got one",
            evidence,
        )
    return Triage(Symptom.NEEDS_HANDSHAKE, "no reply until a new session was started", evidence)
