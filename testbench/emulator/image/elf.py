"""An ELF file: its processor, what it loads where, and its symbols."""

import io
import re
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from struct import error as StructError
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import AttributesSection, SymbolTableSection

from testbench.emulator.architecture import ARMV8_1M, CORTEX_M, RV32, Architecture
from testbench.emulator.image.demangle import demangle
from testbench.emulator.image.program import Program, Section, Symbol
from testbench.emulator.image.spans import SpanIndex
from testbench.errors import UsageError
from testbench.files import reading

ELF_MAGIC = b"\x7fELF"
MAX_FILE_SIZE = 512 << 20  # it is read whole; firmware with all its DWARF is a hundredth of this

# pyelftools checks little, so damage shows as whatever goes wrong next.
PARSE_ERRORS = (
    *(
        ELFError,
        DWARFError,
        ConstructError,
        StructError,
        zlib.error,
        AssertionError,
        AttributeError,
        ArithmeticError,
    ),
    *(LookupError, TypeError, ValueError, RuntimeError, MemoryError),
)

_OTHER_FILE_TYPES = {
    "ET_REL": "is an object file: link it into a firmware image first",
    "ET_DYN": "is a shared library or a position-independent program, not a firmware image",
    "ET_CORE": "is a core dump, not a firmware image",
}
_CORES_BY_ARM_TAG = {10: "cortex-m3", 11: "cortex-m0", 12: "cortex-m0", 13: "cortex-m4"}
_ARMV8_1M_TAG = 21
_ARMV8M_TAGS = (16, 17, _ARMV8_1M_TAG)
# RV32IMAFDC, and the names that its parts have been given since.
_RV32_BASE = {*"iemafdc", "zicsr", "zifencei", "zicntr", "zmmul", "zaamo", "zalrsc", "zca", "zcf", "zcd"}
_FPV5_TAGS = (7, 8)


