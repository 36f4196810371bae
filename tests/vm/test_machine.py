import re

import numpy as np
import pytest

import testbench
from testbench import ADT, NotFound, RemoteError, Simulator, UsageError, VMError, load_executable, run_model
from testbench.protocols.minrpc.wire.values import Place
from testbench.vm.executable import VirtualDevice
from testbench.vm.values import fields_of, record, walk
from tests.vm.programs import DATA, SAMPLES, companion, description, function, program, sample_id


def numpy_kernel(primitive):
    expression = compile(primitive["numpy"], primitive["name"], "eval")
    inputs = len(primitive["calls"][0]["in"])

    def kernel(*tensors):
        seen = [[tensor.dtype.name, list(tensor.shape)] for tensor in tensors]
        assert {"in": seen[:inputs], "out": seen[inputs:]} in primitive["calls"]
        results = eval(expression, {"np": np} | {f"in{at}": t for at, t in enumerate(tensors[:inputs])})
        for out, result in zip(
            tensors[inputs:], results if isinstance(results, list) else [results], strict=True
        ):
            out[...] = result

    return kernel


def comparable(value):
    return [
        (part.dtype, part.shape, part.tobytes())
        if fields_of(part) is None
        else (getattr(part, "tag", 0), len(fields_of(part)))
        for part in walk(value)
    ]


def on_each_buffer():
    """A loop makes thousands of calls, all of them far smaller than either buffer."""
    for path in SAMPLES:
        if path.stem == "loop":
            yield pytest.param(path, 512, id=sample_id(path), marks=pytest.mark.slow)
        else:
            yield from (pytest.param(path, size, id=f"{sample_id(path)}-{size}") for size in (65536, 512))


@pytest.mark.parametrize(("path", "rx_buffer"), [*on_each_buffer()])
def test_every_case_gives_tvms_result_and_leaves_the_heap_empty(path, rx_buffer):
    about, arrays = description(path), dict(np.load(companion(path, ".npz")))

    def value(entry):
        return (
            arrays[entry]
            if isinstance(entry, str)
            else record(entry["tag"], tuple(map(value, entry["fields"])))
        )

    executable = load_executable(
        path, companion(path, ".consts") if "late_bound_constants" in about else None
    )
    kernels = {executable.primitives[p["index"]]: numpy_kernel(p) for p in about["primitives"]}
    simulator = Simulator(rx_buffer, functions=kernels)
    with testbench.connect(simulator) as device:
        for case in about["cases"]:
            inputs = dict(zip(about["params"], map(value, case["args"]), strict=True))
            if "error" in case:
                with pytest.raises(VMError, match=case["error"]):
                    run_model(executable, device, inputs)
            else:
                assert comparable(run_model(executable, device, inputs)) == comparable(value(case["result"]))
            assert simulator.heap.blocks == {}


def run(executable, *inputs, heap=1 << 20, max_steps=100_000, **kernels):
    simulator = Simulator(heap=heap, functions=kernels)
    with testbench.connect(simulator) as device:
        try:
            return run_model(executable, device, inputs, max_steps=max_steps)
        finally:
            assert simulator.heap.blocks == {}


def tensor(register, size=4):
    """Instructions that put a new float32 vector in a register, by way of registers 14 and 15."""
    storage = f"AllocStorage 0 64 2 32 1 0 1 14 {size}"
    return f"{storage}; LoadConsti 0 15; AllocTensor 14 15 2 32 1 1 {register} {size};"


def increment(source, out):
    out[...] = source + 1


def test_if_compares_32_bits_of_signed_scalars():
    executable = program("If 0 1 1 2; Ret 0; Ret 1", "ab")
    assert run(executable, np.int64(2**32 + 5), np.int8(5)) == 2**32 + 5
    assert run(executable, np.uint8(255), np.int32(-1)) == 255
    assert run(executable, np.int16(255), np.int32(-1)) == -1


def test_a_device_copy_is_a_copy_and_a_reshape_is_not():
    text = "DeviceCopy 0 0 1 1; LoadConst 0 0 2; ReshapeTensor 0 2 3;"
    text += "InvokePacked 0 2 1 0 0; AllocADT 0 2 4 1 3; Ret 4"
    copy, view = run(program(text, "x", constants=[[1, 2]], primitives=["k"]), np.arange(3.0), k=increment)
    assert (copy.tolist(), view.tolist()) == ([0, 1, 2], [[1, 2]])


def test_an_adt_as_a_kernels_output():
    def both(a, b):
        a[...], b[...] = 1, 2

    text = f"{tensor(0, 1)} {tensor(1, 1)} AllocADT 7 2 2 0 1; InvokePacked 0 1 1 2; Ret 2"
    assert run(program(text, primitives=["k"]), k=both) == ADT(7, ([1], [2]))


