"""Budgets and estimates, against a provider that bills for files as the providers' documentation says.

The formulas are from the guides to vision and PDFs of Anthropic, OpenAI and Google. The provider measures
what it is sent, and uses nothing of `providers.images`.
"""

import asyncio
import json
import random
import re
from math import ceil, sqrt

import pypdfium2
import pytest
from typer.testing import CliRunner

from tests.support.documents import carried, data_url, opened, pdf, picture, scan
from tests.support.flows import events, flow, write
from tests.support.provider import Answer, Provider
from tuppence import File
from tuppence.cli.app import app
from tuppence.costs.estimate.ceiling import ceilings
from tuppence.providers.protocol import Usage

PRICE = {"input": 1, "output": 1}  # so a token costs 1,000 nano-dollars
READ = {"id": "read", "files": "input.file", "input": "Read this.", "max_tokens": 5}


def in_patches(side, most, factor=1):
    def tokens(width, height):
        scale = min(1, sqrt(most * side * side / (width * height)))
        return ceil(factor * min(most, ceil(width * scale / side) * ceil(height * scale / side)))

    return tokens


def in_tiles(base, each):
    def tokens(width, height):
        scale = min(1, 2048 / max(width, height), 768 / min(width, height))
        return base + each * ceil(width * scale / 512 - 1e-9) * ceil(height * scale / 512 - 1e-9)

    return tokens


