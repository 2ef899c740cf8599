"""The figures of a choice of models, from its rows' scores and costs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from tuppence.evaluate.intervals import Interval, Z
from tuppence.evaluate.replays import Replay
from tuppence.money import NANO
from tuppence.optimize.evaluation import quality_kept
from tuppence.optimize.study.report import Check, Figures, Range

_MOST_SET_ASIDE = 3 / 4
_WITH_ONE_LOSS = 5 / 3  # times the rows that a choice with no loss needs
_WIDER = NormalDist().inv_cdf(0.975) / Z


class Trial(NamedTuple):
    replay: Replay
    score: float | None  # None if it is left out
    row: str = ""  # its sample's key


def figures(name: str, trials: Sequence[Trial], base: Sequence[Trial]) -> Figures:
    """Compares trials with `base`. Rows that are left out score 0, except for the interval's upper end.

    Ignoring those rows would favour the new model, because they are not random. For example, a row is left
    out when the model calls a tool in a new way, for which no result is recorded.
    """
    pairs = [(trial, usual) for trial, usual in zip(trials, base, strict=True) if trial.score is not None]
    usual_cost = sum(usual.replay.cost for usual in base) / len(base) / NANO
    if not pairs:
        return Figures(name=name, cost_usd=usual_cost, saving=0, quality=Interval(0, 0, 1))
    quality = quality_kept(*([trial.score or 0 for trial in side] for side in zip(*pairs, strict=True)))
    if trials is base:
        quality = Interval(1, 1, 1)
    if len(pairs) < len(base):
        worst = quality_kept(*([trial.score or 0 for trial in side] for side in (trials, base)))
        quality = replace(worst, high=max(quality.high, worst.high))
    cost, before = (sum(trial.replay.cost for trial in side) for side in zip(*pairs, strict=True))
    saving = 1 - cost / before if before else 0.0
    return Figures(name=name, cost_usd=usual_cost * (1 - saving), saving=saving, quality=quality)


def checked(
    found: Figures,
    moves: dict[str, str],
    trials: Sequence[Trial],
    base: Sequence[Trial],
    target: float,
    accepted: Check | None,
) -> Check:
    """A choice that does worse than the one already `accepted` gets a wider margin.

    Such choices lie nearest to the target, so nearly all wrong passes would be theirs.
    """
    kept = found.quality
    if accepted and target <= kept.low and kept.value < min(accepted.quality.value, 1):
        low = max(0.0, kept.value - (kept.value - kept.low) * _WIDER)
        found = found.model_copy(update={"quality": replace(kept, low=low)})
    passed = found.quality.low >= target
    return Check(**dict(found), moves=moves, passed=passed, saving_range=saving_range(trials, base))


def saving_range(trials: Sequence[Trial], base: Sequence[Trial]) -> Range | None:
    """The saving to expect on similar rows, from how much it varies between these."""
    pairs = [(t.replay.cost, b.replay.cost) for t, b in zip(trials, base, strict=True) if t.score is not None]
    if not any(before for _, before in pairs):
        return None
    costs, before = zip(*pairs, strict=True)
    ratio = sum(costs) / sum(before)
    margin = Z * math.dist(costs, [ratio * cost for cost in before]) / sum(before)
    return Range(low=1 - ratio - margin, high=min(1.0, 1 - ratio + margin))


def best_bound(base: Sequence[Trial]) -> float:
    """The lower bound that a choice would get if it matched the workflow on each of these rows."""
    scores = [trial.score or 0 for trial in base]
    return quality_kept(scores, scores).low


def rows_needed(base: Sequence[Trial], target: float) -> int:
    """How many rows a study needs in all to confirm the target, if no row scores worse."""
    return math.ceil(math.ceil(_rows_to_show(base, target)) / _MOST_SET_ASIDE)


def rows_to_set_aside(base: Sequence[Trial], target: float) -> int:
    """Half of the rows. A small sample gives more, so that the check can pass even if one row is worse."""
    wanted = math.ceil(_rows_to_show(base, target) * _WITH_ONE_LOSS)
    return max(len(base) // 2, min(wanted, math.floor(len(base) * _MOST_SET_ASIDE)))


def _rows_to_show(base: Sequence[Trial], target: float) -> float:
    """Where no row loses, the margin falls in proportion to the rows."""
    scores = [trial.score or 0 for trial in base]
    return (quality_kept(scores, scores).high - 1) * len(base) / (1 - target)
