"""From addresses to the source, and from there to lcov's format."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import testbench
from testbench.emulator.coverage.coverage import Coverage, summarize
from testbench.emulator.image.elf import load
from testbench.emulator.image.info import describe
from testbench.emulator.link import EmulatorLink
from testbench.emulator.symbols.dwarf import Source, source_path
from tests.builds import built
from tests.emulator.assembly import link_text, many_functions


def calls_made(work):
    """A measure of work that a busy machine does not change."""
    count = 0

    def tally(*_):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.slow
def test_ten_times_the_functions_are_ten_times_the_work(tmp_path):
    def work(count):
        path = many_functions(tmp_path, count)
        calls = calls_made(lambda: (describe(path), summarize(path, Coverage()).lcov()))
        assert len(summarize(path, Coverage()).functions) == count
        return calls

    assert work(400) < 11 * work(40)


@pytest.fixture(params=["mps2-an385", "virt-rv32"])
def summary(request):
    with EmulatorLink(built(request.param)) as link, testbench.connect(link) as device:
        device.system_lib()["echo"]("x")
        return summarize(built(request.param), link.coverage())


@pytest.mark.slow
def test_a_function_starts_at_the_line_that_names_it(summary):
    assert len(summary.functions) > 50
    for function in summary.functions:
        assert bool(summary.counts.lines[function.file, function.first_line]) == (function.lines_hit > 0)
        text = Path(function.file).read_text(encoding="utf-8").splitlines()[function.first_line - 1]
        assert re.search(rf"\b{function.name}[()]", text)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("genhtml"), reason="needs lcov")
def test_genhtml_takes_the_tracefile(summary, tmp_path):
    (tmp_path / "coverage.lcov").write_text(summary.lcov(), encoding="utf-8")
    done = subprocess.run(["genhtml", "coverage.lcov"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("parts", "path"),
    [
        ((r"C:\a\build", "C:/a", "thread.c"), "C:/a/thread.c"),
        ((r"C:\a\build", "", r"D:\sdk\uart.c"), "D:/sdk/uart.c"),
        ((r"C:\a\build", "../src", "main.c"), "C:/a/src/main.c"),
        (("C:/build", r"..\..", "main.c"), "C:/main.c"),
        ((r"\\server\share\build", "..", "main.c"), "//server/share/main.c"),
        (("/home/a/build", "../src", "main.c"), "/home/a/src/main.c"),
        (("/home/a/build", "/usr/include", "string.h"), "/usr/include/string.h"),
    ],
)
def test_paths_follow_the_system_that_wrote_them(parts, path):
    assert source_path(*parts) == path


def test_dwarf_written_on_windows(tmp_path):
    source = '#line 7 "C:/a/thread.c"\nvoid start(void) { for (;;) {} }'
    flag = r"-fdebug-compilation-dir=C:\a\build"
    elf = load(link_text(tmp_path, source, ". = 0x100; .text : { *(.text*) }", flag, suffix=".c"))
    assert str(Source(elf).locate(elf.entry)[0]) == "start at C:/a/thread.c:7"
