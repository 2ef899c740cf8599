import contextlib
import os

from tuppence import Workflow
from tuppence.store.store import close_idle


@contextlib.asynccontextmanager
async def tuppence(db):
    def build(parents, work):
        async def step(ctx):
            return await work(int(ctx.path[1:]))

        flow = Workflow("bench", concurrency=64)
        for n, before in enumerate(parents):
            flow.add_step(f"s{n}", call=step, depends_on=[f"s{parent}" for parent in before])
        flow.check()
        return lambda: flow.run(db=db)

    yield build
    close_idle()


@contextlib.asynccontextmanager
async def tuppence_calls(db, url, provider):
    """A whole run for each call: journal, budget and ledger included."""
    os.environ["BENCH_KEY"] = "none"
    model = {
        "model": f"{provider}:m",
        "base_url": url,
        "api_key_env": "BENCH_KEY",
        "price": {"input": 1, "output": 2},
    }
    flow = Workflow("bench", models={"default": model}, budget=1, daily_budget=1000).add_step("ask")

    async def call(prompt):
        return (await flow.run(prompt, db=db)).output

    yield call
