import random
import re
import warnings
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, field_validator

from tuppence.workflow import shapes
from tuppence.workflow.checks.schemas import schema_findings
from tuppence.workflow.definition import Agent, Shape
from tuppence.workflow.patterns import compiled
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
    nested = Shape({"items": {**dialect, "pattern": "^(a|aa)+$"}})
    assert "takes more than" in problems(nested, ["a" * 36 + "!"], None)[0]
    assert problems(shape, ["aaa", 5, "b"], None) == ["[2]: 'b' does not match '^(a|aa)+$'"]
    assert problems(shape, ["a" * 200 + "!"], None) == [
        "in the schema, the pattern '^(a|aa)+$' takes more than 0.2 seconds to check; simplify it"
    ]


DRAFT_7, BAD = {"$schema": "http://json-schema.org/draft-07/schema#"}, {"pattern": "("}
SLOW = {"patternProperties": {"^(a|aa)+$": {"type": "integer"}}}


@pytest.mark.parametrize(
    "schema",
    [
        SLOW,
        {"additionalProperties": False, **SLOW},
        {"additionalProperties": {"type": "null"}, **DRAFT_7, **SLOW},
        {"unevaluatedProperties": False, "$ref": "#/$defs/slow", "$defs": {"slow": SLOW}},
        {"unevaluatedProperties": False, "$schema": "https://json-schema.org/draft/2019-09/schema", **SLOW},
    ],
)
def test_a_pattern_for_names_is_given_up_too_and_otherwise_judges_as_jsonschema_does(monkeypatch, schema):
    monkeypatch.setattr(shapes, "MAX_PATTERN_SECONDS", 0.05)
    assert "takes more than 0.05 seconds" in problems(Shape(schema), {"a" * 200 + "!": 1}, None)[0]
    monkeypatch.undo()
    for value in ({"aa": 1}, {"aa": "x"}, {"aa": 1, "b": 1}, {"c": None, "b": None}, "text"):
        stock = shapes.dialect_of(schema)(schema).iter_errors(value)
        expected = [shapes.problem_at(error.absolute_path, error.message) for error in stock]
        assert problems(Shape(schema), value, None) == expected


def test_a_servers_pattern_may_name_a_unicode_class_and_a_broken_one_is_named():
    assert problems(Shape({"pattern": r"^\p{L}+$"}), "Zoë", None) == []
    assert "the pattern '(' is not valid" in problems(Shape({"pattern": "("}), "x", None)[0]
    assert "is not valid" in problems(Shape({"patternProperties": {"(": {}}}), {"x": 1}, None)[0]


@pytest.mark.parametrize(
    ("schema", "fault"),
    [
        ({"pattern": r"^\p{L}+$"}, None),
        ({"pattern": "^/items/{id}$"}, None),
        ({"pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.{100}.{0,9999999}$"}, None),
        ({"properties": {"pattern": {"type": "string"}}}, None),
        ({"items": {"pattern": "a{2,1}"}}, "'a{2,1}' is not valid"),
        ({"patternProperties": {r"\p{L}": {}}}, None),
        ({"patternProperties": {"a{60000}": {}}}, "with its repeats written out"),
        ({**DRAFT_7, "dependencies": {"a": ["b"], "c": BAD}}, "'(' is not valid"),
        ({**DRAFT_7, "dependencies": {"a": True, "c": {"properties": {"d": BAD}}}}, "'(' is not valid"),
        ({**DRAFT_7, "dependencies": {"c": BAD, "a": ["b"]}}, "'(' is not valid"),
        ({**DRAFT_7, "dependencies": {"c": {}, "a": ["b"]}}, None),
        ({"items": {**DRAFT_7, "dependencies": {"a": ["b"], "c": BAD}}}, "'(' is not valid"),
        ({"$ref": "#/components/a", "components": {"a": {"items": BAD}}}, "'(' is not valid"),
        ({"$ref": "#/components/a", "components": {"a": {"pattern": 5}}}, "5 is not of type 'string'"),
        ({"$ref": "#/$defs/a", "$defs": {"a": BAD}}, "'(' is not valid"),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "extends": BAD}, "'(' is not valid"),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "type": ["null", BAD]}, "'(' is not valid"),
        ({"propertyNames": BAD}, "'(' is not valid"),
        ({"const": BAD, "default": BAD}, None),
        ({"pattern": "a{60000}"}, "with its repeats written out"),
        ({"pattern": "(a{300}){300}"}, "with its repeats written out"),
        ({"pattern": "(" * 17 + "a" + ")+" * 17}, "with its repeats written out"),
    ],
)
def test_a_pattern_is_refused_at_load_only_if_it_could_not_be_matched(schema, fault):
    found = [finding.message for finding in schema_findings(Shape(schema), ("state",))]
    assert [fault in message for message in found] == [True] * bool(fault)


class Names(BaseModel):
    han: str = Field("字", pattern=r"^[\x{4e00}-\x{9fa5}]+$")
    ages: dict[Annotated[str, Field(pattern=r"^\p{L}+$")], int] = {}


@pytest.mark.parametrize(
    ("good", "bad"), [({"han": "发票"}, {"han": "a"}), ({"ages": {"Zoë": 1}}, {"ages": {"1": 1}})]
)
def test_pydantic_checks_the_patterns_that_only_it_can_read(good, bad):
    shape = Agent(output_schema=Names).output_schema
    assert problems(shape, good, None) == []
    assert "should match pattern" in problems(shape, bad, None)[0]


def test_a_part_of_a_schema_keeps_its_own_dialect():
    old = {"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"x": ["y"]}}
    shape = Shape({"$defs": {"old": old}, "items": {"$ref": "#/$defs/old"}})
    assert problems(shape, [{"x": 1, "y": 1}, {"x": 1}], None) == ["[1]: 'y' is a dependency of 'x'"]


def test_a_pattern_means_what_it_means_to_re():
    chance, compared = random.Random(0), 0
    pieces = [*"{}{}aes1,()|*+?^$", "{2}", "{1,2}", "{,1}", "{e}", "{id}", "{s<=1}", "[a{]", r"\{", "\\\\"]
    for _ in range(3000):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 5)))
        try:
            with warnings.catch_warnings(action="error"):
                expected = re.compile(pattern)
        except (re.error, Warning):
            continue
        compared += 1
        for text in (pattern, "", "a", "aa", "a{e}", "a whatever", "{id}", "s{"):
            assert bool(compiled(pattern).search(text)) == bool(expected.search(text)), (pattern, text)
    assert compared > 1000
