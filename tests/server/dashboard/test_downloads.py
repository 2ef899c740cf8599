"""Tables as CSV."""

import time

import pytest

from tests.support.flows import flow
from tests.support.ledger import call, record
from tests.support.pages import sheet, two_models, words
from tuppence import Tracer
from tuppence.server.dashboard import downloads, lists, waterfall
from tuppence.testing import ScriptedModel


def spent(customer, cost=1000, **more):
    return call(cost=cost, at=time.time(), labels={"customer": customer}, **more)


def test_text_stays_text_in_a_spreadsheet(server):
    guarded = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=A1", "007", "1234567890123456789", "12e45"]
    plain = ['Müller, "Söhne"', "two\r\n  lines", "<b>&amp;</table>", "42", "–", "x" * 5000]
    record(*map(spent, guarded + plain))
    names = {row["Customer"] for row in sheet(server, "/spend?by=customer", "spend")}
    assert names == {*(f"'{name}" for name in guarded), *plain}
    reply = server.http.get("/spend?by=customer&csv=spend")
    assert reply.content.startswith(b"\xef\xbb\xbf") and reply.headers["content-type"].startswith("text/csv")
    assert reply.headers["content-disposition"] == 'attachment; filename="tuppence-spend.csv"'


def test_a_column_named_by_a_user_is_no_formula_either(server):
    record(call(at=time.time(), labels={"=evil()": "a"}))
    assert "'=evil()" in sheet(server, "/spend?by=%3Devil()", "spend")[0]


def test_a_cost_is_exact_and_has_its_basis_and_an_unknown_one_is_empty(server):
    record(spent("exact", 1_234_567_890_123), spent("free", 0), spent("guessed", 7, estimated=1))
    record(spent("unknown", None), spent("part", None), spent("part", 5))
    rows = sheet(server, "/spend?by=customer", "spend")
    assert {row["Customer"]: (row["Cost (USD)"], row["Cost basis"]) for row in rows} == {
        "exact": ("1234.567890123", "exact"),
        "free": ("0", "exact"),
        "guessed": ("0.000000007", "estimated"),
        "part": ("0.000000005", "partial"),
        "unknown": ("", "unknown"),
    }
    assert {row["Share"] for row in rows} == {""}


def test_a_download_has_the_rows_that_the_page_leaves_off_and_keeps_its_filter(server, monkeypatch):
    record(*(call(cost=n, step=f"s{n}", at=time.time()) for n in range(1, 21)))
    assert "6 of 20" in words(server, "/") and len(sheet(server, "/", "steps")) == 20
    monkeypatch.setattr(lists, "ROWS", 1)
    for id, text in (("a", "pears"), ("b", "plums"), ("c", "pears")):
        flow({"id": "echo", "value": "1"}).run_sync(text, run_id=id)
    rows = sheet(server, "/runs?q=pears", "runs")
    assert [(row["Id"], row["Input"]) for row in rows] == [("c", "pears"), ("a", "pears")]
    assert (
        time.strptime(rows[0]["Started (UTC)"], "%Y-%m-%d %H:%M:%S") and float(rows[0]["Time (seconds)"]) >= 0
    )
    monkeypatch.setattr(downloads, "MAX_ROWS", 2)
    assert len(sheet(server, "/runs", "runs")) == 2


def test_the_parts_of_a_step_are_downloaded_from_every_page_of_them(server):
    flow({"id": "each", "for_each": "input", "value": "1"}).run_sync(list(range(70)), run_id="r")
    rows = sheet(server, "/runs/r?step=each&part=50", "part")
    assert [(row["Part"], row["Status"]) for row in rows] == [(f"each[{n}]", "completed") for n in range(70)]


@pytest.mark.parametrize("name", ["nothing", '".*', "%0d%0a"])
def test_a_table_that_is_not_there_is_said(server, name):
    assert "has no table" in words(server, f"/spend?csv={name}", 404)


def test_a_file_that_may_be_cut_short_says_so_in_its_name(server, monkeypatch):
    record(spent("a"), spent("b"), spent("c"))
    monkeypatch.setattr(downloads, "MAX_ROWS", 2)
    header = server.http.get("/spend?by=customer&csv=spend").headers["content-disposition"]
    assert header == 'attachment; filename="tuppence-spend-first-2.csv"'


def test_a_table_with_too_many_columns_is_refused(server, monkeypatch):
    record(spent("a"))
    monkeypatch.setattr(downloads, "MAX_COLUMNS", 2)
    assert "over 2 columns" in words(server, "/spend?csv=spend", 400)


def test_the_steps_that_a_run_or_a_trace_leaves_off_are_counted_and_downloaded(server, monkeypatch):
    with ScriptedModel("hi"):
        two_models().run_sync("x", run_id="r")
    with Tracer("bot") as tracer, tracer.trace("top") as top:
        for step in ("sort", "reply"):
            with tracer.trace(step) as span:
                span.record_cost(cost_usd=1)
    monkeypatch.setattr(waterfall, "ROWS", 1)
    for page in ("/runs/r", f"/traces/{top.trace_id}"):
        assert "Cost by step 1 of 2" in words(server, page)
        assert {row["Step"] for row in sheet(server, page, "costs")} == {"sort", "reply"}
