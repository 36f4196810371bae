"""Tests of the uploader, with the sensor node's firmware behind its port. README.md says how to run them."""

import subprocess
import sys

import pytest
import upload

TABLE = (5, -3, 0, 12, 7, -20, 1, 2)


def test_the_command_uploads_a_table(device_port, emulator):
    subprocess.run([sys.executable, upload.__file__, device_port, *map(str, TABLE)], check=True, timeout=60)
    assert emulator.get("corrections", "8h") == TABLE


def test_it_gives_up_if_the_end_is_never_confirmed(device_port, inject_faults):
    inject_faults("d2h:lose@upload_finish#*")
    with pytest.raises(upload.UploadError, match="no reply came"):
        upload.upload(device_port, TABLE, timeout=0.2)


@pytest.mark.testbench_each_fault(delay=0.3)
def test_the_table_arrives_whatever_the_line_does(device_port, emulator):
    upload.upload(device_port, TABLE, timeout=0.2)
    assert emulator.get("corrections", "8h") == TABLE
