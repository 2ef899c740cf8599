"""How long each page of the dashboard takes, with a small and a large history.

python benchmarks/dashboard.py [--calls 100000 1000000]

One real run and one real trace are copied over the last 30 days, with four calls each. A fifth are traces,
and another fifth go through the gateway. They are spread over 1,000 customers, each with a budget.
"""

import argparse
import contextlib
import json
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

from fastapi.testclient import TestClient

from tuppence import Tracer, Workflow
from tuppence.evaluate import results
from tuppence.evaluate.intervals import mean_score
from tuppence.evaluate.results import EvalResult, ScoredRow, Scoring
from tuppence.providers.protocol import Reply
from tuppence.server.app import create_app
from tuppence.server.dashboard.cached_figures import SlowFigures
from tuppence.server.gateway.recording import RequestOrigin, span_of
from tuppence.server.service import Service
from tuppence.store import students
from tuppence.store.clients import keys
from tuppence.store.history import runs
from tuppence.store.spending import budgets, ledger, unsent
from tuppence.store.store import open_store
from tuppence.store.tracing import span_tree, spans, traces
from tuppence.testing import ScriptedModel
from tuppence.workflow.budgets import Budget

CHEAP, STRONG = "openai:gpt-6-luna", "anthropic:claude-sonnet-5"
STEPS = {"classify": CHEAP, "look-up": CHEAP, "reply": STRONG, "check": CHEAP}
WORKFLOWS = ("support", "triage", "research")
CUSTOMERS, EVAL_ROWS = 1000, 1000
PERIOD_S, AT_ONCE, ROUNDS = 29 * 86_400, 5000, 3


def originals(db):
    steps = [{"id": id, "model": model} for id, model in STEPS.items()]
    with ScriptedModel("An answer. " * 20):
        for name in WORKFLOWS:
            Workflow(name, budget=1, daily_budget=1000, steps=steps).run_sync("Hello", db=db, run_id=name)
    Workflow("refund", steps=[{"id": "ask", "approval": "Refund?"}]).run_sync(db=db)
    tracer = Tracer("bot", db=db)
    with tracer.trace("answer"):
        for step, model in STEPS.items():
            with tracer.trace(step) as span:
                span.record_cost(model=model, input_tokens=500, output_tokens=50)
    tracer.shutdown()


def varied(call, chance, at, labels):
    """About one request in ten has been made before."""
    asked = f"{chance.getrandbits(64) if chance.random() > 0.1 else 0:016x}"
    return call._replace(started_at=at, attributes=json.dumps(labels), request_hash=asked)


def copy(db, trace, numbers, total):
    """Runs are copied without their events, which only a run's own page reads."""
    chance, now, calls, arrived = random.Random(numbers[0]), time.time(), [], []
    cached = []
    rows = [runs.get(db, name) for name in WORKFLOWS]
    made = [
        ledger.CallRow(*call)
        for call in db.execute(f"SELECT {ledger.COLUMNS} FROM calls WHERE run_id = 'support'")
    ]
    for n in numbers:
        at, id = now - 60 - PERIOD_S * (1 - n / total), f"{n:032x}"
        labels = {"customer": f"customer-{chance.randrange(CUSTOMERS)}", "key": f"app-{n % 3}"}
        if n % 5 == 3:
            for k, call in enumerate(made):
                trace_id, span_id = f"{n:030x}{k:02x}"[::-1], f"{k + 1:016x}"
                call_id = spans.call_id(trace_id, span_id, at, metered=True)
                place = {"id": call_id, "run_id": trace_id, "path": span_id, "workflow": "gateway"}
                calls.append(call := varied(call, chance, at, labels)._replace(**place))
                origin = RequestOrigin("gateway", call.step, trace_id, None, labels, labels["key"])
                arrived.append(span_of(origin, call, at, Reply("An answer."))._replace(ended_at=at + 1))
            cached.append(unsent.UnsentCall(id, *call[1:8], "cache", call.cost))
            continue
        if n % 5 == 4:
            for span in trace.spans:
                report = span.call and span_tree.CallReport(span.call.model, span.call.cost, 500, 50)
                times = (at + when - trace.summary.started_at for when in (span.started_at, span.ended_at))
                arrived.append(
                    spans.SpanRecord(
                        id, span.id, span.parent, "bot", span.name, *times, {}, {}, report=report
                    )
                )
            continue
        status = "failed" if chance.random() < 0.02 else "completed"
        row = rows[n % 5]._replace(id=id, created_at=at, status=status, duration=chance.uniform(1, 9))
        db.execute(f"INSERT INTO runs VALUES ({', '.join('?' * len(row))})", row)
        for k, call in enumerate(made):
            place = {"id": f"{id}-{k}", "run_id": id, "workflow": row.workflow}
            calls.append(varied(call, chance, at, labels)._replace(**place))
    ledger.record(db, calls)
    unsent.record(db, cached)
    spans.add(db, arrived)


