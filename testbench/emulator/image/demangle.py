"""The symbols of C++ and Rust, as `nm -C` prints them."""

import re

import pycxxfilt

# Rust's default scheme poses as C++: it ends a name with a hash, and escapes what C++ has no letters for.
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}( \(\..*\))?$")
_RUST_ESCAPE = re.compile(r"(?:(?:^|(?<=::))_)?\$(?:u([0-9a-f]{2,5})|([A-Z]{1,2}))\$")
_RUST_SIGNS = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}


def demangle(symbol: str) -> str:
    """`_ZN3tvm6Framer5WriteEj` as `tvm::Framer::Write(unsigned int)`. Any other name stays as it is."""
    if not symbol.startswith(("_Z", "_R")):  # or a variable called `i` would become `int`
        return symbol
    try:
        name = pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol
    path, hashes = _RUST_HASH.subn("", name)
    return _RUST_ESCAPE.sub(_unescape, path.replace("..", "::")) if hashes else name


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else _RUST_SIGNS.get(escape[2], escape[0])
