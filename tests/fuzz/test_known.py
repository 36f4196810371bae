import json
import shutil
from dataclasses import replace
from itertools import count
from xml.etree import ElementTree

import pytest

from testbench.fuzz.findings import finding_files, load_finding
from tests.builds import built
from tests.fuzz.kernels import DATA
from tests.fuzz.searches import NEEDS_4K, first_success


@pytest.fixture
def firmware(tmp_path):
    def build(*mended, moved=False, optimize="s"):
        lines = (DATA / "two_crashes.c").read_text("utf-8").splitlines()
        lines = [line for line in lines if line.rpartition("// ")[2] not in mended]
        source = tmp_path / "two_crashes.c"
        source.write_text("\n" * (20 if moved else 0) + "\n".join(lines) + "\n", "utf-8")
        return built("mps2-an385", sources=(source,), rx_buffer=512, optimize=optimize)

    return build


@pytest.fixture
def fuzz(cli, tmp_path):
    numbers = count()

    def run(target, *flags, seed=0, cases=150):
        out = tmp_path / f"run{next(numbers)}"
        files = [part for kind in ("json", "junit", "html") for part in (f"--{kind}", out / f"report.{kind}")]
        done = cli("fuzz", target, "--cases", cases, "--seed", seed, "--out", out, *files, *flags)
        return done, out

    return run


def statuses(out):
    return sorted(each["status"] for each in json.loads((out / "report.json").read_text())["findings"])


def junit(out):
    cases = ElementTree.parse(out / "report.junit").iter("testcase")
    return [(case.get("classname"), case[0].tag) for case in cases]


def with_finding(run):
    return first_success(run, lambda result: result[0].returncode == 1)


@pytest.mark.slow
def test_a_known_crash_outlives_a_rebuild_and_hides_no_other_in_its_function(fuzz, firmware):
    call = "--call", "pick(int)"
    _, known = with_finding(lambda seed: fuzz(firmware("second"), *call, seed=seed))
    flags = *call, "--known", known

    done, out = fuzz(firmware("second", moved=True, optimize="1"), *flags)
    assert (done.returncode, statuses(out), finding_files([out])) == (0, ["known"], [])
    assert "crash in pick; it still fails at two_crashes.c:26" in done.stdout
    assert "0 new findings, 1 known" in done.stdout
    assert junit(out) == [("fuzz", "system-out"), ("fuzz.known", "skipped")]
    assert "No new findings, 1 known" in (out / "report.html").read_text("utf-8")

    done, out = with_finding(lambda seed: fuzz(firmware(moved=True), *flags, seed=seed))
    assert statuses(out) == ["known", "new"]
    assert ("fuzz.new", "failure") in junit(out)
    (new,) = finding_files([out])
    assert "two_crashes.c:27" in new.read_text()

    # Both have the same cause, and copying loses neither.
    shutil.copytree(out, known, dirs_exist_ok=True)
    done, out = fuzz(firmware(), *flags, "--workers", 2)
    assert (done.returncode, statuses(out)) == (0, ["known", "known"])

    # One case is too few to meet either, so only the replay can tell them apart.
    done, out = fuzz(firmware("first"), *flags, cases=1)
    assert statuses(out) == ["gone", "known"]
    assert "1 known, 1 gone" in (out / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_known_case_that_fails_in_another_way_is_a_new_finding(fuzz, firmware, tmp_path):
    elf, call = firmware("second"), ("--call", "pick(int)")
    _, out = with_finding(lambda seed: fuzz(elf, *call, seed=seed))
    finding = load_finding(*finding_files([out]))
    replace(finding, cause="crash in other").write(tmp_path / "known")
    replace(finding, mocks=True).write(tmp_path / "known")
    done, out = fuzz(elf, *call, "--known", tmp_path / "known", cases=1)
    assert (done.returncode, statuses(out)) == (1, ["new", "not replayed", "not replayed"])
    assert "give --mocks" in done.stdout
    assert load_finding(*finding_files([out])).cause == "crash in pick"


@pytest.mark.parametrize(
    ("target", "confirmed", "status"),
    [("sim://", True, "gone"), ("sim://?heap=2k", True, "not replayed"), ("sim://", False, "not replayed")],
)
@pytest.mark.slow
def test_only_a_whole_replay_shows_that_a_finding_is_gone(fuzz, tmp_path, target, confirmed, status):
    path = replace(NEEDS_4K, confirmed=confirmed).write(tmp_path / "known")
    done, out = fuzz(target, "--known", path.parent, cases=20)
    assert (done.returncode, statuses(out)) == (0, [status])
    assert f"{status} {path}: ignored offset" in done.stdout


def test_a_folder_that_holds_no_findings_is_refused(fuzz, tmp_path):
    done, out = fuzz("sim://", "--known", tmp_path / "known")
    assert (done.returncode, "no such file or folder" in done.stderr) == (2, True)
    assert junit(out) == [("fuzz", "error")]
    replace(NEEDS_4K, cause="").write(tmp_path / "known")
    done, _ = fuzz("sim://", "--known", tmp_path / "known")
    assert (done.returncode, "has no cause" in done.stderr) == (2, True)


def test_files_share_a_name_only_if_they_are_the_same(tmp_path):
    others = {"case": NEEDS_4K.case[:1]}, {"report": ("elsewhere",)}, {"buffer": 64}, {"cause": ""}, {}, {}
    assert len({replace(NEEDS_4K, **other).write(tmp_path) for other in others}) == len(others) - 1
