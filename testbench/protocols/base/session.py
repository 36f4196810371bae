"""What earlier requests mean for later ones: the rules, and a model of one device that follows them.

The checks, the fuzzer, the client and the simulated device each hold a `Session`, and tell it of each
accepted request. It only ever claims what those requests imply. What was never set, or may have been changed
by bytes whose meaning nobody knows, is not in it, and so can be no device's fault.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from testbench.protocols.base.fields import same
from testbench.protocols.base.message import Message


class Prerequisite(NamedTuple):
    """A request that must come first, with the values that are stated for it."""

    name: str
    values: Mapping[str, Any]

    def is_met_by(self, request: Message) -> bool:
        stated = self.values.items()
        return request.name == self.name and all(
            same(request.fields.get(key), value) for key, value in stated
        )


class Use(NamedTuple):
    """A field that takes its value from a reply, as a handle does.

    A request is filled in only where it has the field's `plain` value. Any other is meant as it stands, which
    is how a wrong handle is sent. So a stored case needs nothing but its bytes.
    """

    request: str
    field: str
    plain: Any


class ReadBack(NamedTuple):
    """What one request reads of that which another has set.

    Attributes:
        keys: The fields of both requests, which say which setting is meant.
        fields: Those of the setter that come back in the reader's reply.
        may_overlap: Whether one key's data may reach into another's, as in a block of registers.
    """

    reader: str
    setter: str
    keys: tuple[str, ...]
    fields: tuple[str, ...]
    may_overlap: bool = False


@dataclass(frozen=True)
class StateRules:
    """The keys `setup`, `after`, `uses`, `reads_back` and `saves` of a description. It is false if empty."""

    setup: tuple[Prerequisite, ...] = ()
    after: Mapping[str, tuple[Prerequisite, ...]] = field(default_factory=dict)
    uses: Mapping[str, Mapping[str, Use]] = field(default_factory=dict)
    read_backs: tuple[ReadBack, ...] = ()
    saves: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unread: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by setter: what no reply has

    def __bool__(self) -> bool:
        return self.has_order or bool(self.read_backs)

    @property
    def has_order(self) -> bool:
        return bool(self.setup or self.after or self.uses)

    def before(self, name: str) -> list[Prerequisite]:
        """What a request needs directly, beside the setup."""
        needed = {each.name: each for each in self.after.get(name, ())}
        for use in self.uses.get(name, {}).values():
            needed.setdefault(use.request, Prerequisite(use.request, {}))
        return list(needed.values())

    def uncompared(self, setters: Iterable[str]) -> str | None:
        """For the remark of a pass: the values of those requests that nothing reads back."""
        names = [f"{setter}.{name}" for setter in dict.fromkeys(setters) for name in self.unread[setter]]
        return f"not compared, as no reply has a field of that name: {', '.join(names)}" if names else None

    def is_setup(self, name: str) -> bool:
        return any(each.name == name for each in self.setup)

    @property
    def names(self) -> list[str]:
        """The requests that some rule speaks of."""
        names = [each.name for each in self.setup]
        for name in (*self.after, *self.uses):
            names += [*(each.name for each in self.before(name)), name]
        names += [name for each in self.read_backs for name in (each.setter, each.reader)]
        return list(dict.fromkeys([*names, *self.saves]))


class Place(NamedTuple):
    """Where one value is read. `key` is the text of the reader's key fields, whose values may not hash."""

    reader: str
    key: str
    field: str


class Setting(NamedTuple):
    value: Any
    key: Mapping[str, Any]
    request: Message  # that has set it


