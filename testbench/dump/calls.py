"""Finds the dump files under a path, and puts them together as the calls of a run."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from testbench.dump.format import DumpedTensor, read_dump
from testbench.errors import UsageError
from testbench.text import printable

Slot = tuple[str, int]  # "input" or "output", and a position


@dataclass(frozen=True)
class CallId:
    """What pairs a call of one run with a call of another."""

    op_name: str
    step: int | None  # the name of its folder, if that is a number
    repeat: int  # how many calls of this name and step came before it

    def __str__(self) -> str:
        text = printable(self.op_name) + ("" if self.step is None else f", step {self.step}")
        return text + (f", call {self.repeat + 1}" if self.repeat else "")


@dataclass
class DumpedCall:
    """An operator dump is one file. A UDF dump has one for the inputs, and one for each output."""

    id: CallId
    time: int
    files: list[Path] = field(default_factory=list)
    slots: set[Slot] = field(default_factory=set)

    def tensors(self) -> dict[Slot, DumpedTensor]:
        """Read now, so that a run of any length needs the memory of one call."""
        return {slot: tensor for path in self.files for slot, tensor in read_dump(path).tensors().items()}


def dump_files(path: Path) -> list[Path]:
    """Under a folder, those whose names end in a number, as every dump's does."""
    if not path.is_dir():
        return [path]
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return [file for file in found if re.fullmatch(r"([^.].*\.)?[0-9]+", file.name) and file.is_file()]


def read_calls(path: str | os.PathLike[str]) -> list[DumpedCall]:
    """The calls in a file or under a folder, in the order in which they were made."""
    root = Path(path)
    if root.suffix in (".npz", ".npy"):
        raise UsageError(f"{root} holds arrays, and is no tensor dump; give the folder that --dump wrote")
    headers = {file: read_dump(file, data=False) for file in dump_files(root)}
    if not headers:
        raise UsageError(f"there are no tensor dumps under {root}")
    calls: list[DumpedCall] = []
    repeats: Counter[tuple[str, int | None]] = Counter()
    previous = None
    for file in sorted(headers, key=lambda each: (each.parent, headers[each].op_name, headers[each].time)):
        dump, slots = headers[file], headers[file].tensors().keys()
        if (file.parent, dump.op_name) != previous or dump.inputs or slots & calls[-1].slots:
            numbered = root not in (file, file.parent) and file.parent.name.isdecimal()
            key = dump.op_name, int(file.parent.name) if numbered else None
            calls.append(DumpedCall(CallId(*key, repeats[key]), dump.time))
            repeats[key] += 1
        calls[-1].files.append(file)
        calls[-1].slots.update(slots)
        previous = file.parent, dump.op_name
    return sorted(calls, key=lambda call: call.time)
