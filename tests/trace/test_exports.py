"""`decode` on what logic analysers export, and on raw dumps. The right reading is that of the recording."""

import pytest

import testbench
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc.wire.packets import Call, Result
from testbench.trace.uart import files as uart_files
from tests.described.protocols import FRAMINGS, app, app_text
from tests.trace.exports import (
    DATA,
    IN_A_REQUEST,
    NAMES,
    RADIXES,
    logic_1_protocols,
    logic_2_table,
    marked,
    on_the_wire,
    one_analyser,
    one_way,
    overlapping,
    pulseview,
    raw,
)
from tests.trace.traffic import BOOT, FOUND, LOOKUP, ask, device, host, wire

MICRO = DATA / "micro"
RECORDING = MICRO / "connect.jsonl"
SENT = on_the_wire(RECORDING)


def apart(export):
    """A file for each wire, with names that do not tell them apart."""
    return lambda sent: {"a": export(one_way(sent, "d2h")), "b": export(one_way(sent, "h2d"))}


def together(export):
    return lambda sent: {"a": export(sent)}


WITH_TIMES = {
    "an analyser for each wire": apart(one_analyser),
    "an analyser on a shared wire": together(one_analyser),
    "Logic 1": together(logic_1_protocols),
    "Logic 2": together(logic_2_table),
    "Logic 2, a table for each wire": apart(logic_2_table),
    "Logic 2 with dates": together(lambda sent: logic_2_table(sent, began=1.7e9)),
}
WITH_ERRORS = WITH_TIMES | {
    "PulseView": together(pulseview),
    "an older PulseView": together(lambda sent: pulseview(sent, row="{}")),
}
FORMS = WITH_ERRORS | {"two dumps": apart(raw), "one dump": together(raw)}


@pytest.mark.parametrize("form", FORMS)
def test_real_traffic_reads_as_its_recording(decode_files, form):
    recording = MICRO / "errors.jsonl"
    decoded = decode_files(**FORMS[form](on_the_wire(recording)))
    assert (decoded.status, decoded.messages) == (0, decode_files(recording).messages)


@pytest.mark.parametrize("form", ["Logic 2", "an analyser on a shared wire", "two dumps", "one dump"])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_described_protocol_in_each_framing(decode_files, tmp_path, framing, form):
    (tmp_path / "app.toml").write_text(app_text(framing))
    protocol = app(framing)
    link = SimulatorLink(protocol.simulator())
    link.traits = testbench.Traits("sim", protocol=protocol)
    with testbench.connect(link, record="c.jsonl") as mcu:
        mcu.echo(seq=7, data=b"hello")
        with pytest.raises(testbench.RemoteError):
            mcu.set_speed(motor=9, rpm=900)
        mcu.set_speed(motor=1, rpm=900)
    decoded = decode_files("--protocol", "app.toml", **FORMS[form](on_the_wire(tmp_path / "c.jsonl")))
    assert (decoded.status, decoded.messages) == (0, decode_files("c.jsonl").messages)
    assert len(decoded.texts("reply")) == 4


@pytest.mark.parametrize("form", ["Logic 2", "PulseView", "two dumps", "one dump"])
@pytest.mark.parametrize(
    ("name", "protocol"), [("zephyr43-echo-multiline", "smp"), ("zephyrmain-raw-echo", "smp-raw")]
)
def test_zephyrs_smp(decode_files, name, protocol, form):
    recording = DATA / "smp" / f"{name}.jsonl"
    decoded = decode_files("--protocol", protocol, **FORMS[form](on_the_wire(recording)))
    assert (decoded.status, decoded.messages) == (0, decode_files(recording, "--protocol", protocol).messages)


@pytest.mark.parametrize("form", ["Logic 2", "two dumps", "one dump"])
def test_a_crash_report_is_proof_in_any_form(decode_files, form):
    sent = on_the_wire(DATA / "smp" / "zephyr43-deep-cbor-fault.jsonl")
    assert "1 crash" in decode_files("--protocol", "smp", **FORMS[form](sent)).errors


@pytest.mark.parametrize("radix", RADIXES)
@pytest.mark.parametrize("export", [one_analyser, logic_1_protocols])
def test_each_byte_in_each_radix(tmp_path, export, radix):
    sent = on_the_wire(host(bytes(range(256))))
    (tmp_path / "a").write_text(export(sent, radix))
    [signal] = uart_files.export_reader(tmp_path / "a")(tmp_path / "a")
    assert signal.data == bytes(range(256))


@pytest.mark.parametrize("form", WITH_TIMES)
def test_a_frame_has_the_time_of_its_first_byte(decode_files, form):
    events = decode_files(**WITH_TIMES[form](SENT)).frames
    origin = SENT[0].time if "dates" in form else 0
    expected = [one_way(SENT, event["dir"])[event["offset"]].time - origin for event in events]
    assert [event["time"] for event in events] == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("error", ["parity", "framing"])
