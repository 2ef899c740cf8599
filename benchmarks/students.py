"""How much a student saves on streams of labelled text, and whether it keeps its promise.

    python benchmarks/students.py STREAMS batch gateway           # the product, with a loopback teacher
    python benchmarks/students.py STREAMS shuffles changes speed  # its learner, on embeddings made once
    python benchmarks/students.py STREAMS tracer --peer PYTHON

STREAMS is a folder of NAME.jsonl.gz files, in which each line has a `text` and the `teacher`'s answer.
docs/benchmarks.md says where they come from. PYTHON is that of an environment that has `tracer-llm`.
"""

import argparse
import asyncio
import gzip
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cached_property
from pathlib import Path

import aiohttp
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.commands import spawn, tuppence, tuppence_json
from tests.support.provider import Provider
from tuppence.gate.student.classifier import Features, LabelledInput, fit
from tuppence.gate.student.learner import Learner, TrainedState
from tuppence.gate.student.numerics import one_thread
from tuppence.gate.student.tally import MAX_EXAMPLES
from tuppence.gate.student.trial import HistoryTrial
from tuppence.workflow.labels import declared_values, label_of

AGREEMENT = 0.95
PRICE = {"input": 2, "output": 10}
INSTRUCTIONS = "Say which label fits the text."


class Stream:
    def __init__(self, file, cache):
        self.name, self._cache = file.name.partition(".")[0], cache
        with gzip.open(file, "rt", encoding="utf-8") as lines:
            self.texts, self.labels = zip(
                *((r["text"], r["teacher"]) for r in map(json.loads, lines)), strict=True
            )
        self.values = sorted(set(self.labels))
        fields = {"properties": {"label": {"enum": self.values}}, "required": ["label"]}
        self.schema = {"type": "object", **fields, "additionalProperties": False}

    def teacher(self):
        """A text that comes twice gets its first answer both times."""
        self.answers = dict(zip(self.texts[::-1], self.labels[::-1], strict=True))
        return Provider(lambda asked: json.dumps({"label": self.answers[asked.prompt]}))

    @cached_property
    def learner(self):
        return Learner(None)

    @cached_property
    def rows(self):
        """Each text's features, with its label."""
        if not (file := self._cache / f"{self.name}.npz").exists():
            vectors, words = zip(*(self.learner.read(text, []).features for text in self.texts), strict=True)
            np.savez(file, np.stack(vectors), np.concatenate(words), np.cumsum([*map(len, words)]))
        vectors, words, ends = np.load(file).values()
        return list(zip(map(Features, vectors, np.split(words, ends[:-1])), self.labels, strict=True))

    def tried(self, rows, seed=0):
        """For each call, whether the student answered it, and whether it did so wrongly."""
        labels = [label_of({"label": label}) for _, label in rows]
        trial = HistoryTrial(self.learner.meaning_of, declared_values(self.schema), AGREEMENT, seed=seed)
        with one_thread():
            answers = list(trial.answers([features for features, _ in rows], labels))
        return np.array([(bool(a), bool(a) and a != b) for a, b in zip(answers, labels, strict=True)]).T


