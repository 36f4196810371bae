"""The two ways to run firmware under gdb: by playing a rehearsed finding, and live."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from testbench.emulator.gdb_server.server import GdbServer, Restart, Signal
from testbench.emulator.link import EmulatorLink
from testbench.errors import Error, LinkClosed, NeverListened, Stop
from testbench.links.base import Emulator, Link, LinkWrapper

_ENDED = "The finding has ended. The firmware can run on, with no more input."
_DIVERGED = "The timing is no longer that of the run with no debugger."
_TURN = 0.01  # seconds that the firmware runs on between two looks at gdb


def emulator_of(link: Link) -> EmulatorLink:
    """Of a link to a firmware file."""
    return cast(EmulatorLink, link.emulator)


class _Noting:
    """Stands for an object, and passes each call of one of its methods through `note`."""

    def __init__(self, subject: object, note: Callable[..., Any]) -> None:
        self._subject, self._note = subject, note

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._subject, name)
        return partial(self._note, found) if callable(found) else found


class Rehearsal(LinkWrapper):
    """Notes what a host does to an emulator since its last `restore`, in order to do it again under gdb.

    A host's deadlines are on the wall clock. If it were kept waiting at a breakpoint, it would act otherwise.
    """

    def __init__(self, inner: Link) -> None:
        self._link, self._emulator = inner, emulator_of(inner)
        self._start = inner.snapshot()
        self._calls: list[tuple[Callable[[], object], object]] = []  # each with the moment at which it ended
        super().__init__(cast(Link, _Noting(inner, self._note)))

    @property
    def emulator(self) -> Emulator:
        return cast(Emulator, _Noting(self._emulator, self._note))

    def restore(self, snapshot: Any) -> None:
        self._link.restore(snapshot)
        self._start, self._calls = snapshot, []

    def debug(self, server: GdbServer) -> None:
        """Wait for gdb, and play it all again, as often as gdb says `run`. Returns once gdb has left."""
        begin: Callable[[], None] = server.attach
        while True:
            self._link.restore(self._start)
            with suppress(Restart):
                begin()
                self._play(server)
                return
            begin = partial(server.halt, Signal.TRAP)

    def _note(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        call = partial(method, *args, **options)
        try:
            return call()
        finally:
            self._calls.append((call, self._moment()))

    def _moment(self) -> object:
        machine = self._emulator.machine
        return machine.now, machine.status.instructions, machine.status.exceptions

    def _play(self, server: GdbServer) -> None:
        stop, on_time = None, True
        for call, moment in self._calls:
            if stop or not server.is_attached:
                break
            stop = self._until_stop(call, server)
            if on_time and not (on_time := self._moment() == moment):
                server.print(_DIVERGED)
        if stop:
            server.halt_at(stop)
        else:
            server.halt(Signal.NONE, _ENDED)
        while server.is_attached:
            if stop and stop.crashed:
                server.halt_at(stop)
            else:
                stop = self._until_stop(self._run_on, server)
                server.poll(0 if server.halting.is_stepping else _TURN)

    def _run_on(self) -> None:
        self._emulator.wake()
        self._emulator.advance(_TURN)
        self._emulator.raise_if_crashed()

    def _until_stop(self, call: Callable[[], object], server: GdbServer) -> Stop | None:
        """Why the firmware has stopped, if the call tells."""
        try:
            result = call()
        except LinkClosed as error:
            result = error.evidence.stop
        except NeverListened as error:
            result = error.stop
        server.poll()
        return result if isinstance(result, Stop) else None


class LiveLink(LinkWrapper):
    """Firmware that a host talks to while gdb may halt it. A crash or a hang halts it before a reset.

    Its first use waits for gdb at the reset vector, and each reset runs the start-up code under gdb.
    """

    def __init__(self, inner: Link, server: GdbServer) -> None:
        super().__init__(inner)
        self._server, self._emulator = server, emulator_of(inner)
        self._has_booted = self._is_spoken_to = False

    def read(self, timeout: float) -> bytes:
        self._boot_once()
        if self._server.is_attached:  # a step or a breakpoint may be in a loop that counts as idle
            self._emulator.wake()
        try:
            data = self.inner.read(timeout)
        except Error as error:
            stop = error.evidence.stop if isinstance(error, LinkClosed) else None
            if isinstance(error, NeverListened):
                stop = error.stop
            if self._is_restarted_in(partial(self._halt_at_crash, stop)):
                return b""
            raise
        self._is_restarted_in(self._server.poll)
        return data

    def write(self, data: bytes, timeout: float) -> int:
        self._boot_once()
        self._is_spoken_to = True
        return self.inner.write(data, timeout)

    def reset(self) -> None:
        self._boot(lambda: None if self._has_booted else self._server.attach())

    def diagnose(self) -> Stop | None:
        stop = self.inner.diagnose()
        hangs = stop and stop.halted and not stop.crashed
        return None if stop and hangs and self._is_restarted_in(partial(self._server.halt_at, stop)) else stop

    def _halt_at_crash(self, stop: Stop | None) -> None:
        self._server.poll()
        while stop and self._server.is_attached:
            self._server.halt_at(stop)
            if self._is_spoken_to:  # or else a reset would only lead to the same crash
                return

    def _boot_once(self) -> None:
        if not self._has_booted:
            self.reset()

    def _boot(self, at_reset: Callable[[], None]) -> None:
        while True:
            with suppress(Restart):
                self._emulator.reboot(at_reset)
                self._server.poll()
                break
            at_reset = partial(self._server.halt, Signal.TRAP)
        self._has_booted, self._is_spoken_to = True, False

    def _is_restarted_in(self, conversation: Callable[[], None]) -> bool:
        """Whether gdb has asked for a restart, which has then been done."""
        try:
            conversation()
        except Restart:
            self._boot(partial(self._server.halt, Signal.TRAP))
            return True
        return False
