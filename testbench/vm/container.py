"""Reads and writes .ro files, and the side files that hold their late-bound constants."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from testbench.errors import FormatError
from testbench.files import write_atomically
from testbench.protocols.minrpc.wire.values import Place
from testbench.vm.executable import Constant, Executable, VirtualDevice, VMFunction, locate
from testbench.vm.instructions import Instruction, Layout
from testbench.vm.serial import Reader, Writer

T = TypeVar("T")

_MAGIC = 0xD225DE2F4214151D
_CONSTANTS_MAGIC = 0xF7E58D4F05049CB7
_LEAST_INSTRUCTION = 24  # bytes: its length, its hash and its opcode

# The file has no format number. These versions were written with several layouts, or with an older one.
_DEVELOPMENT = {
    "0.7.dev0": [Layout.A],
    "0.7.dev1": [Layout.B, Layout.A],
    "0.8.dev0": [Layout.D_UNTAGGED, Layout.C, Layout.B],
    "0.9.dev0": [Layout.D, Layout.D_UNTAGGED],
    "0.14.dev0": [Layout.E, Layout.D],
}
_RELEASES = {6: Layout.A, 7: Layout.B, 8: Layout.C}
_RELEASES |= dict.fromkeys(range(9, 14), Layout.D) | dict.fromkeys(range(14, 20), Layout.E)


def _layouts(version: str) -> list[Layout]:
    if version in _DEVELOPMENT:
        return _DEVELOPMENT[version]
    match = re.match(r"0\.([0-9]{1,2})\.", version)
    return [_RELEASES[int(match[1])]] if match and int(match[1]) in _RELEASES else []


def decode_executable(data: bytes) -> Executable:
    """Checks the structure and each instruction's hash. `verify` checks the meaning."""
    reader = Reader(data)
    first = reader.number("Q")
    wrapped = first == reader.left
    if (reader.number("Q") if wrapped else first) != _MAGIC:
        raise reader.error("this is not a Relay VM executable: its magic number is wrong")
    version = reader.string()
    if not (layouts := _layouts(version)):
        raise reader.error(f"the version {version[:40]!r} is not one from TVM 0.6 to 0.19")

    start, failures = reader.position, []
    for layout in layouts:
        reader.position = start
        executable = Executable(version, layout, [], [], wrapped=wrapped)
        try:
            _read_tables(reader, executable)
            for index in range(reader.count(8)):
                reader.section = f"the header of function number {index}"
                executable.functions.append(_read_function(reader, layout))
            reader.finish()
            return executable
        except FormatError as error:
            failures.append((reader.position, error))
    raise max(failures, key=lambda failure: failure[0])[1]  # the layout that got furthest is the likely one


def _read_tables(reader: Reader, executable: Executable) -> None:
    layout = executable.layout

    def device() -> VirtualDevice:
        return VirtualDevice(Place(*reader.numbers("ii")), reader.string() if layout >= Layout.E else "")

    def constant() -> Constant | str:
        tag = reader.number("I") if layout >= Layout.D else 0
        if tag > 1:
            raise reader.error(f"a constant has the unknown tag {tag}")
        return reader.string() if tag else reader.tensor()

    if layout >= Layout.D_UNTAGGED:
        reader.section = "the devices"
        executable.devices = reader.vector(device)
        executable.host_device = reader.number("i")
        if not 0 <= executable.host_device < len(executable.devices):
            raise reader.error(f"the host is device {executable.host_device} of {len(executable.devices)}")
    reader.section = "the globals"
    executable.globals = reader.vector(reader.string)
    reader.section = "the constants"
    executable.constants = reader.vector(constant)
    if layout >= Layout.B:
        executable.constant_devices = reader.integers()
        if (devices := len(executable.constant_devices)) != len(executable.constants):
            raise reader.error(f"there are {devices} devices for {len(executable.constants)} constants")
    reader.section = "the primitives"
    executable.primitives = reader.vector(reader.string)
    if layout >= Layout.C:
        executable.attributes = reader.mapping(
            lambda: reader.number("Q"), lambda: reader.mapping(reader.string, reader.string)
        )
    reader.section = "the code"


