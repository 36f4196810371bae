"""How the simulated device declines a request."""

from collections.abc import Mapping
from typing import Any

from testbench.protocols.smp.messages import V2
from testbench.protocols.smp.names import GROUP_ERRORS, Code, Group, Request


class Refused(Exception):
    """`code` is the plain one. In version 2, a group's own error with this `name` takes its place."""

    def __init__(self, code: Code, group: Group | None = None, name: str = "") -> None:
        self.code, self.group, self.name = code, group, name

    def fields(self, version: int) -> dict[str, Any]:
        if self.group is None or version != V2:
            return {"rc": int(self.code)}
        return {"err": {"group": int(self.group), "rc": 2 + GROUP_ERRORS[self.group].index(self.name)}}


def arguments(request: Request, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that the request knows. Raises `Refused` if one is missing or has another type."""
    known = request.types()
    values = {name: value for name, value in fields.items() if name in known}
    for name, value in values.items():
        if type(value) is not type(known[name].plain()) or (type(value) is int and not 0 <= value < 2**32):
            raise Refused(Code.INVALID)
    if request.types(optional=False).keys() - values.keys():
        raise Refused(Code.INVALID)
    return values
