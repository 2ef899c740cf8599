"""Bringing a run to a standstill at which nothing is lost: calls in flight finish, and no other starts."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from tuppence.gate.deadline import Deadline

_within: ContextVar[tuple[object, ...]] = ContextVar("within", default=())


class Drain:
    """One for each run. Model calls, tool calls and functions pass `checkpoint`, and run `working`."""

    def __init__(self) -> None:
        self._busy: set[object] = set()
        self._when_still: Callable[[], None] | None = None

    def begin(self, when_still: Callable[[], None]) -> None:
        self._when_still = when_still
        self._check()

    async def checkpoint(self, deadline: Deadline) -> None:
        """Once draining, wait to be cancelled. A function that has come to this can go no further either."""
        if self._when_still:
            self._busy.difference_update(_within.get())
            self._check()
            with deadline.waiting():
                await asyncio.Future()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self._busy.add(work := object())
        before = _within.set((*_within.get(), work))
        try:
            yield
        finally:
            _within.reset(before)
            self._busy.discard(work)
            self._check()

    def _check(self) -> None:
        if self._when_still and not self._busy:  # soon, so that the last result is journaled first
            asyncio.get_running_loop().call_soon(self._when_still)
