"""Boots firmware in the emulator, to find its chip, its port and its protocol."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from testbench.connection import connect
from testbench.emulator.image.elf import load as load_elf
from testbench.emulator.image.guess import guess_parts
from testbench.emulator.image.image import fitting_boards, load_image
from testbench.emulator.link import EmulatorLink
from testbench.errors import DeviceError, Unsupported, UsageError
from testbench.links.base import Link, LinkWrapper, start_afresh
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.described import built_in_files
from testbench.targets.target import Target
from testbench.wire.loader import load_protocol

_TIMEOUT = 2.0  # seconds of virtual time, as the commands wait
_MOST_READS = 20  # of firmware that never stops sending
_CODED = "minrpc", "smp", "smp-raw"
_SECOND_PROOFS = {"scpi": "status_byte"}  # any line with three commas passes for the reply to *IDN?


@dataclass(frozen=True)
class Survey:
    """Attributes:
    guess: Why that board was chosen, unless the user chose it.
    problem: Why the firmware did not take a byte from a port, if it did not.
    protocol: The built-in one whose ping was answered.
    """

    board: str
    guess: str = ""
    problem: str = ""
    uart: str = ""
    protocol: str = ""


class _KeptOpen(LinkWrapper):
    def close(self) -> None:
        """The next protocol is tried on the same boot."""


def survey(target: Target) -> Survey:
    """On the likeliest board where the firmware listens, or else on the likeliest. Raises `UsageError`."""
    failures: list[Survey | UsageError] = []
    for board, guess in _candidates(target):
        try:
            found = _boot(replace(target, options=target.options | {"board": board}), Survey(board, guess))
        except UsageError as error:
            failures.append(error)
            continue
        if not found.problem:
            return found
        failures.append(found)
    if isinstance(failures[0], UsageError):
        raise failures[0]
    return failures[0]


def _candidates(target: Target) -> list[tuple[str, str]]:
    """Boards to try, each with the reason for it. A family is tried as its largest likely part."""
    if "board" in target.options:
        return [(target.options["board"], "")]
    path, load, symbols = Path(target.address), *(target.options.get(key, ()) for key in ("load", "symbols"))
    fits = fitting_boards(path, load, tuple(map(load_elf, symbols)))
    if not fits:  # as a rule this raises, and says why
        return [(load_image(path, None, load, symbols).board.name, "the default for its processor")]
    by_family: dict[str, tuple[str, str]] = {}
    if guess := guess_parts(path, fits):
        for part in sorted(guess.parts, key=lambda part: (part.flash, part.ram), reverse=True):
            by_family.setdefault(part.family, (part.name, str(guess)))
    for fit in fits:
        by_family.setdefault(fit.board.name, (fit.board.name, "a guess, since the firmware fits its memory"))
    return list(by_family.values())


def _boot(target: Target, found: Survey) -> Survey:
    with target.open() as link:
        emulator = link.emulator
        assert isinstance(emulator, EmulatorLink)
        try:
            _require_listening(emulator)
        except (Unsupported, DeviceError) as error:
            return replace(found, problem=str(error))
        names = () if "protocol" in target.options else (*_CODED, *built_in_files())
        return replace(
            found,
            uart=emulator.machine.image.board.uarts[emulator.machine.controls.uart].name,
            protocol=next((name for name in names if _answers(link, name)), ""),
        )


def _require_listening(link: EmulatorLink) -> None:
    link.send(b"\n", _TIMEOUT)
    link.pause(0.1)
    for _ in range(_MOST_READS):
        if not link.read(_TIMEOUT):
            break
    link.explain_silence(link.stop)  # which raises unless the byte was taken


def _answers(link: Link, name: str) -> bool:
    protocol = load_protocol(name)
    if isinstance(protocol, MessageProtocol) and not protocol.has_ping:
        return False
    start_afresh(link)
    with (
        suppress(DeviceError, Unsupported),
        connect(_KeptOpen(link), timeout=_TIMEOUT, protocol=protocol) as device,
    ):
        if name != "minrpc":  # whose handshake is proof enough
            device.ping()
        if name in _SECOND_PROOFS:
            device.call(_SECOND_PROOFS[name])
        return True
    return False
