"""What `soak` asks of an SMP device: its parameters, and an echo if it has one."""

import string
from collections.abc import Callable
from functools import partial
from random import Random

from testbench.errors import RemoteError, UsageError
from testbench.protocols.smp.client import SmpClient
from testbench.protocols.smp.messages import ECHO_OVERHEAD, letters
from testbench.protocols.smp.names import REQUESTS
from testbench.workers.protocol import Alive, Workload

_DEFAULT_SIZES = 1024, 128, 32  # MCUboot's replies have less room than its requests
_UNADVERTISED = 256  # bytes of a message, for a device that does not say


class SmpWorkload(Workload):
    """The client verifies each reply.

    Raises:
        UsageError: `call` is destructive or needs arguments, or the device has no echo of `size` characters.
    """

    def __init__(self, client: SmpClient, size: int | None, call: str | None) -> None:
        self._client, self._call = client, call
        if call and client.command(call).destructive:
            raise UsageError(f"--call {call}: a soak does not repeat a destructive request")
        if call and (keys := REQUESTS[call].types(optional=False)):
            raise UsageError(f"--call {call}: it needs {', '.join(keys)}, and a soak sends no arguments")
        room = (client.largest_message or _UNADVERTISED) - ECHO_OVERHEAD
        if size is not None and client.largest_message and size > room:
            raise UsageError(f"--size is {size:,} bytes, and an echo to this device holds {room:,}")
        self._size = 0
        for each in [min(default, room) for default in _DEFAULT_SIZES] if size is None else [size]:
            try:
                self._size = len(client.echo(letters(each)))
                break
            except RemoteError as error:
                if size is not None:
                    raise UsageError(f"--size has no use here: {error.message}") from None

    def request(self) -> Callable[[], object]:
        return partial(self._client.call, self._call) if self._call else self._client.ping

    def round_trip(self, rng: Random, alive: Alive) -> int:
        if self._size:
            alive()
            self._client.echo("".join(rng.choices(string.ascii_letters, k=self._size)))
        return 2 * self._size
