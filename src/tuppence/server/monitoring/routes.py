"""What a request is called in metrics and in the log. No part of a name is the client's own text."""

import re
from collections.abc import Iterable

OTHER = "other"
METHODS = {name: name for name in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")}

_PARAMETER = re.compile(r"\{\w+(:path)?}")
_MOST_PARTS = 8


class RouteNames:
    def __init__(self, templates: Iterable[str]) -> None:
        given = sorted(set(templates))
        self._plain = {one for one in given if "{" not in one}
        self._patterns = [
            (re.compile(_PARAMETER.sub(lambda found: ".+" if found[1] else "[^/]+", one)), one)
            for one in given
            if "{" in one
        ]
        self._words = {word for one in given for word in one.split("/")}

    def of(self, path: str) -> str:
        if path in self._plain:
            return path
        return next((name for pattern, name in self._patterns if pattern.fullmatch(path)), OTHER)

    def masked(self, path: str) -> str:
        """For a path that no route has. It shows a wrong base URL, but not a key that is part of it."""
        parts = path.split("/", _MOST_PARTS)
        return "/".join(part if part in self._words else "*" for part in parts)
