"""The pages of `check` and `soak`, for results that each test sets up."""

import re

import pytest

from testbench.checks.limits import Capacity
from testbench.checks.observed import Observed
from testbench.checks.runner import CheckResult, Outcome
from testbench.protocols.minrpc.checks.catalog import CHECKS
from testbench.report.checks import CheckReport
from testbench.report.html.checks import check_page
from testbench.report.html.soak import soak_page
from testbench.workers.job import EpochResult
from testbench.workers.soak import SoakResult, WorkerReport
from tests.checks import broken
from tests.described import broken as described
from tests.described.protocols import link_to
from tests.emulator.firmwares import stm32f4
from tests.report.conftest import page_of, texts
from tests.smp import broken as smp


def test_the_first_wrong_byte_of_a_download_is_marked(show):
    page = show(page_of(broken.link_to("copy-offset"), "copy-offset"))
    came, due = re.search(r"is (..), not (..)", texts(page, ".happened dd")[0]).groups()
    assert texts(page, "mark") == texts(page, ".device .body mark") == [came]
    assert texts(page, ".faults") == [f"Marked: the first wrong byte, which should be {due}"]


def test_the_freed_address_that_a_device_took_is_marked(show):
    page = show(page_of(broken.link_to("use-after-free"), "use-after-free"))
    [mark] = texts(page, ".host mark")
    address = int.from_bytes(bytes.fromhex(mark), "little")
    assert f"DevFreeData(cpu(0), handle {address:#x})" in texts(page, ".arrow > code")


def test_the_first_wrong_byte_of_an_echo_is_marked_for_a_described_protocol(show):
    inferred = Capacity(advertised=128, served=1, dropped=2)
    page = show(page_of(link_to(described.LosesTheTopBit()), "any-request", inferred))
    [came], [why] = texts(page, "mark"), texts(page, ".faults")
    assert why.endswith(f"sent as {int(came, 16) | 0x80:02x}")


@pytest.mark.parametrize(("real", "red"), [(600, 0), (512, 0), (500, 2)])
def test_the_buffers_bar_is_red_only_if_the_buffer_is_too_small(show, real, red):
    capacity = Capacity(advertised=512, served=real, dropped=real + 1)
    page = show(check_page(CheckReport("a device", 1, capacity, [], str)))
    assert texts(page, ".meter")[0] == f"{real} / 512"
    assert page.locator(".meter.over").count() == red


def test_checks_that_did_not_run_are_in_the_verdict_and_the_legend(show):
    outcomes = [Outcome.PASSED] * 8 + [Outcome.FAILED] + [Outcome.NOT_RUN] * 51
    results = [CheckResult(check, outcome) for check, outcome in zip(CHECKS, outcomes, strict=False)]
    page = show(check_page(CheckReport("a device", 1, Capacity(), results, str)))
    assert texts(page, "h1") == ["1 of 60 checks failed, and 51 did not run"]
    assert texts(page, ".legend span") == ["failed", "not run", "passed"]
    assert page.locator(".tiles .unknown").count() == 51
    assert "`" not in page.inner_text("body")


@pytest.mark.slow
def test_a_soak_names_its_targets_and_shows_drift_and_the_lines_of_an_error(show):
    drifting = [EpochResult(count=9, median_us=100 + 10 * n, p99_us=50_000) for n in range(6)]
    failing = [
        EpochResult(count=9, median_us=100, p99_us=200, errors=1, first_error="no reply\n  in main")
    ] * 300
    page = show(soak_page(SoakResult([WorkerReport("COM3", drifting), WorkerReport("COM4", failing)])))
    assert texts(page, "h2") == ["COM3", "COM4"]
    assert page.locator(".outline").first.bounding_box()["height"] > 50
    assert page.locator("main .note").inner_text() == "First error, in epoch 1: no reply\nin main"
    assert "\\n" not in page.text_content("body")
    assert page.locator("a.pin").count() == 300


def test_a_buffer_that_the_framing_shares_is_not_red_and_the_page_says_why(show):
    page = show(page_of(smp.link_to(smp.Device(buf_size=512)), "buffer-size"))
    assert (texts(page, ".meter"), page.locator(".meter.over").count()) == (["508 / 512"], 0)
    assert "length and CRC take 4" in texts(page, ".heading p")[0]
    page = show(page_of(smp.link_to(smp.has_less_room_than_it_says()), "buffer-size"))
    assert page.locator(".gauge .meter.over").count() == 2


def test_a_remark_stands_beside_what_the_check_tests(report):
    page = report("check", "sim://?heap=4k", "--only", "at-limit,noise", status=0)
    cell = page.locator("td:has(.remark)")
    [check] = [check for check in CHECKS if check.name == "at-limit"]
    assert cell.inner_text().startswith(check.summary.replace("`", ""))
    assert "the heap has no room" in texts(cell, ".remark")[0]


def refusing(accepted):
    refused = {"erase": "error locked"}
    results = [CheckResult(CHECKS[0], Outcome.WARNING, refused=refused)]
    observed = Observed(accepted, refused)
    return check_page(CheckReport("a device", 1, Capacity(), results, str, observed=observed))


def test_a_request_that_was_never_accepted_is_named_and_is_no_fault(show):
    page = show(refusing(accepted={"echo"}))
    assert texts(page, "header.warn h1") == ["Passed, with 1 request never accepted"]
    assert [text.strip() for text in texts(page, "section:has(h2:text('Never')) td")] == [
        "erase",
        "error locked",
    ]


def test_a_run_with_no_verdict_says_why(show):
    page = show(refusing(accepted=set()))
    assert texts(page, "header.warn h1") == ["No verdict"]
    assert "refused every request but the ping" in texts(page, "header .note")[0]


@pytest.mark.slow
def test_assumptions_are_told_once(report):
    firmware = stm32f4("-DPLL", "-DSYSTICK")
    for command in ["check", "--only", "noise"], ["fuzz", "--cases", 1]:
        page = report(command[0], firmware, "--board", "stm32f4", *command[1:], "--seed", 1, status=0)
        assumed = texts(page, "section:has(h2:text('Assumptions')) td")
        assert assumed
        assert {page.text_content("body").count(each) for each in assumed} == {1}
