"""Logs as CI systems, terminals and people save them: dressed up, doubled, or only in part."""

import json
import re
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from testbench.cli.main import main
from testbench.emulator.boards.catalog import load_board
from testbench.fuzz.findings import load_finding
from testbench.protocols.minrpc.wire.packets import Call, Result
from testbench.trace.capture import read_capture
from testbench.trace.log import WireLog
from testbench.trace.playback import play
from tests.trace import traffic
from tests.trace.traffic import BOOT, FORGET, FOUND, LOOKUP, ask, device, host

DATA = Path(__file__).parents[1] / "data"
LOGS = DATA / "logs"
REAL = DATA / "micro" / "add.hexlog.txt"
TIMEOUT = "micro-rpc: read { 5.00s}  128 B -> [IoTimeoutError  5.00s]\n"


@pytest.fixture
def decode(capsys, tmp_path):
    def run(log):
        if isinstance(log, str):
            (tmp_path / "log").write_text(log, "utf-8", newline="")
            log = tmp_path / "log"
        status = main(["decode", str(log)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def hear(tmp_path):
    def run(lines):
        (tmp_path / "log").write_text("".join(lines), "utf-8")
        log = WireLog()
        if any(" B]:" in line for line in lines):
            play(read_capture(tmp_path / "log"), log)
        return log

    return run


def logged(chunks, piece=128):
    """As microTVM logs them, when it moves at most `piece` bytes at once."""
    text = ""
    for chunk in chunks:
        for at in range(0, len(chunk.data), piece):
            data = chunk.data[at : at + piece]
            verb = "write {10.00s}        <-" if chunk.direction == "h2d" else "read { 9.99s}  128 B ->"
            rows = [f"{data[i : i + 16].hex(' '):47}  ." for i in range(0, len(data), 16)]
            body = "".join(f"\n{16 * i:04x}  {row}" for i, row in enumerate(rows))
            text += f"micro-rpc: {verb} [{len(data):3} B]:{body if len(rows) > 1 else ' ' + rows[0]}\n"
    return text


def records(text):
    return re.findall(r".+\n(?:[0-9a-f]{4}  .+\n)*", text)


def repeated(text, times=2):
    return "".join(record * times for record in records(text))


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "name", ["jenkins", "actions", "quoted", "powershell", "colours", "dict-first", "tvm-0.7"]
)
def test_a_saved_log_reads_as_the_plain_one(decode, name):
    assert decode(LOGS / f"{name}.log") == decode(LOGS / "plain.log")


FORMS = {
    "a prefix that looks like a row": each_line(lambda line: f"26 Dec 12:00 +0000 12 0010 ab | {line}"),
    "a prefix with no space": each_line(lambda line: f"device{line}"),
    "line numbers": lambda text: "".join(f"{n:04}  {line}" for n, line in enumerate(text.splitlines(True))),
    "docker's JSON": each_line(lambda line: json.dumps({"log": line + "\n"}).replace("<", "\\u003c")),
    "a JSON logger": lambda text: "".join(json.dumps({"message": each}) + "\n" for each in records(text)),
    "XML": escape,
    "squeezed spaces": lambda text: re.sub(" +", " ", text),
    "a web page's spaces": lambda text: text.replace(" ", "\xa0"),
    "a terminal's codes": each_line(lambda line: f"\x1b]0;make\x07\x1b[?25l{line}\x1b(B\x1b[m\r\r"),
    "other output between": each_line(lambda line: f"{line}\nWaiting ...\ntest_add ... ok"),
    "JSON first": lambda text: '{"board": "nucleo", "dir": "build"}\n' + text,
}


@pytest.mark.parametrize("form", FORMS)
def test_whatever_stands_around_the_rows_is_ignored(decode, form):
    assert decode(FORMS[form](REAL.read_text())) == decode(REAL)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("path", [REAL, DATA / "captures" / "version-1.jsonl"], ids=["log", "capture"])
def test_utf_16(decode, tmp_path, path, encoding):
    (tmp_path / "saved").write_text("\ufeff" + path.read_text(), encoding, newline="\r\n")
    assert decode(tmp_path / "saved") == decode(path)


@pytest.mark.parametrize(
    ("load", "path"),
    [
        (load_finding, DATA / "findings" / "version-1.json"),
        (load_board, DATA.parent / "emulator/probe/stm32f2.toml"),
    ],
    ids=["finding", "board"],
)
def test_other_text_files_in_utf_16(tmp_path, load, path):
    saved = tmp_path / path.name
    saved.write_text(path.read_text(), "utf-8")
    plain = load(str(saved))
    saved.write_text(path.read_text(), "utf-16", newline="\r\n")
    assert load(str(saved)) == plain


@pytest.mark.parametrize(
    ("name", "note"), [("tail", "its request is not in this part"), ("gap", "line 5: a part of the log")]
)
def test_a_part_gets_a_note_and_the_rest_is_decoded(decode, name, note):
    status, out, _ = decode(LOGS / f"{name}.log")
    assert status == 0
    assert re.search(f"^# .*{note}", out, re.M)
    assert "> CallFunc 0x1()\n< Return module 0x2" in out


# A handle that is given out twice, and payloads in which an escaped `ff` and `fd` look like a frame's start.
AWKWARD = BOOT + ask(LOOKUP, FOUND) * 2 + FORGET + ask(Call(7, (b"\xff\xfd\2\0\0\0\0\0\0\0" * 3,)), Result())
SOUND = {
    "real": REAL.read_text(),
    "plain twice": repeated((LOGS / "plain.log").read_text()),
    "awkward": logged(AWKWARD),
    "awkward in pieces": logged(AWKWARD, 7),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND)
def test_no_part_of_a_sound_log_is_blamed(hear, name):
    lines = SOUND[name].splitlines(True)
    replies = len(hear(lines).replies)
    for at in range(len(lines)):
        head, tail = hear(lines[:at]), hear(lines[at:])
        assert head.violations + tail.violations == [], at
        assert len(head.replies) + len(tail.replies) >= replies - 1, at
        for size in (1, 4, 23) if len(lines) < 100 else [1 + at % 23]:
            assert hear([*lines[:at], "[...]\n", *lines[at + size :]]).violations == [], (at, size)


@pytest.mark.parametrize("sign", ["...", "> (…)", "<snip>", "--- 12 lines omitted ---", "[truncated]"])
def test_the_usual_signs_of_a_gap(hear, sign):
    log = hear([logged(BOOT + host(LOOKUP)), sign + "\n", logged(ask(Call(1), Result()))])
    assert log.violations == []
    assert "left out" in log.text()


@pytest.mark.slow
def test_a_missing_row_is_a_gap_with_no_sign(hear):
    lines = REAL.read_text().splitlines(True)
    rows = [at for at, line in enumerate(lines) if line.startswith("00")]
    assert [at for at in rows if hear(lines[:at] + lines[at + 1 :]).violations] == []


def folded(text, width):
    """As `fold -w` leaves it."""
    return "".join(
        line[at : at + width] + "\n" for line in text.splitlines() for at in range(0, len(line), width)
    )


@pytest.mark.parametrize("path", [LOGS / "jenkins.log", LOGS / "actions.log"], ids=lambda path: path.name)
def test_a_wrapped_log_is_read_whole_or_has_no_verdict(decode, path):
    whole, results = decode(path), {w: decode(folded(path.read_text(), w)) for w in range(60, 180, 4)}
    assert [w for w, result in results.items() if result != whole and result[0] != 2] == []
    assert results[176] == whole
    assert "at line 3, a transfer is not whole, as when lines are wrapped" in results[120][2]


def test_a_wrapped_text_column_of_three_dots_is_no_gap(decode):
    assert decode(folded(REAL.read_text(), 120)) == decode(REAL)


@pytest.mark.parametrize(
    ("path", "kept", "words"),
    [
        (REAL, "micro-rpc", "at line 27, a transfer is not whole"),
        (REAL, "^(?!0010)", "at line 28, a transfer is not whole"),
        (REAL, "read", "it lacks what the host sent"),
        (REAL, "^(?!.*write)", "it lacks what the host sent"),
        (REAL, "write", "it lacks what the device sent"),
        (LOGS / "jenkins.log", r"B\]: ", "nothing to judge"),
        (DATA / "micro" / "add.jsonl", "d2h", "it lacks what the host sent"),
    ],
    ids=range(7),
)
def test_a_filtered_log_neither_passes_nor_is_blamed(decode, path, kept, words):
    status, out, errors = decode("".join(filter(re.compile(kept).search, path.read_text().splitlines(True))))
    assert status == 2
    assert words in errors
    assert not re.search("^! ", out, re.M)


def test_the_tail_of_a_capture(decode):
    lines = (DATA / "micro" / "scalars.jsonl").read_text().splitlines(True)
    assert {decode("".join(lines[at:]))[0] for at in range(0, len(lines), 3)} <= {0, 2}


PROVEN = [
    case
    for case in traffic.FAULTY
    if case[0] not in ("leak", "too-large", "line-error") and all(c.data for c in case[2])
]


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize(("kind", "_", "chunks"), PROVEN, ids=[kind for kind, _, _ in PROVEN])
def test_a_fault_after_a_gap_is_still_reported(hear, kind, _, chunks, times):
    text = repeated(logged(BOOT + ask(LOOKUP, FOUND)), times) + "[...]\n"
    text += repeated(logged(BOOT + ask(Call(1), Result()) + chunks) + TIMEOUT, times)
    assert [violation.kind for violation in hear([text]).violations] == [kind]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("bad-crc", logged(device(traffic.wire(FOUND)[:-1] + b"\0"))),
        ("wrong-reply", logged(device(FOUND) + ask(LOOKUP, Result()))),
        ("unexpected-reply", logged(device(FOUND) + ask(LOOKUP, FOUND) + device(FOUND))),
        ("use-after-free", logged(traffic.ALLOCATE + traffic.FREE * 2)),
        ("unanswered", logged(host(LOOKUP)) + TIMEOUT),
        ("unanswered", logged(host(LOOKUP)) + TIMEOUT + "[...]\n"),
        ("unanswered", logged(host(LOOKUP)) + "micro-rpc: closing transport\n"),
    ],
    ids=range(7),
)
def test_a_fault_that_a_tail_proves_is_reported(hear, kind, text):
    assert [violation.kind for violation in hear([text]).violations] == [kind]


