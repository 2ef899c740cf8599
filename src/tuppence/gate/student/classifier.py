"""The classifier: what it makes of an input, and how it is fitted to the teacher's answers.

Two kernel ridge regressions score each value of a field, one from the text's embedding and one from its
words. Ridge regression gives, at no extra cost, the score that each example would have had if it had been
left out. On those scores two small logistic models are fitted: one weighs the evidence for each value, and
the other says how often a guess like this one is wrong. So no example is held back, and little is tuned.
"""

import io
import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from tuppence.gate.student.numerics import (
    Floats,
    Hashes,
    doubts_by,
    fit_choice,
    fit_doubts,
    inverse_root,
    softmax,
    unit,
)
from tuppence.gate.student.tally import Guess
from tuppence.workflow.labels import MAX_FIELDS, WHOLE, Label, is_named, shown

MAX_VALUES = 500  # of all fields together; rarer ones are never answered
REAL_CHANCE = 0.005  # of the values in `always_ask`
# These stand for all values that are too rare to learn, and for none. They are not JSON, as real ones are.
_OTHER, _ABSENT = "", "-"
_RIDGE, _WORD_RIDGE = 0.15, 0.5
_SKILL = 4.5  # standard errors by which scores must follow the labels


class Features(NamedTuple):
    vector: Floats  # the embedding, of length 1
    words: Hashes  # of its words and pairs of words, each once


class LabelledInput(NamedTuple):
    features: Features
    label: Label
    hard: bool  # the student was in doubt about it, so it is no fair sample of the calls that it answers


class LearntField(NamedTuple):
    """What has been learnt about one field of the answer. Each matrix has a column for each value."""

    name: str
    values: list[str]
    counts: Floats
    names: Floats  # the embedding of each value's own name
    sums: Floats  # of the embeddings of each value's examples
    by_meaning: Floats  # a row for each example, and then for each name
    by_words: Floats  # a row for each example
    weights: Floats  # of the kinds of evidence
    mistakes: Floats  # how many examples were wrongly given each value, when they were left out
    doubts: Floats  # the curves for the chance of a mistake


@dataclass
class Classifier:
    centre: Floats
    vectors: Floats  # of the examples and then the values' names, as seen from the centre
    vocabulary: Hashes
    rarity: Floats  # of each word in the vocabulary, and last of any other
    words: sparse.csr_array  # a row for each word, a column for each example
    fields: list[LearntField]
    skilled: bool  # whether the inputs tell anything about the answers

    def guess(self, inputs: Sequence[Features], always_ask: tuple[str, ...] = ()) -> list[Guess]:
        """Where a value in `always_ask` has a real chance, the doubt is infinite."""
        vectors = unit(np.stack([each.vector for each in inputs]) - self.centre)
        near = vectors @ self.vectors.T
        meaning, nearest = np.exp(near - 1), near[:, : self.words.shape[1]].max(1)
        words = (_weighted(inputs, self.vocabulary, self.rarity) @ self.words).toarray()
        labels: list[dict[str, str]] = [{} for _ in inputs]
        sure, wary = np.ones(len(inputs)), np.zeros(len(inputs), bool)
        for field in self.fields:
            prior = field.counts / field.counts.sum()
            scores = meaning @ field.by_meaning + prior, words @ field.by_words + prior
            evidence = _evidence(*scores, vectors, field, np.zeros_like(scores[0]))
            chances = softmax(evidence @ field.weights)
            best = chances.argmax(1)
            signs = _signs(chances, evidence, nearest, field.mistakes, np.zeros(len(inputs), bool))
            sure *= 1 - doubts_by(field.doubts, signs)
            sure *= best != field.values.index(_OTHER)
            for label, column in zip(labels, best, strict=True):
                if (value := field.values[column]) not in (_OTHER, _ABSENT):
                    label[field.name] = value
            if always_ask:
                wary |= chances[:, _named(field.name, tuple(field.values), always_ask)].sum(1) >= REAL_CHANCE
        # Few examples may all be right by luck, so no guess is surer than their number can show.
        doubts = np.where(wary, np.inf, 1 - sure * (1 - 1 / (1 + self.words.shape[1])))
        return [
            Guess(label, float(doubt) if label else 1.0) for label, doubt in zip(labels, doubts, strict=True)
        ]

    def to_bytes(self) -> bytes:
        """Plain arrays, which are read back without running any code."""
        about = json.dumps([self.skilled, self.words.shape[1], [field[:2] for field in self.fields]])
        arrays: list[ArrayLike] = [
            np.frombuffer(about.encode(), np.uint8),
            self.centre,
            self.vectors.astype(np.float16),
        ]
        arrays += [self.vocabulary, self.rarity, self.words.data, self.words.indices, self.words.indptr]
        np.savez(file := io.BytesIO(), *arrays, *(array for field in self.fields for array in field[2:]))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Classifier":
        arrays = np.load(io.BytesIO(data), allow_pickle=False).values()
        about, centre, vectors, vocabulary, rarity, *rest = arrays
        skilled, examples, named = json.loads(about.tobytes())
        words = sparse.csr_array(tuple(rest[:3]), shape=(len(vocabulary), examples))
        size = len(LearntField._fields) - 2
        if len(rest) != 3 + size * len(named):
            raise ValueError("these are not a classifier's arrays")
        fields = [LearntField(*each, *rest[3 + size * at :][:size]) for at, each in enumerate(named)]
        return cls(centre, vectors.astype(np.float32), vocabulary, rarity, words, fields, skilled)


