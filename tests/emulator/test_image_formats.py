"""Intel HEX, S-records, UF2 and raw binaries, alone and together, in our emulator and in QEMU."""

import random
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from testbench.emulator.image.image import load_image
from testbench.emulator.link import EmulatorLink
from testbench.emulator.machine.machine import Machine
from testbench.emulator.qemu.link import QemuLink
from testbench.errors import UsageError
from testbench.targets.target import parse_target
from tests.builds import built
from tests.emulator.assembly import link_text
from tests.emulator.images import as_hex, as_srec, as_uf2, convert, flat
from tests.emulator.probes import STM32_BOARD, ask, crash, functions, probe, word
from tests.emulator.qemu_sessions import exchange, needs_qemu, stop_after

BOARDS = {"m3": "mps2-an385", "rv32": "virt-rv32"}
APPLICATION = 0x8000
BOOTLOADER = f"""
    .section .vectors, "a"
    .word 0x20010000, start
    .text
    .global start
    .thumb_func
start:
    ldr r0, ={APPLICATION}
    ldm r0, {{r1, r2}}
    mov sp, r1
    bx r2
"""


@pytest.fixture
def bootloader(tmp_path):
    return link_text(tmp_path, BOOTLOADER, ".text 0 : { *(.vectors) *(.text) }")


@pytest.mark.parametrize("suffix", [".hex", ".srec", ".bin", ".uf2"])
def test_each_format_runs_and_symbols_name_the_stop(tmp_path, boot, cpu, suffix):
    path, request = convert(probe(cpu), tmp_path / f"probe{suffix}"), b"r" + word(0x9000_0000)
    bare = boot(path, board=BOARDS[cpu])
    assert ask(bare, b"e!") == b"!"
    expected, stop = crash(boot(probe(cpu)), request), crash(bare, request)
    assert (stop.kind, stop.chain[0].address) == (expected.kind, expected.chain[0].address)
    assert crash(boot(path, symbols=[probe(cpu)]), request).chain == expected.chain


def test_symbols_bring_the_limit_of_the_stack(tmp_path, boot):
    link = boot(convert(probe(), tmp_path / "probe.hex"), symbols=[probe()])
    assert crash(link, b"o\0").summary == crash(boot(probe()), b"o\0").summary


@pytest.mark.slow
@needs_qemu
@pytest.mark.parametrize("suffix", [".hex", ".uf2"])
def test_qemu_runs_them_too(tmp_path, cpu, suffix):
    with QemuLink(convert(probe(cpu), tmp_path / f"probe{suffix}"), symbols=[probe(cpu)]) as link:
        assert exchange(link, b"e!", 2) == b">!"
        link.reset()
        assert functions(stop_after(link, b"r" + word(0x9000_0000)))[-2:] == ["obey", "start"]


@pytest.mark.skipif(not shutil.which("arm-none-eabi-objcopy"), reason="needs GNU binutils for Arm")
def test_what_objcopy_writes_loads_as_the_elf_does(tmp_path):
    for kind, name in ("ihex", "a.hex"), ("srec", "a.s19"), ("binary", "a.bin"):
        subprocess.run(["arm-none-eabi-objcopy", "-O", kind, probe(), tmp_path / name], check=True)
        image = load_image(tmp_path / name).program
        for section in load_image(probe()).program.sections:
            assert image.loaded_at(section.load_address, len(section.data)) == section.data


@pytest.mark.parametrize("kind", [EmulatorLink, pytest.param(QemuLink, marks=needs_qemu)])
def test_a_bootloader_starts_its_application(tmp_path, bootloader, kind):
    application = probe(flash=APPLICATION)
    binary = convert(application, tmp_path / "app.bin")
    for main, other in [
        (convert(bootloader, tmp_path / "boot.hex"), f"{binary}@{APPLICATION:#x}"),
        (application, bootloader),
    ]:
        assert load_image(main, load=[str(other)]).vector_table == 0
        with kind(main, load=[str(other)]) as link:
            assert exchange(link, b"e!", 2) == b">!"


def test_each_elf_gives_its_own_lines(boot, bootloader):
    link = boot(bootloader, load=[str(probe(flash=APPLICATION))])
    assert Path(crash(link, b"u").chain[0].file).name == "probe.c"


