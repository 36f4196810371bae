"""A file of mocks, for each job."""

import json

import pytest

import testbench

CRASHES = """
def setup(emulator):
    # Once the host's byte is taken, the firmware finds an undefined instruction in its handler.
    emulator.write(emulator.address("on_byte"), bytes.fromhex("00de"))
"""

FAILS_LATER = """\
def setup(emulator):
    emulator.watch(0x40004404, look)
def look(access):
    raise {}
"""


def test_mocks_meet_the_first_boot_and_hold_after_a_reset_and_a_restore(mocked):
    (mocked / "mocks.py").write_text(
        (mocked / "mocks.py").read_text() + '    emulator.replace("is_high", lambda call: 0)\n'
        '    emulator.drive_pin("PC13", True)  # which would halt it\n'
    )
    with testbench.open_link(mocked / "app.elf", board="stm32f4", mocks=mocked / "mocks.py") as link:
        booted = link.snapshot()
        for then in (
            link.reset,
            lambda: link.restore(booted),
            lambda: link.emulator.power_cycle(1),
            link.close,
        ):
            link.send(b"?", 0)
            assert b"".join(iter(lambda: link.read(0.01), b"")) == b"-\x42\x33"
            then()


def test_call_takes_them_from_the_file_or_the_flag(cli, mocked):
    (mocked / "other.py").write_text("def setup(emulator):\n    emulator.set_adc(3, 0x070)")
    assert "66" in cli("call", "ping", cwd=mocked).stdout
    assert "reading=7" in cli("call", "ping", "--mocks", "other.py", cwd=mocked).stdout


def test_serve_has_them(cli_process, mocked):
    assert cli_process("serve", "--stdio", input="?", cwd=mocked, timeout=60).stdout == "-\x42\x33"


@pytest.mark.slow
def test_a_finding_says_that_it_needs_mocks_and_never_imports_them(cli, mocked):
    (mocked / "testbench.toml").unlink()
    (mocked / "mocks.py").write_text(CRASHES + "    open(__file__ + '.ran', 'w').close()\n")
    flags = "--board", "stm32f4", "--protocol", "raw"
    found = cli("fuzz", "app.elf", *flags, "--mocks", "mocks.py", "--workers", 2, "--cases", 4, cwd=mocked)
    assert found.returncode == 1, found.stderr
    assert "--mocks=mocks.py" in found.stdout
    assert all(json.loads(file.read_text())["mocks"] for file in mocked.glob("fuzz-out/findings/*.json"))
    (mocked / "mocks.py.ran").unlink()
    replay = "replay", "fuzz-out", "--target", "app.elf", *flags
    without = cli(*replay, cwd=mocked)
    assert without.returncode == 2
    assert "needs --mocks" in without.stdout
    assert not (mocked / "mocks.py.ran").exists()
    assert cli(*replay, "--mocks", "mocks.py", cwd=mocked).returncode == 1


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def setup(emulator)\n", "line 1"),
        ("pins = 1", "has no function setup(emulator)"),
        ("\nraise SystemExit(0)", "line 2: SystemExit"),
        (
            "def setup(emulator):\n    emulator.drive_pin('X', True)",
            "line 2: UsageError: the board has no pin",
        ),
        ("def setup(emulator):\n    emulator.reboot()", "line 2: UsageError: mocks cannot run"),
        ("def setup(emulator):\n    emulator.replace('is_high', lambda call: 1 / 0)", "line 2: ZeroDivision"),
        (
            "def setup(emulator):\n    emulator.answer(0x40020810, lambda: None)",
            "in the answer for 0x40020810",
        ),
        (
            "class S:\n    write = read = lambda *_: None\ndef setup(e):\n    e.attach_i2c(0x48, S())",
            "in read() of the I2C device at 0x48: TypeError",
        ),
    ],
)
def test_a_fault_of_the_file_is_named(cli, mocked, source, complaint):
    (mocked / "mocks.py").write_text(source)
    done = cli("call", "ping", cwd=mocked)
    assert done.returncode == 2
    assert "mocks.py" in done.stderr
    assert complaint in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("error", ["KeyError(7)", "__import__('testbench').DeviceTimeout('7')"])
@pytest.mark.parametrize(
    "words",
    [
        ["check"],
        ["fuzz", "--cases", "20"],
        ["fuzz", "--cases", "20", "--protocol", "raw", "--workers", "2"],
        ["soak", "--epochs", "1", "--seconds", "0.1"],
        ["serve", "--stdio"],
    ],
)
def test_what_a_mock_raises_later_is_never_the_fault_of_the_device(cli_process, mocked, words, error):
    (mocked / "mocks.py").write_text(FAILS_LATER.format(error))
    done = cli_process(*words, cwd=mocked, input="?", timeout=120)
    assert done.returncode == 2, done.stdout
    assert "mocks.py, line 4" in done.stderr
    assert not list(mocked.glob("fuzz-out/findings/*"))
