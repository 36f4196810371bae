"""The names of registers and of their fields, from a vendor's CMSIS-SVD file."""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

from cmsis_svd.parser import SVDParser
from lxml import etree

from testbench.emulator.boards.board import RegisterName
from testbench.errors import UsageError
from testbench.files import reading
from testbench.text import printable

MAX_FILE_SIZE = 64 << 20
MAX_ELEMENTS = 500_000  # peripherals, clusters, registers and fields, with arrays and copies written out
_NAMED = ("peripheral", "cluster", "register", "field")


def read_svd(path: Path) -> dict[int, RegisterName]:
    """By their addresses. Raises `UsageError`."""
    with reading(path, MAX_FILE_SIZE, "an SVD file"):
        status = path.stat()
        return _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=2)  # it takes seconds, and a run may open many links
def _read(path: Path, _version: object) -> dict[int, RegisterName]:
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_blank_text=True)
    try:
        root = etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise UsageError(f"{path} is not an SVD file: {printable(error.msg)}") from error
    etree.strip_elements(root, "enumeratedValues")  # most of a large file, and of no use here
    try:
        sizes: Counter[tuple[str, str]] = Counter()
        _written_out(root, sizes)  # first, since a copy may come before its original
        if _written_out(root, sizes) > MAX_ELEMENTS:
            raise UsageError(f"{path} has more than the limit of {MAX_ELEMENTS:,} registers and fields")
        names = _names(SVDParser(root.getroottree()).get_device()) if root.tag == "device" else {}
    except UsageError:
        raise
    except Exception as error:  # the library does not validate, so what it raises is by accident
        raise UsageError(
            f"{path} is not a valid SVD file: a name, an address or a size is missing or malformed "
            f"({printable(str(error))})"
        ) from error
    if not names:
        raise UsageError(f"{path} is not an SVD file: it describes no register")
    return names


def _written_out(element: Any, sizes: Counter[tuple[str, str]]) -> int:
    """How many elements the library will make of this one, or more. `sizes` keeps that by tag and name."""
    inside = sum(_written_out(child, sizes) for child in element if len(child))
    if element.tag not in _NAMED:
        return inside
    if original := element.get("derivedFrom"):
        inside += sizes[element.tag, original.rpartition(".")[2]]
    dim = element.findtext("dim", "1").strip().lower()
    size = max(int(dim, 16 if dim.startswith("0x") else 10), 1) * (1 + inside)
    key = element.tag, element.findtext("name")
    sizes[key] = max(sizes[key], size)
    return size


def _names(device: Any) -> dict[int, RegisterName]:
    names: dict[int, RegisterName] = {}
    for peripheral in device.get_peripherals():
        for register in peripheral.get_registers():
            fields = tuple(
                (printable(field.name), (1 << min(field.bit_width or 1, 32)) - 1 << field.bit_offset)
                for field in register.get_fields()
                if field.bit_offset in range(32)
            )
            name = RegisterName(printable(peripheral.name + "." + register.name), fields)
            names.setdefault(peripheral.base_address + register.address_offset, name)
    return names
