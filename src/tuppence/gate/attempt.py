"""One attempt at one step, as the gate sees it."""

from collections.abc import Mapping
from typing import Any, Protocol

from tuppence.gate.deadline import Deadline
from tuppence.gate.recordings import Mark
from tuppence.workflow.definition import Definition


class Pause(BaseException):
    """The step cannot go on for now. It is no Exception, so that a user's `except` does not swallow it."""


class Situation(Protocol):
    """Where a step stands in its run. Indexing gives the names that its templates can use."""

    @property
    def path(self) -> str: ...
    @property
    def definition(self) -> Definition: ...
    @property
    def attributes(self) -> Mapping[str, Any]: ...
    @property
    def caps(self) -> Mapping[str, int | None]:
        """The accounts that pay for its calls, with their budgets."""

    def __getitem__(self, name: str, /) -> Any: ...
    def calls_of(self, name: str) -> list[str]:
        """The ids of an ancestor's model calls; none for a name that is not a step."""


class Attempt:
    def __init__(self, step: Situation, number: int, deadline: Deadline, stalled: set[str]) -> None:
        self.step = step
        self.number = number
        self.deadline = deadline
        self.stalled = (
            stalled  # models that earlier attempts timed out on, which now go after their fallbacks
        )
        self.last_reply: Mark | None = None  # what a retry asks for again
        self.model: str | None = None  # the model whose answer was kept
        self.pauses: list[Pause] = []
        self._seen: dict[str, int] = {}

    def mark(self, key: str) -> Mark:
        self._seen[key] = count = self._seen.get(key, -1) + 1
        return key, count
