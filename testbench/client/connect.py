"""The way in."""

import os
from typing import Any, TextIO

from testbench.client.channel import DEFAULT_TIMEOUT
from testbench.client.device import Device
from testbench.errors import UsageError
from testbench.links.base import Link
from testbench.sim.link import SimulatorLink
from testbench.sim.mcu import Simulator
from testbench.targets.target import DEFAULT_TARGET, Target, parse_target


def open_link(target: str | os.PathLike[str] | Target = DEFAULT_TARGET, **options: Any) -> Link:
    """The bare link to a target, to wrap before `connect` or to write bytes to."""
    return (target if isinstance(target, Target) else parse_target(target, **options)).open()


def connect(
    target: str | os.PathLike[str] | Target | Link | Simulator = DEFAULT_TARGET,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    log: bool | TextIO = False,
    record: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Device:
    """Connect to a target string, an open link or a simulator.

    `timeout` is how long the handshake, and then each reply, may take beside its time on the wire. `log`
    shows the decoded traffic, on standard error or a stream, and `record` keeps it in a capture file. Other
    keywords are the target's options, such as `baud`.
    """
    if options and isinstance(target, Target | Link | Simulator):
        raise UsageError(f"{', '.join(options)} can only be given with a target string")
    if isinstance(target, Simulator):
        target = SimulatorLink(target)
    link = target if isinstance(target, Link) else open_link(target, **options)
    try:
        if log or record:
            from testbench.trace.channel import watch

            link = watch(link, log=log, record=record)
        return Device(link, timeout)
    except BaseException:
        link.close()
        raise