def test_a_binary_as_the_target_takes_an_address(tmp_path):
    binary = convert(probe(flash=APPLICATION), tmp_path / "app.bin")
    with parse_target(f"{binary}@0x8000").open() as link:
        assert ask(link, b"e!") == b">!"
    with pytest.raises(UsageError, match=r"no vector table.*FILE@ADDRESS"):
        load_image(binary)


def test_the_options_repeat():
    expected = {"load": ["a.bin@0x100", "b.hex"], "symbols": [Path("a.elf")]}
    assert parse_target("boot.uf2?load=a.bin@0x100&load=b.hex&symbols=a.elf").options == expected
    assert parse_target("qemu:boot.uf2", load=["a.bin@0x100", "b.hex"], symbols="a.elf").options == expected


@pytest.mark.slow
def test_the_commands_take_a_hex_file_with_symbols(tmp_path, cli):
    elf = built("mps2-an385", bug="unknown-type-hang")
    extra = tmp_path / "settings.bin"
    extra.write_bytes(b"settings")
    flags = ["--symbols", elf, "--load", f"{extra}@0x100000", "--load", f"{extra}@0x200000"]
    done = cli("check", convert(elf, tmp_path / "a.hex"), *flags, "--only", "unknown-type-code")
    assert done.returncode == 1
    assert "values.c:" in done.stdout
    assert done.stdout.count("--load=") == 2


@pytest.mark.parametrize("name", ["probe.hex", "probe.srec"])
@pytest.mark.parametrize("end", ["", "\x1a", "\x1a" * 100 + "\n"], ids=["plain", "Ctrl-Z", "padded"])
def test_a_text_file_as_people_save_it(tmp_path, name, end):
    path = convert(probe(), tmp_path / name)
    clean = load_image(path).program.sections
    text = "\n" + path.read_text().lower().replace("\n", " \n\n") + end
    for encoding in "utf-8-sig", "utf-16":
        path.write_text(text, encoding=encoding, newline="\r\n")
        assert load_image(path).program.sections == clean


def test_uf2_blocks_that_are_not_firmware_are_left_out(tmp_path):
    path = convert(probe(), tmp_path / "probe.uf2")
    clean = load_image(path).program.sections
    absolute, comment = (
        as_uf2(0x10FFFF00, b"\xef" * 512, family=0xE48BFF57)[:512],
        as_uf2(0, b"note", flags=1),
    )
    path.write_bytes(absolute + path.read_bytes() + comment)
    assert load_image(path).program.sections == clean


@pytest.mark.parametrize("name", ["probe.hex", "probe.srec", "probe.uf2"])
def test_bytes_that_a_file_gives_twice_are_no_conflict(tmp_path, name):
    path = convert(probe(), tmp_path / name)
    clean = load_image(path).program.sections
    path.write_bytes(path.read_bytes() * 2)
    assert load_image(path).program.sections == clean


def test_the_segments_of_intel_hex(tmp_path):
    path = tmp_path / "segment.hex"
    path.write_text(":020000021000EC\n:02000400AABB95\n:00000001FF")
    assert load_image(probe(), load=[str(path)]).program.loaded_at(0x10004, 4) == b"\xaa\xbb"


@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_uf2_families_the_one_for_the_boards_memory_is_loaded(tmp_path, is_first):
    path = convert(probe(), tmp_path / "probe.uf2")
    clean = load_image(path).program.sections
    ours, other = path.read_bytes(), as_uf2(0x08000000, bytes(600), family=0x57755A57)
    path.write_bytes(ours + other if is_first else other + ours)
    assert load_image(path).program.sections == clean


def test_a_board_names_its_uf2_family(tmp_path):
    path, board = tmp_path / "both.uf2", tmp_path / "board.toml"
    start, data = flat(probe())
    path.write_bytes(as_uf2(start, bytes(600), family=0x1234) + as_uf2(start, data, family=0x5678))
    with pytest.raises(UsageError, match=r"families 0x00001234 and 0x00005678.*uf2_family"):
        load_image(path)
    text = STM32_BOARD.read_text("utf-8").replace("0x08000000", "0")
    board.write_text(text.replace("version = 1", "version = 3\nuf2_family = 0x5678"), "utf-8")
    assert load_image(path, str(board)).program.loaded_at(start, len(data)) == data


