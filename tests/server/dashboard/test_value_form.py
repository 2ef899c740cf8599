"""The value that a review's form gives back for what was typed."""

import pytest
from pydantic import BaseModel

from tuppence.server.dashboard.value_form import MAX_FIELDS, ValueForm
from tuppence.workflow.edited import schema_like
from tuppence.workflow.shapes import SchemaViolation


class Part(BaseModel):
    name: str
    weight: float | None = None
    parts: list["Part"] = []
    spare: "Part | None" = None


PART = Part.model_json_schema()
ODD = {"a.b": 1, "a/b": 2, "": 3, "*": 4, "id": 12345678901234567890, "text": "a\r\nb\0", "code": "007"}


@pytest.mark.parametrize(
    ("value", "schema", "typed", "wanted"),
    [
        ("A draft", None, {"/": "12"}, "12"),
        (
            ODD,
            None,
            {"/a.b": "5", "/a%2Fb": "6", "/%": "7", "/%2A": "8"},
            ODD | {"a.b": 5, "a/b": 6, "": 7, "*": 8},
        ),
        (ODD, None, {"/code": "008", "/unknown": "1"}, ODD | {"code": "008"}),
        ([1, 2], None, {"/0!": "on", "/10": "4", "/9": "3", "/5": "9", "/5!": "on"}, [2, 3, 4]),
        ([[1], [2]], None, {"/2/0": "3", "/0/1": "7"}, [[1, 7], [2], [3]]),
        ({"any": {}}, None, {"/any": '{"a": [1]}'}, {"any": {"a": [1]}}),
        ({"name": "a", "weight": 1}, PART, {"/weight": ""}, {"name": "a", "weight": None}),
        ({"name": "a"}, PART, {"/weight": "€1.234,50"}, {"name": "a", "weight": 1234.5}),
        ({"name": "a"}, PART, {"/parts/0/name": "b"}, {"name": "a", "parts": [{"name": "b"}]}),
        ({"name": "a", "spare": None}, PART, {"/name": "b"}, {"name": "b", "spare": None}),
        ({"name": "a", "spare": None}, PART, {"/spare/name": "b"}, {"name": "a", "spare": {"name": "b"}}),
    ],
)
def test_only_what_was_typed_changes(value, schema, typed, wanted):
    form = ValueForm(value, schema or schema_like(value))
    assert (form.read(typed), form.faults) == (wanted, {})


@pytest.mark.parametrize(
    ("value", "schema", "typed", "faults"),
    [
        ({"total": 1}, None, {"/total": " "}, {"/total": "Fill this in"}),
        ({"name": "a"}, PART, {"/parts/0/weight": "1"}, {"/parts/0/name": "Fill this in"}),
        ({"any": {}}, None, {"/any": "{"}, {"/any": "This is not JSON"}),
        ("a", {"type": ["string", "null"]}, {"/": ""}, {"/": "The whole value cannot be empty"}),
    ],
)
def test_a_fault_names_its_field(value, schema, typed, faults):
    (form := ValueForm(value, schema or schema_like(value))).read(typed)
    assert {name: fault[: len(faults[name])] for name, fault in form.faults.items()} == faults


def test_a_fault_follows_an_item_that_has_moved_up():
    (form := ValueForm([1, 2], schema_like([1]))).read({"/0!": "on"})
    form.blame(SchemaViolation((0,), "too small"))
    assert form.faults == {"/1": "too small"}


def test_a_huge_value_is_edited_as_json():
    form = ValueForm(value := [0] * MAX_FIELDS, schema_like(value))
    assert (form.root.kind, form.read({"/": "[1]"})) == ("json", [1])
