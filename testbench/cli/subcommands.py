"""Commands that have commands of their own."""

import argparse
from collections.abc import Callable


class Subcommands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._formatter = parser.formatter_class
        self._choices = parser.add_subparsers(title="subcommands", metavar="SUBCOMMAND", required=True)

    def add(
        self, name: str, action: Callable[[argparse.Namespace], int], summary: str, examples: str
    ) -> argparse.ArgumentParser:
        command = self._choices.add_parser(name, help=summary, description=summary)
        command.epilog, command.formatter_class = f"examples:\n{examples}", self._formatter
        command.set_defaults(action=action)
        return command


def run(args: argparse.Namespace) -> int:
    status: int = args.action(args)
    return status