def report(what, answered, wrong, more=""):
    saved, late = np.mean(answered), np.mean(answered[-len(answered) // 4 :])
    print(
        f"{what}: {saved:.1%} not paid for, {late:.1%} in the last quarter, "
        f"agreement {1 - np.mean(wrong):.1%}{more}"
    )


def report_served(what, stream, provider, given, db):
    paid = Counter(asked.prompt for asked in provider.requests)
    answered = [(paid.subtract([text]), paid[text] < 0)[1] for text in stream.texts]
    wrong = [label != stream.answers[text] for label, text in zip(given, stream.texts, strict=True)]
    (student,) = tuppence_json("students", "--db", db)["students"]
    least, most = student["agreement_interval"]
    assert student["answered"] == sum(answered)
    report(f"{stream.name}, {what}", answered, wrong, f" (it says {least:.1%} to {most:.1%})")


def batch(stream, options):
    with tempfile.TemporaryDirectory() as temporary, stream.teacher() as provider:
        folder = Path(temporary)
        teacher = provider.model("compatible:teacher", price=PRICE)
        step = {
            "id": "classify",
            "model": {"teacher": teacher, "agreement": AGREEMENT},
            "input": "{{.input.text}}",
        }
        step |= {"instructions": INSTRUCTIONS, "output_schema": stream.schema}
        (folder / "flow.yaml").write_text(json.dumps({"id": "stream", "steps": [step]}))
        (folder / "rows.jsonl").write_text(
            "".join(json.dumps({"text": text}) + "\n" for text in stream.texts)
        )
        tuppence("batch", "flow.yaml", "rows.jsonl", "--out", "out.jsonl", "--db", "store.db", cwd=folder)
        given = [
            json.loads(line)["output"]["label"] for line in (folder / "out.jsonl").open(encoding="utf-8")
        ]
        report_served("batch", stream, provider, given, folder / "store.db")


def gateway(stream, options):
    with tempfile.TemporaryDirectory() as temporary, stream.teacher() as provider:
        folder = Path(temporary)
        router = {"teacher": provider.model("compatible:teacher", price=PRICE), "agreement": AGREEMENT}
        configuration = {"routers": {"labels": router}, "gateway": {"models": ["labels"]}}
        (folder / "gateway.yaml").write_text(json.dumps(configuration))
        server = spawn("serve", "--config", "gateway.yaml", "--port", 0, "--db", "store.db", cwd=folder)
        try:
            url = next(word for line in server.stderr for word in line.split() if word.startswith("http"))
            given, cpu, pings = asyncio.run(
                _through_gateway(stream, url.rstrip(".,"), psutil.Process(server.pid))
            )
        finally:
            server.terminate()
            server.communicate()
        report_served("gateway", stream, provider, given, folder / "store.db")
        print(f"  {1000 * cpu / len(given):.1f} ms of the server's CPU for each call, with its studies")
        usual, slow, worst = 1000 * np.quantile(pings, [0.5, 0.99, 1])
        print(f"  /healthz meanwhile: median {usual:.0f} ms, 99th percentile {slow:.0f}, at most {worst:.0f}")


async def _through_gateway(stream, url, server):
    given, waiting, pings = {}, enumerate(stream.texts), []
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": stream.schema}}

    async def app(http):
        for at, text in waiting:
            messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": text}]
            body = {"model": "labels", "messages": messages, "response_format": wanted}
            async with http.post("/v1/chat/completions", json=body) as reply:
                given[at] = json.loads((await reply.json())["choices"][0]["message"]["content"])["label"]

    async def ping(http):
        while len(given) < len(stream.texts):
            began = time.perf_counter()
            async with http.get("/healthz"):
                pings.extend([time.perf_counter() - began] if len(given) > 50 else [])
            await asyncio.sleep(0.05)

    before = sum(server.cpu_times()[:2])
    async with aiohttp.ClientSession(url, raise_for_status=True) as http:
        await asyncio.gather(ping(http), *(app(http) for _ in range(4)))
    return [given[at] for at in sorted(given)], sum(server.cpu_times()[:2]) - before, pings


def shuffles(stream, options):
    """With `--noise`, the teacher gives that share of its answers at random."""
    rows, found = stream.rows, []
    for seed in range(options.shuffles):
        draw = random.Random(seed)
        some = draw.sample(rows, min(len(rows), options.rows))
        some = [(x, draw.choice(stream.values) if draw.random() < options.noise else y) for x, y in some]
        answered, wrong = stream.tried(some, seed)
        so_far = 1 - np.cumsum(wrong) / np.arange(1, len(wrong) + 1)
        found.append((answered.mean(), so_far[-1], so_far[-1] < AGREEMENT, so_far.min() < AGREEMENT))
    saved, agreement, broken, ever = np.array(found).T
    print(
        f"{stream.name}, {len(found)} shuffles of {len(some):,} rows: broken in {broken.sum():.0f} at the "
        f"end and in {ever.sum():.0f} at any time. "
        f"Agreement {agreement.mean():.1%}, at worst {agreement.min():.1%}. "
        f"Not paid for: {saved.mean():.1%}, from {saved.min():.1%} to {saved.max():.1%}"
    )


def changes(stream, options):
    rows, values = stream.rows[: options.rows], stream.values
    half, draw = len(rows) // 2, random.Random(0)
    report(f"{stream.name}, random labels", *stream.tried([(x, draw.choice(values)) for x, _ in rows[:2000]]))

    swapped = dict(zip(values, [*values[1:], values[0]], strict=True))
    answered, wrong = stream.tried([*rows[:half], *((x, swapped[y]) for x, y in rows[half:])])
    usual, shares = (
        answered[half - 200 : half].mean(),
        np.convolve(answered[half:], np.ones(200) / 200, "valid"),
    )
    stopped = np.flatnonzero(np.convolve(answered[half:], np.ones(10), "valid") == 0)[0]
    back = [stopped + np.flatnonzero(shares[stopped:] >= part * usual)[:1] + 100 for part in (0.5, 0.9)]
    half_back, mostly_back = (f"{calls[0]:,}" if len(calls) else "no number of" for calls in back)
    report(f"{stream.name}, all labels swapped halfway", answered, wrong)
    print(
        f"  It stopped after {stopped} calls and {wrong[half : half + stopped].sum()} wrong answers. "
        f"It had half of its share back after {half_back} calls, and nine tenths after {mostly_back}"
    )

    for seed in range(3 if len(values) >= 6 else 0):
        draw = random.Random(seed)
        unseen = set(draw.sample(values, len(values) // 3))
        old, new = ([row for row in stream.rows if (row[1] in unseen) == is_new] for is_new in (False, True))
        size = min(half, len(old) // 2)
        answered, wrong = stream.tried(
            old[:size] + [(new if draw.random() < 1 / 3 else old).pop() for _ in range(size)], seed
        )
        after = f", {1 - wrong[size:].mean():.1%} after the change"
        after += f", {1 - wrong[size : size + 500].mean():.1%} in its first 500 calls"
        report(f"{stream.name}, a third turns to unseen labels", answered, wrong, after)


def speed(stream, options):
    """Reading a text and guessing, with as many examples as a student keeps."""
    given = [LabelledInput(x, label_of({"label": y}), False) for x, y in stream.rows[:MAX_EXAMPLES]]
    began = time.process_time()
    with one_thread():
        known = TrainedState(classifier=fit(given, declared_values(stream.schema), stream.learner.meaning_of))
    fitted = time.process_time()
    for text in stream.texts[-200:]:
        stream.learner.guess(text, known, ())
    each, size = (time.process_time() - fitted) / 200, len(known.row().data)
    print(
        f"{stream.name}: {1000 * each:.1f} ms for a guess, "
        f"{fitted - began:.1f} s for a study, {size / 1e6:.1f} MB"
    )


def tracer(stream, options):
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "vectors.npy"), np.stack([features.vector for features, _ in stream.rows]))
        Path(folder, "rows.json").write_text(json.dumps([stream.texts, stream.labels]))
        peer = Path(__file__).with_name("contenders") / "tracer_llm.py"
        subprocess.run([options.peer, "-I", peer, folder, str(AGREEMENT)], check=True)
        answers = json.loads(Path(folder, "answers.json").read_text())
    wrong = [answer not in (None, label) for answer, label in zip(answers, stream.labels, strict=True)]
    report(f"{stream.name}, TRACER", [answer is not None for answer in answers], wrong)


if __name__ == "__main__":
    measures = {each.__name__: each for each in (batch, gateway, shuffles, changes, speed, tracer)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("streams", type=Path)
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--only", default="*", help="The name of one stream.")
    parser.add_argument("--shuffles", type=int, default=200)
    parser.add_argument("--rows", type=int, default=10**9, help="The most rows in a shuffle or a change.")
    parser.add_argument("--noise", type=float, default=0.0)
    parser.add_argument("--peer")
    parser.add_argument("--cache", type=Path, help="A folder in which to keep the embeddings.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare:
        for file in sorted(options.streams.glob(f"{options.only}.jsonl.gz")):
            stream = Stream(file, options.cache or Path(spare))
            for name in options.measures:
                measures[name](stream, options)
