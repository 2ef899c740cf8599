import csv
import json
import random
import tracemalloc

import pytest
from openpyxl import load_workbook

import tuppence
from tests.support.flows import flow, query, stored, write
from tests.support.gateway import HI, PRICE, gateway
from tests.support.provider import Answer, Provider
from tests.support.studies import command, number, report, workflow
from tuppence import UsageError, Workflow
from tuppence.batch import tables
from tuppence.store.quality import export_records

SAY = {"id": "say", "value": "{{.input}}"}
ECHO = flow(SAY)
INPUTS = [
    *("plain", "=1+1", "'=1+1", "- a\r\n- b", ' "quoted", é😀\t', "007", '{"a": 1}', "", "text", "Total"),
    *({"text": "x", "score": 3, "output": [1, None], "input": True}, {}, [1, "2"], -1.5, 10**20, True, None),
]
formats = pytest.mark.parametrize("format", ["csv", "tsv", "jsonl", "xlsx"])
both = pytest.mark.databases("sqlite", "postgres")


def exported(*flags):
    return [json.loads(line) for line in command("export", *flags).stdout.splitlines()]


def to_file(file, *flags):
    command("export", "--out", file, *flags)
    return file


def evaluated(file, data, *flags):
    return json.loads(
        command("eval", file, "--data", data, "--expected", "expected", *flags, "--json").stdout
    )


def inputs_of_batch():
    return [
        stored(id).progress.created.input for (id,) in query("SELECT id FROM runs WHERE pool IS NOT NULL")
    ]


def test_the_newest_correction_is_expected_and_else_an_output_that_was_called_right():
    said = {
        "corrected": [{"output": "old"}, {"output": "new", "score": 0, "comment": "No"}, {"score": 1}],
        "right": [{"score": 0}, {"score": 1}, {"comment": "Fine"}],
        "doubted": [{"score": 1}, {"score": 0.9}],
        "unseen": [],
    }
    for id, pieces in said.items():
        ECHO.run_sync(id, run_id=id)
        for piece in pieces:
            tuppence.feedback(id, **piece)
    rows = exported()
    assert [(row["run_id"], row["expected"], row["score"], row["comment"]) for row in rows] == [
        ("unseen", None, None, None),
        ("doubted", None, 0.9, None),
        ("right", "right", 1, "Fine"),
        ("corrected", "new", 1, "No"),
    ]
    assert [piece["output"] for piece in rows[-1]["feedback"]] == ["old", "new", None]
    assert rows[-1]["feedback_at"] == rows[-1]["feedback"][-1]["at"]


@both
def test_filters_choose_rows_across_pages(monkeypatch, tmp_path):
    monkeypatch.setattr(export_records, "_AT_ONCE", 2)
    for id in "abcde":
        ECHO.run_sync(id, run_id=id, attributes={"vowel": id in "ae"})
    flow({"id": "gate", "approval": "?"}, id="other").run_sync("f", run_id="f")
    with Provider() as provider, gateway(provider, tmp_path, capture=True) as served:
        for text in "ghi":
            served.chat(messages=[{"role": "user", "content": text}], attributes=f"step={text},who={text}")
    tuppence.feedback("b", score=0)
    tuppence.feedback(exported("--step", "h")[0]["call_id"], score=0)
    for flags, inputs in {
        "": "ihgfedcba",
        "--workflow test": "edcba",
        "--workflow gateway --status completed": "ihg",
        "--with-feedback": "hb",
        "--status waiting": "f",
        "--attribute vowel=true": "ea",
        "--attribute who=g": "g",
        "--run c": "c",
        "--limit 4": "ihgf",
        "--since 1h --until 0s": "ihgfedcba",
        "--until 1h": "",
        "--since 0s": "",
    }.items():
        assert "".join(row["input"] for row in exported(*flags.split())) == inputs, flags
    assert "add --workflow" in command("export").stderr
    with pytest.raises(UsageError, match="there is no workflow 'tset'"):
        exported("--workflow", "tset")


