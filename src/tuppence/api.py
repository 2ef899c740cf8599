"""Workflows in Python.

The engine and the store are imported by the first run, so a module that only defines a workflow loads fast.
"""

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel

from tuppence.engine.listeners import Listener
from tuppence.engine.results import RunResult
from tuppence.errors import UsageError
from tuppence.events import Entry, Event
from tuppence.store.database.location import Location
from tuppence.workflow import loading
from tuppence.workflow.definition import Definition, Overrides

if TYPE_CHECKING:
    from tuppence.engine.run import Run

F = TypeVar("F", bound=Callable[..., Any])
FilePath = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    budget: float | None
    db: Location
    run_id: str | None
    variables: Mapping[str, Any]
    attributes: Mapping[str, Any]
    conversation: str | None


class Workflow:
    """A workflow. Its keyword arguments are the top-level keys of a workflow file.

    It is checked when it is first run, with all its faults reported at once.
    """

    def __init__(self, id: str, **keys: Any) -> None:
        self._keys = {"id": id, **keys}
        self._added: list[dict[str, Any]] = list(self._keys.pop("steps", ()))
        self._built: Definition | None = None

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        config: FilePath | Sequence[FilePath] = (),
        models: Mapping[str, Any] | None = None,
        assign: Mapping[str, Any] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> Self:
        """A workflow file, with what `--config`, `--model`, `--assign` and `--var` would lay over it."""
        configs = [config] if isinstance(config, str | os.PathLike) else config
        overrides = Overrides.model_construct(
            configs=tuple(map(str, configs)),
            models=dict(models or {}),
            assign=dict(assign or {}),
            variables=dict(variables or {}),
        )
        definition = loading.load(path, overrides)
        flow = cls(definition.id)
        flow._built = definition
        return flow

    def add_step(self, id: str, **keys: Any) -> Self:
        """Add a step. It takes every key that a step in a file takes."""
        self._added.append({"id": id, **keys})
        return self

    @overload
    def step(self, function: F, /) -> F: ...
    @overload
    def step(self, /, *, id: str | None = None, **keys: Any) -> Callable[[F], F]: ...
    def step(
        self, function: F | None = None, /, *, id: str | None = None, **keys: Any
    ) -> F | Callable[[F], F]:
        """A decorator that adds a function as a step, under the function's name unless `id` is given."""

        def add(function: F) -> F:
            self.add_step(id or function.__name__, call=function, **keys)
            return function

        if function is not None and not callable(function):
            raise UsageError(f"name the step with a keyword: @flow.step(id={function!r})")
        return add(function) if function else add

    def check(self) -> None:
        """Raise a WorkflowError now if anything is wrong."""
        self._definition()

    async def run(self, input: Any = "", **options: Unpack[RunOptions]) -> RunResult:
        """Run to the end, or until it waits for a person or a budget. A failed run returns its result."""
        return await self._run(None, input, **options)

    def run_sync(self, input: Any = "", **options: Unpack[RunOptions]) -> RunResult:
        """`run`, for code that is not async. It works inside a running event loop too, as in a notebook."""
        return _wait_for(self.run(input, **options))

    def stream(self, input: Any = "", **options: Unpack[RunOptions]) -> "RunStream":
        """`run`, giving each event and each piece of the models' text as it comes."""
        return RunStream(lambda listener: self._run(listener, input, **options))

    async def resume(self, run_id: str, *, budget: float | None = None, db: Location = None) -> RunResult:
        """Go on with a run, repeating no finished call. `budget` is the run's new total."""
        with _routed(db) as run:
            return await run.resume(run_id, budget=budget, definition=self._definition())

    def resume_sync(self, run_id: str, *, budget: float | None = None, db: Location = None) -> RunResult:
        return _wait_for(self.resume(run_id, budget=budget, db=db))

    async def rerun(
        self, run_id: str, *, budget: float | None = None, ask_again: bool = False, db: Location = None
    ) -> RunResult:
        """A new run on an earlier one's input, which pays only for the calls whose request has changed.

        It keeps the approvals whose request has not changed, unless `ask_again` is set.
        """
        from tuppence.engine.run import Run
        from tuppence.engine.stored import StoredRun
        from tuppence.store.store import open_store

        with open_store(db) as store:
            earlier = await store.read(lambda connection: StoredRun.load(connection, run_id))
            return await Run(store).start(
                self._definition(), earlier.again(self._definition(), budget, ask_again)
            )

    async def approve(
        self,
        run_id: str,
        step: str,
        *,
        comment: str = "",
        set: Mapping[str, Any] | None = None,
        value: Any = None,
        by: str | None = None,
        db: Location = None,
    ) -> RunResult:
        """Approve a request, by its id or its step's, and carry the run on unless it is already running.

        `set` corrects fields of the value under review, and `value` replaces it whole. `by` names the
        reviewer, who is otherwise the user of this process.
        """
        if not (set is None or (isinstance(set, Mapping) and all(isinstance(name, str) for name in set))):
            raise UsageError('`set` takes fields and their values, as in set={"total": 99.9}')
        return await self._decide(run_id, step, True, comment, by, db, fields=set or {}, value=value)

    async def reject(
        self, run_id: str, step: str, *, comment: str = "", by: str | None = None, db: Location = None
    ) -> RunResult:
        return await self._decide(run_id, step, False, comment, by, db)

    async def _decide(
        self, run_id: str, step: str, approved: bool, comment: str, by: str | None, db: Location, **edits: Any
    ) -> RunResult:
        from tuppence.engine.approvals.deciding import Review
        from tuppence.store.quality.feedback import local_user

        review = Review(approved, comment, str(by) if by else local_user(), **edits)
        with _routed(db) as run:
            return await run.decide(run_id, step, review, self._definition())

    async def _run(
        self, listener: Listener | None, input: Any, db: Location = None, **options: Any
    ) -> RunResult:
        from tuppence.engine.run import Run
        from tuppence.engine.start import Start
        from tuppence.store.store import open_store

        if unknown := [name for name in options if name not in RunOptions.__annotations__]:
            raise TypeError(
                f"run() has no argument {min(unknown)!r}; it takes {', '.join(RunOptions.__annotations__)}"
            )
        for name in ("run_id", "conversation"):  # often a UUID or a number
            options[name] = None if options.get(name) is None else str(options[name])
        start = Start(input, **{name: value for name, value in options.items() if value is not None})
        with open_store(db) as store:
            return await Run(store, listener).start(self._definition(), start)

    def _definition(self) -> Definition:
        if not self._built:
            self._built = loading.build({**self._keys, "steps": _with_definitions(self._added)})
        elif self._added:
            self._built = loading.extend(self._built, _with_definitions(self._added))
        self._added = []
        return self._built


