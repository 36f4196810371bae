"""The fuzzer's grammar for SMP: requests of each group, conversations, and changes at each layer."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import cbor2

from testbench.checks.rig import Rig
from testbench.fuzz.case import Action, Case, Fill
from testbench.fuzz.grammar import EDGES, Generator, Grammar, RequestSender, String, as_bytes, shorter
from testbench.protocols.base.message import Role
from testbench.protocols.base.rig import MessageRig
from testbench.protocols.base.types.base import FieldType
from testbench.protocols.base.types.data import Array, Bytes, Text
from testbench.protocols.base.types.numbers import Bool
from testbench.protocols.smp import console, messages
from testbench.protocols.smp.allowed import named_groups
from testbench.protocols.smp.console import MORE, START, Harm
from testbench.protocols.smp.messages import HEADER_SIZE, V1, V2, Header, letters
from testbench.protocols.smp.names import GROUP_NAMES, REQUESTS, TYPES, Group
from testbench.protocols.smp.protocol import Smp
from testbench.protocols.smp.sim.images import MAGIC, make_image, read_image
from testbench.wire.frames import Direction

_FILES = "/lfs1/a", "/lfs/a", "/lfs1", "/lfs1/", "/", "/lfs1/../a", "/RAM:/a"
_WORDS = {
    "format": ("a", "snrvbmpio", "s", "z"),
    "query": ("mode", "active_b0_slot"),
    "type": ("crc32", "sha256"),
    "datetime": ("2024-02-29T23:59:59", "2024-13-32T25:61:61.999", "0000-00-00T00:00:00+99:99"),
    "argv": ("help", "kernel", "version", "uptime", "device", "list", "-h", '"', "\\"),
}
_NAMES: dict[int, Sequence[str]] = {
    Group.FILE: _FILES,
    Group.STATISTICS: ("smp_svr_stats", "flash_sim_stats", "flash_sim_thresholds"),
    Group.SETTINGS: ("a", "a/b", "bt/name", "a=b", "/"),
}
_OTHER_TYPES = [TYPES[name] for name in ("str", "bytes", "strings", "numbers")]
_ODD_TEXTS = "%s%n", "../", "\0", "é", "\n", "/"
# Items that an encoder does not make: unending, wrongly sized, reserved, tagged, or longer than they need be.
_ODD_HEX = """f6 f7 f4 ff 1c f97e00 fb7ff0000000000000 3bffffffffffffffff 1b0000000000000001 c100 d81840
    5f4161ff 7f6161ff 7f 9f bf 5affffffff 7affffffff 7bffffffffffffffff 9affffffff baffffffff 780161 61ff
    a0 80 a10101 bf6161ff"""
_ODD_ITEMS = [bytes.fromhex(item) for item in _ODD_HEX.split()]
_NESTS = (b"\x81", b""), (b"\x9f", b"\xff"), (b"\xa1\x00", b""), (b"\xc1", b"")
_STRAYS = START, MORE, b"\x06", b"\x04", b"\n", b"\r", b"\0", b"=", b"A", b"AAAA", b"\xff", b"\x1b[A", b"\t"


def _parts(body: bytes) -> tuple[Header, dict[str, Any]] | None:
    with suppress(ValueError):
        if len(body) >= HEADER_SIZE:
            return Header.read(body), messages.decode_map(body[HEADER_SIZE:])
    return None


def _destructive_group(body: bytes) -> str | None:
    """The name that `--call` has to give for this request, if it needs one."""
    request = REQUESTS.get(Header.read(body).name) if len(body) >= HEADER_SIZE else None
    return GROUP_NAMES[request.group] if request and request.destructive else None


def _with_string(header: Header, fields: dict[str, Any], key: str, text: bytes) -> bytes:
    """A text keeps its type even if it is no longer UTF-8."""
    value = cbor2.dumps(text)
    if isinstance(fields[key], str):
        value = bytes([value[0] | 0x20]) + value[1:]
    others = cbor2.dumps({k: v for k, v in fields.items() if k != key}, indefinite_containers=True)
    return header.pack(others[:-1] + cbor2.dumps(key) + value + b"\xff")


class SmpGenerator(Generator):
    """`named` are the groups whose destructive requests it makes too. It never makes a reset."""

    def __init__(self, rng: random.Random, named: Sequence[str]) -> None:
        super().__init__(rng, console.ConsoleFraming.checksum_size)
        self._named = named_groups(named)
        self._requests = [
            request
            for request in REQUESTS.values()
            if not request.destructive or (GROUP_NAMES[request.group] in named and request.name != "os-reset")
        ]
        self._weights = [1 + 2 * len(request.types()) for request in self._requests]

    def data(self, size: int) -> bytes:
        """Stray bytes for the line."""
        rng = self._rng
        if rng.random() < 0.3:
            return rng.randbytes(size)
        return b"".join(rng.choices(_STRAYS, k=size))[: size + 1]

    def _text(self, words: Sequence[str]) -> str:
        rng = self._rng
        if words and rng.random() < 0.7:
            return rng.choice(words)
        size = self.size(8) - 1
        text = (rng.choice(_ODD_TEXTS) * size)[:size] if rng.random() < 0.3 else letters(size)
        return (rng.choice(words) if words and rng.random() < 0.5 else "") + text

    def _value(self, group: int, key: str, kind: FieldType) -> Any:
        rng = self._rng
        match kind:
            case Text():
                return self._text(_NAMES.get(group, ()) if key == "name" else _WORDS.get(key, ()))
            case Bytes():
                return rng.choice([b"", MAGIC]) + rng.randbytes(rng.choice([0, 28, 32, self.size(7)]))
            case Bool():
                return rng.random() < 0.5
            case Array(item=Text()):
                return [self._text(_WORDS[key]) for _ in range(rng.choice([0, 1, 2, 2, 3, 21]))]
            case Array(item=item):
                return [self._value(group, key, item) for _ in range(rng.choice([0, 1, 2, 17]))]
        return rng.choice([0, 0, 1, rng.randrange(12), self.size(20), rng.choice(EDGES) % 2**32])

    def _action(self, name: str, /, **fields: Any) -> Action:
        rng = self._rng
        header = Header.of(name, rng.randrange(256), rng.choice([V1, V2]))
        return Action(header.pack(cbor2.dumps(fields, indefinite_containers=rng.random() < 0.2)))

    def _request(self) -> Action:
        rng = self._rng
        request = rng.choices(self._requests, self._weights)[0]
        required = request.types(optional=False)
        keys = {key: kind for key, kind in request.types().items() if key in required or rng.random() < 0.5}
        return self._action(
            request.name, **{k: self._value(request.group, k, kind) for k, kind in keys.items()}
        )

    def _pieces(self, name: str, data: bytes, first: dict[str, Any], /, **each: Any) -> list[Action]:
        step = self._rng.choice([32, 64, 67, 128, 200])
        return [
            self._action(name, **each, off=at, data=data[at : at + step], **({} if at else first))
            for at in range(0, len(data), step)
        ]

    def _image_upload(self) -> list[Action]:
        rng = self._rng
        data = make_image(rng.randbytes(self.size(7)), (rng.randrange(3), 0, 0))
        image = read_image(data)
        assert image
        if rng.random() < 0.5:  # a size in its header, or a length in its trailer
            at = rng.choice([8, 10, 12, 14, 16, len(data) - 38, len(data) - 36, len(data) - 34])
            data = data[:at] + (rng.choice(EDGES) % 2**16).to_bytes(2, "little") + data[at + 2 :]
        first = {"len": len(data)} | ({"sha": hashlib.sha256(data).digest()} if rng.random() < 0.5 else {})
        after = [
            self._action("image-list"),
            self._action("image-state", hash=image.hash, confirm=rng.random() < 0.5),
            self._action("image-erase"),
        ]
        return self._pieces("image-upload", data, first) + rng.sample(after, 2)

    def _file_transfer(self) -> list[Action]:
        rng = self._rng
        name, data = rng.choice(_FILES[:2]), rng.randbytes(self.size(8))
        uploads = self._pieces("file-upload", data, {"len": len(data)}, name=name)
        after = [
            self._action("file-download", name=name, off=0),
            self._action("file-download", name=name, off=rng.randint(0, len(data) + 1)),
            self._action("file-status", name=name),
            self._action("file-hash", name=name, type=rng.choice(_WORDS["type"]), off=rng.randrange(3)),
        ]
        return (uploads if "file" in self._named else []) + rng.sample(after, 2)

    def case(self) -> Case:
        rng = self._rng
        kind = rng.random()
        if kind < 0.25 and "image" in self._named:
            return tuple(self._image_upload())
        if kind > 0.85:
            return tuple(self._file_transfer())
        return tuple(self._request() for _ in range(rng.choice([1, 1, 2, 3, 5])))

    def large_case(self) -> Case:
        rng = self._rng
        stretch = rng.choice([-1, 0, 0, 1, 2, 4, rng.randint(-8, 8), self.size(10)])
        action = Action(self._request().packet, stretch=stretch, fill=rng.choice(list(Fill)))
        return (action, *self.case()[: rng.randrange(2)])

    def _odd_item(self) -> bytes:
        rng = self._rng
        match rng.randrange(5):
            case 0:
                (opening, closing), depth = rng.choice(_NESTS), self.size(8)
                return opening * depth + b"\x00" + closing * depth
            case 1:
                return cbor2.dumps(rng.choice(EDGES))
            case 2:
                return cbor2.dumps(self._value(0, "argv", rng.choice(_OTHER_TYPES)))
        return rng.choice(_ODD_ITEMS)

    def with_other_value(self, body: bytes) -> bytes:
        rng = self._rng
        if not (parts := _parts(body)):
            return self.with_other_bytes(body)
        header, fields = parts
        types = REQUESTS[header.name].types() if header.name in REQUESTS else {}
        pairs = {key: cbor2.dumps(key) + cbor2.dumps(value) for key, value in fields.items()}
        key = rng.choice([*types, *fields, "x"])
        if key in types and rng.random() < 0.5:
            value = cbor2.dumps(self._value(header.group, key, types[key]))
        elif type(fields.get(key)) is int and rng.random() < 0.5:
            value = cbor2.dumps(fields[key] + rng.choice([-4, -1, 1, 4]))
        else:
            value = self._odd_item()
        change = rng.choices(["replace", "repeat", "remove"], [6, 1, 1])[0]
        if change != "repeat":
            pairs.pop(key, None)
        items = list(pairs.values())
        if change != "remove":
            items.insert(rng.randint(0, len(items)), cbor2.dumps(key) + value)
        return header.pack(b"\xbf" + b"".join(items) + b"\xff")

    def with_other_bytes(self, body: bytes) -> bytes:
        rng = self._rng
        if len(body) < HEADER_SIZE:
            return body + rng.randbytes(1)
        header, rest = Header.read(body), body[HEADER_SIZE:]
        at = rng.randrange(len(rest) + 1)
        match rng.randrange(8):
            case 0:
                return header.pack(rest[:at])
            case 1:
                return header.pack(rest[:at] + self._odd_item() + rest[at:])
            case 2:
                return body[: rng.randrange(len(body))]
            case 3:
                return body + bytes(rng.choice([0, -len(body) % 4])) + (self._request().packet or b"")
            case 4:
                field, limit = rng.choice([("op", 8), ("version", 4), ("flags", 256), ("reserved", 8)])
                return header._replace(**{field: rng.randrange(limit)}).pack(rest)
            case 5:
                group = rng.choice([header.group, header.group, rng.randrange(64)])
                return header._replace(group=group, command=rng.choice([rng.randrange(12), 255])).pack(rest)
        byte = rng.choice([rng.randrange(256), 0x00, 0x7F, 0x9F, 0xBF, 0xFF])
        return header.pack(rest[:at] + bytes([byte]) + rest[at + 1 :])

    def damage(self, kind: str, at: int, size: int) -> tuple[int, int]:
        rng = self._rng
        match kind:
            case Harm.HEADER_LENGTH:
                return 0, rng.choice([-1, 1, 4, HEADER_SIZE - size, rng.randint(-size, size), 0x8000])
            case Harm.SHORT_PACKET:
                return rng.randrange(HEADER_SIZE + 2), 0
            case Harm.LINE_SIZE:
                return 0, rng.choice([1, 2, 3, rng.randint(1, console.LINE_DATA), 94, 96, 1000])
            case Harm.BASE64:
                return at, rng.choice([*b"=\0\n\r *\xff", rng.randrange(256)])
            case Harm.TEXT:
                return at, rng.choice([0, 1, 126, 127, 128, self.size(10)])
        return super().damage(kind, at, size)


class SmpSender(RequestSender):
    rig: MessageRig

    def perform(self, action: Action) -> Any:
        payload = super().perform(action)
        reply = payload and self.rig.protocol.read(payload, Direction.TO_HOST)
        if reply and (group := _destructive_group(action.packet or b"")):
            self.count_call(group, reply.role is Role.REPLY)
        return payload


class SmpGrammar(Grammar):
    callee = "group"
    # A stale buffer or a smashed stack shows in whichever request is at hand.
    setting = tuple(name for name, request in REQUESTS.items() if not request.destructive)

    def __init__(self, protocol: Smp) -> None:
        self._protocol = protocol
        self.damage_kinds = (*protocol.framing.damage_kinds, *protocol.framing.line_damage)
        self.plainest = protocol.encode(protocol.ping(0))

    def generator(self, rng: random.Random, may_call: Sequence[str]) -> Generator:
        return SmpGenerator(rng, may_call)

    def sender(self, rig: Rig) -> RequestSender:
        return SmpSender(self, rig)

    def mentions(self, body: bytes, name: str) -> bool:
        return _destructive_group(body) == name

    def strings(self, body: bytes) -> list[String]:
        if not (parts := _parts(body)):
            return []
        values = ((key, value) for key, value in parts[1].items() if isinstance(value, str | bytes))
        return [String(as_bytes(value), partial(_with_string, *parts, key)) for key, value in values]

    def describe(self, body: bytes) -> str:
        return self._protocol.describe(body, Direction.TO_DEVICE)

    def stretched(self, body: bytes, payload_size: int, fill: Fill, frame: bytes) -> bytes:
        """It grows in its last text or data, or else under a key that the device does not know."""
        if not (parts := _parts(body)):
            return body + bytes(max(0, payload_size - len(body)))
        header, fields = parts
        key = next((key for key in reversed(fields) if isinstance(fields[key], str | bytes)), "x")
        start, size = fields[key] if isinstance(fields.get(key), str | bytes) else b"", 0
        for _ in range(3):  # the head of a string grows with it
            grown = start + letters(size) if isinstance(start, str) else start + fill.make(size, frame)
            body = header.pack(cbor2.dumps(fields | {key: grown}))
            size = max(0, size + payload_size - len(body))
        return body

    def simpler(self, body: bytes) -> Iterator[bytes]:
        if len(body) < HEADER_SIZE:
            yield from shorter(body)
            return
        header, rest = Header.read(body), body[HEADER_SIZE:]
        if header.length != len(rest):
            yield from shorter(body)
            yield header.pack(rest[: header.length])
        yield Header(header.op, header.group, header.command).pack(rest, header.length - len(rest))
        if parts := _parts(body):
            for key, value in parts[1].items():
                yield header.pack(cbor2.dumps({k: v for k, v in parts[1].items() if k != key}))
                for each in shorter(value) if isinstance(value, str | bytes | list) else [0]:
                    yield header.pack(cbor2.dumps(parts[1] | {key: each}))
            return
        step = len(rest) // 2
        while step:  # CBOR that we cannot read, or that nests too deeply for us
            for at in range(0, len(rest), step)[:8]:
                yield header.pack(rest[:at] + rest[at + step :])
            step //= 2
