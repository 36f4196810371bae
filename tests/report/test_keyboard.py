"""A page can be used without a mouse."""

import pytest

from testbench.report.html.soak import soak_page
from testbench.workers.job import EpochResult
from testbench.workers.soak import SoakResult, WorkerReport
from tests.builds import built

# The focused element, and whether its ring is drawn and lies within each box that would clip it.
RING = """() => {
    const element = document.activeElement, style = getComputedStyle(element);
    const reach = parseFloat(style.outlineOffset) + parseFloat(style.outlineWidth) - 0.5;
    const box = element.getBoundingClientRect();
    let whole = style.outlineStyle != "none";
    for (let outer = element.parentElement; outer; outer = outer.parentElement) {
        const clip = outer.getBoundingClientRect();
        if (getComputedStyle(outer).overflowX != "visible")
            whole &&= box.left - reach >= clip.left && box.right + reach <= clip.right
                && box.top - reach >= clip.top && box.bottom + reach <= clip.bottom;
    }
    return [element.tagName, element.textContent.slice(0, 40), whole];
}"""


def rings(page):
    found = []
    for _ in range(500):
        page.keyboard.press("Tab")
        tag, text, whole = page.evaluate(RING)
        if tag == "BODY":
            return found
        found.append((text, whole))
    raise AssertionError("the focus never left the page")


def test_a_folded_table_has_a_ring(show):
    epochs = [EpochResult(count=9, median_us=100, p99_us=200)]
    assert rings(show(soak_page(SoakResult([WorkerReport("COM3", epochs)]))))[-1] == ("Every epoch", True)


@pytest.mark.slow
def test_all_that_takes_the_focus_has_a_whole_ring(report):
    elf = built("mps2-an385", bug="escape-hang", rx_buffer=512)
    for command in ["check", "--only", "invalid-escape"], ["fuzz", "--cases", 1]:
        found = rings(report(command[0], elf, *command[1:], "--seed", 1, status=None))
        assert len(found) > 5
        assert [text for text, whole in found if not whole] == []
