import contextlib
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbench import FormatError
from testbench.cli.main import main
from testbench.dump.format import TYPE_NUMBERS, Dump, DumpedTensor, read_dump

DATA = Path(__file__).parents[1] / "data" / "dumps"
EXPECTED = json.loads((DATA / "expected.json").read_text())
VENDORS_NAMES = {"float32": "FLOAT", "float64": "DOUBLE", "type0": "UNDEFINED"}


def described_bytes(data):
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def described(tensor):
    tensor = tensor or DumpedTensor(0, (), b"", format=0)
    return {
        "dtype": "DT_" + VENDORS_NAMES.get(tensor.dtype, tensor.dtype.upper()),
        "shape": list(tensor.shape),
        "format": f"FORMAT_{tensor.format_name}",
        **described_bytes(tensor.numpy().tobytes()),
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_files_read_as_the_vendors_parser_read_them(name):
    dump = read_dump(DATA / name)
    assert EXPECTED[name] == {
        "op_name": dump.op_name,
        "version": "2.0",
        "dump_time": dump.time,
        "inputs": list(map(described, dump.inputs)),
        "outputs": list(map(described, dump.outputs)),
        "buffers": list(map(described_bytes, dump.buffers)),
        "spaces": list(map(described_bytes, dump.workspaces)),
    }


def test_the_writer_gives_the_reference_bytes():
    dump = Dump("f", 1700000000000000, outputs=[None, DumpedTensor(TYPE_NUMBERS["uint8"], (2,), b"\1\2")])
    expected = "2000000000000000 0a03322e30 108080f9c0c1c48203 1a00 1a0b080410021a030a01023002 320166 0102"
    assert dump.encode() == bytes.fromhex(expected)
    for path in DATA.glob("[AS]*"):  # those with no field that the reader passes over
        assert read_dump(path).encode() == path.read_bytes()


def test_bfloat16_is_widened():
    assert DumpedTensor(TYPE_NUMBERS["bfloat16"], (2,), bytes.fromhex("803f 20c0")).numpy().tolist() == [
        1,
        -2.5,
    ]


@pytest.mark.parametrize("name", EXPECTED)
def test_every_cut_is_an_error_and_so_are_two_dumps_in_a_file(name, tmp_path):
    data, path = (DATA / name).read_bytes(), tmp_path / name
    for damaged in [*(data[:size] for size in range(len(data))), data + data]:
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match="is not a whole tensor dump"):
            read_dump(path)


@pytest.mark.parametrize("shape", [(3,), (0, 2**63), (1,) * 33], ids=["short", "vast", "deep"])
def test_a_shape_must_suit_its_bytes(shape, tmp_path):
    (tmp_path / "f").write_bytes(Dump("f", 1, [DumpedTensor(TYPE_NUMBERS["int8"], shape, b"")]).encode())
    with pytest.raises(FormatError, match="input 0 "):
        read_dump(tmp_path / "f")


@given(
    name=st.sampled_from(sorted(EXPECTED)), at=st.integers(0, 180), patch=st.binary(min_size=1, max_size=4)
)
def test_damage_is_refused_or_leaves_usable_tensors(tmp_path_factory, name, at, patch):
    """The format has no checksum, so a changed element is just another dump."""
    data, path = (DATA / name).read_bytes(), tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[:at] + patch + data[at + len(patch) :])
    with contextlib.suppress(FormatError):
        assert all(tensor.numpy().nbytes >= len(tensor.data) for tensor in read_dump(path).tensors().values())


def test_show_lists_and_exports(tmp_path, capsys):
    assert main(["dump", "show", str(DATA), "--npy", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "input 0  float32[2, 3]      min 0.0  max 5.0  mean 2.5  std 1.70783" in text
    assert "buffer 0  3 bytes" in text
    assert np.load(next(tmp_path.glob("*.add1.input.1.npy"))).tolist() == [1, -2]
    assert np.load(next(tmp_path.glob("*.a_b_c.output.0.npy"))).tolist() == [0.5]
    assert len(list(tmp_path.iterdir())) == 20
    assert main(["dump", "show", str(tmp_path)]) == 2
