"""A file in a run's values is a small JSON object that refers to it by hash.

Anyone can write such an object, so it proves nothing: the store says which files a run may read, and what
they are.
"""

import json
import re
from collections.abc import Iterator
from typing import TypeGuard

from tuppence.errors import StepError
from tuppence.files.facts import MAX_PAGES, FileFacts
from tuppence.json_types import Json, JsonObject

MARK = "tuppence_file"

_HASH = re.compile(r"[0-9a-f]{64}")
_QUOTED = re.compile(rf'{MARK}\\*+": ?\\*+"({_HASH.pattern})')  # in JSON, however often that was escaped
_WRITTEN = re.compile(rf'\{{[^{{}}]{{0,600}}?"{MARK}": ?"{_HASH.pattern}"[^{{}}]{{0,600}}\}}')
_BRACES = str.maketrans("{}", "()")


def reference(facts: FileFacts, name: str) -> JsonObject:
    shown = "".join(filter(str.isprintable, name)).translate(_BRACES)[-120:]
    known: JsonObject = {key: value for key, value in facts._asdict().items() if value and key != "hash"}
    return {MARK: facts.hash, "name": shown, **known}


def is_reference(value: object) -> TypeGuard[JsonObject]:
    return (
        isinstance(value, dict) and isinstance(hash := value.get(MARK), str) and bool(_HASH.fullmatch(hash))
    )


def name_of(file: JsonObject) -> str:
    name = str(file.get("name") or "a file")[:120]
    return f"{name}, page {file['page']}" if "page" in file else name


def stated_facts(file: JsonObject) -> FileFacts:
    """As the reference has them, which will do for an estimate."""
    counts = (count if type(count := file.get(key)) is int else 0 for key in FileFacts._fields[2:])
    return FileFacts(str(file[MARK]), str(file.get("media_type")), *counts)


def within(value: object) -> Iterator[JsonObject]:
    if is_reference(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from within(member)


def hashes_in(text: str) -> set[str]:
    return set(_QUOTED.findall(text)) if MARK in text else set()


def split(text: str) -> tuple[str, list[JsonObject]]:
    """A text with a name in place of each reference that was written into it, and those references."""
    found: list[JsonObject] = []

    def named(written: re.Match[str]) -> str:
        try:
            found.append(json.loads(written[0]))
        except ValueError:
            return written[0]
        return f"[{name_of(found[-1])}]"

    return (_WRITTEN.sub(named, text) if MARK in text else text), found


def pages(value: Json) -> list[Json]:
    """Each page of a PDF as a file of its own. An image is one page."""
    if isinstance(value, list):
        return [page for member in value for page in pages(member)]
    if not is_reference(value):
        raise StepError("`pages` takes a file, or a list of files")
    count = 0 if "page" in value else min(stated_facts(value).pages, MAX_PAGES)
    return [{**value, "page": number} for number in range(1, count + 1)] or [value]
