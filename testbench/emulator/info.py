"""The text of `testbench firmware info`."""

from pathlib import Path

from testbench.emulator.elf import Elf, Section, Symbol, load
from testbench.text import printable

_LARGEST = 8
_CORE_NAMES = {
    "cortex-m0": "Cortex-M0 (Armv6-M)",
    "cortex-m3": "Cortex-M3 (Armv7-M)",
    "cortex-m4": "Cortex-M4 (Armv7E-M)",
    "cortex-m7": "Cortex-M7 (Armv7E-M)",
    "cortex-m33": "Cortex-M33 (Armv8-M)",
    "rv32": "RV32 (32-bit RISC-V)",
}


def describe(path: Path) -> str:
    """The architecture, the use of flash and RAM, and the largest objects. It needs no board."""
    elf = load(path)
    flash = sum(len(section.data) for section in elf.sections)
    ram = sum(section.size for section in elf.sections if _in_ram(section))
    lines = [
        printable(elf.name),
        f"  architecture  {_CORE_NAMES[elf.core]}",
        f"  entry point   {elf.entry:#010x}",
        f"  flash         {flash:,} bytes",
        f"  RAM           {ram:,} bytes",
        "",
        "Sections",
        *(_row(section, section) for section in elf.sections),
        *_largest("objects", elf.objects, elf),
        *_largest("functions", elf.functions, elf),
    ]
    if not (elf.objects or elf.functions):
        lines += ["", "It has no symbols, so its objects cannot be listed."]
    return "\n".join(lines)


def _in_ram(section: Section) -> bool:
    return section.writable or section.start != section.load_address


def _largest(what: str, symbols: list[Symbol], elf: Elf) -> list[str]:
    rows = [
        _row(symbol, section)
        for symbol in sorted(symbols, key=lambda symbol: -symbol.size)[:_LARGEST]
        for section in elf.sections
        if symbol.size and section.start <= symbol.start < section.end
    ]
    return ["", f"Largest {what}", *rows] if rows else []


def _row(part: Section | Symbol, section: Section) -> str:
    where = "flash" if not _in_ram(section) else "flash+RAM" if section.data else "RAM"
    return f"  {part.size:>9,}  {part.start:#010x}  {where:<9}  {printable(part.name)}"
