import numpy as np
import pytest

from testbench import save_executable
from testbench.cli.main import main
from tests.vm.programs import DATA, program


@pytest.fixture
def vm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*args):
        status = main(["vm", *map(str, args)])
        return status, "".join(capsys.readouterr())

    return run


def test_dis(vm):
    assert vm("dis", DATA / "0.7.0/loop.ro") == (0, (DATA / "0.7.0/loop.txt").read_text())


def test_verify(vm, tmp_path):
    assert vm("verify", DATA / "0.7.0/loop.ro")[0] == 0
    save_executable(program("Move 20 1; Ret 2"), "bad.ro")
    status, text = vm("verify", "bad.ro")
    assert (status, text.count("bad.ro: function main, instruction")) == (1, 2)
    (tmp_path / "cut.ro").write_bytes((tmp_path / "bad.ro").read_bytes()[:-1])
    status, text = vm("verify", "cut.ro")
    assert (status, "cut.ro: function main, instruction 1, byte " in text) == (1, True)
    assert vm("verify", "absent.ro")[0] == 2


def test_tuples_go_in_by_dotted_names_and_come_out_depth_first(vm):
    save_executable(program("AllocADT 0 2 2 1 0; Ret 2", "tu"), "swap.ro")
    np.savez("in.npz", **{"t.0.0": 1, "t.0.1": [2], "t.1": np.array([[3]], ">i2"), "u": 4.0})
    assert vm("run", "swap.ro", "--inputs=in.npz", "--out=result")[0] == 0
    results = {name: array.tolist() for name, array in np.load("result").items()}
    assert results == {"out0": 4.0, "out1": 1, "out2": [2], "out3": [[3]]}


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda file: np.savez(file, y=1), "main takes (x), and the inputs are (y)"),
        (lambda file: np.savez(file, x=np.array([{}])), "not an .npz file of plain arrays"),
        (lambda file: np.save(file, 1), "not an .npz file"),
        (lambda file: None, "not an .npz file"),
    ],
)
def test_bad_inputs(vm, tmp_path, write, problem):
    save_executable(program("Ret 0", "x"), "same.ro")
    with (tmp_path / "in.npz").open("wb") as file:
        write(file)
    status, text = vm("run", "same.ro", "--inputs=in.npz", "--out=out.npz")
    assert (status, problem in text, (tmp_path / "out.npz").exists()) == (2, True, False)


def test_a_result_that_doubles_sixty_times_is_refused(vm):
    save_executable(program("LoadConsti 1 0;" + "AllocADT 0 2 0 0 0;" * 60 + "Ret 0"), "tree.ro")
    assert vm("run", "tree.ro", "--out=out.npz") == (2, "testbench: the result has more than 100,000 parts\n")
