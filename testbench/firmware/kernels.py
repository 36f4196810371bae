"""Finds the kernels in C source, and writes the table that registers them."""

import re
from collections.abc import Sequence

_LITERAL = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_ATTRIBUTE = re.compile(r"__attribute__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_FUNCTION = re.compile(r"([\w\s]*?)\bint(?:32_t)?\s+(\w+)\s*\(([^()]*)\)\s*")
_POINTERS = [True, True, False, True, True, True]  # args, codes, count, result, result_code, resource


def find_kernels(preprocessed: str) -> list[str]:
    """The names of the public functions that are defined with the packed signature."""
    text = re.sub(r"(?m)^#.*", "", _ATTRIBUTE.sub(" ", _LITERAL.sub("0", preprocessed)))
    names, private = [], set()
    for statement, end in re.findall(r"([^;{}]*)([;{}]|\Z)", text):
        function = _FUNCTION.fullmatch(statement)
        if not function:
            continue
        qualifiers, name, parameters = function.groups()
        if "static" in qualifiers.split():
            private.add(name)
        elif end == "{" and [bool(re.search(r"[*[]", each)) for each in parameters.split(",")] == _POINTERS:
            names.append(name)
    return [name for name in names if name not in private]


def kernel_table(names: Sequence[str]) -> str:
    """C source that defines `minrpc_kernels`."""
    lines = ["#include <minrpc.h>"]
    lines += [f"int {name}(TVMValue *, int *, int, TVMValue *, int *, void *);" for name in names]
    lines += ["const MinrpcFunction minrpc_kernels[] = {"]
    lines += [f'    {{"{name}", {name}}},' for name in names]
    return "\n".join([*lines, "    {NULL, NULL},", "};", ""])
