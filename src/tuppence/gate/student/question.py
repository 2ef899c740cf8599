"""What a student needs from whoever asks it: a step of a run, or the gateway."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from tuppence.gate.routing import Candidate, options_of
from tuppence.gate.student.tally import TeacherCall
from tuppence.json_types import Json, JsonObject
from tuppence.store.database.backend import Connection
from tuppence.store.journal import Effect
from tuppence.store.store import Store
from tuppence.store.texts import digest, dumps
from tuppence.workflow.definition import (
    ByRouter,
    CascadeRouter,
    Definition,
    ModelRef,
    ModelSpec,
    StudentRouter,
)


class Question(NamedTuple):
    workflow: str
    step: str
    setting: Json  # whatever else bears on the answer and is the same in each call, such as instructions
    schema: JsonObject | None
    text: str  # all that may differ from call to call

    def student_id(self, definition: Definition, router: StudentRouter) -> str:
        """Whatever may change the answers, or how inputs are read, makes for another student."""
        teacher = _teacher(definition, router.teacher)
        identity = [self.workflow, self.step, self.setting, self.schema, teacher, router.encoder]
        return digest(dumps(identity))[:16]


class Questioner(Protocol):
    store: Store
    definition: Definition
    question: Question
    patient: bool  # it waits for an encoder to load, for history to be read, and for its turn

    def output_of(self, answer: str) -> Json:
        """The value of an answer's text. Raises ValueError if a model's would not be accepted."""

    def history(self, db: Connection, limit: int) -> Iterator[tuple[str, str, str]]:
        """Earlier calls with the same setting, the newest first: each one's text, answer and model."""

    async def take(self, answer: str, teacher: ModelSpec, saved: int | None) -> Candidate:
        """Record the student's answer."""

    def passing(self, check: TeacherCall) -> None:
        """The teacher is about to be asked."""

    async def learn(self, check: TeacherCall, effect: Effect) -> None:
        """The teacher has answered. Have `effect` written, once for this call."""

    def waiting(self) -> contextlib.AbstractContextManager[object]: ...
    def warn(self, message: str) -> None: ...


def _teacher(definition: Definition, ref: ModelRef) -> Json:
    """Without its address, price, limits and fallbacks, which can change while the model stays."""
    target = definition.resolve(ref)
    if isinstance(target, ModelSpec):
        examples: list[Json] = [example.model_dump() for example in target.examples]
        return [target.model, target.temperature, target.reasoning_effort, target.extra_body, *examples]
    rule: Json = target.by if isinstance(target, ByRouter) else None
    if isinstance(target, CascadeRouter):
        rule = [target.accept, target.confidence]
    return [rule, *(_teacher(definition, option) for option in options_of(definition, target))]
