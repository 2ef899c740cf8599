import json
import re

import pytest

from tests.support.provider import Answer, Provider
from tests.support.studies import SOLVE, TIDY, answering, data, moves, number, options, report, workflow
from tuppence.errors import StepError, UsageError
from tuppence.evaluate.fields import same

OTHER = {"id": "other", "model": "strong", "input": "other {{.input.n}}"}


def test_the_workflow_never_sees_the_expected_column(tmp_path):
    with Provider(answering()) as provider:
        file = workflow(tmp_path, provider, {"id": "all", "model": "strong"})
        report(file, "--data", data(tmp_path, 4), "--expected", "ANSWER")
    assert {tuple(json.loads(asked.prompt)) for asked in provider.requests} == {("n",)}


def test_the_expected_field_is_found_and_a_step_with_no_part_in_it_stays(tmp_path):
    output = {"result": "{{.tidy}}", "remark": "Well: {{.other}}"}
    with Provider(answering()) as provider:
        file = workflow(tmp_path, provider, TIDY, OTHER, output=output)
        found = report(file, "--data", data(tmp_path), "--expected", "answer")
    assert moves(found) == {"tidy": "cheap", "other": None}
    assert found["steps"][1]["reason"] == "it has no part in result, which is all that was scored"


def test_an_ambiguous_field_must_be_named(tmp_path):
    with Provider(answering()) as provider:
        given = (
            workflow(tmp_path, provider, TIDY, SOLVE, OTHER),
            "--data",
            data(tmp_path, 4),
            "--expected",
            "answer",
        )
        with pytest.raises(UsageError, match="one of: solve, other"):
            report(*given)
        with pytest.raises(UsageError, match="neither a field of the output nor a step"):
            report(*given, "--field", "tidi")
        found = report(*given, "--field", "tidy")
    assert [bool(step["options"]) for step in found["steps"]] == [True, False, False]


def test_a_function_scores_with_the_arguments_that_it_names(tmp_path):
    (tmp_path / "marks.py").write_text(
        "def near(output, expected):\n    print('noise')\n    return 4 if output == expected else 1\n"
        "def wordy(output):\n    return 'good'\n"
        "def vast(output):\n    return 10**400\n"
        "def brittle(output):\n    return 1 / int(output)\n"
    )
    with Provider(answering(lambda model, *_: model == "cheap")) as provider:
        given = workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 4), "--expected", "answer"
        assert options(report(*given, "--score", "marks:near"), "tidy")["cheap"]["quality"]["value"] == 0.25
        with pytest.raises(UsageError, match=r"gave 10+, not a number"):
            report(*given, "--score", "marks:vast")
        with pytest.raises(UsageError, match="gave 'good', not a number"):
            report(*given, "--score", f"{tmp_path / 'marks.py'}:wordy")
        with pytest.raises(UsageError, match="failed on the output '0': ZeroDivisionError"):
            report(*given, "--score", "marks:brittle")


def fair(first, second):
    return "same" if ("bad" in first) == ("bad" in second) else "B" if "bad" in first else "A"


@pytest.mark.parametrize(
    ("answer", "verdict", "quality"), [("fine", fair, 1), ("bad", fair, 0), ("fine", lambda *_: "A", 0.5)]
)
def test_a_judge_sees_both_orders(tmp_path, answer, verdict, quality):
    def script(asked):
        if asked.model == "tiny":
            return json.dumps({"better": verdict(*re.findall(r"<answer_.>\n(.*)", asked.prompt))})
        return f"{number(asked)} {answer if asked.model == 'cheap' else 'good'}"

    with Provider(script) as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 4), "--judge", "tiny")
    assert options(found, "tidy")["cheap"]["quality"]["value"] == quality
    assert options(found, "tidy")["cheap"]["quality"]["high"] == 1
    assert sum(asked.model == "tiny" for asked in provider.requests) == 2 * 4


@pytest.mark.parametrize(
    ("value", "other", "alike"),
    [
        (" Billing.", "billing", True),
        (3, "3.0", True),
        (True, "TRUE", True),
        ({"a": [1, "X"]}, '{"a": [1, "x"]}', True),
        ("10", "1", False),
        ([1, 2], [2, 1], False),
    ],
)
def test_answers_are_compared_as_a_person_would(value, other, alike):
    assert same(value, other) is alike


def test_free_text_that_never_agrees_gets_advice(tmp_path):
    with Provider(lambda asked: f"A fine long answer from {asked.model}") as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 2))
    assert any("--judge" in note for note in found["notes"])


def test_a_judge_that_never_replies_is_an_error_and_not_a_verdict(tmp_path):
    with (
        Provider(lambda asked: Answer(status=401) if asked.model == "tiny" else asked.model) as provider,
        pytest.raises(StepError, match="the judge tiny gave no reply on any row"),
    ):
        report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 4), "--judge", "tiny")


def test_agreement_with_an_output_that_never_varies_comes_with_a_warning(tmp_path):
    done = {"id": "done", "depends_on": "tidy", "value": "filed"}
    with Provider(answering(lambda model, *_: model == "cheap")) as provider:
        found = report(workflow(tmp_path, provider, TIDY, done), "--data", data(tmp_path, 12))
    assert "Take care: the output was 'filed' on all of those rows" in " ".join(found["summary"])
