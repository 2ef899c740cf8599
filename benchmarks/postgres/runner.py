"""Runs a workflow over and over. Each line of its input is a number of tasks and of seconds."""

import asyncio
import itertools
import os
import sys
import time

from tuppence import Workflow


async def main(file):
    workflow, numbers = Workflow.load(file), itertools.count()

    async def task(until):
        done = 0
        while time.monotonic() < until:
            result = await workflow.run(f"{os.getpid()} {next(numbers)}")
            if result.status == "over_budget":
                break
            assert result.status == "completed", result.error
            done += 1
        return done

    while line := await asyncio.to_thread(sys.stdin.readline):
        tasks, seconds = line.split()
        until = time.monotonic() + float(seconds)
        print(sum(await asyncio.gather(*(task(until) for _ in range(int(tasks))))), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
