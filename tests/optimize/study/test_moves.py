"""Examples, a cascade by confidence, less reasoning and a student, and dropping what is hopeless."""

import json

import pytest
import yaml

from tests.support import students
from tests.support.provider import Answer, Provider
from tests.support.studies import (
    TIDY,
    answering,
    command,
    data,
    models,
    moves,
    number,
    optimize,
    options,
    report,
    workflow,
)
from tuppence.evaluate import samples
from tuppence.providers.protocol import Usage
from tuppence.workflow import loading


def run(file, out, n):
    done = command("run", file, "--input-json", json.dumps({"n": n}), "--config", out, "--json")
    return json.loads(done.stdout)["output"]


def needs_examples(asked):
    return str(number(asked) if asked.model == "strong" or len(asked.messages) > 1 else 0)


def test_examples_come_from_right_answers_and_never_from_a_row_that_judges_them(tmp_path):
    def script(asked):
        return "0" if asked.model == "strong" and number(asked) % 4 == 0 else needs_examples(asked)

    with Provider(script) as provider:
        file, rows, out = workflow(tmp_path, provider, TIDY), data(tmp_path, 48), tmp_path / "out.yaml"
        found = report(file, "--data", rows, "--expected", "answer", "--out", out)
        coached = [asked for asked in provider.requests if len(asked.messages) > 1]
        assert run(file, out, 500) == "500"
    assert moves(found) == {"tidy": "cheap with 4 examples"}
    assert "copied from your rows" in " ".join(found["summary"])
    shown = yaml.safe_load(out.read_text())["assign"]["tidy"]["examples"]
    assert all(each["input"] == f"tidy {each['output']}" for each in shown)
    drawn = samples.from_file(rows, loading.load(file), "answer", 400, "utf-8").rows
    assert {each["output"] for each in shown} <= {str(sample.start.input["n"]) for sample in drawn[::2]}
    assert len(coached) == 48 - 4
    assert not {each["input"] for each in shown} & {asked.prompt for asked in coached}
    assert (provider.requests[-1].model, len(provider.requests[-1].messages)) == ("cheap", 9)


def test_recorded_runs_give_examples_too(tmp_path):
    with Provider(needs_examples) as provider:
        file = workflow(tmp_path, provider, TIDY)
        command("batch", file, data(tmp_path, 32), "--out", tmp_path / "done.csv")
        assert moves(report(file)) == {"tidy": "cheap with 4 examples"}
    assert sum(asked.model == "strong" for asked in provider.requests) == 32


@pytest.mark.parametrize("again", [{"for_each": [1, 2]}, {"repeat": {"max": 2}}])
def test_a_step_that_runs_several_times_gets_examples(tmp_path, again):
    with Provider(needs_examples) as provider:
        found = report(workflow(tmp_path, provider, {**TIDY, **again}), "--data", data(tmp_path, 32))
    assert moves(found) == {"tidy": "cheap with 4 examples"}


@pytest.mark.parametrize("knows", [True, False])
def test_a_cascade_by_confidence_is_chosen_only_if_the_model_knows_when_it_is_wrong(tmp_path, knows):
    def script(asked):
        wrong = asked.model == "cheap" and number(asked) % 2
        return Answer(str(0 if wrong else number(asked)), probabilities=[0.42 if wrong and knows else 0.87])

    with Provider(script) as provider:
        file, out = workflow(tmp_path, provider, TIDY), tmp_path / "out.yaml"
        found = report(file, "--data", data(tmp_path, 38), "--out", out, quality=0.8)
        assert len({json.dumps(asked.body) for asked in provider.requests}) == len(provider.requests)
        assert [run(file, out, n) for n in (500, 501)] == ["500", "501"]
    if knows:
        assert moves(found) == {"tidy": "cascade: cheap if 65% sure, else strong"}
        assert [asked.model for asked in provider.requests[-3:]] == ["cheap", "cheap", "strong"]
    else:
        assert moves(found) == {"tidy": None}
        assert "too often sure and wrong" in " ".join(found["notes"])


