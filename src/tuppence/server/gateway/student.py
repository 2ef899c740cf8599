"""The gateway as one who asks a student."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import lru_cache

from tuppence.agents.forwarded import output_of
from tuppence.agents.forwarded_question import after_instructions, instructing, sampling_of, without_ids
from tuppence.gate.call import Call
from tuppence.gate.routing import STUDENT, Candidate
from tuppence.gate.student.question import Question
from tuppence.gate.student.tally import TeacherCall
from tuppence.json_types import Json
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import Reply, Usage
from tuppence.server.gateway.caller import GatewayCaller
from tuppence.server.gateway.recording import RequestOrigin
from tuppence.store import past_calls
from tuppence.store.database.backend import Connection
from tuppence.store.journal import Effect
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.store import Store
from tuppence.store.texts import dumps
from tuppence.workflow.definition import Definition, ModelSpec

log = logging.getLogger("tuppence.server")


class RequestQuestioner:
    patient = False
    waiting = staticmethod(contextlib.nullcontext[None])

    def __init__(
        self,
        store: Store,
        definition: Definition,
        origin: RequestOrigin,
        request: Forwarded,
        question: Question,
        new_caller: Callable[[], GatewayCaller],
    ) -> None:
        self.store, self.definition, self.question = store, definition, question
        self._origin, self._request, self._new_caller = origin, request, new_caller

    def output_of(self, answer: str) -> Json:
        return output_of(self._request, Reply(answer))

    def history(self, db: Connection, limit: int) -> Iterator[tuple[str, str, str]]:
        question, told = self.question, without_ids(self._request.api.instructions(self._request.body))
        sampling = sampling_of(self._request.body)
        for call in past_calls.in_traces(db, question.workflow, question.step, limit):
            if call.settings and sampling_of(call.settings) != sampling:
                continue
            turns = [(message["role"], message["content"]) for message in call.messages]
            instructions = "\n\n".join(content for _, content in turns[: instructing(turns)])
            if call.schema == question.schema and without_ids(instructions) == told:
                yield after_instructions(turns), call.answer, call.model

    async def take(self, answer: str, teacher: ModelSpec, saved: int | None) -> Candidate:
        caller, attributes = self._new_caller(), dumps(dict(self._origin.attributes))
        row = UnsentCall(
            *caller.place(), teacher.model, time.time(), attributes, "student", saved, estimated=1
        )
        await caller.record_unsent(Call(self._request, teacher), row, Reply(answer, usage=Usage()))
        caller.notes.append((b"x-tuppence-answered-by", STUDENT.encode()))
        return Candidate(self.output_of(answer), STUDENT, [row.id], instance=caller)

    def passing(self, check: TeacherCall) -> None:
        """Nothing resumes a request, so there is nothing to record."""

    async def learn(self, check: TeacherCall, effect: Effect) -> None:
        await self.store.write(effect, locks=())

    def warn(self, message: str) -> None:
        _warn(message, time.monotonic() // 600)


@lru_cache(maxsize=16)
def _warn(message: str, period: float) -> None:
    """Once in each period."""
    log.warning("%s", message)
