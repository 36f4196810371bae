"""Reads the words of a message, such as `03 motor:u8[0..3] rpm:u16`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from testbench.errors import UsageError
from testbench.protocols.base.expression import Expression
from testbench.protocols.base.fields import Field
from testbench.protocols.base.types.base import LARGEST_PAYLOAD, FieldType, Order
from testbench.protocols.base.types.data import Array, Block, Bytes, Choice, PaddedText, Sized, Text
from testbench.protocols.base.types.numbers import (
    Bool,
    Digits,
    Enum,
    Float,
    Fraction,
    Integer,
    Number,
    Varint,
    Vlq,
    Whole,
)
from testbench.protocols.base.types.parts import Bits, Fixed, Part, Single, integer_of
from testbench.protocols.base.types.structure import Optional, Struct

MOST_WORDS = 256  # of a message, with those in its brackets
DEEPEST = 8  # brackets within each other

_TYPES = (
    "u1 to u64, i1 to i64, f32, f64, bool, varint, vlq, dec, hex, float, bytes, str, strz, block and protobuf"
)
_PLAIN_TYPES: dict[str, Callable[[], FieldType]] = {
    each().name: each for each in (Bool, Varint, Vlq, Fraction, Bytes, Text, Block)
}
_PIECE = re.compile(r"""'[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|\s+|.""", re.S)
_HEX = re.compile(r"(?:0[xX])?((?:[0-9a-fA-F]{2})+)")
_FIELD = re.compile(r"([A-Za-z_]\w*)(\??):(.*)", re.ASCII | re.S)
_TYPE = re.compile(r"(\w*)(?:\[([^\]]*)\])?(?:\{([^}]*)\})?(.*)", re.ASCII | re.S)
_BINARY = re.compile(r"([ui](?:[1-9]|[1-5][0-9]|6[0-4])|f32|f64)(le|be)?")
_DIGITS = re.compile(r"(dec|hex)([1-9]|1[0-6])?")
_NUMBER = r"\s*[-+]?(?:0[xX][0-9a-fA-F_]+|[0-9][0-9_]*)\s*"
_RANGE = re.compile(rf"{_NUMBER}(?:\.\.{_NUMBER})?")


def split(text: str) -> Iterator[str]:
    """The words of `text`. Spaces in quotes and brackets do not part them."""
    word, depth = "", 0
    for piece in _PIECE.findall(text):
        is_quoted = len(piece) > 1 and piece[0] in "'\""
        if piece.isspace() and not depth:
            yield from filter(None, [word])
            word = ""
        elif is_quoted and not word:
            yield piece
        else:
            word += piece
            depth += (piece == "(") - (piece == ")")
            if depth > DEEPEST:
                raise UsageError(f"brackets go at most {DEEPEST} deep")
    if depth:
        raise UsageError(f"{word}: its brackets do not pair up")
    yield from filter(None, [word])


class _Scope(NamedTuple):
    """The fields that an expression may use."""

    own: dict[str, Field]  # the earlier ones of its message or structure
    request: Mapping[str, Field]

    def expression(self, text: str) -> tuple[Expression, list[Field]]:
        """Raises `ValueError`."""
        expression, used = Expression(text.strip()), []
        for name in sorted(expression.names):
            field = self.own.get(name) or self.request.get(name)
            if field is None or not field.is_whole:
                where = "an earlier field, or one of the request," if self.request else "an earlier field"
                raise ValueError(f"{name} is not {where} that holds a whole number")
            used.append(field)
        return expression, used

    def roots(self, expression: Expression) -> set[str]:
        """The fields that it comes down to, when computed ones are worked out."""
        names = set(expression.names)
        for name, field in reversed(self.own.items()):
            if name in names and field.formula:
                names = names - {name} | field.formula.names
        return names