class Session:
    """A device since its last reset, as far as the requests that it has accepted tell.

    Attributes:
        settings: What must be read back now.
        saved: What must be read back after a reset.
    """

    def __init__(self, rules: StateRules, ping: str = "ping") -> None:
        self.rules, self._ping = rules, ping
        self.saved: dict[Place, Setting] = {}
        self.restart()

    def restart(self) -> None:
        """The device has been reset, and keeps only what was saved."""
        self.settings = dict(self.saved)
        self._setup_done: set[int] = set()
        self._replies: dict[str, Mapping[str, Any]] = {}  # the latest to each request that has been accepted

    def copy(self) -> Self:
        other = type(self)(self.rules, self._ping)
        other.saved, other.settings = dict(self.saved), dict(self.settings)
        other._setup_done, other._replies = set(self._setup_done), dict(self._replies)
        return other

    # Order.

    def missing_setup(self, again: bool = False) -> list[Prerequisite]:
        """From the first step that is not done, since undoing one may have undone the later ones."""
        setup = self.rules.setup
        first = next((at for at in range(len(setup)) if again or at not in self._setup_done), len(setup))
        return list(setup[first:])

    def missing_before(self, name: str, again: bool = False) -> list[Prerequisite]:
        """What `after` and `uses` still ask for, in order."""
        ordered: dict[str, Prerequisite] = {}

        def visit(later: str) -> None:
            for each in self.rules.before(later):
                if each.name not in ordered and (again or each.name not in self._replies):
                    visit(each.name)
                    ordered[each.name] = each

        visit(name)
        return list(ordered.values())

    def prerequisites(self, name: str, again: bool = False) -> list[Prerequisite]:
        """The requests that must still come before that one; or all of them `again`."""
        if name == self._ping or self.rules.is_setup(name):
            return []
        setup = self.missing_setup(again)
        return setup + [
            each for each in self.missing_before(name, again) if not self.rules.is_setup(each.name)
        ]

    def given(self, name: str) -> dict[str, Any]:
        """The values that earlier replies have given for that request's fields."""
        uses = self.rules.uses.get(name, {}).items()
        values = {key: self._replies.get(use.request, {}).get(use.field) for key, use in uses}
        return {key: value for key, value in values.items() if value is not None}

    def fill(self, request: Message) -> Message:
        """`request` with what earlier replies have given, in each such field that has its plain value."""
        uses, given = self.rules.uses.get(request.name, {}), self.given(request.name)
        filled = {key: value for key, value in given.items() if request.fields.get(key) == uses[key].plain}
        return replace(request, fields={**request.fields, **filled}) if filled else request

    def is_in_order(self, request: Message) -> bool:
        """Whether the description promises an answer to this request now."""
        if self.rules.is_setup(request.name):
            return any(each.is_met_by(request) for each in self.rules.setup)
        given = self.given(request.name).items()
        return not self.prerequisites(request.name) and all(request.fields.get(k) == v for k, v in given)

    def note_attempt(self, request: Message) -> None:
        """Whatever its answer, a login with another PIN may have ended the one before."""
        steps = {at: each for at, each in enumerate(self.rules.setup) if each.name == request.name}
        if not any(each.is_met_by(request) for each in steps.values()):
            self._setup_done -= steps.keys()

    # Values.

    def learn(self, request: Message, reply: Message | None) -> None:
        """The device has accepted a valid request. `reply` is None for one that has none."""
        rules, name = self.rules, request.name
        self._replies[name] = reply.fields if reply else {}
        self._setup_done |= {at for at, each in enumerate(rules.setup) if each.is_met_by(request)}
        for rule in rules.read_backs:
            uses = rules.uses.get(rule.setter, {})
            if any(uses[key].request == name for key in rule.keys if key in uses):
                self._drop(rule)  # the same handle may now stand for something else
            if rule.setter == name:
                self._set(rule, request)
        if setters := rules.saves.get(name):
            self.saved |= {at: each for at, each in self.settings.items() if each.request.name in setters}

    def _set(self, rule: ReadBack, request: Message) -> None:
        if rule.may_overlap:
            self._drop(rule)
        key = {name: request.fields.get(name) for name in rule.keys}
        for place in self._places(rule, request):
            if (value := request.fields.get(place.field)) is None:  # an optional field that is left out
                self.settings.pop(place, None)
            else:
                self.settings[place] = Setting(value, key, request)

    def _drop(self, rule: ReadBack) -> None:
        self.settings = {
            place: each
            for place, each in self.settings.items()
            if place.reader != rule.reader or place.field not in rule.fields
        }

    def forget(self, name: str = "") -> None:
        """That request may have run with values of its own choice. With no name, any request may have."""
        for rule in self.rules.read_backs:
            if name in ("", rule.setter):
                self._drop(rule)

    @staticmethod
    def _places(rule: ReadBack, request: Message) -> Iterator[Place]:
        key = repr([request.fields.get(name) for name in rule.keys])
        return (Place(rule.reader, key, name) for name in rule.fields)

    def due(self, request: Message) -> dict[str, Setting]:
        """What the reply to this request must hold, by field."""
        rules = (rule for rule in self.rules.read_backs if rule.reader == request.name)
        places = (place for rule in rules for place in self._places(rule, request))
        return {place.field: self.settings[place] for place in places if place in self.settings}

    def contradiction(self, request: Message, reply: Message) -> tuple[str, Setting] | None:
        """The first field of the reply that is not what was set, with that setting."""
        due = self.due(request).items()
        return next(
            ((name, each) for name, each in due if not same(each.value, reply.fields.get(name))), None
        )

    def readings(self) -> list[Prerequisite]:
        """The requests that read back all that is set."""
        keyed = {(place.reader, place.key): each.key for place, each in self.settings.items()}
        return [Prerequisite(reader, key) for (reader, _), key in keyed.items()]
