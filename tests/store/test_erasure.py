"""A customer's marker is planted wherever the product can put it, and then looked for in the bytes."""

import json
import random
import subprocess
import zlib
from pathlib import Path

import pytest

from tests.support.documents import pdf
from tests.support.flows import flow, query, stored, write
from tests.support.gateway import gateway
from tests.support.jobs import MODELS, JobProvider
from tests.support.programs import need
from tests.support.provider import Provider
from tests.support.studies import command
from tuppence import File, Tracer, UsageError, Workflow
from tuppence.engine import webhooks
from tuppence.store import files, pruning, students
from tuppence.store.erasure import erasing, renaming
from tuppence.store.erasure.customer import Customer
from tuppence.store.quality import reports
from tuppence.store.spending import alerts
from tuppence.store.store import open_store

both = pytest.mark.databases("sqlite", "postgres")
GONE, KEPT = "zqgoneqz", "zqkeptqz"
PRICE = {"input": 1, "output": 10}

# A new table must be put in one of these. If it can hold a customer's data, `plant` must put some there.
ERASED = {
    *("runs", "events", "chunks", "chunk_uses", "turns", "definitions", "inbox", "feedback"),
    *("files", "file_pieces", "file_uses", "traces", "spans", "trace_apps", "cached_answers"),
    *("students", "student_examples", "student_classifiers", "evals", "eval_rows", "reports"),
    *("batch_rows", "notifications", "waits", "refusals"),
}
RENAMED = {"calls", "unsent_calls", "accounts"}
ONLY_WHILE_UNDER_WAY = {"holds", "jobs", "job_calls", "cache_claims"}  # an erasure is refused meanwhile
TOTALS = {"spend", "trace_days", "span_days", "pruned", "cache_size"}
HASHES_AND_PATHS = {"batches", "batch_files", "stored_ids"}
OF_THE_OPERATOR = {
    *("schema_version", "owners", "commits", "copies", "permits", "rates", "pauses"),
    *("budgets", "api_keys", "sessions"),
}


def tables():
    with open_store() as store:
        return store.read_sync(store.backend.tables)


def in_a_write(work):
    with open_store() as store:
        return store.write_sync(work)


def erase(value=GONE, *flags):
    return json.loads(command("erase", "--attribute", f"customer={value}", *flags, "--json").stdout)


def printed(*words):
    return json.loads(command(*words, "--json").stdout)


def everything(db):
    """The database's files or its dump, and what is compressed inside."""
    if "://" in db:
        schema = db.rpartition("=")[2]
        found = subprocess.check_output([need("initdb").resolve().with_name("pg_dump"), "-n", schema, db])
    else:
        found = b"".join(file.read_bytes() for file in Path(db).parent.glob(f"{Path(db).name}*"))
    for (data,) in query("SELECT data FROM chunks UNION ALL SELECT answer FROM cached_answers", db=db):
        found += zlib.decompress(data) if bytes(data[:1]) == b"x" else bytes(data)
    return found


def has(content, marker):
    return marker.encode() in content or marker.encode().hex().encode() in content


def test_every_table_has_been_considered():
    kinds = (ERASED, RENAMED, ONLY_WHILE_UNDER_WAY, TOTALS, HASHES_AND_PATHS, OF_THE_OPERATOR)
    assert sorted(table for kind in kinds for table in kind) == sorted(tables())


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOOK", "http://127.0.0.1:1/never-sent")
    monkeypatch.setattr(webhooks.WebhookWaiter, "due", lambda *_, **__: [])

    def answer(asked):
        judging = "<rubric>" in asked.prompt
        return json.dumps({"reason": asked.prompt, "verdict": "pass"}) if judging else f"Re: {asked.prompt}"

    with Provider(answer) as loopback:
        yield loopback


