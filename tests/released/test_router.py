"""router-1.json was written by the first release. Never write it again: later ones must read it as it is."""

import json
import random
from pathlib import Path

import pytest

from tests.support.commands import tuppence, tuppence_json
from tuppence.gate.learned import FittedRouter

FILE = Path(__file__).with_name("router-1.json")
TOPICS = ("a refund", "a parcel", "my password", "the contract", "a tax form", "die Rechnung", "发票")

# The first letter of the model for each of `rows(7, 120)`.
PICKS = (
    "smmmmmmmmsmsmsmsmmmmmmmsmssmmmmsmsmmmsmsscmmmsmmmmmsmmmmmsss"
    "msmmsmmsmmmmmsmmmsmmssmmmsmmmsmmmmmsmcmsmmmsmsmmmsmmsmmmmsmc"
)


def rows(seed, count):
    """Invented outcomes, in which the step, the words and the figures all matter. Seed 1 made the file."""
    draw = random.Random(seed).random  # the one method whose sequence Python keeps
    for number in range(count):
        task = "sign" if number % 40 == 0 else ("sort", "group/reply")[number % 2]
        topic, figures = int(draw() * len(TOPICS)), int(draw() * 9)
        sums = ", ".join(f"{draw() * 500:.2f}" for _ in range(figures))
        prompt = f"Can you help with {TOPICS[topic]}?\n{sums}" + " Thank you." * int(draw() * 4)
        hard = (topic in (3, 4)) + (figures > 5) + (task != "sort")
        outcomes = {
            model: {"score": int(hard <= skill or draw() < 0.1), "cost_usd": price * len(prompt) / 1e6}
            for model, skill, price in (("cheap", 0, 1), ("middle", 1, 4), ("strong", 3, 20))
        }
        yield {"task": task, "prompt": prompt, "outcomes": outcomes}


def saved(folder, found):
    (path := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, found)))
    return path


def test_it_makes_the_picks_that_it_made_when_it_was_written(tmp_path):
    picks = tuppence("router", "pick", FILE, saved(tmp_path, rows(7, 120))).stdout.split()
    assert "".join(model[0] for model in picks) == PICKS


@pytest.mark.parametrize("part", [{"terms": {}}, {"trees": []}])
def test_those_picks_depend_on_each_part_of_the_file(part):
    router = FittedRouter.load(FILE).model_copy(update=part)
    assert "".join(router.pick(row["task"], row["prompt"]).model[0] for row in rows(7, 120)) != PICKS


def test_it_still_knows_the_rows_that_it_was_fitted_on(tmp_path):
    assert tuppence_json("router", "eval", FILE, saved(tmp_path, rows(1, 400)))["fitted_on_share"] == 1


def test_a_newer_version_is_refused_with_what_to_do(tmp_path):
    (newer := tmp_path / "router.json").write_text(json.dumps(json.loads(FILE.read_text()) | {"version": 99}))
    said = tuppence("router", "pick", newer, saved(tmp_path, rows(7, 1)), code=2).stderr
    assert "version 99, newer than this Tuppence reads" in said and "Upgrade Tuppence" in said