@pytest.mark.parametrize("form", WITH_ERRORS)
def test_a_marked_byte_in_a_frame_is_a_violation_with_its_line(decode_files, tmp_path, form, error):
    decoded = decode_files(**WITH_ERRORS[form](marked(SENT, IN_A_REQUEST, error)))
    [text] = decoded.texts("violation")
    assert decoded.status == 1
    assert f'GetGlobalFunc("runtime.SystemLib"): the analyser marks 1 {error} error' in text
    *_, number, _, name = text.split()
    sound = WITH_ERRORS[form](SENT)[name].splitlines()
    lines = (tmp_path / name).read_text().splitlines()
    assert int(number) == next(at + 1 for at, line in enumerate(lines) if line != sound[at])


def test_a_marked_byte_between_frames_is_a_note(decode_files):
    sent = marked(on_the_wire(device(b"\0") + BOOT + ask(LOOKUP, FOUND)), 0, "framing")
    decoded = decode_files(a=logic_2_table(sent))
    assert decoded.status == 0
    assert "1 framing error in these bytes, in line 2 of a" in decoded.texts("note")[-1]


@pytest.mark.parametrize("form", [*WITH_ERRORS, "two dumps"])
def test_a_real_fault_is_found(decode_files, form):
    decoded = decode_files(**FORMS[form](on_the_wire(MICRO / "bad-crc.jsonl")))
    assert decoded.status == 1
    assert "has a wrong CRC" in decoded.texts("violation")[0]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["Logic 2", "an analyser on a shared wire", "two dumps", "one dump"])
def test_no_part_of_sound_traffic_is_blamed(decode_files, form):
    for at in range(1, len(SENT), 19):
        for part in SENT[:at], SENT[at:]:
            assert decode_files(**FORMS[form](part)).status != 1, (at, part[0] is SENT[0])


@pytest.mark.parametrize("form", ["Logic 2", "two dumps"])
def test_a_last_reply_is_missing_only_if_the_capture_is_complete(decode_files, form):
    files = FORMS[form](on_the_wire(BOOT + ask(LOOKUP, FOUND) + host(Call(7))))
    unsure, sure = decode_files(**files), decode_files("--complete", **files)
    assert (unsure.status, sure.status) == (2, 1)
    assert "add --complete" in unsure.errors
    assert "1 unanswered" in sure.errors


def test_two_dumps_that_do_not_pair_up_blame_nobody(decode_files):
    decoded = decode_files(
        **FORMS["two dumps"](on_the_wire(BOOT + ask(LOOKUP, FOUND) + ask(LOOKUP, Result())))
    )
    assert decoded.status == 2
    assert "Capture both directions with times" in decoded.errors


@pytest.mark.parametrize("form", ["an analyser for each wire", "Logic 2", "PulseView", "two dumps"])
def test_both_ends_may_send_at_once(decode_files, form):
    decoded = decode_files(**FORMS[form](overlapping()))
    assert (decoded.status, len(decoded.texts("reply"))) == (0, 2)
    assert "temperature 21 C" in decoded.texts("noise")[-1]


def test_one_dump_proves_a_fault_only_if_the_ends_are_known_to_take_turns(decode_files):
    unsure = decode_files(a=raw(overlapping()))
    assert (unsure.status, unsure.texts("violation")) == (2, [])
    assert "name it with --from-both" in unsure.errors
    assert decode_files("a", "--from-both", "a").status == 1


@pytest.mark.parametrize("export", [one_analyser, raw])
@pytest.mark.parametrize(("direction", "lacking"), [("h2d", "device"), ("d2h", "host")])
def test_one_direction_is_shown_and_its_frames_are_checked(decode_files, export, direction, lacking):
    sent = one_way(SENT, direction)
    decoded = decode_files(a=export(sent))
    whole = [each for each in decode_files(RECORDING).messages if each[0] == direction]
    assert (decoded.status, [each[0] for each in decoded.messages]) == (2, [direction] * len(whole))
    assert f"it lacks what the {lacking} sent" in decoded.errors
    sent[-5] = sent[-5]._replace(value=sent[-5].value ^ 1)
    assert "1 bad-crc" in decode_files(a=export(sent)).errors


def test_where_either_end_can_send_each_message_a_flag_settles_it(decode_files, tmp_path):
    echo = 'version = 1\nframing = "cobs"\nchecksum = "crc-16/xmodem"\nmax_payload = 64\n'
    (tmp_path / "echo.toml").write_text(echo + '[requests.ping]\nsend = "01"\nreply = "01"\n')
    frame = b"\0" + app("cobs", checksum='"crc-16/xmodem"', byte_order=None).framing.encode(b"\1")
    files = {"a": logic_2_table(on_the_wire(host(frame) + device(frame)))}
    unclear = decode_files("--protocol", "echo.toml", **files)
    assert (unclear.status, unclear.events) == (2, [])
    assert "'Async Serial [1]': 6 bytes, 1 message that either end can send" in unclear.errors
    assert "--from-host 'Async Serial'" in unclear.errors
    for flag, name in ("--from-host", NAMES["h2d"]), ("--from-device", NAMES["d2h"]):
        settled = decode_files("--protocol", "echo.toml", flag, name, **files)
        assert (settled.status, [each[0] for each in settled.messages]) == (0, ["h2d", "d2h"])


