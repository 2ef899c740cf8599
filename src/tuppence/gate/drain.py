"""Bringing a run to a standstill at which nothing is lost: calls in flight finish, and no other starts."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar

from tuppence.gate.deadline import Deadline

_within: ContextVar[tuple["_Work", ...]] = ContextVar("within", default=())


class Drain:
    """One for each run. Model calls, tool calls and functions pass `checkpoint`, and run `working`."""

    def __init__(self) -> None:
        self._busy: dict[_Work, None] = {}
        self._when_still: Callable[[], None] | None = None

    def begin(self, when_still: Callable[[], None]) -> None:
        self._when_still = when_still
        self._rest(())

    async def checkpoint(self, deadline: Deadline) -> None:
        """Once draining, wait to be cancelled. A function that has come to this can go no further either."""
        if self._when_still:
            self._rest(_within.get())
            with deadline.waiting():
                await asyncio.Future()

    def working(self) -> "_Work":
        return _Work(self)

    def _rest(self, works: tuple["_Work", ...]) -> None:
        for work in works:
            self._busy.pop(work, None)
        if self._when_still and not self._busy:  # soon, so that the last result is journaled first
            asyncio.get_running_loop().call_soon(self._when_still)


class _Work:
    __slots__ = ("_before", "_drain")

    def __init__(self, drain: Drain) -> None:
        self._drain = drain

    def __enter__(self) -> None:
        self._drain._busy[self] = None
        self._before = _within.set((*_within.get(), self))

    def __exit__(self, *_: object) -> None:
        _within.reset(self._before)
        self._drain._rest((self,))
