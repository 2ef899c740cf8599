"""How templates see JSON values: their fields, their text and their size."""

import json
import math
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

from tuppence.errors import StepError
from tuppence.json_types import Json

T = TypeVar("T")

MAX_TEXT = 32_000_000  # characters that one template may make
MAX_DEPTH = 200
MEMBER_SIZE = 8  # what a member of a list or an object counts as, in characters


class MissingField(StepError):
    """A template read a name or a field that does not exist."""


class FieldOfText(MissingField):
    """A template read a field of a text. The error's argument is the cause, without this advice."""

    def __str__(self) -> str:
        advice = "for an object, start the run with --input-json, or give the earlier step an `output_schema`"
        return f"{self.args[0]}; {advice}"


def plain(name: object) -> str:
    """Normalises a name's letter case, spacing and Unicode form, so that names can be compared."""
    return " ".join(unicodedata.normalize("NFC", str(name).casefold()).split())


def spellings(name: object, names: Collection[str]) -> list[str]:
    """The names that a wanted one can stand for: itself, or else those alike but for case and spacing."""
    if name in names:
        return [str(name)]
    wanted = plain(name)
    return [other for other in names if plain(other) == wanted]


class InputFields(dict[str, Json]):
    """An object as templates see it under the name `input`: its fields are found in any spelling."""

    def __missing__(self, name: str) -> Json:
        found = spellings(name, self.keys())
        if len(found) > 1:
            raise StepError(f"'{name}' could be any of the fields {listed(found)}; spell it as one of them")
        if not found:
            raise KeyError(name)
        return self[found[0]]

    def __contains__(self, name: object) -> bool:
        return bool(spellings(name, self.keys()))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def as_named(name: str, value: T) -> T | InputFields:
    """The value of a name, as a template is to read fields from it."""
    return InputFields(value) if name == "input" and isinstance(value, dict) else value


def as_fields(input: Json) -> dict[str, Json]:
    """An input as a row's cells. Text is one cell."""
    return input if isinstance(input, dict) else {"input": input}


def to_text(value: object) -> str:
    """Text as it is, null as nothing, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=json_copy)


def json_copy(value: object) -> Json:
    """A copy of a value, made of JSON's own types."""
    if isinstance(value, float) and not math.isfinite(value):
        raise StepError(f"{value} is not a number that JSON can hold")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {to_text(key): json_copy(member) for key, member in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [json_copy(member) for member in value]
    raise StepError(f"a {type(value).__name__} is not a JSON value")


def size_of(value: object, member_size: int = MEMBER_SIZE) -> int:
    """About how many characters a value takes. Counting stops past `MAX_TEXT`."""
    return len(value) if isinstance(value, str) else _size_and_depth(value, member_size)[0]


def excess(value: object) -> str | None:
    """The limit that a value exceeds, as the end of a sentence: "is nested more than...". Else None."""
    size, depth = _size_and_depth(value)
    if size > MAX_TEXT:
        return f"takes more than {MAX_TEXT:,} characters"
    return f"is nested more than {MAX_DEPTH} deep" if depth > MAX_DEPTH else None


def _size_and_depth(value: object, member_size: int = MEMBER_SIZE) -> tuple[int, int]:
    size, depth, level = 0, 0, [value]
    while True:
        below: list[object] = []
        for member in level:
            if isinstance(member, str):
                size += len(member)
            elif isinstance(member, (list, tuple, dict)):
                if (size := size + member_size * len(member)) > MAX_TEXT:
                    return size, depth
                below += [*member, *member.values()] if isinstance(member, dict) else member
            elif isinstance(member, int):
                size += member.bit_length() // 3
        if not below:
            return size, depth
        level, depth = below, depth + 1


def kind_of(value: object) -> str:
    """A value's type, in a user's words."""
    kinds = {
        type(None): "null",
        bool: "true or false",
        str: "text",
        int: "a number",
        float: "a number",
        Mapping: "an object",
        list: "a list",
        tuple: "a list",
    }
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), type(value).__name__)


def listed(names: Iterable[object], most: int = 20) -> str:
    shown = [str(name)[:60] for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "") or "none"


def field_of(value: object, key: object) -> Any:
    """An object's field or a list's item. Any field of null is null, so skipped steps can be read."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        try:
            return value[str(key) if isinstance(key, int) and key not in value else key]
        except KeyError:
            raise MissingField(f"there is no field '{key}'; the fields are: {listed(value)}") from None
    if isinstance(value, list | tuple) and isinstance(key, str) and key.isdecimal():
        key = int(key)
    if isinstance(value, list | tuple | str) and isinstance(key, int):
        if -len(value) <= key < len(value):
            return value[key]
        raise MissingField(f"there is no item {key} in {kind_of(value)} of length {len(value)}")
    kind = FieldOfText if isinstance(value, str) else MissingField
    raise kind(f"there is no field '{key}' in {kind_of(value)}")
