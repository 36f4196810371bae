"""Tiny firmware files from text, for tests of how files are read."""

import subprocess

from tests.emulator.probes import ZIG

THUMB = ".syntax unified\n.thumb\n"

IN_FLASH = ".vectors 0 : { *(.vectors) } .text : { *(.text) } .bss 0x20000000 : { *(.bss) }"


def program(code, table_flags="a"):
    table = f'.section .vectors, "{table_flags}"\n.word 0x20001000, start\n'
    return f"{table}.text\n.global start\n.thumb_func\nstart:\n{code}\n"


def link_text(folder, source, sections, *flags, suffix=".s", cpu="cortex_m3", entry="start"):
    """Compile `source`, and link it with `sections` as the body of a linker script's SECTIONS."""
    file, script, compiled, out = (folder / f"firmware{end}" for end in (suffix, ".ld", ".o", ".elf"))
    file.write_text(THUMB + source if suffix == ".s" else source, encoding="utf-8")
    script.write_text(f"ENTRY({entry}) SECTIONS {{ {sections} }}", encoding="utf-8")
    target = ["-target", "thumb-freestanding-eabi", f"-mcpu={cpu}", "-fno-sanitize=undefined"]
    subprocess.run(
        [ZIG, "cc", *target, "-g", *flags, "-c", file.name, "-o", compiled], check=True, cwd=folder
    )
    subprocess.run([ZIG, "ld.lld", "-T", script, compiled, "-o", out], check=True)
    return out


def many_functions(folder, count):
    """One source file with that many functions, each in a section of its own."""
    source = "".join(f"int f{number}(int x) {{\n return x * {number};\n}}\n" for number in range(count))
    sections = ". = 0x100; /DISCARD/ : { *(.ARM.exidx*) }"
    return link_text(folder, source, sections, "-O0", "-ffunction-sections", suffix=".c", entry="f0")
