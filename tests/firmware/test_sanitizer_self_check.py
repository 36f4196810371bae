"""A sanitizer build may read its own image from end to end, though the constants in it have redzones."""

import shutil
import subprocess
from pathlib import Path

import pytest

import testbench
from testbench.cli.main import main
from testbench.emulator.image.elf import load
from testbench.emulator.image.shadow import find_shadow
from testbench.firmware.sanitizer import FLAGS, RUNTIME
from tests.builds import built
from tests.emulator.motor import FOLDER
from tests.emulator.probes import ZIG

SOURCE = Path(__file__).with_name("self_check.c")
GCC = "arm-none-eabi-gcc"
needs_gcc = pytest.mark.skipif(not shutil.which(GCC), reason=f"needs {GCC}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "options"),
    [
        ("mps2-an385", {}),
        ("virt-rv32", {}),
        pytest.param("mps2-an385", {"compiler": GCC}, marks=needs_gcc),
    ],
    ids=["clang", "rv32", "gcc"],
)
def test_a_sum_of_the_image_is_no_overflow_and_hides_none(board, options):
    elf = built(board, sources=(SOURCE,), sanitize=True, **options)
    program = load(elf)
    start = program.lowest_address + 4  # not a null pointer
    end = max(section.end for section in program.sections if not section.writable)
    assert any(start < variable.start < end for variable, _ in find_shadow(program).globals)
    assert all(variable.name.isascii() for variable, _ in find_shadow(program).globals)
    with testbench.connect(elf) as device:
        for overrun, variable in ("sum_packet", "packet"), ("copy_table", "table"), ("read_table", "table"):
            functions = device.system_lib()
            for name in "sum_bytes", "sum_words", "sum_copies", "compare":
                functions[name](start, end - start)
            functions[overrun](5)
            with pytest.raises(testbench.LinkClosed, match=f"global buffer overflow.* of {variable}, which"):
                functions[overrun](6)
            device.reset()


@pytest.mark.slow
def test_the_same_with_start_up_code_that_runs_no_constructors(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    source, reply = tmp_path / "motor.c", "send(REPLY | PING, NULL, 0);"
    summing = f"""{{
        for (uintptr_t at = 4; at < 0x10000; at++) (void)*(const volatile uint8_t *)at;
        {reply}
    }}"""
    text = source.read_text("utf-8")
    assert reply in text
    source.write_text(text.replace(reply, summing), "utf-8")
    chip = ["-target", "thumb-freestanding-eabi", "-mcpu=cortex_m3", "-Os", "-Wl,-e,reset_handler"]
    files = [source, RUNTIME, "-T", tmp_path / "motor.ld", "-o", tmp_path / "motor.elf"]
    subprocess.run([ZIG, "cc", *chip, *FLAGS["clang"], *files], check=True)
    assert main(["call", str(tmp_path / "motor.elf"), "ping", f"--protocol={tmp_path / 'motor.toml'}"]) == 0
