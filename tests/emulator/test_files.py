"""ELF and board files, good and bad, and what `firmware info` says."""

import random
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from testbench.emulator.boards.catalog import load_board
from testbench.emulator.coverage.coverage import summarize
from testbench.emulator.image.demangle import demangle
from testbench.emulator.image.elf import load
from testbench.emulator.image.info import describe
from testbench.emulator.link import EmulatorLink
from testbench.errors import Error, UsageError
from tests.builds import built
from tests.emulator.probes import STM32_BOARD, ask, probe


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: probe(load_offset=0x10000), "built to run at 0x00000000 but is loaded at 0x00010000"),
        (
            lambda: probe("m3", "-DSTM32", flash=0x08000000),
            r"loaded at 0x08000000.*outside the memory.*--board",
        ),
        (lambda: probe("a7", "-U__ARM_FP"), "not a Cortex-M"),
        (lambda: probe(link=("-r",)), "is an object file"),
        (lambda: Path(__file__), "is not an ELF file"),
        (lambda: Path(__file__).parent, "is not a regular file"),
        (lambda: Path("absent.elf"), "cannot read absent.elf: No such file"),
    ],
)
def test_firmware_that_cannot_run(make, message):
    with pytest.raises(UsageError, match=message):
        EmulatorLink(make())


@pytest.mark.skipif(sys.platform != "linux", reason="needs an ELF program")
def test_a_host_program():
    with pytest.raises(UsageError, match=r"is for 64-bit .*exec:"):
        EmulatorLink(Path(sys.executable))


@pytest.mark.parametrize(
    ("core", "board"), [("rv32", "mps2-an385"), ("m3", "virt-rv32"), ("m4", STM32_BOARD)]
)
def test_a_board_with_another_processor(core, board):
    with pytest.raises(UsageError, match=r"is built for .* but the board"):
        EmulatorLink(probe(core), str(board))


def test_only_a_board_whose_flash_holds_the_firmware_is_suggested():
    with pytest.raises(UsageError, match=r"it fits .*stm32f4"):
        EmulatorLink(probe("m3", "-DSTM32", flash=0x08000000))
    # An RP2040 has its flash where an STM32F4 has some RAM.
    with pytest.raises(UsageError, match=r"it fits rp2040$"):
        EmulatorLink(probe("m0", flash=0x10000000))
    with pytest.raises(UsageError, match="give a board file that has this memory"):
        EmulatorLink(probe("m0", flash=0x70000000))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ("timers = [{ start = 0xe000e000, interrupt = 1 }]", r"own registers and timers\[0\] overlap"),
        (
            "settings = [{ start = 0x20000ffc, size = 8 }]",
            r"ram\[0\] and settings\[0\] overlap at 0x20000ffc",
        ),
        ("constants = { 0x20000010 = 1 }", r"ram\[0\] and constants overlap at 0x20000010"),
        ("bit_bands = [{ start = 0, size = 4, alias = 0x20000000 }]", r"and bit_bands\[0\]\.alias overlap"),
        ('uarts.B = { type = "cmsdk", start = 0x40004010, interrupt = 1 }', r"uarts\.A and uarts\.B overlap"),
    ],
)
def test_parts_of_a_board_that_overlap_are_named(tmp_path, parts, message):
    path = tmp_path / "board.toml"
    lines = [
        'version = 2\ncpu = "cortex-m3"\nram = [{ start = 0x20000000, size = 0x1000 }]',
        'uarts.A = { type = "cmsdk", start = 0x40004000, interrupt = 0 }',
    ]
    path.write_text("\n".join([*lines, parts]), "utf-8")
    with pytest.raises(UsageError, match=message):
        load_board(str(path))


