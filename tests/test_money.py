import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuppence.money import Money, Share, dollars, rounded_up, to_nano


@pytest.mark.parametrize(
    ("usd", "shown"),
    [
        (0, "$0"),
        (1e-9, "$0.000000001"),
        (0.00042, "$0.00042"),
        (0.1, "$0.10"),
        (0.9999, "$1.00"),
        (-1234.5, "-$1,234.50"),
    ],
)
def test_amounts_are_shown_with_enough_digits(usd, shown):
    assert dollars(to_nano(usd)) == shown


@given(st.integers(0, 10**15))
def test_a_ceiling_is_never_shown_lower_than_it_is(nano):
    assert nano <= to_nano(float(dollars(rounded_up(nano)).strip("$").replace(",", ""))) <= nano * 1.01 + 1


EXACT, ESTIMATED, PARTIAL = Money(10**9), Money.of(3 * 10**9, estimated=True), Money.of(10**9, unpriced=True)
UNKNOWN = Money.of(None)


def test_sums_and_averages_keep_the_weakest_basis():
    sums = [EXACT + EXACT, EXACT + ESTIMATED, EXACT + UNKNOWN, UNKNOWN + Money()]
    assert [str(amount) for amount in sums] == ["$2.00", "≈ $4.00", "≥ $1.00", "no price"]
    assert [str(amount.per(2)) for amount in sums] == ["$1.00", "≈ $2.00", "≥ $0.50", "no price"]
    assert EXACT.per(0) is None


def test_what_is_both_estimated_and_partial_is_not_called_a_lower_bound():
    both = ESTIMATED + UNKNOWN + EXACT
    assert (both.basis, str(both), str(both.per(2))) == (
        "partial",
        "≈ $4.00 + unpriced",
        "≈ $2.00 + unpriced",
    )
    assert str(Money.of(None, estimated=True)) == "no price"


def test_what_is_partial_gives_no_percentage_and_has_no_order():
    assert EXACT.share_of(EXACT + ESTIMATED) == Share(0.25, estimated=True)
    assert EXACT.change_from(EXACT + EXACT) == Share(-0.5)
    for one, other in ((EXACT, PARTIAL), (PARTIAL, EXACT), (UNKNOWN, EXACT), (EXACT, Money())):
        assert (one.share_of(other), one.change_from(other)) == (None, None)
    with pytest.raises(TypeError):
        sorted([UNKNOWN, EXACT])
