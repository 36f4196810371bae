import contextlib
import math
import re
import struct
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbench import FormatError, UsageError, load_executable, save_executable
from testbench.protocols.minrpc.wire.values import DType, Place
from testbench.vm.container import _CONSTANTS_MAGIC, decode_constants, decode_executable, encode_executable
from testbench.vm.disassembly import disassemble
from testbench.vm.executable import Constant, Executable, VirtualDevice, VMFunction
from testbench.vm.instructions import Instruction, Layout, signatures
from testbench.vm.serial import Writer
from testbench.vm.verify import verify
from tests.vm.programs import DATA, SAMPLES, program, sample_id

ONE_OF_EACH = [
    DATA / name for name in ("0.6.0/add.ro", "0.7.0/reshape.ro", "0.9.dev0/add.ro", "0.16.dev0/add.ro")
]
LATE = DATA / "0.16.dev0" / "mlp_late.ro"


@pytest.mark.parametrize("path", SAMPLES, ids=sample_id)
def test_tvms_files_save_back_disassemble_and_verify(path, tmp_path):
    executable = load_executable(path)
    save_executable(executable, tmp_path / "saved.ro")
    assert (tmp_path / "saved.ro").read_bytes() == path.read_bytes()
    assert disassemble(executable) == path.with_suffix(".txt").read_text()
    assert verify(executable) == []


def test_the_samples_cover_all_five_layouts():
    assert {load_executable(path).layout.name for path in SAMPLES} == set("ABCDE")


def test_late_bound_constants():
    data = LATE.with_suffix(".consts").read_bytes()
    values = decode_constants(data)
    writer = Writer()  # to write them again shows that nothing was lost
    writer.numbers("QQ", _CONSTANTS_MAGIC, 0)
    writer.vector(values.keys(), writer.string)
    writer.vector(values.values(), writer.tensor)
    assert bytes(writer.data) == data
    executable = load_executable(LATE)
    assert executable.bind(values).constants == load_executable(LATE.with_stem("mlp")).constants
    first, *_ = executable.unbound
    with pytest.raises(UsageError, match=f"lack {first}$"):
        executable.bind({name: value for name, value in values.items() if name != first})
    with pytest.raises(UsageError, match="surplus extra"):
        executable.bind(values | {"extra": values[first]})


@pytest.mark.parametrize(
    ("version", "layout"),
    [("0.7.dev1", "A"), ("0.8.dev0", "B"), ("0.8.dev0", "C"), ("0.14.dev0", "D"), ("0.14.dev0", "E")],
)
def test_a_development_version_is_told_by_its_contents(version, layout):
    original = next(each for each in map(load_executable, SAMPLES) if each.layout.name == layout)
    assert decode_executable(encode_executable(replace(original, version=version))).layout.name == layout


VERSIONS = dict(zip(Layout, ["0.6.0", "0.7.0", "0.8.0", "0.8.dev0", "0.12.0", "0.19.0"], strict=True))
names = st.binary(max_size=5).map(lambda data: data.decode("utf-8", "surrogateescape"))
words = st.integers(-2, 6) | st.integers(-(2**63), 2**63 - 1)


def few(elements, size=None):
    return st.lists(elements, min_size=size or 0, max_size=3 if size is None else size)


@st.composite
def instructions(draw, layout):
    opcode = draw(st.sampled_from(sorted(signatures(layout))))
    signature = signatures(layout)[opcode]
    tail = draw(few(words)) if "n" in signature else []
    fixed = [len(tail) if name == "n" else draw(words) for name in signature if "*" not in name]
    return Instruction(int(opcode), (*fixed, *tail))


@st.composite
def tensors(draw):
    dtype = DType(draw(st.integers(0, 4)), draw(st.sampled_from([1, 8, 32])))
    shape = tuple(draw(few(st.integers(0, 2))))
    size = math.prod(shape) * dtype.itemsize
    data = draw(st.binary(min_size=size, max_size=size))
    return Constant(dtype, shape, data, draw(st.integers(0, 2**64 - 1)), draw(st.integers(0, 9)))


