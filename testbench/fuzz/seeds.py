"""Cases from captures, for `--seeds`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from testbench.errors import UsageError
from testbench.fuzz.grammar import Seeds
from testbench.fuzz.protocol import FuzzProtocol
from testbench.trace.capture import open_capture, read_capture
from testbench.wire.frames import Direction, Frame
from testbench.wire.protocol import WireProtocol

MAX_SEEDS = 1000  # each is played before the search starts

_LARGEST_FRAME = 1 << 20


def _files(path: Path, is_raw: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(filter(Path.is_file, path.rglob("*" if is_raw else "*.jsonl")))
    if not files and not is_raw:
        raise UsageError(f"--seeds: the folder {path} has no capture, which is a file named *.jsonl")
    return files


def _exchanges(path: Path, protocol: WireProtocol) -> Iterator[tuple[bytes, list[bytes]]]:
    """The payload of each request, with those that the device sent before the next."""
    decoders = {direction: protocol.decoder(direction, _LARGEST_FRAME) for direction in Direction}
    latest: tuple[bytes, list[bytes]] | None = None
    for chunk in open_capture(path, protocol)[1]:
        for event in decoders[chunk.direction].feed(chunk.data):
            if not isinstance(event, Frame):
                continue
            if chunk.direction is Direction.TO_DEVICE:
                if latest:
                    yield latest
                latest = event.payload, []
            elif latest:
                latest[1].append(event.payload)
    if latest:
        yield latest


def _bursts(path: Path, protocol: WireProtocol) -> Iterator[tuple[bytes, list[bytes]]]:
    """What the host sent between two pauses, in a capture of any protocol; or all of any other file."""
    if path.suffix.lower() != ".jsonl":
        try:
            with path.open("rb") as file:
                data = file.read(_LARGEST_FRAME + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        if len(data) > _LARGEST_FRAME:
            raise UsageError(f"--seeds: {path} is larger than {_LARGEST_FRAME:,} bytes")
        yield data, []
        return
    burst, last = bytearray(), 0.0
    for chunk in read_capture(path):
        if chunk.direction is Direction.TO_HOST or (chunk.time or 0) - last > protocol.framing.idle_gap:
            yield bytes(burst), []
            burst.clear()
        if chunk.direction is Direction.TO_DEVICE:
            burst += chunk.data
        last = chunk.time or 0
    yield bytes(burst), []


def load_seeds(paths: Sequence[Path], protocol: WireProtocol, may_call: Sequence[str]) -> Seeds:
    """The distinct cases in captures and in folders of them; of too many, an even sample.

    Raises `UsageError` for a file that is no capture, and for a path that holds no request of the protocol.
    """
    grammar, seeds = FuzzProtocol.of(protocol).grammar(), Seeds()
    for path in paths:
        read = _bursts if grammar.is_raw else _exchanges
        found = [grammar.seeds(read(file, protocol), may_call) for file in _files(path, grammar.is_raw)]
        if not any(each.cases or each.uncalled for each in found):
            lack = "bytes to send" if grammar.is_raw else f"framed request of the protocol {protocol.name}"
            raise UsageError(f"--seeds: {path} holds no {lack}")
        for each in found:
            seeds.cases += each.cases
            seeds.uncalled |= each.uncalled
            seeds.signatures += each.signatures
    seeds.signatures = list(dict.fromkeys(seeds.signatures))
    distinct = list(dict.fromkeys(filter(None, seeds.cases)))
    seeds.cases = distinct[:: len(distinct) // MAX_SEEDS + 1]
    return seeds
