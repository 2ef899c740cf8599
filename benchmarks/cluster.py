"""A cluster on one machine: recovery from a killed worker, scaling with workers, and the peak rate.

    python -m benchmarks.cluster [--runs N]

It starts PostgreSQL (with fsync on), Temporal's development server, a provider and real workers.
"""

import argparse
import asyncio
import contextlib
import os
import secrets
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.support.commands import until
from tests.support.flows import query, write
from tests.support.postgres import Postgres
from tests.support.provider import Answer, Provider
from tests.support.temporal import Temporal, Worker
from tuppence.cluster.client import Cluster
from tuppence.cluster.placement import Placement
from tuppence.engine import stored
from tuppence.engine.start import Start
from tuppence.store.store import open_store
from tuppence.workflow.definition import Overrides
from tuppence.workflow.loading import load

SLOTS, MODEL_S, WAVES = 4, 2.0, 6
SENDERS = 16


class Trial:
    """A store, a task queue and workers of its own."""

    def __init__(self, servers, provider, steps):
        self.postgres, self.temporal, self.folder = servers
        os.environ["TUPPENCE_DB"] = self.postgres.new_store()
        self.placement = Placement(self.temporal.address, "default", secrets.token_hex(4))
        model = provider.model("ollama:m", concurrency=10_000, price={"input": 1, "output": 1})
        chain = [
            {"id": f"s{n}", "input": f"{n} {{{{input}}}}", "depends_on": [f"s{n - 1}"] if n else []}
            for n in range(steps)
        ]
        self.definition = load(write(self.folder, *chain, models={"default": model}, budget=1), Overrides())

    @contextlib.contextmanager
    def workers(self, count, slots):
        flags = "--slots", slots, "--task-queue", self.placement.task_queue
        workers = [Worker(self.temporal, self.folder / f"{n}.log", *flags) for n in range(count)]
        try:
            yield [worker.ready() for worker in workers]
        finally:
            for worker in workers:
                worker.kill()

    def send(self, name, count):
        numbers, cluster = iter(range(count)), Cluster(self.placement)

        async def sender(store):
            for id in (f"{name}{number}" for number in numbers):
                start = Start(id, id, placement=self.placement.stored)
                await store.write(lambda db, start=start: stored.submit(db, self.definition, start))
                await cluster.send(id, wake=False)

        async def main():
            await cluster.connect()
            with open_store() as store:
                await asyncio.gather(*(sender(store) for _ in range(SENDERS)))

        asyncio.run(main())

    def finish(self):
        while left := query("SELECT DISTINCT status FROM runs WHERE status <> 'completed'"):
            assert ("failed",) not in left, query("SELECT error FROM runs WHERE status = 'failed' LIMIT 1")
            time.sleep(0.2)

    def rate(self, name, count):
        """Runs a second, from the first being stored to the last being completed."""
        self.send(name, count)
        self.finish()
        return count / query("SELECT max(at) - min(at) FROM events WHERE run_id LIKE ?", f"{name}%")[0][0]


def recovery(servers):
    killed = None

    async def script(asked):
        while asked.prompt.startswith("1 ") and not killed:
            await asyncio.sleep(0.05)
        return "ok"

    with Provider(script) as provider, (trial := Trial(servers, provider, 3)).workers(2, 25) as (victim, _):
        trial.send("r", 40)
        until(lambda: len(provider.requests) == 80)
        victim.kill()
        killed = time.time()
        trial.finish()
    moved = [
        at - killed for (at,) in query("SELECT at FROM events WHERE type = 'run_started' AND at > ?", killed)
    ]
    ended = query("SELECT max(at) FROM events")[0][0] - killed
    again = Counter(prompt[0] for prompt, n in Counter(r.prompt for r in provider.requests).items() if n > 1)
    print(
        f"Recovery: {len(moved)} of 40 runs moved, the last after {max(moved):.1f} s, and all had finished "
        f"after {ended:.1f} s. Calls made again: {again['0']} finished, {again['1']} in flight"
    )


def scaling(servers):
    rates = {}
    for count in (1, 4):
        with Provider([Answer("ok", delay=MODEL_S)]) as provider:
            trial = Trial(servers, provider, 1)
            with trial.workers(count, SLOTS):
                trial.rate("warm", count * SLOTS)
                rates[count] = trial.rate("r", count * SLOTS * WAVES)
    print(
        f"Scaling, {SLOTS} slots a worker and a model that takes {MODEL_S:g} s: {rates[1]:.2f} runs/s on one "
        f"worker and {rates[4]:.2f} on four, {rates[4] / rates[1]:.2f}x"
    )


def cpu(*pids, children=True):
    """Seconds so far. PostgreSQL has a process for each connection."""
    processes = [psutil.Process(pid) for pid in pids]
    processes += [child for process in processes for child in process.children() if children]
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[: 4 if children else 2])
    return total


def peak(servers, runs):
    postgres, temporal, _ = servers

    def usage():
        return {
            "Temporal": cpu(temporal.process.pid),
            "workers": cpu(*(worker.process.pid for worker in workers)),
            "PostgreSQL": cpu(postgres.process.pid),
            "sender and provider": cpu(os.getpid(), children=False),
        }

    with Provider("ok") as provider, (trial := Trial(servers, provider, 1)).workers(2, 1000) as workers:
        trial.rate("warm", 40)
        before, size = usage(), query("SELECT pg_database_size(current_database())")[0][0]
        rate = trial.rate("r", runs)
        spent = {name: (seconds - before[name]) / runs for name, seconds in usage().items()}
        size = query("SELECT pg_database_size(current_database())")[0][0] - size
        memory = max(psutil.Process(worker.process.pid).memory_info().rss for worker in workers)
    print(f"Peak, 2 workers and a model that answers at once: {rate:.1f} runs/s of one call each")
    print("  CPU a run: " + ", ".join(f"{name} {seconds * 1000:.1f} ms" for name, seconds in spent.items()))
    print(f"  Cores in use: {sum(spent.values()) * rate:.2f}")
    print(f"  {size / runs / 1000:.1f} KB a run in PostgreSQL; {memory / 1e6:.0f} MB a worker")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=600, help="for the peak rate")
    runs = parser.parse_args().runs
    print(f"{os.cpu_count()} cores; load average at the start {os.getloadavg()[0]:.1f}")
    with Postgres(synced=True) as postgres, Temporal() as temporal, tempfile.TemporaryDirectory() as folder:
        servers = postgres, temporal, Path(folder)
        recovery(servers)
        scaling(servers)
        peak(servers, runs)
    print(f"Load average at the end {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
