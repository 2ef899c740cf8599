import pytest

from tests.support.flows import query
from tests.support.studies import options, report
from tuppence.cli.files import examples_folder


def test_triage_is_optimised_on_real_models(tmp_path):
    """The two smallest stand in for the example's own, to keep it quick."""
    (config := tmp_path / "models.yaml").write_text(
        "models:\n"
        "  cheap: {model: 'local:tiny', price: {input: 0.1, output: 0.4}}\n"
        "  strong: {model: 'local:small', price: {input: 2, output: 8}}\n"
        "assign: {classify: strong, summarise: cheap}\n"
    )
    triage = examples_folder() / "triage"
    rows = "--data", triage / "tickets.csv", "--field", "label", "--limit", 4
    found = report(triage, *rows, "--config", config, "--concurrency", 1, quality=0.95)
    assert (found["verdict"], found["field"]) == ("too_few_rows", "label")
    assert options(found, "classify")["cheap"]["saving"] > 0.8
    calls = query("SELECT model, count(*) FROM calls WHERE step = 'classify' GROUP BY 1")
    assert dict(calls) == {"local:small": 4, "local:tiny": 4}
    assert found["spent_usd"] == pytest.approx(query("SELECT sum(cost) / 1e9 FROM calls")[0][0])
