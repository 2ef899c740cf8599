import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuppence.money import dollars, rounded_up, to_nano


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
