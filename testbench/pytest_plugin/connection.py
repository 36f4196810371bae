"""One test's time with a device: its connection, and the verdict on its traffic."""

from contextlib import suppress

import pytest

from testbench.errors import DeviceError, Error
from testbench.links.base import protocol_of
from testbench.links.protocol import Client, LinkProtocol
from testbench.pytest_plugin.bench import Bench
from testbench.pytest_plugin.properties import guard_examples, is_property, relax_settings
from testbench.pytest_plugin.recording import Recording
from testbench.text import count
from testbench.trace.events import Event, Violation, ViolationKind

_VIOLATIONS_SHOWN = 10


def _expected_kinds(item: pytest.Item) -> set[str]:
    marks = list(item.iter_markers("testbench_expect"))
    if any(mark.kwargs for mark in marks):  # it would read as naming no kind, which allows them all
        pytest.fail('testbench_expect takes no keywords; write testbench_expect("leak")', pytrace=False)
    kinds = {kind for mark in marks for kind in mark.args or ViolationKind}
    for kind in kinds - set(ViolationKind):
        pytest.fail(f"{kind!r} is not a kind of violation: {', '.join(ViolationKind)}", pytrace=False)
    return kinds


class TestConnection(Recording):
    __test__ = False  # its name is no reason to collect it
    device: Client

    def __init__(self, item: pytest.Item, bench: Bench) -> None:
        super().__init__(item, bench)
        self._expected = _expected_kinds(item)
        self._unjudged: list[Violation] = []  # apart from the log, which the test may clear
        self._patch = pytest.MonkeyPatch()

    def begin(self) -> None:
        test, bench = getattr(self._item, "function", None), self._bench
        try:
            self._connect_or_revive()
        except Error as error:
            problem = str(error)
            if bench.last_test and isinstance(error, DeviceError) and not bench.is_replay:
                problem += (
                    f"\nIt last answered in {bench.last_test}."
                    " With ?reset=dtr or ?reset_command=... on the target, it is reset after such a test."
                )
            raise pytest.fail.Exception(problem, pytrace=False) from None
        bench.last_test = self._item.nodeid
        self._unjudged.clear()  # whatever came before the session is not this test's
        if is_property(test):
            relax_settings(test)
            # A reset would take with it whatever another fixture has put on the device.
            guard_examples(test, self.device, lambda: not self.shared, self._patch)

    def _connect_or_revive(self) -> None:
        try:
            self._connect()
        except DeviceError:
            if self._bench.is_replay:
                raise
            self._bench.revive()
            self._connect()

    def _connect(self) -> None:
        self.open(self._hear)
        try:
            protocol = LinkProtocol.of(protocol_of(self._link))
            self.device = protocol.client(self._link, self._bench.timeout)
        except BaseException:
            self._link.close()
            raise

    def _hear(self, event: Event) -> None:
        if type(event) is Violation:
            self._unjudged.append(event)

    def judge(self) -> None:
        """After a body that passed. Leaks are found here if they can be, so that the test itself fails."""
        __tracebackhide__ = True
        if not self.shared:
            with suppress(Error):
                self.device.release_all()
            self._link.finish()
        self._refuse_violations()

    def end(self) -> None:
        __tracebackhide__ = True
        self._patch.undo()
        self.device.close()
        self._bench.suspect |= bool(self._unjudged or self.log.violations)
        if not self._failed:
            self._refuse_violations()

    def _refuse_violations(self) -> None:
        __tracebackhide__ = True
        if self._link.failure:
            pytest.fail(f"the traffic was not checked: {self._link.failure}", pytrace=False)
        self._require_whole_capture()
        found = [each for each in self._unjudged if each.kind not in self._expected]
        self._bench.suspect |= bool(self._unjudged)
        self._unjudged.clear()
        if found:
            kinds = ", ".join(f'"{kind}"' for kind in sorted({each.kind for each in found}))
            lines = [
                f"the traffic has {count(len(found), 'protocol violation')}:",
                *(f"  {each}" for each in found[:_VIOLATIONS_SHOWN]),
                f"If that is meant, mark the test: @pytest.mark.testbench_expect({kinds})",
            ]
            pytest.fail("\n".join(lines), pytrace=False)

    def note(self, report: pytest.TestReport) -> None:
        if report.skipped and report.when != "teardown":  # cut short, by a skip or an expected failure
            self._bench.suspect |= hasattr(report, "wasxfail")
            self._expected = set(ViolationKind)
        super().note(report)
