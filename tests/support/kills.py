"""Killing `tuppence batch --tier batch` with SIGKILL at random moments, and checking what came of it.

Each command is forked from a process that has the libraries loaded, so that the moments fall in its work.
"""

import multiprocessing
import os
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field

from tests.support.batches import results, write_rows
from tests.support.flows import write
from tests.support.jobs import MODELS, JobProvider
from tests.support.provider import KEY, KEY_ENV

ROWS, STAGES = [f"row {n % 12}" for n in range(16)], 2  # some are duplicates
LAG_S = 0.04  # of each request to the provider, on its way in and again on its way out
DOUBT_S = 0.5  # in place of 30 s, as this provider lists a job within LAG_S
PRICE = {"input": 2, "output": 8}

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        __name__,
        *(
            f"tuppence.{name}"
            for name in ("cli.app", "cli.batch.command", "cli.batch.watch", "engine.jobs.following")
        ),
        *(f"pydantic_ai.models.{api}" for api in MODELS),
        *("openai.resources.responses", "anthropic.resources.beta", "genai_prices.data"),
    ]
)


@dataclass
class Findings:
    states: Counter = field(default_factory=Counter)  # what each kill left behind
    batches: int = 0
    jobs: int = 0
    faults: list = field(default_factory=list)


def kill_a_batch(folder, api, kills, random):
    """Runs batches to their end, each killed again and again, until there have been this many kills."""
    found, span = Findings(), None
    while not span or found.states.total() < kills:
        (here := folder / f"{api}-{found.batches}").mkdir()
        with JobProvider(lambda asked: f"{asked.prompt}!", takes=0, lag=LAG_S) as provider:
            model = provider.model(MODELS[api], price=PRICE, max_tokens=50, cache="1d")
            write(
                here,
                {"id": "a", "input": "{{ input.text }}"},
                {"id": "b", "depends_on": ["a"]},
                models={"default": model},
            )
            write_rows(here, ROWS)
            while True:
                (command := _processes.Process(target=_batch, args=(here,))).start()
                began = time.monotonic()
                # The first batch is left alone, to learn how long one takes.
                command.join(random.uniform(0, span) if span and found.states.total() < kills else 120)
                command.kill()
                command.join()
                if command.exitcode != -9:
                    break
                time.sleep(3 * LAG_S)  # for a request that had wholly left
                found.states[_state(here, provider)] += 1
            span = span or time.monotonic() - began
            found.batches, found.jobs = found.batches + 1, found.jobs + len(provider.jobs)
            found.faults += [f"{here.name}: {fault}" for fault in _faults(here, provider, command.exitcode)]
    return found


def _batch(folder):
    from tuppence.cli import main
    from tuppence.engine.jobs import settling

    settling.DOUBT_S = DOUBT_S
    os.chdir(folder)
    os.environ[KEY_ENV] = KEY
    with open("log", "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv = ["tuppence", "batch", "workflow.yaml", "rows.csv", "--out", "out.csv", "--db", "store.db"]
    sys.argv += ["--tier", "batch", "--wait", "--budget", "1"]
    main()


def _query(folder, sql):
    with closing(sqlite3.connect(folder / "store.db")) as db:
        return db.execute(sql).fetchall()


def _state(folder, provider):
    with suppress(sqlite3.OperationalError):  # it has no tables yet
        for id, state in _query(folder, "SELECT id, state FROM jobs"):
            calls = {call for (call,) in _query(folder, f"SELECT id FROM job_calls WHERE job = '{id}'")}
            arrived = any(calls & job.lines.keys() for job in provider.jobs)
            return f"sending, {'arrived' if arrived else 'not arrived'}" if state == "sending" else state
    return "no job"


def _faults(folder, provider, code):
    if code:
        yield f"exit {code}: {(folder / 'log').read_text()[-2000:]}"
        return
    sent = Counter(prompt for job in provider.jobs for prompt in job.prompts)
    if len(sent) != len(set(ROWS)) * STAGES or max(sent.values()) > 1 or provider.live:
        yield f"the provider was sent {dict(sent)}, and {len(provider.live)} live calls"
    if results(folder, "output") != [f"{row}!!" for row in ROWS]:
        yield "the results are wrong"
    used = provider.billed
    bill = (used.input_tokens * PRICE["input"] + used.output_tokens * PRICE["output"]) * 1000 // 2
    if (ledger := _query(folder, "SELECT sum(cost), sum(estimated) FROM calls")) != [(bill, 0)]:
        yield f"the ledger has {ledger}, and the bill is {bill}"
    if _query(folder, "SELECT id FROM holds UNION SELECT id FROM jobs"):
        yield "a hold or a job is left"
