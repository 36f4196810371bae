"""What the page of a long capture shows, and which bytes it marks."""

import pytest

from testbench.cli.main import main
from testbench.protocols.minrpc.wire.packets import Call, Code, Raised, Result, Syscall
from testbench.protocols.minrpc.wire.session import log_message
from testbench.protocols.minrpc.wire.values import CPU, Handle
from testbench.report.html.chart import MAX_POINTS
from testbench.trace.capture import Chunk, Mark
from testbench.wire.frames import Direction
from tests.report.conftest import saved, texts
from tests.trace.traffic import ALLOCATE, BLOCK, BOOT, FOUND, LOOKUP, ask, device, host, upload, wire


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """A thousand calls, with an exception, a log line and a reset in the middle."""
    chunks = [*BOOT]
    for number in range(1000):
        chunks += ask(Call(1, (number,)), Raised("too hot") if number == 400 else Result(number))
        chunks += device(log_message("fan on")) if number == 600 else []
        chunks += [Chunk(Direction.TO_DEVICE, b"", None, Mark.RESET), *BOOT] if number == 700 else []
    return saved(tmp_path_factory.mktemp("calls") / "calls.jsonl", chunks)


def test_what_happens_in_the_middle_is_shown_and_counted(report, calls):
    page = report("decode", calls, status=0)
    shown = texts(page, ".arrow > code")
    assert {"CallFunc 0x1(400)", 'Exception "too hot"', 'Log "fan on"'} <= set(shown)
    assert "CallFunc 0x1(500)" not in shown
    assert sum("reset" in note for note in texts(page, ".aside")) == 1
    counts = dict(zip(texts(page, ".stats dt"), texts(page, ".stats b"), strict=True))
    assert [counts[name] for name in ("Error replies", "Log lines", "Resets", "Boots")] == [
        "1",
        "1",
        "1",
        "2",
    ]
    assert "--html-match TEXT" in texts(page, ".heading p")[-1]


def test_a_match_and_the_range_that_a_gap_names_reach_any_call(report, calls):
    page = report("decode", calls, "--html-match", "(500)", status=0)
    shown = texts(page, ".arrow > code")
    assert {"CallFunc 0x1(500)", "Return 500", 'Exception "too hot"'} <= set(shown)
    assert len(shown) < 15
    gap = next(note for note in texts(page, ".aside") if note.startswith("198 events left out"))
    page = report("decode", calls, *gap.split(": ")[1].split(), status=0)
    more = set(texts(page, ".arrow > code")) - set(shown)
    assert more == {text for n in range(401, 500) for text in (f"CallFunc 0x1({n})", f"Return {n}")}


def test_a_choice_of_events_needs_a_page_and_a_range(calls, capsys):
    assert main(["decode", str(calls), "--html-events", "1..2"]) == 2
    assert "add --html FILE" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["decode", str(calls), "--html-events", "9..2"])
    assert "two events" in capsys.readouterr().err


@pytest.mark.parametrize("number", [260, 900])
def test_the_charts_marks_go_on_to_the_last_violation(report, tmp_path, number):
    damaged = wire(LOOKUP)[:-1] + bytes([wire(LOOKUP)[-1] ^ 1])
    page = report(
        "decode", saved(tmp_path / "c", BOOT + (host(damaged) + ask(LOOKUP, FOUND)) * number), status=1
    )
    places = page.eval_on_selector_all(
        "a.pin circle", "all => all.map(c => parseFloat(c.getAttribute('cx')))"
    )
    assert len(places) == number if number <= MAX_POINTS else len(places) <= MAX_POINTS + 1
    assert max(b - a for a, b in zip([0, *places], [*places, 100], strict=True)) < 1  # percent of the chart


def test_the_address_of_a_copy_out_of_bounds_or_after_a_free_is_marked(report, tmp_path):
    free = ask(Syscall(Code.DevFreeData, (CPU, Handle(BLOCK))))
    capture = saved(tmp_path / "c", BOOT + ALLOCATE + ask(upload(8, offset=60)) + free + ask(upload(8)))
    page = report("decode", capture, status=1)
    assert texts(page, "td a") == ["out-of-bounds", "use-after-free"]
    assert texts(page, "mark") == [BLOCK.to_bytes(8, "little").hex(" ")] * 2
