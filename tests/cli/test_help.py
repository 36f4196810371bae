"""Each `--help` has an example, and the parser takes it."""

import re
import shlex

import pytest

from testbench.cli.main import COMMANDS, _parse

GROUPS = {"firmware": ["build", "info", "bugs"], "vm": ["dis", "verify", "run"], "dump": ["show", "diff"]}
NESTED = [f"{group} {command}" for group, commands in GROUPS.items() for command in commands]


@pytest.mark.parametrize("command", ["", *COMMANDS, *NESTED])
def test_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        _parse([*command.split(), "--help"])
    _, _, examples = capsys.readouterr().out.partition("examples:\n")
    lines = re.findall(r"^  testbench (.*?)(?:  .*| \| .*)?$", examples, re.M)
    assert any(line.startswith(command) for line in lines)
    for line in lines:
        assert _parse(shlex.split(line)).run
