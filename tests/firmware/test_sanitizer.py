"""Sanitizer builds in the emulator: each fault is caught at its line, and sound code is left alone."""

import binascii
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cobs import cobs

import testbench
from testbench import UsageError
from testbench.cli.main import main
from testbench.emulator.image.info import describe
from testbench.emulator.instruments import NEW_STOP, Batch
from testbench.firmware.build import build
from testbench.firmware.sanitizer import FLAGS, RUNTIME
from testbench.fuzz.fuzzer import Fuzzer, Plan
from testbench.links.transports.process import ProcessLink
from tests.builds import SANITIZED, built
from tests.emulator.motor import FOLDER, motor_line
from tests.fuzz.kernels import PLANTED, SIGNATURES, USER, signatures
from tests.fuzz.searches import fuzz, on

FAULTS = Path(__file__).with_name("faults.c")
MANUAL = Path(__file__).parents[2] / "docs" / "sanitizer.md"
GCC = "arm-none-eabi-gcc"
needs_gcc = pytest.mark.skipif(not shutil.which(GCC), reason=f"needs {GCC}")

# A star stands for what differs between compilers and boards.
REPORTS = {
    "global_write": "global buffer overflow: a write of 1 byte at offset 21 of history, which has 21 bytes",
    "constant_read": "global buffer overflow: a read of 2 bytes at offset 10 of table, which has 10 bytes",
    "global_index": "undefined behaviour: index -1 is outside history, of type uint8_t*[21]",
    "field_index": "undefined behaviour: index 6 is outside settings.name, of type uint8_t*[6]",
    "stack_write": "stack buffer overflow: a write of 1 byte at offset 13 of line, which has 13 bytes",
    "stack_read_before": "stack buffer overflow: a read of 4 bytes at offset -4 of words, which has 16 bytes",
    "stack_memset": "stack buffer overflow: memset writes 11 bytes at offset 0 of line, which has 10 bytes",
    "variable_array": "stack buffer overflow: a write of 1 byte at offset 5 of *, which has 5 bytes",
    "no_terminator": "stack buffer overflow: strlen reads * bytes at offset 0 of text, which has 4 bytes",
    "heap_write": "heap buffer overflow: a write of 1 byte at offset 64 of the block *, which has 64 bytes",
    "heap_write_before": "heap buffer overflow: a write of 1 byte at offset -1 of *, which has 64 bytes",
    "heap_memcpy": "heap buffer overflow: memcpy writes 8 bytes at offset 0 of *, which has 7 bytes",
    "heap_memcmp": "heap buffer overflow: memcmp reads 10 bytes at offset 0 of *, which has 9 bytes",
    "after_free": "use after free: a read of 1 byte at offset 3 of the freed block at *",
    "after_reply": "use after free: a write of 1 byte at offset 3 of the freed block at *",
    "after_scope": "use after scope: a read of 4 bytes at offset 0 of inner, which has 4 bytes",
    "null_read": "undefined behaviour: a read of int through a null pointer",
    "wild_write": "wild pointer: a write of 4 bytes at 0xdeadbee0, where there is no memory",
    "misaligned": "undefined behaviour: a read of int at *1, which is not aligned to 4",
    "add": "undefined behaviour: *2147483647* overflows int",
    "multiply": "undefined behaviour: 4611686018427387904 * 2 overflows long long*",
    "negate": "undefined behaviour: *-214748364* overflows int",
    "shift": "undefined behaviour: 1, of type unsigned int, is shifted by 32",
    "divide": "undefined behaviour: 7 divided by 0",
}
NEWLIB_REPORTS = {
    "realloc_write": "heap buffer overflow: a write of 1 byte at offset 11 of *, which has 11 bytes",
    "realloc_old": "use after free: a write of 1 byte at offset 0 of the freed block at *",
    "free_twice": "double free: the block at * has been freed before",
    "format": "stack buffer overflow: sprintf writes 2 bytes at offset 3 of line, which has 4 bytes",
}
NEWLIB_FLAGS = (
    *("--specs=nano.specs", "-DTESTBENCH_WRAP_MALLOC", "-flto"),
    "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free",
)


def sanitized(board="mps2-an385", **options):
    return built(board, sources=(FAULTS, USER, PLANTED), rx_buffer=2048, heap=65536, sanitize=True, **options)


def stop_of(call, *args, **fields):
    with pytest.raises(testbench.LinkClosed) as caught:
        call(*args, **fields)
    return caught.value.evidence.stop


def assert_caught(elf, name):
    with testbench.connect(elf) as device:
        function = device.system_lib()[name]
        function(0)
        stop = stop_of(function, 1)
    assert re.fullmatch(re.escape((REPORTS | NEWLIB_REPORTS)[name]).replace(r"\*", ".*"), stop.summary)
    assert stop.chain[0].function == f"{name}_by"
    assert FAULTS.read_text("utf-8").splitlines()[stop.chain[0].line - 1].endswith(f"// {name}")


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_one_step_past_the_limit_is_caught_at_its_line(name):
    assert_caught(sanitized(), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_the_same_on_risc_v(name):
    assert_caught(sanitized("virt-rv32"), name)


@needs_gcc
@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS | NEWLIB_REPORTS)
def test_the_same_with_gcc_and_newlibs_heap(name):
    assert_caught(sanitized(compiler=GCC, cflags=NEWLIB_FLAGS), name)


