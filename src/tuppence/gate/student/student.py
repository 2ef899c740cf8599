"""One student: it answers a call, or passes it to the teacher and learns from the reply.

Each decision is taken in a transaction on its tally, so any number of processes keep one promise.
"""

import asyncio
import contextlib
import json
import random
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tuppence.gate.routing import AskTeacher, Candidate, Unusable, models_behind
from tuppence.gate.student.question import Questioner
from tuppence.gate.student.stored import tally_of, with_tally
from tuppence.gate.student.tally import (
    IN_WORDS,
    MAX_EXAMPLES,
    Guess,
    InputHistory,
    Reason,
    StudentTally,
    TeacherCall,
)
from tuppence.gate.student.workers import MAX_WAITING, NoEncoder, Workers
from tuppence.store import students
from tuppence.store.database import owners
from tuppence.store.database.backend import Connection
from tuppence.store.students import StudentRow
from tuppence.store.texts import storable
from tuppence.workflow.definition import StudentRouter
from tuppence.workflow.labels import Label, declared_values, label_of, output_of

if TYPE_CHECKING:
    from tuppence.gate.student.learner import EncodedInput, Learner, TrainedState

T = TypeVar("T")

TURN_S = 20.0  # for which no other process begins a study, unless this one dies
MAX_STORED = 2 * MAX_EXAMPLES  # examples, which only pile up while studies fail
MAX_LOADED = 32  # classifiers in memory

_coins = random.SystemRandom()  # the promise rests on these, so no program's seed may fix them
_loaded: OrderedDict[tuple[str, float], tuple[int, "TrainedState"]] = OrderedDict()  # each with its version


