"""Kills runs amid a provider's faults and a locked or full store, and audits them by the provider's own log.

python -m benchmarks.soak [--kills 1000] [--seed 0]
"""

import argparse
import asyncio
import contextlib
import logging
import multiprocessing
import random
import sqlite3
import sys
import tempfile
import time
import zlib
from collections import Counter

import psutil

from tests.support.flows import query, stored
from tests.support.provider import Answer, Provider
from tuppence import StoreError, UsageError, Workflow
from tuppence.store.database import sqlite, writer

PRICE = {"input": 3, "output": 7}
TOPICS = {"type": "object", "properties": {"topics": {"type": "array"}}, "required": ["topics"]}
FAULTS = {
    "429": {"status": 429, "headers": {"Retry-After": "0"}},
    "500": {"status": 500},
    "stall": {"stall_after": 1},
    "broken stream": {"break_after": 1},
}
STORE_FAILED = 7  # an exit code
SPARED = 4  # one run in this many meets only the store's faults, so it must pay for no call twice


def shout(word: str) -> str:
    """Say it louder."""
    return word.upper()


def workflow(model, timeout):
    """Every request that it makes is distinct, so the provider's log shows each repeat."""
    patient = {
        "timeout": timeout,
        "retry_policy": {"max_attempts": 50, "initial_delay": "10ms", "max_delay": "50ms"},
    }
    steps = [
        {"id": "plan", "input": "plan {{input}}", "output_schema": TOPICS},
        {"id": "study", "depends_on": "plan", "for_each": "plan.topics", "input": "study {{input}} {{item}}"},
        {"id": "dig", "depends_on": "plan", "input": "dig {{input}}", "tools": [shout]},
        {
            "id": "write",
            "depends_on": ["study", "dig"],
            "input": "write {{study}} {{dig}} {{previous}}",
            "repeat": {"max": 2},
        },
    ]
    return Workflow("soak", models={"default": model}, budget=100, steps=[step | patient for step in steps])


def answer(asked, **fault):
    said = zlib.crc32(repr(asked.messages).encode())
    if asked.prompt.startswith("plan"):
        return Answer(f'{{"topics": [1, 2, 3, {said}]}}', **fault)
    if asked.prompt.startswith("dig") and len(asked.messages) < 5:
        return Answer("let me see", tool_calls=[("shout", {"word": f"w{said}"})], **fault)
    return Answer(f"the answer is {said}", **fault)


def live(model, timeout, db, run_id, ready, stalls):
    """One life of a run. It gives up on a lock far sooner than a real process, so that short ones count."""
    sqlite.LOCK_WAIT_S, writer.RETRY_S = 0.02, 0.02
    flow = workflow(model, timeout)
    flow.check()

    def count(record):
        stalls.value += record.msg.startswith("Waiting")

    logging.getLogger("tuppence.store").addFilter(count)
    ready.set()
    try:
        try:
            flow.resume_sync(run_id, db=db)
        except UsageError:  # it was killed before it was stored, or this is its first life
            flow.run_sync(run_id, run_id=run_id, db=db)
    except StoreError:  # it had no reply at stake
        sys.exit(STORE_FAILED)


