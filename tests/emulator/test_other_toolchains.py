"""ELF files as other toolchains and linker scripts make them."""

from pathlib import Path

import pytest

import testbench.emulator
from testbench.emulator.image.image import load_image
from testbench.emulator.image.info import describe
from testbench.emulator.link import EmulatorLink
from testbench.emulator.qemu.link import QemuLink
from testbench.errors import Unsupported
from tests.emulator.assembly import IN_FLASH, link_text, program
from tests.emulator.images import convert
from tests.emulator.probes import STM32_BOARD, ask, crash, functions, probe, word
from tests.emulator.qemu_sessions import exchange, needs_qemu, receive

AT_STM32_FLASH = IN_FLASH.replace(" 0 ", " 0x08000000 ")
VIRT_BOARD = Path(testbench.emulator.__file__).with_name("boards") / "qemu" / "virt-rv32.toml"


def stop_at_boot(path, **options):
    with EmulatorLink(path, **options) as link:
        return link.diagnose()


@pytest.mark.parametrize(
    "symbols",
    [
        "__StackLimit = 0x20001000; __StackTop = 0x20001000;",  # Arduino Due
        "_sstack = 0x20001000; _estack = 0x20001000;",
        "_sstack = 0x20001000; _estack = 0x20000100;",  # riscv-rt
    ],
)
def test_a_stack_whose_symbols_mean_something_else(tmp_path, symbols):
    path = link_text(tmp_path, program("push {r4, lr}; udf #0"), IN_FLASH + symbols)
    assert stop_at_boot(path).kind == "illegal instruction"


def test_a_stack_with_its_ends_named_the_other_way_round_on_rv32(tmp_path):
    path = probe("rv32", link=("--defsym=_sstack=0x80401000", "--defsym=_estack=0x80400000"))
    path_with_other_names = tmp_path / "renamed.elf"
    path_with_other_names.write_bytes(path.read_bytes().replace(b"__stack_limit\0", b"__other_limit\0"))
    assert load_image(path_with_other_names).stack_limit == 0x80400000


def test_a_stop_on_a_tasks_stack_is_no_overflow(tmp_path):
    code = "ldr r0, =task_stack + 256; mov sp, r0; push {r4, lr}; udf #0\n.bss\ntask_stack: .space 512"
    assert stop_at_boot(link_text(tmp_path, program(code), IN_FLASH)).kind == "illegal instruction"


@pytest.fixture
def loader_first(tmp_path):
    """As the Pico SDK has it: 256 bytes of loader before the table, and an entry point for debuggers."""
    code = """
        movs r0, #0; ldr r1, [r0, #4]; bx r1
        .thumb_func
    reset:
        ldr r0, =0x40004000; movs r1, #17; str r1, [r0, #16]; str r1, [r0, #8]; movs r1, #'>'; str r1, [r0]
    1:  ldr r1, [r0, #4]; b 1b
        .section .boot2, "ax"
        .fill 128, 2, 0x46c0
    """
    source = program(code).replace("0x20001000, start", "0x20001000, reset")
    return link_text(tmp_path, source, ".boot2 0 : { *(.boot2) } .text : { *(.vectors) *(.text) }")


@pytest.mark.parametrize("kind", [EmulatorLink, pytest.param(QemuLink, marks=needs_qemu)])
def test_a_loader_before_the_vector_table(loader_first, kind):
    with kind(loader_first) as link:
        assert receive(link, 1) == b">"


def test_a_file_that_names_no_core_runs_on_the_boards(tmp_path):
    sections = AT_STM32_FLASH + "/DISCARD/ : { *(.ARM.attributes) }"
    path = link_text(tmp_path, program("udf #0"), sections)
    assert load_image(path, str(STM32_BOARD)).cpu == "cortex-m3"
    assert "Cortex-M (the file does not say which)" in describe(path)


def test_flash_that_is_flagged_writable_on_a_soft_float_m7(tmp_path):
    source = ".cpu cortex-m7\n" + program("b start\n.bss\n.space 16", table_flags="aw")
    text = describe(link_text(tmp_path, source, IN_FLASH, cpu="cortex_m7"))
    assert "Cortex-M7" in text
    assert "RAM           16 bytes" in text


def test_a_rust_function_is_named_in_a_stop(tmp_path):
    name = '"_ZN40_$LT$app..Port$u20$as$u20$app..Write$GT$3put17h0123456789abcdefE"'
    code = f"nop\n.type {name}, %function\n{name}: udf #0\n.size {name}, 2"
    path = link_text(tmp_path, program(code), IN_FLASH, "-g0")
    assert functions(stop_at_boot(path))[0] == "<app::Port as app::Write>::put"


def test_a_cortex_m55_is_beyond_our_emulator(cli):
    done = cli("check", probe("m55", "-U__ARM_FP"))
    assert done.returncode == 2
    assert "built for Armv8.1-M, which our emulator lacks" in done.stderr


@pytest.fixture
def with_zbb(tmp_path):
    """A probe whose command `h` runs ANDN in place of a CSR instruction."""
    path = tmp_path / "zbb.elf"
    path.write_bytes(probe("rv32b").read_bytes().replace(word(0x7C002073), word(0x40007033)))
    return path


@pytest.fixture
def use_of_zbb(with_zbb):
    with pytest.raises(Unsupported, match=r"our emulator lacks the instruction .* zba, zbb, zbs") as caught:
        ask(EmulatorLink(with_zbb), b"h")
    return str(caught.value)


def test_a_riscv_extension_is_beyond_our_emulator_but_a_trap_is_still_a_trap(use_of_zbb, boot):
    assert "probe.c:" in use_of_zbb
    assert crash(boot(probe("rv32b")), b"u").kind == "illegal instruction"


@needs_qemu
def test_the_advice_to_use_qemu_works(use_of_zbb, with_zbb):
    assert f"run it as qemu:{with_zbb}" in use_of_zbb
    with QemuLink(with_zbb) as link:
        assert exchange(link, b"he!", 2) == b">!"


def test_qemu_is_not_advised_for_a_board_that_names_no_machine(tmp_path):
    board = tmp_path / "board.toml"
    board.write_text(VIRT_BOARD.read_text().replace('qemu = "virt"', ""))
    with pytest.raises(Unsupported, match="run it on a board") as caught:
        ask(EmulatorLink(probe("rv32"), str(board)), b"h")
    assert "qemu:" not in str(caught.value)


def test_an_unknown_instruction_in_a_file_that_names_no_processor_is_no_verdict(tmp_path, with_zbb):
    path = convert(with_zbb, tmp_path / "probe.hex")
    with pytest.raises(Unsupported, match="nothing says which processor"):
        ask(EmulatorLink(path, "virt-rv32"), b"h")


@needs_qemu
def test_qemu_connects_the_uart_that_the_board_names(tmp_path):
    board = tmp_path / "usart2.toml"
    board.write_text(STM32_BOARD.read_text().replace("0x400110", "0x400044"))
    code = "ldr r0, =0x40004400; ldr r1, =0x200c; str r1, [r0, #12]; movs r1, #'>'; str r1, [r0, #4]; b ."
    with QemuLink(link_text(tmp_path, program(code), AT_STM32_FLASH), str(board)) as link:
        assert receive(link, 1) == b">"
