import csv

import numpy as np
import pytest

from testbench import diff_dumps
from testbench.cli.main import main
from testbench.dump.format import TYPE_NUMBERS, Dump, DumpedTensor
from testbench.dump.metrics import metrics

NAN, INF = np.nan, np.inf


def write_run(folder, *calls):
    """Operator dumps, from (name, input, output). An output of None is left out."""
    folder.mkdir()
    for time, (name, *values) in enumerate(calls):
        arrays = [np.asarray(value) for value in values if value is not None]
        tensors = [DumpedTensor(TYPE_NUMBERS[a.dtype.name], a.shape, a.tobytes()) for a in arrays]
        (folder / f"Op.op.1.2.{time}").write_bytes(Dump(name, time, tensors[:1], tensors[1:]).encode())
    return str(folder)


def test_the_metrics_are_those_that_the_vendors_tool_gave():
    x = np.arange(1, 7, dtype="f4")
    assert " ".join(metrics(x, x + 0.5).values()) == (
        "0.998728 0.500000 0.955134 0.114960 0.000000 (3.500;1.708),(4.000;1.708)"
        " 0.500000 0.500000 0.333333 0.159189"
    )


def test_the_corners_of_the_metrics():
    zeros, ones = np.zeros(2), np.ones(2)
    assert metrics(zeros, zeros)["CosineSimilarity"] == "1.000000"
    against_zero = metrics(ones, zeros)
    assert against_zero["CosineSimilarity"] == "nan"
    assert against_zero["MaxRelativeError"] == against_zero["RelativeEuclideanDistance"] == "0.000000"
    assert list(metrics(ones > 0, ones > 0)) == ["CosineSimilarity", "RelativeEuclideanDistance"]
    assert metrics(np.array([NAN, INF, 1]), np.array([NAN, INF, 3]))["MaxAbsoluteError"] == "2.000000"
    # p = (0, 1/3, 2/3) and q = (0, 1/2, 1/2)
    assert metrics(np.array([0, 1, 2]), np.array([0, 2, 2]))["KullbackLeiblerDivergence"] == "0.056633"


@pytest.mark.parametrize(
    ("a", "b", "tolerance", "difference"),
    [
        ([1.0, 100.0], [1.0, 100.0005], {}, ""),
        ([1.0, 100.0], [1.0, 100.0005], {"rtol": 0}, "[1]: 100.0 in A, 100.0005 in B"),
        (
            [[1.0, 2.0], [3.0, 4.0]],
            [[1.1, 2.0], [9.0, 4.0]],
            {},
            "2 of 4 elements differ; the worst is [1, 0]",
        ),
        ([1.0], [1.5], {"atol": 0.5}, ""),
        ([NAN, INF, -INF, 0.0], [NAN, INF, -INF, -0.0], {}, ""),
        ([1.0, 2.0], [900.0, NAN], {}, "[1]: 2.0 in A, nan in B"),
        ([INF], [-INF], {"rtol": 1}, "inf in A, -inf in B"),
        ([INF], [1e300], {}, "inf in A"),
        (np.float16([65504]), np.float16([-65504]), {}, "1 of 1 elements"),
        ([2**62], [2**62 + 1], {"rtol": 1, "atol": 9}, f"{2**62 + 1} in B"),
        (np.int8([-128, 5]), np.int8([127, 6]), {"int_atol": 1}, "1 of 2 elements differ; the worst is [0]"),
        (np.uint64([0]), np.uint64([2**64 - 1]), {"int_atol": 1}, "1 of 1"),
        (True, False, {"int_atol": 1}, "[]: True in A, False in B"),
        ([1 + 1j], [1 - 1j], {}, "1 of 1"),
        (np.zeros((0, 3)), np.zeros((0, 3)), {}, ""),
        (np.ones((2, 3)), np.ones((3, 2)), {}, "float64[2, 3] in A, float64[3, 2] in B"),
        (np.float32([1]), np.int32([1, 2]), {}, "float32[1] in A, int32[2] in B"),
        ([1.0], None, {}, "missing from B"),
    ],
)
def test_what_counts_as_a_difference(tmp_path, a, b, tolerance, difference):
    runs = write_run(tmp_path / "a", ("f", 0, a)), write_run(tmp_path / "b", ("f", 0, b))
    comparison = diff_dumps(*runs, **tolerance)
    assert comparison.agrees == (not difference) == (comparison.culprit is None)
    assert difference in comparison.calls[0].tensors[1].difference


def test_the_cause_is_named_and_not_what_follows_from_it(tmp_path, capsys):
    a = write_run(tmp_path / "a", ("z", 1, 2), ("z", 2, 3), ("=a\x1b", 3, 4), ("last", 4, 5))
    b = write_run(tmp_path / "b", ("z", 1, 2), ("z", 2, 8), ("=a\x1b", 8, 9), ("other", 4, 5))
    assert main(["dump", "diff", a, b, "--csv", str(tmp_path / "out.csv")]) == 1
    text = capsys.readouterr().out
    assert "whose outputs do not: z, call 2\n  output 0: 1 of 1 elements differ" in text
    assert "last (missing from B)" in text
    assert "other (missing from A)" in text
    assert "\x1b" not in text
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (len(rows), rows[3]["MaxAbsoluteError"], rows[4]["Operator"]) == (10, "5.000000", "'=a\\x1b")


def test_runs_with_other_inputs_blame_no_operator(tmp_path, capsys):
    runs = write_run(tmp_path / "a", ("f", 1, 2)), write_run(tmp_path / "b", ("f", 2, 3))
    assert main(["dump", "diff", *runs]) == 1
    assert "first difference, which no dumped operator caused: f\n  input 0" in capsys.readouterr().out
    assert main(["dump", "diff", *runs, "--int-atol=1"]) == 0
    assert main(["dump", "diff", *runs, "--rtol=nan"]) == 2