def gemini_2(width, height):
    if max(width, height) <= 384:
        return 258
    tile = min(768, max(256, min(width, height) // 1.5))
    return 258 * ceil(width / tile) * ceil(height / tile)


FORMULAS = {
    "anthropic:claude-opus-4-7": in_patches(28, 4784),
    "openai:gpt-5.4": in_patches(32, 10_000, 1.2),
    "openai:gpt-4.1-nano": in_patches(32, 1536, 2.46),
    "openai:gpt-4o": in_tiles(85, 170),
    "openai:gpt-4o-mini": in_tiles(2833, 5667),
    "google:gemini-3-pro": lambda width, height: 1120,
    "google:gemini-2.0-flash": gemini_2,
}


def billing(model, counts=True):
    def tokens(data):
        if not data.startswith(b"%PDF"):
            return FORMULAS[model](*opened(data).size)
        pages = pypdfium2.PdfDocument(data)
        if "gemini" in model:
            return 560 * len(pages)
        # An image of each page, here at 200 dots an inch, and its text at a token for each character.
        drawn = sum(FORMULAS[model](1654, 2339) + page.get_textpage().count_chars() for page in pages)
        return drawn + sum(map(len, re.findall(rb"/V \((.*?)\)", data)))  # and what a form's fields hold

    def answer(asked):
        read = len(asked.prompt) + sum(map(tokens, carried(asked.body)))
        if asked.path.endswith("_tokens"):
            return Answer(body={"input_tokens": read}) if counts else Answer(status=404, body={})
        return Answer("Done", usage=Usage(read, asked.max_tokens))

    return answer


def any_file(dice):
    if dice.random() < 0.6:
        sides = [dice.choice([dice.randint(1, 900), dice.randint(900, 2600)]), dice.randint(1, 900)]
        return picture(dice.sample(sides, 2), "JPEG")
    dense = "\n".join(f"{dice.getrandbits(400):x}" for _ in range(dice.choice([1, 150])))
    return dice.choice([scan(dice.randint(1, 3)), pdf(*[dense] * dice.randint(1, 3))])


@pytest.mark.parametrize("model", FORMULAS)
def test_no_hold_ceiling_or_budget_is_passed(model):
    dice = random.Random(model)
    for settings in ({}, {"pdf": "images", "max_image_size": dice.randint(100, 900)}):
        with Provider(billing(model)) as provider:
            step = {**READ, "for_each": "input.file", "files": "item"}
            reading = flow(step, models={"default": provider.model(model, price=PRICE, **settings)})
            input = {"file": [File(any_file(dice)) for _ in range(5)]}
            free = reading.run_sync(input)
            assert free.status == "completed", free.error
            holds = {started["call"]: started["hold"] for started in events(free.run_id, "call_started")}
            for finished in events(free.run_id, "call_finished"):
                assert 20_000 < finished["cost"] <= holds[finished["call"]]
            given = events(free.run_id, "run_created")[0]["input"]
            assert sum(holds.values()) <= ceilings(reading._definition(), given)[0].no_retries
            budget, before = free.cost_usd * dice.uniform(0.5, 0.99), provider.billed
            capped = reading.run_sync(input, budget=budget)
            billed = provider.billed.input_tokens + provider.billed.output_tokens
            assert capped.status == "over_budget"
            assert (billed - before.input_tokens - before.output_tokens) / 1e6 <= budget
            assert asyncio.run(reading.resume(capped.run_id, budget=10)).cost_usd == free.cost_usd


@pytest.mark.parametrize("model", ["anthropic:claude-opus-4-7", "openai:gpt-4o"])
def test_text_that_only_the_provider_finds_in_a_pdf_does_not_pass_a_budget(model):
    field = f"<< /Subtype /Widget /FT /Tx /T (notes) /Rect [9 9 500 800] /V ({'x' * 30_000}) >>"
    input = {"file": File(pdf("A form", page=f"/Annots [{field}]"))}
    with Provider(billing(model)) as provider:
        steps = READ, {**READ, "id": "again", "depends_on": "read"}
        reading = flow(*steps, models={"default": provider.model(model, price=PRICE)})
        assert reading.run_sync(input, budget=0.02).status == "over_budget"
        assert not provider.billed.input_tokens
        provider.requests.clear()
        paid = reading.run_sync(input, budget=0.08)
        assert paid.status == "completed" and paid.cost_usd > 0.06
        assert [asked.path.endswith("_tokens") for asked in provider.requests] == [True, False, False]
    given = events(paid.run_id, "run_created")[0]["input"]
    assert paid.cost_usd * 1e9 < ceilings(reading._definition(), given)[0].no_retries


def test_a_pdf_that_is_not_counted_is_held_at_the_context_window_or_refused():
    with Provider(billing("openai:gpt-4o", counts=False)) as provider:
        windowed, unknown = (
            flow(
                READ, models={"default": provider.model("openai:unlisted", price=PRICE, **settings)}
            ).run_sync({"file": File(pdf("Total"))}, budget=1)
            for settings in ({"context_window": 300_000}, {})
        )
    assert 300_000 < events(windowed.run_id, "call_started")[0]["hold"] / 1000 < 300_200
    assert "Give the model a `context_window`" in unknown.error and not unknown.cost_usd


def test_parts_in_an_input_leave_an_estimate_open():
    part = {"type": "image_url", "image_url": {"url": data_url(picture((8, 8)))}}
    reading = flow({"id": "ask"}, models={"default": "openai:gpt-4o"})
    assert "Give them with --file" in str(ceilings(reading._definition(), [part]))


def test_a_model_with_no_formula_is_held_at_a_stated_number_that_can_be_set():
    with Provider("Done") as provider:
        for settings, tokens in (({}, 16_384), ({"image_tokens": 300}, 300)):
            model = provider.model(price=PRICE, **settings)
            result = flow(READ, models={"default": model}).run_sync({"file": File(picture())})
            assert tokens < events(result.run_id, "call_started")[0]["hold"] / 1000 < tokens + 200


def test_estimate_and_a_dry_run_count_files_and_what_scaling_saves(tmp_path, monkeypatch):
    def figures(step):
        write(tmp_path, step, models={"default": {"model": "anthropic:claude-opus-4-7", "price": PRICE}})
        commands = ["estimate", ".", "--file", "inbox/a.png"], ["batch", ".", "inbox", "--dry-run"]
        one, batch = (json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout) for words in commands)
        return one["without_retries_usd"] * 1e6, batch["usual_usd"] * 1e6

    monkeypatch.chdir(tmp_path)
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "a.png").write_bytes(picture((1400, 1400)))
    assert all(2500 < tokens < 2700 for tokens in figures(READ))
    assert all(625 < tokens < 825 for tokens in figures({**READ, "max_image_size": 700}))
    assert all(2500 < tokens < 3000 for tokens in figures({"id": "read", "max_tokens": 5}))
