"""Reads the keys `setup`, `after`, `uses`, `reads_back` and `saves` of a description."""

import shlex
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from testbench.errors import UsageError
from testbench.protocols.base.fields import Field, free_fields, outside
from testbench.protocols.base.protocol import MessageProtocol
from testbench.protocols.base.session import Prerequisite, ReadBack, StateRules, Use
from testbench.protocols.base.showing import values_from_text
from testbench.protocols.described.shapes import under
from testbench.wire import options
from testbench.wire.frames import Direction

_MOST_SETUP = 32
_MOST_BEFORE = 64  # requests in the longest chain of `after` and `uses`


def read_state(
    setup: object, entries: Mapping[str, Mapping[str, Any]], protocol: MessageProtocol
) -> StateRules:
    """`entries` has the table of each request. Raises `UsageError`, which names the key."""
    reader = _Reader(protocol)
    after, uses, saves = {}, {}, {}
    read_backs: list[ReadBack] = []
    for name, entry in entries.items():
        key = f"requests.{name}"
        if name == "ping" and (stray := entry.keys() & {"after", "uses", "saves"}):
            raise UsageError(f"{key}.{min(stray)}: the ping must be harmless, and answered at any time")
        if needed := reader.prerequisites(f"{key}.after", entry.get("after", [])):
            after[name] = needed
        if used := reader.uses(f"{key}.uses", name, entry.get("uses", {})):
            uses[name] = used
        read_backs += reader.read_backs(f"{key}.reads_back", name, entry.get("reads_back", []))
    for name, entry in entries.items():
        if setters := reader.saves(f"requests.{name}.saves", entry.get("saves", []), read_backs):
            saves[name] = setters
    unread = {rule.setter: reader.unread(rule.setter, read_backs, uses) for rule in read_backs}
    rules = StateRules(reader.setup(setup), after, uses, tuple(read_backs), saves, unread)
    _require_an_order(rules)
    return rules


def _texts(key: str, value: object, example: str) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and each.strip() for each in texts):
        raise options.wrong(key, f'a request in quotes, such as "{example}", or a list of those', value)
    return [*map(str, texts)]


def _require_an_order(rules: StateRules) -> None:
    graph = {name: [each.name for each in rules.before(name)] for name in (*rules.after, *rules.uses)}

    def key(name: str) -> str:
        return f"requests.{name}.{'after' if name in rules.after else 'uses'}"

    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(graph).static_order():
            depths[name] = max((depths[each] + 1 for each in graph.get(name, ())), default=0)
            if depths[name] > _MOST_BEFORE:
                raise UsageError(f"{key(name)}: at most {_MOST_BEFORE} requests can come before one")
    except CycleError as error:
        cycle = error.args[1]
        raise UsageError(f"{key(cycle[0])}: none can come first in {' -> '.join(cycle)}") from None
    for at, step in enumerate(rules.setup):
        earlier = [each.name for each in rules.setup[:at]]
        if lacking := [name for name in graph.get(step.name, ()) if name not in earlier]:
            raise UsageError(f"setup: {step.name} needs {lacking[0]}, so list that before it")


