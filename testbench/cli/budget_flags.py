"""The budgets of stack and time, which `check` and `fuzz` share."""

import argparse

from testbench.checks.budgets import Budgets
from testbench.cli import arguments
from testbench.targets.options import TargetKind
from testbench.targets.target import Target


def add_budgets(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-stack",
        type=arguments.positive,
        metavar="BYTES",
        help="fail a request that needs more stack, such as 1k",
    )
    parser.add_argument(
        "--max-time",
        type=arguments.seconds,
        metavar="TIME",
        help="or more of the emulator's time, such as 400ms",
    )


def chosen_budgets(args: argparse.Namespace, target: Target) -> Budgets:
    """Raises `UsageError` for a budget that cannot be measured, before any board is opened or flashed."""
    budgets = Budgets(args.max_stack, args.max_time)
    if target.kind is not TargetKind.ELF:
        budgets.refuse(target.text)
    return budgets


def repeated_budgets(args: argparse.Namespace) -> list[str]:
    given = {"--max-stack": args.max_stack, "--max-time": args.max_time}
    return [f"{flag}={value}" for flag, value in given.items() if value]
