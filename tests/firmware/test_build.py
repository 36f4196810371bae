"""`testbench firmware`, and what its builds are like."""

import importlib.util
import shutil

import pytest
from elftools.elf.elffile import ELFFile

from testbench.connection import connect
from testbench.errors import UsageError
from testbench.firmware.bugs import bugs
from testbench.firmware.build import build
from testbench.links.transports.process import ProcessLink
from tests.builds import built

STRICT = ("-Werror", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wvla")
KERNEL = "int seven(void *a, int *b, int c, TVMValue *r, int *t, void *h) { r->v_int64 = 7; return *t = 0; }"


def symbols(path):
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        return {symbol.name: symbol.entry for symbol in table.iter_symbols()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "compiler", "optimize"),
    [
        ("mps2-an385", None, "0"),
        ("virt-rv32", None, "0"),
        ("mps2-an385", "arm-none-eabi-gcc", "2"),
        ("host", None, "s"),
        ("host", "gcc", "2"),
    ],
)
def test_it_compiles_without_a_warning_and_serves(board, compiler, optimize):
    if compiler and not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    path = built(board, compiler=compiler, optimize=optimize, rx_buffer=256, cflags=STRICT)
    with connect(ProcessLink([str(path)], "server") if board == "host" else path, timeout=60) as device:
        assert device.max_packet == 256 - 11
        assert device.array(range(1000), "int16").numpy().tolist() == list(range(1000))


@pytest.mark.parametrize(("board", "ram"), [("mps2-an385", 0x2000_0000), ("virt-rv32", 0x8040_0000)])
def test_the_stack_is_at_the_bottom_of_ram_and_no_libc_heap_is_linked(board, ram):
    found = symbols(built(board))
    assert (found["__stack_limit"].st_value, found["__stack_top"].st_value) == (ram, ram + 16384)
    assert found["rx_buffer"].st_size == 65536
    assert "malloc" not in found


@pytest.mark.slow
@pytest.mark.parametrize(("board", "qemu"), [("mps2-an385", "arm"), ("virt-rv32", "riscv32")])
def test_the_ports_uart_and_clock_work_in_qemu(board, qemu):
    if not shutil.which(f"qemu-system-{qemu}"):
        pytest.skip("QEMU is not installed")
    with connect(f"qemu:{built(board, rx_buffer=512)}", timeout=60) as device:
        a, out = device.array(range(256), "float32"), device.empty(256)
        assert device.system_lib().time("add", a, a, out, number=2).mean > 0
        assert out.numpy().tolist() == list(range(0, 512, 2))


@pytest.mark.slow
def test_the_command_builds_with_every_option(cli, tmp_path):
    folder = tmp_path / "my kernels é"
    folder.mkdir()
    (folder / "k.c").write_bytes(
        f"\ufeff#include <minrpc.h>\r\n#ifdef WANTED\r\n{KERNEL}\r\n#endif\r\n".encode()
    )
    options = (
        "--board virt-rv32 --out new/f.elf --rx-buffer 300 --heap 4096 --source k.c -O1 --cflag=-DWANTED"
    )
    done = cli("firmware", "build", *options.split(), "--bug", "cut-frame", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    elf = folder / "new" / "f.elf"
    assert symbols(elf)["heap"].st_size == 4096
    assert (folder / "new" / "f.elf.src" / "frame.c").is_file()
    with connect(elf) as device:
        assert (device.max_packet, device.system_lib()["seven"]()) == (289, 7)


def test_warnings_are_shown(cli, tmp_path):
    (tmp_path / "k.c").write_text("#warning look here\n")
    done = cli(
        "firmware", "build", "--board", "mps2-an385", "--out", "f.elf", "--source", "k.c", cwd=tmp_path
    )
    assert done.returncode == 0
    assert "look here" in done.stderr
    assert "none is registered" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rx-buffer 255", "receive buffer takes 256 to"),
        ("--heap 255", "heap takes 256 to"),
        ("--heap -1", "--heap: '-1': expected a whole number"),
        ("--heap 8000000", "will not fit in region 'RAM'"),
        ("--bug absent", "no bug named 'absent'"),
        ("--source absent.c", "absent.c: there is no such file"),
        ("--source broken.c", "broken.c:1:"),
        ("--source broken.c --out broken.c", "would replace broken.c"),
        ("--out .", "it is a folder"),
        ("--cc no-such-compiler", "cannot run the compiler no-such-compiler"),
    ],
)
def test_a_failed_build_says_why_and_keeps_the_old_file(cli, tmp_path, options, message):
    (tmp_path / "broken.c").write_text("int x = ;\n")
    (tmp_path / "f.elf").write_text("old")
    done = cli("firmware", "build", "--board", "mps2-an385", "--out", "f.elf", *options.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert (tmp_path / "f.elf").read_text() == "old"


def test_without_zig_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install ziglang"):
        build("host", tmp_path / "server")


def test_bugs_are_listed_a_line_each(cli):
    assert cli("firmware", "bugs").stdout.splitlines() == list(bugs())
    described = cli("firmware", "bugs", "--describe").stdout.splitlines()
    assert [line.split(maxsplit=1) for line in described] == [
        [b.name, b.description] for b in bugs().values()
    ]


def test_info_shows_the_receive_buffer(cli):
    done = cli("firmware", "info", built("mps2-an385"))
    assert done.returncode == 0
    assert any("rx_buffer" in line and "65,536" in line for line in done.stdout.splitlines())


@pytest.mark.parametrize("subcommand", ["build", "bugs", "info"])
def test_help_has_an_example(cli, subcommand):
    assert f"examples:\n  testbench firmware {subcommand}" in cli("firmware", subcommand, "--help").stdout
