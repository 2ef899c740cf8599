"""A student's work with numbers, all of which is done in threads: reading an input, guessing and studying."""

import json
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from tuppence.gate.student import classifier, examples, variable_text
from tuppence.gate.student.classifier import Classifier, Features, LabelledInput
from tuppence.gate.student.encoder import WINDOW, Encoder
from tuppence.gate.student.numerics import Floats, Hashes, one_thread
from tuppence.gate.student.tally import FIRST_STUDY, Guess, Outdated
from tuppence.store.students import ClassifierRow, ExampleRow
from tuppence.store.texts import digest, dumps, storable
from tuppence.workflow.labels import Label

MAX_PROMPT = 200_000  # characters, with its template
_HISTORY_S = 30  # spent on reading a step's history, at most


class TrainedState(NamedTuple):
    """What a study leaves."""

    epoch: int = 0
    templates: Sequence[Hashes] = ()
    classifier: Classifier | None = None

    @classmethod
    def of(cls, row: ClassifierRow) -> "TrainedState":
        templates = [np.array(each, np.uint32) for each in json.loads(row.templates)]
        try:
            return cls(row.epoch, templates, Classifier.from_bytes(row.data) if row.data else None)
        except (ValueError, OSError, BadZipFile):  # the next study makes another
            return cls(row.epoch, templates)

    def row(self) -> ClassifierRow:
        templates = dumps([each.tolist() for each in self.templates])
        return ClassifierRow(self.epoch, templates, self.classifier.to_bytes() if self.classifier else None)


class EncodedInput(NamedTuple):
    """An input, as a student sees it."""

    hash: str
    features: Features
    phrases: Hashes

    def example(self, number: int, label: Label, hard: bool) -> ExampleRow:
        vector, words = self.features
        arrays = vector.astype(np.float16), words, self.phrases
        return ExampleRow(
            self.hash, number, dumps(dict(label)), int(hard), *(each.tobytes() for each in arrays)
        )


class StudyResult(NamedTuple):
    trained: TrainedState
    dropped: list[ExampleRow]
    kept: int
    phrases_from: int  # the number of the oldest example whose phrases are still needed


class Learner:
    """One for each encoder, which all students share."""

    def __init__(self, encoder: str | None) -> None:
        self._encoder = Encoder(encoder)
        self.meaning_of = lru_cache(maxsize=4096)(self._meaning_of)

    def can_use(self, fitted: Classifier) -> bool:
        """Not if another model has been put in the encoder's folder."""
        return len(fitted.centre) == self._encoder.size

    def read(self, prompt: str, templates: Sequence[Hashes]) -> EncodedInput | None:
        """None if it is too long."""
        if len(prompt) > MAX_PROMPT:
            return None
        varying = variable_text.varying_part(storable(prompt, MAX_PROMPT), templates)
        with one_thread():
            vector = self._encoder.embed(varying.text)
        if vector is None:
            return None
        return EncodedInput(
            digest(varying.text + str(varying.words[:8])), Features(vector, varying.words), varying.phrases
        )

    def guess(
        self, prompt: str, known: TrainedState, always_ask: tuple[str, ...]
    ) -> tuple[EncodedInput, Guess] | None:
        assert known.classifier
        if not (reading := self.read(prompt, known.templates)):
            return None
        with one_thread():
            return reading, known.classifier.guess([reading.features], always_ask)[0]

    def templates_in(self, prompts: Iterable[str]) -> list[Hashes]:
        sample = islice(dict.fromkeys(prompts), variable_text.SAMPLE)
        some, templates = [storable(prompt, MAX_PROMPT) for prompt in sample], list[Hashes]()
        while len(templates) < variable_text.MAX_TEMPLATES:
            phrases = [variable_text.varying_part(prompt, templates).phrases for prompt in some]
            if (found := variable_text.shared_template(phrases, first=not templates)) is None:
                break
            templates.append(found)
        return templates

    def from_history(
        self, past: Sequence[tuple[str, Label]], stopped: Callable[[], bool]
    ) -> tuple[TrainedState, list[ExampleRow]]:
        """`past` has the newest first. Its examples are numbered downwards from 0, and returned in order."""
        templates, deadline = self.templates_in(prompt for prompt, _ in past), time.monotonic() + _HISTORY_S
        rows: dict[str, ExampleRow] = {}
        for age, (prompt, label) in enumerate(past):
            if stopped() or time.monotonic() > deadline:
                break
            if reading := self.read(prompt, templates):
                rows.setdefault(reading.hash, reading.example(-age, label, hard=False))
        return TrainedState(templates=templates), list(rows.values())[::-1]

    def study(
        self,
        rows: Sequence[ExampleRow],
        known: TrainedState,
        outdated: Sequence[Outdated],
        declared: Mapping[str, Collection[str]],
    ) -> StudyResult:
        templates = list(known.templates)
        phrases = {row.number: np.frombuffer(row.phrases, np.uint32) for row in rows if row.phrases}
        sample = [each for each in phrases.values() if not _in_any(templates, each)][-variable_text.SAMPLE :]
        first = not templates and len(phrases) == len(rows)
        if (found := variable_text.shared_template(sample, first)) is not None:
            templates = [*templates, found][-variable_text.MAX_TEMPLATES :]
        # An example that was read before its template was known is mostly template, and cannot be read again.
        labels = {
            row.number: json.loads(row.label)
            for row in rows
            if len(row.vector) == 2 * self._encoder.size
            and not (row.phrases and _in_any(templates, phrases[row.number]))
        }
        numbers, fitted = set(examples.kept(labels, outdated)), None
        kept = [row for row in rows if row.number in numbers]
        if len(kept) >= FIRST_STUDY:
            given = [LabelledInput(_features(row), labels[row.number], bool(row.hard)) for row in kept]
            with one_thread():
                fitted = classifier.fit(given, declared, self.meaning_of)
        trained = TrainedState(known.epoch, templates, fitted if fitted and fitted.skilled else None)
        recent = kept[-variable_text.SAMPLE :][0].number if kept else 0
        return StudyResult(trained, [row for row in rows if row.number not in numbers], len(kept), recent)

    def _meaning_of(self, name: str) -> Floats:
        """`lost_card` and `LostCard` are read as words."""
        words = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", storable(name, WINDOW))
        vector = self._encoder.embed(words)
        assert vector is not None
        return vector


def _in_any(templates: Sequence[Hashes], phrases: Hashes) -> bool:
    return any(variable_text.matches(template, phrases) for template in templates)


def _features(row: ExampleRow) -> Features:
    vector = np.frombuffer(row.vector, np.float16).astype(np.float32)
    return Features(vector, np.frombuffer(row.words, np.uint32))
