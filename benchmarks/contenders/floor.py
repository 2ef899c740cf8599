"""The least that any durable engine must do: bare asyncio, and one synced commit a step."""

import asyncio
import contextlib
import sqlite3


@contextlib.asynccontextmanager
async def floor(db):
    connection = sqlite3.connect(db, isolation_level=None)
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE steps (n, output)"
    )

    def build(parents, work):
        async def step(n, before):
            for task in before:
                await task
            connection.execute("INSERT INTO steps VALUES (?, ?)", (n, await work(n)))

        async def run():
            tasks = []
            for n, before in enumerate(parents):
                tasks.append(asyncio.create_task(step(n, [tasks[parent] for parent in before])))
            await asyncio.gather(*tasks)

        return run

    yield build
    connection.close()
