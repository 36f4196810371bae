"""The text of `testbench firmware info`."""

from collections.abc import Sequence
from pathlib import Path

from testbench.emulator.image.elf import load
from testbench.emulator.image.program import Program, Section, Symbol
from testbench.emulator.image.shadow import find_shadow
from testbench.text import count, printable

_LARGEST = 8
_CORE_NAMES = {
    "cortex-m0": "Cortex-M0 (Armv6-M)",
    "cortex-m3": "Cortex-M3 (Armv7-M)",
    "cortex-m4": "Cortex-M4 (Armv7E-M)",
    "cortex-m7": "Cortex-M7 (Armv7E-M)",
    "cortex-m33": "Cortex-M33 (Armv8-M)",
    None: "Cortex-M (the file does not say which)",
    "rv32": "RV32 (32-bit RISC-V)",
}


def describe(path: Path) -> str:
    """The architecture, the use of flash and RAM, and the largest objects. It needs no board."""
    elf = load(path)
    places = _places(elf)
    flash = sum(len(section.data) for section in elf.sections)
    ram = sum(section.size for section, place in places if "RAM" in place)
    extensions = printable(" ".join(sorted(elf.extensions)))
    shadow = find_shadow(elf)
    lines = [
        printable(elf.name),
        f"  architecture  {', with '.join(filter(None, [_CORE_NAMES[elf.core], extensions]))}",
        f"  entry point   {elf.entry:#010x}",
        f"  flash         {flash:,} bytes",
        f"  RAM           {ram:,} bytes",
        *([f"  sanitizer     guards {count(len(shadow.globals), 'global')}"] if shadow else []),
        "",
        "Sections",
        *(_row(section, place) for section, place in places),
        *_largest("objects", elf.objects, places),
        *_largest("functions", elf.functions, places),
    ]
    if not (elf.objects or elf.functions):
        lines += ["", "It has no symbols, so its objects cannot be listed."]
    return "\n".join(lines)


def _places(program: Program) -> list[tuple[Section, str]]:
    """Each section, and the memory that it takes up.

    Some linker scripts flag tables in flash as writable. So a section that is loaded in place counts as flash
    if it shares its sixteenth of the address space with the code, and with nothing that is surely RAM.
    """
    in_ram = {
        part.start >> 28 for part in program.sections if not part.data or part.start != part.load_address
    }
    only_flash = {program.entry >> 28} - in_ram

    def place(section: Section) -> str:
        if not section.data:
            return "RAM"
        is_variable = section.writable and section.start >> 28 not in only_flash
        return "flash+RAM" if is_variable or section.start != section.load_address else "flash"

    return [(section, place(section)) for section in program.sections]


def _largest(what: str, symbols: Sequence[Symbol], places: list[tuple[Section, str]]) -> list[str]:
    rows = [
        _row(symbol, place)
        for symbol in sorted(symbols, key=lambda symbol: -symbol.size)[:_LARGEST]
        for section, place in places
        if symbol.size and section.start <= symbol.start < section.end
    ]
    return ["", f"Largest {what}", *rows] if rows else []


def _row(part: Section | Symbol, place: str) -> str:
    return f"  {part.size:>9,}  {part.start:#010x}  {place:<9}  {printable(part.name)}"
