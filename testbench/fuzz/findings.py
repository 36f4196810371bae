"""The files of a campaign: findings, and the cases of its corpus."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from testbench.checks.budgets import Budgets
from testbench.checks.failure import Failure
from testbench.errors import UsageError
from testbench.files import read_text, write_atomically
from testbench.fuzz.case import MAX_STRETCH, Action, Case, Fill, Timing, is_timed
from testbench.fuzz.grammar import Grammar
from testbench.fuzz.protocol import FuzzProtocol
from testbench.wire.damage import Damage
from testbench.wire.loader import load_protocol, stored_protocol
from testbench.wire.protocol import WireProtocol

FORMAT = "testbench-case"
# Version 2 names its protocol, and can place an interrupt. A minRPC case with no timing stays at 1.
VERSIONS = 1, 2
MAX_FILE = 4 << 20
MAX_ACTIONS = 1000


@dataclass(frozen=True)
class Finding:
    """A case, and what became of it. In a corpus there is only the case."""

    case: Case
    cause: str = ""
    clause: int = 0
    may_call: tuple[str, ...] = ()
    compared: bool = False  # it shows only against a second target
    confirmed: bool = True
    report: tuple[str, ...] = ()
    buffer: int | None = None  # the receive buffer of the device that it was found on
    protocol: WireProtocol = field(default_factory=load_protocol, compare=False)
    mocks: bool = False  # it was found with --mocks. Their file is never stored
    budgets: Budgets = field(default_factory=Budgets)  # of which it has passed one

    def failing_as(self, cause: str, failure: Failure) -> Self:
        """The same case, with that as what became of it."""
        return replace(self, cause=cause, clause=failure.clause, report=tuple(failure.lines(registers=False)))

    def _text(self) -> str:
        document: dict[str, Any] = {"format": FORMAT, "version": 1}
        if self.protocol is not load_protocol() or is_timed(self.case):
            document |= {"version": 2, "protocol": self.protocol.stored()}
        if self.cause:
            document |= {"cause": self.cause, "clause": self.clause, "confirmed": self.confirmed}
            document |= {"may_call": self.may_call, "compared": self.compared, "report": self.report}
        if self.mocks:
            document["mocks"] = True
        if self.buffer:
            document["buffer"] = self.buffer
        if self.budgets:
            document["budgets"] = asdict(self.budgets)
        grammar = FuzzProtocol.of(self.protocol).grammar()
        document["actions"] = [_entry(action, grammar) for action in self.case]
        return json.dumps(document, indent=2) + "\n"

    def _name(self, text: str) -> str:
        words = "-".join(re.findall(r"[a-z0-9_]+", self.cause.lower()))[:60]
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        return f"{words}-{digest}.json" if words else f"{digest}.json"

    @property
    def file_name(self) -> str:
        """It holds a digest of the whole file, so the folders of several runs can be copied together."""
        return self._name(self._text())

    def write(self, folder: Path) -> Path:
        text = self._text()
        path = folder / self._name(text)
        write_atomically(path, text)
        return path


def _entry(action: Action, grammar: Grammar) -> dict[str, Any]:
    entry: dict[str, Any] = {"says": grammar.says(action)}
    if action.packet is not None:
        entry["packet"] = grammar.spell(action.packet)
    damages = [
        {"harm": d.harm} | {k: v for k, v in (("at", d.at), ("value", d.value), ("data", d.data.hex())) if v}
        for d in action.damages
    ]
    entry |= {k: v for k, v in (("binds", action.binds), ("damages", damages), ("split", action.split)) if v}
    if action.timing:
        entry["timing"] = action.timing._asdict()
    return entry if action.stretch is None else entry | {"stretch": action.stretch, "fill": action.fill}


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError(f"{value!r} is not a whole number")
    return value


def _damage(entry: dict[str, Any], grammar: Grammar) -> Damage:
    kinds = {str(kind): kind for kind in grammar.damage_kinds}
    if entry["harm"] not in kinds:
        raise ValueError(f"{entry['harm']!r} is not a kind of damage: {', '.join(kinds)}")
    at, value = _whole(entry.get("at", 0)), _whole(entry.get("value", 0))
    return Damage(kinds[entry["harm"]], at, value, bytes.fromhex(entry.get("data", "")))


def _timing(entry: dict[str, Any]) -> Timing:
    timing = Timing(_whole(entry["byte"]), _whole(entry["instructions"]))
    if not all(0 <= number < 2**32 for number in timing):
        raise ValueError(f"the numbers of a timing are from 0 to {2**32 - 1:,}")
    return timing


def _action(entry: dict[str, Any], grammar: Grammar) -> Action:
    """Raises `ValueError`, `TypeError`, `KeyError` or `AttributeError` at anything else."""
    if unknown := entry.keys() - {"says", "packet", "binds", "damages", "split", "stretch", "fill", "timing"}:
        raise ValueError(f"unknown key {min(unknown)!r}")
    if "packet" not in entry:
        return Action()
    stretch = _whole(entry["stretch"]) if "stretch" in entry else None
    if abs(stretch or 0) > MAX_STRETCH:
        raise ValueError(f"a stretch is at most {MAX_STRETCH:,}")
    return Action(
        grammar.read(entry["packet"]),
        str(entry.get("binds", "")),
        tuple(_damage(each, grammar) for each in entry.get("damages", ())),
        max(0, _whole(entry.get("split", 0))),
        stretch,
        Fill(entry.get("fill", "plain")),
        _timing(entry["timing"]) if "timing" in entry else None,
    )


def load_finding(path: str | os.PathLike[str], protocol: WireProtocol | None = None) -> Finding:
    """`protocol` is the one that the user named, if any. Raises `UsageError`."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_FILE:
            raise ValueError(f"it is larger than {MAX_FILE:,} bytes")
        content = read_text(path)
        if content.startswith("\x7fELF"):
            raise ValueError("it is firmware, which goes after --target")
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'its "format" is not "{FORMAT}"')
        if document["version"] not in VERSIONS:
            raise ValueError(f"it is of version {document['version']!r}, and this testbench reads 1 and 2")
        if not 0 < len(document["actions"]) <= MAX_ACTIONS:
            raise ValueError(f"it must have from 1 to {MAX_ACTIONS:,} actions")
        protocol = stored_protocol(document["protocol"] if document["version"] > 1 else None, protocol, path)
        grammar = FuzzProtocol.of(protocol).grammar()
        case = tuple(_action(entry, grammar) for entry in document["actions"])
        if sum(action.timing is not None for action in case) > 1:
            raise ValueError("only one action can have a timing")
        return Finding(
            case,
            str(document.get("cause", "")),
            int(document.get("clause", 0)),
            tuple(map(str, document.get("may_call", ()))),
            bool(document.get("compared")),
            bool(document.get("confirmed", True)),
            tuple(map(str, document.get("report", ()))),
            int(document.get("buffer", 0)) or None,
            protocol,
            bool(document.get("mocks")),
            Budgets.from_json(document.get("budgets", {})),
        )
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except KeyError as error:
        raise UsageError(f"{path} is not a finding: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is not a finding: {error}") from error


def finding_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Files as they are; for a folder of findings, or a campaign's own, the findings in it."""
    files = []
    for path in map(Path, paths):
        folder = path / "findings" if (path / "findings").is_dir() else path
        if not path.exists():
            raise UsageError(f"cannot read {path}: there is no such file or folder")
        files += sorted(folder.glob("*.json")) if folder.is_dir() else [path]
    return files
