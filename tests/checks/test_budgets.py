"""The deepest stack and the longest time of each request, and budgets for both."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

import testbench
from testbench.checks.budgets import Budgets
from testbench.checks.runner import CheckRunner, Settings
from testbench.errors import UsageError
from testbench.firmware.toolchain import STUBS
from testbench.targets.target import parse_target
from testbench.wire.loader import load_protocol
from tests.emulator import firmwares, usb_firmwares
from tests.emulator.firmwares import CORES, PARSER, parser

PARSE, SORT, RESERVE = b"\x02", b"\x03", b"\x04"


@contextmanager
def rig_for(firmware, protocol=PARSER, **options):
    with parse_target(str(firmware), protocol=str(protocol), **options).open() as link:
        rig = load_protocol(protocol).rig(link, 2.0, False)
        rig.begin()
        yield rig


def record(rig, body, request, stack="main"):
    rig.send(body)
    return rig.observed.usage.records[request, stack]


def functions(record):
    return [place.function for place in record.chain if not place.inlined]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
@pytest.mark.parametrize("flags", ["-mcpu=cortex-m0 -Os", "-mcpu=cortex-m3 -O0", "-mcpu=cortex-m4 -O2"])
def test_the_depth_is_the_sum_of_the_frames_that_gcc_reports(tmp_path, flags):
    layout = STUBS / "ports/mps2-an385/memory.ld", STUBS / "ports/sections.ld"
    (tmp_path / "all.ld").write_bytes(b"".join(part.read_bytes() for part in layout))
    command = ["arm-none-eabi-gcc", "-mthumb", *flags.split(), "-g", "-fstack-usage", "-ffreestanding"]
    command += ["-fno-optimize-sibling-calls", "-fno-partial-inlining", "-nostdlib", "-Tall.ld", "-oout.elf"]
    command += [f"-I{STUBS / folder}" for folder in ("include", "src", "ports")]
    sources = [firmwares.FOLDER / name for name in ("parser.c", "ring.c")]
    subprocess.run([*command, *sources, "-lgcc"], check=True, cwd=tmp_path)
    rows = [line.split("\t") for path in tmp_path.glob("*.su") for line in path.read_text().splitlines()]
    frames = {where.rpartition(":")[2]: int(size) for where, size, _ in rows}

    with rig_for(tmp_path / "out.elf") as rig:
        deepest = record(rig, PARSE + b"[" * 20, "parse")
    callers = [name for name in functions(deepest) if name != "parse_list"]
    assert callers[0] == "serve"
    assert deepest.amount == 21 * frames["parse_list"] + sum(frames[name] for name in callers)


@pytest.mark.parametrize("cpu", CORES)
def test_each_level_of_a_recursion_adds_one_frame_and_the_chain_reaches_its_callers(cpu):
    with rig_for(parser(cpu)) as rig:
        depths = [record(rig, PARSE + b"[" * levels, "parse").amount for levels in (10, 11, 60)]
        deepest = record(rig, PARSE + b"[", "parse")
    frame = depths[1] - depths[0]
    assert frame >= 36
    assert deepest.amount == depths[2] == depths[0] + 50 * frame
    assert functions(deepest)[:4] == ["parse_list", "parse_list", "serve", "minrpc_receive"]
    assert b"[" * 60 in deepest.step.sent


@pytest.mark.parametrize("cpu", CORES)
def test_an_array_of_variable_length_counts_for_its_own_stack(cpu):
    with rig_for(parser(cpu)) as rig:
        small, large = (record(rig, RESERVE + bytes([words]), "reserve") for words in (2, 40))
        assert {stack for _, stack in rig.observed.usage.records} == {"", "main"}
    assert large.amount - small.amount == 16 * 38
    assert functions(large)[0] == "reserve"


@pytest.mark.parametrize("cpu", ["m3", "rv32"])
def test_time_grows_with_the_work_and_its_chain_shows_where_it_went(cpu):
    with rig_for(parser(cpu)) as rig:
        in_order = record(rig, SORT + bytes(range(1, 61)), "sort", "")
        before = rig.link.emulator.instruments.instructions
        rig.send(SORT + bytes(range(1, 61)))
        between = rig.link.emulator.instruments.instructions
        reversed_order = record(rig, SORT + bytes(range(60, 0, -1)), "sort", "")
        more = rig.link.emulator.instruments.instructions - 2 * between + before
        hertz = rig.link.emulator.machine.status.hertz
    assert reversed_order.amount - in_order.amount == pytest.approx(more / hertz, rel=0.02)
    assert functions(reversed_order)[0] == "sort"


def test_time_counts_waits_and_not_the_wire():
    with rig_for(firmwares.appliance("f4"), firmwares.APPLIANCE, board="stm32f4") as rig:
        settle = record(rig, b"\x05\x03", "settle", "")
        echo = record(rig, b"\x02" + bytes(range(1, 61)), "echo", "")
    assert settle.amount == pytest.approx(0.3, abs=0.002)
    assert "settle" in functions(settle)
    assert echo.amount < 0.001  # its reply takes 5 ms on the wire


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CORES)
def test_each_task_has_its_own_stack_which_ends_where_its_paint_does(cpu):
    with parse_target(str(firmwares.scheduler(cpu))).open() as link:
        emulator, rig = testbench.Emulator(link), load_protocol().rig(link, 2.0, False)
        rig.begin()
        stack = emulator.read("server_stack")
        unused = len(stack) - len(stack.lstrip(b"\0")) - 256
        runner = CheckRunner(link)
        runner.connect()
        emulator.write("server_stack", b"\xa5" * unused)
        check = next(each for each in load_protocol().checks() if each.name == "at-limit")
        runner.run(check)
        painted = len(emulator.read("server_stack").lstrip(b"\xa5").lstrip(b"\0"))
    records = runner.observed.usage.records
    deepest = max(each.amount for each in records.values() if each.stack == "server_stack")
    assert painted <= deepest <= painted + 64  # the end of a frame need not be written
    assert len({stack for _, stack in records if "worker_stacks" in stack}) == 2
    assert all(each.amount < 1024 for each in records.values())


def test_check_reports_each_request_with_its_input_and_chain(cli, tmp_path):
    files = ["--json", tmp_path / "out.json", "--html", tmp_path / "out.html"]
    done = cli("check", parser("m3"), "--protocol", PARSER, "--only", "field-edges", *files)
    usage = json.loads((tmp_path / "out.json").read_text())["usage"]
    [stack] = usage["requests"]["reserve"]["stacks"]
    assert done.returncode == 0
    assert (stack["stack"], stack["said"], stack["over_budget"]) == ("main", ["reserve(words=40)"], False)
    assert stack["chain"][0]["function"] == "reserve"
    assert usage["requests"]["sort"]["time"]["seconds"] > 0
    for text in done.stdout, (tmp_path / "out.html").read_text(encoding="utf-8"):
        assert f"{stack['bytes']} bytes of main" in text
        assert "counts instructions and waits" in text


def test_a_budget_fails_a_check_from_one_byte_over_and_the_repeat_has_it(cli, tmp_path):
    command = "check", parser("m3"), "--protocol", PARSER, "--only", "field-edges"
    cli(*command, "--json", tmp_path / "out.json")
    used = json.loads((tmp_path / "out.json").read_text())["usage"]["requests"]["reserve"]["stacks"][0]
    assert cli(*command, "--max-stack", used["bytes"], "--max-time", "1s").returncode == 0
    over = cli(*command, "--max-stack", used["bytes"] - 1)
    assert over.returncode == 1
    assert f"over budget: it used {used['bytes']} bytes of the stack main" in over.stdout
    assert "in reserve at" in over.stdout
    assert f"--max-stack={used['bytes'] - 1}" in over.stdout
    late = cli(*command, "--max-time", "0.01ms")
    assert late.returncode == 1
    assert "a reply within 0.010 ms" in late.stdout


@pytest.mark.parametrize("command", ["check", "fuzz"])
@pytest.mark.parametrize("budget", ["--max-stack=1k", "--max-time=400ms"])
def test_a_budget_that_cannot_be_measured_is_an_error(cli, tmp_path, command, budget):
    done = cli(command, "sim://", budget, cwd=tmp_path)
    assert done.returncode == 2
    assert "needs firmware in the built-in emulator" in done.stderr


def test_the_runner_itself_refuses_such_a_budget():
    with parse_target("sim://").open() as link, pytest.raises(UsageError, match="built-in emulator"):
        CheckRunner(link, Settings(budgets=Budgets(max_stack=1024)))


def test_a_test_holds_its_own_calls_to_a_budget():
    with testbench.connect(parser("m3"), protocol=PARSER) as device:
        emulator = testbench.Emulator(device)
        with emulator.budget(max_stack=400, max_time=0.0001):
            device.parse(text=b"[[")
        with pytest.raises(AssertionError, match=r"stack main.*\n  in parse_list"), emulator.budget(400):
            device.parse(text=b"[" * 20)
        with pytest.raises(AssertionError, match=r"time.*\n  in sort"), emulator.budget(max_time=0.0001):
            device.sort(values=bytes(range(60, 0, -1)))
        for budget in {"max_stack": 400}, {"max_time": 1}:
            with pytest.raises(UsageError, match="not tested"), emulator.budget(**budget):
                pass


@pytest.mark.parametrize(("cpu", "names"), [("m0", {"r0", "xpsr", "psp"}), ("rv32", {"a0", "mstatus"})])
def test_the_emulator_gives_the_registers_by_name(cpu, names):
    with rig_for(parser(cpu)) as rig:
        emulator, seen = testbench.Emulator(rig.link), []
        emulator.replace("reserve", lambda call: seen.append(emulator.registers))
        rig.send(RESERVE + b"\x07")
        [registers] = seen
        assert registers["pc"] == emulator.address("reserve")
        assert registers["a0" if cpu == "rv32" else "r0"] == 7
        assert 0 < emulator.address("__stack_top") - registers["sp"] < 256
        assert names <= registers.keys()


def test_a_reply_over_usb_has_no_time_on_a_wire_taken_off():
    with testbench.connect(usb_firmwares.server("f4"), baud=300) as device:
        echo, emulator = device.system_lib()["echo"], testbench.Emulator(device)
        with pytest.raises(AssertionError, match="over budget"), emulator.budget(max_time=1e-6):
            echo(7)
