"""Firmware as Intel HEX, S-records, UF2 or a raw binary, written without the product's libraries."""

import struct

from testbench.emulator.image.image import load_image


def flat(elf):
    """The lowest address, and the bytes from there on."""
    program = load_image(elf).program
    start, data = program.lowest_address, b""
    for section in sorted(program.sections, key=lambda section: section.load_address):
        if section.data:
            data = data.ljust(section.load_address - start, b"\xff") + section.data
    return start, data


def as_hex(start, data):
    def record(kind, offset, body):
        fields = struct.pack(">BHB", len(body), offset, kind) + body
        return f":{fields.hex()}{-sum(fields) & 0xFF:02x}\n".upper()

    rows = [
        record(4, 0, struct.pack(">H", start + at >> 16)) + record(0, start + at & 0xFFFF, data[at : at + 16])
        for at in range(0, len(data), 16)
    ]
    return "".join([*rows, record(1, 0, b"")]).encode()


def as_srec(start, data):
    def record(kind, address, body):
        fields = bytes([len(address) + len(body) + 1]) + address + body
        return f"S{kind}{fields.hex()}{~sum(fields) & 0xFF:02x}\n".upper()

    rows = [record(3, struct.pack(">I", start + at), data[at : at + 16]) for at in range(0, len(data), 16)]
    return "".join([record(0, bytes(2), b"probe"), *rows, record(7, bytes(4), b"")]).encode()


def as_uf2(start, data, flags=0x2000, family=0xE48BFF56):
    parts = [data[at : at + 256] for at in range(0, len(data), 256)]
    magic = 0x0A324655, 0x9E5D5157
    return b"".join(
        struct.pack("<8I476sI", *magic, flags, start + 256 * n, 256, n, len(parts), family, part, 0x0AB16F30)
        for n, part in enumerate(parts)
    )


def convert(elf, out):
    start, data = flat(elf)
    writers = {".hex": as_hex, ".srec": as_srec, ".uf2": as_uf2, ".bin": lambda _, data: data}
    out.write_bytes(writers[out.suffix](start, data))
    return out
