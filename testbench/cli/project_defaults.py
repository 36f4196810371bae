"""Fills in what the command line left open, from the project's file. No command has code for that."""

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from testbench.errors import UsageError
from testbench.targets.project_file import FILE_NAME, find_project_file
from testbench.text import printable

if TYPE_CHECKING:
    from testbench.targets.project import Project


def add_no_project(parser: argparse.ArgumentParser) -> None:
    """The file is read by exactly those commands that have this flag."""
    parser.add_argument("--no-project", action="store_true", help=f"read no {FILE_NAME}")
    parser.set_defaults(parser=parser)


def apply_project(args: argparse.Namespace) -> None:
    """Raises `UsageError` for a faulty file, or if nothing names a target that the command needs."""
    if "no_project" not in args:
        return
    project = None
    if not args.no_project and (file := find_project_file(Path.cwd())):
        from testbench.targets.project import Project

        project = Project(file, Path.cwd())
        _say(f"using {project.name}")
    if "protocol" in args:  # a command that reads traffic, and has no target
        args.protocol = args.protocol or (project and project.protocol)
        return
    targets = _choose_targets(args, project.target if project else None)
    if project:
        _fill_flags(args, project, targets)


def _say(text: str) -> None:
    if sys.stderr:
        print(f"testbench: {printable(text)}", file=sys.stderr)


def _choose_targets(args: argparse.Namespace, of_project: str | None) -> list[str]:
    from testbench.targets.target import DEFAULT_TARGET

    if "targets" in args:
        if not (args.targets or of_project):
            raise UsageError(f"name a TARGET, here or in {FILE_NAME}")
        args.targets = args.targets or [of_project]
        return list(args.targets)
    if args.command == "call":
        if of_project and _is_request(args.target):
            args.values = args.values if args.name is None else [args.name, *args.values]
            args.target, args.name = of_project, args.target
        if args.name is None:
            raise UsageError(f"call needs a TARGET and a NAME, or only a NAME if {FILE_NAME} has a target")
    if args.target is None:
        args.target = of_project or DEFAULT_TARGET
    return [args.target]


def _is_request(word: str) -> bool:
    """Whether the first word after `call` is a name, and neither a port nor firmware."""
    from testbench.targets.options import TargetKind
    from testbench.targets.target import split_target

    is_name = re.fullmatch(r"(?!COM\d+$)[\w.-]+", word, re.IGNORECASE)
    return bool(is_name) and split_target(word)[0] is TargetKind.SERIAL


def _fill_flags(args: argparse.Namespace, project: "Project", targets: list[str]) -> None:
    """As if they had been typed, so a printed command repeats the run with no file too."""
    first, *others = map(project.options_for, targets)
    for key, value in first.items():
        if getattr(args, f"target_{key}") is None and all(key in each for each in others):
            setattr(args, f"target_{key}", value)
    args.project = project  # for the options that only some of several targets take
    settings = project.settings_for(targets[0], args.target_protocol)
    if "max_stack" in args and (untested := project.untested_budgets(targets[0])):
        _say(untested)
    for action in args.parser._actions:
        if action.dest in settings and getattr(args, action.dest) in (None, []):
            value = settings[action.dest]
            setattr(args, action.dest, action.type(value) if isinstance(value, str) else value)
