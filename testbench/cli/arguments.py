"""Arguments that several commands share, so that they agree."""

import argparse
from collections.abc import Callable
from typing import Any, TypeVar

from testbench.cli.target_flags import add_target_options as add_target_options
from testbench.targets import options
from testbench.targets.options import OPTIONS
from testbench.targets.target import Target, parse_target

T = TypeVar("T")

TARGET_HELP = "sim://, a serial port, FILE.elf or another target"
OPTIONAL_TARGET_HELP = "a port, FILE.elf or another (the project's, or sim://)"


def argument_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Lets argparse show the parser's own reason for refusing a value."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error}") from error

    return convert


size = argument_type(options.size)
positive = argument_type(options.positive)


@argument_type
def seconds(text: str) -> float:
    if not (value := options.duration(text)):
        raise ValueError("expected a time above 0")
    return value


@argument_type
def tcp_port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise ValueError("expected a port from 0 to 65535")
    return int(text)


def names(text: str) -> list[str]:
    return text.split(",")


def add_target(parser: argparse.ArgumentParser) -> None:
    """An optional positional TARGET, with its options."""
    parser.add_argument("target", nargs="?", metavar="TARGET", help=OPTIONAL_TARGET_HELP)
    add_target_options(parser)


def add_timeout(parser: argparse.ArgumentParser, default: float) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=default,
        metavar="SECONDS",
        help=f"for a reply, plus its time on the wire (default: {default:g})",
    )


def target_options(args: argparse.Namespace) -> dict[str, Any]:
    """The target options that were given as flags, as they were typed."""
    given = {name: getattr(args, f"target_{name}") for name in OPTIONS}
    return {name: value for name, value in given.items() if value is not None}


def chosen_target(args: argparse.Namespace, text: str | None = None) -> Target:
    text = args.target if text is None else text
    defaults = args.project.options_for(text) if "project" in args else {}
    return parse_target(text, **defaults | target_options(args))


def add_unsafe(parser: argparse.ArgumentParser) -> None:
    purpose = "send harmful requests even to real hardware"
    parser.add_argument("--unsafe", action="store_true", help=purpose)


def add_strictness(parser: argparse.ArgumentParser) -> None:
    purpose = "treat warnings as failures"
    parser.add_argument("--strict", action="store_true", help=purpose)
    add_unsafe(parser)


def repeated_flags(args: argparse.Namespace, default_timeout: float) -> list[str]:
    """The flags that a command needs to meet the same device in the same way. It is not flashed again."""
    given = {name: value for name, value in target_options(args).items() if name != "flash_command"}
    flags = [
        f"--{name.replace('_', '-')}={each}"
        for name, value in given.items()
        for each in (value if OPTIONS[name].repeatable else [value])
    ]
    flags += [f"--{name}" for name in ("strict", "unsafe") if getattr(args, name)]
    flags += ["--no-project"] if args.no_project else []
    return flags + ([f"--timeout={args.timeout:g}"] if args.timeout != default_timeout else [])
