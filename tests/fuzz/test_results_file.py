"""The JSON of `fuzz` keeps each key of its stored sample."""

import json
from pathlib import Path

from tests.emulator.motor import motor

SAMPLE = Path(__file__).parents[1] / "data" / "fuzz" / "version-1.json"


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return {path}
    is_by_name = path == ".usage.requests"
    return {found for key in value for found in key_paths(value[key], f"{path}.{'*' if is_by_name else key}")}


def test_a_reader_of_version_1_finds_its_keys(cli, tmp_path):
    firmware, description = motor()
    flags = "--cases", 5, "--seed", 1, "--max-stack", 64, "--out", tmp_path, "--json", tmp_path / "run.json"
    assert cli("fuzz", firmware, "--protocol", description, *flags).returncode == 1
    sample, today = (json.loads(path.read_text("utf-8")) for path in (SAMPLE, tmp_path / "run.json"))
    assert today["version"] == sample["version"] == 1
    assert key_paths(sample) <= key_paths(today)
