"""How long each page of the dashboard takes, with a small and a large history.

python benchmarks/dashboard.py [--calls 100000 1000000]

One real run and one real trace are copied over the last 30 days, with four calls each. A fifth are traces.
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from pathlib import Path

from fastapi.testclient import TestClient

from tuppence import Tracer, Workflow
from tuppence.server.app import create_app
from tuppence.server.service import Service
from tuppence.store.history import runs
from tuppence.store.spending import ledger
from tuppence.store.store import open_store
from tuppence.store.tracing import span_tree, spans, traces
from tuppence.testing import ScriptedModel

CHEAP, STRONG = "openai:gpt-6-luna", "anthropic:claude-sonnet-5"
STEPS = {"classify": CHEAP, "look-up": CHEAP, "reply": STRONG, "check": CHEAP}
WORKFLOWS = ("support", "triage", "research", "billing")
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


def copy(db, trace, numbers, total):
    """Runs are copied without their events, which only a run's own page reads."""
    chance, now, calls, arrived = random.Random(numbers[0]), time.time(), [], []
    rows = [runs.get(db, name) for name in WORKFLOWS]
    made = [
        ledger.CallRow(*call)
        for call in db.execute(f"SELECT {ledger.COLUMNS} FROM calls WHERE run_id = 'support'")
    ]
    for n in numbers:
        at, id = now - 60 - PERIOD_S * (1 - n / total), f"{n:032x}"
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
            calls.append(call._replace(id=f"{id}-{k}", run_id=id, workflow=row.workflow, started_at=at))
    ledger.record(db, calls)
    spans.add(db, arrived)


def prepare(stack, db, calls):
    originals(db)
    store = stack.enter_context(open_store(db))
    trace = store.read_sync(lambda tx: traces.get(tx, traces.recent(tx)[0].id))
    total = calls // len(STEPS)
    for first in range(0, total, AT_ONCE):
        numbers = range(first, min(total, first + AT_ONCE))
        store.write_sync(lambda tx, numbers=numbers: copy(tx, trace, numbers, total))
    assert store.read_sync(lambda tx: tx.execute("SELECT count(*) FROM calls").fetchone()[0]) >= calls
    pages = {
        "overview": "/",
        "overview, a year": "/?days=365&by=workflow",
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
        "trace": f"/traces/{trace.summary.id}",
        "approvals": "/approvals",
    }
    return TestClient(create_app(Service(store)), base_url="http://127.0.0.1"), pages


def timed(client, address):
    started = time.process_time()
    client.get(address).raise_for_status()
    return 1000 * (time.process_time() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs=2, default=[100_000, 1_000_000])
    sizes = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        servers = [prepare(stack, Path(folder) / f"{n}.db", calls) for n, calls in enumerate(sizes)]
        print(f"CPU milliseconds, the median of {ROUNDS}, the sizes in turn. `first` is the larger's first.")
        print(f"{'page':22}{sizes[0]:>11,}{sizes[1]:>11,}{'ratio':>8}{'first':>8}")
        for name in servers[0][1]:
            rounds = [[timed(client, pages[name]) for client, pages in servers] for _ in range(ROUNDS)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name:22}{small:11.1f}{large:11.1f}{large / small:8.2f}{rounds[0][1]:8.0f}", flush=True)


if __name__ == "__main__":
    main()
