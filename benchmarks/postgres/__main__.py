"""One process beside four on one PostgreSQL database, with 5 ms added to each round trip.

    python -m benchmarks.postgres [--seconds 4] [--rounds 3] [--only scaling|race|costs]

Each process has little in hand, so that the delay and the locks set its pace, and the machine's cores do not.
Each is a session of its own, because Linux gives all the processes of one session a single share of the CPU.
Then the four race for the end of a budget, and one that is kept busy shows what a call costs. It exits with 1
if four do less than three times the work of one, or if a budget is passed.
"""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
import psycopg

from benchmarks.cluster import cpu
from benchmarks.gateway import contenders
from benchmarks.gateway.provider import USAGE
from tests.support.commands import COMMAND
from tests.support.flows import query, write
from tests.support.postgres import Postgres

DELAY_S, PROCESSES, TARGET = 0.005, 4, 3
IN_HAND, BUSY = 1, 100  # calls or runs at a time in each process
BILL = USAGE["prompt_tokens"] + USAGE["completion_tokens"]  # micro-dollars, at the price below
PROMPT = "0 " + "Where is the parcel that I ordered on Monday? " * 20  # the provider streams with no pause
PARTS = ("scaling", "race", "costs")
LAST_CALLS = 100  # what the budget of the race pays for


def model(provider):
    price = {"input": 1, "output": 1}
    return {"model": "compatible:m", "base_url": provider.url, "price": price, "max_tokens": 100}


class Runs:
    """Runs of one step, which makes one call."""

    name = "Runs"

    def __init__(self, stack, folder, provider, budgets, count):
        (folder / "tuppence.yaml").write_text(json.dumps({"budgets": budgets}))
        file = write(folder, {"id": "a", "input": PROMPT + "{{input}}"}, models={"default": model(provider)})
        command = [sys.executable, "-m", "benchmarks.postgres.runner", file]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        self.processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)]

    def work(self, count, in_hand, seconds):
        for process in self.processes[:count]:
            print(in_hand, seconds, file=process.stdin, flush=True)
        return sum(int(process.stdout.readline()) for process in self.processes[:count])


class Calls:
    name = "Gateway calls"

    def __init__(self, stack, folder, provider, budgets, count):
        settings = {
            "models": {"house": model(provider)},
            "gateway": {"models": ["house"]},
            "budgets": budgets,
        }
        (file := folder / "tuppence.yaml").write_text(json.dumps(settings))
        command = [*COMMAND, "serve", "--config", file, "--port", "{port}"]
        self._servers = [
            stack.enter_context(contenders.started("Tuppence", command, own_session=True))
            for _ in range(count)
        ]
        self.processes = [server.process for server in self._servers]

    def work(self, count, in_hand, seconds):
        body = {"model": "house", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 100}

        async def client(session, server, until):
            done = 0
            while time.monotonic() < until:
                async with session.post(f"{server.url}/chat/completions", json=body) as reply:
                    text = await reply.text()
                if reply.status == 402:
                    break
                assert reply.status == 200, text
                done += 1
            return done

        async def clients():
            until, servers = time.monotonic() + seconds, self._servers[:count] * in_hand
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                return sum(await asyncio.gather(*(client(session, server, until) for server in servers)))

        return asyncio.run(clients())


