"""Fills in a case's placeholders from the device's own replies, and watches its calls."""

from testbench.errors import UsageError
from testbench.fuzz.case import Action
from testbench.fuzz.grammar import Lacking, RequestSender
from testbench.protocols.minrpc.checks.model import handle_of
from testbench.protocols.minrpc.checks.rig import MinRpcRig
from testbench.protocols.minrpc.fuzz import placeholders
from testbench.protocols.minrpc.fuzz.calls import member_lookup
from testbench.protocols.minrpc.fuzz.canaries import Canaries
from testbench.protocols.minrpc.fuzz.placeholders import PLACEHOLDER
from testbench.protocols.minrpc.fuzz.signature import name_of
from testbench.protocols.minrpc.wire import packets
from testbench.protocols.minrpc.wire.classic import CLASSIC
from testbench.protocols.minrpc.wire.codec import packet_code
from testbench.protocols.minrpc.wire.fields import U64, MalformedPacket
from testbench.protocols.minrpc.wire.packets import Call, Packet


class MinRpcSender(RequestSender):
    rig: MinRpcRig

    def prepare(self, restarted: bool) -> None:
        rig = self.rig
        if not restarted:
            rig.model.trim()
        known = {
            placeholders.SYSTEM_LIB: rig.handles.get(packets.SYSTEM_LIB),
            placeholders.GET_FUNCTION: rig.handles.get(packets.MODULE_GET_FUNCTION),
            placeholders.MAX_PACKET: rig.handles.get(packets.MAX_PACKET_SIZE),
            placeholders.LIBRARY: rig.handles.get("library"),
            placeholders.BUFFER: rig.capacity.promised,
        }
        self._bindings = {name.encode(): value for name, value in known.items() if value}

    def require(self, name: str) -> None:
        name = name_of(name)
        if not handle_of(self.perform(Action(CLASSIC.encode(member_lookup(name))))):
            raise UsageError(f"{self.rig.link.traits.name} has no function {name!r} in its system library")

    def _bound(self, placeholder: bytes) -> bytes:
        base, offset = placeholders.base_and_offset(placeholder)
        return U64.pack((self._bindings[base] + offset) % 2**64)

    def resolve(self, body: bytes) -> bytes:
        try:
            return PLACEHOLDER.sub(lambda match: self._bound(match[0]), body)
        except KeyError:
            raise Lacking("it needs a block or a handle that the device did not give") from None

    def perform(self, action: Action) -> Packet | None:
        if action.packet is None:
            self.rig.handshake()
            return None
        call = self._firmware_call(action)
        reply: Packet | None = self._with_canaries(action, *call) if call else super().perform(action)
        if action.binds and (handle := handle_of(reply)):
            self._bindings[action.binds.encode()] = handle
        return reply

    def _firmware_call(self, action: Action) -> tuple[str, Call] | None:
        """The request and the name of the function, if it runs one that `--call` names."""
        if packet_code(action.packet or b"") != packets.Code.CallFunc:
            return None
        try:
            packet: Packet | None = CLASSIC.decode(self.resolve(action.packet or b""))
        except MalformedPacket as error:
            packet = error.salvaged
        if isinstance(packet, Call) and (name := self.rig.model.runs(packet.function)):
            return name, packet
        return None

    def _with_canaries(self, action: Action, name: str, call: Call) -> Packet | None:
        canaries = Canaries(self.rig, name, call, seed=action.packet or b"")
        reply: Packet | None = super().perform(action)
        if reply is not None and self.rig.model.name_of(call.function) == name:  # a timer may not have run it
            self.count_call(name, isinstance(reply, packets.Result))
        canaries.verify()
        return reply