class _Reader:
    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self._content = content
        self.file = ELFFile(io.BytesIO(content))

    def program(self) -> Program:
        architecture, header = self._architecture(), self.file.header
        if header.e_type != "ET_EXEC":
            raise self._error(_OTHER_FILE_TYPES.get(header.e_type, "is not an executable"))
        self._need(header.e_phoff + header.e_phnum * header.e_phentsize)
        self._need(header.e_shoff + header.e_shnum * header.e_shentsize)
        core, extensions = self._arm_core() if architecture is CORTEX_M else self._riscv_core()
        sections = sorted(self._sections(self._content), key=lambda section: section.start)
        code = [section for section in sections if section.executable and section.data]
        if not code:
            raise self._error("holds no code")
        entry = header.e_entry & ~1
        return Program(
            self.name, architecture, core, entry, sections, code, *self._symbols(), extensions, [self.file]
        )

    def _error(self, complaint: str) -> UsageError:
        return UsageError(f"{self.name} {complaint}")

    def _need(self, size: int) -> None:
        if size > len(self._content):
            raise self._error(f"is cut short: it has {len(self._content):,} bytes of at least {size:,}")

    def _architecture(self) -> Architecture:
        file = self.file
        found = {"EM_ARM": CORTEX_M, "EM_RISCV": RV32}.get(file.header.e_machine)
        if found and file.elfclass == 32 and file.little_endian:
            return found
        kind = f"{file.elfclass}-bit {'' if file.little_endian else 'big-endian '}{file.get_machine_arch()}"
        raise self._error(
            f"is for {kind}; the emulator runs Cortex-M and RV32 (run a host program as exec:./FILE)"
        )

    def _attributes(self, section_name: str, vendor_name: str) -> dict[str, Any]:
        section = self.file.get_section_by_name(section_name)
        if not isinstance(section, AttributesSection):
            return {}
        return {
            attribute.tag: attribute.value
            for vendor in section.iter_subsections(vendor_name)
            for scope in vendor.iter_subsubsections()
            for attribute in scope.iter_attributes()
        }

    def _riscv_core(self) -> tuple[str, frozenset[str]]:
        parts = []
        with suppress(*PARSE_ERRORS):  # pyelftools knows only some of the tags
            parts = self._attributes(".riscv.attributes", "riscv")["TAG_ARCH"].removeprefix("rv32").split("_")
        return "rv32", frozenset(re.sub(r"\d+p\d+$", "", part) for part in parts) - _RV32_BASE

    def _arm_core(self) -> tuple[str | None, frozenset[str]]:
        tags = self._attributes(".ARM.attributes", "aeabi")
        if not tags:
            return None, frozenset()  # as Keil and older IAR leave it
        version = tags.get("TAG_CPU_ARCH")
        core = "cortex-m33" if version in _ARMV8M_TAGS else _CORES_BY_ARM_TAG.get(version or 0)
        if not core or tags.get("TAG_CPU_ARCH_PROFILE", 0) not in (0, ord("M")):
            raise self._error("is for an Arm processor that is not a Cortex-M")
        is_m7 = tags.get("TAG_FP_ARCH") in _FPV5_TAGS or str(tags.get("TAG_CPU_NAME")).lower() == "cortex-m7"
        extensions = frozenset([ARMV8_1M] if version == _ARMV8_1M_TAG else [])
        return "cortex-m7" if core == "cortex-m4" and is_m7 else core, extensions

    def _sections(self, content: bytes) -> list[Section]:
        segments = [segment.header for segment in self.file.iter_segments("PT_LOAD")]
        for segment in segments:
            self._need(segment.p_offset + segment.p_filesz if segment.p_filesz else 0)
        in_file = SpanIndex((range(part.p_offset, part.p_offset + part.p_filesz), part) for part in segments)
        sections = []
        for section in self.file.iter_sections():
            header = section.header
            if not (header.sh_flags & SH_FLAGS.SHF_ALLOC and header.sh_size):
                continue
            load_address, data = header.sh_addr, b""
            if header.sh_type != "SHT_NOBITS" and (holder := in_file.at(header.sh_offset)):
                load_address = holder.p_paddr + header.sh_offset - holder.p_offset
                data = content[header.sh_offset : header.sh_offset + header.sh_size]
            writable = bool(header.sh_flags & SH_FLAGS.SHF_WRITE) or not data
            executable = bool(header.sh_flags & SH_FLAGS.SHF_EXECINSTR)
            sections.append(
                Section(
                    section.name, header.sh_addr, header.sh_size, load_address, data, writable, executable
                )
            )
        return (
            sections
            or [  # a file stripped even of its section headers
                Section(
                    f"segment {number}",
                    segment.p_vaddr,
                    segment.p_memsz,
                    segment.p_paddr,
                    content[segment.p_offset : segment.p_offset + segment.p_filesz],
                    writable=bool(segment.p_flags & P_FLAGS.PF_W),
                    executable=bool(segment.p_flags & P_FLAGS.PF_X),
                )
                for number, segment in enumerate(segments)
                if segment.p_memsz
            ]
        )

    def _symbols(self) -> tuple[list[Symbol], list[Symbol], dict[str, int]]:
        """The functions, the objects, and the address of every name."""
        table = self.file.get_section_by_name(".symtab")
        if not isinstance(table, SymbolTableSection):
            return [], [], {}
        functions: dict[int, Symbol] = {}
        objects, addresses = [], {}
        for symbol in table.iter_symbols():
            entry = symbol.entry
            if entry.st_shndx == "SHN_UNDEF":
                continue
            addresses[symbol.name] = entry.st_value
            if entry.st_info.type == "STT_OBJECT":
                objects.append(Symbol(entry.st_value, entry.st_size, demangle(symbol.name)))
            elif entry.st_info.type == "STT_FUNC":
                start = entry.st_value & ~1
                # A default handler has a weak alias for each interrupt.
                if start not in functions or entry.st_info.bind != "STB_WEAK":
                    functions[start] = Symbol(start, entry.st_size, demangle(symbol.name))
        return sorted(functions.values()), objects, addresses


def load(path: Path) -> Program:
    """An ELF file. Raises `UsageError` if it is anything else, or damaged."""
    return parse_elf(read_firmware(path), str(path))


def read_firmware(path: Path) -> bytes:
    with reading(path, MAX_FILE_SIZE, "firmware"):
        return path.read_bytes()


@lru_cache(maxsize=8)  # by content, so a file that was built again is read again
def parse_elf(content: bytes, name: str) -> Program:
    if not content.startswith(ELF_MAGIC):
        raise UsageError(
            f"{name} is not an ELF file: give the linker's output, not a .bin or .hex made from it"
        )
    try:
        return _Reader(content, name).program()
    except UsageError:
        raise
    except PARSE_ERRORS as error:
        raise UsageError(f"{name} is a damaged or cut ELF file: {error}") from error
