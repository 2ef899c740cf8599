from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from tuppence.workflow import shapes
from tuppence.workflow.definition import Agent, Shape
from tuppence.workflow.shapes import problems


class Trip(BaseModel):
    day: date
    city: str

    @field_validator("city")
    @classmethod
    def known(cls, city):
        if city == "Atlantis":
            raise ValueError("no such city")
        return city


def test_a_problem_names_its_path_and_stays_short():
    shape = Shape({"properties": {"rows": {"items": {"properties": {"n": {"type": "integer"}}}}}})
    assert problems(shape, {"rows": [{"n": 1}]}, None) == []
    (problem,) = problems(shape, {"rows": [{"n": 1}, {"n": "x" * 9999}]}, None)
    assert problem.startswith("rows[1].n: ")
    assert problem.endswith("is not of type 'integer'")
    assert len(problem) < 320


def test_the_pydantic_model_has_the_last_word():
    shape = Agent(output_schema=Trip).output_schema
    assert problems(shape, {"day": "2026-01-02", "city": "Oslo"}, None) == []
    assert problems(shape, {"day": "2026-01-02", "city": "Atlantis"}, None) == [
        "city: Value error, no such city"
    ]


def test_a_reference_outside_the_schema_is_never_followed(write):
    elsewhere = write('{"type": "integer"}', "other.json")
    assert "points outside" in problems(Shape({"$ref": elsewhere.as_uri()}), 1, None)[0]


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_pattern_that_backtracks_is_given_up(monkeypatch, dialect):
    monkeypatch.setattr(shapes, "MAX_PATTERN_SECONDS", 0.2)
    shape = Shape({**dialect, "pattern": "^(a|aa)+$", "items": {"$ref": "#"}})
    assert problems(shape, ["aaa", 5, "b"], None) == ["[2]: 'b' does not match '^(a|aa)+$'"]
    assert problems(shape, ["a" * 200 + "!"], None) == [
        "the schema's pattern '^(a|aa)+$' takes more than 0.2 seconds to check; simplify it"
    ]


def test_a_servers_pattern_may_name_a_unicode_class_and_a_broken_one_is_named():
    assert problems(Shape({"pattern": r"^\p{L}+$"}), "Zoë", None) == []
    assert "the schema's pattern '(' is not valid" in problems(Shape({"pattern": "("}), "x", None)[0]
