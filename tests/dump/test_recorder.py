import re
import sys

import numpy as np
import pytest

import testbench
from testbench import Dumper, RemoteError, Simulator, UsageError
from testbench.dump.calls import read_calls
from testbench.dump.format import read_dump

ODD_NAMES = ["..", "../../up", "/abs", "a\\b", "C:x", "", "a.b", "a_b", "\x1b[2J\n", "é" * 300]


@pytest.fixture
def device():
    functions = dict.fromkeys(ODD_NAMES, lambda *_: None) | {"double": lambda x, times: x * times}
    with testbench.connect(Simulator(functions=functions)) as device:
        yield device


def contents(folder):
    return [
        (str(call.id), {f"{role}{at}": t.numpy().tolist() for (role, at), t in call.tensors().items()})
        for call in read_calls(folder)
    ]


def accumulate(device, folder, calls, **options):
    total = device.array([1], "float32")
    with Dumper(device, folder, **options):
        for _ in range(calls):
            device.system_lib()["add"](total, total, total)
    return total


def test_inputs_are_taken_before_the_call_and_outputs_after(device, tmp_path):
    total = accumulate(device, tmp_path, 2)
    device.system_lib()["add"](total, total, total)
    assert contents(tmp_path) == [
        ("add, step 0", {"input0": [1], "input1": [1], "output0": [2]}),
        ("add, step 1", {"input0": [2], "input1": [2], "output0": [4]}),
    ]
    for path in (tmp_path / "0/add/0/1").iterdir():
        dump = read_dump(path)
        assert re.fullmatch(r"add\.\d{16}", path.name)
        assert path.suffix == f".{dump.time}"
        assert {tensor.address for tensor in dump.tensors().values()} == {total.address}
        if sys.platform != "win32":
            assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize(("mode", "slots"), [("input", {"input0", "input1"}), ("output", {"output0"})])
def test_modes_and_steps(device, tmp_path, mode, slots):
    accumulate(device, tmp_path, 8, mode=mode, steps="0_3-5_7-99999999999")
    assert [(name, set(tensors)) for name, tensors in contents(tmp_path)] == [
        (f"add, step {step}", slots) for step in (0, 3, 4, 5, 7)
    ]


@pytest.mark.parametrize("options", [{"steps": "5-2"}, {"steps": "1,2"}, {"steps": "_"}, {"mode": "both"}])
def test_bad_filters(device, tmp_path, options):
    with pytest.raises(UsageError):
        Dumper(device, tmp_path, **options)


def test_gaps_returned_tensors_and_several_outputs(device, tmp_path):
    x, library = device.array(np.int8([3])), device.system_lib()
    with Dumper(device, tmp_path, outputs={"a_b": 2}):
        library["double"](x, 2)
        library["a_b"]("text", x, x, x)
    assert contents(tmp_path) == [
        ("double, step 0", {"input0": [3], "output0": [6]}),
        ("a_b, step 0", {"input1": [3], "output0": [3], "output1": [3]}),
    ]
    assert len(list((tmp_path / "0/a_b/0/0").iterdir())) == 3


def test_the_inputs_of_a_failed_call_are_kept(device, tmp_path):
    with Dumper(device, tmp_path), pytest.raises(RemoteError):
        device.system_lib()["fail"](device.array([7]), device.empty(1))
    assert contents(tmp_path) == [("fail, step 0", {"input0": [7]})]


def test_two_dumps_never_share_a_file(device, tmp_path, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 17 * 10**17)
    accumulate(device, tmp_path, 1)
    accumulate(device, tmp_path, 1)
    tensors = {"input0": [1], "input1": [1], "output0": [2]}
    assert contents(tmp_path) == [("add, step 0", tensors), ("add, step 0, call 2", tensors)]


def test_no_name_leads_outside_the_folder(device, tmp_path):
    folder = tmp_path / "a" / "b" / "dump"
    with Dumper(device, folder):
        for number, name in enumerate(ODD_NAMES):
            device.system_lib()[name](device.array(number))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parents[4] for path in files} == {folder}
    assert all(path.name.isprintable() for path in files)
    assert [tensors["output0"] for _, tensors in contents(folder)] == list(range(len(ODD_NAMES)))