def fit(
    examples: Sequence[LabelledInput],
    declared: Mapping[str, Collection[str]],
    meaning_of: Callable[[str], Floats],
) -> Classifier:
    """`declared` has the values that a schema lists for each field. `meaning_of` embeds a value's name.

    A name counts as one more example of its value, which is worth much while there are few.
    """
    inputs, labels = [each.features for each in examples], [each.label for each in examples]
    hard = np.array([each.hard for each in examples])
    size, raw = len(inputs), np.stack([each.vector for each in inputs])
    values = _values(labels, declared)
    named = [(name, value) for name, some in values.items() for value in some[:-2]]
    centre = 0.9 * raw.mean(0)  # not quite the mean, so that equal inputs keep a direction
    vectors = unit(np.vstack([raw, *(meaning_of(shown(value)) for _, value in named)]) - centre)

    vocabulary, uses = np.unique(np.concatenate([each.words for each in inputs]), return_counts=True)
    # A word that one example has relates it to no other. Most words are such, and are not kept.
    vocabulary, uses = vocabulary[uses > 1], uses[uses > 1]
    rarity = (1 + np.log((1 + size) / (1 + np.append(uses, 1)))).astype(np.float32)
    rows = _weighted(inputs, vocabulary, rarity)
    words = rows.T.tocsr()
    by_words = _Ridge((rows @ words).toarray(), _WORD_RIDGE)
    near = vectors @ vectors.T
    np.fill_diagonal(near, -1)
    nearest = near[:size, :size].max(1)
    by_meaning = _Ridge(np.exp(near - 1, out=near), _RIDGE)

    fields, skilled = [], False
    for name, some in values.items():
        column, marks = {value: at for at, value in enumerate(some)}, np.eye(len(some), dtype=np.float32)
        chosen = np.array(
            [column.get(label.get(name, _ABSENT) if label else _OTHER, column[_OTHER]) for label in labels]
        )
        own, prior = marks[chosen], marks[chosen].mean(0)
        # The name of another field's value says nothing about this one.
        extra = [marks[column[value]] if of == name else prior for of, value in named]
        names = np.zeros((raw.shape[1], len(some)), np.float32)
        mine = [size + at for at, (of, _) in enumerate(named) if of == name]
        names[:, : len(mine)] = vectors[mine].T
        duals, left_out = zip(
            by_meaning.solve(np.vstack([own, *extra]) - prior), by_words.solve(own - prior), strict=True
        )
        field = LearntField(
            name, some, own.sum(0), names, vectors[:size].T @ own, *duals, prior, prior, prior
        )
        evidence = _evidence(left_out[0][:size] + prior, left_out[1] + prior, vectors[:size], field, own)
        weights = fit_choice(evidence, chosen)
        chances = softmax(evidence @ weights)
        wrong = chances.argmax(1) != chosen
        mistakes = marks[chances.argmax(1)[wrong]].sum(0)
        doubts = fit_doubts(_signs(chances, evidence, nearest, mistakes, wrong), wrong, hard)
        fields.append(field._replace(weights=weights, mistakes=mistakes, doubts=doubts))
        skilled |= any(_follows(scores[:size], own - prior) for scores in left_out)
    return Classifier(centre, vectors, vocabulary, rarity, words, fields, skilled)


