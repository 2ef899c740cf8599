"""A step's question to a student. What became of it is journaled, so that a resumed run does the same."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, cast

from tuppence.agents.host import Asker
from tuppence.agents.loop import REASK, example_turns
from tuppence.agents.student_question import AgentQuestion, setting_of
from tuppence.engine.deadline import Deadline
from tuppence.engine.replay.calls import JournaledCall
from tuppence.engine.resources import stand_ins
from tuppence.engine.steps.scope import StepInstance
from tuppence.errors import TuppenceError
from tuppence.events import CallFinished, CallKey, StudentPassed
from tuppence.gate.call import Call
from tuppence.gate.caller import new_call_id
from tuppence.gate.routing import STUDENT, AskTeacher, Candidate, models_behind
from tuppence.gate.student.question import Question
from tuppence.gate.student.tally import IN_WORDS, TeacherCall
from tuppence.json_types import Json
from tuppence.providers.protocol import Reply, Request, TextPart
from tuppence.store import past_calls
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs
from tuppence.store.journal import Effect
from tuppence.store.spending.unsent import UnsentCall
from tuppence.store.texts import digest, dumps
from tuppence.workflow.definition import Definition, ModelSpec, StudentRouter
from tuppence.workflow.labels import Unlearnable, declared_values
from tuppence.workflow.paths import place_of


class StepQuestioner:
    patient = True
    key: CallKey
    _teachers: list[ModelSpec]

    def __init__(self, at: StepInstance, deadline: Deadline, asked: AgentQuestion) -> None:
        self._at, self._run, self._deadline, self._asked = at, at.run, deadline, asked
        self.store, self.definition, self.waiting = at.run.store, at.definition, deadline.waiting
        schema = shape.json if (shape := asked.agent.output_schema) else None
        text = asked.text([(message.role, message.content) for message in asked.messages])
        self._evaluates = at.run.progress.created.evaluates
        self.question = Question(
            self._evaluates or at.run.definition.id,
            place_of(at.path),
            asked.setting(at.definition),
            schema,
            text,
        )

    async def ask(
        self, router: StudentRouter, ask_teacher: AskTeacher, next_key: Callable[[str], CallKey]
    ) -> Candidate:
        if reason := self._why_not():
            return await ask_teacher(reason)
        self._teachers = [*models_behind(self.definition, router.teacher)]
        self.key = next_key(
            digest(dumps([self.question.student_id(self.definition, router), self.question.text]))
        )
        if self._evaluates:
            return await self._in_an_eval(router, ask_teacher)
        recorded, passed = self._run.recorded.find(self._at.path, self.key) or self._from_earlier_run(), None
        if isinstance(recorded, CallFinished) and recorded.reply:
            return self._candidate(recorded.reply["text"], recorded.call)
        if isinstance(recorded, StudentPassed):
            passed = TeacherCall(**cast(Mapping[str, Any], recorded.check))
            if recorded.learnt:
                return await ask_teacher(IN_WORDS[passed.reason])
        return await self._run.resources.students.of(self, router).ask(self, router, ask_teacher, passed)

    def output_of(self, answer: str) -> Json:
        return self._asked.read(answer).output

    def history(self, db: Connection, limit: int) -> Iterator[tuple[str, str, str]]:
        asked, question = self._asked, self.question
        fixed = [each.content for each in asked.messages[:-1] if each.content not in question.text]

        @cache
        def had_this_setting(hash: str) -> bool:
            """Templates are not in a request, so they are compared in the definition that its run had."""
            try:
                steps = Definition.thaw(runs.definition(db, hash)).walk()
            except (TuppenceError, ValueError):
                return False
            return any(
                step.kind != "agent"
                or setting_of(owner, owner.agent_of(step), True, step.input) == question.setting
                for place, step, owner in steps
                if place == question.step
            )

        for call in past_calls.in_runs(db, question.workflow, question.step, limit):
            turns = [(message["role"], message["content"]) for message in call.messages]
            contents = [content for _, content in turns]
            same = call.schema == question.schema and all(each in contents for each in fixed)
            if same and not contents[-1].startswith(REASK) and had_this_setting(call.definition):
                specs = (spec for spec in self._teachers if spec.model == call.model)
                texts = (asked.text_asked_of(turns, example_turns(spec.examples)) for spec in specs)
                if text := next(filter(None, texts), None):
                    yield text, call.answer, call.model

    async def take(self, answer: str, teacher: ModelSpec, saved: int | None) -> Candidate:
        at, name, schema = self._at, self._asked.agent.name or "default", self.question.schema
        call = Call(Request(tuple(self._asked.messages), 0, output_schema=schema), teacher)
        caller = JournaledCall(self._run, at.path, call, self.key, Asker(name, True), self._deadline, set())
        attributes = dumps(dict(at.attributes))
        row = UnsentCall(
            *caller.place(), teacher.model, time.time(), attributes, "student", saved, estimated=1
        )
        await caller.record_unsent(call, row, Reply(answer))
        return self._candidate(answer, row.id)

    def passing(self, check: TeacherCall) -> None:
        self._run.journal.append(self._at.path, self._passed(check))

    async def learn(self, check: TeacherCall, effect: Effect) -> None:
        self._run.journal.append(self._at.path, replace(self._passed(check), learnt=True), effect)
        await self._run.journal.sync()

    def warn(self, message: str) -> None:
        if message not in self._run.recorded.warnings:
            self._run.warn(self._at.path, message)

    async def _in_an_eval(self, router: StudentRouter, ask_teacher: AskTeacher) -> Candidate:
        """The student is asked as it stands today, whatever it told an earlier eval."""
        recorded = self._run.recorded.find(self._at.path, self.key)
        if isinstance(recorded, CallFinished) and recorded.reply:
            return self._candidate(recorded.reply["text"], recorded.call)
        if not recorded:
            outcome = await self._run.resources.students.of(self, router).preview(self, router)
            if isinstance(outcome, Candidate):
                return outcome
            self.passing(outcome)
            return await ask_teacher(IN_WORDS[outcome.reason])
        assert isinstance(recorded, StudentPassed)
        return await ask_teacher(IN_WORDS[str(recorded.check["reason"])])

    def _why_not(self) -> str | None:
        if (self._run.replay and not self._evaluates) or stand_ins:
            return "a student takes no part in a test or in the optimiser's replay"
        if not all(isinstance(part, TextPart) for message in self._asked.messages for part in message.parts):
            return "a student reads only text, and this question has a file"
        try:  # `check` has refused these, except for an agent that a function makes
            declared_values(self.question.schema)
        except Unlearnable as reason:
            return f"a student cannot take this, because {reason}"
        return "a student cannot take a question with tools" if self._asked.agent.tools else None

    def _from_earlier_run(self) -> CallFinished | StudentPassed | None:
        """A rerun takes the student's answer, or goes to the teacher for the reply that it has paid for."""
        run, path, key = self._run, self._at.path, self.key
        if not run.earlier or run.recorded.was_dropped(path, key):
            return None
        found = next(run.earlier.recorded.take(path, key), None)
        if isinstance(found, CallFinished):
            found = replace(found, call=new_call_id(), reused=True, saved=None)
        elif not isinstance(found, StudentPassed):
            return None
        run.journal.append(path, found := replace(found, n=key.number))
        return found

    def _passed(self, check: TeacherCall) -> StudentPassed:
        return StudentPassed(
            *self.key, check._asdict() | {"reason": str(check.reason), "label": dict(check.label)}
        )

    def _candidate(self, answer: str, call: str) -> Candidate:
        return self._asked.read(answer)._replace(model=STUDENT, calls=[call])
