"""How Tuppence's time grows with ten times the items, stored runs and rows: python -m benchmarks.scaling"""

import asyncio
import tempfile
import time

from benchmarks.batch_memory import measured
from tuppence import Workflow
from tuppence.store.store import close_idle


async def best(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        assert (await work()).status == "completed"
        times.append(time.perf_counter() - started)
    return min(times)


async def ratios(db):
    flow = Workflow("bench").add_step("each", for_each="input", value="{{item}}")
    few, many = [await best(lambda n=n: flow.run(list(range(n)), db=db)) for n in (1000, 10_000)]
    yield "items (1,000 to 10,000)", many / few

    times = []
    for more in (2, 18):
        for _ in range(more):
            await asyncio.gather(*(flow.run([1], db=db) for _ in range(1000)))
        times.append(await best(lambda: flow.run([1], db=db), repeats=100))
    yield "stored runs (2,000 to 20,000), for one more run", times[1] / times[0]

    few, many = (measured(rows, "csv", quiet=True)[1] for rows in (2000, 20_000))
    yield "rows of a batch (2,000 to 20,000), in CPU", many / few


async def main():
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        async for what, ratio in ratios(f"{folder}/bench.db"):
            verdict = "met" if ratio <= 12 else "MISSED"
            print(f"| Time for ten times the {what} | {ratio:.1f}x | | | at most 12x: {verdict} |")
        close_idle()


if __name__ == "__main__":
    asyncio.run(main())
