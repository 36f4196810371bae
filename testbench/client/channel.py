"""A conversation with a device, one request at a time."""

import logging
from abc import ABC, abstractmethod

from testbench.errors import RequestTooLarge
from testbench.links.base import Link
from testbench.protocol.packets import LENGTH_SIZE, Reply, Request

DEFAULT_TIMEOUT = 5.0

device_log = logging.getLogger("testbench.device")


class Channel(ABC):
    """Nothing is ever sent twice, and a late reply is never taken for a later request's."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.max_packet: int | None = None  # the largest length field that the device takes, once it has said
        self.boots = 0  # rises whenever the device has lost its blocks and handles

    @abstractmethod
    def start(self, timeout: float) -> None:
        """Begin a session."""

    @abstractmethod
    def request(self, request: Request, timeout: float) -> Reply:
        """The reply, which may be an Exception but is of a kind that suits the request.

        `timeout` is the device's own time; the bytes' time on the wire is added to it.
        """

    def require_room(self, packet: bytes) -> None:
        if self.max_packet is not None and len(packet) - LENGTH_SIZE > self.max_packet:
            raise RequestTooLarge(
                f"this request is {len(packet) - LENGTH_SIZE:,} bytes, and the device takes"
                f" {self.max_packet:,} at most; it was not sent. Pass large data as a tensor"
            )

    def reset(self, timeout: float) -> None:
        self.link.reset()
        self.boots += 1
        self.start(timeout)


def open_channel(link: Link) -> Channel:
    """A channel of the kind that the link needs, not started yet."""
    if link.traits.framed:
        from testbench.client.framed import FramedChannel

        return FramedChannel(link)
    from testbench.client.bare import BareChannel

    return BareChannel(link)
