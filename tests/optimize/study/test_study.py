import json
import math
import signal
import sys

import pytest

from tests.support.commands import spawn, until
from tests.support.flows import query, write
from tests.support.provider import Answer, Provider
from tests.support.studies import (
    SOLVE,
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
    weak_at_solving,
    workflow,
)
from tuppence.errors import StepError, UsageError
from tuppence.evaluate import samples
from tuppence.workflow import loading


def distinct(provider):
    return len({json.dumps(asked.body) for asked in provider.requests})


def halves(file, rows):
    """The numbers in the rows that are chosen with, and in those set aside."""
    found = samples.from_file(rows, loading.load(file), "answer", 400, "utf-8").rows
    numbers = [int(sample.start.input["n"]) for sample in found]
    return numbers[::2], numbers[1::2]


def test_a_step_moves_where_the_cheap_model_is_as_good_and_stays_where_it_is_worse(tmp_path):
    with Provider(answering(weak_at_solving)) as provider:
        file, out = workflow(tmp_path, provider), tmp_path / "cheaper.yaml"
        given = file, "--data", data(tmp_path), "--expected", "answer", "--out", out
        found = report(*given)
        assert (found["verdict"], moves(found)) == ("cheaper", {"tidy": "cheap", "solve": None})
        assert len(provider.requests) == distinct(provider)  # the cascades and the check reused replies
        shown = optimize(*given).stdout
        assert len(provider.requests) == distinct(provider)

        def cost(*more):
            run = command("run", file, "--input-json", '{"n": 101}', "--json", *more)
            return json.loads(run.stdout)["cost_usd"]

        # Most calls of the check were reused, and still its figures are those of real runs.
        assert (cost(), cost("--config", out)) == pytest.approx(
            (found["current"]["cost_usd"], found["chosen"]["cost_usd"])
        )
    assert [asked.model for asked in provider.requests[-2:]] == ["cheap", "strong"]
    [(spent,)] = query("SELECT sum(cost) / 1e9 FROM calls WHERE workflow = 'optimize:test'")
    saved = found["current"]["cost_usd"] - found["chosen"]["cost_usd"]
    assert (found["spent_usd"], found["repaid_after_runs"]) == (spent, math.ceil(spent / saved))
    assert (found["best_single_model"], found["random_mix"]["saving"]) == ("strong", 0)
    assert shown.startswith("As it is, the workflow scores 100.0%") and "\nMove tidy to cheap." in shown
    assert "solve stays on strong: every cheaper option loses too much quality." in shown
    assert query("SELECT id FROM reports") == [(found["report_id"],)]


@pytest.mark.parametrize(
    ("setting", "is_needed"),
    [("budget: 5", False), ("budgets: [{limit: 5, per: day}]", True), ("notify: {url_env: HOOK}", True)],
)
def test_the_advice_keeps_a_configuration_that_the_written_file_does_not_replace(
    tmp_path, setting, is_needed
):
    (config := tmp_path / "production.yaml").write_text(setting)
    with Provider(answering()) as provider:
        given = workflow(tmp_path, provider), "--data", data(tmp_path), "--out", tmp_path / "out.yaml"
        advice = optimize(*given, "--config", config).stderr
    assert "Use it with" in advice and ("after the --config" in advice) == is_needed


def test_a_budget_stop_goes_on_without_paying_twice(tmp_path):
    with Provider(answering()) as provider:
        given = workflow(tmp_path, provider), "--data", data(tmp_path), "--out", tmp_path / "out.yaml"
        stopped = optimize(*given, budget=0.004, code=4)
        assert "With a higher --budget" in stopped.stderr
        assert 0 < query("SELECT sum(cost) FROM calls")[0][0] <= 4_000_000
        assert not (tmp_path / "out.yaml").exists()
        stop = report(*given, budget=0.004, code=4)
        assert (stop["status"], "the budget of $0.004" in stop["error"]) == ("over_budget", True)
        found = report(*given)
        assert (found["status"], found["error"]) == ("completed", None)
        assert moves(found) == {"tidy": "cheap", "solve": "cheap"}
    assert len(provider.requests) == distinct(provider)


