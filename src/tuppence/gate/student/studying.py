"""One study of a student's examples, from the store and back to it. It runs in a thread."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from tuppence.gate.student.learner import Learner, TrainedState
from tuppence.gate.student.stored import tally_of, with_tally
from tuppence.gate.student.tally import MAX_EXAMPLES
from tuppence.store import students
from tuppence.store.database.backend import Connection
from tuppence.store.store import Store
from tuppence.store.students import ExampleRow
from tuppence.workflow.labels import Label

log = logging.getLogger("tuppence.student")


def lease_of(student: str) -> str:
    return f"study of {student}"


class Studying(NamedTuple):
    store: Store
    id: str
    learner: Learner
    declared: Mapping[str, Collection[str]]
    history: Callable[[Connection, int], Iterator[tuple[str, Label]]]
    stopped: Callable[[], bool]

    def run(self) -> None:
        try:
            self._study()
            self.store.owner.let_go(lease_of(self.id))
        except Exception as error:  # it goes on with what it knew, and tries again when its turn has run out
            log.warning("a student could not study its examples: %s", error)

    def _study(self) -> None:
        store, id = self.store, self.id
        row, stored, rows = store.read_sync(
            lambda db: (students.find(db, id), students.classifier(db, id), students.examples(db, id))
        )
        if not row:
            return
        before, recalled = tally_of(row), list[ExampleRow]()
        known = TrainedState.of(stored._replace(data=None)) if stored else TrainedState()
        if not row.version:
            past = store.read_sync(lambda db: list(self.history(db, MAX_EXAMPLES)))
            known, recalled = self.learner.from_history(past, self.stopped)
            inputs = {each.input for each in rows}
            recalled = [each for each in recalled if each.input not in inputs]
        known = known._replace(epoch=before.epoch)
        study = self.learner.study([*recalled, *rows], known, before.outdated, self.declared)
        classifier = study.trained.row()

        def save(db: Connection) -> None:
            if not (now := students.find(db, id)) or now.version != row.version:  # another was quicker
                return
            tally = tally_of(now)
            tally.note_study(before, study.kept, classifier.data is not None)
            tally.recalled += len(recalled)
            students.add_examples(db, id, recalled)
            students.drop_examples(db, id, study.dropped, study.phrases_from)
            students.save_classifier(db, id, classifier)
            students.save(db, with_tally(now, tally)._replace(version=now.version + 1, busy_until=0))

        store.write_sync(save)
