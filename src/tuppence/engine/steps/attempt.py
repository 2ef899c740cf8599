"""One attempt at one step, as its agents, tools and functions use it."""

import contextlib
from collections.abc import Sequence
from functools import partial

from tuppence.agents.functions import jsonable
from tuppence.agents.host import Asker, AwaitingBudget, AwaitingJob, Pause
from tuppence.agents.student_question import AgentQuestion
from tuppence.engine.budgets import payers
from tuppence.engine.deadline import Deadline
from tuppence.engine.replay.calls import JournaledCall
from tuppence.engine.replay.records import replay_hash
from tuppence.engine.steps.scope import StepInstance
from tuppence.events import CallKey, Routed, ToolFinished, ToolStarted
from tuppence.files.facts import FileFacts
from tuppence.files.file import File
from tuppence.gate.budgets import register
from tuppence.gate.call import Answer, BudgetHeldByJobs, Call, OverBudget, Queued
from tuppence.gate.fallbacks import with_fallbacks
from tuppence.gate.routing import STUDENT, AskTeacher, Candidate
from tuppence.json_types import Json
from tuppence.providers.protocol import FilePart, ModelError, Request
from tuppence.store import cache, files
from tuppence.store.database.backend import Connection
from tuppence.store.spending import ledger
from tuppence.store.spending.accounts import Account
from tuppence.workflow.definition import ModelSpec, StudentRouter


class Attempt:
    def __init__(self, step: StepInstance, number: int, deadline: Deadline, stalled: set[str]) -> None:
        self.step, self.number, self.deadline = step, number, deadline
        self.stalled = stalled  # models that earlier attempts timed out on
        self.model: str | None = None  # the model whose answer was kept
        self.pauses: list[Pause] = []  # all that came up, though only one can be raised
        self.keys: dict[str, CallKey] = {}  # of the calls that gave a reply, by their ids
        self.last_call: str | None = None  # the one that a retry makes again
        self._counts: dict[str, int] = {}
        self._asked: dict[str, int] = {}  # likewise, by the cache's keys
        self._cached: dict[str, str] = {}  # the cache's key for each call that has one

    def next_key(self, hash: str) -> CallKey:
        self._counts[hash] = number = self._counts.get(hash, -1) + 1
        return CallKey(hash, number)

    async def call_model(self, spec: ModelSpec, request: Request, asker: Asker) -> Answer:
        """Ask a model, or its fallbacks. A request's `max_tokens` of 0 leaves the limit to the model."""
        at = self.step
        accounts: Sequence[Account] = at.scope.accounts
        if budgets := at.run.budgets.get():
            accounts = payers(budgets, accounts, at.attributes)
            with self.waiting():
                await register(at.run.store, budgets, at.run.definition.id)
        call = Call(request, spec, accounts, at.attributes, with_fallbacks(at.definition, spec)[1:])
        key = self.next_key(replay_hash(call.to(spec)))
        caller = JournaledCall(at.run, at.path, call, key, asker, self.deadline, self.stalled)
        caller.asked, caller.step_cache = self._asked, at.step.cache
        caller.patience = at.step.timeout or caller.patience
        try:
            answer = await caller.answer()
        except Queued:
            raise self._noted(AwaitingJob()) from None
        except OverBudget as refusal:
            if isinstance(refusal, BudgetHeldByJobs) and not at.run.replay:
                raise self._noted(AwaitingJob(refusal)) from None
            raise AwaitingBudget(refusal) from None
        except ModelError:
            self.last_call = None
            raise
        if answer.cache_key:
            self._cached[answer.call] = answer.cache_key
        if answer.overdrawn:
            raise AwaitingBudget(OverBudget(answer.overdrawn, 0))
        self.keys[answer.call], self.last_call = key, answer.call
        return answer

    async def ask_student(
        self, asked: AgentQuestion, router: StudentRouter, ask_teacher: AskTeacher
    ) -> Candidate:
        from tuppence.engine.steps.student import StepQuestioner

        asker = StepQuestioner(self.step, self.deadline, asked)
        kept = await asker.ask(router, ask_teacher, self.next_key)
        if kept.model == STUDENT and kept.calls[0] not in self.keys:
            self.keys[kept.calls[0]], self.last_call = asker.key, kept.calls[0]
        return kept

    def _noted(self, pause: Pause) -> Pause:
        """The failure of a call that was made beside this one might be raised in its place."""
        self.pauses.append(pause)
        return pause

    async def discard(self, calls: Sequence[str]) -> None:
        """Mark calls whose answers were of no use as overhead, which comparisons of price leave out.

        They also leave the cache, so that the next attempt gets a new answer.
        """

        def mark(db: Connection) -> None:
            ledger.mark_overhead(db, calls, ledger.FAILED)
            cache.forget(db, filter(None, map(self._cached.get, calls)))

        with self.waiting():
            await self.step.run.store.write(mark, locks=())

    async def routed(self, decision: Routed, overhead: list[str], kind: int) -> None:
        """Journal a router's decision, once however often the step is replayed, and mark its overhead."""
        run, path = self.step.run, self.step.path
        mark = partial(ledger.mark_overhead, ids=overhead, kind=kind)
        if not run.recorded.has_note(path, decision):
            run.journal.append(path, decision, mark)
        elif overhead:  # another question of the step may have been decided in the same words
            with self.waiting():
                await run.store.write(mark, locks=())

    def warn(self, message: str) -> None:
        self.step.run.warn(self.step.path, message)

    async def stored(self, value: object) -> Json:
        """A value in JSON's types. The files in it become the run's."""
        found: list[File] = []
        converted = jsonable(value, found)
        if found:
            run = self.step.run
            with self.waiting():
                await run.store.write(lambda db: files.add(db, found, run.id), locks=())
        return converted

    async def find_file(self, hash: str) -> FileFacts | None:
        run = self.step.run
        with self.waiting():
            await run.journal.sync()  # a new run's files are written with its first events
            found = await run.store.read(lambda db: files.of_run(db, run.id, hash))
            if found and run.conversing is not None:  # it may be an earlier turn's, and a rerun will need it
                await run.store.write(lambda db: files.share(db, [hash], run.id, None))
        return found

    async def read_file(self, part: FilePart) -> bytes:
        from tuppence.files.decoder import in_turn

        return await in_turn(partial(files.content(self.step.run.store, part.facts).read, part.page))

    def recorded_tool_call(self, key: CallKey) -> ToolFinished | None:
        """The call as this run has already made it."""
        found = self.step.run.recorded.find(self.step.path, key)
        return found if isinstance(found, ToolFinished) else None

    def earlier_tool_call(self, key: CallKey) -> ToolFinished | None:
        """The call as it went in the run that this one reruns."""
        if not (earlier := self.step.run.earlier):
            return None
        path = self.step.path
        found = earlier.recorded.find(path, key) or next(earlier.recorded.take(path, key), None)
        return found if isinstance(found, ToolFinished) else None

    async def record(self, event: ToolStarted | ToolFinished) -> None:
        self.step.run.journal.append(self.step.path, event)
        with self.waiting():
            await self.step.run.journal.sync()

    async def checkpoint(self) -> None:
        """Awaited before a tool or a function starts. If the run is draining, it goes no further."""
        await self.step.run.drain.checkpoint(self.deadline)

    def working(self) -> contextlib.AbstractContextManager[object]:
        """Entered while a tool or a function runs, so that a drain waits for it."""
        return self.step.run.drain.working()

    def waiting(self) -> contextlib.AbstractContextManager[object]:
        """Entered for time that does not count against the step's timeout."""
        return self.deadline.waiting()
