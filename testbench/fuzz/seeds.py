"""Cases from captures, for `--seeds`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from testbench.errors import UsageError
from testbench.fuzz.grammar import Seeds
from testbench.fuzz.protocol import FuzzProtocol
from testbench.trace.capture import open_capture
from testbench.wire.frames import Direction, Frame
from testbench.wire.protocol import WireProtocol

MAX_SEEDS = 1000  # each is played before the search starts

_LARGEST_FRAME = 1 << 20


def _captures(path: Path) -> list[Path]:
    files = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
    if not files:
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


def load_seeds(paths: Sequence[Path], protocol: WireProtocol, may_call: Sequence[str]) -> Seeds:
    """The distinct cases in captures and in folders of them; of too many, an even sample.

    Raises `UsageError` for a file that is no capture, and for a path that holds no request of the protocol.
    """
    grammar, seeds = FuzzProtocol.of(protocol).grammar(), Seeds()
    for path in paths:
        found = [grammar.seeds(_exchanges(file, protocol), may_call) for file in _captures(path)]
        if not any(each.cases or each.uncalled for each in found):
            raise UsageError(f"--seeds: {path} holds no framed request of the protocol {protocol.name}")
        for each in found:
            seeds.cases += each.cases
            seeds.uncalled |= each.uncalled
            seeds.signatures += each.signatures
    seeds.signatures = list(dict.fromkeys(seeds.signatures))
    distinct = list(dict.fromkeys(filter(None, seeds.cases)))
    seeds.cases = distinct[:: len(distinct) // MAX_SEEDS + 1]
    return seeds
