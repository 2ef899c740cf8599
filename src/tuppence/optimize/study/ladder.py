"""The order in which sets of moves are checked.

The best of several options looks better on the rows that picked it than it is. So those rows only fix
an order, from the safest move to the boldest, each rung adding to the one before. The rungs are then
checked in that order on other rows, and the first to fail ends the climb. A rung that misses the target
is then passed by luck at most 5% of the time, however many there are: the first such must be passed first.
"""

from collections.abc import Mapping, Sequence

from tuppence.optimize.study.report import Figures

MIN_SAVING = 0.01  # of a run's cost: less is not worth a change

Rung = dict[str, Figures]  # by step


def ladder(options: Mapping[str, Sequence[Figures]], target: float, safe_bound: float) -> list[Rung]:
    """No bound above `safe_bound` counts as safer, so of the options that lose nothing the cheapest leads."""
    rungs: list[Rung] = []
    rung: Rung = {}
    while True:
        moves = [
            (step, option)
            for step, found in options.items()
            for option in found
            if option.saving - (rung[step].saving if step in rung else 0) >= MIN_SAVING
            and _expected(rung | {step: option}) >= target
        ]
        if not moves:
            return rungs
        step, option = max(moves, key=lambda move: _merit(move[1], safe_bound))
        rungs.append(rung := rung | {step: option})


def why_not(options: Sequence[Figures], target: float) -> str:
    """For a step that is on no rung."""
    cheaper = [option for option in options if option.saving >= MIN_SAVING]
    if not cheaper:
        return f"no option saves {MIN_SAVING:.0%} of a run"
    if all(option.quality.value < target for option in cheaper):
        return "every cheaper option loses too much quality"
    return "with the other moves, it would lose too much quality"


def _merit(option: Figures, safe_bound: float) -> tuple[float, float]:
    """Rounded, so that of two equal options the first, which is the simpler, wins."""
    return round(min(option.quality.low, safe_bound), 9), round(option.saving, 9)


def _expected(rung: Rung) -> float:
    """Losses add up. One step's gain, which may be luck, pays for no other's loss."""
    return round(1 - sum(max(0.0, 1 - option.quality.value) for option in rung.values()), 9)