class _Reader:
    def __init__(self, protocol: MessageProtocol) -> None:
        self._protocol, self._requests = protocol, protocol.requests

    def _known(self, key: str, name: str) -> str:
        if name not in self._requests:
            raise UsageError(
                f"{key}: there is no request {name!r}; {options.suggestion(name, self._requests)}"
            )
        return name

    def _sent(self, name: str) -> dict[str, Field]:
        return {each.name: each for each in self._requests[name].send if each.name != self._protocol.sequence}

    def _replied(self, name: str) -> dict[str, Field]:
        return {each.name: each for each in self._requests[name].reply or ()}

    def prerequisites(self, key: str, value: object) -> tuple[Prerequisite, ...]:
        return tuple(self._prerequisite(key, text) for text in _texts(key, value, "login pin=1234"))

    def _prerequisite(self, key: str, text: str) -> Prerequisite:
        try:
            name, *arguments = shlex.split(text)
        except ValueError:
            raise UsageError(f"{key}: a quote is not closed in {text!r}") from None
        protocol, fields = self._protocol, self._requests[self._known(key, name)].send
        with under(key):
            values = values_from_text(name, fields, arguments)
            request = protocol.request(name, **values)
            if wrong := outside(fields, request.fields):
                raise UsageError(f"{text!r} has a value for {wrong.name} that {name} does not allow")
            if len(payload := protocol.encode(request)) > protocol.max_payload:
                raise UsageError(f"{text!r} takes {len(payload):,} bytes, which is more than max_payload")
        # As the device will read them: a float may be rounded.
        sent = protocol.read(payload, Direction.TO_DEVICE) or request
        return Prerequisite(name, {each: sent.fields.get(each, values[each]) for each in values})

    def setup(self, value: object) -> tuple[Prerequisite, ...]:
        if isinstance(value, list) and len(value) > _MOST_SETUP:
            raise UsageError(f"setup: it has at most {_MOST_SETUP} requests")
        steps = self.prerequisites("setup", value)
        for step in steps:
            if self._requests[step.name].destructive:
                raise UsageError(f"setup: {step.name} is destructive, so it is never sent unasked")
        return steps

    def uses(self, key: str, name: str, table: object) -> dict[str, Use]:
        if not isinstance(table, dict):
            raise options.wrong(key, 'a table such as { handle = "open.handle" }', table)
        own, uses = {each.name: each for each in free_fields(self._sent(name).values())}, {}
        for target, source in table.items():
            where = f"{key}.{target}"
            if target not in own:
                raise UsageError(f"{where}: {name} has no such field; {options.suggestion(target, own)}")
            if not isinstance(source, str) or "." not in source:
                raise options.wrong(
                    where, 'a request and a field of its reply, such as "open.handle"', source
                )
            request, _, field = source.partition(".")
            replied = self._replied(self._known(where, request))
            if field not in replied:
                raise UsageError(f"{where}: the reply to {request} has no field {field!r}")
            if not own[target].kind.can_hold(replied[field].kind):
                raise UsageError(f"{where}: it cannot hold all that {source} can be; give both one type")
            uses[target] = Use(request, field, own[target].plain())
        return uses

    def read_backs(self, key: str, reader: str, value: object) -> list[ReadBack]:
        setters = dict.fromkeys(self._known(key, each) for each in _texts(key, value, "set_config"))
        rules = [self._read_back(key, reader, setter) for setter in setters]
        if len({rule.keys for rule in rules}) > 1:
            raise UsageError(f"{key}: each of these requests must share the same fields with {reader}")
        return rules

    def _read_back(self, key: str, reader: str, setter: str) -> ReadBack:
        sent, replied = self._sent(setter), self._replied(reader)
        keys = tuple(name for name in self._sent(reader) if name in sent)
        fields = [
            each for each in free_fields(sent.values()) if each.name in replied and each.name not in keys
        ]
        if not fields:
            raise UsageError(
                f"{key}: the reply to {reader} has no field that {setter} sets; give the same name to a value"
                " and to the field in which it comes back"
            )
        for field in fields:
            if not replied[field.name].kind.can_hold(field.kind):
                raise UsageError(
                    f"{key}: {field.name} cannot hold all that {setter} sends as {field.name};"
                    " give both one type"
                )
        is_block = any(each.is_data and not each.sized.is_text and each.kind.size is None for each in fields)
        return ReadBack(reader, setter, keys, tuple(each.name for each in fields), bool(keys) and is_block)

    def unread(
        self, setter: str, read_backs: list[ReadBack], uses: Mapping[str, Mapping[str, Use]]
    ) -> tuple[str, ...]:
        """Its values that never come back, as when a reply has another name for one."""
        known = {name for rule in read_backs if rule.setter == setter for name in rule.keys + rule.fields}
        known.update(uses.get(setter, ()))
        return tuple(each.name for each in free_fields(self._sent(setter).values()) if each.name not in known)

    def saves(self, key: str, value: object, read_backs: list[ReadBack]) -> tuple[str, ...]:
        setters = tuple(dict.fromkeys(self._known(key, each) for each in _texts(key, value, "set_config")))
        for setter in setters:
            if not any(rule.setter == setter for rule in read_backs):
                raise UsageError(
                    f'{key}: nothing shows what {setter} has set; add reads_back = "{setter}" to the request'
                    " that reads it"
                )
        return setters
