"""Chips by their part numbers. A vendor's folder lists them in a parts.toml, as changes to its boards."""

import difflib
import functools
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbench.emulator.boards.board import Board
from testbench.errors import UsageError
from testbench.table import merged

PARTS_FILE = "parts.toml"
_WILDCARD = "x"  # as vendors write it, in STM32F411xE


@dataclass(frozen=True, eq=False)
class Part:
    line: str  # stm32f411
    variant: str  # re
    suffix: str  # a pattern for what may follow, which makes no difference to firmware
    family: str  # the board that it extends
    flash: int  # in KiB
    ram: tuple[int, ...]  # in KiB, for the board's regions in their order; it lacks any that are left
    changes: tuple[dict[str, Any], ...]  # as keys of a board file

    @property
    def name(self) -> str:
        return self.line + self.variant

    @property
    def pattern(self) -> str:
        """Its name with a wildcard for the package, which firmware does not show."""
        return self.line + self.variant[-1:].rjust(len(self.variant), _WILDCARD)

    def memories(self, family: Board) -> tuple[list[range], list[range]]:
        """Its flash and its RAM, much sooner than by loading it."""

        def resized(regions: tuple[range, ...], sizes: tuple[int, ...]) -> list[range]:
            pairs = zip(regions, sizes, strict=False)
            return [range(region.start, region.start + (size << 10)) for region, size in pairs]

        return resized(family.flash, (self.flash,)), resized(family.ram, self.ram)

    def is_called(self, name: str) -> bool:
        """By its number, with any suffix and with wildcards, or by the name of its line."""
        if not name.startswith(self.line):
            return False
        variant = "".join(f"[{re.escape(character)}{_WILDCARD}]" for character in self.variant)
        return re.fullmatch(f"([-_]?{variant}({self.suffix})?)?", name.removeprefix(self.line)) is not None

    def document(self, family: dict[str, Any]) -> dict[str, Any]:
        """Its board file, given that of its family."""
        document = functools.reduce(merged, self.changes, family)
        for key, sizes in ("flash", (self.flash,)), ("ram", self.ram):
            regions = zip(document[key], sizes, strict=False)
            document = document | {key: [region | {"size": size << 10} for region, size in regions]}
        return document


@functools.cache
def _vendors() -> list[dict[str, Any]]:
    paths = sorted(Path(__file__).parent.glob(f"*/{PARTS_FILE}"))
    return [tomllib.loads(path.read_text("utf-8")) for path in paths]


def _without(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def _parts_of(vendor: dict[str, Any]) -> Iterator[Part]:
    sizes = vendor.get("flash_by_ending", {})
    for group in vendor["groups"]:
        for row in group["parts"]:
            changes = _without(group, "extends", "parts"), _without(row, "line", "variants", "flash", "ram")
            for variant in row["variants"].split():
                flash = row.get("flash") or next(size for end, size in sizes.items() if variant.endswith(end))
                ram = tuple(row["ram"])
                yield Part(row["line"], variant, vendor["suffix"], group["extends"], flash, ram, changes)


@functools.cache
def all_parts() -> list[Part]:
    return sorted((part for vendor in _vendors() for part in _parts_of(vendor)), key=lambda part: part.name)


def _refusal(name: str) -> str | None:
    """Why the emulator cannot run the part with this lower-case name, if it is known not to."""
    entries = (entry for vendor in _vendors() for entry in vendor["refused"])
    return next((entry["reason"] for entry in entries if name.startswith(tuple(entry["starts"]))), None)


def find_part(name: str) -> Part | None:
    """The part with this lower-case name, or the largest of those that it stands for.

    Raises `UsageError` for one that the emulator cannot run, and for one that its line does not have.
    """
    if called := [part for part in all_parts() if part.is_called(name)]:
        return max(called, key=lambda part: (part.flash, part.ram))
    if not name.isalnum():  # a file that is missing
        return None
    if reason := _refusal(name):
        raise UsageError(
            f"the emulator cannot run the {name}: {reason}. A board file of your own may do for your firmware"
        )
    if line := [part for part in all_parts() if name.startswith(part.line)]:
        variants = ", ".join(part.variant for part in line)
        raise UsageError(f"there is no part {name}: the {line[0].line} comes as {variants}")
    return None


def closest_part(name: str) -> str | None:
    close = difflib.get_close_matches(name, [part.name for part in all_parts()], n=1, cutoff=0.75)
    return close[0] if close else None
