import pytest

from tests.emulator.firmwares import HABITS, habits


@pytest.mark.slow
def test_a_soak_fails_when_the_firmware_restarts_between_two_replies(cli, tmp_path):
    description = tmp_path / "app.toml"
    description.write_text(HABITS.read_text() + "\n[requests.other]\nsend = \"'x'\"\nreply = \"'ok'\"\n")
    flags = "--board", "stm32f1", "--protocol", description, "--epochs", 1, "--seconds", 0.01
    assert cli("soak", habits("-DRESTARTS"), *flags).returncode == 0
    done = cli("soak", habits("-DRESTARTS"), *flags, "--call", "other")
    assert (done.returncode, "the device restarted" in done.stdout) == (1, True)
