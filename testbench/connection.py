"""The way in."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO, overload

from testbench.errors import UsageError
from testbench.links.base import Link, protocol_of
from testbench.links.channel import DEFAULT_TIMEOUT
from testbench.links.protocol import LinkProtocol
from testbench.links.transports.simulated import Simulated, SimulatorLink
from testbench.targets.target import DEFAULT_TARGET, Target, parse_target
from testbench.wire.loader import ProtocolLike, load_protocol

if TYPE_CHECKING:
    from testbench.protocols.minrpc.client.device import Device

TargetLike = str | os.PathLike[str] | Target


def open_link(target: TargetLike = DEFAULT_TARGET, **options: Any) -> Link:
    """Open the bare link to a target, to wrap before `connect` or to write bytes to.

    Args:
        target: A target string, such as `"/dev/ttyACM0"`, or the path of firmware.
        **options: The target's options, such as `baud` or `protocol`.

    Returns:
        The link, which the caller closes.

    Raises:
        UsageError: The target or an option is written wrongly.
        LinkError: The target cannot be opened.
    """
    return (target if isinstance(target, Target) else parse_target(target, **options)).open()


@overload
def connect(
    target: TargetLike | Link | Simulated = ...,
    *,
    timeout: float = ...,
    log: bool | TextIO = ...,
    record: str | os.PathLike[str] | None = ...,
    protocol: None = ...,
    **options: Any,
) -> Device: ...
@overload
def connect(
    target: TargetLike | Link | Simulated = ...,
    *,
    timeout: float = ...,
    log: bool | TextIO = ...,
    record: str | os.PathLike[str] | None = ...,
    protocol: ProtocolLike,
    **options: Any,
) -> Any: ...
def connect(
    target: TargetLike | Link | Simulated = DEFAULT_TARGET,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    log: bool | TextIO = False,
    record: str | os.PathLike[str] | None = None,
    protocol: ProtocolLike | None = None,
    **options: Any,
) -> Any:
    """Connect to a device.

    Args:
        target: A target string, the path of firmware, an open link or a simulator.
        timeout: Seconds that the start, and then each reply, may take beside their time on the wire.
        log: Show the decoded traffic, on standard error or on this stream.
        record: Keep the traffic in this capture file.
        protocol: A name, a `FILE.toml` or a `FILE.py:Class`. The default is the target's, or else minRPC.
        **options: The target's options, such as `baud`.

    Returns:
        The protocol's client, which owns the link. For minRPC that is a `Device`.

    Raises:
        UsageError: The target, the protocol or an option is written wrongly.
        LinkError: The target cannot be opened.
        DeviceError: The device does not answer, or answers wrongly.
    """
    if isinstance(target, str | os.PathLike):
        link = open_link(target, protocol=protocol, **options)
    elif options:
        raise UsageError(f"{', '.join(options)} can only be given with a target string")
    else:
        chosen = None if protocol is None else load_protocol(protocol)
        link = (
            target.open()
            if isinstance(target, Target)
            else target
            if isinstance(target, Link)
            else SimulatorLink(target)
        )
        if chosen:
            link.traits = replace(link.traits, protocol=chosen)
    try:
        if log or record:
            from testbench.trace.taps import watch

            link = watch(link, log=log, record=record)
        return LinkProtocol.of(protocol_of(link)).client(link, timeout)
    except BaseException:
        link.close()
        raise
