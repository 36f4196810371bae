"""Clause 7: what a request `saves` outlasts a loss of power at any moment.

Theory of operation. A few sets of values are saved in turn. Every save is recorded, and most do to the flash
what the one before did. The power is cut only in a save that does something new: the first, an ordinary one,
and one that finds its page full. That last kind is cut twice, since the second time a store with two pages
moves to one that it has used before.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from testbench.checks import power
from testbench.checks.check import Check, Effort, Risk
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import Skip, Suspicion
from testbench.checks.observed import CutSurvey
from testbench.links.power_cuts import FlashRecording, NoSuchCut, PowerCut
from testbench.protocols.base.checks.saved_values import SavedValues, is_accepted
from testbench.protocols.base.fields import same
from testbench.protocols.base.message import Message, show
from testbench.protocols.base.protocol import POWER
from testbench.protocols.base.session import Place, Setting
from testbench.protocols.base.stateful import StatefulRig

_MOST_SAVES = 600  # two pages of 2 KiB hold 512 records of 8 bytes
_MOST_SAVES_FOR_ALL_CUTS = 10_000  # and two sectors of 16 KiB hold 8,192 of 4 bytes
_MOST_SHAPES = 4  # of saves that erase nothing, in which the power is cut
_MOST_CUTS = 48  # first cuts of each kind in one save, unless all are asked for
_PAGE_CHANGES = 2

Settings = Mapping[Place, Setting]
Values = dict[Place, Any]


def _are_same(one: Values, other: Values) -> bool:
    return all(same(value, other[place]) for place, value in one.items())


def _words(values: Values, places: Sequence[Place]) -> str:
    def name(place: Place) -> str:
        return place.field if place.key == "[]" else f"{place.field}{place.key}"

    return ", ".join(f"{name(place)}={show(values[place])}" for place in places)


class _Saves:
    """The saves of one device, and the cuts in them.

    Attributes:
        remarks: For each request in whose saves the power has been cut.
        suspicion: The first torn cut that has failed. A clean cut in a later save would say more.
        missing_cut: Why the one cut that was asked for could not be made in some save.
    """

    def __init__(self, rig: StatefulRig, effort: Effort) -> None:
        self._rig, self._emulator, self._seed = rig, power.require_emulator(rig), effort.seed
        self._plan = replace(effort.cuts, limit=_MOST_CUTS)
        self._most_saves = _MOST_SAVES_FOR_ALL_CUTS if effort.cuts.every or effort.cuts.only else _MOST_SAVES
        self._saved: dict[Place, Setting] = {}  # by any request so far
        self._surveys: dict[int, CutSurvey] = {}  # of the request in hand, by the number of the save
        self.remarks: list[str] = []
        self.suspicion: Suspicion | None = None
        self.missing_cut: NoSuchCut | None = None

    def _send(self, request: Message, when: str = "") -> Message | None:
        """A refusal is the device's fault only `when` it follows a cut."""
        answer = self._rig.ask(self._rig.samples.request(request.name, **request.fields))
        if is_accepted(answer):
            return answer
        if when:
            self._rig.fail(f"{request.name} to be accepted {when}", str(answer))
        raise Skip(f"the device answers {request} with {answer}")

    def _read(self, settings: Settings, when: str = "") -> Values:
        replies: dict[tuple[str, str], Mapping[str, Any]] = {}
        for place, setting in settings.items():
            if (place.reader, place.key) not in replies:
                reply = self._send(self._rig.samples.request(place.reader, **setting.key), when)
                replies[place.reader, place.key] = reply.fields if reply else {}
        return {place: replies[place.reader, place.key].get(place.field) for place in settings}

    def run(self, name: str) -> None:
        """Raises `Skip` or `Forbidden` if it cannot go on. `remarks` then has what was done before."""
        self._surveys, unreached = {}, ""
        try:
            if not self._save_until_page_changes(name):
                unreached = f". No page filled up in {self._most_saves:,} saves, so no change of page was cut"
                unreached += "; --all-cuts makes more saves" if self._most_saves == _MOST_SAVES else ""
        finally:
            if self._surveys:
                title = f"{name} (number {', '.join(f'{each:,}' for each in self._surveys)})"
                self.remarks.append(power.tally(title, list(self._surveys.values())) + unreached)

    def _save_until_page_changes(self, name: str) -> bool:
        """Returns whether a save after the first has erased."""
        rig = self._rig
        values, old = self._start(name)
        sizes: set[int] = set()  # of the saves that erase nothing, in operations
        erasing = 0
        for turn in range(self._most_saves):
            rig.forget_history()
            *setting, saving = values.requests(turn)
            for request in setting:
                self._send(request)
            rig.prepare(name)
            save = partial(self._send, saving)
            recording = self._emulator.record_flash(save) if turn else power.record(rig, name, save)
            self._saved |= rig.session.saved
            if erases := any(each.data is None for each in recording.operations):
                erasing += turn > 0
            is_new = not erases and len(recording.operations) not in sizes and len(sizes) < _MOST_SHAPES
            if is_new and turn:
                sizes.add(len(recording.operations))
            if old is not None and (erases or is_new):
                self._cut(name, turn + 1, recording, old, values.requests(turn + 1))
            if erasing >= _PAGE_CHANGES:
                break
            if not turn and values.other_keys:  # they are saved once, with no cut
                for request in (*values.other_keys, saving):
                    self._send(request)
                self._saved |= rig.session.saved
            old = {place: each.value for place, each in self._saved.items()}
        return erasing > 0

    def _start(self, name: str) -> tuple[SavedValues, Values | None]:
        """The values to save, and those that the device has before any is. None if it does not tell them."""
        link, rig = self._rig.link, self._rig
        self._emulator.power_cycle(self._seed)  # the old values are those that a boot finds
        rig.begin()
        start, bookmark = link.snapshot(), rig.bookmark()
        values, setters = SavedValues(rig, name, self._seed), rig.protocol.state.saves[name]
        tried = {place: each for place, each in rig.session.settings.items() if each.request.name in setters}
        link.restore(start)  # since trying values may have saved them
        rig.rewind(bookmark)
        with suppress(Skip):
            return values, self._read({**tried, **self._saved})
        return values, None

    def _cut(
        self, name: str, number: int, recording: FlashRecording, old: Values, again: Sequence[Message]
    ) -> None:
        rig = self._rig
        judge = partial(self._judge, {at: each for at, each in self._saved.items() if at in old}, old, again)
        try:
            power.survive_cuts(rig, f"{name} (number {number:,})", recording, judge, self._plan)
        except Suspicion as suspicion:
            self.suspicion = self.suspicion or suspicion
        except NoSuchCut as error:  # its name may be meant for a later save
            self.missing_cut = error
            rig.observed.surveys.pop()
            recording.finish()
            rig.begin()
            return
        self._surveys[number] = rig.observed.surveys[-1]

    def _judge(self, watched: Settings, old: Values, again: Sequence[Message], cut: PowerCut) -> str:
        rig, new = self._rig, {place: each.value for place, each in watched.items()}
        found = self._read(watched, "after the cut")
        is_new = _are_same(found, new)
        if not is_new and (cut.is_answered or not _are_same(found, old)):
            places = [at for at in found if not (same(old[at], new[at]) and same(found[at], new[at]))]
            expected = f"the old values ({_words(old, places)}) or the new ({_words(new, places)})"
            if cut.is_answered:
                expected = f"the new values ({_words(new, places)}), since the save had been answered"
            rig.fail(expected, f"it holds {_words(found, places)}")

        for request in again:
            self._send(request, "again after the cut")
        saved = rig.session.saved
        due = found | {place: each.value for place, each in saved.items()}
        self._emulator.power_cycle(self._seed)
        rig.begin()
        found = self._read({**watched, **saved}, "after the next boot")
        if places := [place for place in due if not same(found[place], due[place])]:
            rig.fail(
                f"{_words(due, places)} after another save and a boot", f"it holds {_words(found, places)}"
            )
        return f"it held the {'new' if is_new else 'old'} values"


def _run(rig: StatefulRig, effort: Effort) -> str:
    saves, reasons = _Saves(rig, effort), list[Skip | Forbidden]()
    for name in rig.protocol.state.saves:
        try:
            saves.run(name)
        except (Skip, Forbidden) as reason:
            reasons.append(reason)
    if not saves.remarks:
        raise saves.missing_cut or (reasons or [Skip("no save could be cut")])[0]
    remark = ". ".join([*saves.remarks, *(f"No more saves were cut, since {each}" for each in reasons)])
    if uncompared := rig.protocol.state.uncompared(chain(*rig.protocol.state.saves.values())):
        remark += f"; {uncompared}"
    if saves.suspicion:
        raise Suspicion(saves.suspicion.failure, f"{remark}; how a real chip tears is not known")
    return remark


_SUMMARY = (
    "After a power cut in a save, the firmware boots, has all the old or all the new values, and can save."
)
CHECKS = [Check("power-cut", POWER, _SUMMARY, Risk.VALID, _run)]
