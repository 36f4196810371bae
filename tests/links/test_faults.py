import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import testbench
from testbench import FaultyLink
from testbench.links.wrappers.faults import parse_faults
from tests.links.peers import Scripted, echoes

DATA = bytes(range(200))


def through(faults, direction, chunks, seed=0):
    """The pieces that arrive, and the strikes."""
    inner = Scripted()
    link = FaultyLink(inner, faults, seed)
    pieces = inner.writes if direction == "h2d" else []
    for chunk in chunks:
        if direction == "h2d":
            link.send(chunk, 30)
        else:
            inner.output = chunk
            pieces += iter(lambda: link.read(30), b"")
    return pieces, list(link.struck)


both = pytest.mark.parametrize("direction", ["h2d", "d2h"])


@both
@pytest.mark.parametrize(
    ("fault", "arrives"),
    [("drop@2", [b"abde"]), ("repeat@2", [b"abccde"]), ("cut@2", [b"ab"]), ("drop@0,drop@4", [b"bcd"])],
)
def test_a_fault_strikes_its_offset(direction, fault, arrives):
    assert [b"".join(through(fault, direction, [b"a", b"bcde"])[0])] == arrives


@both
def test_a_flip_changes_one_bit_and_an_insert_adds_one_byte(direction):
    flipped = b"".join(through("flip@7", direction, [DATA])[0])
    assert (flipped[7] ^ 7).bit_count() == 1
    assert flipped[:7] + flipped[8:] == DATA[:7] + DATA[8:]
    longer = b"".join(through("insert@7", direction, [DATA])[0])
    assert longer[:7] + longer[8:] == DATA


@both
@pytest.mark.parametrize("fault", ["split@2", "stall@2+0.01"])
def test_splits_and_stalls_lose_nothing(direction, fault):
    assert through(fault, direction, [b"abcde"])[0] == [b"ab", b"cde"]


def test_a_fault_keeps_to_its_direction():
    assert through("d2h:drop:1", "h2d", [DATA]) == ([DATA], [])
    assert through("h2d:drop:1", "d2h", [DATA]) == ([DATA], [])


@both
@settings(max_examples=25)
@given(size=st.integers(1, 200), seed=st.integers(0, 99))
def test_the_damage_depends_on_the_seed_and_not_on_the_chunks(direction, size, seed):
    faults = "flip:0.05,drop:0.05,repeat:0.05,insert:0.05,split:0.1"
    chunks = [DATA[at : at + size] for at in range(0, len(DATA), size)]
    whole, chunked, other = (
        b"".join(through(faults, direction, *args)[0])
        for args in [([DATA], seed), (chunks, seed), ([DATA], seed + 1)]
    )
    assert whole == chunked != other


def test_a_rate_is_the_chance_for_each_byte_and_its_strikes_can_be_typed_back():
    data = DATA * 250
    pieces, struck = through("drop:0.01", "d2h", [data])
    assert 430 < len(struck) == len(data) - len(b"".join(pieces)) < 570
    pieces, struck = through("drop:0.05", "d2h", [DATA])
    assert through(",".join(map(str, struck)), "d2h", [DATA], seed=5)[0] == pieces


@both
def test_a_stall_past_the_deadline_is_a_timeout(direction):
    with pytest.raises(testbench.DeviceTimeout):
        testbench.connect(f"sim://?faults={direction}:stall@20+3600", timeout=0.05)


@both
def test_a_disconnect_lasts_until_a_reset(direction):
    with testbench.connect(faults=f"{direction}:disconnect@600") as device:
        with pytest.raises(testbench.LinkClosed, match="injected fault"):
            echoes(device, bytes(600))
        with pytest.raises(testbench.LinkClosed):
            echoes(device)
        device.reset()
        assert echoes(device)


@pytest.mark.parametrize("text", ["flip", "melt@3", "up:flip@1", "flip:2", "flip@-1", "drop@1+2", "flip:nan"])
def test_a_wrong_fault_is_refused(text):
    with pytest.raises(testbench.UsageError, match=text.replace("+", r"\+")):
        parse_faults(text)
