"""The flags, settings and names that the manual mentions exist."""

import argparse
import builtins
import importlib.util
import re
from functools import cache

import pytest

import testbench
from testbench.cli.main import COMMANDS
from tests.docs.manual import PAGES, ROOT, text_of

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def flags_of(parser):
    flags = set()
    for action in parser._actions:
        flags.update(action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            flags.update(*map(flags_of, action.choices.values()))
    return flags


@cache
def command_flags(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"testbench.cli.commands.{command}").configure(parser)
    return flags_of(parser)


@cache
def source():
    return "\n".join(path.read_text("utf-8") for path in (ROOT / "testbench").rglob("*.py"))


@each_page
def test_each_flag_is_one_that_a_parser_takes(page, pytestconfig):
    of_pytest = {name for group in pytestconfig._parser._groups for o in group.options for name in o.names()}
    of_compilers = "--gc-sections", "--param", "--wrap"
    of_sigrok = "--protocol-decoder-jsontrace", "--protocol-decoder-samplenum"
    known = {"--version", *of_compilers, *of_sigrok, *of_pytest}.union(*map(command_flags, COMMANDS))
    assert set(FLAG.findall(text_of(page))) - known == set()


@each_page
def test_each_command_line_has_its_own_commands_flags(page):
    lines = re.findall(r"(?:^|`|\$ )testbench ([a-z]+)([^`|#\n]*)", text_of(page), re.M)
    for command, rest in lines:
        assert command in COMMANDS
        own = re.sub(r"'[^']*'|\"[^\"]*\"", "", rest)  # a quoted target may hold another command
        assert set(FLAG.findall(own)) <= command_flags(command), command + rest


def test_the_plugins_flags_are_all_in_its_page(pytestconfig):
    flags = {name for option in pytestconfig._parser.getgroup("testbench").options for name in option.names()}
    assert flags - set(FLAG.findall(text_of(ROOT / "docs" / "pytest.md"))) == set()


@each_page
def test_each_name_exists(page, pytestconfig):
    text = text_of(page)
    for name in re.findall(r"(?<![\w./-])(?<!logger `)testbench\.(?!toml\b)(\w+)", text):
        assert name in testbench.__all__ or importlib.util.find_spec(f"testbench.{name}"), name
    for name in re.findall(r"`(@[\w.]+)", text):
        assert re.search(rf"^\s*{re.escape(name)}\b", source(), re.M) or hasattr(builtins, name[1:]), name
    markers = {re.match(r"\w+", line)[0] for line in pytestconfig.getini("markers")}
    for name in set(re.findall(r"`(testbench_\w+)", text)) - markers:
        pytestconfig.getini(name)  # it raises for a key that is not known
