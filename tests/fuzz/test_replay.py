"""A finding passes only if all of it reached the device."""

import pytest

import testbench
from testbench import UsageError
from testbench.fuzz.case import Action
from testbench.fuzz.findings import Finding, load_finding
from testbench.fuzz.replay import replay
from testbench.protocols.minrpc.checks.requests import download, lookup, upload
from testbench.protocols.minrpc.fuzz.placeholders import BLOCKS, number
from tests.builds import built
from tests.checks import broken
from tests.described.protocols import described
from tests.fuzz.searches import NEEDS_4K, action, fuzz, on

LONG_NAME = action(lookup("no.such".ljust(600, "x")))


@pytest.mark.slow
def test_a_finding_that_the_heap_has_no_room_for_is_no_pass(cli, tmp_path):
    NEEDS_4K.write(tmp_path)
    Finding((action(lookup("no.such")),), "plain").write(tmp_path)
    small = cli("replay", tmp_path, "--target", built("mps2-an385", bug="ignored-offset", heap=1024))
    assert small.returncode == 2
    assert "could not be replayed" in small.stdout
    assert "request 2 was not sent" in small.stdout
    assert "as much memory" in small.stdout
    assert small.stdout.count("passes") == 1
    assert cli("replay", tmp_path, "--target", built("mps2-an385", bug="ignored-offset")).returncode == 1


def test_a_folder_with_no_findings_is_no_pass(cli, tmp_path):
    done = cli("replay", tmp_path)
    assert (done.returncode, "no finding to replay" in done.stderr) == (2, True)


def test_a_request_that_no_longer_fits_the_buffer_is_no_pass():
    with pytest.raises(UsageError, match="a buffer of at least 6"):
        replay(Finding((LONG_NAME,), "long", 1), testbench.open_link("sim://?rx_buffer=512"))


def test_a_request_that_no_longer_overflows_the_buffer_is_no_pass(tmp_path):
    finding = load_finding(Finding((LONG_NAME,), "overflow", 2, buffer=512).write(tmp_path))
    assert replay(finding, testbench.open_link("sim://?rx_buffer=512")) is None
    with pytest.raises(UsageError, match="a buffer of 512"):
        replay(finding, testbench.open_link())


def test_a_finding_that_a_strict_breach_cuts_short_is_no_pass():
    finding = Finding((action(download(0xDEAD0000, 4)), action(lookup("no.such"))), "later", 1)
    with pytest.raises(UsageError, match="clause 6 first"):
        replay(finding, broken.link_to("copy-past-block"))


def test_a_comparison_that_ends_early_is_no_pass():
    with pytest.raises(UsageError, match="cannot be compared after request 1"):
        replay(NEEDS_4K, testbench.open_link(), against=testbench.open_link("sim://?heap=1k"))


def test_a_finding_holds_only_requests_that_were_sent(tmp_path):
    fuzzer = fuzz(on(broken.link_to("copy-offset")), tmp_path, 0)
    fuzzer._inherited.append((action(upload(number(BLOCKS[3]), b"unbound")), *NEEDS_4K.case))
    fuzzer.step(lambda: False)  # with no time to shrink
    [discovery] = fuzzer.discoveries.values()
    assert discovery.finding.case == NEEDS_4K.case


def test_a_destructive_finding_is_withheld_for_that_reason_alone(cli, tmp_path):
    protocol = described('[requests.erase]\nsend = "55"\ndestructive = true')
    done = cli("replay", Finding((Action(b"\x55"),), protocol=protocol).write(tmp_path))
    assert done.returncode == 2
    assert "destructive" in done.stdout
    assert "memory" not in done.stdout.replace(str(tmp_path), "")
