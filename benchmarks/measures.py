"""One measure of one engine, in a process of its own: python -m benchmarks.measures MEASURE MODULE.ENGINE"""

import asyncio
import importlib
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

REPLY = "Twenty words " * 10


def line(steps):
    return [[n - 1] if n else [] for n in range(steps)]


async def timed(build, parents, *, runs=1, repeats=3, step=None):
    """The best time for some runs at once. Every step must have run once in each."""
    ran = Counter()

    async def work(n):
        ran[n] += 1
        return await step(n) if step else None

    run, times = build(parents, work), []
    for _ in range(repeats):
        ran.clear()
        started = time.perf_counter()
        await asyncio.gather(*(run() for _ in range(runs)))
        times.append(time.perf_counter() - started)
        assert ran == dict.fromkeys(range(len(parents)), runs)
    return min(times)


async def chain(build):
    """Microseconds a step."""
    return await timed(build, line(100), repeats=15) / 100 * 1e6


async def many_runs(build):
    """Seconds for 1,000 runs of five steps."""
    await timed(build, line(5), repeats=1)
    return await timed(build, line(5), runs=1000, repeats=1 if sys.argv[2].endswith("dbos") else 2)


async def critical_path(build):
    """The median over random graphs of 8 layers of 5 steps, with log-normal sleeps around 50 ms."""
    await timed(build, line(5), repeats=1)
    ratios = []
    for seed in range(7):
        chance = random.Random(seed)
        layer = [range(n // 5 * 5 - 5, n // 5 * 5) for n in range(40)]
        parents = [chance.sample(layer[n], chance.randint(1, 2)) if n >= 5 else [] for n in range(40)]
        sleeps = [0.05 * chance.lognormvariate(0, 0.8) for _ in parents]
        ends = []
        for before, sleep in zip(parents, sleeps, strict=True):
            ends.append(sleep + max((ends[parent] for parent in before), default=0))
        took = await timed(build, parents, repeats=1, step=lambda n, sleeps=sleeps: asyncio.sleep(sleeps[n]))
        ratios.append(took / max(ends))
    return statistics.median(ratios)


async def stored(build, steps=200):
    async def two_kilobytes(n):
        return random.Random(n).randbytes(1024).hex()

    await timed(build, line(steps), repeats=1, step=two_kilobytes)


async def stored_tenfold(build):
    await stored(build, 2000)


async def longer_chain(build):
    return await timed(build, line(10_000)) / await timed(build, line(1000), repeats=5)


async def wider_fan(build):
    return await timed(build, [[]] + [[0]] * 10_000) / await timed(build, [[]] + [[0]] * 1000, repeats=5)


async def model_call(call):
    """Milliseconds of CPU a call, in all threads, with 100 in flight."""

    async def caller(calls):
        for n in range(calls):
            assert await call(f"Question {n}") == REPLY

    await asyncio.gather(*(caller(2) for _ in range(100)))
    started = time.process_time()
    await asyncio.gather(*(caller(15) for _ in range(100)))
    return (time.process_time() - started) / 1500 * 1000


async def main(measure, engine, *more):
    module, _, name = engine.partition(".")
    contender = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), name)
    # In the current folder, because a temporary one may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        async with contender(f"{folder}/bench.db", *more) as build:
            figure = await globals()[measure](build)
        megabytes = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
    print(megabytes if figure is None else figure)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
