"""Finds a protocol by what a user typed, or by what a file has stored.

A built-in protocol is a folder of `testbench.protocols` with a `PROTOCOL`. Each is imported by its name, so
that no lower layer depends on one. A folder may also have `VARIANTS`, whose names start with its own and a
hyphen. The other built-in protocols are descriptions.
"""

import os
import pkgutil
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from testbench.errors import UsageError
from testbench.files import run_python
from testbench.wire.protocol import WireProtocol

DEFAULT_PROTOCOL = "minrpc"

ProtocolLike = str | os.PathLike[str] | WireProtocol

_PACKAGE = "testbench.protocols"
_WITH_STATION = re.compile(r"(.+):([0-9]{1,10}|0[xX][0-9a-fA-F]{1,8})")


def _built_in(name: str) -> WireProtocol | None:
    folder = name.partition("-")[0]
    protocols = _protocols_in(folder) if folder in _folders() else []
    return next((protocol for protocol in protocols if protocol.name == name), None)


def _protocols_in(folder: str) -> list[WireProtocol]:
    module = import_module(f"{_PACKAGE}.{folder}")
    return [module.PROTOCOL, *getattr(module, "VARIANTS", ())] if hasattr(module, "PROTOCOL") else []


def _folders() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(import_module(_PACKAGE).__path__)]


def coded_protocols() -> list[WireProtocol]:
    """The built-in protocols that are not descriptions."""
    return [protocol for folder in _folders() for protocol in _protocols_in(folder)]


def _split_station(text: str) -> tuple[str, int | None]:
    """`modbus:17` is the description `modbus`, for station 17."""
    if match := _WITH_STATION.fullmatch(text):
        return match[1], int(match[2], 16 if "x" in match[2].lower() else 10)
    return text, None


def is_file(text: str) -> bool:
    """Whether a protocol is named by a file, and not by a built-in name."""
    return not _split_station(text)[0].replace("-", "_").isidentifier()


def load_protocol(protocol: ProtocolLike | None = None) -> WireProtocol:
    """The protocol of a name, a `FILE.toml` or a `FILE.py:Class`; minRPC for None.

    A description with an address may be followed by `:STATION`. Raises `UsageError`.
    """
    if isinstance(protocol, WireProtocol):
        protocol.validate()
        return protocol
    text = DEFAULT_PROTOCOL if protocol is None else os.fspath(protocol)
    file, _, name = text.rpartition(":")
    if file.lower().endswith(".py"):
        return _from_class(Path(file), name)
    if text.lower().endswith(".py"):
        raise UsageError(f"name the protocol's class too, as {text}:Class")
    if found := None if is_file(text) else _built_in(text.lower()):
        return found
    described = import_module(f"{_PACKAGE}.described")
    name, station = _split_station(text)
    if path := Path(name) if is_file(name) else described.built_in_files().get(name.lower()):
        loaded: WireProtocol = described.load(path, station)
        return loaded
    names = ", ".join([*(each.name for each in coded_protocols()), *described.built_in_files()])
    raise UsageError(f"there is no protocol named {text!r}; give {names}, FILE.toml or FILE.py:Class")


def _from_class(path: Path, name: str) -> WireProtocol:
    found = run_python(path, "testbench_protocol").get(name)
    if not (isinstance(found, type) and issubclass(found, WireProtocol)):
        raise UsageError(f"{path} has no subclass of testbench.MessageProtocol named {name!r}")
    try:
        protocol = found()
    except Exception as error:
        raise UsageError(f"{path}: cannot make a {name}: {type(error).__name__}: {error}") from error
    return load_protocol(protocol)


def stored_protocol(stored: Any, given: WireProtocol | None, file: str | os.PathLike[str]) -> WireProtocol:
    """The protocol of a capture or a finding, from its `"protocol"`; None stands for minRPC.

    One that the user has `given` wins, since a description may have been corrected. A file's own is never
    more than a built-in name or the text of a description: files travel, and must not make code run.
    """
    stored = {"name": DEFAULT_PROTOCOL} if stored is None else stored
    if not (isinstance(stored, dict) and "name" in stored and all(type(v) is str for v in stored.values())):
        raise UsageError(f'{file}: its "protocol" is not an object with a "name"')
    name = stored["name"]
    built_in = None if "description" in stored else _built_in(name)
    if given:
        if given is not built_in and (built_in or given is _built_in(given.name)):
            raise UsageError(f"{file} is of the protocol {name}, and not of {given.name}")
        return given
    if built_in:
        return built_in
    if "description" not in stored:
        raise UsageError(f"{file} is of the protocol {name}; give its class, as --protocol FILE.py:Class")
    described: WireProtocol = import_module(f"{_PACKAGE}.described").loads(stored["description"], name)
    return described
