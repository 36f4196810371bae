import struct
from dataclasses import fields

import pytest

from testbench.workers import messages
from testbench.workers.job import EpochResult
from testbench.workers.messages import TO_PARENT, TO_WORKER, BadMessage, Type


def test_the_header_and_the_numbers_are_mindspores():
    assert [kind.value for kind in Type] == [0, 1, 2, 3, 4]
    assert messages.encode(Type.INTERRUPT) == struct.pack("=qii", 1, 0, 0)
    assert messages.encode(Type.ERROR, rc=2, msg="no") == struct.pack("=qii", 1, 4, 6) + b"\x08\x02\x12\x02no"


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (b"\1", "no header"),
        (struct.pack("=qii", 2, 0, 0), "version 2"),
        (struct.pack("=qii", 1, 65536, 0), "type 65536"),
        (struct.pack("=qii", 1, 32767, 0), "type 32767"),
        (struct.pack("=qii", 1, 2, 0), "type 2 cannot come this way"),
        (struct.pack("=qii", 1, 4, -1), "claims -1"),
        (struct.pack("=qii", 1, 4, 9) + b"\x08\x02", "claims 9"),
        (struct.pack("=qii", 1, 4, 2049) + bytes(2049), "limit is 2048"),
        (struct.pack("=qii", 1, 4, 1) + b"\x12", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused(frame, reason):
    with pytest.raises(BadMessage, match=reason):
        messages.decode(frame, TO_PARENT)


def test_a_worker_takes_no_result():
    with pytest.raises(BadMessage):
        messages.decode(messages.encode_result(0, 1, EpochResult()), TO_WORKER)


def round_trip(result):
    return messages.result_in(messages.decode(messages.encode_result(7, 9, result), TO_PARENT)[1])


@pytest.mark.parametrize("letter", ["x", "€", "\udc80"], ids=ascii)
def test_the_largest_result_fits(letter):
    numbers = {field.name: 2**63 - 1 for field in fields(EpochResult)}
    result = round_trip(EpochResult(**numbers | {"first_error": f"start{letter * 9000}end"}))
    assert (result.first_error[:5], result.first_error[-3:], result.heap_top) == ("start", "end", 2**63 - 1)


def test_statistics():
    result = round_trip(EpochResult.of([n / 1e6 for n in range(400, 0, -2)], 0.25, bytes_moved=1000))
    assert result == EpochResult(200, 250_000, 2, 400, 201, 202, 396, bytes_moved=1000)
    assert result.throughput == 4000


def test_an_idle_worker_has_no_latencies():
    assert round_trip(EpochResult.of([], 0)) == EpochResult(min_us=None, median_us=None)