@formats
def test_a_batch_runs_on_the_very_inputs_that_were_exported(format, tmp_path):
    for input in INPUTS:
        tuppence.feedback(ECHO.run_sync(input).run_id, comment="secret", score=1)
    data, out = to_file(tmp_path / f"rows.{format}"), tmp_path / "out.jsonl"
    assert "rows" in command("batch", write(tmp_path, SAY), data, "--dry-run").output
    command("batch", write(tmp_path, SAY), data, "--out", out)
    assert sorted(map(json.dumps, inputs_of_batch())) == sorted(map(json.dumps, INPUTS))
    assert {json.loads(line)["comment"] for line in out.read_text().splitlines()} == {"secret"}


@formats
@pytest.mark.parametrize("as_object", [False, True])
def test_eval_scores_the_same_prompts_against_the_corrections(format, as_object, tmp_path):
    with Provider(lambda asked: f"- team {number(asked)}") as provider:
        step = {"id": "sort", "model": "strong", **({"input": "{{.input.text}}"} if as_object else {})}
        loaded = Workflow.load(file := workflow(tmp_path, provider, step))
        ids = [
            loaded.run_sync({"text": f"={n}"} if as_object else f"={n}").run_id for n in (0, 1, 2, 3, 4, 0)
        ]
        tuppence.feedback(ids[1], output="- team 1")
        tuppence.feedback(ids[2], score=0, output="- team 9")
        for id in (ids[0], ids[3], ids[5]):
            tuppence.feedback(id, score=1)
        found = evaluated(file, to_file(tmp_path / f"rows.{format}"), "--fresh")
    assert (found["score"]["value"], found["row_count"]) == (0.75, 4)
    assert sorted(asked.prompt for asked in provider.requests[6:]) == ["=0", "=1", "=2", "=3"]
    assert len(exported()) == 6  # an eval's own runs are no traffic
    tuppence.feedback(found["rows"][0]["run_id"], score=0)
    assert len(exported()) == 7


def test_a_correction_of_one_field_is_scored_on_that_field(tmp_path):
    file = write(tmp_path, {"id": "sort", "value": {"team": "{{.input}}", "why": "Because"}})
    for input, team in ("a", "a"), ("b", "c"):
        tuppence.feedback(Workflow.load(file).run_sync(input).run_id, output={"team": team})
    tuppence.feedback(Workflow.load(file).run_sync("d").run_id, score=1)
    tuppence.feedback(Workflow.load(file).run_sync("e").run_id, output={"why": "No reason"})
    data = to_file(tmp_path / "rows.csv")
    for flags, right, rows in (
        ("", 2, 4),
        ("--field team", 2, 3),
        ("--field sort.team", 2, 3),
        ("--field why", 1, 2),
    ):
        found = evaluated(file, data, *flags.split())
        assert (found["score"]["value"], found["row_count"]) == (pytest.approx(right / rows), rows)


@pytest.mark.parametrize("flags", [[], ["--field", "n"]])
def test_optimize_takes_an_export(flags, tmp_path):
    with Provider(lambda asked: str(number(asked))) as provider:
        output = {"n": "{{.copy}}", "note": "unchecked"}
        loaded = Workflow.load(
            file := workflow(tmp_path, provider, {"id": "copy", "model": "strong"}, output=output)
        )
        for n in range(24):
            tuppence.feedback(loaded.run_sync(f"n {n}").run_id, output={"n": n})
        found = report(file, "--data", to_file(tmp_path / "rows.csv"), "--expected", "expected", *flags)
    assert found["score"]["value"] == 1
    assert found["steps"][0]["chosen"] == "cheap"
    assert {asked.prompt for asked in provider.requests} == {f"n {n}" for n in range(24)}


