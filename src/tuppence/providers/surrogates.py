"""Half of a surrogate pair is not text: UTF-8 cannot hold it, so no provider takes it. It becomes U+FFFD."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import TypeVar, cast

from tuppence.json_types import Json

T = TypeVar("T")

ESCAPED = re.compile(r"\\u[dD][89a-fA-F]")  # either half, as JSON writes it


def whole(text: str) -> str:
    """Halves that belong together are joined, and any other is replaced."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def mended(value: T) -> T:
    """A JSON value or a dataclass with all of its text made whole."""
    if isinstance(value, str):
        return cast(T, whole(value))
    if isinstance(value, dict):
        return cast(T, {mended(key): mended(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return cast(T, getattr(value, "_make", type(value))(map(mended, value)))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: mended(getattr(value, field.name)) for field in fields(value)})
    return value


def is_whole(value: object) -> bool:
    """Whether `mended` would change nothing. It is much quicker."""
    if not value:
        return True
    if isinstance(value, str):
        return value.isascii() or whole(value) is value
    if isinstance(value, dict):
        return all(map(is_whole, value)) and all(map(is_whole, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_whole, value))
    return all(is_whole(getattr(value, name)) for name in getattr(value, "__dataclass_fields__", ()))


class SplitPairs:
    """Mends the events of one stream. A first half that ends a field waits for that field's next piece."""

    def __init__(self) -> None:
        self.waiting: dict[tuple[str, ...], str] = {}

    def mend(self, value: Json, path: tuple[str, ...] = ()) -> Json:
        if isinstance(value, dict):
            return {whole(key): self.mend(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mend(item, path) for item in value]
        if not (value and isinstance(value, str)):
            return value
        text = self.waiting.pop(path, "") + value
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.waiting[path] = text[:-1], text[-1]
        return whole(text)
