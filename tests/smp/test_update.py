"""`check --update`, on a bootloader that swaps soundly and on some that do not."""

import hashlib
import json
import random
import re
import shlex
import struct

import pytest

from tests.emulator.firmwares import swapper

FIRST_SLOT = 0x08008000


def image(seed):
    """In MCUboot's format, with a hash and no signature. It fills most of two pages."""
    code = random.Random(seed).randbytes(3000)
    hashed = struct.pack("<IIHHI", 0x96F3B83D, 0, 32, 0, len(code)).ljust(32, b"\0") + code
    return hashed + struct.pack("<4H", 0x6907, 40, 0x10, 32) + hashlib.sha256(hashed).digest()


@pytest.fixture
def check(cli, tmp_path):
    (tmp_path / "old.bin").write_bytes(image(1))
    (tmp_path / "new.bin").write_bytes(image(2))

    def run(*flags, update="new.bin", more=()):
        target = swapper(*flags), "--board", "stm32g071rb", "--load", f"old.bin@{FIRST_SLOT:#x}"
        options = "--protocol", "smp-raw", "--update", update, "--only", "update", "--seed", 1
        return cli("check", *target, *options, *more, cwd=tmp_path)

    return run


@pytest.mark.slow
def test_a_sound_bootloader_survives_clean_second_and_torn_cuts(check, tmp_path):
    done = check(more=["--strict", "--json", "results.json"])
    assert done.returncode == 0, done.stdout
    assert re.search(r"cut at \d+ of the 1,9\d\d places .*; --all-cuts tries all", done.stdout)
    [survey] = json.loads((tmp_path / "results.json").read_text())["power_cuts"]
    assert {cut["found"] for cut in survey["cuts"]} == {
        "the old image ran",
        "the new image ran, and was reverted",
    }
    assert {re.sub(r"\d+", "", cut["name"]) for cut in survey["cuts"]} == {"", "+", "t"}


@pytest.mark.slow
def test_a_swap_through_ram_fails_and_the_printed_command_repeats_that_cut(check, cli, tmp_path):
    done = check("-DSWAPS_IN_RAM")
    assert done.returncode == 1
    assert "called from swap at" in done.stdout
    [place] = re.findall(r"power cut \d+: .*", done.stdout)
    [command] = re.findall(r"repeat    testbench (.* --cut \d+ .*)", done.stdout)
    again = cli(*shlex.split(command), cwd=tmp_path)
    assert (again.returncode, place in again.stdout) == (1, True)


@pytest.mark.parametrize(
    ("flag", "happened"),
    [("-DNEVER_REVERTS", "it still runs after another boot"), ("-DKEEPS_STATUS", "the old one runs")],
)
def test_a_test_must_be_reverted_and_the_update_be_possible_again(check, flag, happened):
    assert check(more=["--cut", 1000]).returncode == 0
    done = check(flag, more=["--cut", 1000])
    assert (done.returncode, happened in done.stdout) == (1, True), done.stdout


def test_the_running_image_is_no_update(check):
    done = check(update="old.bin")
    assert (done.returncode, "give another build" in done.stdout + done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["loop://", "--protocol", "smp", "--unsafe"], "--update needs a firmware file"),
        (["sim://", "--protocol", "smp"], "--update needs a firmware file"),
        (["x.elf"], "--update is for --protocol smp"),
        (["x.elf", "--protocol", "smp"], "does not start with MCUboot's header"),
    ],
)
def test_it_runs_only_on_emulated_firmware_and_with_an_image(cli, tmp_path, arguments, message):
    (tmp_path / "x.elf").write_bytes(swapper().read_bytes())
    done = cli("check", *arguments, "--update", "x.elf", cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
