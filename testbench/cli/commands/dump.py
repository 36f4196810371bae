import argparse
from pathlib import Path

import numpy as np

from testbench.cli import subcommands
from testbench.dump.calls import read_calls
from testbench.dump.diff import CallDiff, Comparison, Tolerance, diff_dumps
from testbench.dump.format import read_dump
from testbench.dump.recorder import file_name
from testbench.files import atomic_file
from testbench.text import count

_SHOW = "  testbench dump show board --npy arrays"
_DIFF = "  testbench dump diff simulator board --rtol 1e-3 --csv metrics.csv"
EXAMPLES = f"{_SHOW}\n{_DIFF}"

_BRIEF = {"CosineSimilarity": "cosine", "MaxAbsoluteError": "max abs", "MaxRelativeError": "max rel"}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = subcommands.Subcommands(parser)
    show = actions.add("show", _show, "list the tensors of a dump, with statistics", _SHOW)
    show.add_argument("path", type=Path, metavar="PATH", help="a dump file, or a folder of them")
    show.add_argument("--npy", type=Path, metavar="DIR", help="export each tensor as a .npy file")

    diff = actions.add("diff", _diff, "find the first operator where two runs differ", _DIFF)
    diff.add_argument("a", type=Path, metavar="A", help="the reference run")
    diff.add_argument("b", type=Path, metavar="B", help="the run under test")
    for flag, kind, default, meaning in [
        ("--rtol", float, Tolerance.rtol, "floats may differ by this part of A's value, plus --atol"),
        ("--atol", float, Tolerance.atol, "floats may differ by this much, plus --rtol"),
        ("--int-atol", int, Tolerance.int_atol, "integers may differ by this much"),
    ]:
        diff.add_argument(
            flag, type=kind, default=default, metavar="X", help=f"{meaning} (default: {default})"
        )
    diff.add_argument("--csv", type=Path, metavar="FILE", help="write all ten metrics of every tensor")


run = subcommands.run


def _statistics(array: np.ndarray) -> str:
    if not array.size:
        return "no elements"
    with np.errstate(all="ignore"):
        values = np.abs(array) if np.iscomplexobj(array) else array
        finite = values[np.isfinite(values)]
        parts = []
        if finite.size:
            wide = finite.astype("f8")
            parts += [
                f"min {finite.min()!s}  max {finite.max()!s}  mean {wide.mean():.6g}  std {wide.std():.6g}"
            ]
        odd = {"NaN": np.isnan(values).sum(), "infinite": np.isinf(values).sum()}
    return "  ".join(parts + [f"{number:,} {name}" for name, number in odd.items() if number])


def _show(args: argparse.Namespace) -> int:
    for index, call in enumerate(read_calls(args.path)):
        print(f"{index}: {call.id}")
        for dump in map(read_dump, call.files):
            for (role, position), tensor in dump.tensors().items():
                array = tensor.numpy()
                print(f"  {role:>6} {position}  {tensor!s:18} {_statistics(array)}")
                if args.npy:
                    name = f"{index}.{file_name(call.id.op_name)}.{role}.{position}.npy"
                    with atomic_file(args.npy / name) as file:
                        np.save(file, array)
            for role, blocks in ("buffer", dump.buffers), ("space", dump.workspaces):
                for position, block in enumerate(blocks):
                    print(f"  {role:>6} {position}  {count(len(block), 'byte')}")
    return 0


def _print_differences(heading: str, call: CallDiff) -> None:
    print(f"{heading}: {call.id}")
    if call.missing:
        print(f"  the call is {call.missing}")
        return
    for tensor in call.differences:
        print(f"  {tensor.role} {tensor.position}: {tensor.difference}")
        for name, value in tensor.metrics.items():
            print(f"    {name:26} {value}")


def _print_verdict(comparison: Comparison) -> None:
    differing = [call for call in comparison.calls if not call.agrees]
    outcome = f"{len(differing):,} with a difference" if differing else "all agree"
    print(f"\n{count(len(comparison.calls), 'call')}: {outcome}")
    culprit = comparison.culprit
    if differing and differing[0] is not culprit:
        _print_differences("first difference, which no dumped operator caused", differing[0])
    if culprit:
        _print_differences("first operator whose inputs agree and whose outputs do not", culprit)


def _diff(args: argparse.Namespace) -> int:
    comparison = diff_dumps(args.a, args.b, rtol=args.rtol, atol=args.atol, int_atol=args.int_atol)
    args.reports.add("csv", lambda _: comparison.to_csv())
    for index, call in enumerate(comparison.calls):
        print(f"{index}: {call.id}{f' ({call.missing})' if call.missing else ''}")
        for tensor in call.tensors:
            brief = [
                f"{label} {tensor.metrics[name]}" for name, label in _BRIEF.items() if name in tensor.metrics
            ]
            verdict = "DIFFERS" if tensor.difference else "agrees"
            cells = f"{tensor.role:>6} {tensor.position}  {tensor.description:18} {verdict:7}"
            print(f"  {cells}  {'  '.join(brief) or tensor.difference}".rstrip())
    _print_verdict(comparison)
    return 0 if comparison.agrees else 1
