"""Ages and moments, as a person writes them in a flag or a query."""

import re
import time
from datetime import UTC, datetime

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()  # so that it can be shown in any time zone


def parse_age(text: str) -> float | None:
    """In seconds. The unit is required, because whoever types `30` probably means days."""
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])|0", text.strip())):
        return None
    return float(found[1]) * _SECONDS[found[2]] if found[1] else 0


def parse_moment(text: str, *, end_of_day: bool, ahead: bool = False) -> float | None:
    """An age, a date, or a time in ISO 8601, which is UTC unless it says otherwise.

    An age counts back from now, or `ahead`. A date means its start, or with `end_of_day` its end.
    """
    if (age := parse_age(text := text.strip())) is not None:
        at = time.time() + (age if ahead else -age)
    else:
        is_date = len(text) <= len("2027-01-31")
        try:  # `fromisoformat` alone would refuse 2027-1-5
            given = datetime.fromisoformat(re.sub(r"-(\d)\b", r"-0\1", text) if is_date else text)
            at = given.replace(tzinfo=given.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            return None
        at += _SECONDS["d"] if is_date and end_of_day else 0
    return min(max(at, 0), _LATEST)
