"""Who sent each signal. No export says so, and "TX" may be meant from either end."""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from itertools import islice
from pathlib import Path

from testbench.errors import UsageError
from testbench.text import command_line, count, printable
from testbench.trace.uart.pieces import pieces
from testbench.trace.uart.signal import Signal
from testbench.wire.frames import Direction
from testbench.wire.protocol import WireProtocol

_MESSAGES_TRIED = 200  # of each signal
_SIGNALS_LISTED = 8


class Sender(StrEnum):
    HOST = "host"
    DEVICE = "device"
    BOTH = "both"  # a half-duplex bus, or a dump of the two directions in one

    @property
    def flag(self) -> str:
        return f"--from-{self}"

    @property
    def direction(self) -> Direction | None:
        return {Sender.HOST: Direction.TO_DEVICE, Sender.DEVICE: Direction.TO_HOST}.get(self)


_OTHER = {Sender.HOST: Sender.DEVICE, Sender.DEVICE: Sender.HOST}


class NoMessages(UsageError):
    """No signal holds a message of the protocol."""


def title(signal: Signal, among: list[Signal]) -> str:
    """What a flag calls a signal: its name if no other has that, and else its file."""
    is_unique = signal.name and sum(other.name == signal.name for other in among) == 1
    is_alone = sum(other.path == signal.path for other in among) == 1
    return signal.name if is_unique else str(signal.path) + (f":{signal.name}" if not is_alone else "")


def assign(
    signals: list[Signal], protocol: WireProtocol, named: Mapping[Sender, str]
) -> dict[Sender, Signal]:
    """The signals of the link, by the flags in `named` or else by the messages that they hold.

    Raises:
        UsageError: A flag names no signal, or the messages leave a choice. It says which flag settles that.
    """
    chosen = _by_flags(signals, named)
    rest = [signal for signal in signals if signal not in chosen.values()]
    if Sender.BOTH in chosen or len(chosen) == len(_OTHER) or (chosen and not rest):
        return chosen
    if chosen and len(rest) == 1:
        return _with_other(chosen, rest[0])
    return _by_messages(signals, {signal: _tally(signal, protocol) for signal in rest}, protocol, chosen)


def _by_flags(signals: list[Signal], named: Mapping[Sender, str]) -> dict[Sender, Signal]:
    chosen = {sender: _named(signals, sender, name) for sender, name in named.items()}
    if len(set(chosen.values())) < len(chosen) or (Sender.BOTH in chosen and len(chosen) > 1):
        raise UsageError("a signal has one sender; for one with both directions, give --from-both alone")
    return chosen


def _with_other(chosen: dict[Sender, Signal], signal: Signal) -> dict[Sender, Signal]:
    """The one sender that is known, and `signal` as the other."""
    [known] = chosen
    return chosen | {_OTHER[known]: signal}


def _by_messages(
    signals: list[Signal],
    tallies: dict[Signal, Counter[Sender]],
    protocol: WireProtocol,
    chosen: dict[Sender, Signal],
) -> dict[Sender, Signal]:
    """Completes what is `chosen`, from the `tallies` of the signals that no flag names."""
    chosen, rest = dict(chosen), list(tallies)
    senders = {signal: _sender(tally) for signal, tally in tallies.items()}
    for sender in _OTHER:
        fitting = [signal for signal in rest if senders[signal] is sender]
        if sender not in chosen and len(fitting) == 1:
            chosen[sender] = fitting[0]
    talking = [signal for signal in rest if tallies[signal] and signal not in chosen.values()]
    if len(chosen) == len(_OTHER) or (chosen and len(signals) == 1):
        return chosen
    if len(talking) == 1 and chosen and len(signals) == len(_OTHER) and senders[talking[0]] not in chosen:
        return _with_other(chosen, talking[0])  # as with a device that echoes requests
    if len(talking) == 1 and not chosen and senders[talking[0]] is Sender.BOTH:
        return {Sender.BOTH: talking[0]}
    if len(talking) == 1 and not chosen and not protocol.has_replies:
        return {Sender.DEVICE: talking[0]}  # with no conversation, it matters little who speaks
    raise _ambiguity(signals, tallies, protocol, chosen)


def _named(signals: list[Signal], sender: Sender, name: str) -> Signal:
    fitting = [each for each in signals if title(each, signals) == name]
    fitting = fitting or [each for each in signals if each.name == name or each.path == Path(name)]
    if len(fitting) != 1:
        titles = ", ".join(_word(title(each, signals)) for each in signals[:_SIGNALS_LISTED])
        raise UsageError(f"{sender.flag} {_word(name)} does not name one signal. There are: {titles}")
    return fitting[0]


def _tally(signal: Signal, protocol: WireProtocol) -> Counter[Sender]:
    """How many of its first messages only the host can send, only the device, or both."""
    messages = (piece.turns for piece in pieces(signal, protocol, None) if piece.turns)
    return Counter(
        Sender.BOTH if len(turns) > 1 else Sender.HOST if Direction.TO_DEVICE in turns else Sender.DEVICE
        for turns in islice(messages, _MESSAGES_TRIED)
    )


def _sender(tally: Counter[Sender]) -> Sender | None:
    proven = [sender for sender in _OTHER if tally[sender]]
    return Sender.BOTH if len(proven) > 1 else next(iter(proven), None)


def _ambiguity(
    signals: list[Signal],
    tallies: Mapping[Signal, Counter[Sender]],
    protocol: WireProtocol,
    chosen: Mapping[Sender, Signal],
) -> UsageError:
    rows = ""
    for signal, tally in islice(tallies.items(), _SIGNALS_LISTED):
        facts = [count(len(signal.data), "byte")]
        facts += [f"{count(number, 'message')} that {_can_send(sender)}" for sender, number in tally.items()]
        if not tally:
            facts.append("no message")
        if signal.errors:
            facts.append(
                f"{len(signal.errors):,} framing or parity errors, so check the baud rate and parity"
            )
        rows += f"\n  {_word(title(signal, signals))}: {', '.join(facts)}"
    example = _word(title(next(each for each in tallies if each not in chosen.values()), signals))
    if chosen:  # a wire with no message may be a silent end's, or a console that is no part of the link
        lacking = _OTHER[next(iter(chosen))]
        return UsageError(
            f"cannot tell which is the {lacking}'s:{rows}\nName it, as in {lacking.flag} {example}"
        )
    flags = f"--from-host {example}, --from-device {example} or --from-both {example}"
    if any(tallies.values()):
        return UsageError(f"cannot tell who sent what:{rows}\nName a sender, as in {flags}")
    return NoMessages(
        f"no signal holds a message of {protocol.name}:{rows}\nFor another protocol, give --protocol."
        f" To see the bytes all the same, name a sender, as in {flags}"
    )


def _can_send(sender: Sender) -> str:
    return "either end can send" if sender is Sender.BOTH else f"only a {sender} sends"


def _word(name: str) -> str:
    return printable(command_line([name]))
