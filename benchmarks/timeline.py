"""Where one step of a durable chain spends its time: python -m benchmarks.timeline

A profiler would hide the waits between the two threads, so this notes the clock at each hand-over.
"""

import asyncio
import statistics
import tempfile
import time
from collections import defaultdict
from itertools import pairwise

from benchmarks.contenders.ours import tuppence
from benchmarks.measures import line
from tuppence.store import writer

marks = []


def mark(phase):
    marks.append((phase, time.perf_counter()))


def marking(owner, name, before=None, after=None):
    inner = getattr(owner, name)

    def outer(*args):
        if before:
            mark(before)
        result = inner(*args)
        if after:
            mark(after)
        return result

    setattr(owner, name, outer)


async def work(n):
    mark("Recording the result, and scheduling the next step")


async def main():
    marking(writer.Writer, "submit", before="Waking the writer's thread")
    marking(writer.Writer, "_perform", before="Checking the owner, and inserting two events")
    marking(writer.Writer, "_commit", before="The synced commit", after="Waking the event loop")
    marking(writer, "_tell", before="Resuming the step's task, and calling its function")
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        async with tuppence(f"{folder}/bench.db") as build:
            run = build(line(100), work)
            for _ in range(100):
                await run()
    phases = defaultdict(list)
    for (phase, start), (_, end) in pairwise(marks[len(marks) // 4 :]):
        phases[phase].append(end - start)
    for phase, times in phases.items():
        print(f"| {phase} | {statistics.median(times) * 1e6:.0f} µs |")


if __name__ == "__main__":
    asyncio.run(main())
