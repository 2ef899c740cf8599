"""How many of a student's answers can have been wrong. Each of two bounds holds at all times at once.

Both rest on Ville's inequality: a product of fair bets starts at 1, and the chance that it ever reaches
1 / RISK is at most RISK. Each bet is fixed before its outcome is known, so it does not matter how the
classifier was refitted, which calls were sent to the teacher, or how often anybody looked.

`most_wrong` uses every guess that the teacher checked. It assumes that a guess is wrong with a chance of
k times its doubt, for one unknown k. For any x > 0, a guess then makes the bet
x ** wrong * exp((1 - x) * k * doubt), whose mean is at most 1. `_Bets.winnings` is the logarithm of the
product of these, averaged over x. There is one such product for the checked guesses, and one for the
student's own answers. Bold bets settle a small count soonest, and timid ones a large count, so the money is
split among a few pairs of them. A count of wrong answers is ruled out if it has grown to 1 / RISK in all,
whatever k is.

`charge` uses the random audits alone, and assumes nothing of the guesses. Let W count the wrong answers, and
let C add up the charges of the mistakes that audits caught. A wrong guess is either caught or goes out, as a
coin decides, and the charge is such that this leaves the mean of exp(STAKE * (W - C)) as it was. So W stays
below C + MARGIN.
"""

import math
from typing import NamedTuple

RISK = 0.05
STAKE = 0.01  # an audit's chance must be above this
MARGIN = math.log(1 / RISK) / STAKE


class _Bets(NamedTuple):
    """A gamma distribution of x. Any would be valid."""

    shape: float
    rate: float

    @classmethod
    def around(cls, stake: float) -> "_Bets":
        """The logarithm of x is about `stake`, give or take half of it."""
        return cls(shape := 4 / stake**2, shape / math.exp(stake))

    def winnings(self, mistakes: float, expected: float) -> float:
        shape, rate = self
        gammas = math.lgamma(shape + mistakes) - math.lgamma(shape)
        return gammas + expected + shape * math.log(rate) - (shape + mistakes) * math.log(rate + expected)


_Pair = tuple[_Bets, _Bets]  # on the student's answers, and on the checked guesses
# The first suits an easy step, whose checks find next to no mistakes. The others suit ten, up to thousands.
_STAKES = ((0.4, 0.8), (0.6, 0.14), (0.2, 0.1), (0.07, 0.08), (0.025, 0.06))
_ON_MORE = [(_Bets.around(own), _Bets.around(-other)) for own, other in _STAKES]
_ON_FEWER = [(_Bets.around(-own), _Bets.around(other)) for own, other in _STAKES]


class DoubtTotals(NamedTuple):
    answered: float  # the sum over the student's answers
    checked: float  # and over the guesses that the teacher checked
    caught: int  # how many of those were wrong


def most_wrong(doubts: DoubtTotals) -> float:
    answered, checked, caught = doubts
    if not (answered and checked):
        return math.inf if answered else 0.0
    far = 2 * (caught + 10) * (answered / checked + 0.1)
    while not _ruled_out(far, doubts, _ON_MORE):
        far *= 2
    return _edge(far, doubts, _ON_MORE)


def fewest_wrong(doubts: DoubtTotals) -> float:
    return _edge(0.0, doubts, _ON_FEWER) if doubts.answered and doubts.checked else 0.0


def charge(chance: float) -> float:
    """How many unseen mistakes to count for one that an audit caught, if calls are audited with this chance.

    It is a little over (1 - chance) / chance.
    """
    return math.log(chance / (1 - (1 - chance) * math.exp(STAKE))) / STAKE


def _edge(far: float, doubts: DoubtTotals, pairs: list[_Pair]) -> float:
    """The count between the likeliest one and `far` past which all are ruled out. It errs towards `far`."""
    near = doubts.caught * doubts.answered / doubts.checked
    while abs(far - near) > 0.05 + far / 10_000:
        if _ruled_out(middle := (near + far) / 2, doubts, pairs):
            far = middle
        else:
            near = middle
    return far


def _ruled_out(wrong: float, doubts: DoubtTotals, pairs: list[_Pair]) -> bool:
    money = sum(math.exp(min(50, _least_winnings(wrong, doubts, *pair))) for pair in pairs)
    return money / len(pairs) >= 1 / RISK


def _least_winnings(wrong: float, doubts: DoubtTotals, own: _Bets, other: _Bets) -> float:
    answered, checked, caught = doubts
    # The winnings are convex in k. Their slope is zero where 1 = u / (k + a) + v / (k + b).
    u, v = (own.shape + wrong) / (answered + checked), (other.shape + caught) / (answered + checked)
    a, b = own.rate / answered, other.rate / checked
    k = max(0.0, (u + v - a - b + math.sqrt((u - a - v + b) ** 2 + 4 * u * v)) / 2)
    return own.winnings(wrong, k * answered) + other.winnings(caught, k * checked)