def test_a_turn_is_replayed_with_its_history_and_variables(tmp_path):
    step = {"id": "chat", "model": "strong", "memory": True, "instructions": "Speak {{.tone}}."}
    with Provider("ok") as provider:
        file = workflow(tmp_path, provider, step, variables={"tone": "plainly"})
        for _ in range(2):
            command("run", file, "yes", "--conversation", "c", "--var", "tone=softly")
        for row in exported():
            tuppence.feedback(row["run_id"], score=1)
        data = to_file(tmp_path / "rows.csv")
        assert evaluated(file, data, "--fresh")["row_count"] == 2
        command("batch", file, data, "--out", tmp_path / "out.csv")
        evaluated(file, data, "--var", "tone=loudly")
    sent = [json.dumps(asked.messages) for asked in provider.requests]
    assert sent[0] != sent[1] and "softly" in sent[0]
    assert sorted(sent[:2]) == sorted(sent[2:4]) == sorted(sent[4:6])
    assert ["loudly" in messages for messages in sent[6:]] == [True, True]


def test_a_batch_on_a_later_export_pays_only_for_the_new_rows(tmp_path):
    with Provider("ok") as provider:
        file = workflow(tmp_path, provider, {"id": "ask", "model": "strong"}, id="asking")
        for texts in ("ab", "c"):
            for text in texts:
                ECHO.run_sync(text, run_id=text)
            tuppence.feedback("a", comment=texts)
            data = to_file(tmp_path / "rows.csv", "--workflow", "test")
            command("batch", file, data, "--out", tmp_path / "out.csv")
    assert sorted(asked.prompt for asked in provider.requests) == ["a", "b", "c"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    tuppence.feedback(ECHO.run_sync("=1+1").run_id, output="@SUM(A1)", comment="+cmd|x")
    with to_file(tmp_path / "rows.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["input"], row["expected"], row["comment"]) == ("'=1+1", "'@SUM(A1)", "'+cmd|x")
    cells = {head.value: cell for head, cell in load_workbook(to_file(tmp_path / "rows.xlsx")).active.columns}
    assert (cells["input"].value, cells["input"].data_type) == ("=1+1", "s")


@both
def test_captured_calls_are_rows_in_every_protocol(tmp_path):
    turns = [
        *HI,
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": [{"type": "text", "text": "Sort"}]},
    ]
    tools = [{"type": "function", "function": {"name": "find"}}]
    looped = [*HI, {"role": "tool", "tool_call_id": "1", "content": "found"}]

    def answer(asked):
        return Answer(tool_calls=[("find", {"id": 7})]) if "tools" in asked.body else "billing"

    with Provider(answer) as provider, gateway(provider, tmp_path, capture=True, cache="1d") as served:
        for _ in range(2):
            served.chat(messages=[{"role": "system", "content": "Be brief"}, *turns], stream=True)
        served.post(
            "/v1/messages",
            {"model": "claude-haiku-4-5", "max_tokens": 9, "system": "Be brief", "messages": turns},
        )
        served.post(
            "/v1/responses",
            {"model": "gpt-4o", "instructions": "Be brief", "input": [{"role": "user", "content": "Sort"}]},
        )
        served.chat(messages=looped, tools=tools)
    with_tools, *plain = exported()
    assert [(row["input"], row["instructions"], row["output"]) for row in plain] == [
        ("Sort", "Be brief", "billing")
    ] * 4
    assert [row["history"] for row in plain] == [None, *[[["hi", "Hello"]]] * 3]
    assert [row["cost_usd"] > 0 for row in plain] == [True, True, False, True]  # the cache answered one
    assert (with_tools["input"], with_tools["request"]["tools"]) == (looped, tools)
    assert with_tools["output"] == {"tool_calls": [{"name": "find", "arguments": {"id": 7}}]}
    tuppence.feedback(plain[0]["call_id"], output="Sort")
    assert evaluated(write(tmp_path, SAY), to_file(tmp_path / "calls.csv"))["score"]["value"] == 1


def test_embeddings_and_answers_that_a_router_passed_over_are_left_out(tmp_path):
    vectors = Answer(body={"data": [], "usage": {"prompt_tokens": 1, "total_tokens": 1}})
    with Provider(lambda asked: vectors if "embeddings" in asked.path else asked.model) as provider:
        models = {name: provider.model(f"compatible:{name}", price=PRICE) for name in ("small", "large")}
        routers = {"ladder": {"cascade": ["small", "large"], "accept": "output == 'large'"}}
        with gateway(provider, tmp_path, capture=True, models=models, routers=routers) as served:
            call = served.chat("ladder").headers["x-tuppence-call"]
            assert served.post("/v1/embeddings", {"model": "house", "input": "hi"}).status_code == 200
    assert query("SELECT count(content) FROM spans") == [(3,)]
    assert [(row["call_id"], row["output"]) for row in exported()] == [(call, "large")]


def test_an_export_that_was_edited_in_a_spreadsheet_still_hides_its_answers(tmp_path):
    lines = [
        "Checked by Ann",
        "",
        "Input;Output;Expected;Tuppence Input",
        "a;x;a;text",
        "added;;other;",
        ";Total;2;",
    ]
    (data := tmp_path / "rows.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert [(row["output"], row["score"]) for row in evaluated(write(tmp_path, SAY), data)["rows"]] == [
        ("a", 1),
        ("added", 0),
    ]


def test_an_uncaptured_call_gives_its_feedback_and_is_not_run(tmp_path):
    with Provider() as provider, gateway(provider, tmp_path) as served:
        tuppence.feedback(served.chat().headers["x-tuppence-call"], output="better")
        served.chat()
    assert [(row["input"], row["expected"]) for row in exported()] == [(None, "better")]
    assert "`capture` was off: 1" in command("export").stderr
    with pytest.raises(UsageError, match="the calls were not captured"):
        evaluated(file := write(tmp_path, SAY), to_file(tmp_path / "rows.csv"))
    tuppence.feedback(ECHO.run_sync("a").run_id, score=1)
    found = evaluated(file, to_file(tmp_path / "rows.csv"))
    assert (found["row_count"], "not captured" in found["notes"][0]) == (1, True)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("{,json,", "rows.csv:2: 'input' is not valid JSON"),
        ("a,yaml,", "'tuppence_input' is text, json or missing"),
        ("a,text,[1]", "'history' must be a JSON list"),
        ("a,text,", "there is no column 'text'\n.*this export are plain text"),
    ],
)
def test_a_damaged_export_is_refused_before_anything_runs(cells, cause, tmp_path):
    (data := tmp_path / "rows.csv").write_text(f"input,tuppence_input,history\n{cells}\n")
    with pytest.raises(UsageError, match=cause):
        command(
            "batch",
            write(tmp_path, {"id": "a", "value": "{{.input.text}}"}),
            data,
            "--out",
            tmp_path / "o.csv",
        )
    assert query("SELECT id FROM runs") == []


def test_a_file_that_cannot_be_finished_leaves_the_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SHEET_ROWS", 2)
    ECHO.run_sync("a")
    before = to_file(file := tmp_path / "rows.xlsx").read_bytes()
    ECHO.run_sync("b")
    with pytest.raises(UsageError, match="a sheet holds 1 rows"):
        to_file(file)
    assert file.read_bytes() == before


@pytest.mark.parametrize("format", ["csv", "jsonl", "xlsx"])
def test_memory_does_not_grow_with_the_rows(format, tmp_path):
    chance = random.Random(0)
    for _ in range(80):
        ECHO.run_sync(chance.randbytes(15_000).hex())

    def peak(rows):
        tracemalloc.start()
        try:
            to_file(tmp_path / f"rows.{format}", "--limit", rows)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    to_file(tmp_path / f"rows.{format}", "--limit", 1)
    assert peak(80) < peak(10) + 1_000_000  # the 70 more rows hold 4 MB
