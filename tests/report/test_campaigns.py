"""The pages of runs that went wrong, and the lines that a campaign did not reach."""

import re
from pathlib import Path

import pytest

from testbench.checks.runner import CheckRunner
from testbench.fuzz.campaign import Campaign
from tests.builds import built
from tests.described.protocols import APP
from tests.report.conftest import texts

KERNELS = Path(__file__).with_name("kernels.c")


def fuzz(report, source, *functions, status):
    elf = built("mps2-an385", sources=(source,), optimize="0", rx_buffer=512)
    calls = [f"--call={function}()" for function in functions]
    return report("fuzz", elf, *calls, "--cases", 150, "--seed", 1, "--no-guidance", status=status)


def lines_of(page, function):
    return page.locator(f"tr:has(code:text-is('{function}')) + .missed")


@pytest.mark.slow
def test_the_lines_that_did_not_run_are_shown_with_their_source(report):
    missed = lines_of(fuzz(report, KERNELS, "guarded", status=0), "guarded")
    lines = KERNELS.read_text().splitlines()
    shown = dict(re.fullmatch(r"(\d+)\s*(.*)", line).groups() for line in texts(missed, ".named"))
    assert shown == {number: lines[int(number) - 1].strip() for number in shown}
    statements = [text for text in shown.values() if text != "}"]  # a compiler may give a brace some code
    assert statements == [line.strip() for line in lines if "// never" in line]
    assert texts(missed, "summary")[0].startswith(f"Did not run: lines {next(iter(shown))}-")
    assert "if (armed) {" in missed.text_content()


@pytest.mark.slow
def test_without_the_source_their_numbers_are_still_shown(report, monkeypatch):
    monkeypatch.setattr("testbench.report.html.source.MAX_FILE", 0)
    missed = lines_of(fuzz(report, KERNELS, "guarded", status=0), "guarded")
    assert re.fullmatch(r"Did not run: lines 13-1[45], 18(-19)?", missed.inner_text().strip())


@pytest.mark.slow
def test_several_findings_have_an_index_a_card_and_a_pin_each(report):
    page = fuzz(report, KERNELS, "traps", "spins", status=1)
    assert texts(page, "h1") == ["2 findings"]
    links = page.locator("#section-1 td a").all()
    assert sorted(link.inner_text() for link in links) == ["crash in traps", "spin in spins"]
    for link in links:
        link.click()
        assert link.inner_text() in texts(page, ":target h3")[0]
        assert page.locator(":target .faulty").count() > 0
    assert page.locator("a.pin[href]").count() == 2


@pytest.mark.slow
def test_a_campaign_with_a_request_that_was_never_accepted_is_not_green(report, tmp_path):
    (tmp_path / "locked.py").write_text(
        "from testbench import Message\ndef set_speed(): return Message('error', 'refused', {'code': 7})"
    )
    page = report(
        "fuzz", "sim://?functions=locked.py", "--protocol", APP, "--cases=500", "--seed=1", status=0
    )
    assert texts(page, "header.warn h1") == ["No findings, with 1 request never accepted"]
    assert any("never accepted: set_speed" in note for note in texts(page, "header .note"))


def assert_stopped_early(page):
    assert page.locator("header.good").count() == 0
    assert texts(page, "header .note")[0] == "Stopped early: interrupted"


def test_a_check_that_is_interrupted(report, monkeypatch):
    run, begun = CheckRunner.run, []

    def until_the_second(runner, check):
        begun.append(check)
        if len(begun) == 2:
            raise KeyboardInterrupt
        return run(runner, check)

    monkeypatch.setattr(CheckRunner, "run", until_the_second)
    page = report("check", "--only", "noise,bad-crc,cut-frame", status=130)
    assert_stopped_early(page)
    assert texts(page, "td .badge") == ["passed", "not run", "not run"]


@pytest.mark.slow
def test_a_campaign_that_is_interrupted(report, monkeypatch):
    epochs = Campaign.epochs

    def one_epoch(campaign):
        for progress in epochs(campaign):
            yield progress
            raise KeyboardInterrupt

    monkeypatch.setattr(Campaign, "epochs", one_epoch)
    page = report("fuzz", "--seconds", 200, status=130)
    assert_stopped_early(page)
    assert texts(page, "h1") == ["Stopped early, with no findings"]


@pytest.mark.parametrize("command", ["check", "fuzz", "soak", "decode"])
def test_a_run_that_could_not_start(report, command):
    page = report(command, "./absent", status=2)
    assert page.locator("header.warn").count() == 1
    assert page.locator(".note.bad").count() == 0  # nothing is known against the device
    assert any("absent" in note for note in texts(page, "header .note"))


@pytest.mark.slow
def test_a_soak_with_errors_and_a_lost_device(report, tmp_path):
    (tmp_path / "well.py").write_text("def work(): pass")
    (tmp_path / "hot.py").write_text("def work(): raise ValueError('too hot')")
    targets = ["sim://?functions=well.py", "sim://?functions=hot.py"]
    targets.append(f"{targets[0]}&faults=d2h:stall@3000+20")
    flags = "--call=work --timeout=0.1 --epochs=50 --seconds=0.0001"
    page = report("soak", *targets, *flags.split(), status=1)
    assert texts(page, "header.bad h1") == ["2 of 3 devices failed"]
    well, hot, lost = page.locator("section").all()
    assert well.locator(".bad").count() == 0
    assert "too hot" in texts(hot, ".note.bad")[0]
    assert "no request was timed" in texts(hot, ".stats dd")[0]
    assert texts(lost, ".note.bad")[0].startswith("Dropped out in epoch")
    assert "3 timeouts" in texts(lost, ".stats .bad")[0]
    assert len(texts(page, "header .note.bad")) == 2
