"""Sound firmware with ordinary habits is not blamed, though time is skipped and registers are polled."""

from contextlib import ExitStack

import pytest

from testbench.emulator.link import EmulatorLink
from tests.emulator.firmwares import habits, receiver
from tests.emulator.probes import functions


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(EmulatorLink(habits(*flags), "stm32f1"))


def answer(link, data, timeout=1):
    link.write(data, 0)
    return b"".join(iter(lambda: link.read(timeout), b""))


@pytest.mark.parametrize(
    "flag", ["-DSENDS_BY_INTERRUPT", "-DWAKES_TO_REPLY", "-DABSENT_CARD", "-DFEEDS_SELDOM"]
)
def test_it_answers_again_and_again(start, flag):
    link = start(flag)
    assert [answer(link, b"p\n") for _ in range(3)] == [b"ok\n"] * 3
    assert link.diagnose() is None


def test_a_reply_takes_its_time_on_the_line(start):
    link = start()
    before = link.seconds
    link.write(b"p\n", 0)
    assert link.read(1) == b"ok\n"
    assert link.seconds - before == pytest.approx(3 * 10 / 115_200, rel=0.1)


@pytest.mark.parametrize(("silence", "reply"), [(0.0005, b""), (0.01, b"ok\n")])
def test_a_timeout_that_counts_polls_runs_out_in_a_silence(start, silence, reply):
    link = start("-DCOUNTS_POLLS")
    link.write(b"half a line", 0)
    link.pause(silence)
    assert answer(link, b"p\n") == reply


def test_a_delay_that_outlasts_the_timeout_is_late_and_not_hung(start):
    link = start("-DSLOW_REPLY")
    assert answer(link, b"s\n", timeout=0.5) == b""
    stop = link.diagnose()
    assert (stop.kind, stop.halted, functions(stop)[:2]) == ("late", False, ["delay", "serve_line"])
    assert "sends again after 0.45 s more" in stop.summary
    assert link.read(1) == b"ok\n"


def test_skipped_time_starves_no_watchdog(start):
    link = start("-DFEEDS_SELDOM")
    link.advance(20)
    assert link.take_restart() is None


def test_a_wait_for_the_rest_of_a_line_does(start):
    link = start("-DFORGETS_TO_FEED")
    link.advance(5)
    assert link.take_restart() is None
    assert answer(link, b"half a line", timeout=2) == b""
    stop = link.diagnose()
    assert (stop.kind, functions(stop)[:2]) == ("watchdog", ["get", "serve_line"])


@pytest.mark.parametrize(
    ("flags", "baud", "sent", "answered"),
    [
        ((), None, b"a#b", b"a#MbIT"),
        ((), 115_200, b"#", b"#MIT"),
        ((), 115_200, b"wxyz", b"wOITx"),
        (("-DOVRDIS",), 115_200, b"wxyz", b"wITz"),
    ],
)
def test_the_events_of_a_receiver_that_is_polled(flags, baud, sent, answered):
    with EmulatorLink(receiver(*flags), "stm32g0", baud=baud) as link:
        assert answer(link, sent) == answered


def test_the_receivers_timeout_comes_after_its_bits():
    with EmulatorLink(receiver(), "stm32g0") as link:
        link.write(b"a", 0)
        link.pause(80 / 115_200)
        link.write(b"b", 0)
        link.pause(0.01)
        assert answer(link, b"") == b"aIbIT"
