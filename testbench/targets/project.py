"""What a project's file sets, for the commands and for pytest alike."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from testbench.links.transports.process import split_command
from testbench.targets.options import OPTIONS, TargetKind, duration, positive
from testbench.targets.project_file import VERSION, ProjectFile, shown_path
from testbench.targets.target import DEFAULT_TARGET, parse_target, split_target
from testbench.text import command_line
from testbench.wire.loader import is_file

_BUDGETS: dict[str, Callable[[str], float]] = {"max_stack": positive, "max_time": duration}
_KEYS = ("version", "target", "expect_failure", "known", "isolate", *_BUDGETS, *OPTIONS)
_PATHS = ("functions", "mocks", "svd", "load", "symbols")
_COMMANDS = ("reset_command", "flash_command")
_PARTS_OF_THE_FIRMWARE = ("load", "symbols")
_NO_UNSAFE = "cannot be set in a file: give --unsafe to the one run that needs it"


class Project:
    """A checked project file, with each path as it is from the folder `start`. Raises `UsageError`.

    Attributes:
        name: The file's own path.
        target: Its target, if it has one, without the options that could be keys.
        isolate: Whether each test starts from the boot.
    """

    def __init__(self, file: ProjectFile, start: Path) -> None:
        table = self._table = file.table
        self._folder, self._start = file.path.parent, start
        self.name = table.file
        version = table.get("version", VERSION)
        if type(version) is not int or version != VERSION:
            raise table.error("version", f"is {version!r}, and this testbench reads {VERSION}")
        if "unsafe" in table:
            raise table.error("unsafe", _NO_UNSAFE)
        table.only(*_KEYS)
        self.isolate = table.get("isolate", False)
        if not isinstance(self.isolate, bool):
            raise table.error("isolate", "must be true or false")
        self._options: dict[str, Any] = {}
        self.target = self._read_target(self._text("target")) if "target" in table else None
        for key in OPTIONS.keys() & table.content.keys():
            self._set_option(key, self._texts(key) if OPTIONS[key].repeatable else [self._text(key)])
        self._budgets = {key: self._text(key) for key in _BUDGETS if key in table}
        for key, text in self._budgets.items():
            if not self._parsed(key, _BUDGETS[key], text):
                raise table.error(key, "must be above 0")
        self._faults: dict[str, Any] = {"expect_failure": self._texts("expect_failure")}
        if "known" in table:
            self._faults["known"] = self._path(self._text("known"))

    def options_for(self, target: str) -> dict[str, Any]:
        """The file's options that this kind of target takes, and that its string does not set itself."""
        kind, address, query = split_target(target)
        written = {pair.partition("=")[0].replace("-", "_") for pair in query.split("&")}
        if self.target and os.path.normpath(address) != os.path.normpath(split_target(self.target)[1]):
            written.update(_PARTS_OF_THE_FIRMWARE)
        return {
            key: value
            for key, value in self._options.items()
            if kind in OPTIONS[key].kinds and key not in written
        }

    def settings_for(self, target: str, protocol: object) -> dict[str, Any]:
        """The budgets and the known faults that hold for a target and a protocol, by their flags' names.

        Only the emulator measures a budget. The firmware's faults are not the simulator's, nor those of
        another protocol.
        """
        kind = split_target(target)[0]
        settings = dict(self._budgets) if kind is TargetKind.ELF else {}
        is_stand_in = kind is TargetKind.SIM and split_target(self.target or DEFAULT_TARGET)[0] is not kind
        is_other_protocol = self.protocol and os.path.normpath(str(protocol)) != self.protocol
        return settings if is_stand_in or is_other_protocol else settings | self._faults

    def untested_budgets(self, target: str) -> str | None:
        """A sentence for a run on `target`, if that cannot be held to the file's budgets."""
        if not self._budgets or split_target(target)[0] is TargetKind.ELF:
            return None
        return f"{' and '.join(self._budgets)} not tested: only the built-in emulator measures a budget"

    @property
    def protocol(self) -> str | None:
        return self._options.get("protocol")

    def _text(self, key: str) -> str:
        value = self._table.get(key)
        if not isinstance(value, str | int | float) or value == "" or "\0" in str(value):
            raise self._table.error(key, "must be one value, as its flag would take it")
        return str(value)

    def _texts(self, key: str) -> list[str]:
        value = self._table.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) and each and "\0" not in each for each in values):
            raise self._table.error(key, "must be a list of strings")
        return values

    def _parsed(self, key: str, parse: Callable[[str], Any], text: str) -> Any:
        try:
            return parse(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise self._table.error(key, f"is {text!r}: {error}") from error

    def _path(self, text: str) -> str:
        return text if Path(text).is_absolute() else shown_path(self._folder / text, self._start)

    def _command(self, key: str, text: str) -> str:
        """A command runs in the current folder, so each word that names a file beside ours is rewritten."""
        words = self._parsed(key, split_command, text)
        if self._folder == self._start:
            return text
        for index, word in enumerate(words):
            is_on_path = index == 0 and Path(word).name == word
            if not is_on_path and os.path.isfile(self._folder / word):  # noqa: PTH113 (it never raises)
                words[index] = str(self._folder / word)
        return command_line(words)

    def _set_option(self, key: str, values: list[str]) -> None:
        for text in values:
            self._parsed(key, OPTIONS[key].parse, text)
        if key in _COMMANDS:
            values = [self._command(key, text) for text in values]
        elif key in _PATHS or (key in ("protocol", "board") and is_file(values[0])):
            values = [self._path(text) for text in values]
        self._options[key] = values if OPTIONS[key].repeatable else values[0]

    def _read_target(self, text: str) -> str:
        """Its options become keys, so that they too hold for a target that a flag names."""
        if re.search(r"[?&]unsafe\b", text):
            raise self._table.error("target", f"has unsafe, which {_NO_UNSAFE}")
        kind, address, query = self._parsed("target", split_target, text)
        if kind is TargetKind.EXEC:
            return kind + self._command("target", address)
        if kind is TargetKind.SERIAL and os.path.isfile(self._folder / address):  # noqa: PTH113
            kind = TargetKind.ELF  # with no suffix, which only its own folder can tell
        if kind in (TargetKind.ELF, TargetKind.QEMU, TargetKind.PROJECT, TargetKind.REPLAY):
            address = self._path(address)
        options: dict[str, list[str]] = {}
        others = []
        for pair in filter(None, query.split("&")):
            key, _, value = pair.partition("=")
            if (key := key.replace("-", "_")) in OPTIONS and kind in OPTIONS[key].kinds:
                options.setdefault(key, []).append(unquote(value))
            else:
                others.append(pair)
        for key, values in options.items():
            self._set_option(key, values if OPTIONS[key].repeatable else values[-1:])
        target: str = address if kind in (TargetKind.ELF, TargetKind.SERIAL) else kind + address
        if others:
            target += "?" + "&".join(others)
            if kind is not TargetKind.SIM:  # whose options depend on the protocol, which a flag may change
                self._parsed("target", parse_target, target)
        return target
