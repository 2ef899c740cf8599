import re

import pytest

from tuppence.errors import StepError
from tuppence.workflow.templates import evaluate, render_text

NUMBERS = {
    1234.5: "1,234.50|1.234,50|1 234,5|1\xa0234,50\xa0€|1\u202f234.5|1\u2009234,5|1'234.50|CHF 1’234.50"
    "|$1,234.50|US$ 1,234.50|R$ 1.234,50|1234,500|1,2345E+03|١٬٢٣٤٫٥",
    12: "12| 12 |+12|012|$12|12 €|EUR 12|12 zł|12,-|Fr. 12.–|Rs.12|１２",
    -12.5: "-12,5|−12.5|(12.50)|($12.50)|$ (12.50)|-$12.50|$-12.50|12.50-|\u200e-12.5",
    1234567: "1,234,567|1.234.567|1 234 567|12,34,567|₹12,34,567.00|1.234567e6",
    1234: "1 234|1'234|1,234.00|1.234,00",
    0.125: "0,125|0.125|.125|,125|$.125",
    1.234: "1.234|1,2340",
}
NO_NUMBERS = (
    "| |n/a|-|$|nan|inf|-Infinity|1e999|1,5e999|12 apples|5k|12¢|1,2,3|12 34|1,23.4|1.234,567.8|10-20"
    "|2024-01-02|1.2.2024|1/2|2²|(12|--12|(-12)|12 CR|DEC 12|USD.50|#N/A|0x1A"
)


@pytest.mark.parametrize(
    ("cell", "number"), [(cell, n) for n, cells in NUMBERS.items() for cell in cells.split("|")]
)
def test_a_number_with_one_reading_is_read(cell, number):
    found = evaluate("[cell | float, cell | int]", {"cell": cell})
    assert (found, [*map(type, found)]) == ([number, int(number)], [float, int])


@pytest.mark.parametrize("name", ["float", "int"])
@pytest.mark.parametrize(
    ("cell", "said"),
    [
        *((cell, f'"{cell}" is not a number') for cell in NO_NUMBERS.split("|")),
        ("1,234", '"1,234" may be 1234 or 1.234'),
        ("-€1.234", '"-€1.234" may be -1234 or -1.234'),
        ("12,5 %", '"12,5 %" is a percentage'),
        (None, "null is not a number"),
        ([1], "a list is not a number"),
    ],
)
def test_anything_else_is_an_error_unless_a_default_is_given(name, cell, said):
    for template in (
        "{{ cell | F }}",
        "{{ cell | F > 1000 }}",
        "a {{ [cell] | map('F') | sum }}",
        "{{ cell | F | round(2) }}",
        "a {{ cell | F | abs }}",
    ):
        with pytest.raises(StepError, match=re.escape(said)):
            render_text(template.replace("F", name), {"cell": cell})
    assert evaluate(f"[cell | {name}(7), cell | {name}(default=none)]", {"cell": cell}) == [7, None]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("'' | float | default(3)", 3),
        ("none | int | default(3)", 3),
        ("'1,234' | replace(',', '') | int", 1234),
        ("'ff' | int(base=16)", 255),
        ("'12,345,678,901,234,567,891' | int", 12345678901234567891),
        ("true | int", 1),
    ],
)
def test_ways_to_say_what_is_meant(expression, value):
    assert evaluate(expression, {}) == value


@pytest.mark.parametrize("expression", ["'' | sum", "'1.5' | round", "'-1' | abs", "'12' > 3"])
def test_arithmetic_on_text_says_how_to_get_a_number(expression):
    with pytest.raises(StepError, match=r"`\| float`"):
        evaluate(expression, {})


def test_a_missing_field_is_no_number_even_with_a_default():
    with pytest.raises(StepError, match="no field 'amount'"):
        evaluate("row.amount | float(0)", {"row": {}})


def test_a_number_that_is_text_is_not_repeated_by_multiplying():
    for expression in ("cell * 2", "2 * cell"):
        with pytest.raises(StepError, match=r'"12\.5" is text, which `\*` would repeat; `\| float` makes'):
            evaluate(expression, {"cell": "12.5"})
    repeated = evaluate("['1' * 2, pad * 2, line * 2, n * 2]", {"pad": "0", "line": "-", "n": 2})
    assert repeated == ["11", "00", "--", 4]