def plant(who, provider, folder):
    """Each customer has workflows of its own only where an erasure goes by the workflow."""
    own, theirs = f"w{who[2]}", {"customer": who, "email": f"{who}@example.com", "plan": "pro"}
    long = " ".join(f"{who} {random.Random(n).random()}" for n in range(400))
    models = {"default": provider.model("compatible:m", price=PRICE, max_tokens=50, cache="1h")}
    each = [{"name": "each", "limit": 5, "per": "month", "each": "customer"}, {"limit": 9, "per": "total"}]
    shop = flow({"id": "ask", "memory": True}, id="shop", models=models, budgets=each)

    shop.run_sync(f"{who} long ago", attributes=theirs, conversation=f"old-{who}", run_id=f"old-{who[2]}")
    with open_store() as store:
        old = store.read_sync(lambda db: pruning.prunable(db, 2**40, "shop", False))
        pruning.prune(store, [row for row in old if row.id.startswith("old")], 0, "shop")
    shop.run_sync(long, attributes=theirs, conversation=who, run_id=f"{who}-1")
    shop.run_sync("and a turn that names nobody", conversation=who)
    for _ in range(2):
        asked = shop.run_sync(f"{who} asks", attributes=theirs).run_id
    command("feedback", asked, "--output", f"{who} is right", "--comment", who)

    path = folder / "upload.pdf"
    path.write_bytes(pdf(who))
    in_a_write(lambda db: files.upload(db, File(path), "app"))
    waits = flow({"id": "ok", "approval": "{{.input.text}}?"}, id="waits", notify={"url_env": "HOOK"})
    waits.run_sync({"text": who, "scan": File(path)}, attributes=theirs, run_id=f"waits-{who[2]}")
    in_a_write(
        lambda db: db.execute("INSERT INTO inbox VALUES (?, 'x', ?)", (f"waits-{who[2]}", json.dumps(who)))
    )
    flow({"id": "a", "value": 1}, id="labelled", metadata={"customer": who}).run_sync(who)

    tracer = Tracer("app", capture=True)
    with tracer.trace("request", attributes=theirs) as span:
        span.record_cost(provider="openai", model="gpt-6-luna", input_tokens=120, output_tokens=9)
    tracer.shutdown()
    in_a_write(
        lambda db: db.execute(
            "INSERT INTO trace_apps SELECT id, 'other', started_at FROM traces ORDER BY 3 DESC LIMIT 1"
        )
    )
    tight = [{"name": "tight", "limit": 1e-9, "per": "day", "each": "customer", "where": {"plan": "free"}}]
    settings = {"capture": True, "cache": "1h", "budgets": tight, "notify": {"url_env": "HOOK"}}
    with gateway(provider, folder, **settings) as served:
        said = [{"role": "user", "content": f"{who} by the gateway"}]
        call = served.chat(attributes=f"customer={who}", messages=said).headers["x-tuppence-call"]
        assert served.post(f"/v1/calls/{call}/feedback", {"output": who}).status_code == 201
        assert served.chat(attributes=f"customer={who},plan=free").status_code in (402, 429)
        assert served.chat(attributes=f"customer:{who}").status_code == 400  # the error quotes it

    file = write(folder, {"id": "ask"}, id=own, models=models)
    for name in ("shop", "gateway"):
        flags = "--workflow", name, "--attribute", f"customer={who}"
        command("export", *flags, "--out", rows := f"{own}-{name}.jsonl")
        command("batch", file, rows, "--out", f"{own}-{name}.csv")
        command("eval", file, "--data", rows, "--judge", "default", "--rubric", "Is it polite?")

    def learn(db):
        students.save(db, students.StudentRow(own, own, "ask", "m", 0, 2**40))
        students.add_examples(db, own, [students.ExampleRow("h", 1, json.dumps(who), 0, b"", b"", b"")])
        students.save_classifier(db, own, students.ClassifierRow(0, "[]", who.encode()))
        reports.save(db, own, {"examples": [who]})

    Workflow.load(file).run_sync(f"{who} teaches", attributes=theirs)
    in_a_write(learn)


@both
def test_nothing_of_the_customer_is_left_and_nothing_of_another_is_lost(provider, tmp_path, db):
    def sizes():
        return {table: query(f"SELECT count(*) FROM {table}")[0][0] for table in ERASED | RENAMED}

    def rows_of_the_other():
        every = (row for table in tables() for row in query(f"SELECT * FROM {table}"))
        return {repr(row) for row in every if KEPT in repr(row)}

    def figures():
        accounts = sorted(query("SELECT spent, held FROM accounts WHERE name LIKE ?", "budget %"))
        return printed("costs"), printed("costs", "--by", "plan"), accounts

    plant(KEPT, provider, tmp_path)
    plant(GONE, provider, tmp_path)
    before, others, money = sizes(), rows_of_the_other(), figures()
    command("copy", backup := str(tmp_path / "backup.db"))
    with open_store():  # as a server keeps it open
        planned = erase(GONE, "--dry-run")
        assert has(everything(db), GONE) and sizes() == before
        done = erase()
        assert [(t, row) for t in tables() for row in query(f"SELECT * FROM {t}") if GONE in repr(row)] == []
        assert (has(everything(db), GONE), has(everything(db), KEPT)) == (False, True)
    assert done | {"alias": None, "dry_run": True} == planned
    assert {table for table, size in sizes().items() if size < before[table]} == ERASED | {"accounts"}
    assert (rows_of_the_other(), figures()) == (others, money)
    assert done["alias"] in command("costs", "--by", "customer").stdout
    assert query("SELECT sum(bytes) FROM cached_answers") == query("SELECT bytes FROM cache_size")
    assert stored(f"{KEPT}-1").result().status == "completed"

    assert has(everything(backup), GONE)
    command("copy", backup)
    assert not has(everything(backup), GONE)
    assert "Nothing is stored" in command("erase", "--attribute", f"customer={GONE}").stdout


def test_an_erasure_that_was_cut_short_is_finished_by_the_next(provider, tmp_path, db, monkeypatch):
    plant(GONE, provider, tmp_path)
    for module, name in ((erasing.turns, "delete"), (erasing, "_traces"), (renaming.Renaming, "calls")):
        with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
            patched.setattr(module, name, lambda *_: 1 / 0)
            erase()
    erase()
    assert not has(everything(db), GONE)


