"""How old the installed price data is."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from importlib.util import find_spec
from pathlib import Path

STALE_DAYS = 90

# The data has no date of its own, but its notes say when prices were checked against the providers' pages.
_CHECKED = re.compile(rb"(?:erified|hecked) (?:on )?(?:20[\d-]{8} and )?(20\d\d-[01]\d-[0-3]\d)")


def last_checked() -> date | None:
    """The latest check that the data records. Reading its file is far quicker than importing it."""
    with suppress(OSError, ValueError):
        if (package := find_spec("genai_prices")) and package.origin:
            text = Path(package.origin).with_name("data.py").read_bytes()
            return date.fromisoformat(max(_CHECKED.findall(text)).decode())
    return None


def note(today: date | None = None) -> str | None:
    """What to tell the user, if the data is old enough for prices to have changed."""
    checked = last_checked()
    if not checked or (days := ((today or datetime.now(UTC).date()) - checked).days) <= STALE_DAYS:
        return None
    from tuppence.installation import upgrade_command

    return (
        f"the installed price data is about {days:,} days old: the latest check that it records was on "
        f"{checked}. Upgrade it with: {upgrade_command('genai-prices')}"
    )