def test_only_a_configurations_cap_on_all_calls_binds_the_replays(tmp_path):
    config, nothing = tmp_path / "tuppence.yaml", {"limit": 0, "per": "day"}
    customers = "{limit: 0, per: day, each: user, required: true}"
    with Provider(answering()) as provider:
        given = workflow(tmp_path, provider, TIDY, budgets=[nothing]), "--data", data(tmp_path)
        config.write_text(f"budgets: [{{name: company, limit: 0.003, per: day}}, {customers}]")
        stopped = optimize(*given, code=4)
        assert "the daily budget 'company'" in stopped.stderr and "--budget" not in stopped.stderr
        assert 0 < query("SELECT sum(cost) FROM calls")[0][0] <= 3_000_000
        config.write_text(f"budgets: [{{name: company, limit: 1, per: day}}, {customers}]")
        assert moves(report(*given)) == {"tidy": "cheap"}


def test_a_row_over_the_workflows_budget_does_not_stop_the_study(tmp_path):
    rows = data(tmp_path)
    rows.write_text(rows.read_text() + f"\n{'7 ' * 100_000},7")
    with Provider(answering()) as provider:
        found = report(workflow(tmp_path, provider, TIDY, budget=0.01), "--data", rows, budget=0.1)
    assert moves(found) == {"tidy": "cheap"}


def test_a_model_that_was_only_lucky_on_the_rows_that_chose_it_fails_the_check(tmp_path):
    with Provider(answering(lambda model, task, n: model == "cheap" and n in aside[:6])) as provider:
        file, rows = workflow(tmp_path, provider, TIDY), data(tmp_path)
        _, aside = halves(file, rows)
        found = report(file, "--data", rows, "--expected", "answer", "--out", tmp_path / "out.yaml")
        second_try = report(file, "--data", rows, "--expected", "answer", quality=0.1)
    assert "has already failed on these same rows" in " ".join(second_try["summary"])
    assert options(found, "tidy")["cheap"]["quality"]["value"] == 1
    assert (found["verdict"], found["chosen"], found["checks"][0]["quality"]["value"]) == (
        "failed_check",
        None,
        0.5,
    )
    assert "assign: {}" in (tmp_path / "out.yaml").read_text()


def test_an_earlier_configuration_is_kept_when_nothing_moves(tmp_path):
    with Provider(answering()) as provider:
        out = tmp_path / "out.yaml"
        given = workflow(tmp_path, provider, TIDY), "--data", data(tmp_path), "--out", out
        assert report(*given)["out"] == str(out)
        earlier = out.read_text()
        assert "is left as it was" in optimize(*given, quality=0.99).stderr
        assert report(*given, quality=0.99)["out"] is None
    assert "tidy: cheap" in earlier and out.read_text() == earlier


def test_the_report_says_how_the_file_of_rows_was_read(tmp_path):
    (rows := data(tmp_path)).write_text("Exported on Monday\n\n" + rows.read_text())
    with Provider(answering()) as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", rows)
    assert "is taken as the header" in found["notes"][0]


def test_errors_that_compound_stop_at_the_last_choice_that_passed(tmp_path):
    def script(asked):  # the cheap model is untidy, which trips only itself
        if asked.prompt.startswith("tidy"):
            return f"{number(asked)}{' um' if asked.model == 'cheap' else ''}"
        return "0" if asked.model == "cheap" and "um" in asked.prompt else str(number(asked))

    with Provider(script) as provider:
        found = report(workflow(tmp_path, provider), "--data", data(tmp_path))
    assert [options(found, step)["cheap"]["quality"]["value"] for step in ("tidy", "solve")] == [1, 1]
    assert [(len(check["moves"]), check["passed"]) for check in found["checks"]] == [(1, True), (2, False)]
    assert found["chosen"] == found["checks"][0]
    assert "A bolder choice was checked after it" in " ".join(found["summary"])


def test_a_small_sample_changes_nothing_and_says_how_many_rows_it_takes(tmp_path):
    with Provider(answering()) as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 6), quality=0.95)
    assert (found["verdict"], found["rows_needed"], found["chosen"]) == ("too_few_rows", 74, None)


def test_the_number_of_rows_that_it_asks_for_is_enough(tmp_path):
    with Provider(answering()) as provider:
        file = workflow(tmp_path, provider, TIDY)
        needed = report(file, "--data", data(tmp_path, 4), quality=0.8)["rows_needed"]
        found = [report(file, "--data", data(tmp_path, rows), quality=0.8) for rows in (needed - 1, needed)]
    assert [each["verdict"] for each in found] == ["too_few_rows", "cheaper"]