def the_rest(db):
    """Keys, a budget for each customer, two evals and a student."""
    for n in range(3):
        keys.create(db, keys.NamedKey(f"app-{n}", keys.KeyRole.READ, keys.hash_of(b"key-%d" % n)))
    budgets.register(db, [Budget(name="customers", limit=50, per="month", each="customer")], "gateway")
    for id in ("first", "second"):
        rows = [
            ScoredRow(line=n, run_id="", input={"text": f"Ticket {n}. " * 20}, score=random.random() > 0.1)
            for n in range(EVAL_ROWS)
        ]
        about = {"workflow_id": "support", "finished_at": time.time(), "scoring": Scoring()}
        results.save(
            db, EvalResult(eval_id=id, score=mean_score([r.score for r in rows]), rows=rows, **about)
        )
    students.save(db, students.StudentRow("student", "gateway", "classify", STRONG, 0, time.time()))


def fill(store, calls):
    originals(store.location)
    trace = store.read_sync(lambda tx: traces.get(tx, traces.recent(tx)[0].id))
    total = calls // len(STEPS)
    for first in range(0, total, AT_ONCE):
        numbers = range(first, min(total, first + AT_ONCE))
        store.write_sync(lambda tx, numbers=numbers: copy(tx, trace, numbers, total))
    store.write_sync(the_rest)


def prepare(stack, db, calls):
    is_new, store = not db.exists(), stack.enter_context(open_store(db))
    if is_new:
        fill(store, calls)
    trace = store.read_sync(lambda tx: traces.recent(tx, app="bot")[0])
    assert store.read_sync(lambda tx: tx.execute("SELECT count(*) FROM calls").fetchone()[0]) >= calls
    pages = {
        "overview": "/",
        "overview, a year": "/?days=365&by=workflow",
        "advice": "/savings",
        "spend by step": "/spend?by=step",
        "spend by customer": "/spend?by=customer",
        "one customer": "/spend?by=step&where=customer&is=customer-7",
        "budgets": "/budgets",
        "keys": "/keys",
        "gateway calls": "/gateway",
        "gateway, no match": "/gateway?q=nowhere",
        "student": "/students/student",
        "two evals": "/evals/second",
        "flows": "/flows",
        "flow": "/flow?name=support",
        "flow, model swapped": f"/flow?name=support&step=reply&model={CHEAP}",
        "traced app": "/flow?name=bot",
        "runs": "/runs",
        "runs, 20 days back": f"/runs?before={time.time() - 20 * 86_400}",
        "runs, failed": "/runs?status=failed",
        "runs, rare status": "/runs?status=waiting&workflow=support",
        "runs, no match": "/runs?q=nowhere",
        "run": "/runs/support?step=reply",
        "trace": f"/traces/{trace.id}",
        "approvals": "/approvals",
    }
    client = TestClient(create_app(Service(store)), "http://127.0.0.1")
    return client, pages


def timed(client, address):
    """CPU milliseconds for the page, and apart from those, for what it left to a thread."""
    started, apart = time.process_time(), []

    def counted(self, *args, work=SlowFigures._work):
        work(self, *args)
        apart.append(time.thread_time())

    before = set(threading.enumerate())
    with mock.patch.object(SlowFigures, "_work", counted):
        client.get(address).raise_for_status()
        for thread in set(threading.enumerate()) - before:
            if "counted" in thread.name:
                thread.join()
    return 1000 * (time.process_time() - started - sum(apart)), 1000 * sum(apart)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the databases for the next time")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        servers = [prepare(stack, (given.keep or Path(folder)) / f"{n}.db", n) for n in given.calls]
        print(f"CPU milliseconds, the median of {ROUNDS}. `first` and `thread` are of a first load.")
        print(f"{'page':22}{''.join(f'{n:>11,}' for n in given.calls)}{'first':>8}{'thread':>8}")
        for name in servers[0][1]:
            rounds = [[timed(client, pages[name]) for client, pages in servers] for _ in range(ROUNDS)]
            medians = (statistics.median(own for own, _ in size) for size in zip(*rounds, strict=True))
            first, thread = rounds[0][-1]
            print(f"{name:22}{''.join(f'{ms:11.0f}' for ms in medians)}{first:8.0f}{thread:8.0f}", flush=True)


if __name__ == "__main__":
    main()
