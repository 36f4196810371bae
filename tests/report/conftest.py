import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from testbench.checks.runner import CheckRunner, Settings
from testbench.cli.main import main
from testbench.links.base import protocol_of
from testbench.report.checks import CheckReport
from testbench.report.html.checks import check_page
from testbench.report.html.page import render
from testbench.report.run import Run
from testbench.trace.capture import CaptureWriter

DATA = Path(__file__).parents[1] / "data"
_OFF_SCREEN = "all => all.filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.textContent)"


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def saved(path, chunks):
    capture = CaptureWriter(path, "a test")
    for number, chunk in enumerate(chunks):
        capture.write(replace(chunk, time=number))
    capture.close()
    return path


def page_of(link, name, capacity=None):
    runner, protocol = CheckRunner(link, Settings(seed=1, strict=True)), protocol_of(link)
    results = [runner.run(check) for check in protocol.checks() if check.name == name]
    return check_page(
        CheckReport("a device", 1, capacity or runner.capacity, results, lambda result: "", protocol)
    )


@pytest.fixture(scope="package")
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


@pytest.fixture
def browse(tab):
    """Opens a file, which may load nothing else and log no error, and must fit a desktop and a phone."""

    def open_page(path):
        requests, messages = [], []
        listeners = {"request": lambda it: requests.append(it.url), "console": lambda it: messages.append(it)}
        for event, listener in listeners.items():
            tab.on(event, listener)
        tab.goto(path.as_uri())
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
        assert (requests, messages) == ([path.as_uri()], [])
        assert tab.locator("script, img").count() == 0
        anchors = tab.eval_on_selector_all("a[href]", "links => links.map(a => a.getAttribute('href'))")
        ids = tab.eval_on_selector_all("[id]", "all => all.map(each => '#' + each.id)")
        assert set(anchors) <= set(ids)
        for width in 1280, 390:
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            assert tab.eval_on_selector_all("td", _OFF_SCREEN) == []
        return tab

    return open_page


@pytest.fixture
def report(browse, tmp_path, monkeypatch, capsys):
    """Runs a command with --html, and opens its page. A `status` of None allows any."""
    monkeypatch.chdir(tmp_path)

    def run(*args, status):
        actual = main([*map(str, args), "--html", "report.html"])
        assert status in (actual, None), capsys.readouterr()
        return browse(tmp_path / "report.html")

    return run


@pytest.fixture
def show(browse, tmp_path):
    """Opens a `Page`."""

    def open_page(page):
        (tmp_path / "page.html").write_text(render(page, Run(datetime.now(UTC))), "utf-8")
        return browse(tmp_path / "page.html")

    return open_page
