from . import strategies
from .connection import connect, open_link
from .dump.diff import diff_dumps
from .dump.recorder import Dumper
from .emulator.control import Emulator
from .errors import (
    DeviceError,
    DeviceReset,
    DeviceTimeout,
    Error,
    FormatError,
    HandshakeError,
    LinkClosed,
    LinkError,
    NotFound,
    ProtocolError,
    RemoteError,
    RequestTooLarge,
    UsageError,
)
from .links.base import Link, Traits
from .links.console import Console
from .links.power_cuts import PowerCut
from .links.wrappers.faults import FaultyLink
from .protocols.base.message import Command, Message
from .protocols.base.protocol import MessageProtocol
from .protocols.minrpc.client.aot import AotModel
from .protocols.minrpc.client.device import Device
from .protocols.minrpc.client.remote import Function, Module, Tensor
from .protocols.minrpc.sim.mcu import Simulator
from .protocols.minrpc.trace.tvm_lines import ServerLog
from .pytest_plugin.collect import contract_tests, finding_tests
from .trace.events import ViolationKind
from .trace.log import WireLog
from .trace.taps import LoggingLink, RecordingLink
from .vm.container import load_executable, save_executable
from .vm.machine import VMError, run_model
from .vm.values import ADT
from .wire.checksums import Checksum
from .wire.framings.cobs import Cobs
from .wire.framings.custom import CustomFraming
from .wire.framings.escaped import Hdlc, Slip
from .wire.framings.length_prefix import LengthPrefix
from .wire.framings.line import Line
from .wire.framings.modbus import ModbusRtu

__all__ = [
    "ADT",
    "AotModel",
    "Checksum",
    "Cobs",
    "Command",
    "Console",
    "CustomFraming",
    "Device",
    "DeviceError",
    "DeviceReset",
    "DeviceTimeout",
    "Dumper",
    "Emulator",
    "Error",
    "FaultyLink",
    "FormatError",
    "Function",
    "HandshakeError",
    "Hdlc",
    "LengthPrefix",
    "Line",
    "Link",
    "LinkClosed",
    "LinkError",
    "LoggingLink",
    "Message",
    "MessageProtocol",
    "ModbusRtu",
    "Module",
    "NotFound",
    "PowerCut",
    "ProtocolError",
    "RecordingLink",
    "RemoteError",
    "RequestTooLarge",
    "ServerLog",
    "Simulator",
    "Slip",
    "Tensor",
    "Traits",
    "UsageError",
    "VMError",
    "ViolationKind",
    "WireLog",
    "connect",
    "contract_tests",
    "diff_dumps",
    "finding_tests",
    "load_executable",
    "open_link",
    "run_model",
    "save_executable",
    "strategies",
]
