"""Qualified names from C++ symbols, for where DWARF has none, without parameters or template arguments."""

import re

_NAME_START = re.compile(r"_Z(TV|TI|TS|GV)?(Z?)L?(N[rVKRO]*)?(St)?")
_PREFIXES = {"TV": "vtable for ", "TI": "typeinfo for ", "TS": "typeinfo name for ", "GV": "guard for "}
_OPERATORS = {
    "nw": " new",
    "na": " new[]",
    "dl": " delete",
    "da": " delete[]",
    "cl": "()",
    "ix": "[]",
    "aS": "=",
}
_IDENTIFIER = re.compile(r"L?([1-9]\d{0,3})")
_STRUCTOR = re.compile(r"[CD]\d")
_CLOSED_ARGUMENT = re.compile(r"L[a-z]n?\d+E|[ST][0-9A-Z]*_|A\d*_")  # a literal, a back-reference, an array
_LOCAL_NAME = re.compile(r"E([1-9]\d{0,3})(\w+?)(?:_\d)?$")


def demangle(symbol: str) -> str:
    """`_ZN3tvm6Framer5WriteEPKhj` as `tvm::Framer::Write`. What is not understood stays as it is."""
    start = _NAME_START.match(symbol)
    if not start:
        return symbol
    special, local, nested, std = start.groups()
    parts = ["std"] if std else []
    at = start.end()
    while True:
        if length := _IDENTIFIER.match(symbol, at):
            at = length.end() + int(length[1])
            parts.append(symbol[length.end() : at].replace("_GLOBAL__N_1", "(anonymous namespace)"))
        elif parts and _STRUCTOR.match(symbol, at):
            parts.append("~" * (symbol[at] == "D") + parts[-1])
            at += 2
        elif operator := _OPERATORS.get(symbol[at : at + 2]):
            parts.append("operator" + operator)
            at += 2
        else:
            return symbol
        at = _after_template_arguments(symbol, at)
        if at > len(symbol):
            return symbol
        if not nested or symbol.startswith("E", at):
            break
    if local:  # a static variable of the function that was just named
        found = _LOCAL_NAME.search(symbol, at)
        if not found or len(found[2]) != int(found[1]):
            return symbol
        parts.append(found[2])
    return _PREFIXES.get(special, "") + "::".join(parts)


def _after_template_arguments(symbol: str, at: int) -> int:
    depth = 0
    while at < len(symbol) and (depth or symbol[at] == "I"):
        if closed := _CLOSED_ARGUMENT.match(symbol, at):
            at = closed.end()
        elif symbol[at] != "L" and (length := _IDENTIFIER.match(symbol, at)):
            at = length.end() + int(length[1])
        else:
            depth += (symbol[at] in "INXJFL") - (symbol[at] == "E")
            at += 1
    return at
