"""The month's spend and its forecast."""

from tests.support.ledger import NOON, call, read, record
from tuppence.costs.month import month_at
from tuppence.money import NANO, Money

DAY = 86_400
NOW = NOON + 10 * DAY  # noon on 11 January, with 20.5 days to go


def month():
    return read(lambda db: month_at(db, NOW))


def test_the_pace_is_that_of_the_last_whole_week():
    record(*(call(cost=2 * NANO, at=NOW - n * DAY) for n in range(1, 8)))
    record(call(cost=100 * NANO, at=NOW - 9 * DAY), call(cost=5 * NANO, at=NOW - 60))
    record(call(cost=7 * NANO, at=NOON - DAY), call(cost=NANO, at=NOON - 40 * DAY))
    found = month()
    assert (found.so_far, found.before, found.paced_on) == (Money(119 * NANO), Money(7 * NANO), 7)
    assert (found.daily, found.forecast) == (Money(2 * NANO, "estimated"), Money(160 * NANO, "estimated"))


def test_a_young_ledger_is_paced_on_its_own_age_and_not_before_it_is_a_day_old():
    assert month().forecast is None
    record(call(cost=NANO, at=NOW - 60))
    assert (month().forecast, month().before) == (None, None)
    record(call(cost=3 * NANO, at=NOW - 2 * DAY))
    assert month().forecast == Money(45 * NANO, "estimated")


def test_a_forecast_from_calls_with_no_price_is_a_guess_and_no_lower_bound():
    record(call(cost=None, at=NOW - 3 * DAY))
    assert month().forecast.unknown
    record(call(cost=3 * NANO, at=NOW - DAY))
    assert (str(month().forecast), month().priced_only) == ("≈ $23.50", True)
