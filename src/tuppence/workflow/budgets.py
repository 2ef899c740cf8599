"""An entry of `budgets`: a limit on what some calls may cost in a period."""

# ruff: noqa: RUF012 (pydantic copies a default for each instance)

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, PlainValidator, WithJsonSchema, model_validator

from tuppence.json_types import Json
from tuppence.money import to_nano
from tuppence.workflow import fields as f
from tuppence.workflow.documents import Numeral
from tuppence.workflow.frozen import Frozen
from tuppence.workflow.values import to_text

MAX_BUDGETS = 1000


def attribute_text(value: Json) -> str:
    """An attribute as budgets compare it, so that 7, 7.0 and "7" are one customer. Empty if it is missing."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else to_text(value)


def _values(given: object) -> tuple[str, ...]:
    values = f.several(given)
    if not all(isinstance(value, str | int | float | Numeral) and value != "" for value in values):
        raise ValueError("must be a value or a list of values, and none may be empty")
    if not values:
        raise ValueError("is an empty list, which no call would match")
    return tuple(sorted({attribute_text(f.json_value(value, labels=True)) for value in values}))


_JOINERS = dict.fromkeys((0x200C, 0x200D))  # Persian words and some emoji are written with these


def _name(text: str) -> str:
    if not (0 < len(text) <= 200 and text.translate(_JOINERS).isprintable()):
        raise ValueError("must be 1 to 200 printable characters")
    return text


_Name = Annotated[f.Text, AfterValidator(_name)]
_ONE_OR_MORE = WithJsonSchema({"type": ["string", "number", "boolean", "array"]})
_Values = Annotated[tuple[str, ...], PlainValidator(_values), _ONE_OR_MORE]


class Budget(Frozen):
    name: _Name | None = None
    limit: f.Dollars
    per: Literal["day", "week", "month", "total"]
    each: _Name | None = None
    where: dict[_Name, _Values] = {}
    required: bool = False

    # Set by the loader.
    file: str | None = None
    covers: str | None = None  # the id of the workflow that has it. A configuration's entry has none

    @model_validator(mode="after")
    def _has_something_to_require(self) -> Self:
        if self.required and not self.attributes:
            raise ValueError("is `required`, but has no `each` or `where` to name the attribute")
        return self

    @cached_property
    def id(self) -> str:
        """What its spend is stored under. It leaves out the limit, and the entry's file and place in it."""
        return hashlib.sha256(json.dumps([self.name, *self.selects]).encode()).hexdigest()[:20]

    @property
    def selects(self) -> tuple[object, ...]:
        """All that decides which calls it counts together."""
        return self.covers, self.per, self.each, sorted(self.where.items())

    @cached_property
    def nano(self) -> int:
        return to_nano(self.limit)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """The names of those that it reads."""
        return (*self.where, *([self.each] if self.each else []))

    @cached_property
    def called(self) -> str:
        """As in "the monthly budget 'company'"."""
        often = {"day": "daily", "week": "weekly", "month": "monthly", "total": "total"}[self.per]
        if self.name:
            return f"the {often} budget '{self.name}'"
        of = f" of {self.covers}" if self.covers else ""
        return f"the {often} budget{of}" + (f" where {self.conditions}" if self.where else "")

    @property
    def conditions(self) -> str:
        return " and ".join(f"{key} is {' or '.join(values)}" for key, values in self.where.items())[:200]

    def value_for(self, attributes: Mapping[str, Json]) -> str | None:
        """The value of `each` whose account pays for a call, or "" without `each`. None if none does."""
        for key, values in self.where.items():
            if attribute_text(attributes.get(key)) not in values:
                return None
        return (attribute_text(attributes.get(self.each)) or None) if self.each else ""

    def lacking(self, attributes: Mapping[str, Json]) -> str | None:
        """An attribute that this budget needs and a call lacks. None if its others already fail `where`."""
        given = {key: attribute_text(attributes.get(key)) for key in self.attributes}
        if any(given[key] and given[key] not in values for key, values in self.where.items()):
            return None
        return next((key for key, value in given.items() if not value), None)
