import html
import re
import shlex

import yaml

from tests.support.provider import Provider
from tests.support.server import serving
from tests.support.studies import answering, data, report, weak_at_solving, workflow
from tests.test_docs import check_flags
from tuppence.evaluate.intervals import Interval
from tuppence.optimize.study.report import Check, Figures, Report
from tuppence.server.dashboard.optimize import curve


def test_a_report_is_listed_and_shown_with_its_curve_and_names_stay_text(tmp_path):
    with Provider(answering(weak_at_solving)) as provider, serving() as server:
        assert "tuppence optimize" in server.http.get("/optimize").text
        file, rows = workflow(tmp_path, provider), data(tmp_path)
        found = report(file, "--data", rows.rename(tmp_path / "<b>.csv"))
        [link] = re.findall(r'href="(/optimize/\w+)"', server.http.get("/optimize").text)
        page = server.http.get(link).text
        assert server.http.get("/optimize/none").status_code == 404
    assert link == f"/optimize/{found['report_id']}"
    assert all(sentence in page for sentence in found["summary"])
    assert page.count('class="plot curve"') == 3  # end to end, and each step
    assert "&lt;b&gt;.csv" in page
    assert "style=" not in page
    moves, command = map(html.unescape, re.findall(r"<pre[^>]*>(.*?)</pre>", page, re.S))
    assert yaml.safe_load(moves) == {"assign": found["chosen"]["moves"]}
    assert command.startswith(f"tuppence run {file} --config cheaper.yaml")
    check_flags(shlex.split(command)[1:])
    assert all(f"<dt>{alias}</dt>" in page for alias in found["chosen"]["moves"].values())


def test_a_move_that_keeps_the_quality_and_saves_nothing_has_not_passed():
    check = Check(name="m", cost_usd=1, saving=0, quality=Interval(1, 1, 1), moves={"a": "m"}, passed=True)
    report = Report(workflow="w", target=0.9, source="rows", checks=[check])
    assert [part for part, _ in report.compared()] == ["no gain"]


def test_the_curve_joins_only_what_nothing_cheaper_beats():
    def at(name, cost, quality):
        return "option", Figures(name=name, cost_usd=cost, saving=1 - cost, quality=Interval(quality, 0.5, 1))

    drawn = curve(
        [at("now", 1, 1), at("cheap", 0.25, 0.75), at("twin", 0.25, 0.75), at("bad", 0.5, 0.6)], 0.9
    )
    assert [(a.figures.name, b.figures.name) for a, b in drawn.frontier] == [("cheap", "now")]
    assert [(point.x, numbers) for point, numbers in drawn.spots] == [(100, "1"), (25, "2, 3"), (50, "4")]
    assert (drawn.points[1].y, drawn.target) == (50, 20)  # the axis runs from 100% down to 50%
