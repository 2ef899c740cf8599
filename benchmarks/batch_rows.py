"""The processor time that a batch takes for each row, here and in another checkout.

    python -m benchmarks.batch_rows [--against FOLDER] [--rows N] [--rounds N]

Each row makes one call to a provider on loopback, under a budget. The time is that of the real command, in
all its threads, less the time of a batch of 16 rows, which is mostly start-up. The checkouts take turns.
"""

import argparse
import os
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.batch_memory import CONCURRENCY, echo, prepare, right_results
from tests.support.provider import Provider

HERE = Path(__file__).parents[1]


def seconds(checkout, count):
    with tempfile.TemporaryDirectory() as name, Provider(echo) as provider:
        command = prepare(Path(name), provider, count, "csv")
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        env = {**os.environ, "PYTHONPATH": str(checkout / "src")}
        subprocess.run(command, check=True, env=env, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert right_results(Path(name) / "out.csv") == count
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, such as a release")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    times = {checkout.resolve(): [] for checkout in (HERE, args.against) if checkout}
    for checkout in times:
        seconds(checkout, CONCURRENCY)  # compiles its modules
    for _ in range(args.rounds):
        for checkout, taken in times.items():
            rows = seconds(checkout, args.rows + CONCURRENCY) - seconds(checkout, CONCURRENCY)
            taken.append(1000 * rows / args.rows)
    medians = [statistics.median(taken) for taken in times.values()]
    for (checkout, taken), median in zip(times.items(), medians, strict=True):
        print(f"{checkout}: {median:.2f} ms a row ({min(taken):.2f} to {max(taken):.2f})")
    if len(medians) == 2:
        print(f"ratio: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
