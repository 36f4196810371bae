"""The report with which AddressSanitizer ends a process, as a `Stop` that has a call chain."""

import re
from itertools import dropwhile

from testbench.errors import Location, Stop

_START = re.compile(r"==\d+==ERROR: AddressSanitizer: (?:attempting )?([\w-]+)")
_ACCESS = re.compile(r"(?m)^(?:READ|WRITE) of size \d+")
_FIRST_STACK = re.compile(r"(?m)(?:^ +#\d+ .*\n)+")
_FRAME = re.compile(r"(?m)^ +#\d+ 0x([0-9a-f]+) in (.+?) (?:([^ ]+?):(\d{1,9})(?::\d+)?|\(.*\))$")
_RUNTIME = re.compile(r"_+(interceptor|asan|sanitizer)|libsanitizer|compiler-rt")


def _is_runtime(place: Location) -> bool:
    return bool(_RUNTIME.search(f"{place.function} {place.file}"))


def asan_stop(errors: str) -> Stop | None:
    """None unless this standard error holds a report that names a function."""
    start = _START.search(errors)
    if not start or not (stack := _FIRST_STACK.search(errors, start.end())):
        return None
    frames = (
        Location(int(address, 16), function, file or None, int(line) if line else None)
        for address, function, file, line in _FRAME.findall(stack[0])
    )
    if not (chain := tuple(dropwhile(_is_runtime, frames))):
        return None
    access = _ACCESS.search(errors, start.end(), stack.start())
    summary = f"AddressSanitizer: {start[1]}" + (f", {access[0]}" if access else "")
    # What follows the stack names the object. The dump of the shadow after that helps nobody.
    details = errors[stack.end() :].partition("SUMMARY:")[0].strip()
    return Stop(start[1], summary, chain, output=details)