@contextlib.contextmanager
def locked(db, process):
    with contextlib.closing(sqlite3.connect(db, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def full(db, process):
    """The process may write to no file. This needs Linux."""

    def limit(size):
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    limit(0)
    yield
    limit(psutil.RLIM_INFINITY)


def audit(run_id, db, provider, expected):
    """Check one run against the requests that the provider saw, and count its calls."""
    run = stored(run_id, db)
    assert (run.row.status, run.result().output) == ("completed", expected), run_id
    requests, replied = {}, set()
    for event in run.events:
        if event.type == "call_started":
            requests[event.data["call"]] = asked = repr(event.data["request"])
            assert asked not in replied, f"{run_id} repeated a finished call"
        elif event.type == "call_finished" and "reply" in event.data:
            replied.add(requests[event.data["call"]])
    assert len(provider.requests) <= len(requests), "a request was sent that the journal does not have"

    bills = Counter((r.billed.input_tokens, r.billed.output_tokens) for r in provider.requests if r.billed)
    rows = query("SELECT input_tokens, output_tokens, estimated FROM calls WHERE run_id = ?", run_id, db=db)
    exact = Counter(row[:2] for row in rows if not row[2])
    assert exact <= bills, "the ledger has an exact call that the provider did not bill"
    assert (bills - exact).total() <= sum(row[2] for row in rows), "a billed call is not in the ledger"
    billed = sum(1000 * (i * PRICE["input"] + o * PRICE["output"]) * n for (i, o), n in bills.items())
    assert billed <= run.row.cost, "the ledger is under the bill"
    return Counter(
        {
            "requests": len(provider.requests),
            "exact calls": exact.total(),
            "estimated calls": len(rows) - exact.total(),
        }
    )


def soak(kills, seed, db):
    chance, totals, faulty = random.Random(seed), Counter(), False
    processes = multiprocessing.get_context("forkserver")
    # Or most kills would fall while a process was still importing.
    ours = ("api", "engine.run", "cluster.routed", "store.database.sqlite", "providers.clients.ollama")
    others = ("__main__", "jsonschema", "genai_prices.data", "jinja2.sandbox")
    processes.set_forkserver_preload([*(f"tuppence.{name}" for name in ours), *others])

    def script(asked):
        fault = chance.choice(list(FAULTS)) if faulty and chance.random() < 0.25 else None
        totals.update([fault] if fault else [])
        return answer(asked, delay=chance.random() / 20, **FAULTS.get(fault, {}))

    def life(run_id, spared):
        """Start a process on the run, and trouble its store or kill it. Returns whether the run has ended."""
        ready, stalls = processes.Event(), processes.RawValue("i")
        arguments = model, "1m" if spared else "400ms", db, run_id, ready, stalls
        (process := processes.Process(target=live, args=arguments)).start()
        assert ready.wait(60)
        if spared or chance.random() < 0.3:
            process.join(chance.uniform(0, 0.3))
            with (trouble := chance.choice([locked, full]))(db, process):
                totals[f"{trouble.__name__} stores"] += process.is_alive()
                process.join(chance.uniform(0.05, 0.2))
        process.join(None if spared or totals["kills"] >= kills else chance.uniform(0, 0.5))
        if process.exitcode is None:
            process.kill()
            process.join()
            totals["kills"] += 1
        totals["waits with a reply at stake"] += stalls.value
        assert process.exitcode in (0, STORE_FAILED, -9)
        return process.exitcode == 0

    with Provider(script) as provider:
        model = provider.model("ollama:m", price=PRICE, concurrency=8)
        query("SELECT 1", db=db)
        while totals["kills"] < kills:
            run_id, faulty, spared = f"run{totals['runs']}", False, totals["runs"] % SPARED == 0
            provider.requests.clear()
            expected = asyncio.run(workflow(model, "1m").run(run_id, db=":memory:")).output
            needed, faulty = len(provider.requests), not spared
            provider.requests.clear()
            while not life(run_id, spared):
                pass
            assert not spared or len(provider.requests) == needed, f"{run_id} lost a reply to the store"
            time.sleep(0.06)  # for the provider to finish logging what the dead had sent
            totals += audit(run_id, db, provider, expected) + Counter(runs=1)
    assert query("SELECT * FROM holds", db=db) == query("SELECT * FROM accounts WHERE held != 0", db=db) == []
    assert query("SELECT sum(cost) FROM calls", db=db) == query("SELECT sum(cost) FROM spend", db=db)
    assert query("PRAGMA integrity_check", db=db) == [("ok",)]
    return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        totals = soak(arguments.kills, arguments.seed, f"{folder}/soak.db")
    print(", ".join(f"{count:,} {what}" for what, count in sorted(totals.items())))
    print("Every output matched, no finished call was repeated, and every billed call is in the ledger.")
