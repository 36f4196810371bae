"""One test's traffic: its log, its capture, and where that is kept once the outcome is known."""

import tempfile
from pathlib import Path

import pytest

from testbench.errors import Error
from testbench.files import write_atomically
from testbench.links.base import Link
from testbench.pytest_plugin.bench import Bench
from testbench.pytest_plugin.captures import capture_folder, capture_name
from testbench.pytest_plugin.properties import is_property
from testbench.text import command_line, printable
from testbench.trace.events import Sink
from testbench.trace.log import WireLog
from testbench.trace.taps import LoggingLink, RecordingLink

_LINES_SHOWN = 40


class Recording:
    """As it is, it serves a test that has only the bare link, and judges nothing."""

    def __init__(self, item: pytest.Item, bench: Bench) -> None:
        self.log = WireLog()
        self.shared = False  # another fixture has the device, and may use it in its teardown
        self._item, self._bench = item, bench
        self._failed = False
        self._raw: LoggingLink | None = None
        self._generated = is_property(getattr(item, "function", None)) or bool(
            item.get_closest_marker("testbench_generated")
        )
        self._name = capture_name(item, bench.name)
        self._scratch = tempfile.TemporaryDirectory(prefix="testbench-")
        self._capture = Path(self._scratch.name, "capture.jsonl")

    def open(self, *sinks: Sink, raw: bool = False) -> Link:
        """Borrow the link, and start the log and the capture anew. A `raw` one is replayed byte for byte."""
        if self._bench.is_replay and self._generated:
            pytest.skip("its requests are generated anew on each run, so a recording cannot answer them")
        self.log.events.clear()
        self._recorder = RecordingLink(self._bench.borrow(self._name, raw), self._capture)
        self._link = LoggingLink(self._recorder, self.log, *sinks)
        self._raw = self._link if raw else None
        return self._link

    def judge(self) -> None:
        """After a body that passed."""
        __tracebackhide__ = True
        self._require_whole_capture()

    def _require_whole_capture(self) -> None:
        __tracebackhide__ = True
        if self._recorder.failure and self._kept_at():  # or a part would replace a whole recording
            pytest.fail(self._recorder.failure, pytrace=False)

    def note(self, report: pytest.TestReport) -> None:
        """Told of the test's setup, call and teardown in turn."""
        if report.failed:
            self._bench.suspect = self._failed = True
            self._explain(report)
        if report.when == "teardown":
            with self._scratch:
                if kept := self._kept_at():
                    try:
                        write_atomically(kept, self._capture.read_bytes())
                    except (Error, OSError) as error:
                        report.outcome, report.longrepr = "failed", f"the capture was not kept: {error}"

    def _kept_at(self) -> Path | None:
        """A failure never replaces a good recording."""
        config, target = self._item.config, self._bench.name
        if self._bench.is_replay or not self._capture.exists():
            return None
        if self._failed:
            folder = capture_folder(config, "testbench_failures", target, "testbench-captures")
        else:
            folder = None if self._generated else capture_folder(config, "testbench_record", target)
        return folder / self._name if folder else None

    def _explain(self, report: pytest.TestReport) -> None:
        if self._raw:  # a listener holds back bytes that no frame has followed
            self._raw.finish()
        traffic = self.log.text(last=_LINES_SHOWN)
        if kept := self._kept_at():
            traffic += f"\nall of it: {command_line(['testbench', 'decode', str(kept)])}"
        sections = {
            f"traffic with {self._bench.target.text}": traffic.strip("\n"),
            "device log": "\n".join(printable(line.rstrip()) for line in self.log.logs[-_LINES_SHOWN:]),
        }
        for title, text in sections.items():
            if text and (add := getattr(report.longrepr, "addsection", None)):
                add(title, text)  # as a part of the failure, it reaches JUnit reports too
            elif text:
                report.sections.append((title, text))
