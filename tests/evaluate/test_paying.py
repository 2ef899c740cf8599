"""Which calls an eval sends, and who answers the others."""

import json

import pytest

from tests.support.evals import SORT, evaluated, label_of, shown, sorter, sorting
from tests.support.flows import query
from tests.support.provider import Answer, Provider
from tests.support.studies import TIDY, command, number, workflow

AFTER_TIDY = SORT | {"depends_on": "tidy", "input": "{{.tidy}}"}


def test_only_changed_calls_are_paid_for_and_a_row_still_shows_its_whole_cost_and_time(tmp_path):
    def script(asked):
        return Answer(str(number(asked)), delay=0.1) if "tidy" in asked.prompt else sorting()(asked)

    with Provider(script) as provider:
        given = sorter(tmp_path, provider, TIDY, AFTER_TIDY, rows=4)
        first, again = evaluated(*given), evaluated(*given)
        workflow(tmp_path, provider, TIDY, AFTER_TIDY | {"instructions": "Rank it."})
        changed, fresh = evaluated(*given), evaluated(*given, "--fresh")
    assert [each["calls"] for each in (first, again, changed, fresh)] == [
        {"sent": 8},
        {"reused": 8},
        {"sent": 4, "reused": 4},
        {"sent": 8},
    ]
    assert (len(provider.requests), again["spent_usd"]) == (20, 0)
    assert first["row_cost_usd"] == again["row_cost_usd"] == changed["row_cost_usd"] > 0
    assert min(row["seconds"] for each in (again, changed) for row in each["rows"]) >= 0.1


def test_the_newest_answers_are_the_ones_that_are_reused(tmp_path):
    with Provider(sorting(wrong := set())) as provider:
        given = sorter(tmp_path, provider, rows=2)
        evaluated(*given)
        wrong.add(0)
        assert [evaluated(*given, *more)["score"]["value"] for more in ([], ["--fresh"], [])] == [1, 0.5, 0.5]


def test_an_answer_that_was_of_no_use_is_not_paid_for_again(tmp_path):
    with Provider("prose") as provider:
        given = sorter(tmp_path, provider, SORT | {"output_schema": {"type": "object"}}, rows=2)
        evaluated(*given, code=1)
        assert evaluated(*given, code=1)["spent_usd"] == 0


def test_it_says_when_the_cache_answered_and_fresh_gets_past_the_cache(tmp_path):
    with Provider(sorting(wrong := set())) as provider:
        given = sorter(tmp_path, provider, SORT | {"cache": "7d"}, rows=4)
        run = "run", given[0], "--input-json", '{"n": 1}', "--json"
        command(*run)
        wrong.add(1)
        first, text = evaluated(*given), shown(*given)
        fresh = evaluated(*given, "--fresh")
        assert json.loads(command(*run).stdout)["output"] == label_of(1)
    assert (first["score"]["value"], first["calls"]) == (1, {"cache": 1, "sent": 3})
    assert "The cache answered 1 of the 4 calls in place of the model. --fresh asks the model." in text
    assert (fresh["score"]["value"], fresh["calls"]) == (0.75, {"sent": 4})
    assert first["row_cost_usd"] == pytest.approx(fresh["row_cost_usd"], rel=0.1)
    assert first["rows"][1]["seconds"] is None


def test_an_eval_stays_out_of_the_workflows_history_and_budgets(tmp_path):
    with Provider(sorting()) as provider:
        assert evaluated(*sorter(tmp_path, provider, rows=2, daily_budget=0))["score"]["value"] == 1
    assert query("SELECT DISTINCT workflow FROM runs") == [("eval:test",)]


def test_a_configurations_cap_on_all_calls_binds_the_judge_too(tmp_path):
    with Provider(lambda asked: '{"better": "same"}') as provider:
        given = sorter(tmp_path, provider, {"id": "guess", "value": "no idea"}, rows=2)
        (tmp_path / "tuppence.yaml").write_text("budgets: [{name: company, limit: 0, per: day}]")
        error = evaluated(*given, "--judge", "tiny", code=4)["error"]
    assert "'company'" in error and error.endswith("at 00:00 UTC")
    assert not provider.requests
