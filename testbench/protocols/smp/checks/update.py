"""An update by MCUboot's rules, with the power cut throughout the upload and the swap."""

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from testbench.checks import power, triage
from testbench.checks.check import Check, Effort, Risk
from testbench.checks.expectation import Forbidden
from testbench.errors import DeviceError, RemoteError, UsageError
from testbench.files import reading
from testbench.links.power_cuts import FlashRecording, PowerCut
from testbench.protocols.smp.client import SmpClient
from testbench.protocols.smp.protocol import UPDATES
from testbench.protocols.smp.rig import SmpRig
from testbench.text import count

MAX_IMAGE_SIZE = 16 << 20
_MAGIC = struct.pack("<I", 0x96F3B83D)
# The magic, a load address, and the sizes of the header, the protected TLVs and the code.
_HEADER = struct.Struct("<4sIHHI")
_HASHES = {32: "sha256", 48: "sha384", 64: "sha512"}  # by the size of a digest
_UPLOAD_OVERHEAD = 80  # bytes of the first request beside its data: the header, the keys and a hash
_SHORTEST_PIECE = 8
_STALLS = 3  # replies in a row that ask for no later offset
_MOST_CUTS = 48  # first cuts of each kind, unless all are asked for
_RESET_TIME = 1.0  # seconds; Zephyr resets a quarter of one after it has answered


def update_check(path: Path) -> Check:
    """Raises `UsageError` unless the file is an image for MCUboot."""
    with reading(path, MAX_IMAGE_SIZE, "an update"):
        image = path.read_bytes()
    if not image.startswith(_MAGIC):
        raise UsageError(
            f"{path} does not start with MCUboot's header: give the signed .bin that imgtool writes"
        )
    summary = (
        "After a power cut in an update, a whole image boots, a test is reverted, and it can be done again."
    )
    return Check("update", UPDATES, summary, Risk.WILD, partial(_run, image))


def _digest(read: Callable[[int, int], bytes], address: int, size: int) -> bytes:
    """Of the image that lies there, as MCUboot works it out; empty if there is no header."""
    magic, _, header, protected, code = _HEADER.unpack(read(address, _HEADER.size).ljust(_HEADER.size, b"\0"))
    if magic != _MAGIC or size not in _HASHES or code > MAX_IMAGE_SIZE:
        return b""
    return hashlib.new(_HASHES[size], read(address, header + code + protected)).digest()


@dataclass
class _Updater:
    """The rig sends nothing destructive, so a client on the same link does."""

    rig: SmpRig
    image: bytes
    old: bytes = b""  # the hashes
    new: bytes = b""

    def __post_init__(self) -> None:
        self.emulator = power.require_emulator(self.rig)
        self.connect()

    def connect(self) -> None:
        self.client = SmpClient(self.rig.protocol, self.rig.link, self.rig.timeout)

    def slots(self) -> list[dict[str, Any]]:
        listed = self.client.call("image-list").__dict__.get("images")
        slots = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        return [each for each in slots if not each.get("image") and isinstance(each.get("hash"), bytes)]

    def running(self) -> dict[str, Any]:
        active = [slot for slot in self.slots() if slot.get("active")]
        return (
            active[0]
            if len(active) == 1
            else self.rig.fail("one active image", f"{count(len(active), 'active image')} in the list")
        )

    def upload(self) -> None:
        room = max(self.rig.capacity.promised - _UPLOAD_OVERHEAD, _SHORTEST_PIECE)
        offset, stalls = 0, 0
        while offset < len(self.image):
            first = {"len": len(self.image), "sha": hashlib.sha256(self.image).digest()} if not offset else {}
            reply = self.client.call(
                "image-upload", off=offset, data=self.image[offset : offset + room], **first
            )
            wanted = getattr(reply, "off", None)
            stalls = 0 if type(wanted) is int and wanted > offset else stalls + 1
            if type(wanted) is not int or wanted < 0 or stalls == _STALLS:
                self.rig.fail("the upload to go on", f"at byte {offset:,} the device asks for {wanted!r}")
            offset = wanted

    def update(self) -> None:
        """Upload the image, mark it for a test, and reset."""
        self.upload()
        waiting = [slot["hash"] for slot in self.slots() if not slot.get("active")]
        if not waiting:
            self.rig.fail("the uploaded image in the list", "only the running one is listed")
        if waiting[0] == self.old:
            raise Forbidden(
                "that image is the one that runs, so a swap could not be seen: give another build"
            )
        self.new = waiting[0]
        self.client.call("image-state", hash=self.new, confirm=False)
        self.client.call("os-reset")
        self.emulator.await_restart(_RESET_TIME)
        self.connect()

    def require_whole(self, recording: FlashRecording, primary: int | None) -> str:
        """Which image runs. MCUboot may be built to boot one without a look at its hash."""
        slot = self.running()
        name = {self.old: "old", self.new: "new"}.get(slot["hash"])
        if not name:
            self.rig.fail("the old or the new image", "an image with a third hash runs")
        is_in_primary = primary is not None and not slot.get("slot")
        if is_in_primary and _digest(recording.read, primary or 0, len(self.old)) != slot["hash"]:
            self.rig.fail("a whole image", f"the {name} image runs, but its bytes do not have its hash")
        return name


def _primary_slot(recording: FlashRecording, digest: bytes) -> int | None:
    """Where the running image lies, now that it is the only one with that hash."""
    flash = recording.read(recording.flash.start, len(recording.flash))
    at = flash.find(_MAGIC)
    while at >= 0 and _digest(recording.read, recording.flash.start + at, len(digest)) != digest:
        at = flash.find(_MAGIC, at + 1)
    return recording.flash.start + at if at >= 0 else None


def _run(image: bytes, rig: SmpRig, effort: Effort) -> str:
    try:
        updater = _Updater(rig, image)
        updater.old = updater.running()["hash"]
        recording = power.record(rig, "the update", updater.update)
        running = updater.running()
    except RemoteError as error:  # the image may be for another device, or signed with another key
        raise Forbidden(f"the update was refused before any cut: {error.message}") from None
    except DeviceError as error:
        rig.blame("an update with no power cut", triage.of_error(error))
    if running["hash"] != updater.new:
        raise Forbidden(
            "even with no cut, the old image runs after the update: is the new one signed for it?"
        )
    primary, confirms_itself = _primary_slot(recording, updater.new), bool(running.get("confirmed"))

    def judge(cut: PowerCut) -> str:
        updater.connect()
        found = f"the {updater.require_whole(recording, primary)} image ran"
        if updater.running()["hash"] == updater.new:
            if confirms_itself:
                return f"{found}, and confirmed itself"
            updater.emulator.power_cycle(effort.seed)
            if updater.require_whole(recording, primary) != "old":
                rig.fail("an image that was not confirmed to be reverted", "it still runs after another boot")
            found += ", and was reverted"
        updater.update()
        if updater.require_whole(recording, primary) != "new":
            rig.fail("the new image to run after another update", "the old one runs")
        return found

    remark = power.survive_cuts(rig, "the update", recording, judge, replace(effort.cuts, limit=_MOST_CUTS))
    return (
        remark
        if primary is not None
        else f"{remark}. The image was not found in flash, so only its listed hash was compared"
    )