@pytest.mark.parametrize(("board", "address"), [("stm32f1", 0x1FFFF800), ("stm32f4", 0x1FFFC000)])
@pytest.mark.parametrize("is_apart", [False, True], ids=["in the image", "in a file of their own"])
def test_option_bytes_are_loaded(tmp_path, board, address, is_apart):
    path, options = tmp_path / "a.hex", tmp_path / "options.hex"
    content = as_hex(0x08000000, struct.pack("<IIH", 0x20001000, 0x08000009, 0xE7FE))  # a loop, at 8
    options.write_bytes(as_hex(address, b"\xa5\x5a\xfe\x01"))
    path.write_bytes(content if is_apart else content.removesuffix(b":00000001FF\n") + options.read_bytes())
    machine = Machine(load_image(path, board, load=[str(options)] if is_apart else []))
    assert machine.memory.word(address) == 0x01FE5AA5


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.hex", lambda data: data[: data.rindex(b":")], "cut short: it has no end-of-file record"),
        ("a.hex", lambda data: data.replace(b":10001000", b":10001100"), "line 4: .*wrong checksum"),
        ("a.hex", lambda data: b"\xff\xd8" + data, "line 1: not a record"),
        ("a.hex", lambda _: b":00000001FF", "holds nothing"),
        ("a.hex", lambda _: as_hex(0x08000000, bytes(16)), r"0x08000000.*outside the memory.*--board"),
        ("a.hex", lambda data: data + as_hex(0x60, b"other"), "two different values for 0x00000060"),
        ("a.hex", lambda data: data + data[:100].rpartition(b":")[0], "cut short"),
        ("a.srec", lambda data: data + as_srec(0x60, b"other"), "two different values for 0x00000060"),
        ("a.srec", lambda data: data[: data.rindex(b"S")], "cut short"),
        ("a.srec", lambda data: data.replace(b"S31500000010", b"S31500000011"), "line 3: .*wrong checksum"),
        ("a.srec", lambda data: data.replace(b"S7", b"S5030001FB\nS7"), "line .* counts 1 record"),
        ("a.uf2", lambda data: data + as_uf2(0x60, b"other"), "two different values for 0x00000060"),
        ("a.uf2", lambda data: data[:-1], "cut short: it ends within a block"),
        ("a.uf2", lambda data: data[:1024], r"cut short: it has 2 of \d+ blocks"),
        ("a.uf2", lambda data: data[:-1] + b"?", "damaged"),
        ("a.bin", lambda _: b"", "holds nothing"),
        ("a.bin", lambda data: data[4:], "no vector table|starts its stack"),
    ],
)
def test_a_bad_file(tmp_path, name, change, message):
    path = convert(probe(), tmp_path / name)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UsageError, match=message):
        load_image(path)


def test_damaged_s_records_are_never_a_traceback(tmp_path):
    dice, path = random.Random(0), tmp_path / "a.srec"
    for _ in range(300):
        fields = bytes([(size := dice.randrange(7)) + 1, *dice.randbytes(size)])
        path.write_text(f"S{dice.randrange(10)}{fields.hex()}{~sum(fields) & 0xFF:02x}\nS9030000FC")
        with pytest.raises(UsageError):
            load_image(path)


def test_damaged_hex_is_never_a_traceback(tmp_path):
    dice, path = random.Random(0), tmp_path / "a.hex"
    for _ in range(300):
        fields = bytes([size := dice.choice([0, 1, 2, 4]), 0, 0, dice.randrange(7), *dice.randbytes(size)])
        path.write_text(f":{fields.hex()}{-sum(fields) & 0xFF:02x}\n:00000001FF")
        with pytest.raises(UsageError):
            load_image(path)


def test_files_that_do_not_go_together(tmp_path):
    binary, hexadecimal = (convert(probe(), tmp_path / name) for name in ("a.bin", "a.hex"))
    for options, message in [
        ({"load": [str(binary)]}, "both load at 0x00000000"),
        ({"load": [f"{hexadecimal}@0x100"]}, "holds its own addresses"),
        ({"load": [f"{binary}@8k"]}, "8k is not an address"),
        ({"load": [f"{binary}@0x3fffff"]}, r"a\.bin is loaded at 0x003fffff.*outside the memory"),
        ({"load": [str(probe("rv32"))]}, "is for rv32, but"),
        ({"symbols": [probe("m0")]}, "is from another build"),
        ({"symbols": [binary]}, "is not an ELF file"),
    ]:
        with pytest.raises(UsageError, match=message):
            load_image(hexadecimal, **options)