def test_the_report_explains_the_kinds_of_option_that_it_has(tmp_path):
    with Provider(answering(lambda model, task, n: model == "cheap" and n % 2)) as provider:
        given = workflow(tmp_path, provider, TIDY), "--data", data(tmp_path)
        said, found = optimize(*given).stdout, report(*given)
    assert "A cascade asks" in said and "A learned router" not in said
    assert not any("kinds" in option for option in options(found, "tidy").values())


def test_a_model_that_gives_no_probabilities_is_asked_for_them_only_a_few_times(tmp_path):
    with Provider(answering(lambda model, task, n: model == "cheap" and n % 2)) as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path))
    assert sum("logprobs" in asked.body for asked in provider.requests) == 4
    assert "cheap gave no probabilities" in " ".join(found["notes"])


def thinks(asked):
    effort = asked.body.get("reasoning_effort", "medium")
    thought = {"high": 900, "medium": 400, "low": 100, "none": 0}[effort]
    right = asked.model == "strong" and effort != "none"
    return Answer(str(number(asked) if right else 0), usage=Usage(10, thought + 2, reasoning_tokens=thought))


def thinker(provider):
    return {
        **models(provider),
        "strong": provider.model("compatible:strong", price={"input": 20, "output": 20}),
    }


def test_the_least_reasoning_that_keeps_the_quality_is_chosen(tmp_path):
    with Provider(thinks) as provider:
        file, out = workflow(tmp_path, provider, TIDY, models=thinker(provider)), tmp_path / "out.yaml"
        found = report(file, "--data", data(tmp_path), "--out", out)
        assert run(file, out, 500) == "500"
    assert moves(found) == {"tidy": "strong with reasoning_effort low"}
    assert found["chosen"]["saving"] == pytest.approx(300 / 412)
    assert options(found, "tidy")["strong with reasoning_effort none"]["quality"]["value"] == 0
    assert provider.requests[-1].body["reasoning_effort"] == "low"


def test_it_says_when_a_steps_own_effort_stands_in_the_way(tmp_path):
    with Provider(thinks) as provider:
        file = workflow(tmp_path, provider, {**TIDY, "reasoning_effort": "high"}, models=thinker(provider))
        found = report(file, "--data", data(tmp_path, 6))
    assert "Move it to the model" in " ".join(found["notes"])


def test_a_hopeless_model_is_dropped_and_nothing_is_built_on_it(tmp_path):
    with Provider(answering(lambda model, *_: model == "tiny")) as provider:
        given = workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 100)
        found = report(*given, candidates="tiny")
        assert "tiny (dropped after 20 rows)" in optimize(*given, candidates="tiny").stdout
    dropped = {name: option["dropped_after"] for name, option in options(found, "tidy").items()}
    assert (found["verdict"], dropped) == ("nothing_safe", {"tiny": 20, "tiny with 4 examples": 20})
    assert sum(asked.model == "tiny" for asked in provider.requests) == 3 * 20  # once more for the last table


def test_a_student_is_charged_for_its_whole_promise_and_is_not_stored(tmp_path):
    texts = students.messages(240)
    (rows := tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    step = {"id": "sort", "model": "strong", "input": "{{.input.text}}", "output_schema": students.SCHEMA}
    with Provider(lambda asked: students.teacher(asked) if asked.model == "strong" else "?") as provider:
        file, out = workflow(tmp_path, provider, step), tmp_path / "out.yaml"
        found = report(file, "--data", rows, "--out", out, quality=0.8)
    assert moves(found) == {"sort": "student: strong teaches, at agreement 0.9"}
    assert found["chosen"]["quality"]["value"] == pytest.approx(0.9)
    assert found["chosen"]["saving"] > options(found, "sort")[moves(found)["sort"]]["saving"] > 0
    assert yaml.safe_load(out.read_text())["assign"] == {"sort": {"teacher": "strong", "agreement": 0.9}}
    assert students.students() == []
