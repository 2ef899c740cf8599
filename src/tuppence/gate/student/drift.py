"""Noticing that the teacher has changed its mind, from a run of unexpected mistakes."""

import math
from dataclasses import dataclass

_WRONG_AFTER_A_CHANGE = 0.9  # the chance of a mistake, if it has
_UNEASY = 3.2  # one mistake on a guess of 97% gets there


@dataclass(slots=True)
class DriftDetector:
    """Page's cumulative sum: the log of the odds for a change, which starts again whenever it falls to 0."""

    score: float = 0.0
    since: int = 0  # the number of the example with which the present run began

    @property
    def uneasy(self) -> bool:
        """While it is, the teacher is asked, so that the matter is soon settled either way."""
        return self.score > _UNEASY

    def add(self, wrong: bool, doubt: float, example: int) -> None:
        if not self.score:
            self.since = example
        doubt = max(doubt, 0.03)
        odds = _WRONG_AFTER_A_CHANGE / doubt if wrong else (1 - _WRONG_AFTER_A_CHANGE) / (1 - doubt)
        self.score = max(0.0, self.score + math.log(odds))