def _values(labels: Sequence[Label], declared: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
    """For each field, the values that are declared or have come twice, and then _ABSENT and _OTHER."""
    counts = Counter({(name, value): 2 for name, values in declared.items() for value in values})
    counts.update(pair for label in labels for pair in label.items())
    common = [pair for pair, count in counts.most_common(MAX_VALUES) if count > 1]
    # In the teacher's own order, which the student's answers keep.
    names = [name for name in dict.fromkeys(name for name, _ in counts) if name in dict(common)]
    return {
        name: [*sorted(value for of, value in common if of == name), _ABSENT, _OTHER]
        for name in names[:MAX_FIELDS] or [WHOLE]
    }


@lru_cache(maxsize=256)
def _named(field: str, values: tuple[str, ...], always_ask: tuple[str, ...]) -> list[int]:
    """The columns of the values in `always_ask`, and of those that are too rare to tell."""
    return [*(at for at, value in enumerate(values[:-2]) if is_named(field, value, always_ask)), -1]


class _Ridge:
    def __init__(self, kernel: Floats, ridge: float) -> None:
        np.fill_diagonal(kernel, 1 + ridge)
        self._root = inverse_root(kernel)
        self._diagonal = np.einsum("ij,ij->j", self._root, self._root)

    def solve(self, targets: Floats) -> tuple[Floats, Floats]:
        """Each example's weights, and the scores that it would have had if it had been left out."""
        duals = self._root.T @ (self._root @ targets)
        return duals, targets - duals / self._diagonal[:, None]


def _weighted(inputs: Sequence[Features], vocabulary: Hashes, rarity: Floats) -> sparse.csr_array:
    """A row for each input, in which rare words weigh most."""
    words = np.concatenate([each.words for each in inputs])
    rows = np.repeat(np.arange(len(inputs)), [len(each.words) for each in inputs])
    columns = np.searchsorted(vocabulary, words)
    known = columns < len(vocabulary)
    known[known] = vocabulary[columns[known]] == words[known]
    weights = rarity[np.where(known, columns, -1)]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    places = rows[known].astype(np.int32), columns[known].astype(np.int32)
    return sparse.csr_array((weights[known], places), shape=(len(inputs), len(vocabulary)))


def _evidence(meaning: Floats, words: Floats, vectors: Floats, field: LearntField, own: Floats) -> Floats:
    """For each input and value: two scores, how near its examples and its name are, and how common it is.

    `own` marks the value whose examples include the input itself, which is then left out.
    """
    along = vectors @ field.sums - own
    centre = along / np.sqrt(np.maximum((field.sums**2).sum(0) - own * (2 * along + 1), 1e-3))
    common = np.log(field.counts - own + 0.3) / 5
    return np.stack(
        [meaning, words, centre, vectors @ field.names, common, centre**2, np.sqrt(meaning.clip(0) + 0.01)],
        axis=2,
    )


def _signs(
    chances: Floats, evidence: Floats, nearest: Floats, mistakes: Floats, own: NDArray[np.bool_]
) -> Floats:
    """For each input, what may tell that its guess is wrong. `own` marks those that are among `mistakes`."""
    ranked = np.sort(np.pad(chances, ((0, 0), (1, 0))), axis=1).clip(1e-4, 1 - 1e-4)
    best, second = ranked[:, -1], ranked[:, -2]
    meaning, _, centre, *_ = evidence[np.arange(len(best)), chances.argmax(1)].T
    odds = np.log(best / (1 - best)), np.log(best / second)
    # Some values are given wrongly far more often than others, however sure the scores are.
    record = np.log((mistakes[chances.argmax(1)] - own + 1) / (mistakes.mean() + 1))
    return np.stack([*odds, 4 * meaning, 5 * centre, 5 * nearest, record, np.full_like(best, 5)], axis=1)


def _follows(scores: Floats, centred: Floats) -> bool:
    """Whether left-out scores go with the labels by more than chance would have them."""
    hits = ((scores - scores.mean(0)) * centred).sum(1)
    return bool(hits.sum() > _SKILL * np.sqrt((hits**2).sum()) + 1e-3)