class Student:
    def __init__(self, id: str, workers: Workers) -> None:
        self._id, self._workers = id, workers
        self._row: StudentRow | None = None  # as the last transaction left it
        self._studying: asyncio.Future[None] | None = None
        self._lock = asyncio.Lock()

    async def ask(
        self,
        asker: Questioner,
        router: StudentRouter,
        ask_teacher: AskTeacher,
        passed: TeacherCall | None = None,
    ) -> Candidate:
        """A call that was `passed` to the teacher in an earlier attempt goes there again."""
        reading, trouble = None, None
        with asker.waiting():
            try:
                learner = await self._workers.learner(router.encoder, asker.patient)
            except NoEncoder as error:
                learner, trouble = None, f"{str(error)[0].lower()}{str(error)[1:]}"
                asker.warn(f"every call goes to the teacher, because {trouble}")
            if not learner:
                check = TeacherCall(Reason.NO_ENCODER)
            elif self._workers.waiting > MAX_WAITING and not asker.patient:
                learner, check = None, TeacherCall(Reason.BUSY)
            elif passed:
                check = passed
            else:
                reading, outcome = await self._try(asker, router, learner)
                if isinstance(outcome, Candidate):
                    return outcome
                check = outcome
        if not passed:
            asker.passing(check)
        teach = partial(self._teach, asker, router, learner, passed or check, reading, trouble)
        try:
            answer = await ask_teacher(IN_WORDS[(passed or check).reason])
        except Unusable:
            await teach({}, [])
            raise
        await teach({} if answer.warning else label_of(answer.output), answer.calls)
        return answer

    async def preview(self, asker: Questioner, router: StudentRouter) -> Candidate | TeacherCall:
        """Its answer, or why it would give none. It is not audited, counts nothing and learns nothing."""
        with asker.waiting():
            row = self._row = await asker.store.read(partial(students.find, id=self._id))
            if not (row and row.version):
                return TeacherCall(Reason.LEARNING)
            try:
                learner = await self._workers.learner(router.encoder, patient=True)
            except NoEncoder:
                return TeacherCall(Reason.NO_ENCODER)
            assert learner
            return (await self._try(asker, router, learner, row))[1]

    async def _try(
        self,
        asker: Questioner,
        router: StudentRouter,
        learner: "Learner",
        scratch: StudentRow | None = None,
    ) -> tuple["EncodedInput | None", Candidate | TeacherCall]:
        """With `scratch`, it decides on a copy of that tally and leaves the stored one alone."""
        known, text = await self._trained(asker, router, learner), asker.question.text
        if not (known.classifier and learner.can_use(known.classifier)):
            return None, TeacherCall(Reason.LEARNING)
        if not (guessed := await self._workers.read(partial(learner.guess, text, known, router.always_ask))):
            return None, TeacherCall(Reason.TOO_LONG)
        reading, guess = guessed
        if (answer := _written(asker, guess)) is None:
            return reading, TeacherCall(Reason.MISFIT if guess.label else Reason.UNSURE, doubt=1.0)
        coin = 1.0 if scratch else _coins.random()

        def decide(db: Connection, tally: StudentTally) -> TeacherCall | int | None:
            tally.trouble = None
            if tally.epoch != known.epoch:
                return TeacherCall(Reason.LEARNING)
            told = students.label_given(db, self._id, reading.hash)
            input = InputHistory(reading.hash, json.loads(told) if told else None)
            return tally.decide(guess, coin, router.agreement, input) or tally.save_on(len(text))

        if scratch:
            decided = await asker.store.read(lambda db: decide(db, tally_of(scratch)))
        else:
            change = partial(self._change, asker, router, decide)
            decided = await asker.store.write(change, [students.lock_of(self._id)])
        if isinstance(decided, TeacherCall):
            return reading, decided
        teacher = next(models_behind(asker.definition, router.teacher))
        return reading, await asker.take(answer, teacher, decided)

    async def _teach(
        self,
        asker: Questioner,
        router: StudentRouter,
        learner: "Learner | None",
        check: TeacherCall,
        reading: "EncodedInput | None",
        trouble: str | None,
        label: Label,
        calls: list[str],
    ) -> None:
        text, due = asker.question.text, False

        def teach(db: Connection, tally: StudentTally) -> None:
            nonlocal due
            again = bool(reading and students.label_given(db, self._id, reading.hash))
            tally.teach(label, check, router.agreement, again)
            tally.trouble = trouble
            costs = students.costs_of(db, calls)
            if costs and None not in costs:
                tally.price.add(len(text), sum(filter(None, costs)))
            if reading:
                students.add_examples(db, self._id, [reading.example(tally.examples, label, check.hard)])
            if tally.examples % 100 == 0 and tally.studied + tally.news > MAX_STORED - 100:
                students.keep_newest_examples(db, self._id, MAX_STORED - 100)
            due = tally.study_due and bool(reading)

        with asker.waiting():
            # A step that gives only prose is not worth reading, until it gives something else.
            if learner and not reading and label and check.reason != Reason.TOO_LONG:
                known = await self._trained(asker, router, learner)
                reading = await self._workers.read(partial(learner.read, text, known.templates))
                check = check if reading else TeacherCall(Reason.TOO_LONG)
            await asker.learn(check, partial(self._change, asker, router, teach))
            if due and learner:
                await self._begin_study(asker, router, learner)

    def _change(
        self,
        asker: Questioner,
        router: StudentRouter,
        change: Callable[[Connection, StudentTally], T],
        db: Connection,
    ) -> T:
        row = students.find(db, self._id) or self._enrol(asker, router, db)
        result = change(db, tally := tally_of(row))
        self._row = with_tally(row, tally)._replace(used_at=time.time())
        students.save(db, self._row)
        return result

    def _enrol(self, asker: Questioner, router: StudentRouter, db: Connection) -> StudentRow:
        students.make_room(db)
        teachers = ", ".join(dict.fromkeys(m.model for m in models_behind(asker.definition, router.teacher)))
        names = (storable(name, 1000) for name in (asker.question.workflow, asker.question.step, teachers))
        return StudentRow(self._id, next(names), next(names), next(names), now := time.time(), now)

    async def _trained(self, asker: Questioner, router: StudentRouter, learner: "Learner") -> "TrainedState":
        """The newest that this process has heard of. A new student first studies the step's history."""
        from tuppence.gate.student.learner import TrainedState

        async with self._lock:
            find = partial(students.find, id=self._id)
            row = self._row = self._row or await asker.store.read(find)
            if not (row and row.version):
                await self._begin_study(asker, router, learner)
                if self._studying and asker.patient:
                    await asyncio.shield(self._studying)
                    row = self._row = await asker.store.read(find)
            if not (row and row.version):
                return TrainedState()
            version, known = _loaded.pop(key := (self._id, row.created_at), (0, TrainedState()))
            if version < row.version:
                stored = await asker.store.read(partial(students.classifier, student=self._id))
                version = row.version
                known = await self._workers.read(partial(TrainedState.of, stored)) if stored else known
            _loaded[key] = version, known
            if len(_loaded) > MAX_LOADED:
                _loaded.popitem(last=False)
            return known

    async def _begin_study(self, asker: Questioner, router: StudentRouter, learner: "Learner") -> None:
        """Unless one is under way, here or in another process."""
        from tuppence.gate.student.studying import Studying, lease_of

        def take_turn(db: Connection) -> bool:
            self._row = row = students.find(db, self._id) or self._enrol(asker, router, db)
            tally, owner, lease = tally_of(row), asker.store.owner, lease_of(self._id)
            if row.version and not tally.study_due:
                return False
            if row.busy_until > time.time() and owners.is_alive(db, tally.studier, lease):
                return False
            tally.studier = owner.id
            students.save(db, with_tally(row, tally)._replace(busy_until=time.time() + TURN_S))
            owner.lease(db, lease)
            return True

        if (not self._studying or self._studying.done()) and await asker.store.write(take_turn):
            workers, declared = self._workers, declared_values(asker.question.schema)
            history = partial(_history, asker, router)
            study = Studying(asker.store, self._id, learner, declared, history, lambda: workers.stopping)
            self._studying = workers.study(study.run)


def _written(asker: Questioner, guess: Guess) -> str | None:
    """As a model would write it. None if that would not be accepted as it is."""
    if not guess.label:
        return None
    output = output_of(guess.label)
    as_json = json.dumps(output, ensure_ascii=False, separators=(",", ":"))
    text = output if isinstance(output, str) and asker.question.schema is None else as_json
    try:
        return text if asker.output_of(text) == output else None
    except ValueError:
        return None


def _history(
    asker: Questioner, router: StudentRouter, db: Connection, limit: int
) -> Iterator[tuple[str, Label]]:
    teachers = {spec.model for spec in models_behind(asker.definition, router.teacher)}
    for text, answer, model in asker.history(db, limit):
        with contextlib.suppress(ValueError):
            if model in teachers and (label := label_of(asker.output_of(answer))):
                yield text, label
