"""Real traffic as samples of two wires, through sigrok's own UART decoder, and then through `decode`."""

import shutil
import subprocess

import pytest

from tests.trace.exports import BAUD, DATA, IN_A_REQUEST, marked, on_the_wire, one_way, overlapping, samples

pytestmark = pytest.mark.skipif(not shutil.which("sigrok-cli"), reason="needs sigrok-cli")

RECORDING = DATA / "micro" / "connect.jsonl"
SENT = on_the_wire(RECORDING)
RATE = 5 * BAUD
UART = f"-P uart:baudrate={BAUD}:parity=even"
ONE_DECODER, TWO_DECODERS = f"{UART}:tx=0:rx=1", f"{UART}:rx=0 {UART}:rx=1"
TRACE, NUMBERS = "--protocol-decoder-jsontrace", "--protocol-decoder-samplenum"
EXPORTS = {
    "a trace": [f"{ONE_DECODER} {TRACE}"],
    "a trace of two decoders": [f"{TWO_DECODERS} {TRACE}"],
    "sample numbers": [f"{TWO_DECODERS} {NUMBERS}"],
    "a file for each wire": [f"{UART}:rx=1 {NUMBERS}", f"{UART}:rx=0 {NUMBERS}"],
    "no options": [ONE_DECODER],
    "two decoders and no options": [TWO_DECODERS],
    "two dumps": [f"{ONE_DECODER} -B uart=rx", f"{ONE_DECODER} -B uart=tx"],
    "one dump": [f"{ONE_DECODER} -B uart=rxtx"],
}


@pytest.fixture
def exported(tmp_path):
    def run(sent, runs):
        (tmp_path / "samples").write_bytes(samples(sent, RATE))
        command = ["sigrok-cli", "-I", f"binary:numchannels=2:samplerate={RATE}", "-i", tmp_path / "samples"]
        return {
            name: subprocess.check_output([*command, *options.split()], timeout=120)
            for name, options in zip("ab", runs, strict=False)
        }

    return run


@pytest.mark.slow
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_reads_as_the_recording(decode_files, exported, export):
    decoded = decode_files(**exported(SENT, EXPORTS[export]))
    assert (decoded.status, decoded.messages) == (0, decode_files(RECORDING).messages)


def test_a_trace_has_the_times(decode_files, exported):
    events = decode_files(**exported(SENT, EXPORTS["a trace"])).frames
    first_data_bits = [one_way(SENT, event["dir"])[event["offset"]].time + 1 / BAUD for event in events]
    assert [event["time"] for event in events] == pytest.approx(first_data_bits, abs=2 / RATE)


@pytest.mark.slow
@pytest.mark.parametrize("error", ["parity", "framing"])
@pytest.mark.parametrize("export", ["a trace", "sample numbers", "two decoders and no options"])
def test_a_wrong_parity_or_stop_bit(decode_files, exported, export, error):
    decoded = decode_files(**exported(marked(SENT, IN_A_REQUEST, error), EXPORTS[export]))
    [text] = decoded.texts("violation")
    assert f'GetGlobalFunc("runtime.SystemLib"): the analyser marks 1 {error} error' in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (f"{ONE_DECODER} {TRACE}", 0, ""),
        (f"{ONE_DECODER} {NUMBERS}", 2, TRACE),
        (ONE_DECODER, 2, "capture each direction by itself"),
        (f"{ONE_DECODER}:format=ascii {TRACE}", 2, "format=hex"),
        (f"{ONE_DECODER}:format=dec {TRACE}", 2, "format=hex"),
        (f"{ONE_DECODER} {TRACE}".replace(str(BAUD), "57600"), 2, "check the baud rate"),
    ],
    ids=["trace", "numbers", "no options", "ascii", "decimal", "wrong rate"],
)
def test_an_export_that_loses_something_blames_nobody(decode_files, exported, options, status, words):
    decoded = decode_files(**exported(overlapping(), [options]))
    assert decoded.status == status
    assert words in decoded.errors
