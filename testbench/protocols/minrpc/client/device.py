"""A connection to a device."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self, cast, get_args

import numpy as np
import numpy.typing as npt

from testbench.errors import Error, LinkClosed, NotFound, ProtocolError, RemoteError, UsageError
from testbench.links.base import Link
from testbench.links.channel import DEFAULT_TIMEOUT
from testbench.links.console import ChannelConsole, Console
from testbench.protocols.minrpc.client.bare import BareRequester
from testbench.protocols.minrpc.client.framed import FramedChannel
from testbench.protocols.minrpc.client.leases import Lease, Ledger
from testbench.protocols.minrpc.client.remote import Function, Module, Remote, Tensor, element_type, extents
from testbench.protocols.minrpc.client.requester import Requester
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.packets import (
    Call,
    Code,
    HandleKind,
    Raised,
    Reply,
    Request,
    Result,
    Return,
    Syscall,
)
from testbench.protocols.minrpc.wire.values import (
    CPU,
    DType,
    FunctionRef,
    Handle,
    ModuleRef,
    ObjectRef,
    OwnedTensor,
    TensorRef,
    Value,
)
from testbench.text import printable_lines

# Gets the function, its arguments, and a callable that makes the call.
Interceptor = Callable[[Function, Sequence[Any], Callable[[], Any]], Any]

_VALUE_TYPES = frozenset(get_args(Value))
_LARGEST_PIECE = 1 << 19  # of a copy, so that its reply fits the host's buffer
_CAUTIOUS_PIECE = 192  # for firmware that does not say how large its buffer is
_CLOSE_TIMEOUT = 1.0


class Device:
    """A connection to a minRPC device, as `connect` makes it. It can be shared between threads.

    Any method that talks to the device raises a `DeviceError` if it does not answer, or answers wrongly.

    Args:
        link: The open link, which the connection then owns.
        timeout: The seconds that a reply may take, beside its time on the wire. It can be set later.

    Raises:
        HandshakeError: No session could be started.
    """

    def __init__(self, link: Link, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.link = link
        self._opened_by = os.getpid()
        self.timeout = timeout
        self.interceptor: Interceptor | None = None
        self._channel: Requester = FramedChannel(link) if link.traits.framed else BareRequester(link)
        self._ledger = Ledger(self._channel, self._request)
        self._lock = threading.RLock()
        self._globals: dict[str, Function] = {}
        self._library: Module | None = None
        self._closed = False
        self._channel.start(timeout)
        self._learn_limit()

    def _learn_limit(self) -> None:
        self._channel.max_packet = None
        with suppress(NotFound):
            limit = self.function(packets.MAX_PACKET_SIZE)()
            if not isinstance(limit, int) or limit <= packets.upload_overhead():
                raise ProtocolError(f"the device advertises a largest packet of {limit!r}, which is unusable")
            self._channel.max_packet = limit

    @property
    def max_packet(self) -> int | None:
        """The largest packet that the device advertises: its buffer less 11 bytes. None if it has none."""
        return self._channel.max_packet

    @cached_property
    def console(self) -> Console:
        """The text that the device prints between its frames. Raises `UsageError` if the link has none."""
        if not isinstance(self._channel, FramedChannel):
            raise UsageError(f"{self.link.traits.name} carries bare packets, so it has no console text")
        return ChannelConsole(self._channel, self._lock, self.timeout)

    @property
    def piece_size(self) -> int:
        """The most bytes of a tensor that one request moves."""
        if self.max_packet is None:
            return _CAUTIOUS_PIECE if self.link.traits.framed else _LARGEST_PIECE
        return min(self.max_packet - packets.upload_overhead(), _LARGEST_PIECE)

    def function(self, name: str) -> Function:
        """Return the global function called `name`. Raises `NotFound` if there is none."""
        function = self._globals.get(name)
        if function is None or not function._lease.live:
            handle = self._ask_for_handle(Syscall(Code.GetGlobalFunc, (name,)))
            if not handle:
                raise NotFound(f"the device has no global function {name!r}")
            function = self._globals[name] = self._adopt(FunctionRef(handle))
            function.name = name
        return function

    def system_lib(self) -> Module:
        """Return the module of the firmware's own functions. Raises `ProtocolError` if it is no module."""
        if self._library is None or not self._library._lease.live:
            try:
                function = self.function(packets.SYSTEM_LIB)
            except NotFound:
                function = self.function(packets.FFI_SYSTEM_LIB)
            library = function()
            if not isinstance(library, Module):
                raise ProtocolError(f"{function.name} gave {library!r}, not a module")
            self._library = library
        return self._library

    def empty(self, shape: int | Sequence[int], dtype: npt.DTypeLike | DType = "float32") -> Tensor:
        """Allocate a tensor on the device.

        Args:
            shape: Its extents, or its length.
            dtype: The type of its elements: one of numpy's, or one of TVM's such as `"bfloat16"`.

        Returns:
            The tensor, which holds whatever was in that memory.

        Raises:
            UsageError: The shape or the type is not valid.
            RemoteError: The device could not allocate it.
            ProtocolError: A 32-bit device claims to have allocated 4 GiB or more.
        """
        ref = TensorRef(0, extents(shape), element_type(dtype))
        if min(ref.shape, default=0) < 0:
            raise UsageError(f"the shape {ref.shape} has a negative extent")
        # TVM's allocator takes no request for nothing.
        asked = ref if ref.nbytes else TensorRef(0, (1,))
        try:
            address = self._ask_for_handle(Syscall(Code.DevAllocDataWithScope, (asked, None)))
        except RemoteError as error:
            raise RemoteError(
                f"the device could not allocate {ref.nbytes:,} bytes; it said: {error}"
            ) from None
        if not address:
            raise RemoteError(f"the device could not allocate {ref.nbytes:,} bytes; it gave a null address")
        lease = self._ledger.lease(Syscall(Code.DevFreeData, (CPU, Handle(address))))
        tensor = Tensor(self, TensorRef(address, ref.shape, ref.dtype), lease)
        if address < 1 << 32 <= ref.nbytes and self.link.traits.framed:  # it has cut the size to 32 bits
            tensor.free()
            raise ProtocolError(f"the device claims to have {ref.nbytes:,} bytes at the 32-bit {address:#x}")
        return tensor

    def array(self, data: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Tensor:
        """Return a new tensor with a copy of `data`, converted to `dtype` if given. Raises like `empty`."""
        array = np.asarray(data, dtype)
        return self.empty(array.shape, array.dtype).copy_from(array)

    def request(self, request: Request, timeout: float | None = None) -> Reply:
        """Send one packet as it is.

        Args:
            request: The packet, such as one from `strategies.packets`.
            timeout: The seconds for its reply, in place of the connection's.

        Returns:
            The reply's packet.

        Raises:
            RemoteError: The reply is an Exception.
            RequestTooLarge: The packet would overflow the device's buffer, and was not sent.
        """
        with self._lock:
            if self._ledger.abandoned:
                with suppress(RemoteError):  # a refused free is no failure of this request
                    self._ledger.free_abandoned()
            return self._request(request, timeout)

    def ping(self) -> None:
        """Send a harmless request, and wait for its reply. Raises `DeviceError` if none comes."""
        self.request(Syscall(Code.GetGlobalFunc, (packets.SYSTEM_LIB,)))

    def _request(self, request: Request, timeout: float | None = None) -> Reply:
        with self._lock:
            if self._closed:
                raise LinkClosed(f"the connection to {self.link.traits.name} was closed")
            reply = self._channel.request(request, self.timeout if timeout is None else timeout)
        if type(reply) is Raised:
            raise RemoteError(printable_lines(reply.text) or "the device gave no reason for its error")
        return reply

    def _ask_for_handle(self, request: Syscall) -> int:
        reply = self.request(request)
        assert isinstance(reply, Return) and isinstance(reply.value, Handle)  # noqa: PT018
        return reply.value.handle

    def call(self, function: Function, handle: int, args: Sequence[Any], timeout: float | None) -> Any:
        """Call `function`, which has this `handle`, with `args` and `timeout`, and return its result.

        It is how a `Function` reaches its device; call the `Function` itself.
        """
        plain = _VALUE_TYPES.issuperset(map(type, args))
        packet = Call(handle, tuple(args if plain else map(self._value, args)))
        if self.interceptor:
            return self.interceptor(function, args, lambda: self._result(packet, args, timeout))
        return self._result(packet, args, timeout)

    def _result(self, packet: Call, args: Sequence[Any], timeout: float | None) -> Any:
        reply = self.request(packet, timeout)
        assert isinstance(reply, Result)
        value = reply.value
        if isinstance(value, (int, float)):  # the commonest, and a check that fails is the slow kind
            return value
        if isinstance(value, (FunctionRef, ModuleRef, ObjectRef, OwnedTensor)):
            return self._adopt(value)
        if isinstance(value, TensorRef):  # with no owner, it can only be one of the arguments
            return next((arg for arg, sent in zip(args, packet.args, strict=True) if sent == value), value)
        return value

    def _value(self, arg: Any) -> Value:
        if type(arg) in _VALUE_TYPES:
            return cast(Value, arg)
        match arg:
            case Remote():
                return arg.ref_for(self)
            case np.generic():
                return self._value(arg.item())
            case np.dtype():
                return element_type(arg)
            case np.ndarray():
                raise UsageError("an array must be on the device to be an argument: pass device.array(...)")
            case bytes() | bytearray() | memoryview():
                return bytes(arg)
        for kind in bool, int, float, str:
            if isinstance(arg, kind):
                return kind(arg)
        raise UsageError(f"a {type(arg).__name__} cannot be sent as an argument")

    def _adopt(self, value: FunctionRef | ModuleRef | ObjectRef | OwnedTensor) -> Any:
        def lease(handle: int, kind: HandleKind) -> Lease:
            return self._ledger.lease(
                Syscall(Code.FreeHandle, (Handle(handle), int(kind))) if handle else None
            )

        match value:
            case FunctionRef():
                return (
                    Function(self, value, lease(value.handle, HandleKind.FUNCTION)) if value.handle else None
                )
            case ModuleRef():
                return Module(self, value, lease(value.handle, HandleKind.MODULE))
            case ObjectRef():
                return Remote(self, value, lease(value.handle, HandleKind.OBJECT))
        return Tensor(self, value.tensor, lease(value.owner, HandleKind.TENSOR))

    def reset(self) -> None:
        """Restart the device, which loses every tensor and handle. Raises `LinkError` if the link cannot."""
        with self._lock:
            self._channel.reset(self.timeout)
            self._learn_limit()

    def release_all(self) -> None:
        """Free every tensor and handle, newest first, and keep the connection."""
        with self._lock:
            for serial in reversed(list(self._ledger.held)):
                with suppress(RemoteError):
                    self._ledger.free(serial)

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy. Closing one does nothing, so the parent keeps its link."""
        return os.getpid() != self._opened_by

    def close(self) -> None:
        """Free what is left, if the device still answers, and close the link. The device keeps running."""
        if self.inherited:
            return
        with self._lock:
            if self._closed:
                return
            try:
                self.timeout = min(self.timeout, _CLOSE_TIMEOUT)
                with suppress(Error):
                    self.release_all()
            finally:
                self._closed = True
                self.link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
