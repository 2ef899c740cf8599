"""The least that any durable engine must do: bare asyncio, and one synced commit a step."""

import asyncio
import contextlib
import queue
import sqlite3
import threading
from functools import partial


@contextlib.asynccontextmanager
async def floor(db, commit=None):
    connection = sqlite3.connect(db, isolation_level=None, check_same_thread=False)
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE steps (n, output)"
    )

    def build(parents, work):
        async def step(n, before):
            for task in before:
                await task
            insert = partial(connection.execute, "INSERT INTO steps VALUES (?, ?)", (n, await work(n)))
            await commit(insert) if commit else insert()

        async def run():
            tasks = []
            for n, before in enumerate(parents):
                tasks.append(asyncio.create_task(step(n, [tasks[parent] for parent in before])))
            await asyncio.gather(*tasks)

        return run

    yield build
    connection.close()


def floor_off_the_loop(db):
    """The same with the commit in a thread, so that a slow disk does not stall the event loop."""
    jobs, loop = queue.SimpleQueue(), asyncio.get_running_loop()

    def serve():
        for insert, done in iter(jobs.get, None):
            insert()
            loop.call_soon_threadsafe(done.set_result, None)

    def commit(insert):
        jobs.put((insert, done := loop.create_future()))
        return done

    threading.Thread(target=serve, daemon=True).start()
    return floor(db, commit)
