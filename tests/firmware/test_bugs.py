"""Each planted bug has a trigger, which the sound server passes and the bug's build does not."""

from pathlib import Path

import pytest

from testbench.emulator.link import EmulatorLink
from testbench.errors import LinkClosed
from testbench.firmware.bugs import Bug, bugs
from testbench.firmware.toolchain import BuildError
from testbench.protocols.minrpc.wire.packets import (
    SYSTEM_LIB,
)
from tests.builds import built
from tests.firmware.peer import Peer, lookup
from tests.firmware.triggers import (
    MISSING,
    NOT_FOUND,
    TRIGGERS,
    invalid_escape,
)


def test_every_bug_has_a_trigger_and_a_description():
    assert set(TRIGGERS) == set(bugs())
    assert all(bug.description[0].isupper() for bug in bugs().values())


@pytest.mark.parametrize("bug", TRIGGERS)
def test_the_sound_server_passes_the_trigger(bug):
    with EmulatorLink(built("mps2-an385")) as link:
        assert TRIGGERS[bug][0](Peer(link))
        assert link.diagnose() is None


@pytest.mark.slow
@pytest.mark.parametrize("bug", TRIGGERS)
def test_the_bug_shows(bug):
    keeps_contract, stops_in = TRIGGERS[bug]
    with EmulatorLink(built("mps2-an385", bug=bug)) as link:
        peer = Peer(link)
        assert peer.ask(MISSING) == NOT_FOUND
        assert peer.ask(lookup(SYSTEM_LIB)).value.handle
        try:
            kept = keeps_contract(peer)
        except LinkClosed:
            kept = False
        stop = link.diagnose()
    assert not kept
    if stops_in is None:
        assert stop is None
    else:
        assert stops_in in [place.function for place in stop.chain[:2]], stop.lines()


def test_the_debug_information_points_at_the_patched_text():
    with EmulatorLink(built("mps2-an385", bug="escape-hang")) as link:
        invalid_escape(Peer(link))
        place = link.diagnose().chain[0]
    assert "for (;;)" in Path(place.file).read_text(encoding="utf-8").splitlines()[place.line - 1]


def test_a_patch_that_no_longer_fits_is_refused():
    stale = Bug("stale", "Stale", "--- a/src/heap.c\n+++ b/src/heap.c\n@@\n-no such line\n+another\n")
    with pytest.raises(BuildError, match=r"no longer fits src/heap\.c"):
        stale.patched_sources()