def _read_function(reader: Reader, layout: Layout) -> VMFunction:
    def decimal() -> int:
        if not re.fullmatch(r"0|[1-9][0-9]{0,17}", text := reader.string()):
            raise reader.error(f"{text[:40]!r} is not a count")
        return int(text)

    if (strings := reader.number("Q")) != 3:
        raise reader.error(f"it has {strings:,} strings where 3 are due")
    name = reader.string()
    reader.section = locate(name)
    registers, length = decimal(), reader.fitting(decimal(), _LEAST_INSTRUCTION)
    function = VMFunction(name, reader.vector(reader.string), registers, [])
    if layout >= Layout.B:
        # For a closure, TVM 0.7 lists fewer than it has parameters.
        function.param_devices = reader.integers()
    for pc in range(length):
        reader.section = locate(name, pc)
        function.instructions.append(_read_instruction(reader, layout))
    return function


def _read_instruction(reader: Reader, layout: Layout) -> Instruction:
    position, words = reader.position, reader.integers()
    if len(words) < 2:
        raise reader.error("it is too short for a hash and an opcode", position)
    instruction = Instruction(words[1], tuple(words[2:]), position)
    if instruction.hash != words[0]:
        raise reader.error(f"its stored hash is {words[0]}, but its fields give {instruction.hash}", position)
    try:
        instruction.operands(layout)
    except ValueError as error:
        raise reader.error(str(error), position) from None
    return instruction


def encode_executable(executable: Executable) -> bytes:
    writer, layout = Writer(), executable.layout

    def device(entry: VirtualDevice) -> None:
        writer.numbers("ii", entry.place.type, entry.place.id)
        if layout >= Layout.E:
            writer.string(entry.scope)

    def constant(entry: Constant | str) -> None:
        if layout >= Layout.D:
            writer.numbers("I", isinstance(entry, str))
        if isinstance(entry, str):
            writer.string(entry)
        else:
            writer.tensor(entry)

    def function(entry: VMFunction) -> None:
        writer.vector([entry.name, str(entry.registers), str(len(entry.instructions))], writer.string)
        writer.vector(entry.params, writer.string)
        if layout >= Layout.B:
            writer.integers(entry.param_devices)
        for instruction in entry.instructions:
            writer.integers([instruction.hash, instruction.opcode, *instruction.fields])

    writer.numbers("Q", _MAGIC)
    writer.string(executable.version)
    if layout >= Layout.D_UNTAGGED:
        writer.vector(executable.devices, device)
        writer.numbers("i", executable.host_device)
    writer.vector(executable.globals, writer.string)
    writer.vector(executable.constants, constant)
    if layout >= Layout.B:
        writer.integers(executable.constant_devices)
    writer.vector(executable.primitives, writer.string)
    if layout >= Layout.C:
        writer.mapping(
            executable.attributes,
            lambda index: writer.numbers("Q", index),
            lambda entries: writer.mapping(entries, writer.string, writer.string),
        )
    writer.vector(executable.functions, function)
    return (len(writer.data).to_bytes(8, "little") if executable.wrapped else b"") + writer.data


def decode_constants(data: bytes) -> dict[str, Constant]:
    reader = Reader(data)
    if reader.numbers("QQ")[0] != _CONSTANTS_MAGIC:
        raise reader.error("this is not a file of constants: its magic number is wrong")
    reader.section = "the constants"
    names, tensors = reader.vector(reader.string), reader.vector(reader.tensor)
    if not len(set(names)) == len(names) == len(tensors):
        raise reader.error(
            f"{len(tensors)} tensors have {len(names)} names, of which {len(set(names))} differ"
        )
    reader.finish()
    return dict(zip(names, tensors, strict=True))


def _load(path: str | os.PathLike[str], decode: Callable[[bytes], T]) -> T:
    try:
        return decode(Path(path).read_bytes())
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None


def load_executable(
    path: str | os.PathLike[str], constants: str | os.PathLike[str] | None = None
) -> Executable:
    """Read a Relay VM executable.

    Args:
        path: Its file, from TVM 0.6 to 0.19.
        constants: The side file of its late-bound constants, if it has one.

    Returns:
        The executable, for `run_model` or `save_executable`.

    Raises:
        FormatError: A file is damaged, or is of another kind.
        OSError: A file cannot be read.
    """
    executable = _load(path, decode_executable)
    return executable if constants is None else executable.bind(_load(constants, decode_constants))


def save_executable(executable: Executable, path: str | os.PathLike[str]) -> None:
    """Write `executable` to `path` in its own layout. Raises `UsageError` if it cannot be written."""
    write_atomically(Path(path), encode_executable(executable))
