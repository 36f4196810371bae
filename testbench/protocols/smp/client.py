"""A connection to an SMP device, for tests. To update a device, use an update tool."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from testbench.errors import RequestTooLarge
from testbench.protocols.base.client import ErrorReply, MessageClient
from testbench.protocols.base.command import call as call_with
from testbench.protocols.base.message import Message
from testbench.protocols.smp import messages
from testbench.protocols.smp.channel import SmpChannel
from testbench.protocols.smp.messages import V2, Header
from testbench.protocols.smp.names import REQUESTS, Op
from testbench.protocols.smp.protocol import Smp


class SmpClient(MessageClient):
    """Each named request is a method too: `device.image_list().images`."""

    protocol: Smp
    _channel: SmpChannel

    @property
    def largest_message(self) -> int | None:
        """In bytes, with its header; None if the device advertises no buffer."""
        buffers = self._channel.buffers
        return buffers[0] - self.protocol.overhead if buffers else None

    def echo(self, d: str) -> str:
        """The text as it came back, which is checked to be the same. Raises as `call` does."""
        return str(self.call("echo", d=d).r)

    def call(self, name: str, /, **fields: Any) -> SimpleNamespace:
        """Send a request by its name, destructive or not. Any keys and values may be given.

        Returns:
            The reply's map, as attributes.

        Raises:
            UsageError: There is no such request, or CBOR cannot hold a value. Nothing was sent.
            RequestTooLarge: It does not fit the buffer that the device advertises. Nothing was sent.
            RemoteError: The device answered with an error. The exception's `reply` is that `Message`.
            DeviceTimeout: No reply came. The request may or may not have run.
            ProtocolError: The reply was another's, or was malformed.
        """
        self.command(name)
        known = REQUESTS[name]
        return SimpleNamespace(**self.send(known.group, known.command, fields, write=known.op is Op.WRITE))

    def send(
        self, group: int, command: int, fields: Mapping[str, Any] | None = None, *, write: bool = False
    ) -> dict[str, Any]:
        """Like `call`, for any request by its numbers. Returns the reply's map."""
        with self._lock:
            sequence = self._channel.samples.ping().id or 0
            header = Header(Op.WRITE if write else Op.READ, group, command, sequence, V2)
            reply = self.request(messages.request(header, fields or {}))
        return dict(reply.fields) if reply else {}

    def ping(self, **fields: Any) -> SimpleNamespace:
        """The device's parameters; or its error, since any reply shows that it is alive."""
        try:
            return self.call("parameters", **fields)
        except ErrorReply as error:
            return SimpleNamespace(**error.reply.fields)

    def request(self, request: Message, is_answered: bool = True) -> Message | None:
        size, usable = len(self.protocol.encode(request)), self.largest_message
        if usable and size > usable:
            raise RequestTooLarge(
                f"this request is {size:,} bytes, and the device has room for {usable:,}; it was not sent"
            )
        return super().request(request, is_answered)


def call(client: SmpClient, name: str, arguments: Sequence[str]) -> list[str]:
    """For `testbench call`. A request's optional keys may be given too."""
    client.command(name)
    return call_with(client, name, arguments, REQUESTS[name].fields)