@pytest.mark.slow
def test_a_tensors_overrun_names_the_argument():
    with testbench.connect(sanitized()) as device:
        x, w, y = (device.array(data, "int8") for data in ([1], [[1], [2], [3]], [0, 0]))
        stop = stop_of(device.system_lib()["fc_s8"], x, w, y)
    assert stop.summary == "argument overflow: a write of 1 byte at offset 2 of argument 3, which has 2 bytes"
    assert stop.chain[0].function == "fc_s8"


def test_the_checks_still_work_after_a_reset():
    with testbench.connect(sanitized()) as device:
        for name in "stack_write", "global_write", "global_write":
            device.system_lib()[name](0)
            assert stop_of(device.system_lib()[name], 1).kind == REPORTS[name].partition(":")[0]
            device.reset()


def test_a_test_sees_variables_at_their_own_size():
    with testbench.connect(sanitized()) as device:
        emulator = testbench.Emulator(device)
        device.system_lib()["divide"](0)
        assert emulator.get("sink") == 7


@pytest.mark.parametrize(
    "name", ["set_name", "greet", "smooth_f32", pytest.param("pool_u8", marks=pytest.mark.slow)]
)
def test_the_fuzzer_finds_what_guard_bytes_cannot(name, tmp_path):
    calls = [SIGNATURES[name]]
    with testbench.open_link(sanitized()) as link:
        fuzzer = Fuzzer(on(link, may_call=calls), Plan(tmp_path, may_call=calls), "0")
        while not fuzzer.discoveries and fuzzer.cases < 1000:
            fuzzer.step(lambda: True)
    [discovery] = fuzzer.discoveries.values()
    assert discovery.failure.evidence.stop.chain[0].function == name


@pytest.mark.slow
def test_our_server_keeps_its_contract_with_no_alarm(capsys):
    assert main(["check", "--strict", "--seed=1", str(sanitized())]) == 0, capsys.readouterr().out


@pytest.mark.slow
def test_sound_kernels_raise_no_alarm(tmp_path):
    calls = [*signatures(PLANTED).values(), "echo", "say"]
    with testbench.open_link(sanitized(cflags=("-DSOUND",))) as link:
        assert fuzz(on(link, may_call=calls), tmp_path, 300, may_call=calls).discoveries == {}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_host_processes_report_blames_the_writer_and_names_the_object():
    link = ProcessLink([str(built("host", sources=(USER,), **SANITIZED))], "server")
    with testbench.connect(link, timeout=30) as device:
        stop = stop_of(device.system_lib()["set_name"], "left-front-wheel")
    assert stop.summary == "AddressSanitizer: global-buffer-overflow, WRITE of size 17"
    assert stop.chain[0].function == "set_name"
    assert "memcpy(device_name" in USER.read_text("utf-8").splitlines()[stop.chain[0].line - 1]
    assert "'device_name'" in stop.output


def test_info_tells_a_sanitizer_build():
    assert re.search(r"sanitizer +guards [1-9]\d+ globals", describe(sanitized()))
    assert "sanitizer " not in describe(built("mps2-an385"))


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(UsageError, match="is a sanitizer build, whose shadow memory QEMU lacks"):
        testbench.open_link(f"qemu:{sanitized()}")
    with pytest.raises(UsageError, match="add --cc gcc"):
        build("host", tmp_path / "server", sanitize=True)
    newer = tmp_path / "newer.elf"
    newer.write_bytes(sanitized().read_bytes().replace(b"testbench sanitizer\2", b"testbench sanitizer\3"))
    with pytest.raises(UsageError, match=r"another version's testbench_sanitizer\.c"):
        testbench.open_link(newer)


# ---- A user's own build, of the example with a receive buffer that takes one byte too many