def test_memory_is_freed_at_a_registers_last_use():
    """Twelve tensors pass through room for two, with no KillRegister."""
    text = "".join(f"{tensor(n + 1, 256)} InvokePacked 0 2 1 {n} {n + 1};" for n in range(12))
    executable = program(f"{text} Ret 12", "x", primitives=["k"])
    assert run(executable, np.zeros(256, "f4"), heap=2048, k=increment).tolist() == [12] * 256


def test_constants_give_way_when_memory_is_short():
    text = "".join(f"LoadConst {n} 0 1; InvokePacked 0 2 1 1 0;" for n in range(4))
    executable = program(
        f"{text} Ret 0", "x", constants=[np.full(128, n + 1.0) for n in range(4)], primitives=["k"]
    )
    result = run(executable, np.zeros(128), heap=2048, k=lambda x, out: np.add(x, out, out=out))
    assert result.tolist() == [10] * 128


def test_deep_recursion_and_a_long_list():
    copy = "GetTag 0 1; LoadConsti 2 2; If 1 2 1 2; Ret 0; GetField 0 1 3; Invoke 0 1 4 3; GetField 0 0 5;"
    items = ADT(2)
    for number in range(5000):
        items = ADT(1, (number, items))
    result = run(program(f"{copy} AllocADT 1 2 6 5 4; Ret 6", "l"), items)
    assert [part for part in walk(result) if not isinstance(part, ADT)] == list(range(4999, -1, -1))


@pytest.mark.parametrize("text", ["Move 0 1; Goto -1", "Invoke 0 1 1 0; Ret 1"])
def test_a_runaway_is_ended(text):
    with pytest.raises(VMError, match="has not ended after 5,000 steps"):
        run(program(text, "x"), 1, max_steps=5000)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("GetTag 1 2", "an ADT is due, and this is a tensor"),
        ("AllocADT 0 1 2 1; GetField 2 1 2", "there is no field 1, only 1 field"),
        ("AllocADT 0 1 2 1; AllocADT 0 1 2 2; InvokePacked 0 1 0 2", "a tensor is due, and this is a tuple"),
        ("AllocTensor 14 15 2 32 1 1 2 5", "float32[5] at offset 0 does not fit in 16 bytes"),
        ("LoadConsti -4 2; AllocTensor 14 2 2 32 1 1 2 1", "float32[1] at offset -4 does not fit"),
        ("LoadConsti 5 2; ReshapeTensor 1 2 2", "float32[5] at offset 0 does not fit"),
        ("LoadConsti -1 2; ReshapeTensor 1 2 2", "the shape [-1] has a negative extent"),
        ("ReshapeTensor 1 1 2", "float32[4] is not a shape"),
        ("LoadConsti -1 2; AllocStorage 2 64 2 32 1 0 0 2", "a storage cannot have -1 bytes"),
        ("ShapeOf 0 2; If 2 2 1 1", "int64[0] is not a scalar"),
        ("InvokeClosure 1 0 2", "a closure is due"),
        ("AllocClosure 1 0 2; InvokeClosure 2 1 2 0", "f takes 2 arguments, and gets 1"),
        ("AllocClosure 1 0 1", "the result holds a closure"),
    ],
)
def test_a_fault_at_run_time_is_named_and_frees_all(text, problem):
    executable = program(f"{tensor(1)} {text}; Ret 1", "x", function("f", "ab", "Ret 0"), primitives=["echo"])
    with pytest.raises(VMError, match=re.escape(problem)):
        run(executable, 1)


def test_a_copy_from_the_wrong_kind_of_device():
    executable = program(f"{tensor(0)} DeviceCopy 0 1 0 1; Ret 1")
    assert run(executable).shape == (4,)
    executable.devices[1] = VirtualDevice(Place(2))
    with pytest.raises(VMError, match="the tensor is on device 0, not on 1"):
        run(executable)


def test_a_failing_kernel_is_named_and_frees_all():
    with pytest.raises(RemoteError, match="function main, instruction 3, kernel fail: sensor not ready"):
        run(program(f"{tensor(0)} InvokePacked 0 1 1 0; Ret 0", primitives=["fail"]))


def test_all_missing_kernels_are_listed_before_any_runs():
    calls = []
    executable = program("InvokePacked 1 0 0; Fatal", primitives=["a", "k", "b"])
    with pytest.raises(NotFound, match=r"lacks 2 kernels: a, b$"):
        run(executable, k=lambda: calls.append(1))
    assert calls == []


def test_what_is_refused_before_the_run():
    with pytest.raises(UsageError, match=r"main takes \(x\), and there are 2 inputs"):
        run(program("Ret 0", "x"), 1, 2)
    with pytest.raises(UsageError, match="an input is not a tensor"):
        run(program("Ret 0", "x"), "text")
    with pytest.raises(UsageError, match="must come from a side file"):
        run(load_executable(DATA / "0.9.dev0" / "mlp_late.ro"), 1)
    with pytest.raises(testbench.FormatError, match="register 0 can be empty"):
        run(program("Ret 0"))