@st.composite
def executables(draw):
    layout = draw(st.sampled_from(Layout))

    def devices_of(owners):
        return draw(few(words, len(owners))) if layout >= Layout.B else []

    made = Executable(VERSIONS[layout], layout, draw(few(names)), [], wrapped=draw(st.booleans()))
    for name in draw(few(names)):
        params, code = draw(few(names)), draw(st.lists(instructions(layout), max_size=6))
        made.functions.append(
            VMFunction(name, params, draw(st.integers(0, 10**17)), code, devices_of(params))
        )
    made.constants = draw(few(tensors() | names if layout >= Layout.D else tensors()))
    made.constant_devices, made.primitives = devices_of(made.constants), draw(few(names))
    if layout >= Layout.C:
        made.attributes = draw(st.dictionaries(st.integers(0, 9), st.dictionaries(names, names, max_size=2)))
    if layout >= Layout.D_UNTAGGED:
        scopes = names if layout is Layout.E else st.just("")
        made.devices = [
            VirtualDevice(Place(kind, 0), draw(scopes)) for kind in range(draw(st.integers(1, 3)))
        ]
        made.host_device = draw(st.integers(0, len(made.devices) - 1))
    return made


@settings(max_examples=100)
@given(executables())
def test_any_program_survives_a_save_and_a_load(executable):
    loaded = decode_executable(encode_executable(executable))
    assert loaded == executable
    assert all(line.isprintable() for line in [*disassemble(loaded).split("\n"), *verify(loaded)])


@pytest.mark.slow
@pytest.mark.parametrize("path", ONE_OF_EACH[::3], ids=sample_id)
def test_every_changed_bit_of_an_instruction_is_caught_and_placed(path):
    data = path.read_bytes()
    for pc, instruction in enumerate(decode_executable(data).functions[0].instructions):
        for bit in range(64 * (3 + len(instruction.fields))):
            damaged = bytearray(data)
            damaged[instruction.position + bit // 8] ^= 1 << bit % 8
            with pytest.raises(FormatError, match=f"main, instruction {pc}, byte {instruction.position}:"):
                decode_executable(bytes(damaged))


@pytest.mark.parametrize("path", [*ONE_OF_EACH, LATE.with_suffix(".consts")], ids=sample_id)
def test_every_cut_is_an_error_and_so_is_a_tail(path):
    data, decode = path.read_bytes(), decode_executable if path.suffix == ".ro" else decode_constants
    for damaged in [*(data[:size] for size in range(len(data))), data + b"\0"]:
        with pytest.raises(FormatError, match=r"byte \d+: "):
            decode(damaged)


@given(st.sampled_from(SAMPLES), st.data())
def test_damage_is_refused_or_is_another_whole_file(path, data):
    """Only instructions have a checksum: a changed name or weight cannot be told from a meant one."""
    damaged = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(damaged) - 1))
    damaged[at : at + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    with contextlib.suppress(FormatError):
        executable = decode_executable(bytes(damaged))
        assert all(map(str.isprintable, verify(executable)))
        assert encode_executable(executable) == damaged


def test_no_count_is_trusted():
    data = ONE_OF_EACH[-1].read_bytes()
    refused = 0
    tracemalloc.start()
    try:
        for at in range(8, 300):
            try:
                decode_executable(data[:at] + struct.pack("<Q", 1 << 28) + data[at + 8 :])
            except FormatError as error:
                refused += "a count of 268,435,456 is more than" in str(error)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refused > 10
    assert peak < 4 << 20


@pytest.mark.parametrize(
    ("executable", "problem"),
    [
        (program("Ret 0 0"), "Ret has 2 fields where 1 are due"),
        (program("AllocADT 0 2 1 0"), "AllocADT has 4 fields where 5 are due"),
        (program("AllocADT 0 -1"), "AllocADT has 2 fields where 3 are due"),
        (program("KillRegister 0", version="0.8.0", layout=Layout.C), "layout C has no opcode 20"),
        (program("Fatal", version="0.20.0"), "'0.20.0' is not one from TVM 0.6 to 0.19"),
        (program("Fatal", host_device=2), "the host is device 2 of 2"),
        (program("Fatal", constant_devices=[0]), "1 devices for 0 constants"),
    ],
)
def test_what_loading_refuses(executable, problem):
    with pytest.raises(FormatError, match=re.escape(problem)):
        decode_executable(encode_executable(executable))
