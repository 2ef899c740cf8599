"""Faults in a definition, located by their keys. The loader turns the keys into a file and a line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from pydantic import ValidationError

from tuppence.workflow.documents import Keys
from tuppence.workflow.values import kind_of, listed

LOADER_ONLY = frozenset(
    {"file", "folder", "overrides", "display", "notices", "key_file", "covers", "forced_tier"}
)

FILL_OR_REMOVE = "give it a value, or remove the key"
_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "decimal": "a number",
    "bool": "true or false",
    "tuple": "a list",
    "dict": "keys and values",
    "model": "keys and values",
}
_KEY_ADVICE = "never write a key in a workflow: put it in the environment and name it with `api_key_env`"
_ADVICE = {
    "api_key": _KEY_ADVICE,
    "headers": _KEY_ADVICE,
    "approval": "`approval` belongs on a step of its own, or on a tool",
    "prompt": "write the prompt as `input`, and a system prompt as `instructions`",
    "system": "write a system prompt as `instructions`",
    "retries": "use `retry_policy: {max_attempts: N}`",
    "assign": "`assign` belongs in a configuration file",
}


@dataclass(frozen=True)
class Finding:
    keys: Keys
    message: str
    hint: str | None = None
    meant: str | None = None  # the key that a misspelt one stands for


@dataclass(frozen=True)
class UnknownKey:
    """Stands in for an unknown key's value, so that pydantic's error carries the keys that are allowed."""

    known: tuple[str, ...]


class EmptyKey:
    """Replaces a None that is not allowed, so that pydantic reports an error at that key."""


def closest(name: str, known: Iterable[str]) -> str | None:
    spellings = {option.lower(): option for option in known}
    return next(
        (spellings[match] for match in get_close_matches(name.lower()[:200], spellings, 1, 0.7)), None
    )


def suggest(name: str, known: Iterable[str], plural: str) -> str:
    options = list(known)
    if match := closest(name, options):
        return f"did you mean '{match}'?"
    return f"the {plural} are: {listed(options, 40)}" if options else f"there are no {plural}"


def unknown_key(keys: Keys, known: Iterable[str]) -> Finding:
    key, options = str(keys[-1]), [name for name in known if name not in LOADER_ONLY]
    if key in _ADVICE:
        return Finding(keys, f"the key '{key}' does not belong here", _ADVICE[key])
    shown = _shown(key)
    hint = suggest(key, options, "keys here") if shown == key else "put a space after the colon"
    return Finding(keys, f"unknown key '{shown}'", hint, closest(key, options))


def _shown(key: str) -> str:
    """`{api_key:sk-1}` is one key to YAML. What follows the colon is never shown."""
    return f"{key.partition(':')[0]}:..." if ":" in key else key[:80]


def explain(error: ValidationError) -> Iterator[Finding]:
    """Rewords pydantic's errors. No message quotes a value, because it might be a secret."""
    for detail in error.errors(include_url=False):
        keys = tuple(key for key in detail["loc"] if not str(key).startswith(("<", "[key]")))
        name = next((f"`{key}`" for key in reversed(keys) if isinstance(key, str)), "it")
        if keys and isinstance(keys[-1], int):
            name = f"entry {keys[-1] + 1} of {name}"
        kind, value = detail["type"], detail["input"]
        if isinstance(value, UnknownKey):
            yield unknown_key(keys, value.known)
        elif isinstance(value, EmptyKey):
            yield Finding(keys, f"{name} is empty", FILL_OR_REMOVE)
        elif kind == "missing":
            yield Finding(keys, f"{name} is missing")
        elif expected := _EXPECTED.get(kind.partition("_")[0]):
            given = "empty" if value is None else kind_of(value)
            message = f"{name} must be {expected}" + (f", not {given}" if "_type" in kind else "")
            pasted = isinstance(value, str) and re.match(r"\w+:\xa0|-\xa0", value)
            yield Finding(keys, message, "it has a no-break space; type a plain space" if pasted else None)
        else:
            message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
            yield Finding(keys, f"{name} {message}")
