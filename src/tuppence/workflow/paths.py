"""The path of a step's instance: `research[3]/draft#2/write` is `write`, in round 2, in item 3."""

import re

_INSTANCE = re.compile(r"\[\d+\]|#\d+")
_LAST = re.compile(r"(?:/[^/\[#]+|\[\d+\]|#\d+)$")


def place_of(path: str) -> str:
    """The step in the definition: `research/draft/write`."""
    return _INSTANCE.sub("", path)


def parent_of(path: str) -> str:
    """The instance that this one is part of; empty at the top."""
    last = _LAST.search(path)
    return path[: last.start()] if last else ""