@dataclass
class Parser:
    """Reads one message. Its methods raise `UsageError`.

    Attributes:
        read_file: Gives the bytes of a file that a type names.
    """

    order: Order = "big"
    bit_order: Order = "big"
    read_file: Callable[[str], bytes] | None = None
    _words: int = 0

    def message(self, words: Iterable[str], request: Sequence[Field] = ()) -> Struct:
        """A reply's expressions may use the fields of its `request`."""
        if not (parts := self._parts(words, _Scope({}, {field.name: field for field in request}))):
            raise UsageError("a message needs at least one byte or field")
        return Struct(parts, self.order, is_last=True)

    def fields(self, text: str, request: Sequence[Field] = ()) -> tuple[Field, ...]:
        """Words that say only what values may be, and not their bytes."""
        scope = _Scope({}, {field.name: field for field in request})
        return tuple(self._field(word, scope) for word in split(text))

    def _parts(self, words: Iterable[str], scope: _Scope) -> list[Part]:
        parts: list[Part] = []
        bits: list[Field] = []  # that do not fill whole bytes yet
        for word in words:
            self._words += 1
            if self._words > MOST_WORDS:
                raise UsageError(f"a message has at most {MOST_WORDS} words")
            part = self._part(word, scope)
            integer = integer_of(part.field) if isinstance(part, Single) else None
            if integer and (bits or integer.bits % 8):
                bits += part.fields
                if not _width(bits) % 8:
                    parts.append(Bits(bits, self.bit_order))
                    bits = []
            elif bits:
                break
            elif isinstance(part, Fixed) and parts and isinstance(parts[-1], Fixed):
                parts[-1] = Fixed(parts[-1].start + part.start)
            else:
                parts.append(part)
        if bits:
            names = ", ".join(field.name for field in bits)
            raise UsageError(f"the bits of {names} do not fill whole bytes; add spare:u{-_width(bits) % 8}")
        return parts

    def _part(self, word: str, scope: _Scope) -> Part:
        if word[0] in "'\"":
            if len(word) < 3 or word[-1] != word[0]:
                raise UsageError(f"{word} is not text between two quotes, such as 'OK'")
            return Fixed(word[1:-1].encode())
        if digits := _HEX.fullmatch(word):
            return Fixed(bytes.fromhex(digits[1]))
        if word[0] == "(" and word.endswith(")?"):
            return Optional(self._group(word[1:-2], scope))
        if ":" not in word:
            raise UsageError(
                f"{word!r} is not pairs of hex digits, 'text' in quotes, or a field such as rpm:u16"
            )
        field = self._field(word, scope)
        if field.optional and _width([field]) % 8:
            raise UsageError(f"{word}: bit fields are optional only together, as in (a:u3 b:u5)?")
        part = Single(replace(field, absent_with=()))
        return Optional(Struct([part], self.order)) if field.optional else part

    def _group(self, text: str, scope: _Scope) -> Struct:
        parts = self._parts(split(text), scope)
        if not any(part.fields for part in parts):
            raise UsageError(f"({text}) needs at least one field")
        return Struct(parts, self.order)

    def _field(self, word: str, scope: _Scope) -> Field:
        if not (match := _FIELD.fullmatch(word)):
            raise UsageError(f"{word!r} is not a field such as rpm:u16, motor:u8[0..3] or data:bytes")
        name, optional, text = match.groups()
        if name in scope.own:
            raise UsageError(f"there are two fields named {name}")
        try:
            kind, formula, count = self._type(text, scope)
        except UsageError as error:
            raise UsageError(f"in {name}, {error}") from None
        except ValueError as error:
            raise UsageError(f"{word}: {error}") from None
        if kind.least_size > LARGEST_PAYLOAD:
            raise UsageError(f"{word}: it takes more than {LARGEST_PAYLOAD:,} bytes")
        roots = scope.roots(count) if count else set()
        driver = roots.pop() if len(roots) == 1 and roots <= scope.own.keys() else ""
        scope.own[name] = Field(name, kind, formula, count, driver, (name,) if optional else ())
        return scope.own[name]

    def _type(self, text: str, scope: _Scope) -> tuple[FieldType, Expression | None, Expression | None]:
        """The type, and the expressions for its value and for its length. Raises `ValueError`."""
        kind: FieldType
        count = None
        if text.startswith("("):
            close = _closing(text)
            kind, rest = self._group(text[1:close], _Scope({}, {})), text[close + 1 :]
        else:
            match = _TYPE.fullmatch(text)
            assert match
            name, bounds, names, rest = match.groups()
            if name in ("strz", "protobuf"):
                kind = self._with_argument(name, bounds or "")
            else:
                kind = self._scalar(name)
                if bounds is not None:
                    kind, count = _narrowed(kind, bounds, scope)
            if names is not None:
                kind = _with_names(kind, names)
        if rest.startswith("="):
            return _computed(kind, rest[1:], scope)
        if rest.startswith("*"):
            if count or kind.is_open or not kind.least_size or (isinstance(kind, Integer) and kind.bits % 8):
                raise ValueError("each item of an array must take whole bytes, and show where it ends")
            if kind.runs_on and not (isinstance(kind, Struct) and kind.start):
                raise ValueError("numbers as text need a separator, as in (',' value:dec)*")
            kind = Array(kind, self.order)
            if length := rest[1:].removeprefix("[").removesuffix("]"):
                kind, count = _narrowed(kind, length, scope)
        elif rest:
            raise ValueError(f"{rest} has no meaning after a type")
        return kind, None, count

    def _scalar(self, name: str) -> FieldType:
        if binary := _BINARY.fullmatch(name):
            order: Order = self.order if not binary[2] else "little" if binary[2] == "le" else "big"
            bits = int(binary[1][1:])
            return Float(bits, order) if name[0] == "f" else Integer(bits, name[0] == "i", order)
        if digits := _DIGITS.fullmatch(name):
            return Digits(10 if digits[1] == "dec" else 16, int(digits[2]) if digits[2] else None)
        if name not in _PLAIN_TYPES:
            raise ValueError(
                f"there is no type {name!r}; the types are {_TYPES}. Fixed text goes in 'quotes'"
            )
        return _PLAIN_TYPES[name]()

    def _with_argument(self, name: str, argument: str) -> FieldType:
        if name == "strz":
            if not argument.strip().isdecimal():
                raise ValueError("expected its size, as in strz[16]")
            return PaddedText(int(argument))
        file, _, message = argument.rpartition(":")
        if not (file and self.read_file):
            raise ValueError(
                "expected a descriptor set beside the description, as in protobuf[app.desc:Config]"
            )
        from testbench.protocols.base.descriptors import message_type  # the library is slow to import

        return message_type(self.read_file(file.strip()), message.strip())


