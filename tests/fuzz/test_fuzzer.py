import json
import random
from pathlib import Path

import pytest

import testbench
from testbench import Simulator, UsageError
from testbench.checks.failure import Symptom
from testbench.fuzz.case import Action
from testbench.fuzz.case_runner import DeviceLost
from testbench.fuzz.findings import Finding, load_finding
from testbench.fuzz.grammar import Seeds
from testbench.fuzz.mutate import Mutator
from testbench.fuzz.replay import replay
from testbench.fuzz.shrink import shrink
from testbench.links.transports.simulated import SimulatorLink
from testbench.protocols.minrpc import PROTOCOL
from testbench.protocols.minrpc.checks.requests import allocation, download, lookup, upload
from testbench.protocols.minrpc.fuzz.compare import Pair
from testbench.protocols.minrpc.fuzz.generate import MinRpcGenerator
from testbench.protocols.minrpc.fuzz.placeholders import inside, number
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.packets import Code, Raised, Shutdown, Syscall
from testbench.protocols.minrpc.wire.values import CPU, NULL
from testbench.wire.damage import Damage, DamageKind
from testbench.wire.frames import Drop
from tests.builds import built
from tests.checks import broken
from tests.checks.boards import as_board
from tests.checks.broken import Broken, dropped, when
from tests.fuzz.searches import action, first_success, fuzz, on

SAMPLE = Path(__file__).parents[1] / "data" / "findings" / "version-1.json"


@pytest.mark.slow
def test_the_simulator_is_sound(tmp_path):
    calls = ["add", "echo", "fail", "say"]
    runner = on(testbench.open_link("sim://?rx_buffer=1024&heap=1m"), may_call=calls)
    fuzzer = fuzz(runner, tmp_path, 3000, strict=True, may_call=calls)
    assert (fuzzer.discoveries, fuzzer.unrepeated, fuzzer.warnings) == ({}, 0, {})


@pytest.mark.slow
def test_the_stub_is_sound_and_agrees_with_the_simulator(tmp_path):
    calls = ["echo", "fail"]
    with testbench.open_link(built("mps2-an385", rx_buffer=512)) as link:
        pair = Pair(on(link, may_call=calls), on(testbench.open_link(), may_call=calls))
        fuzzer = fuzz(pair, tmp_path, 500, strict=True, may_call=calls)
    assert (fuzzer.discoveries, fuzzer.unrepeated) == ({}, 0)


@pytest.mark.parametrize("sizes", [(256, 0), (0, 256)])
def test_an_address_past_its_block_is_no_difference_wherever_each_heap_puts_the_next(sizes):
    blocks = [Action(CLASSIC.encode(allocation(size, 64 if size else 8)), "<block0>") for size in sizes]
    with testbench.open_link(built("mps2-an385", rx_buffer=512)) as link:
        runners = on(link), on(testbench.open_link())
        for pair in Pair(*runners), Pair(*reversed(runners)):
            for steps in range(6):
                stray = Action(CLASSIC.encode(upload(number(inside("<block0>", 64 * steps)), b"")))
                assert pair.play((*blocks, stray)).failure is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        ("dangling-stream", "spin in sync_stream"),
        ("stale-buffer", "fault after bad-crc"),
        ("stack-overrun", "crash in minrpc_give_global"),
        ("use-after-free", "fault after DevFreeData, allocation"),
        ("off-by-one", "fault after a full buffer"),
    ],
)
def test_one_bug_is_one_small_finding_that_replays_until_it_is_fixed(tmp_path, bug, cause):
    with testbench.open_link(built("mps2-an385", bug=bug, rx_buffer=512)) as link:

        def search(seed):
            link.reset()
            return fuzz(on(link), tmp_path, 400, seed)

        assert list(first_success(search).discoveries) == [cause]
        [path] = (tmp_path / "findings").iterdir()
        finding = load_finding(path)
        assert len(replay(finding, link).steps) <= 5
    assert path.stat().st_size < 4000
    for sound in built("mps2-an385"), "sim://":
        with testbench.open_link(sound) as link:
            assert replay(finding, link) is None


