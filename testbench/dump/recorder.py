"""Dumps the tensors of every call that goes through a connection."""

import hashlib
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from testbench.dump.format import TYPE_NUMBERS, UNDEFINED, Dump, DumpedTensor
from testbench.errors import UsageError
from testbench.files import write_atomically
from testbench.protocols.minrpc.client.device import Device
from testbench.protocols.minrpc.client.remote import Function, Tensor
from testbench.protocols.minrpc.wire import packets
from testbench.text import printable

MODES = "all", "input", "output"
_MAX_NAME = 200  # bytes, which leaves room for the time in the 255 of a file's name
# What the client calls for its own purposes.
_PLUMBING = {
    packets.SYSTEM_LIB,
    packets.FFI_SYSTEM_LIB,
    packets.MODULE_GET_FUNCTION,
    packets.MAX_PACKET_SIZE,
    packets.TIME_EVALUATOR,
}


def file_name(op_name: str) -> str:
    """One harmless part of a path, whatever the name."""
    name = re.sub(r'[/\\.:*?"<>|]', "_", printable(op_name)) or "_"
    if len(encoded := name.encode()) > _MAX_NAME:
        name = (
            f"{encoded[: _MAX_NAME - 17].decode(errors='ignore')}_{hashlib.sha256(encoded).hexdigest()[:16]}"
        )
    return name


def parse_steps(text: str) -> list[range]:
    """A filter such as `0_5_10-20`. Its ranges include both ends."""
    ranges = []
    for part in text.split("_") if text else []:
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part.strip())
        steps = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not steps:
            raise UsageError(f"{text!r} is not a list of steps, such as 0_5_10-20")
        ranges.append(steps)
    return ranges


def _download(value: Any) -> DumpedTensor | None:
    if not isinstance(value, Tensor):
        return None
    array = value.numpy()
    # Lanes are an axis.
    number = TYPE_NUMBERS.get(value.dtype) or TYPE_NUMBERS.get(array.dtype.name, UNDEFINED)
    return DumpedTensor(number, array.shape, array.tobytes(), address=value.address)


class Dumper:
    """Inside its `with`, each call on a connection leaves its input and output tensors in files.

    Args:
        device: The connection.
        folder: Where the files go.
        mode: `"all"`, `"input"` or `"output"`.
        steps: Which calls of each function to dump, counted from 0, as in `"0_5_10-20"`. The default is all.
        outputs: By function name, how many of the last arguments are outputs. The default is one, if it is a
            tensor. A tensor that a call returns is an output too.

    Raises:
        UsageError: `mode` or `steps` is written wrongly, or the connection has a dumper already.
    """

    def __init__(
        self,
        device: Device,
        folder: str | os.PathLike[str],
        *,
        mode: str = "all",
        steps: str = "",
        outputs: Mapping[str, int] | None = None,
    ) -> None:
        if mode not in MODES:
            raise UsageError(f"the mode of a dump is one of {', '.join(MODES)}, not {mode!r}")
        self.outputs = dict(outputs or {})
        self._device = device
        self._folder = Path(folder)
        self._mode = mode
        self._steps = parse_steps(steps)
        self._calls: Counter[str] = Counter()
        self._time = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        if self._device.interceptor:
            raise UsageError("the calls of this connection are intercepted already")
        self._device.interceptor = self
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._device.interceptor = None

    def __call__(self, function: Function, args: Sequence[Any], call: Callable[[], Any]) -> Any:
        """Make the `call` of `function`, dump the tensors among its `args`, and return its result.

        The connection calls this. Raises `UsageError` if `outputs` counts more arguments than there are.
        """
        name = function.name
        if name in _PLUMBING:
            return call()
        with self._lock:
            step = self._calls[name]
            self._calls[name] += 1
            if self._steps and not any(step in steps for steps in self._steps):
                return call()
            split = len(args) - self.outputs.get(name, bool(args) and isinstance(args[-1], Tensor))
            if not 0 <= split <= len(args):
                raise UsageError(
                    f"{name} cannot have {self.outputs[name]} outputs among {len(args)} arguments"
                )
            if split and self._mode != "output":  # first, so that they are there if the call kills the device
                self._write(step, Dump(printable(name), 0, inputs=[_download(arg) for arg in args[:split]]))
            result = call()
            if self._mode != "input":
                outputs = list(args[split:])
                outputs += [result] if all(result is not output for output in outputs) else []
                for position, output in enumerate(outputs):
                    if tensor := _download(output):
                        self._write(step, Dump(printable(name), 0, outputs=[*[None] * position, tensor]))
            return result

    def _write(self, step: int, dump: Dump) -> None:
        name = file_name(dump.op_name)
        folder = self._folder
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for part in "0", name, "0", str(step):  # the first is the device's number
            folder /= part
            folder.mkdir(0o700, exist_ok=True)
        while True:
            # Times only rise, so they give the order of the calls even if the clock is coarse or is set back.
            dump.time = self._time = max(time.time_ns() // 1000, self._time + 1)
            path = folder / f"{name}.{dump.time}"
            try:
                path.touch(0o600, exist_ok=False)  # claims the name against any other writer
                break
            except FileExistsError:
                continue
        try:
            write_atomically(path, dump.encode())
        except BaseException:
            path.unlink()
            raise
        path.chmod(0o600)
