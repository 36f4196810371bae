"""Check, log and fuzz microcontrollers that speak TVM's minRPC protocol.

What this package exports is its public API. Each name is imported at its first use, so that importing the
package, as pytest does for every suite, costs nothing.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EXPORTS = {
    "client.aot": ["AotModel"],
    "client.connect": ["connect", "open_link"],
    "client.device": ["Device"],
    "client.remote": ["Function", "Module", "Tensor"],
    "dump.diff": ["diff_dumps"],
    "dump.recorder": ["Dumper"],
    "errors": [
        "DeviceError",
        "DeviceReset",
        "DeviceTimeout",
        "Error",
        "FormatError",
        "HandshakeError",
        "LinkClosed",
        "LinkError",
        "NotFound",
        "ProtocolError",
        "RemoteError",
        "RequestTooLarge",
        "UsageError",
    ],
    "links.base": ["Link", "Traits"],
    "links.faults": ["FaultyLink"],
    "pytest_plugin.collect": ["contract_tests", "finding_tests"],
    "sim.mcu": ["Simulator"],
    "trace.channel": ["LoggingLink", "RecordingLink"],
    "trace.events": ["ViolationKind"],
    "trace.log": ["WireLog"],
    "trace.tvm_lines": ["ServerLog"],
    "vm.container": ["load_executable", "save_executable"],
    "vm.machine": ["VMError", "run_model"],
    "vm.values": ["ADT"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
