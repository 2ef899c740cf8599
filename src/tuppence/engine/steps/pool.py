"""Tasks that work through the steps or items that are ready."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar

from tuppence.engine.context import RunContext
from tuppence.engine.outcome import Outcome
from tuppence.status import PAUSED

_working_on: ContextVar["tuple[TaskPool, int]"] = ContextVar("working_on")


def standing_aside() -> contextlib.AbstractContextManager[None]:
    """Lets a queued step take this one's place meanwhile."""
    pool, node = _working_on.get()
    return pool.without(node)


class TaskPool:
    """Calls `execute` for each step or item. `settled` is given its outcome, and returns what is ready next.

    A task goes straight on to a step that its last one made ready, so one commit stores the end of the one
    and the start of the other. A step that waits for a person holds no task: when the decision comes, it
    starts again from its recorded calls. Of the steps that `may_queue`, `limit` are under way at a time, not
    counting those that stand aside, unless the limit is `strict`. The rest wait with no task.
    """

    def __init__(
        self,
        run: RunContext,
        execute: Callable[[int], Awaitable[Outcome]],
        limit: int,
        settled: Callable[[int, Outcome], Iterable[int]] | None = None,
        may_queue: Callable[[int], bool] | None = None,
        strict: bool = False,
    ) -> None:
        self._run, self._execute, self._settled = run, execute, settled
        self._limit, self._may_queue, self._strict = limit, may_queue, strict
        self._counted: set[int] = set()  # against the limit
        self._outcomes: dict[int, Outcome] = {}
        self._ready: deque[int] = deque()  # each has a task on its way
        self._queue: deque[int] = deque()
        self._waiting: dict[str, int] = {}  # by the id of each request
        self._tasks: set[asyncio.Task[None]] = set()
        self._starting = 0
        self._done: asyncio.Future[None] = run.loop.create_future()

    async def run(self, ready: Iterable[int]) -> dict[int, Outcome]:
        """Returns when nothing more can be done, with the outcome of everything that was started."""
        self._add(ready)
        self._spawn(len(self._ready))
        self._run.on_decision.add(self._decided)
        try:
            if self._tasks:
                await self._done
        finally:
            self._run.on_decision.discard(self._decided)
            self._done.cancel()
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)
        return self._outcomes

    @contextlib.contextmanager
    def without(self, node: int) -> Iterator[None]:
        if self._strict or node not in self._counted:
            yield
            return
        self._counted.remove(node)
        self._admit()
        self._spawn(len(self._ready))
        yield
        self._counted.add(node)  # perhaps past the limit, but it still has to take a slot

    def _decided(self, request: str) -> None:
        if (node := self._waiting.get(request)) is not None and not self._done.done():
            for id in self._outcomes.pop(node).approvals:
                self._waiting.pop(id, None)
            self._add([node])
            self._spawn(len(self._ready))

    def _add(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            if self._may_queue and not self._may_queue(node):
                self._ready.append(node)
            else:
                self._queue.append(node)
                self._admit()

    def _admit(self) -> None:
        while self._queue and len(self._counted) < self._limit:
            self._counted.add(node := self._queue.popleft())
            self._ready.append(node)

    def _spawn(self, wanted: int) -> None:
        while self._starting < wanted:
            self._starting += 1
            self._tasks.add(self._run.loop.create_task(self._work()))

    async def _work(self) -> None:
        self._starting -= 1
        try:
            while self._ready and not self._done.done():
                node = self._ready.popleft()
                _working_on.set((self, node))
                self._finish(node, await self._execute(node))
                self._spawn(len(self._ready) - 1)
        except asyncio.CancelledError:
            self._done.cancel()
            raise
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # the store's, or one that is meant to pass, such as pytest.fail's
            if not self._done.done():
                self._done.set_exception(error)
        finally:
            self._tasks.discard(asyncio.current_task(self._run.loop))
            if not self._tasks and not self._done.done():
                self._done.set_result(None)
                self._run.journal.expect_more()  # the end of the group or the run that this completes

    def _finish(self, node: int, outcome: Outcome) -> None:
        if outcome.approvals and self._run.has_decided(outcome.approvals):  # while it was on its way out
            self._ready.append(node)
            return
        self._outcomes[node] = outcome
        self._counted.discard(node)
        self._admit()
        if outcome.status in PAUSED:
            self._waiting.update(dict.fromkeys(outcome.approvals, node))
        elif self._settled:
            self._add(self._settled(node, outcome))
