import json
import sys

import pytest

from tests.support.flows import flow, write
from tuppence import WorkflowError
from tuppence.engine.model_warnings import review, review_configuration
from tuppence.workflow.labels import declared_values, is_named, label_of, output_of
from tuppence.workflow.loading import load
from tuppence.workflow.loading.configuration import read_gateway

LABEL = {"enum": ["refund", "fraud"]}


def fields(**properties):
    return {"type": "object", "properties": properties}


def checked(schema=None, tools=None, **router):
    step = {"id": "a", "model": {"teacher": "local:tiny", **router}, "output_schema": schema, "tools": tools}
    return flow(step).check()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"schema": fields(a=LABEL, why={"type": "string"})}, "the field `why` is free text"),
        ({"schema": fields(score={"type": "number"})}, "the field `score` is a number"),
        (
            {"schema": fields(a=fields(b={"type": "array", "items": {}}))},
            "each item of the field `b` is free",
        ),
        ({"schema": {"type": "object"}}, "its answer is free text"),
        ({"schema": fields(a={"$ref": "#"})}, "refers to itself"),
        ({"tools": [len]}, "a step that has tools"),
        ({"schema": fields(a=LABEL), "always_ask": "frad"}, "did you mean 'fraud'"),
        ({"agreement": 95}, "must be from 0.5 to 0.999"),
        ({"agreement": 1}, "must be from 0.5 to 0.999"),
        ({"agreement": "95%"}, "must be a number"),
        ({"teacher": "strnog"}, "unknown model 'strnog'"),
    ],
)
def test_check_says_why_a_student_cannot_take_a_step(keys, said):
    with pytest.raises(WorkflowError, match=said):
        checked(**keys)


def test_enums_and_booleans_are_taken_in_any_form():
    maybe = {"anyOf": [{"$ref": "#/$defs/Label"}, {"type": "null"}]}
    schema = fields(a=maybe, b={"type": "boolean"}, c={"type": "array", "items": LABEL}) | {
        "$defs": {"Label": LABEL}
    }
    checked(schema, always_ask=["fraud", "b"])
    assert declared_values(schema) == {
        ".a": ['"refund"', '"fraud"', "null"],
        ".b": ["true", "false"],
        ".c": [],
    }


@pytest.mark.parametrize("output", ["yes", True, {"a": "é", "b": [1, 2], "c": None}, {}, "\ud800"])
def test_a_label_gives_its_answer_back(output):
    assert output_of(label_of(output)) == output


def test_prose_is_no_label():
    assert label_of("word " * 100) == label_of({"a": "word " * 100}) == label_of(" ") == {}


@pytest.mark.parametrize(
    ("field", "value", "name", "named"),
    [
        ("$", '"Fraud."', "fraud", True),
        (".tags", '["spam", "fraud"]', "fraud", True),
        (".fraud", "true", "fraud", True),
        (".fraud", "false", "fraud", False),
        (".safe", "false", "safe=false", True),
        (".urgent", "false", "safe=false", False),
    ],
)
def test_the_ways_to_name_a_label(field, value, name, named):
    assert is_named(field, value, [name]) is named


def test_check_warns_of_a_student_that_could_not_work(tmp_path, monkeypatch):
    routers = {"r": {"teacher": "local:tiny", "encoder": "./mine"}}
    file, served = write(tmp_path, {"id": "a", "model": "r"}, routers=routers), tmp_path / "gateway.yaml"
    served.write_text(json.dumps({"gateway": {"models": ["r"]}, "routers": routers}))

    def warned():
        found = review(load(file))
        assert found == review_configuration(read_gateway([served], served=False))
        return "".join(found)

    assert "there is no such folder" in warned()
    (tmp_path / "mine").mkdir()
    for name, said in (("model.onnx", "no ONNX file"), ("tokenizer.json", "no tokenizer.json")):
        assert said in warned()
        (tmp_path / "mine" / name).touch()
    assert not warned()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "needs the `optimize` extra" in warned()


def test_an_encoders_folder_lies_beside_the_file(tmp_path):
    routers = {"r": {"teacher": "local:tiny", "encoder": "./mine"}}
    definition = load(write(tmp_path, {"id": "a", "model": "r"}, routers=routers))
    assert definition.routers["r"].encoder == str(tmp_path / "mine")