def test_when_every_option_is_worse_it_says_that_nothing_is_safe(tmp_path):
    with Provider(answering(lambda model, *_: model == "cheap")) as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path))
    assert (found["verdict"], found["checks"]) == ("nothing_safe", [])


def test_a_cascade_is_chosen_where_a_schema_catches_the_errors_and_pays_for_both_tries(tmp_path):
    def script(asked):
        return "no" if asked.model == "cheap" and number(asked) % 2 else str(number(asked))

    with Provider(script) as provider:
        file = workflow(tmp_path, provider, {**TIDY, "output_schema": {"type": "integer"}})
        _, aside = halves(file, rows := data(tmp_path))
        found = report(file, "--data", rows, "--expected", "answer")
    assert moves(found) == {"tidy": "cascade: cheap, then strong"}
    assert found["chosen"]["saving"] == pytest.approx(1 - 1 / 20 - sum(n % 2 for n in aside) / 12)
    assert sum(asked.model == "strong" for asked in provider.requests) == 24
    assert "The saving varies by row" in " ".join(found["summary"])
    assert any("failed, and score 0" in note for note in found["notes"])


def test_two_cheap_models_that_err_differently_become_a_cascade(tmp_path):
    def script(asked):
        return asked.model if asked.model != "strong" and number(asked) in hard else str(number(asked))

    with Provider(script) as provider:
        file, rows = workflow(tmp_path, provider, TIDY), data(tmp_path)
        hard = [n for half in halves(file, rows) for n in half[:5]]
        found = report(file, "--data", rows, "--expected", "answer", candidates="cheap,tiny")
    assert moves(found) == {"tidy": "cascade: tiny if cheap agrees, else strong"}
    assert len(provider.requests) == distinct(provider)


def mixed_rows(folder, count):
    lines = (
        json.dumps({"n": f"{n} {'prove that x^2 + y^2 > 0, at length' if n % 2 else 'hi'}"})
        for n in range(1, count)
    )
    (rows := folder / "rows.jsonl").write_text("\n".join(lines))
    return rows


def test_a_learned_router_is_written_beside_the_configuration(tmp_path):
    with Provider(answering(lambda model, task, n: model == "cheap" and n % 2)) as provider:
        file = workflow(tmp_path, provider, {**TIDY, "model": models(provider)["strong"]})
        (tmp_path / "conf").mkdir()
        found = report(
            file, "--data", mixed_rows(tmp_path, 121), "--out", tmp_path / "conf/out.yaml", quality=0.8
        )
        assert moves(found)["tidy"].startswith("learned: ")
        low, high = found["chosen"]["saving_range"].values()
        assert low < found["chosen"]["saving"] < high
        assert f"expect {low:.1%} to {high:.1%}" in " ".join(found["summary"])
        assert len(provider.requests) == distinct(provider)
        moved = (tmp_path / "conf").rename(tmp_path / "moved")
        for text in ("500 hi", "501 prove that x^2 + y^2 > 0, at length"):
            command("run", file, "--input-json", json.dumps({"n": text}), "--config", moved / "out.yaml")
    assert [asked.model for asked in provider.requests[-2:]] == ["cheap", "strong"]


def test_a_learned_router_that_would_always_pick_one_model_is_no_option(tmp_path):
    with Provider(answering()) as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 40))
    assert moves(found) == {"tidy": "cheap"}
    assert found["notes"] == ["tidy: no learned router, because it would always pick cheap"]
    assert len(found["summary"]) == 5  # the move, the saving, the quality, its meaning and the cost


def test_candidates_that_are_all_in_use_are_refused_before_anything_is_spent(tmp_path):
    with Provider(answering()) as provider, pytest.raises(UsageError, match="already uses strong"):
        report(workflow(tmp_path, provider), "--data", data(tmp_path), candidates="strong")
    assert not provider.requests


def test_without_scikit_learn_the_other_options_are_weighed(tmp_path, monkeypatch):
    for name in ("tuppence.optimize.fitting", "tuppence.optimize.predictor"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "numpy", None)
    with Provider(answering()) as provider:
        found = report(workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 40))
    assert moves(found) == {"tidy": "cheap"}
    assert "needs the `optimize` extra" in found["notes"][0]


