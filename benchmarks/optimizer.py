"""What the optimiser saves on real embedded models, and whether its choice holds on fresh rows.

    python benchmarks/optimizer.py STREAMS FOLDER

STREAMS has banking-gold.jsonl.gz, in which each line has a `text` and its `gold` label. Those are Banking77
(Casanueva et al., PolyAI, CC BY 4.0). FOLDER gets the rows and the database, so the same command goes on
where it stopped. The prices are stand-ins. With the defaults, it makes 600 calls to the 1.7B model.
"""

import argparse
import gzip
import json
import subprocess
import sys
from pathlib import Path

from tuppence.optimize.evaluation import quality_kept

# Each intent has a word for the models to answer with, and one example, which is not from the data set.
INTENTS = {
    "card_arrival": ("delivery", "When will my new card get here?"),
    "change_pin": ("pin", "I want a different PIN."),
    "exchange_rate": ("exchange", "What rate do you use for euros?"),
    "lost_or_stolen_card": ("lost", "Someone took my card."),
    "request_refund": ("refund", "I want my money back for a purchase."),
    "terminate_account": ("close", "Please delete my account."),
    "top_up_failed": ("topup", "My top-up did not work."),
    "transfer_timing": ("transfer", "How long does a transfer take?"),
}
PRICES = {"cheap": {"input": 0.1, "output": 0.4}, "strong": {"input": 2, "output": 8}}


def rows_of(streams):
    """Each text once, in the stream's own shuffled order."""
    with gzip.open(streams / "banking-gold.jsonl.gz", "rt", encoding="utf-8") as lines:
        labels = {row["text"]: row["gold"] for row in map(json.loads, lines) if row["gold"] in INTENTS}
    shown = {example for _, example in INTENTS.values()}
    return [{"text": text, "intent": INTENTS[gold][0]} for text, gold in labels.items() if text not in shown]


def workflow(options):
    words = ", ".join(word for word, _ in INTENTS.values())
    step = {
        "id": "classify",
        "model": "strong",
        "instructions": f"Label the bank customer's message with one word: {words}.",
        "examples": [{"input": example, "output": word} for word, example in INTENTS.values()],
        "input": "{{.input.text}}",
        "temperature": 0,
        "max_tokens": 8,
    }
    models = {name: {"model": getattr(options, name), "price": price} for name, price in PRICES.items()}
    return {"id": "intents", "models": models, "steps": [step]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("streams", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--fresh", type=int, default=200, help="other rows, on which the choice is confirmed")
    parser.add_argument("--quality", type=float, default=0.9)
    parser.add_argument("--cheap", default="local:small")
    parser.add_argument("--strong", default="local:large")
    options = parser.parse_args()
    folder, rows = options.folder, rows_of(options.streams)
    if len(rows) < options.rows + options.fresh:
        parser.error(f"the stream has only {len(rows):,} rows with these intents")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workflow.yaml").write_text(json.dumps(workflow(options)), encoding="utf-8")
    for name, some in (("rows", rows[: options.rows]), ("fresh", rows[options.rows :][: options.fresh])):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, some)), encoding="utf-8")

    def tuppence(command, *more):
        common = "workflow.yaml", "--expected", "intent", "--db", "tuppence.db", "--json"
        words = [sys.executable, "-m", "tuppence", command, *common, *map(str, more)]
        return json.loads(subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)

    study = "--data", "rows.jsonl", "--limit", options.rows, "--candidates", "cheap", "--budget", 5
    found = tuppence("optimize", *study, "--quality", options.quality, "--out", "cheaper.yaml")
    for option in found["steps"][0]["options"] if found["steps"] else ():
        name = option["name"] + (" (dropped early)" if option["dropped_after"] else "")
        print(f"{name}: saves {option['saving']:.1%}, keeps {option['quality']['value']:.1%}")
    print("", *found["summary"], sep="\n")
    if found["chosen"]:
        fresh = "--data", "fresh.jsonl", "--limit", options.fresh
        confirm(
            *(tuppence("eval", *fresh, *more) for more in ((), ("--config", "cheaper.yaml"))), options.quality
        )


def confirm(before, after, target):
    usual = {row["line"]: row["score"] for row in before["rows"]}
    kept = quality_kept(
        [row["score"] for row in after["rows"]], [usual[row["line"]] for row in after["rows"]]
    )
    saving = 1 - after["row_cost_usd"] / before["row_cost_usd"]
    print(
        f"\nOn {len(usual)} fresh rows it saves {saving:.1%}, and "
        f"scores {after['score']['value']:.1%} against {before['score']['value']:.1%}. That keeps "
        f"{kept.value:.1%} ({kept.low:.1%} to {kept.high:.1%}), which "
        f"{'confirms' if kept.low >= target else 'does not confirm'} the quality of {target:.0%}."
    )


if __name__ == "__main__":
    main()
