"""A server whose store has something for every page of the dashboard.

    with showcase(tmp_path) as (server, pages):    # `pages` has each one's address, by a name

The history is invented. `awkward` adds long names with markup, models with no price, and a pruned run.
"""

import contextlib
import os
import random
import time
from unittest import mock

from tests.support import evals, studies
from tests.support.commands import until
from tests.support.flows import flow, query
from tests.support.gateway import HI, configuration, variables
from tests.support.ledger import call, record
from tests.support.provider import Provider
from tests.support.server import serving
from tuppence import Tracer
from tuppence.gate.student.stored import with_tally
from tuppence.gate.student.tally import Band, LabelTally, StudentTally
from tuppence.providers import prices
from tuppence.providers.protocol import ModelError, Usage
from tuppence.store import pruning, students
from tuppence.store.clients import keys
from tuppence.store.history import runs
from tuppence.store.spending import unsent
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel
from tuppence.workflow.definition import ModelSpec

KEY = "a-key-for-the-showcase"
LONG = "<b>quarterly-reconciliation-of-supplier-invoices</b>" + "_and_their_attachments" * 4
SONNET, LUNA = "anthropic:claude-sonnet-5", "openai:gpt-6-luna"
CUSTOMERS = ("acme", "globex", "initech", "umbrella", "hooli", "stark", "wayne")
STEPS = [  # each with its model, its tokens in and out, and its calls on a weekday
    ("support", "reply", SONNET, 24_000, 1500, 30),
    ("support", "classify", SONNET, 9000, 20, 12),
    ("invoices", "extract", SONNET, 28_000, 3000, 10),
    ("invoices", "check", LUNA, 25_000, 4000, 14),
    ("gateway", "summarise", LUNA, 29_000, 6000, 24),
]
BUDGETS = [
    {"name": "company", "limit": 400, "per": "month"},
    {"name": "customers", "limit": 0.9, "per": "month", "each": "customer"},
]
DAY_S = 86_400


@contextlib.contextmanager
def showcase(folder, awkward=False, days=60):
    steps = [
        {"id": "classify", "model": LUNA},
        {"id": "reply", "model": SONNET, "depends_on": "classify", "max_tokens": 500},
        {
            "id": "review",
            "approval": "Send this? {{.reply}}",
            "depends_on": "reply",
            "when": "'refund' in input",
        },
    ]
    support = flow(*steps, id="support", budget=0.5, daily_budget=4)
    add_history(days, awkward)
    _runs(support, awkward)
    pages = {"trace": f"/traces/{_trace(awkward)}", **_studies(folder)}
    with open_store() as store:
        store.write_sync(lambda db: add_keys_and_students(db, awkward))
    with (
        Provider("A summary.") as provider,
        mock.patch.dict(os.environ, variables(provider)),
        serving(support, config=configuration(provider, folder, budgets=BUDGETS), api_key=KEY) as server,
    ):
        _gateway_calls(server, awkward)
        plain = (
            "flows",
            "budgets",
            "savings",
            "students",
            "evals",
            "optimize",
            "runs",
            "gateway",
            "approvals",
        )
        pages = {"overview": "/", **{name: f"/{name}" for name in (*plain, "keys", "docs", "start")}, **pages}
        pages |= {"spend": "/spend", "steps": "/spend?by=step", "customer": "/spend?where=customer&is=acme"}
        pages |= {"flow": "/flow?name=support", "app": "/flow?name=bot", "student": "/students/s1"}
        pages |= {"run": "/runs/done?step=reply", "blocked": "/runs/blocked", "waiting": "/runs/waiting"}
        yield server, pages | {"failed": "/runs/failed"}


