"""The part of a prompt that varies. A template is found as the phrases that many prompts share.

So it does not matter whether a workflow filled the template in, or a function, or an app.
"""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuppence.gate.student.numerics import Hashes

MAX_TEMPLATES = 8
SAMPLE = 12  # the newest prompts, among which a template is looked for
MAX_HASHES = 4000  # of one prompt's words
_PHRASE = 5  # tokens
_LONG = 30  # phrases, which prompts seldom share by chance
# A word, a sign, or one character of a script that is written without spaces.
_TOKEN = re.compile(r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+|\S")
_MIXERS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 1], np.uint32)


class VariableText(NamedTuple):
    text: str
    words: Hashes  # with its pairs of words, and marks for the templates that it was in
    phrases: Hashes  # those that are of no known template


def varying_part(prompt: str, templates: Sequence[Hashes]) -> VariableText:
    tokens = list(_TOKEN.finditer(prompt))
    hashes = np.array([zlib.crc32(token[0].casefold().encode()) for token in tokens], np.uint32)
    ends = np.ones(_PHRASE - 1, np.uint32)  # so that a short opening or ending is a phrase too
    phrases = np.convolve(np.concatenate([ends, hashes, ends]), _MIXERS, "valid")
    matched = [template for template in templates if matches(template, phrases)]
    known = np.isin(phrases, np.concatenate([*matched, phrases[:0]]))
    varies = np.convolve(_first_uses(phrases, known), np.ones(_PHRASE, int), "valid")[: len(tokens)] == 0
    if varies.any() and not varies.all():
        prompt = " ".join(prompt[tokens[a].start() : tokens[b - 1].end()] for a, b in _runs(varies))
        hashes = hashes[varies]
    pairs = hashes[:-1] * _MIXERS[0] + hashes[1:]
    words = np.unique(np.concatenate([hashes, pairs, *(template[:4] for template in matched)]))
    return VariableText(prompt, words[:MAX_HASHES], np.unique(phrases[~known]))


def matches(template: Hashes, phrases: Hashes) -> bool:
    """A date or a name in it may have changed."""
    return bool(np.isin(template, phrases).mean() >= 0.7)


def shared_template(prompts: Sequence[Hashes], first: bool) -> Hashes | None:
    """From the phrases of some prompts. A short one counts only if all of a student's `first` have it."""
    if len(prompts) < 5:
        return None
    phrases, uses = np.unique(np.concatenate(prompts), return_counts=True)
    if first and (uses == len(prompts)).sum() >= 3:
        return np.compress(uses == len(prompts), phrases)
    common = phrases[uses >= 5]
    for prompt in reversed(prompts):
        if len(mine := np.intersect1d(prompt, common)) >= _LONG:
            alike = [other for other in prompts if matches(mine, other)]
            shared = mine[np.all([np.isin(mine, other) for other in alike], axis=0)]
            if len(alike) >= 5 and len(shared) >= _LONG:
                return shared
    return None


def _first_uses(phrases: Hashes, known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A template's phrases stand for it only once: an input may repeat one of the template's examples."""
    marked, used = np.zeros_like(known), set[int]()
    for start, end in sorted(_runs(known), key=lambda run: run[0] - run[1]):
        if not used.issuperset(run := phrases[start:end].tolist()):
            marked[start:end] = True
            used.update(run)
    return marked


def _runs(marks: NDArray[np.bool_]) -> list[list[int]]:
    runs: list[list[int]] = (
        np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).tolist()
    )
    return runs
