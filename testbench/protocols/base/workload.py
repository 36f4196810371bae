"""What `soak` asks of a device that speaks a `MessageProtocol`: its ping, an echo, and a setting."""

from collections.abc import Callable
from random import Random

from testbench.errors import ProtocolError, RemoteError, UsageError
from testbench.protocols.base.client import MessageClient
from testbench.protocols.base.fields import Field
from testbench.protocols.base.message import Message, show
from testbench.protocols.base.samples import Samples
from testbench.protocols.base.session import Session
from testbench.wire.frames import Direction
from testbench.workers.protocol import Alive, Workload

_DEFAULT_SIZE = 1024
_TRIES = 16  # to find data that hides no destructive request


class MessageWorkload(Workload):
    """The client verifies each reply, with every field that must come back.

    Raises:
        UsageError: `call` is no harmless request that is answered, or no echo can hold `size` bytes.
    """

    def __init__(self, client: MessageClient, size: int | None, call: str | None) -> None:
        self._client, self._call = client, call
        self._protocol = client.protocol if client.link.traits.disposable else client.protocol.read_only
        if not (call or self._protocol.has_ping):
            raise UsageError(
                f"{self._protocol.name} has no ping; name a request that is answered with --call"
            )
        self._samples = Samples(self._protocol)
        if call and client.command(call).destructive:
            raise UsageError(f"--call {call}: a soak does not repeat a destructive request")
        if call and self._protocol.requests[call].destructive:
            raise UsageError(f"--call {call}: a soak repeats a write only on a simulated or emulated device")
        if call and client.command(call).reply is None:
            raise UsageError(f"--call {call}: it has no reply, so it cannot be timed")
        self._prepared: set[str] = set()  # the requests whose setup and prerequisites have been sent
        self._settings = self._harmless_settings(client.link.traits.disposable)
        echoes = [each for each in self._samples.carriers if self._samples.is_echoed(*each)]
        self._echo = max(echoes, key=lambda each: self._room(*each), default=None)
        if self._echo is None:
            if size is not None:
                raise UsageError(
                    f"--size has no use with {self._protocol.name}: no request's data comes back"
                )
            return
        name, field = self._echo
        unit = field.sized.unit
        least, room = field.low * unit, self._room(name, field)
        if size is not None and not least <= size <= room:
            raise UsageError(f"--size is {size:,} bytes, and {name} takes {least:,} to {room:,}")
        self._length = (max(least, min(room, _DEFAULT_SIZE)) if size is None else size) // unit
        unfit = self._protocol.framing.forbidden_bytes + self._protocol.guard.avoided
        text = self._samples.pattern(256)
        self._alphabet = text if field.sized.is_text else bytes(range(256)).translate(None, unfit)

    def _harmless_settings(self, is_disposable: bool) -> list[Message]:
        """Valid requests whose values are read back. One that saves would wear the flash out."""
        protocol = self._protocol if is_disposable else self._protocol.read_only
        rules, session = protocol.state, Session(protocol.state)

        def is_harmless(name: str) -> bool:
            names = [name, *(each.name for each in session.prerequisites(name))]
            return not any(protocol.requests[each].destructive or each in rules.saves for each in names)

        # On a board a setting may be a motor's speed, so there it takes `--call` to change one.
        setters = [
            rule.setter
            for rule in rules.read_backs
            if (is_disposable or rule.setter == self._call)
            and is_harmless(rule.setter)
            and is_harmless(rule.reader)
        ]
        requests = [each for setter in dict.fromkeys(setters) for each in self._samples.variants(setter)]
        frames = [protocol.framing.encode(protocol.encode(each)) for each in requests]
        return [
            each
            for each, frame in zip(requests, frames, strict=True)
            if not protocol.guard.is_hidden_in_wire(frame)
        ]

    def _ask(self, request: Message) -> Message | None:
        """With the setup before the first of its name, and again after a refusal, as after a reset."""
        client = self._client
        if self._protocol.state.has_order and request.name not in self._prepared:
            if Session(self._protocol.state).prerequisites(request.name):
                client.send_setup(before=request.name)
            self._prepared.add(request.name)
        try:
            return client.request(client.filled(request), client.command(request.name).reply is not None)
        except RemoteError:
            self._prepared.discard(request.name)
            raise

    def _set_and_read(self, rng: Random) -> int:
        """Returns the bytes that were moved. A value that the device refuses is no error."""
        protocol, session, chosen = self._protocol, Session(self._protocol.state), rng.choice(self._settings)
        payload = protocol.encode(request := self._samples.request(chosen.name, **chosen.fields))
        try:
            reply = self._ask(request)
        except RemoteError:
            return 0
        session.learn(protocol.read(payload, Direction.TO_DEVICE) or request, reply)
        moved = len(payload)
        for each in session.readings():
            reply = self._ask(reading := self._samples.request(each.name, **each.values))
            if reply and (wrong := session.contradiction(reading, reply)):
                name, setting = wrong
                raise ProtocolError(
                    f"the device answered {reading} with {reply}, "
                    f"where {name} was set to {show(setting.value)}"
                )
            moved += len(protocol.encode(reply)) if reply else 0
        return moved

    def _room(self, name: str, field: Field) -> int:
        """The most bytes of data with which the request fits `max_payload`, whatever its id."""
        protocol, size = self._protocol, min(field.high, self._protocol.max_payload)
        while size > field.low:
            request = protocol.request(name, -1, **{field.name: field.holding(self._samples.pattern(size))})
            if (excess := len(protocol.encode(request)) - protocol.max_payload) <= 0:
                break
            size -= -(-excess // field.sized.unit)
        return int(max(size, field.low) * field.sized.unit)

    def request(self) -> Callable[[], object]:
        samples, call = self._samples, self._call
        return lambda: self._ask(samples.request(call)) if call else self._client.request(samples.ping())

    def round_trip(self, rng: Random, alive: Alive) -> int:
        moved = self._set_and_read(rng) if self._settings else 0
        for _ in range(_TRIES if self._echo else 0):
            alive()
            if self._echo and (request := self._harmless_echo(rng)):
                self._ask(request)
                return moved + 2 * self._length * self._echo[1].sized.unit
        return moved

    def _harmless_echo(self, rng: Random) -> Message | None:
        assert self._echo
        protocol, (name, field) = self._protocol, self._echo
        data = field.holding(bytes(rng.choices(self._alphabet, k=self._length)))
        request = self._samples.request(name, **{field.name: data})
        if not self._samples.is_valid(request):
            return None
        frame = protocol.framing.encode(protocol.encode(request))
        return None if protocol.guard.is_hidden_in_wire(frame) else request