def test_the_optimisers_replays_go_with_the_runs_that_they_replay(provider, tmp_path, db):
    models = {
        name: provider.model(f"compatible:{name}", price={"input": n, "output": n}, max_tokens=50)
        for name, n in (("default", 10), ("cheap", 1))
    }
    file = write(tmp_path, {"id": "ask"}, models=models)
    for n, who in enumerate([GONE, *[KEPT] * 11]):
        Workflow.load(file).run_sync(f"{who} {n}", attributes={"customer": who})
    command("optimize", file, "--candidates", "cheap", "--quality", 0.5, "--budget", 1)
    assert query("SELECT 1 FROM runs WHERE pool IS NOT NULL AND input_preview LIKE ?", f"{GONE}%")
    assert erase()["reports"] == 1
    assert not has(everything(db), GONE)
    assert query("SELECT count(*) FROM runs WHERE workflow = 'test'") == [(11,)]


def test_a_batch_and_an_eval_lose_only_the_rows_that_name_the_customer(provider, tmp_path, db):
    file = write(tmp_path, {"id": "ask"}, models={"default": provider.model(price=PRICE, max_tokens=50)})
    rows = tmp_path / "rows.csv"
    rows.write_text(f"customer,text,label\n{GONE},a,{GONE}\n{KEPT},b,x\n")
    command("batch", file, rows, "--out", "out.csv")
    command("eval", file, "--data", rows, "--expected", "label")
    done = erase()
    assert (done["runs"], done["eval_rows"], has(everything(db), GONE)) == (2, 1, False)
    rows.write_text(f"customer,text,label\n{KEPT},b,x\n")
    asked = len(provider.requests)
    command("batch", file, rows, "--out", "out.csv")
    assert len(provider.requests) == asked
    [(earlier,)] = query("SELECT id FROM evals")
    again = printed("eval", file, "--data", rows, "--expected", "label", "--against", earlier)
    assert again["against"]["compared"] == 1


def test_a_later_run_with_the_id_of_a_pruned_one_is_another_customers(provider):
    shop = flow({"id": "ask"}, models={"default": provider.model(price=PRICE)})
    shop.run_sync("hi", run_id="r", attributes={"customer": 7})
    command("prune", "--older-than", "0s")
    shop.run_sync("hi", run_id="r", attributes={"customer": 77})
    assert (erase("7")["calls"], query("SELECT id FROM runs")) == (1, [("r",)])


def test_a_value_that_a_budget_counts_by_stays_and_is_named(provider):
    budgets = [{"limit": 1, "per": "day", "each": "team"}]
    shop = flow({"id": "ask"}, models={"default": provider.model(price=PRICE)}, budgets=budgets)
    shop.run_sync("hi", attributes={"customer": "red", "team": "red"})
    before = printed("budgets")
    assert "The values of team stay too" in command("erase", "--attribute", "customer=red").stdout
    assert printed("budgets") == before


def test_a_budgets_message_is_found_however_it_was_worded(provider, tmp_path, monkeypatch):
    def messages():
        return [body for (body,) in query("SELECT body FROM notifications")]

    tight = [{"limit": 1e-9, "per": "day", "each": "customer"}]
    with monkeypatch.context() as earlier_release:
        usual = alerts._watched
        earlier_release.setattr(alerts, "_watched", lambda *given: usual(*given)._replace(called="a cap"))
        with gateway(provider, tmp_path, budgets=tight, notify={"url_env": "HOOK"}) as served:
            for who in (GONE, KEPT):
                served.chat(attributes=f"customer={who}")
    assert [json.loads(body)["data"]["budget"] for body in messages()] == ["a cap"] * 2
    assert erase()["webhook_messages"] == 1
    assert [KEPT in body for body in messages()] == [True]


def test_work_that_is_under_way_is_refused(tmp_path):
    def now(*_):
        with open_store() as store, pytest.raises(UsageError) as refusal:
            erasing.erase(store, Customer("customer", GONE))
        return str(refusal.value)

    theirs = {"customer": GONE}
    said = flow({"id": "a", "call": lambda ctx: now()}).run_sync(attributes=theirs, run_id="r").output
    assert "run r is being executed. Nothing was erased" in str(said)
    with Provider(now) as provider, gateway(provider, tmp_path) as served:
        assert "has a call in flight" in served.chat(attributes=f"customer={GONE}").text
    with JobProvider("ok") as provider:
        model = provider.model(MODELS["openai"], tier="batch")
        write(tmp_path, {"id": "ask"}, models={"default": model})
        command("run", tmp_path / "workflow.yaml", "hi", "--attribute", f"customer={GONE}", code=3)
        assert "waits for a batch job" in now()


@pytest.mark.parametrize(
    ("given", "error"),
    [(["customer="], "no value"), (["acme"], "NAME=VALUE"), (["a=1", "a=2"], "once")],
)
def test_a_doubtful_attribute_erases_nothing(given, error):
    with pytest.raises(UsageError, match=error):
        command("erase", *(word for one in given for word in ("--attribute", one)))
