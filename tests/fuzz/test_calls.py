"""Calls of the firmware's own functions: signatures, guard bytes, seeds and the summary."""

import random
import re
from pathlib import Path

import pytest

import testbench
from testbench import UsageError
from testbench.cli.main import main
from testbench.fuzz.replay import replay
from testbench.fuzz.seeds import load_seeds
from testbench.protocols.minrpc import PROTOCOL
from testbench.protocols.minrpc.fuzz.calls import ArgumentMaker, Tensor
from testbench.protocols.minrpc.fuzz.generate import MinRpcGenerator
from testbench.protocols.minrpc.fuzz.signature import parse_signature
from testbench.text import command_line
from tests.builds import built
from tests.described.protocols import APP, app
from tests.fuzz.kernels import PLANTED, SIGNATURES, USER, signatures
from tests.fuzz.searches import first_success, fuzz, has_finding, on

RECORDED = Path(__file__).parents[1] / "data" / "micro"


def kernels(*cflags):
    return built("mps2-an385", rx_buffer=2048, sources=(USER, PLANTED), cflags=cflags)


def test_most_calls_keep_to_their_signature_and_some_break_it():
    rng = random.Random(0)
    maker = ArgumentMaker(rng, MinRpcGenerator(rng))
    signature = parse_signature(" conv( int8[n, k], float32[2*k+1, 3] , int,str ) ")

    def keeps(arguments):
        match arguments:
            case [Tensor(x, (_, k), _), Tensor(w, shape, _), int(), str()]:
                return (str(x), str(w), shape) == ("int8", "float32", (2 * k + 1, 3))
        return False

    assert 800 < sum(keeps(maker.arguments(signature)) for _ in range(1000)) < 950


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("f(int", "give a name, or a signature"),
        ("", "give a name, or a signature"),
        ("f(long)", "'long' is not int, float"),
        ("f(int,)", "'' is not int, float"),
        ("f(int8[n/0])", "the extent 'n/0'"),
        ("f(tiny[n])", "tiny"),
        ("f(int8[4096,4096])", "at most 2,097,152 bytes"),
    ],
)
def test_a_wrong_signature_is_refused_before_anything_starts(text, complaint, tmp_path, capsys):
    assert main(["fuzz", "--call", text, "--out", str(tmp_path / "out")]) == 2
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "out" / "findings").exists()


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("transpose_s16", 2),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [("relu_s8", 1), ("fc_s8", 3), ("affine_s8", 5)]
        ),
    ],
)
def test_guard_bytes_name_the_function_and_the_argument_with_no_emulator(name, argument, tmp_path):
    calls = [SIGNATURES[name]]
    server = built("host", rx_buffer=2048, sources=(USER, PLANTED))
    with testbench.open_link(f"exec:{command_line([str(server)])}") as link:
        fuzzer = first_success(
            lambda seed: fuzz(on(link, may_call=calls), tmp_path, 500, seed, has_finding, may_call=calls)
        )
        [(cause, discovery)] = fuzzer.discoveries.items()
        assert cause == f"tensor overrun in {name}"
        assert f"of argument {argument}," in discovery.failure.happened
        assert replay(discovery.finding, link).culprit == cause


@pytest.mark.slow
def test_the_mended_kernels_accept_calls_and_give_no_finding(tmp_path):
    calls = signatures(PLANTED)
    with testbench.open_link(kernels("-DSOUND")) as link:
        runner = on(link, may_call=calls.values())

        def unaccepted_after(seed):
            assert fuzz(runner, tmp_path, 250, seed, may_call=list(calls.values())).discoveries == {}
            return [name for name in calls if not runner.sender.calls[name, True]]

        first_success(unaccepted_after, lambda names: not names)


@pytest.mark.slow
def test_a_function_that_accepts_no_call_is_no_pass(tmp_path, capsys):
    page = tmp_path / "page.html"
    flags = "--cases=80", "--seed=0", f"--out={tmp_path}", f"--html={page}"
    assert main(["fuzz", "sim://?rx_buffer=1024", "--call", "echo(int),add(int, int)", *flags]) == 2
    out, err = capsys.readouterr()
    assert re.search(r"calls accepted:\n +[1-9]\d* of \d+ +echo\n +0 of [1-9]\d* +add\n", out)
    assert "warning add accepted none of" in out
    assert out.endswith("0 findings; 1 function accepted no call\n")
    assert "no call of add was accepted" in err
    assert "No findings, and no pass" in page.read_text("utf-8")


def test_a_recorded_call_is_made_again_with_another_devices_handles(tmp_path):
    seeds = load_seeds([RECORDED], PROTOCOL, ["add"])
    assert seeds.uncalled == {"echo", "fail", "say"}
    assert seeds.signatures == [
        f"add({', '.join([each] * 3)})" for each in ("float32[2,3]", "float32[n2,n3]")
    ]
    runner = on(testbench.open_link(), may_call=["add"])
    verdicts = [runner.play(case) for case in seeds.cases]
    assert [
        (verdict.failure, verdict.unsent) for verdict in verdicts if verdict.failure or verdict.unsent
    ] == []
    assert runner.sender.calls["add", True] > 0


@pytest.mark.slow
def test_seeds_reach_what_a_name_alone_does_not(tmp_path):
    capture, elf = tmp_path / "test.jsonl", kernels()
    with testbench.connect(elf, record=capture) as device:
        device.system_lib()["affine_s8"](*(device.array([1, 2, 3], "int8") for _ in range(5)))
    calls = ["affine_s8"]
    with testbench.open_link(elf) as link:
        seeds = load_seeds([capture], PROTOCOL, calls)

        def search(seed):
            link.reset()
            return fuzz(
                on(link, may_call=calls), tmp_path, 600, seed, has_finding, may_call=calls, seeds=seeds
            )

        fuzzer = first_success(search)
    assert list(fuzzer.discoveries) == ["tensor overrun in affine_s8"]


def test_seeds_of_a_described_protocol_are_sent_and_kept(tmp_path):
    capture, protocol = tmp_path / "test.jsonl", app()
    with testbench.connect("sim://", protocol=APP, record=capture) as device:
        device.echo(seq=1, data=b"a rare name")
    seeds = load_seeds([capture], protocol, [])
    fuzzer = fuzz(on(testbench.open_link(protocol=APP)), tmp_path, len(seeds.cases), seeds=seeds)
    assert any(b"a rare name" in action.packet for case in fuzzer.corpus.cases for action in case)
    with pytest.raises(UsageError, match="is of the protocol app, and not of minrpc"):
        load_seeds([capture], PROTOCOL, [])


def test_seeds_that_hold_no_request_are_refused(tmp_path):
    with pytest.raises(UsageError, match="has no capture"):
        load_seeds([tmp_path], PROTOCOL, [])
    (tmp_path / "noise.jsonl").write_text('{"dir": "h2d", "hex": "4154"}\n')
    with pytest.raises(UsageError, match="holds no framed request"):
        load_seeds([tmp_path], PROTOCOL, [])