def _width(fields: Iterable[Field]) -> int:
    return sum(integer.bits for field in fields if (integer := integer_of(field)))


def _closing(text: str) -> int:
    """Where the bracket that `text` starts with is closed."""
    depth = 0
    for piece in _PIECE.finditer(text):
        depth += (piece[0] == "(") - (piece[0] == ")")
        if not depth:
            break
    return piece.start()


def _narrowed(kind: FieldType, bounds: str, scope: _Scope) -> tuple[FieldType, Expression | None]:
    """With the range that stands in brackets, or with the expression there that gives its length."""
    assert isinstance(kind, Number | Sized)  # as each type with a plain name is
    least, most = kind.limits
    if isinstance(kind, Sized) and ".." not in bounds and not _RANGE.fullmatch(bounds):
        if isinstance(kind, Block):
            raise ValueError("a block holds its own length")
        count, used = scope.expression(bounds)
        low, high = count.span({field.name: (field.low, field.high) for field in used})
        if high < 0 or low > most:
            raise ValueError(f"the range of {count.text} holds no length")
        return kind.counted(max(low, 0), min(high, most), any(field.bounded for field in used)), count
    first, dots, last = bounds.partition("..")
    number = kind if isinstance(kind, Number) else Varint()
    try:
        low, high = (number.from_text(text.strip()) for text in (first, last if dots else first))
    except ValueError:
        raise ValueError("expected a range such as [0..3], or one number") from None
    if not least <= low <= high <= most:
        raise ValueError(f"the range must rise, and lie within {least}..{most}")
    return kind.within(low, high), None


def _with_names(kind: FieldType, text: str) -> FieldType:
    entries = [entry.strip() for entry in text.split(",")]
    if type(kind) is Text and not kind.bounded and all(entries):
        return Choice(entries)
    pairs = [re.fullmatch(rf"([A-Za-z_][\w-]*)\s*=({_NUMBER})", entry, re.ASCII) for entry in entries]
    if not isinstance(kind, Whole) or not all(pairs):
        raise ValueError("expected names as in u8{idle=0,run=1}, or words as in str{ON,OFF}")
    names = {pair[1]: kind.from_text(pair[2].strip()) for pair in pairs if pair}
    if len(set(names.values())) < len(entries):
        raise ValueError("a name or a number stands twice")
    for name, value in names.items():
        if not kind.limits[0] <= value <= kind.limits[1]:
            raise ValueError(f"{name}={value} does not fit {kind.name}")
    return Enum(kind, names)


def _computed(kind: FieldType, text: str, scope: _Scope) -> tuple[FieldType, Expression, None]:
    if not isinstance(kind, Whole):
        raise ValueError("only a whole number can be computed")
    formula, used = scope.expression(text)
    low, high = formula.span({field.name: (field.low, field.high) for field in used})
    least, most = (kind.low, kind.high) if kind.bounded else kind.limits
    if high < least or low > most:
        raise ValueError(f"{formula.text} never lies within {least}..{most}")
    narrowed = kind.within(max(low, least), min(high, most))
    narrowed.bounded = kind.bounded or any(field.bounded for field in used)
    return narrowed, formula, None


def parse_fields(words: str | Iterable[Field], request: Sequence[Field] = ()) -> tuple[Field, ...]:
    return Parser().fields(words, request) if isinstance(words, str) else tuple(words)