def add_history(days, awkward=False):
    chance, now, calls, saved = random.Random(1), time.time(), [], []
    for workflow, step, model, read, written, daily in STEPS:
        usage = Usage(read, written)
        cost = prices.charge(ModelSpec(model=model), usage).cost
        for day in range(days):
            weekend = time.gmtime(now - day * DAY_S).tm_wday > 4
            for _ in range(
                round(daily * chance.uniform(0.8, 1.2) * (1 - day / 150) * (0.4 if weekend else 1))
            ):
                at = now - day * DAY_S - chance.random() * (now % DAY_S)
                labels = {"customer": CUSTOMERS[int(len(CUSTOMERS) * chance.random() ** 2)], "team": workflow}
                labels |= {"key": "web-app"} if workflow == "gateway" else {}
                more = {"request_hash": f"{step}{chance.randrange(12 * daily * 4)}", "prefix_hash": step}
                made = call(model, cost, workflow=workflow, step=step, at=at, labels=labels, **more)
                if step == "classify" and chance.random() > 0.25 + day / 25:
                    saved.append(unsent.UnsentCall(*made[:8], "student", cost, 1))
                else:
                    calls.append(
                        made._replace(input_tokens=read, output_tokens=written, prefix_tokens=read // 2)
                    )
    if awkward:
        where = {"workflow": LONG, "step": LONG, "at": now, "labels": {"customer": LONG, LONG: "=1+1"}}
        calls += [
            call(f"acme:{LONG}", None, input_tokens=900, **where),
            call(LUNA, 10**8, estimated=1, **where),
        ]
    record(*calls)
    with open_store() as store:
        store.write_sync(lambda db: unsent.record(db, saved))


def _runs(support, awkward):
    with ScriptedModel("We are sorry about the kettle. A new one is on its way."):
        support.run_sync("My kettle arrived with a cracked lid", run_id="done")
        support.run_sync("I would like a refund for order 7731", run_id="waiting")
        support.run_sync("Where is my parcel?", run_id="blocked", budget=0.000001)
        if awkward:
            support.run_sync(LONG, run_id="pruned")
            flow({"id": "odd_" * 15, "model": "openai:unheard-of"}, id="long_" * 12).run_sync(LONG)
    with ScriptedModel(ModelError(LONG if awkward else "the model is overloaded")):
        support.run_sync("Can I change my address?", run_id="failed")
    if awkward:
        with open_store() as store:
            pruning.prune(store, [store.read_sync(lambda db: runs.get(db, "pruned"))], 0, None)


def _trace(awkward):
    with Tracer("bot", capture=True) as tracer, tracer.trace("answer") as top:
        for step in ("search", LONG if awkward else "write"):
            with tracer.trace(step) as span:
                model = "acme:unpriced" if step == LONG else LUNA
                span.record_cost(
                    model=model, input_tokens=5000, output_tokens=300, prompt="Hi", answer="Hello"
                )
    return top.trace_id


def _studies(folder):
    with Provider(evals.sorting(wrong := {0, 4})) as provider:
        given = *evals.sorter(folder, provider, rows=18, id="tickets"), "--min", 0.8
        evals.evaluated(*given)
        wrong ^= {0, 1, 2, 3, 5, 6, 7, 8}
        second = evals.evaluated(*given, "--fresh", code=1)["eval_id"]
    with Provider(studies.answering(studies.weak_at_solving)) as provider:
        report = studies.report(studies.workflow(folder, provider, id="sums"), "--data", studies.data(folder))
    return {"eval": f"/evals/{second}", "report": f"/optimize/{report['report_id']}"}


def add_keys_and_students(db, awkward=False):
    now = time.time()
    for name, role in (("web-app", "call"), ("kim", "approve"), ("k" * 64 if awkward else "old-app", "call")):
        keys.create(
            db, keys.NamedKey(name, keys.KeyRole(role), keys.hash_of(f"tup_{name}".encode()), now - 9 * DAY_S)
        )
    keys.revoke(db, name)
    tally = StudentTally(
        calls=4000, answered=2700, audited=110, audits_agreed=107, agreement=0.95, earned=200.0, skilled=True
    )
    tally.saved, tally.studied, tally.bands[0] = 48 * 10**9, 1300, Band(60.0, 12.0, 11)
    counts = {"refund": 2, "delivery": 1, LONG if awkward else "login": 8}
    tally.labels[".intent"] = {f'"{n}"': LabelTally(430, 900, 300, (m, 0, 0, 0)) for n, m in counts.items()}
    row = students.StudentRow("s1", "support", "classify", SONNET, now - 20 * DAY_S, now)
    students.save(db, with_tally(row, tally))
    new = StudentTally(calls=12, agreement=0.95, studied=6)
    students.save(
        db, with_tally(row._replace(id="s2", workflow="invoices", step=LONG if awkward else "check"), new)
    )


def _gateway_calls(server, awkward):
    def ask(customer, model="house"):
        headers = {
            "Authorization": "Bearer tup_web-app",
            "x-tuppence-attributes": f"customer={customer},step=summarise",
        }
        body = {"model": model, "messages": HI, "max_tokens": 1000}
        return server.http.post("/v1/chat/completions", json=body, headers=headers).status_code

    asked = [ask(customer) for customer in (*CUSTOMERS, "acme", LONG if awkward else "wayne")]
    asked.append(ask("acme", LONG if awkward else "gpt-4"))
    refused = len(asked) - asked.count(200)
    until(lambda: query("SELECT sum(number) FROM refusals") == [(refused,)])
