"""Numbers as people write them, for the filters `float` and `int`."""

import contextlib
import json
import math
import re
from decimal import Decimal

from jinja2 import StrictUndefined, Undefined

from tuppence.errors import StepError
from tuppence.workflow.values import kind_of

_LONGEST = 100  # characters of a number that is not written as Python writes it
_NO_DEFAULT = object()
_USUAL_MARKS = str.maketrans(
    {
        **dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014\uff0d", "-"),
        **dict.fromkeys("\u2019\u2018\u02bc\xb4`\u066c", "'"),
        **dict.fromkeys("\u066b\uff0e", "."),
        **dict.fromkeys("\u200b\u200e\u200f\u202a\u202b\u202c\u061c\ufeff"),  # invisible
        "\uff0c": ",",
    }
)
_CODES = (
    "AED ARS AUD BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY KES KRW MXN MYR NGN NOK "
    "NZD PHP PKR PLN RMB RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR Fr Ft kr Kč lei Rp Rs zł руб 円 元"
)
_CURRENCY = re.compile(
    rf"(?:US|AU|CA|HK|MX|NT|NZ|[ACRS])?\$|[£¥฿\u20a0-\u20c0＄￡￥]"
    rf"|(?i:{'|'.join(_CODES.split())})(?:\.(?= |$))?"
)
_AROUND = re.compile(r"(\D*?)([.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d{1,3})?)(?:[.,]--?)?(\D*)")
_SIGNS = {("", ""): 1, ("+", ""): 1, ("-", ""): -1, ("", "-"): -1, ("(", ")"): -1}
# Digits are grouped in threes or, as in India, in twos before the last three.
_WITH_DECIMAL_MARK = {
    mark: re.compile(
        rf"(\d*|(?!0)\d{{1,3}}([{other}' ])(?:\d{{3}}\2)*\d{{3}}|(?!0)\d\d?([{other}' ])(?:\d\d\3)+\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d+))?(?P<exponent>[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def readings(text: str) -> list[Decimal]:
    """What a text can mean as a number: with a decimal point, and then with a decimal comma."""
    if len(text) > _LONGEST:
        return []
    if not (found := _AROUND.fullmatch(" ".join(text.translate(_USUAL_MARKS).split()))):
        return []
    before, digits, after = found.groups()
    if digits[0] == "." and before[-1:].isalpha():  # the point in Rs.500 ends a word
        if re.search("[A-Z]{3}$", before.upper()):  # but a code has no point, so USD.50 may be 50 cents
            return []
        digits = digits[1:]
    before, after = (_CURRENCY.sub("", side, count=1).replace(" ", "") for side in (before, after))
    if not (sign := _SIGNS.get((before, after))):
        return []
    numbers = []
    for form in _WITH_DECIMAL_MARK.values():
        if parts := form.fullmatch(digits):
            whole = re.sub(r"\D", "", parts[1])
            number = Decimal(f"0{whole}.{parts['fraction'] or ''}{parts['exponent'] or ''}")
            numbers.append(number.copy_sign(sign))
    return list(dict.fromkeys(numbers))


def to_float(value: object, default: object = _NO_DEFAULT) -> object:
    number = _number(value)
    return _unreadable(value, "float", default) if number is None else float(number)


def to_int(value: object, default: object = _NO_DEFAULT, base: int = 10) -> object:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return int(value, base)
    number = _number(value)
    return _unreadable(value, "int", default) if number is None else int(number)


def as_factor(value: object) -> object:
    """`*` repeats text, so a cell that holds "12" would give "1212". Zeros are repeated for padding."""
    if isinstance(value, str) and value != "0" and readings(value):
        shown = json.dumps(value, ensure_ascii=False)
        raise StepError(f"{shown} is text, which `*` would repeat; `| float` makes a number of text")
    return value


def _number(value: object) -> float | Decimal | None:
    if isinstance(value, str):
        try:
            value = float(value)  # so 1.234 is what it is in JSON, and in every program's output
        except ValueError:
            found = readings(str(value))
            return found[0] if len(found) == 1 and math.isfinite(found[0]) else None
    return value if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else None


def _unreadable(value: object, name: str, default: object) -> object:
    if isinstance(value, Undefined):
        return value
    if default is not _NO_DEFAULT:
        return default
    shown = kind_of(value)
    if isinstance(value, str):
        shown = json.dumps(value if len(value) <= 60 else f"{value[:60]}...", ensure_ascii=False)
        if len(found := readings(value)) > 1:
            grouping = "," if "," in value.translate(_USUAL_MARKS) else "."
            small, large = (f"{number.normalize():f}" for number in sorted(found, key=abs))
            raise StepError(
                f"{shown} may be {large} or {small}. If '{grouping}' separates "
                f"thousands, write `| replace('{grouping}', '') | {name}`"
            )
        if "%" in value and readings(value.replace("%", "")):
            raise StepError(
                f"{shown} is a percentage. Write `| replace('%', '') | {name}`, "
                "and divide by 100 for a fraction"
            )
    message = f"{shown} is not a number. To count it as 0, write `| {name}(0)`"
    if value is None or (isinstance(value, str) and not value.strip()):
        return StrictUndefined(hint=message)  # like a missing field: an error, unless `default` follows
    raise StepError(message)