@pytest.mark.parametrize("said", [b"", b"booting\r\n"])
def test_a_wire_with_no_message_is_blamed_only_once_it_is_named(decode_files, said):
    files = FORMS["an analyser for each wire"](on_the_wire(device(said) + host(LOOKUP)))
    unclear = decode_files("--complete", **files)
    assert (unclear.status, unclear.errors.splitlines()[-1]) == (2, "Name it, as in --from-device a")
    assert "1 unanswered" in decode_files("--complete", "--from-device", "a", **files).errors


def test_other_analysers_in_a_table_are_left_out(decode_files):
    others = '"I2C","start",5,1e-07,,\n"I2C","data",5.1,1e-05,0x55,\n"Console","data",5.2,1e-05,0x41,\n'
    decoded = decode_files(a=logic_2_table(SENT) + others)
    assert (decoded.status, decoded.messages) == (0, decode_files(RECORDING).messages)
    assert decoded.texts("note")[0].endswith("I2C is not read; Console is not read")


TABLE = logic_2_table(SENT)
HEADER, *ROWS = TABLE.splitlines(True)
SAVED = {
    "Windows": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "UTF-16": TABLE.encode("utf-16"),
    "copied from the table": TABLE.replace('"', "").replace(",", "\t"),
    "a German spreadsheet": TABLE.replace(",", ";").replace(".", ","),
    "a title and blank rows": "Motor board\n\n" + TABLE.replace("\n", "\n,,,,,\n"),
    "upper case": HEADER.upper() + "".join(ROWS).replace("0x", "0X"),
    "retyped titles": TABLE.replace("start_time", "Start Time"),
    "a web page's space": TABLE.replace("Async ", "Async\xa0", 1),
    "pasted in Markdown": f"```csv\n{TABLE}```\n",
    "a column of remarks": TABLE.replace("\n", ",remark\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_an_export_as_people_save_it(decode_files, form):
    assert decode_files(a=SAVED[form]) == decode_files(a=TABLE)


@pytest.mark.parametrize(
    ("files", "args", "words"),
    [
        ({"a": TABLE.replace("0xFD", "0x1FD", 1)}, [], 'line 4: "0x1FD" has more than the 8 bits'),
        ({"a": TABLE.replace("0xFD", "FD?", 1)}, [], 'line 4: "FD?" is not a byte'),
        ({"a": TABLE.replace("0xFD", '"\n"', 1)}, [], "line 4: the row is cut, or its value is a line break"),
        ({"a": TABLE.replace("0.001,", "soon,", 1)}, [], 'line 2: "soon" is neither a number of seconds'),
        ({"a": TABLE + ROWS[0]}, [], "Were rows rounded, sorted or joined?"),
        ({"a": HEADER}, [], "holds no byte"),
        ({"a": ""}, [], "holds no byte"),
        ({"a": TABLE.replace(',"data","error"', "")}, [], "line 1: there is no value column"),
        ({"a": one_analyser(on_the_wire(host(b"\1\2")), "decimal")}, [], "may be numbers or characters"),
        ({"a": pulseview(SENT, spell="[{:02X}]".format)}, [], "give the UART decoder format=hex"),
        ({"a": "Time [s],Channel 0\n0.0,1\n0.1,0\n"}, [], "which a file of samples must go through"),
        ({"a": one_analyser(marked(on_the_wire(host(b"\0\x80")), 1, "framing"))}, [], "check the baud rate"),
        ({"a": wire(FOUND), "b": wire(FOUND)}, [], "cannot tell who sent what"),
        ({"a": TABLE}, ["--from-host", "TX"], "There are: 'Async Serial', 'Async Serial [1]'"),
        ({"a": raw(SENT)}, ["--from-host", "a", "--from-device", "a"], "give --from-both alone"),
        ({}, [RECORDING, "--complete"], "records its own directions and its end"),
        ({"a": TABLE}, ["missing"], "cannot read missing"),
    ],
    ids=range(17),
)
def test_a_refusal_names_its_cause(decode_files, files, args, words):
    decoded = decode_files(*args, **files)
    assert (decoded.status, decoded.events) == (2, [])
    assert words in decoded.errors


@pytest.mark.parametrize(
    ("limit", "content"), [("LARGEST_EXPORT", TABLE), ("LARGEST_DUMP", raw(SENT))], ids="ab"
)
def test_a_file_over_the_limit_is_refused(decode_files, monkeypatch, limit, content):
    monkeypatch.setattr(uart_files, limit, len(content) - 1)
    assert "is over the limit" in decode_files(a=content).errors


def test_the_page_of_an_export_has_its_verdict(decode_files, tmp_path):
    decode_files("--html", "page.html", a=logic_2_table(SENT[:-30]))
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(words in page for words in ["No verdict", "add --complete", "runtime.SystemLib"])


def test_an_analysers_name_stays_text(decode_files):
    decoded = decode_files(a=TABLE.replace("Serial [1]", "\x1b[2J"))
    assert decoded.status == 0
    assert decoded.texts("note")[0].isprintable()