def test_the_configuration_holds_what_other_options_supplied(tmp_path):
    with Provider(answering()) as provider:
        keyed = {**models(provider), "cheap": {**models(provider)["cheap"], "temperature": 0.1}}
        (config := tmp_path / "mine.yaml").write_text(json.dumps({"models": keyed, "budget": 2}))
        file = write(tmp_path, {"id": "group", "steps": [TIDY]}, variables={"tone": "dry"})
        given = "--config", config, "--var", "tone=no", "--out", (out := tmp_path / "out.yaml")
        done = optimize(file, "--data", data(tmp_path), *given)
        assert f"Use it with --config {out}." in done.stderr
        command("run", file, "--input-json", '{"n": 1}', "--config", out)
    assert (provider.requests[-1].model, provider.requests[-1].body["options"]["temperature"]) == (
        "cheap",
        0.1,
    )


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (["--out", "workflow.yaml"], "one of this command's inputs"),
        (["--out", "rows.csv"], "one of this command's inputs"),
        (["--out", "nowhere/out.yaml"], "cannot be written"),
        (["--candidates", "chaep"], "cheap"),
        (["--candidates", "openai:no-such-model"], "no known price"),
        (["--expected", "N"], "the workflow reads the column"),
        (["--expected", "anser"], "there is no column 'anser'"),
        (["--score", "nowhere:score"], "cannot import"),
        (["--judge", "strong", "--score", "a:b"], "not both"),
        (["--app", "bot"], "either"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_spent(tmp_path, monkeypatch, given, said):
    monkeypatch.chdir(tmp_path)
    with Provider(answering()) as provider, pytest.raises(UsageError, match=said):
        optimize(workflow(tmp_path, provider, TIDY, SOLVE), "--data", data(tmp_path), *given)
    assert not provider.requests


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130), (signal.SIGTERM, 130)]
)
def test_after_a_kill_or_ctrl_c_only_the_call_in_flight_is_made_again(tmp_path, stop, code):
    with Provider(lambda asked: Answer("1", delay=600 if asked.number == 6 else 0)) as provider:
        given = workflow(tmp_path, provider, TIDY), "--data", data(tmp_path, 4), "--concurrency", 1
        with spawn("optimize", *given, "--candidates", "cheap", "--budget", 1) as process:
            until(lambda: len(provider.requests) == 6)
            process.send_signal(stop)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == code
        found = report(*given)
    assert (len(provider.requests), distinct(provider)) == (9, 8)
    assert options(found, "tidy")["cheap"]["saving"] == pytest.approx(0.95)
    assert found["spent_usd"] == query("SELECT sum(cost) / 1e9 FROM calls")[0][0]


def test_a_candidate_with_no_key_is_an_error_and_not_a_bad_model(tmp_path, monkeypatch):
    with Provider(answering()) as provider:
        keyed = {
            "model": "compatible:cheap",
            "base_url": provider.url,
            "api_key_env": "LATE_KEY",
            "price": "free",
        }
        file = workflow(tmp_path, provider, TIDY, models={**models(provider), "cheap": keyed})
        with pytest.raises(StepError, match=r"cheap gave no reply on any row: .*LATE_KEY"):
            report(file, "--data", data(tmp_path))
        monkeypatch.setenv("LATE_KEY", "secret-value")
        assert moves(report(file, "--data", data(tmp_path), "--out", tmp_path / "out.yaml")) == {
            "tidy": "cheap"
        }
    written = (tmp_path / "out.yaml").read_text()
    assert ("api_key_env: LATE_KEY" in written, "secret-value" in written) == (True, False)


def test_steps_of_an_included_workflow_are_weighed_and_routed_models_count_as_single_ones(tmp_path):
    inner = {**TIDY, "model": {"cascade": ["strong", "tiny"]}}
    write(tmp_path, inner, name="inner.yaml", id="inner", daily_budget=0)
    with Provider(answering(lambda model, *_: model == "tiny")) as provider:
        found = report(
            workflow(tmp_path, provider, {"id": "sub", "workflow": "inner.yaml"}), "--data", data(tmp_path)
        )
    assert moves(found) == {"sub/tidy": "cheap"}
    assert {each["name"]: each["quality"]["value"] for each in found["single_models"]} == {
        "cheap": 1,
        "strong": 1,
        "tiny": 0,
    }