def test_a_bug_of_three_requests_is_cut_out_of_a_longer_case_and_named(tmp_path):
    codes = Code.DevSetStream, Code.DevFreeStream, Code.DevStreamSync
    needed = [action(Syscall(code, (CPU, NULL))) for code in codes]
    case = tuple(each for step in needed for each in (action(lookup("no.such")), step))
    with testbench.open_link(built("mps2-an385", bug="dangling-stream", rx_buffer=512)) as link:
        [(cause, discovery)] = fuzz(on(link), tmp_path, 1, seeds=Seeds([case])).discoveries.items()
    assert (cause, len(discovery.finding.case)) == ("spin in sync_stream", 3)


@pytest.mark.slow
def test_a_shallow_bug_does_not_hide_a_deep_one(tmp_path):
    class TwoBugs(Broken):
        def _handle(self, event):
            (broken.hang if dropped(Drop.BAD_CRC)(self, event) else super()._handle)(event)

    fuzzer = first_success(
        lambda seed: fuzz(on(SimulatorLink(TwoBugs(*broken.FAULTS["copy-offset"]))), tmp_path, 500, seed),
        lambda fuzzer: len(fuzzer.discoveries) > 1,
    )
    assert sorted(fuzzer.discoveries) == ["fault after CopyToRemote", "fault after bad-crc"]


@pytest.mark.slow
def test_a_bug_that_takes_several_cases_is_found_without_snapshots(tmp_path):
    def third_stream_hangs(mcu, request, sound):
        mcu.notes.append(request)
        return broken.hang() if len(mcu.notes) == 3 else sound(request)

    def search(seed):
        device = Broken(*when("request", broken.is_a(Code.DevCreateStream), third_stream_hangs))
        return fuzz(on(SimulatorLink(device)), tmp_path, 1500, seed)

    [discovery] = first_success(search).discoveries.values()
    says = map(PROTOCOL.grammar().says, discovery.finding.case)
    assert [text.partition("(")[0] for text in says] == ["DevCreateStream"] * 3


@pytest.mark.slow
def test_a_board_gets_nothing_wild_no_shutdown_and_no_call_of_its_own_functions(tmp_path):
    exchanges, called = [], []
    functions = {name: lambda *args: called.append(args) for name in ("add", "echo", "fail", "say")}
    simulator = Simulator(512, functions=functions, observer=lambda *exchange: exchanges.append(exchange))
    fuzz(on(as_board(simulator)), tmp_path, 3000)
    refusals = {reply.text for _, reply in exchanges if isinstance(reply, Raised)}
    assert len(refusals) > 50
    assert not [text for text in refusals if "live block" in text or "not a function" in text]
    assert Shutdown() not in [request for request, _ in exchanges]
    assert (called, simulator.heap.blocks, simulator.counters.resets) == ([], {}, 0)


def test_a_board_that_does_not_come_back_still_leaves_its_finding(tmp_path):
    with pytest.raises(DeviceLost):
        first_success(
            lambda seed: fuzz(on(as_board(Broken(*broken.FAULTS["invalid-escape"]))), tmp_path, 2000, seed)
        )
    [finding] = map(load_finding, (tmp_path / "findings").iterdir())
    assert not finding.confirmed
    assert replay(finding, broken.link_to("invalid-escape")).symptom is Symptom.NEEDS_RESET


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_a_strict_breach_is_a_warning_unless_strict(tmp_path, strict):
    fuzzer = first_success(
        lambda seed: fuzz(on(broken.link_to("copy-past-block")), tmp_path, 1500, seed, strict=strict),
        lambda fuzzer: fuzzer.discoveries or fuzzer.warnings,
    )
    assert (bool(fuzzer.discoveries), bool(fuzzer.warnings)) == (strict, not strict)


def test_a_wild_finding_is_not_replayed_on_a_board_without_unsafe():
    finding = Finding((Action(CLASSIC.encode(download(0xDEAD0000, 4))),), "wild", clause=6)
    with pytest.raises(UsageError, match="--unsafe"):
        replay(finding, as_board(Simulator()))
    assert replay(finding, as_board(Broken(*broken.FAULTS["unmapped-address"])), unsafe=True)


