"""Tuppence beside other engines, in one run: `make bench`. Prints a table with each target met or missed.

With `--earlier FOLDER`, a checkout of another version takes turns too, and a second table compares the two.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

from benchmarks.measures import REPLY

QUIET = {"LANGSMITH_TRACING": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | QUIET
OURS, CALLS, FLOOR = "ours.tuppence", "ours.tuppence_calls", "floor.floor"
LANGGRAPH = ["peers.langgraph", "peers.langgraph_functional", "peers.langgraph_sync"]
DBOS, GRAPH, THREADED = "peers.dbos", "peers.pydantic_graph", "floor.floor_off_the_loop"
NAMES = {DBOS: "DBOS", GRAPH: "pydantic-graph (not durable)", FLOOR: "floor", THREADED: "floor off the loop"}
ROUNDS = 3
COMPARED = {}  # for each measure, our figure and the other version's


def measure(name, engine, *more):
    python = PEERS if engine.startswith("peers.") else sys.executable
    command = [python, "-m", "benchmarks.measures", name, engine.replace("earlier.", "ours."), *more]
    env = EARLIER_ENV if engine.startswith("earlier.") else ENV
    figure = float(subprocess.check_output(command, env=env).split()[-1])
    print(f"{name} {engine}: {figure:.3f}", file=sys.stderr)
    return figure


def in_turns(name, ours, others, *more, rounds=ROUNDS):
    """Each engine's median. They take turns, as the machine's speed drifts."""
    earlier = [ours.replace("ours.", "earlier.")] if EARLIER_ENV else []
    engines = [ours, *earlier, *others]
    taken = [[measure(name, engine, *more) for engine in engines] for _ in range(rounds)]
    medians = dict(zip(engines, map(statistics.median, zip(*taken, strict=True)), strict=True))
    if earlier:
        COMPARED[" ".join((name, *more[1:]))] = medians[ours], medians[earlier[0]]
    return medians


def side_by_side(name, others, langgraphs=LANGGRAPH, rounds=ROUNDS):
    """Ours, LangGraph's best and the others' medians."""
    medians = in_turns(name, OURS, [*langgraphs, *others], rounds=rounds)
    return medians[OURS], min(map(medians.get, langgraphs)), {NAMES[e]: medians[e] for e in others}


def row(what, form, ours, rival, others, target, met):
    beside = ", ".join(f"{name} {form.format(figure)}" for name, figure in others.items())
    rival = form.format(rival) if rival else ""
    print(
        f"| {what} | {form.format(ours)} | {rival} | {beside} | {target}: {'met' if met else 'MISSED'} |",
        flush=True,
    )


def chain():
    ours, theirs, others = side_by_side("chain", [DBOS, GRAPH, FLOOR, THREADED], rounds=5)
    row(
        "A step of a durable chain of 100",
        "{:,.0f} µs",
        ours,
        theirs,
        others,
        f"half; is {ours / theirs:.2f}",
        ours <= theirs / 2,
    )
    ours, theirs = ours - others["floor"], theirs - others["floor"]
    row(
        "The same, above one synced commit",
        "{:,.0f} µs",
        ours,
        theirs,
        {},
        f"a quarter; is {ours / theirs:.2f}",
        ours <= theirs / 4,
    )


def many_runs():
    ours, theirs, others = side_by_side("many_runs", [GRAPH, FLOOR], rounds=5)
    others[NAMES[DBOS]] = measure("many_runs", DBOS)
    row(
        "1,000 durable five-step runs at once",
        "{:.2f} s",
        ours,
        theirs,
        others,
        f"10x faster; is {theirs / ours:.1f}x",
        ours * 10 <= theirs,
    )


def critical_path():
    ours, theirs, others = side_by_side("critical_path", [FLOOR, THREADED], LANGGRAPH[:2])
    row("Run time over the critical path", "{:.3f}", ours, theirs, others, "at most 1.03", ours <= 1.03)


def stored():
    ours, theirs, others = side_by_side("stored", [DBOS, FLOOR], LANGGRAPH[:2], rounds=1)
    row("Stored after 200 steps of 2 KB", "{:.2f} MB", ours, theirs, others, "at most 1.5 MB", ours <= 1.5)
    growth = measure("stored_tenfold", OURS) / ours
    row("Stored for ten times the steps", "{:.1f}x", growth, None, {}, "at most 10x", growth <= 10)


def start_up():
    def once(command, env):
        started = time.perf_counter()
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        return (time.perf_counter() - started) * 1000

    def milliseconds(command, *envs):
        return [*map(min, zip(*([once(command, env) for env in envs] for _ in range(11)), strict=True))]

    [theirs] = milliseconds([PEERS, "-c", "from langgraph.graph import StateGraph"], ENV)
    for what, command, share in (
        ("`import tuppence`", ["-c", "import tuppence"], 3),
        ("`from tuppence import Workflow`", ["-c", "from tuppence import Workflow"], 3),
        ("`tuppence --help`", ["-m", "tuppence", "--help"], 2),
    ):
        ours, *earlier = milliseconds([sys.executable, *command], *filter(None, (ENV, EARLIER_ENV)))
        if earlier:
            COMPARED[what] = ours, earlier[0]
        row(
            what,
            "{:.0f} ms",
            ours,
            theirs,
            {},
            f"1/{share} of importing `StateGraph`; is {ours / theirs:.2f}",
            ours <= theirs / share,
        )


def model_call():
    command = [sys.executable, "-m", "tests.support.provider", "--delay", "0.2", "--text", REPLY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as provider:
        try:
            url = provider.stdout.readline().split()[-1]
            theirs = measure("model_call", "peers.litellm_calls", url)
            streamed = measure("model_call", "peers.litellm_streams", url)
            others = {"LiteLLM's bare call": theirs, "streamed": streamed}
            for name in ("compatible", "openai", "anthropic"):
                ours = in_turns("model_call", CALLS, [], url, name)[CALLS]
                what = f"CPU a streamed `{name}:` call, with its run, journal and budget"
                row(what, "{:.1f} ms", ours, None, others, "under LiteLLM's bare call", ours < theirs)
        finally:
            provider.kill()


def scaling():
    for what, name in (("chain", "longer_chain"), ("fan-out", "wider_fan")):
        growth = in_turns(name, OURS, [])[OURS]
        row(
            f"Time for ten times the {what} (1,000 to 10,000)",
            "{:.1f}x",
            growth,
            None,
            {},
            "at most 12x",
            growth <= 12,
        )
    subprocess.run([sys.executable, "-m", "benchmarks.scaling"], check=True)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (chain, many_runs, critical_path, stored, start_up, model_call, scaling)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", required=True, help="a Python that has the packages of benchmarks/peers.txt"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--earlier", metavar="FOLDER", help="a checkout of another version, to compare with")
    arguments = parser.parse_args()
    EARLIER_ENV = arguments.earlier and ENV | {"PYTHONPATH": os.path.abspath(f"{arguments.earlier}/src")}
    PEERS = arguments.peers
    print("| Measure | Tuppence | LangGraph's best | Others | Target |\n|---|---|---|---|---|", flush=True)
    for name in arguments.only:
        parts[name]()
    if COMPARED:
        print("\n| Measure | Now | Earlier | Ratio |\n|---|---|---|---|")
    for what, (now, earlier) in COMPARED.items():
        print(f"| {what} | {now:.4g} | {earlier:.4g} | {now / earlier:.2f} |")