class Bench:
    def __init__(self, postgres, far_port, provider, options):
        self.postgres, self.far_port, self.provider, self.options = postgres, far_port, provider, options

    @contextlib.contextmanager
    def started(self, kind, limit, count=PROCESSES, far=True):
        """Processes on a new store. `limit` is that of a budget which all their calls share."""
        self.db = self.postgres.new_store()
        os.environ["TUPPENCE_DB"] = (
            self.db.replace(f":{self.postgres.port}/", f":{self.far_port}/") if far else self.db
        )
        budgets = [{"name": "company", "limit": limit, "per": "total"}] if limit else []
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            yield kind(stack, Path(folder), self.provider, budgets, count)

    def scaling(self):
        print("| Work | Shared budget | One process | Four | Ratio | CPU in use | Load |")
        print("|---|---|--:|--:|--:|--:|--:|")
        return [self._scales(kind, limit) for kind in (Runs, Calls) for limit in (None, 1000)]

    def race(self):
        return [self._race(Runs), self._race(Calls)]

    def costs(self):
        self._costs(Runs)
        self._costs(Calls)
        tenth, _, _, _, median, *_ = self._commit_deciles()
        print(
            f"Changing a budget's row and committing: {median:.2f} ms, and {tenth:.2f} ms at the first decile"
        )
        print(f"Load average {os.getloadavg()[0]:.1f}")
        return []

    def _scales(self, kind, limit):
        rates, busy = {1: [], PROCESSES: []}, []
        with self.started(kind, limit) as workers:
            done = workers.work(PROCESSES, IN_HAND, 2)
            for count in [*rates] * self.options.rounds:
                psutil.cpu_percent()
                began = time.monotonic()
                done += (more := workers.work(count, IN_HAND, self.options.seconds))
                rates[count].append(more / (time.monotonic() - began))
                if count > 1:
                    busy.append(psutil.cpu_percent())
        assert query("SELECT sum(calls), sum(cost) FROM spend", db=self.db) == [(done, done * BILL * 1000)]
        one, four = map(statistics.median, rates.values())
        print(
            f"| {kind.name} | {'one' if limit else 'none'} | {one:.1f} | {four:.1f} | {four / one:.2f}x "
            f"| {statistics.median(busy):.0f}% | {os.getloadavg()[0]:.1f} |",
            flush=True,
        )
        return four / one >= TARGET

    def _race(self, kind):
        with self.started(kind, LAST_CALLS * BILL / 1e6) as workers:
            done = workers.work(PROCESSES, 8, 600)
        [(spent, held)] = query("SELECT spent, held FROM accounts WHERE name LIKE 'budget %'", db=self.db)
        print(
            f"{kind.name}: a budget for {LAST_CALLS} let {done} through, and paid for {spent / 1000 / BILL:g}"
        )
        return done <= LAST_CALLS and (spent, held) == (done * BILL * 1000, 0)

    def _costs(self, kind):
        def usage():
            [(commits,)] = query("SELECT sum(number) FROM commits", db=self.db)
            [(log, size)] = self.postgres.sql(
                "SELECT (pg_current_wal_lsn() - '0/0')::bigint, pg_database_size(current_database())"
            )
            return cpu(workers.processes[0].pid), cpu(self.postgres.process.pid), commits, log, size

        with self.started(kind, 1000, count=1, far=False) as workers:
            workers.work(1, BUSY, 2)
            before = usage()
            done = workers.work(1, BUSY, 2 * self.options.seconds)
            ours, servers, commits, log, size = ((b - a) / done for a, b in zip(before, usage(), strict=True))
        print(
            f"{kind.name}, each of {done:,}: {ours * 1000:.2f} ms of the process's CPU, "
            f"{servers * 1000:.2f} ms of PostgreSQL's, 1/{1 / commits:.0f} of a commit, "
            f"{log / 1000:.1f} KB of log, {size / 1000:.1f} KB stored"
        )

    def _commit_deciles(self):
        """How long a shared row is locked: from its change until the commit is on disk."""
        with psycopg.connect(self.db, autocommit=True) as db:
            times = []
            for _ in range(300):
                began = time.perf_counter()
                db.execute("UPDATE accounts SET held = held WHERE name >= 'budget ' AND name < 'budget!'")
                times.append((time.perf_counter() - began) * 1000)
        return statistics.quantiles(times, n=10)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    with Postgres(synced=True) as postgres, contenders.provider() as provider:
        command = [sys.executable, "-m", "benchmarks.postgres.delay", "{port}", postgres.port, DELAY_S]
        with contenders.started("The delay", command, own_session=True) as proxy:
            bench = Bench(postgres, int(proxy.url.split(":")[2].partition("/")[0]), provider, options)
            met = [met for part in PARTS if options.only in (None, part) for met in getattr(bench, part)()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
