"""What `soak` asks of a device that speaks a `MessageProtocol`: its ping, and an echo if it has one."""

from collections.abc import Callable
from random import Random

from testbench.errors import UsageError
from testbench.protocols.base.client import MessageClient
from testbench.protocols.base.fields import Field
from testbench.protocols.base.message import Message
from testbench.protocols.base.samples import Samples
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
        return lambda: self._client.request(samples.request(call) if call else samples.ping())

    def round_trip(self, rng: Random, alive: Alive) -> int:
        for _ in range(_TRIES if self._echo else 0):
            alive()
            if self._echo and (request := self._harmless_echo(rng)):
                self._client.request(request)
                return 2 * self._length * self._echo[1].sized.unit
        return 0

    def _harmless_echo(self, rng: Random) -> Message | None:
        assert self._echo
        protocol, (name, field) = self._protocol, self._echo
        data = field.holding(bytes(rng.choices(self._alphabet, k=self._length)))
        request = self._samples.request(name, **{field.name: data})
        if not self._samples.is_valid(request):
            return None
        frame = protocol.framing.encode(protocol.encode(request))
        return None if protocol.guard.is_hidden_in_wire(frame) else request
