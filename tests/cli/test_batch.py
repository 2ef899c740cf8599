import asyncio
import json
import os
import re
import shlex
import signal
from collections import Counter

import pytest

from tests.support.batches import results, write_rows
from tests.support.commands import spawn, tuppence, tuppence_json, until
from tests.support.flows import query, stored, write
from tests.support.provider import Answer, Provider
from tuppence.batch.batch import Tally
from tuppence.cli.batch.watch import standing

ASK = {"id": "ask", "input": "{{.input.text}}"}
BATCH = ("batch", "workflow.yaml", "rows.csv", "--out", "out.csv")


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Provider(lambda asked: asked.prompt) as provider:
        model = provider.model(price={"input": 100, "output": 100}, max_tokens=10)
        write(tmp_path, ASK, models={"default": model})
        yield provider


def numbered(folder, count):
    write_rows(folder, texts := [f"row {number}" for number in range(count)])
    return texts


def stall_after(provider, count):
    provider.script = lambda asked: Answer(asked.prompt, delay=600 if asked.number > count else 0)


def billed(provider):
    return (provider.billed.input_tokens + provider.billed.output_tokens) * 100 / 1e6


def test_a_killed_batch_repeats_only_the_calls_in_flight(tmp_path, provider):
    texts, command = numbered(tmp_path, 100), (*BATCH, "--budget", 1, "--concurrency", 5)
    stall_after(provider, 60)
    with spawn(*command) as process:
        until(lambda: len(provider.requests) == 65)
        process.kill()
    provider.script = lambda asked: asked.prompt
    summary = tuppence_json(*command)
    assert results(tmp_path, "output") == texts
    repeated = Counter(asked.prompt for asked in provider.requests) - Counter(texts)
    assert repeated == Counter(asked.prompt for asked in provider.requests[60:65])
    assert (summary["already_done"], summary["cost_basis"]) == (60, "estimated")
    assert billed(provider) <= summary["cost_usd"] <= 1
    assert sum(map(float, results(tmp_path, "cost_usd"))) == pytest.approx(summary["cost_usd"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_writes_what_there_is(tmp_path, provider, number):
    numbered(tmp_path, 10)
    stall_after(provider, 4)
    with spawn(*BATCH, "--concurrency", 2, "--quiet") as process:
        until(lambda: len(provider.requests) == 6)
        process.send_signal(number)
        _, said = process.communicate()
    assert (process.returncode, said) == (130, "Stopped. Run the same command again to go on.\n")
    assert Counter(results(tmp_path, "status")) == {"completed": 4, "cancelled": 2, "pending": 4}
    assert query("SELECT count(*) FROM holds") == [(0,)]


def test_a_second_process_waits_and_executes_no_row_again(tmp_path, provider):
    texts, waiting = numbered(tmp_path, 20), []

    async def script(asked):
        while not waiting:
            await asyncio.sleep(0.01)
        return asked.prompt

    provider.script = script
    with spawn(*BATCH) as first:
        until(lambda: provider.requests)
        with spawn(*BATCH) as second:
            waiting.append(second.stderr.readline())
            assert (first.wait(), second.wait()) == (0, 0)
    assert re.match(f"note: process {first.pid} on .* is running this batch", waiting[0])
    assert (len(provider.requests), results(tmp_path, "output")) == (20, texts)


def test_a_budget_stop_writes_every_row_and_says_what_to_do(tmp_path, provider):
    numbered(tmp_path, 200)
    done = tuppence(*BATCH, "--budget", 0.05, code=4)
    assert "larger --budget" in done.stderr and "the other rows need about $" in done.stderr
    assert 0 < billed(provider) <= 0.05
    statuses = results(tmp_path, "status")
    assert (len(statuses), statuses[0], statuses[-1]) == (200, "completed", "pending")


def test_a_fresh_batch_that_stops_says_how_to_go_on_without_paying_again(tmp_path, provider):
    texts = numbered(tmp_path, 30)
    done = tuppence(*BATCH, "--fresh", "--budget", 0.02, "--json", code=4)
    assert "Leave out --fresh next time" in done.stderr
    assert "budget of $0.02" in json.loads(done.stdout)["error"]
    summary = tuppence_json(*BATCH, "--budget", 1)
    assert (summary["workflow_id"], summary["error"], len(provider.requests)) == ("test", None, len(texts))


def test_no_credit_stops_early(tmp_path, provider):
    numbered(tmp_path, 2000)
    provider.script = Answer(status=429, body={"error": {"code": "insufficient_quota", "message": "Top up"}})
    assert re.search("Stopped early.*Top up", tuppence(*BATCH, code=1).stderr)
    assert len(provider.requests) < 40


def test_rows_that_wait_are_listed_with_the_command_that_approves(tmp_path, provider):
    numbered(tmp_path, 2)
    write(tmp_path, {"id": "ok", "approval": "Send?", "when": "input.text == 'row 1'"})
    command = re.search("line 3: ok waits for approval: tuppence (.*)", tuppence(*BATCH, code=3).stderr)
    assert results(tmp_path, "status") == ["completed", "waiting"]
    tuppence(*shlex.split(command[1]))
    tuppence(*BATCH)
    assert results(tmp_path, "approved") == ["", "true"]


@pytest.mark.parametrize(
    ("rows", "out", "message"),
    [
        ("text\na\n", "rows.csv", "is the file of rows"),
        ("text\na\n", "missing/out.csv", "cannot write missing/out.csv"),
        ("text\na\n", "out.pdf", "unknown kind of file"),
        ("texts\na\n", "out.csv", "did you mean 'texts'"),
        ("id,text\n" + "1,a\n" * 200 + "2,b,c\n", "out.csv", "rows.csv:202"),
    ],
    ids=range(5),
)
def test_a_fault_in_the_files_is_found_before_any_call(tmp_path, provider, rows, out, message):
    (tmp_path / "rows.csv").write_text(rows)
    assert message in tuppence(*BATCH[:-1], out, code=2).stderr
    assert (provider.requests, (tmp_path / "rows.csv").read_text()) == ([], rows)


def test_edited_code_is_a_changed_workflow_and_an_edited_comment_is_not(tmp_path, provider):
    numbered(tmp_path, 1)
    write(tmp_path, {"id": "own", "call": "steps:own"})
    for body, reused, output in [("'a'", 0, "a"), ("'a'  # why", 1, "a"), ("'other'", 0, "other")]:
        (tmp_path / "steps.py").write_text(f"def own(ctx):\n    print('noise')\n    return {body}\n")
        assert (tuppence_json(*BATCH)["already_done"], results(tmp_path, "output")) == (reused, [output])


def test_text_in_any_script_is_unchanged_under_a_locale_that_is_not_utf8(tmp_path, provider):
    text, model = "你好 🎉\r\nzwölf", json.dumps(provider.model())
    step = '{id: a, input: "译🙂{{.input.文本}}"}'
    flow = f"id: t\r\nmodels: {{default: {model}}}\r\nsteps:\r\n- {step}\r\n"
    (tmp_path / "workflow.yaml").write_bytes(flow.encode("utf-8-sig"))
    (tmp_path / "rows.csv").write_bytes(f'文本\r\n"{text}"\r\n'.encode("utf-8-sig"))
    tuppence(*BATCH, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert provider.requests[0].prompt == f"译🙂{text}"
    assert stored(query("SELECT id FROM runs")[0][0]).progress.created.input == {"文本": text}
    assert [(row["文本"], row["output"]) for row in results(tmp_path)] == [(text, f"译🙂{text}")]
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_batch_s_cost_is_marked_as_estimated_beside_what_is_unpriced():
    tally = Tally(2, executed=2, spent=250_000_000, bases={"estimated", "partial"})
    assert "~$0.25 + unpriced spent" in standing(tally, 30)


def test_the_time_left_counts_only_rows_that_were_executed():
    tally = Tally(1000, Counter(failed=2), reused=500, executed=100, spent=250_000_000, budget=10**9)
    assert standing(tally, 30) == "600/1,000 rows, 2 failed, $0.25 of $1.00 spent, 2m00s left"
