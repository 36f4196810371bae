import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

from testbench.cli import arguments, subcommands
from testbench.connection import connect
from testbench.dump.calls import dump_files
from testbench.dump.recorder import MODES, Dumper
from testbench.errors import UsageError
from testbench.links.channel import DEFAULT_TIMEOUT
from testbench.text import count, printable
from testbench.vm.arrays import read_inputs, write_results
from testbench.vm.container import load_executable
from testbench.vm.disassembly import disassemble
from testbench.vm.machine import DEFAULT_MAX_STEPS, entry_function, run_model
from testbench.vm.verify import verify

_EXAMPLES = {
    "dis": "  testbench vm dis model.ro",
    "verify": "  testbench vm verify model.ro",
    "run": "  testbench vm run model.ro --target /dev/ttyACM0 --inputs in.npz --out out.npz --dump board",
}
EXAMPLES = "\n".join(_EXAMPLES.values())


def configure(parser: argparse.ArgumentParser) -> None:
    actions = subcommands.Subcommands(parser)
    for name, action, summary in [
        ("dis", _disassemble, "print TVM's own disassembly text"),
        ("verify", _verify, "check the hashes, and all that TVM's loader leaves unchecked"),
        ("run", _run, "interpret it here, with its tensors and kernels on a target"),
    ]:
        command = actions.add(name, action, summary, _EXAMPLES[name])
        command.add_argument("file", type=Path, metavar="FILE", help="a Relay VM executable (.ro)")
        if name != "dis":
            command.add_argument("--constants", type=Path, metavar="FILE", help="its late-bound constants")
    add = command.add_argument
    add("--target", help=arguments.OPTIONAL_TARGET_HELP)
    add("--inputs", type=Path, metavar="IN.npz", help="arrays by parameter name; t.0 and t.1 make a tuple t")
    add("--out", type=Path, required=True, metavar="OUT.npz", help="gets out0, out1... in depth-first order")
    add("--function", default="main", metavar="NAME", help="the one to run (default: main)")
    limit = f"instructions after which the program counts as a runaway (default: {DEFAULT_MAX_STEPS})"
    add("--max-steps", type=arguments.positive, default=DEFAULT_MAX_STEPS, metavar="N", help=limit)
    add("--dump", type=Path, metavar="DIR", help="dump each kernel's tensors into a new folder")
    add("--dump-mode", choices=MODES, default="all", help="which tensors to dump (default: all)")
    add("--dump-steps", default="", metavar="STEPS", help="which calls of each kernel, as in 0_5_10-20")
    add("--log", action="store_true", help="show the decoded traffic")
    arguments.add_timeout(command, DEFAULT_TIMEOUT)
    arguments.add_target_options(command)


run = subcommands.run


def _disassemble(args: argparse.Namespace) -> int:
    sys.stdout.write(disassemble(load_executable(args.file)))
    return 0


def _verify(args: argparse.Namespace) -> int:
    executable = load_executable(args.file, args.constants)
    problems = verify(executable)
    instructions = sum(len(function.instructions) for function in executable.functions)
    size = f"{count(len(executable.functions), 'function')} and {count(instructions, 'instruction')}"
    sound = f"no problems in {size} (TVM {executable.version}, layout {executable.layout.name})"
    for line in problems or [sound]:
        print(printable(f"{args.file}: {line}"))
    return 1 if problems else 0


def _run(args: argparse.Namespace) -> int:
    executable = load_executable(args.file, args.constants)
    params = entry_function(executable, args.function).params
    inputs = read_inputs(args.inputs, params) if args.inputs else {}
    if not args.dump and (args.dump_steps or args.dump_mode != "all"):
        raise UsageError("--dump-mode and --dump-steps need --dump")
    if args.dump and args.dump.exists() and dump_files(args.dump):
        raise UsageError(f"{args.dump} is in use already; a diff needs each run in a folder of its own")
    with (
        connect(arguments.chosen_target(args), timeout=args.timeout, log=args.log) as device,
        Dumper(device, args.dump, mode=args.dump_mode, steps=args.dump_steps) if args.dump else nullcontext(),
    ):
        result = run_model(executable, device, inputs, function=args.function, max_steps=args.max_steps)
    for name, array in write_results(args.out, result).items():
        print(f"{name}: {array.dtype}{list(array.shape)}")
    if args.dump and not (args.dump.is_dir() and dump_files(args.dump)):
        print("warning: nothing was dumped; --dump-steps counts each kernel's calls from 0", file=sys.stderr)
    return 0