def test_a_file_cut_anywhere(tmp_path):
    content, path = probe().read_bytes(), tmp_path / "cut.elf"
    for size in [*range(4, 120, 7), *range(120, len(content), 5003), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(UsageError, match=r"cut short|damaged or cut"):
            load(path)


def test_a_file_without_section_headers(tmp_path, boot):
    content = bytearray(probe().read_bytes())
    content[32:36], content[48:52] = bytes(4), bytes(4)
    (tmp_path / "bare.elf").write_bytes(content)
    assert ask(boot(tmp_path / "bare.elf"), b"e!") == b"!"


@pytest.mark.slow
def test_damage_gives_an_error_or_a_poorer_report(tmp_path, cpu):
    content, path, dice = probe(cpu).read_bytes(), tmp_path / "damaged.elf", random.Random(1)
    file = load(probe(cpu)).elf_files[0]
    parts = [(0, 200), (file["e_shoff"], len(content) - file["e_shoff"])]
    parts += [
        (part["sh_offset"], part["sh_size"]) for part in file.iter_sections() if not part["sh_flags"] & 2
    ]
    reported = 0
    for start, size in [part for part in parts if part[1]] * 2:
        damaged = bytearray(content)
        for _ in range(4):
            damaged[start + dice.randrange(size)] = dice.randrange(256)
        path.write_bytes(damaged)
        with suppress(Error):
            describe(path)
            with EmulatorLink(path, budget=100_000) as link:
                ask(link, b"a")
                summarize(path, link.coverage()).lcov()
                reported += bool(link.diagnose())
    assert reported > len(parts)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 4", "version is 4, and this testbench reads versions 1 to 3"),
        ("version = 1", "", "version is missing"),
        ("version = 1", "version =", "not a TOML file.*line 1"),
        ("version = 1", "version = " + "[" * 5000, "not a TOML file"),
        ('"cortex-m3"', '"z80"', "cpu must be one of"),
        ('"netduino2"', '"virt,dumpdtb=x"', "qemu must be the name of a QEMU machine"),
        ("receive", "recieve", r"uart\.recieve is not a known key; did you mean receive\?"),
        ("0x40011004", '"0x40011004"', "uart.receive must be a whole number"),
        ("rx_ready = 0x20", "", "uart.rx_ready or rx_empty must have a bit"),
        ("status = 0x40011000", "status = 0x40011004", "uart.status must be another register"),
        ("0x20000 }", "0x20001 }", r"ram\[0\].start and size must be multiples of 0x400"),
        ("0x20000000", "0xffff0000", "past the end of the address space"),
        ("0x20000000", "0x08000400", r"flash\[0\] and ram\[0\] overlap at 0x08000400"),
        ("0x20000000", "0x40010000", r"ram\[0\] and constants overlap at 0x40023800"),
        ("0x20000000", "0xe0000000", r"ram\[0\] and the processor's own registers overlap at 0xe0000000"),
        ("0x08000000", "0xe000e000", r"own registers and flash\[0\] overlap at 0xe000e000"),
        ("ram = [{ start = 0x20000000, size = 0x20000 }]", "ram = 5", "ram must be a list"),
        ("0x40023800 =", "rcc =", "constants.rcc is not an address"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_board_file(tmp_path, old, new, message):
    path = tmp_path / "board.toml"
    path.write_text(STM32_BOARD.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        load_board(str(path))


def test_an_unknown_board_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"one of mps2-an385, .*stm32f0, .*, virt-rv32"):
        load_board("mps2")


def test_a_board_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "board.toml"
    path.write_text(STM32_BOARD.read_text().replace("0xc0", "0xC0"), encoding="utf-8-sig", newline="\r\n")
    assert load_board(str(path)).uarts == load_board(str(STM32_BOARD)).uarts


def test_info_shows_the_receive_buffer(cli):
    done = cli("firmware", "info", built("mps2-an385"))
    assert "Cortex-M3" in done.stdout
    assert re.search(r"\n +65,5\d\d  0x2\w+  RAM +\w*(rx|receive)\w*", done.stdout)


def test_info_counts_initial_data_in_both_memories(cpu):
    sizes = {section.name: section["sh_size"] for section in load(probe(cpu)).elf_files[0].iter_sections()}
    text = describe(probe(cpu))
    assert f"flash         {sizes['.text'] + sizes['.data'] + sizes.get('.eh_frame', 0):,} bytes" in text
    assert f"RAM           {sizes['.stack'] + sizes['.data'] + sizes['.bss']:,} bytes" in text


def test_info_keeps_names_inert(tmp_path):
    path = tmp_path / "probe.elf"
    path.write_bytes(probe().read_bytes().replace(b"obey\0", b"\x1b[2J\0"))
    assert "\\x1b[2J" in describe(path)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("main", "main"),
        ("i", "i"),
        ("_Reset", "_Reset"),
        ("_ZN3tvm6Framer5WriteEPKhj", "tvm::Framer::Write(unsigned char const*, unsigned int)"),
        ("_ZN5drive5MotorIiLi4EE3setEi", "drive::Motor<int, 4>::set(int)"),
        ("_ZN12_GLOBAL__N_16bufferE", "(anonymous namespace)::buffer"),
        ("_ZZN3tvm4InitEvE6buffer", "tvm::Init()::buffer"),
        ("_ZTVN3tvm6FramerE", "vtable for tvm::Framer"),
        ("_ZN4PortlsEi", "Port::operator<<(int)"),
        ("_ZZ4mainENKUliE_clEi", "main::'lambda'(int)::operator()(int) const"),
        (
            "_ZN40_$LT$app..Port$u20$as$u20$app..Write$GT$3put17h0123456789abcdefE",
            "<app::Port as app::Write>::put",
        ),
        ("_ZN3app4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "app::main::{{closure}}"),
        ("_RNvC3app4main", "app::main"),
        ("_ZN99tooshort", "_ZN99tooshort"),
    ],
)
def test_cxx_and_rust_symbols(symbol, name):
    assert demangle(symbol) == name