@pytest.mark.parametrize("times", [2, 3])
def test_the_copies_from_several_handlers_are_read_once(decode, times):
    status, out, _ = decode(repeated(REAL.read_text(), times))
    note, _, rest = out.partition("\n")
    assert (status, rest) == decode(REAL)[:2]
    assert f"{times} logging handlers" in note


def test_a_handler_that_is_added_between_two_sessions(hear):
    log = hear([REAL.read_text(), repeated(REAL.read_text())])
    assert (log.violations, len(log.replies)) == ([], 2 * len(hear([REAL.read_text()]).replies))


@pytest.mark.parametrize(
    "text",
    [
        '{"format": "testbench-capture", "version": 1}\n',
        logged(device(b"boot\n")),
        logged(BOOT[:2]) + TIMEOUT,
        logged(BOOT),
        logged(host(LOOKUP)),
    ],
    ids=["no traffic", "noise", "no handshake", "only a handshake", "one request"],
)
def test_nothing_to_judge_is_no_pass(decode, text):
    status, _, errors = decode(text)
    assert status == 2
    assert "nothing to judge" in errors


@pytest.mark.parametrize(
    ("text", "words"),
    [(logged(host(LOOKUP)), "Nothing to judge"), ((LOGS / "gap.log").read_text(), "of the log is left out")],
    ids=["no answer", "gap"],
)
def test_the_page_says_so_too(tmp_path, text, words):
    (tmp_path / "log").write_text(text)
    main(["decode", str(tmp_path / "log"), "--html", str(tmp_path / "page.html")])
    assert words in (tmp_path / "page.html").read_text("utf-8")
