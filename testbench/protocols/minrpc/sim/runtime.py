"""The simulated MCU above its link: a request in, a reply out."""

import random
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from testbench.protocols.minrpc.sim.heap import DEFAULT_HEAP, Heap, Refused
from testbench.protocols.minrpc.sim.samples import Kernel, sample_functions
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.packets import (
    VOID,
    Call,
    Code,
    CopyAck,
    CopyFrom,
    CopyTo,
    HandleKind,
    InitServer,
    Packet,
    Raised,
    Reply,
    Result,
    Return,
    Syscall,
)
from testbench.protocols.minrpc.wire.values import (
    CPU,
    NULL,
    DType,
    FunctionRef,
    Handle,
    ModuleRef,
    ObjectRef,
    OwnedTensor,
    Place,
    TensorRef,
    Value,
)

MAX_ARGS = 32  # firmware keeps arguments and shapes in static arrays
MAX_NDIM = 8
MAX_REPEAT = 1024  # timings in one reply
TENSOR_ALIGNMENT = 64  # what TVM's kernels assume

_SYSTEM_LIB = ModuleRef(0x8000)
_FIRST_FUNCTION = 0x8001_0000
_FIRST_TIMER = 0x9000_0000
_VALUE_TYPES = frozenset(get_args(Value))

_Native = Callable[..., Value | OwnedTensor]  # takes and returns values as they travel