def feedback(
    id: str, *, score: float | None = None, output: Any = None, comment: str = "", db: Location = None
) -> None:
    """Score a run or an app's call from 0 (wrong) to 1 (right), correct its output, or comment on it."""
    from tuppence.store.quality.feedback import checked, give_sync, local_user
    from tuppence.store.store import open_store

    if not isinstance(id, str):
        raise UsageError(f"feedback takes an id, such as result.run_id, not a {type(id).__name__}")
    if isinstance(output, BaseModel):
        output = output.model_dump(mode="json")
    with open_store(db) as store:
        give_sync(store, id, checked(score, output, comment, local_user(), "python"))


@contextmanager
def _routed(db: Location) -> Iterator["Run"]:
    """A run that goes back to its cluster, if it was on one."""
    from tuppence.cluster.routed import RoutedRun
    from tuppence.store.store import open_store

    with open_store(db) as store:
        yield RoutedRun(store)


def _with_definitions(steps: Any) -> Any:
    """Steps with each nested Workflow replaced by its definition. The checks see to what is malformed."""
    if isinstance(steps, Workflow):
        return steps._definition()
    if isinstance(steps, dict):
        return steps | {key: _with_definitions(steps[key]) for key in ("steps", "workflow") if key in steps}
    return [_with_definitions(step) for step in steps] if isinstance(steps, list | tuple) else steps


class RunStream:
    """Iterate it to execute the run; `result` is then set. Leaving the loop early cancels the run."""

    result: RunResult

    def __init__(self, execute: Callable[[Listener], Awaitable[RunResult]]) -> None:
        self._execute = execute
        self._started = False

    async def __aiter__(self) -> AsyncIterator[Event]:
        if self._started:
            raise UsageError("a stream can be read once; reading it again would run the workflow again")
        self._started = True
        entries: asyncio.Queue[Entry | None] = asyncio.Queue()
        running = asyncio.ensure_future(self._execute(entries.put_nowait))
        running.add_done_callback(lambda _: entries.put_nowait(None))
        try:
            while entry := await entries.get():
                yield entry.public()
            self.result = running.result()
        finally:
            running.cancel()
            await asyncio.wait([running])


def _wait_for(work: Coroutine[Any, Any, RunResult]) -> RunResult:
    from tuppence.engine import resources

    if not asyncio._get_running_loop():
        return asyncio.run(work)
    if resources.in_use():  # the runs that this would block may hold what it needs
        work.close()
        raise UsageError(
            "this event loop is executing a workflow, so use `await` in place of the _sync method"
        )
    started: Future[asyncio.Task[RunResult]] = Future()

    async def main() -> RunResult:
        started.set_result(task := asyncio.create_task(work))
        return await task

    with ThreadPoolExecutor(1) as thread:
        finished = thread.submit(contextvars.copy_context().run, lambda: asyncio.run(main()))
        try:
            return finished.result()
        except KeyboardInterrupt:
            started.result().get_loop().call_soon_threadsafe(started.result().cancel)
            raise