def wrong_result(*args):
    return 2 if len(args) == 2 else 1


def wrong_memory(*args):
    for tensor in args:
        if getattr(tensor, "dtype", None) == "float32":
            tensor.fill(9)
    return 1


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [wrong_result, wrong_memory])
def test_against_finds_a_function_that_differs(tmp_path, wrong):
    def links():
        return [SimulatorLink(Simulator(512, functions={"f": f})) for f in (wrong, lambda *args: 1)]

    def search(seed):
        pair = Pair(*(on(link, may_call=["f"]) for link in links()))
        return fuzz(pair, tmp_path, 400, seed, may_call=["f"])

    [discovery] = first_success(search).discoveries.values()
    assert discovery.finding.cause == "differs after call of f"
    ours, theirs = links()
    assert replay(discovery.finding, ours, against=theirs).symptom is Symptom.DIFFERS
    with pytest.raises(UsageError, match="--against"):
        replay(discovery.finding, ours)


def test_an_exception_is_not_taken_for_that_of_a_frame_too_large_before_it():
    noise = Damage(DamageKind.INSERT, data=b"\xff\xfd\0\0\0\x40")
    refused = Action(CLASSIC.encode(allocation(2**62)), damages=(noise,))
    assert on(testbench.open_link()).play((refused,)).failure is None


@pytest.mark.slow
def test_any_case_survives_its_file(tmp_path):
    rng = random.Random(0)
    generator = MinRpcGenerator(rng, ["add"])
    mutator = Mutator(rng, generator, PROTOCOL.grammar().damage_kinds)
    for index in range(300):
        case = mutator.mutated(mutator.mutated(generator.case() if index % 9 else generator.large_case()))
        assert load_finding(Finding(case).write(tmp_path)).case == case


@pytest.mark.parametrize("save", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")])
def test_a_version_1_finding_still_replays(tmp_path, save):
    (tmp_path / "saved.json").write_bytes(save(SAMPLE.read_bytes()))
    finding = load_finding(tmp_path / "saved.json")
    assert replay(finding, broken.link_to("copy-offset")).symptom is Symptom.WRONG_REPLY
    assert replay(finding, testbench.open_link()) is None


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"version": 3}, "of version 3"),
        ({"format": "other"}, '"format"'),
        ({"actions": []}, "from 1 to"),
        ({"actions": [{"packet": "zz"}]}, "hexadecimal"),
        ({"actions": [{"pakcet": "00"}]}, "unknown key 'pakcet'"),
        ({"actions": [{"packet": "", "stretch": 2**40}]}, "at most"),
        ({"actions": [{"packet": "", "damages": [{"harm": "cut", "at": "x"}]}]}, "whole number"),
        ({"actions": [7]}, "not a finding"),
    ],
)
def test_a_damaged_finding_is_a_clear_error(tmp_path, change, text):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(UsageError, match=text):
        load_finding(tmp_path / "bad.json")


def test_a_full_buffer_shrinks_to_a_long_request_where_that_is_enough():
    full = Action(CLASSIC.encode(lookup("no.such")), stretch=0)
    with testbench.open_link(built("mps2-an385", bug="stack-overrun", rx_buffer=512)) as link:
        runner = on(link)
        [short] = shrink(
            runner.grammar, (full,), lambda case: runner.play(case).failure is not None, lambda: True
        )
    assert short.stretch is None
    assert 48 < len(CLASSIC.decode(short.packet).args[0]) < 64


@pytest.mark.parametrize("stretch", [-1, 0])
def test_a_wild_copy_is_of_the_strict_clause_whatever_its_size(stretch):
    lax = Broken(*broken.FAULTS["use-after-free"])
    wild = Action(CLASSIC.encode(upload(0x1234, b"")), stretch=stretch)
    assert on(SimulatorLink(lax)).play((wild,)).failure.clause == 6


def test_a_finding_does_not_pass_on_firmware_that_lacks_its_function():
    finding = Finding((Action(CLASSIC.encode(lookup("peek"))),), may_call=("unused", "peek"))
    with testbench.open_link() as link, pytest.raises(UsageError, match="no function 'peek'"):
        replay(finding, link)
