import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

from testbench.fuzz.findings import load_finding
from tests.builds import built
from tests.fuzz.searches import first_success


@pytest.fixture(scope="module")
def faulty():
    return built("mps2-an385", bug="dangling-stream", rx_buffer=512)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def blocks(done):
    return int(re.findall(r"coverage ([\d,]+) blocks", done.stdout)[-1].replace(",", ""))


@pytest.mark.slow
def test_a_run_repeats_exactly_and_its_finding_replays_until_fixed(cli, tmp_path, faulty):
    def run(seed, name):
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        return cli("fuzz", faulty, "--cases", 250, "--seed", seed, "--out", tmp_path / name)

    first, seed = first_success(lambda seed: (run(seed, "a"), seed), lambda result: result[0].returncode != 0)
    runs = first, run(seed, "b")
    assert [done.returncode for done in runs] == [1, 1]
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert "in sync_stream at " in runs[0].stdout
    assert re.search(r"SF:.*server\.c\nFN:\d+", (tmp_path / "a" / "coverage.lcov").read_text())

    still = cli("replay", tmp_path / "a" / "findings", "--target", faulty)
    assert (still.returncode, "DevFreeStream" in still.stdout) == (1, True)
    assert cli("replay", tmp_path / "a", "--target", built("mps2-an385")).returncode == 0


@pytest.mark.slow
def test_the_next_run_goes_on_from_the_corpus(cli, tmp_path):
    elf = built("mps2-an385", rx_buffer=512)
    first = cli("fuzz", elf, "--cases", 160, "--seed", 1, "--workers", 2, "--out", tmp_path)
    second = cli("fuzz", elf, "--cases", 1, "--seed", 2, "--out", tmp_path)
    fresh = cli("fuzz", elf, "--cases", 1, "--seed", 2, "--out", tmp_path / "fresh")
    assert (first.returncode, "160 cases" in first.stdout) == (0, True)
    assert blocks(second) >= blocks(first) > blocks(fresh)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_an_interrupted_run_loses_nothing(tmp_path, faulty, how):
    command = [
        sys.executable,
        "-m",
        "testbench",
        "fuzz",
        faulty,
        "--seconds=200",
        "--seed=1",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        assert any(line.startswith("found") for line in run.stdout)
        while run.poll() is None and len(list(tmp_path.glob("corpus/*.json"))) <= 10:
            time.sleep(0.05)
        os.killpg(run.pid, getattr(signal, how))
        rest = run.stdout.read()
    # Only the summary has such a line. A progress line, which can precede the signal, counts findings too.
    summed_up = len(re.findall(r"^finding ", rest, re.MULTILINE))
    assert (run.returncode, summed_up) == ((1, 1) if how == "SIGINT" else (-9, 0))
    assert "spin in sync_stream" in [load_finding(path).cause for path in tmp_path.glob("findings/*.json")]
    assert len([load_finding(path) for path in tmp_path.glob("corpus/*.json")]) > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "text"),
    [
        (["fuzz", "missing.elf"], "missing.elf"),
        (["fuzz", "--cases", 5, "--call", "nowhere"], "no function 'nowhere'"),
        (["replay", "missing.json"], "missing.json"),
        (["replay", __file__], "not a finding"),
    ],
)
def test_what_cannot_be_done_exits_2(cli, tmp_path, args, text):
    done = cli(*args, cwd=tmp_path)
    assert (done.returncode, text in done.stderr) == (2, True)