class Runtime:
    """Serves every request, and refuses with an Exception whatever the contract's strict part forbids.

    Handles of functions and of the system library are static: valid once given out, and never really freed.
    """

    def __init__(
        self,
        max_packet: int,
        log: Callable[[str], None],
        heap: int = DEFAULT_HEAP,
        functions: Mapping[str, Kernel] | None = None,
    ) -> None:
        self.functions = sample_functions(log) | dict(functions or {})
        self.heap = Heap(heap)
        self._globals: dict[str, _Native] = {
            packets.SYSTEM_LIB: self._system_lib,
            packets.FFI_SYSTEM_LIB: self._system_lib,
            packets.MODULE_GET_FUNCTION: self._module_get_function,
            packets.MAX_PACKET_SIZE: lambda *_: max_packet,
            packets.TIME_EVALUATOR: self._time_evaluator,
            packets.RANDOM_FILL: self._random_fill,
        }
        self.reset()

    def reset(self) -> None:
        self.heap = Heap(self.heap.size)
        self._handles: dict[object, int] = {}
        self._natives: dict[int, _Native] = {}
        self._library_given = False
        self._timer = _FIRST_TIMER
        self._owned: set[int] = set()  # blocks that hold tensors which functions returned
        self._random = random.Random(0)

    def serve(self, request: Packet) -> Reply | None:
        try:
            if type(request) is Call:  # by far the commonest, and a match is slow
                return self._call(request)
            match request:
                case CopyTo():
                    self._memory(request.tensor, len(request.data))[:] = request.data
                    return VOID
                case CopyFrom():
                    return CopyAck(bytes(self._memory(request.tensor, request.size)))
                case Syscall():
                    return Return(self._syscall(request))
                case InitServer(packets.PROTOCOL_VERSION, ()):
                    return VOID
                case InitServer():
                    raise Refused(f"InitServer takes version {packets.PROTOCOL_VERSION} and no arguments")
                case packets.Empty() | packets.Shutdown():
                    return None
            raise Refused(f"{Code(request.code).name} is a reply, not a request")
        except Refused as refusal:
            return Raised(str(refusal))

    def _syscall(self, request: Syscall) -> Value:
        args: tuple[Any, ...] = request.args  # the codec has checked their types
        if args and isinstance(args[0], Place) and request.code != Code.DevGetAttr:
            _require_cpu(args[0])
        match request.code:
            case Code.GetGlobalFunc:
                native = self._globals.get(args[0])
                return Handle(self._give(native, native)) if native else NULL
            case Code.FreeHandle:
                self._free_handle(args[0].handle, *args[1:])
            case Code.DevGetAttr:
                return int(args[0] == CPU) if args[1] == 0 else None  # attribute 0: does it exist?
            case Code.DevAllocData:
                return Handle(self.heap.allocate(args[1], args[2]))
            case Code.DevAllocDataWithScope:
                if args[1] not in (None, "", "global"):
                    raise Refused("this device has only global memory")
                return Handle(self.heap.allocate(_size(args[0]), TENSOR_ALIGNMENT))
            case Code.DevFreeData:
                self.heap.free(args[1].handle)
                self._owned.discard(args[1].handle)
            case Code.CopyAmongRemote:
                _require_no_stream(args[2])
                size = _size(args[0])
                if size != _size(args[1]):
                    raise Refused("CopyAmongRemote takes tensors of one size")
                self._memory(args[1], size)[:] = self._memory(args[0], size)
            case Code.DevCreateStream | Code.DevGetCurrentStream:
                return NULL
            case Code.DevStreamSync | Code.DevFreeStream | Code.DevSetStream:
                _require_no_stream(args[1])
            case Code.DevSetDevice:
                pass
            case _:
                raise Refused(f"unknown system call {request.code}")
        return None

    def _memory(self, tensor: TensorRef, size: int) -> memoryview:
        _require_usable(tensor)
        return self.heap.view(tensor.address, tensor.offset, size)

    def _give(self, key: object, native: _Native) -> int:
        handle = self._handles.setdefault(key, _FIRST_FUNCTION + len(self._handles))
        self._natives[handle] = native
        return handle

    def _free_handle(self, handle: int, kind: int | None = None) -> None:
        if handle in self._owned and kind in (HandleKind.TENSOR, None):
            self._owned.remove(handle)
            self.heap.free(handle)
            return
        is_function = handle in self._natives or _FIRST_TIMER < handle <= self._timer
        is_module = self._library_given and handle == _SYSTEM_LIB.handle
        if not (is_function and kind in (HandleKind.FUNCTION, None)) and not (
            is_module and kind in (HandleKind.MODULE, None)
        ):
            raise Refused(f"{handle:#x} is not a handle of that kind")

    def _call(self, call: Call) -> Result:
        native = self._natives.get(call.function)
        if native is None:
            raise Refused(f"{call.function:#x} is not a function")
        if len(call.args) > MAX_ARGS:
            raise Refused(f"a call takes at most {MAX_ARGS} arguments")
        for arg in call.args:
            if isinstance(arg, (TensorRef, ModuleRef, FunctionRef, ObjectRef)):
                self._require_given(arg)
        return Result(native(*call.args))

    def _require_given(self, arg: TensorRef | ModuleRef | FunctionRef | ObjectRef) -> None:
        if isinstance(arg, TensorRef):
            self._memory(arg, _size(arg))
        elif not (arg == _SYSTEM_LIB and self._library_given) and not (
            isinstance(arg, FunctionRef) and arg.handle in self._natives
        ):
            raise Refused(f"{arg.handle:#x} is not a handle of that kind")

    def _system_lib(self, *_: Value) -> ModuleRef:
        self._library_given = True
        return _SYSTEM_LIB

    def _module_get_function(self, *args: Value) -> FunctionRef | None:
        match args:
            case (ModuleRef(), str(name), int()):
                return FunctionRef(self._give(name, self._native(name))) if name in self.functions else None
        raise Refused("ModuleGetFunction takes a module, a name and an int")

    def _random_fill(self, *args: Value) -> None:
        match args:
            case (TensorRef() as tensor,):
                self._memory(tensor, tensor.nbytes)[:] = self._random.randbytes(tensor.nbytes)
            case _:
                raise Refused("random_fill takes one tensor")

    def _time_evaluator(self, *args: Any) -> FunctionRef:
        if tuple(map(type, args)) != (ModuleRef, str, *[int] * 9, str):
            raise Refused("RPCTimeEvaluator takes a module, a name, nine ints and a string")
        name, (number, repeat, min_ms) = args[1], args[4:7]
        if name not in self.functions:
            raise Refused(f"the system library has no function {name!r} to time")
        if not (0 < number < 2**31 and 0 < repeat <= MAX_REPEAT and 0 <= min_ms < 2**31):
            raise Refused(f"number must be positive, and repeat from 1 to {MAX_REPEAT}")
        timed = self._native(name, keep_result=False)

        def mean_seconds(values: tuple[Value, ...]) -> float:
            start, runs = time.perf_counter(), 0
            while runs < number or time.perf_counter() - start < min_ms / 1000:
                timed(*values)
                runs += 1
            return (time.perf_counter() - start) / runs

        def timer(*values: Value) -> bytes:
            timed(*values)  # a warm-up, as in TVM
            return struct.pack(f"<{repeat}d", *(mean_seconds(values) for _ in range(repeat)))

        self._natives.pop(self._timer, None)  # only the newest works, as on real firmware
        self._timer += 1
        self._natives[self._timer] = timer
        return FunctionRef(self._timer)

    def _native(self, name: str, keep_result: bool = True) -> _Native:
        """A library function that sees numpy views, behind the interface of one that sees descriptors."""

        def native(*values: Value) -> Value | OwnedTensor:
            try:
                args: Sequence[Any] = values
                if TensorRef in map(type, values):
                    args = [self._view(value) if type(value) is TensorRef else value for value in values]
                result: Value = self.functions[name](*args)
                if not keep_result:
                    return None
                if type(result) in _VALUE_TYPES:
                    return result
                if isinstance(result, np.ndarray):
                    given = (value for value, arg in zip(values, args, strict=True) if arg is result)
                    return next(given, None) or self._own(result)
                return _as_value(result)
            except Refused:
                raise
            except Exception as error:
                raise Refused(f"{name}: {type(error).__name__}: {error}") from error

        return native

    def _view(self, tensor: TensorRef) -> np.ndarray:
        dtype, shape = tensor.dtype.numpy_layout(tensor.shape)
        return np.ndarray(shape, dtype, self._memory(tensor, tensor.nbytes))

    def _own(self, array: np.ndarray) -> OwnedTensor:
        dtype = DType.parse(array.dtype.name)
        tensor = TensorRef(self.heap.allocate(array.nbytes, TENSOR_ALIGNMENT), array.shape, dtype)
        self._view(tensor)[...] = array
        self._owned.add(tensor.address)
        return OwnedTensor(tensor, tensor.address)


def _as_value(result: Any) -> Value:
    value: Value = result.item() if isinstance(result, np.generic) else result
    if type(value) not in _VALUE_TYPES:
        raise TypeError(f"a {type(value).__name__} cannot be returned over the link")
    return value


def _require_cpu(place: Place) -> None:
    if place != CPU:
        raise Refused(f"this device has only cpu(0), not {place}")


def _require_no_stream(stream: Handle) -> None:
    if stream != NULL:
        raise Refused(f"{stream.handle:#x} is not a stream")


def _require_usable(tensor: TensorRef) -> None:
    _require_cpu(tensor.place)
    if len(tensor.shape) > MAX_NDIM:
        raise Refused(f"a tensor has at most {MAX_NDIM} dimensions")


def _size(tensor: TensorRef) -> int:
    _require_usable(tensor)
    if min(tensor.shape, default=0) < 0:
        raise Refused(f"the shape {list(tensor.shape)} has a negative extent")
    return tensor.nbytes
