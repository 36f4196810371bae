"""Any file that `decode` takes: which format it has, and its chunks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from testbench.errors import UsageError
from testbench.text import printable
from testbench.trace.capture import NotACapture, open_capture
from testbench.trace.chunks import Chunk, Mark, marked
from testbench.trace.misfit import SAMPLE_SIZE, advice_on
from testbench.trace.uart import saleae, sigrok
from testbench.trace.uart.merge import merged
from testbench.trace.uart.senders import NoMessages, Sender, assign, title
from testbench.trace.uart.signal import Signal, text_lines
from testbench.wire.loader import load_protocol
from testbench.wire.protocol import WireProtocol

LARGEST_EXPORT = 1 << 30  # bytes; some 20 million rows
LARGEST_DUMP = 64 << 20
_HEAD = 50  # lines in which an export shows its format
_NO_EXPORT = (
    "Nor is it an export of Saleae's or sigrok's UART decoder, which a file of samples must go through."
)

_Reader = Callable[[Path], list[Signal]]


def export_reader(path: Path) -> _Reader | None:
    """The reader for a logic analyser's export; None for any other file, or a pipe. Raises `OSError`."""
    for line in islice(text_lines(path)[1], _HEAD) if path.is_file() else ():
        if saleae.is_header(line):
            return saleae.read_saleae
        if sigrok.is_export(line):
            return sigrok.read_sigrok
    return None


def open_files(
    paths: Sequence[Path], given: WireProtocol | None, named: Mapping[Sender, str], is_complete: bool
) -> tuple[WireProtocol, Iterator[Chunk]]:
    """The protocol and the chunks of a capture of ours, a hex log, or a link's exports or raw dumps.

    Args:
        paths: One file, or one for each direction.
        given: The protocol, if the user has named one.
        named: The signals whose senders the user has named.
        is_complete: Nothing was sent after the end of an export or a dump.

    Raises:
        UsageError: A file cannot be read, or it is not clear who sent what.
    """
    signals, refusal = [], None
    for path in paths:
        try:
            if read := export_reader(path):
                signals += read(_within(path, LARGEST_EXPORT, "an export"))
                continue
            try:
                capture = open_capture(path, given)
            except NotACapture as error:
                if not path.is_file():  # a pipe's bytes are gone by now
                    raise
                refusal = error
                signals.append(
                    Signal(path, data=bytearray(_within(path, LARGEST_DUMP, "a dump").read_bytes()))
                )
                continue
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        if len(paths) > 1 or named or is_complete:
            raise UsageError(
                f"{path} records its own directions and its end; decode it by itself, with no --complete,"
                " --from-host, --from-device or --from-both"
            )
        return capture
    protocol = given or load_protocol()
    if not any(signal.data for signal in signals):
        raise UsageError(f"{paths[0]} is not a capture: it holds no byte of serial traffic")
    try:
        chosen = assign(signals, protocol, named)
    except NoMessages as error:
        if advice := advice_on(protocol, [(None, bytes(each.data[:SAMPLE_SIZE])) for each in signals[:2]]):
            raise UsageError(
                f"the traffic does not fit the description of {protocol.name}. {advice}"
            ) from None
        raise UsageError(
            f"{refusal}.\n{_NO_EXPORT}\nAs raw bytes, {error}" if refusal else str(error)
        ) from None
    head = [_summary(signals, chosen, bool(named))]
    # Bytes with times are of one wire. Any other stream may be two wires that a program has put together.
    if (both := chosen.get(Sender.BOTH)) and not named and not (both.starts and both.in_seconds):
        head.append(marked(Mark.MIXED))
    return protocol, chain(head, merged(chosen, protocol, is_complete))


def _within(path: Path, limit: int, kind: str) -> Path:
    if path.stat().st_size > limit:
        raise UsageError(f"{path} is over the limit of {limit >> 20:,} MiB for {kind}; decode a part of it")
    return path


def _summary(signals: list[Signal], chosen: Mapping[Sender, Signal], is_named: bool) -> Chunk:
    words = {Sender.HOST: "the host", Sender.DEVICE: "the device", Sender.BOTH: "both ends"}
    parts = [f"{title(chosen[each], signals)} is from {words[each]}" for each in Sender if each in chosen]
    parts += [f"{title(each, signals)} is not read" for each in signals if each not in chosen.values()]
    if len(chosen) == 1 and Sender.BOTH not in chosen and not is_named:
        parts.append(f"if it has both directions, name it with {Sender.BOTH.flag}")
    return marked(Mark.NOTE, printable("; ".join(parts)))
