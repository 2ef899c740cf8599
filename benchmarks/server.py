"""`tuppence serve` under load: concurrent requests against the provider's bill, ingest, and kill -9.

    python -m benchmarks.server [--requests 500] [--spans 100000] [--only agent|ingest|kill]

It exits with 1 if a request goes unanswered, the ledger differs from the bill, or anything is lost.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil

from benchmarks.tracer import requests as batches
from tests.support.commands import until
from tests.support.flows import query, write
from tests.support.provider import Answer, Provider
from tests.support.server import serving_process
from tuppence.money import dollars

DELAY_S = 0.5  # of each of the provider's replies
OTLP = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}


@contextlib.contextmanager
def workflow(folder):
    """Two calls, one after the other, at $1 and $5 for a million tokens."""
    with Provider(lambda asked: Answer(f"You said {asked.prompt}", delay=DELAY_S)) as provider:
        model = provider.model(
            "compatible:m", price={"input": 1, "output": 5}, max_tokens=200, concurrency=1000
        )
        steps = {"id": "draft"}, {"id": "reply", "depends_on": "draft"}
        yield provider, write(folder, *steps, models={"default": model}, budget=0.05, daily_budget=100)


def bill(provider):
    return provider.billed.input_tokens * 1000 + provider.billed.output_tokens * 5000


def cpu(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


async def ask(port, message):
    """On a bare socket: an HTTP client's pool would take more of the machine than the server does."""
    began, body = time.perf_counter(), json.dumps({"message": message})
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = "POST /agent HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: application/json"
    writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    answer = json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
    writer.close()
    return answer.get("response") == f"You said You said {message}", time.perf_counter() - began


def agent(folder, options):
    async def all_at_once(port):
        return await asyncio.gather(*(ask(port, f"message {n}") for n in range(options.requests)))

    db = folder / "agent.db"
    with workflow(folder) as (provider, file), serving_process(file, "--db", db) as server:
        server.http.post("/agent", json={"message": "Load the provider's SDK."})
        before = cpu(server)
        right, seconds = zip(*asyncio.run(all_at_once(server.http.base_url.port)), strict=True)
        used, memory = cpu(server) - before, psutil.Process(server.process.pid).memory_info().rss
    [(ledger,)] = query("SELECT sum(cost) FROM calls", db=db)
    print(
        f"agent: {sum(right)} of {options.requests} answered; median {statistics.median(seconds):.1f} s, "
        f"slowest {max(seconds):.1f} s, of which {2 * DELAY_S:.1f} s is the provider's; "
        f"{used / len(right) * 1000:.0f} ms of CPU each; {memory / 2**20:.0f} MiB\n"
        f"  ledger {ledger:,} nano-dollars, bill {bill(provider):,}"
    )
    return all(right) and ledger == bill(provider)


def ingest(folder, options):
    def send(body):
        server.http.post("/v1/traces", content=body, headers=OTLP).raise_for_status()

    def count():
        return query("SELECT count(*) FROM spans", db=db)[0][0]

    db, (first, *bodies) = folder / "ingest.db", batches(options.spans)
    with serving_process("--db", db) as server, ThreadPoolExecutor(4) as senders:
        send(first)  # it loads the price list
        each, before, began = count(), cpu(server), time.perf_counter()
        list(senders.map(send, bodies))
        seconds, used = time.perf_counter() - began, cpu(server) - before
    stored = count() - each
    print(f"ingest: {stored / seconds:,.0f} spans a second ({stored / used:,.0f} a CPU second) of {stored:,}")
    return stored == each * len(bodies)


def kill(folder, options):
    db, accepted, traces = folder / "kill.db", set(), set()

    def run(n):
        if (reply := server.http.post("/v1/runs", json={"input": f"message {n}"})).status_code != 429:
            accepted.add(reply.json()["run_id"])

    def trace(n):
        spans = [{"id": id, "startTime": time.time() * 1000} for id in range(10)]
        reply = server.http.post("/v1/ingest", json={"flowName": "app", "sessionId": n, "spans": spans})
        traces.add(reply.json()["traceId"])

    def load(send, numbers):
        with contextlib.suppress(httpx2.TransportError):
            for n in numbers:
                send(n)

    with workflow(folder) as (provider, file):
        with ThreadPoolExecutor(8) as pool, serving_process(file, "--db", db) as server:
            server.http.post("/agent", json={"message": "Load the provider's SDK."})
            numbers = itertools.count()
            senders = [pool.submit(load, send, numbers) for send in (run,) * 6 + (trace,) * 2]
            until(lambda: len(accepted) >= options.requests // 2)
            server.process.kill()
            for sender in senders:
                sender.result()
        unfinished = "SELECT 1 FROM runs WHERE status IN ('pending', 'running', 'interrupted')"
        cut = len(query(unfinished, db=db))
        with serving_process(file, "--db", db) as server:
            until(lambda: time.sleep(0.2) or not query(unfinished, db=db))
    lost_runs = accepted - {id for (id,) in query("SELECT id FROM runs WHERE status = 'completed'", db=db)}
    lost_traces = traces - {id for (id,) in query("SELECT id FROM traces WHERE spans = 10", db=db)}
    [(ledger, estimated)] = query("SELECT sum(cost), sum(estimated) FROM calls", db=db)
    print(
        f"kill -9: {len(lost_runs)} of {len(accepted)} accepted runs lost ({cut} were cut short), and "
        f"{len(lost_traces)} of {len(traces)} acknowledged batches\n  ledger {dollars(ledger)} with "
        f"{estimated} calls estimated, bill {dollars(bill(provider))}"
    )
    return not lost_runs and not lost_traces and ledger >= bill(provider)


def main():
    parts = {part.__name__: part for part in (agent, ingest, kill)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--spans", type=int, default=100_000)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        held = [part(Path(folder), options) for name, part in parts.items() if options.only in (None, name)]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
