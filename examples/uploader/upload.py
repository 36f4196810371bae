"""Uploads a calibration table to the sensor node: python upload.py PORT CORRECTION...

It is a host program like any other: it needs pyserial, and knows nothing of the testbench.
"""

import binascii
import struct
import sys

import serial

LOGIN, UPLOAD_BEGIN, UPLOAD_DATA, UPLOAD_FINISH = 0x02, 0x40, 0x41, 0x42
REPLY = 0x80
PIN, TABLE_MAGIC = 0x1234, 0x5443
CHUNK = 16  # bytes
ATTEMPTS = 5


class UploadError(Exception):
    pass


def with_crc(payload):
    return payload + struct.pack("<H", binascii.crc_hqx(payload, 0))


def encode(payload):
    """COBS, for frames of under 254 bytes."""
    return b"".join(bytes([len(run) + 1]) + run for run in with_crc(payload).split(b"\0")) + b"\0"


def decode(frame):
    runs, rest = [], frame.removesuffix(b"\0")
    while rest:
        runs.append(rest[1 : rest[0]])
        rest = rest[rest[0] :]
    data = b"\0".join(runs)
    if with_crc(data[:-2]) != data:
        raise UploadError("a reply is damaged" if frame else "no reply came")
    return data[:-2]


def ask(port, request, body=b""):
    port.write(encode(bytes([request]) + body))
    reply = decode(port.read_until(b"\0"))
    if reply[:1] != bytes([REPLY | request]):
        raise UploadError(f"request {request:#04x} was answered with {reply.hex(' ')}")
    return reply[1:]


def send_table(port, corrections):
    table = struct.pack(f"<HH{len(corrections)}h", TABLE_MAGIC, len(corrections), *corrections)
    ask(port, LOGIN, struct.pack("<H", PIN))
    ask(port, UPLOAD_BEGIN, struct.pack("<H", len(table)))
    for offset in range(0, len(table), CHUNK):
        ask(port, UPLOAD_DATA, struct.pack("<I", offset) + table[offset : offset + CHUNK])
    if ask(port, UPLOAD_FINISH) != struct.pack("<H", len(corrections)):
        raise UploadError("the node has not taken the table")


def upload(name, corrections, timeout=1.0):
    """After any trouble it starts over. Resending one request would not do: the node finishes only once."""
    with serial.serial_for_url(name, 115200, timeout=timeout) as port:
        for _ in range(ATTEMPTS - 1):
            try:
                return send_table(port, corrections)
            except UploadError:
                port.read(4096)  # replies have no ids, so late ones must be waited out
        return send_table(port, corrections)


if __name__ == "__main__":
    try:
        upload(sys.argv[1], [int(word) for word in sys.argv[2:]])
    except (UploadError, serial.SerialException) as error:
        sys.exit(f"upload.py: {error}")
