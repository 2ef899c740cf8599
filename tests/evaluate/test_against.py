"""Comparing an eval with an earlier one."""

import json

import pytest

from tests.support.evals import BROKEN, SORT, evaluated, label_of, shown, sorter, sorting, tickets
from tests.support.provider import Provider
from tests.support.studies import number, workflow
from tuppence.errors import UsageError

LAST = "--against", "last"


def test_breaking_a_prompt_fails_against_the_last_eval_that_passed_until_it_is_mended(tmp_path):
    with Provider(sorting(wrong={0})) as provider:
        given = sorter(tmp_path, provider)
        good = evaluated(*given, *LAST)
        workflow(tmp_path, provider, BROKEN)
        bad, text = evaluated(*given, *LAST, code=1), shown(*given, *LAST, code=1)
        workflow(tmp_path, provider, SORT)
        mended = evaluated(*given, *LAST)
    assert (good["against"], good["checks"][0]["passed"]) == (None, None)
    assert good["checks"][0]["message"].startswith("There is no `last`")
    assert [row["line"] for row in bad["against"]["broke"]] == [n + 2 for n in range(30) if n % 3]
    assert bad["against"]["fixed"] == [{"line": 2, "score_before": 0, "output_before": "shipping"}]
    assert "Broke (10 of 20): LINE SCORE INPUT EXPECTED BEFORE GOT 3 0.0% 1 shipping shipping billing" in text
    assert "Fixed: LINE SCORE INPUT EXPECTED BEFORE GOT 2 100.0% 0 billing shipping billing" in text
    assert f"FAILED: Against eval {good['eval_id']}, on 30 rows: 20 broke and 1 was fixed." in text
    assert (mended["against"]["eval_id"], mended["against"]["broke"]) == (good["eval_id"], [])
    assert len(provider.requests) == 60


def test_a_loss_that_noise_could_explain_is_listed_and_passes(tmp_path):
    with Provider(sorting(wrong := set())) as provider:
        given = *sorter(tmp_path, provider, rows=8), "--fresh", "--against"
        first = evaluated(*given, "last")["eval_id"]
        wrong |= {0, 1, 2, 3}
        assert (
            "4 broke and 0 were fixed. The score was 100.0% and is 50.0%. Noise alone gives so large a loss "
            "6.3% of the time. An eval fails only if that is 3.5% or less."
        ) in shown(*given, first)
        wrong.add(4)
        assert evaluated(*given, first, code=1)["against"]["p_value"] == 1 / 32


def test_too_few_rows_are_never_called_a_pass(tmp_path):
    with Provider(sorting()) as provider:
        evaluated(*sorter(tmp_path, provider, rows=4))
        text = shown(*sorter(tmp_path, provider, BROKEN, rows=4), *LAST)
    assert "Not checked: Against" in text and "It takes 5 rows" in text


def test_a_results_file_serves_with_another_database_and_a_failure_never_replaces_it(tmp_path):
    saved, printed = tmp_path / "baseline.json", tmp_path / "printed.json"
    with Provider(sorting()) as provider:
        found = evaluated(*sorter(tmp_path, provider, rows=9), "--out", saved)
        printed.write_text(json.dumps(found), encoding="utf-16")  # as PowerShell redirects it
        given = *sorter(tmp_path, provider, BROKEN, rows=9), "--db", tmp_path / "ci.db", "--out", saved
        assert len(evaluated(*given, "--against", saved, code=1)["against"]["broke"]) == 6
        assert json.loads(saved.read_text()) == found
        assert len(evaluated(*given, "--against", printed, code=1)["against"]["broke"]) == 6


def test_last_is_not_a_failure_a_quick_look_another_file_or_another_scoring(tmp_path):
    (tmp_path / "lenient.py").write_text("def anything(output):\n    return 1\n")
    with Provider(sorting(wrong={0})) as provider:
        given = sorter(tmp_path, provider, rows=12)
        good = evaluated(*given)["eval_id"]
        evaluated(*given, "--min", 1, code=1)
        evaluated(*given, "--limit", 3)
        other = evaluated(*given, "--data", tickets(tmp_path, 3, "other.csv", start=100))["eval_id"]
        lenient = evaluated(*given, "--score", "lenient:anything")["eval_id"]
        assert evaluated(*given, *LAST)["against"]["eval_id"] == good
        with pytest.raises(UsageError, match="has none of these rows"):
            evaluated(*given, "--against", other)
        with pytest.raises(UsageError, match="with another --score"):
            evaluated(*given, "--against", lenient)


def test_the_part_that_is_scored_does_not_depend_on_what_it_is_compared_with(tmp_path):
    with Provider(lambda asked: json.dumps({"label": label_of(number(asked)), "why": "?"})) as provider:
        given = sorter(tmp_path, provider, SORT | {"output_schema": {"type": "object"}}, rows=3)
        evaluated(*given, "--field", "why")
        assert evaluated(*given, *LAST)["score"]["value"] == 1


def test_rows_are_paired_by_their_content_when_the_file_is_edited(tmp_path):
    with Provider(sorting()) as provider:
        given = sorter(tmp_path, provider, rows=10)
        evaluated(*given)
        rows = [{"note": "new", "N": n, "label": label_of(n) if n else "bug"} for n in reversed(range(12))]
        (edited := tmp_path / "edited.jsonl").write_text("\n".join(map(json.dumps, rows)))
        found = evaluated(*given, "--data", edited, *LAST)
    assert (found["against"]["compared"], found["against"]["broke"]) == (9, [])
    assert "on only 9 of the 12 rows" in found["checks"][0]["message"]
    assert found["calls"] == {"sent": 2, "reused": 10}


@pytest.mark.parametrize("named", [(), ("--field", "kind")])
@pytest.mark.parametrize(
    "change",
    [
        {"input": "ticket 0"},  # it no longer reads the row
        {"instructions": "Say nonsense."},  # no field matches the column any more
        {"instructions": "Rename the fields."},
        {"instructions": "Write prose."},  # no answer fits the schema
    ],
    ids=str,
)
def test_any_way_of_breaking_it_is_a_loss_and_no_misuse(tmp_path, change, named):
    def script(asked):
        return {
            "Sort": json.dumps({"kind": label_of(number(asked)), "why": "because"}),
            "Say": '{"kind": "?", "why": "?"}',
            "Rename": '{"a": "?", "b": "?"}',
            "Write": "Dear customer",
        }[asked.messages[0]["content"].split()[0]]

    shaped = SORT | {"output_schema": {"type": "object"}}
    with Provider(script) as provider:
        evaluated(*sorter(tmp_path, provider, shaped, rows=9), *named)
        found = evaluated(*sorter(tmp_path, provider, shaped | change, rows=9), *named, *LAST, code=1)
    assert found["against"]["worse"] and found["against"]["compared"] == 9
