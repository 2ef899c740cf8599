"""The `confidence` at which a cascade should keep a cheaper model's answer."""

from collections.abc import Sequence

from tuppence.optimize.evaluation import quality_kept
from tuppence.optimize.study.measures import Trial

# A short list, since a number that is fitted to single rows would look better on them than it is.
LEVELS = (*(n / 20 for n in range(1, 20)), 0.98, 0.99, 0.999, 0.9999)
_CAREFUL, _FAIR = 1 / 4, 1 / 2  # of the loss that the target allows


def probability(place: str, trial: Trial) -> float | None:
    """Of the step's least sure answer in a run."""
    given = (said.probability for said in trial.replay.answers_at(place))
    return min((each for each in given if each is not None), default=None)


def levels(place: str, trials: Sequence[Trial], base: Sequence[Trial], target: float) -> list[float]:
    """The lowest levels that lose next to nothing, that lose half of what may be lost, and that would pass.

    In `trials` the cheaper model's answer was always kept. Where it is not, a row does as in `base`.
    """
    usual, sure = [trial.score or 0 for trial in base], [probability(place, trial) or 0 for trial in trials]
    careful = fair = bold = None
    for level in reversed([level for level in LEVELS if level <= max(sure)]):
        rows = zip(trials, usual, sure, strict=True)
        scores = [trial.score or 0 if chance >= level else before for trial, before, chance in rows]
        lost = sum(max(0, before - score) for score, before in zip(scores, usual, strict=True))
        kept = quality_kept(scores, usual)
        # Leave room for one more lost row: a level that only just passes on these would fail on new ones.
        careful = level if not lost or lost + max(usual) <= _CAREFUL * (1 - target) * sum(usual) else careful
        fair = level if 1 - kept.value <= _FAIR * (1 - target) else fair
        bold = level if kept.low >= target else bold
    return sorted({_midway(level, sure) for level in (careful, fair, bold) if level}, reverse=True)


def _midway(level: float, sure: Sequence[float]) -> float:
    """The middle one of the levels that keep the same answers, which leaves a margin on both sides."""
    same = [other for other in LEVELS if all((chance >= other) == (chance >= level) for chance in sure)]
    return same[len(same) // 2]
