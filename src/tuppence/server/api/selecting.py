"""The query that chooses traces or calls. It has the names of the commands' flags, and takes Ladger's too."""

import re

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tuppence.errors import UsageError
from tuppence.store.spending.spend import Selection
from tuppence.times import parse_moment

_LADGERS = {"flowName": "workflow", "startDate": "since", "endDate": "until"}


class PeriodQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not read as the whole

    workflow: str | None = Field(None, description="A workflow's id, or a traced app's name.")
    since: str | None = Field(
        None,
        description="An age such as 7d, a date or a time in ISO 8601 (UTC unless it says otherwise), or "
        "milliseconds since 1970.",
    )
    until: str | None = Field(None, description="Likewise. A date includes its day.")

    @model_validator(mode="before")
    @classmethod
    def _from_ladger(cls, query: dict[str, object]) -> dict[str, object]:
        return {_LADGERS.get(name, name): value for name, value in query.items()}

    def selection(self, run: str | None = None) -> Selection:
        since, until = _moment("since", self.since, False), _moment("until", self.until, True)
        if since is not None and until is not None and since >= until:
            raise UsageError("the period is empty: since is not before until")
        return Selection(since, until, self.workflow or None, run or None)


def _moment(name: str, text: str | None, end_of_day: bool) -> float | None:
    if not text:
        return None
    if re.fullmatch(r"0|[0-9]{11,14}", text):
        return int(text) / 1000
    # In a query, a `+` that was not escaped arrives as a space.
    mended = re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d(?::?\d\d)?$)", r"\1+", text)
    if (moment := parse_moment(mended, end_of_day=end_of_day)) is None:
        raise UsageError(
            f"{name} takes an age such as 7d, a date such as 2027-01-31 or a time, not {text[:40]!r}"
        )
    return moment