MAKEFILE = f"""\
CFLAGS = -mthumb -mcpu=cortex-m0 -O2 -flto -Wall -Wextra -Werror
SOURCES = motor.c
SNIPPET
firmware: $(SOURCES)
\t{GCC} $(CFLAGS) -nostartfiles -T motor.ld $^ -o $@
"""
CMAKE_LISTS = f"""\
cmake_minimum_required(VERSION 3.15)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER {GCC})
set(CMAKE_C_FLAGS "-mthumb -mcpu=cortex-m3 -Os -flto")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(motor C)
add_executable(firmware motor.c)
target_link_options(firmware PRIVATE -nostartfiles -T motor.ld)
SNIPPET
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    source = tmp_path / "motor.c"
    source.write_text(source.read_text("utf-8").replace("size < capacity", "size <= capacity"), "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def assert_check_finds_the_overrun(capsys):
    assert main(["check", "./firmware", "--protocol=motor.toml", "--only=any-size"]) == 1
    report = r"a write of 1 byte at offset 66 of \S*frame, which has 66 bytes\n +in receive at \S*motor.c:"
    assert re.search(f"{report}{motor_line('frame[size] = byte')}", capsys.readouterr().out)


@needs_gcc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "file", "text", "commands"),
    [
        ("make", "Makefile", MAKEFILE, ["SANITIZE=1"]),
        ("cmake", "CMakeLists.txt", CMAKE_LISTS, ["-DSANITIZE=ON .", "--build ."]),
    ],
    ids=["make", "cmake"],
)
def test_the_manuals_lines_sanitize_a_build(tool, file, text, commands, project, capsys):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    [snippet] = re.findall(rf"(?s)```{tool}\n(.*?)```", MANUAL.read_text("utf-8"))
    Path(file).write_text(text.replace("SNIPPET", snippet), "utf-8")
    for command in commands:
        subprocess.run([tool, *command.split()], check=True)
    assert_check_finds_the_overrun(capsys)


@needs_gcc
@pytest.mark.slow
def test_a_linker_that_drops_the_globals_is_warned_of_and_the_advice_works(project, caplog, capsys):
    def link(out):
        flags = ["-mthumb", "-mcpu=cortex-m3", "-nostartfiles", "-Os", "-fdata-sections", "-Wl,--gc-sections"]
        subprocess.run([GCC, *flags, *FLAGS["gcc"], "motor.c", RUNTIME, "-Tmotor.ld", "-o", out], check=True)
        caplog.clear()
        testbench.open_link(f"./{out}").close()
        return caplog.messages

    [warning] = link("unguarded")
    assert "does not guard all globals" in warning
    script = Path("motor.ld")
    advice = warning.split()[-1]
    script.write_text(script.read_text("utf-8").replace(".rodata.*)", f".rodata.*) {advice}"), "utf-8")
    assert link("firmware") == []
    assert_check_finds_the_overrun(capsys)


def build_with_zig(*changes):
    """`changes` are pairs of a text in the source, and what takes its place."""
    source = Path("motor.c")
    for old, new in changes:
        text = source.read_text("utf-8")
        assert old in text
        source.write_text(text.replace(old, new), "utf-8")
    zig = [sys.executable, "-m", "ziglang", "cc"]
    chip = ["-target", "thumb-freestanding-eabi", "-mcpu=cortex_m3", "-Os"]
    link = ["-Wl,-e,reset_handler", "-T", "motor.ld", "-o", "firmware"]
    subprocess.run([*zig, *chip, *FLAGS["clang"], source, RUNTIME, *link], check=True)


@pytest.mark.slow
def test_clangs_flags_sanitize_a_build_under_check_and_pytest(project, capsys, caplog):
    build_with_zig()
    assert_check_finds_the_overrun(capsys)
    assert not caplog.messages
    target = "--testbench-target=./firmware?protocol=motor.toml"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-k", "any-size", target], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "global buffer overflow: a write of 1 byte at offset 66" in done.stdout


@pytest.mark.slow
def test_globals_are_guarded_again_after_the_firmware_resets_itself(project):
    reply = "send(REPLY | PING, NULL, 0);"
    build_with_zig((reply, f"{{ {reply} *(volatile uint32_t *)0xe000ed0c = 0x05fa0004; for (;;) {{}} }}"))
    with testbench.open_link("./firmware") as link:
        link.write(motor_frame(b"\x01") + b"\xff" * 100, 1)
        stop = stop_of(list, iter(lambda: link.read(1), b""))
    assert stop.kind == "global buffer overflow"


@pytest.mark.slow
def test_a_batch_tells_two_callers_of_memcpy_apart(project):
    copy = """
static char label[8], unit[8];
__attribute__((noinline)) static void set_label(const void *text, size_t size) {
    __builtin_memcpy(label, text, size);
    send(REPLY | ECHO, (uint8_t *)label, 1);
}
static void serve("""
    echo = """if (body[0] == 1) set_label(body, size);
        else __builtin_memcpy(unit, body, size), send(REPLY | ECHO, (uint8_t *)unit, 1);"""
    build_with_zig(("\nstatic void serve(", copy), ("send(REPLY | ECHO, body, size);", echo))
    with testbench.open_link("./firmware") as link:
        batch = Batch(link.machine.save(), [motor_frame(b"\x01")], 1_000_000, 0)

        def new_stops(first, sizes):
            cases = [motor_frame(bytes([2, first]).ljust(1 + size, b"x")) for size in sizes]
            return [bool(outcome & NEW_STOP) for outcome in link.instruments.run(batch, cases)]

        assert new_stops(1, [8]) == new_stops(2, [8]) == [False]
        assert new_stops(1, [9] * 5) == [True, True, False, True, False]
        assert new_stops(2, [9]) == [True]


def motor_frame(payload):
    return cobs.encode(payload + binascii.crc_hqx(payload, 0).to_bytes(2, "big")) + b"\0"
