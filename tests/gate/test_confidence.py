"""A cascade that moves up when a model is unsure, and examples that belong to one model."""

import math

import pytest

from tests.support.flows import events, flow, write
from tests.support.gateway import configuration
from tests.support.provider import Answer, Provider
from tuppence.engine.model_warnings import review
from tuppence.errors import WorkflowError
from tuppence.providers.wire.logprobs import Token, probability_of, tokens_in
from tuppence.workflow.loading import load
from tuppence.workflow.loading.configuration import read_gateway

PRICE = {"input": 1, "output": 1}
SHOWN = [{"input": "Where is it?", "output": "shipping"}]


def as_sure_as_asked(asked):
    if asked.model == "strong":
        return "right"
    return Answer(["gu", "ess"], probabilities=[float(asked.prompt), 0.9])


def cascade(provider, cheap="compatible:cheap", confidence=0.8, **keys):
    tiers = [provider.model(cheap, price=PRICE, **keys), provider.model("compatible:strong", price=PRICE)]
    return {"id": "label", "model": {"cascade": tiers, "confidence": confidence}}


@pytest.mark.parametrize(
    "cheap", ["compatible:cheap", "ollama:cheap", "openai:gpt-4.1-mini", "openrouter:meta-llama/llama-3-8b"]
)
def test_only_an_unsure_answer_moves_up(cheap):
    with Provider(as_sure_as_asked) as provider:
        sure, unsure = (flow(cascade(provider, cheap)).run_sync(chance) for chance in ("0.9", "0.85"))
    assert (sure.output, unsure.output) == ("guess", "right")
    assert "with a probability of 0.81" in events(sure.run_id, "routed")[0]["reason"]
    assert "probability of 0.765 is below 0.8" in events(unsure.run_id, "routed")[0]["reason"]
    assert "logprobs" not in provider.requests[-1].body


def test_the_cache_keeps_the_probability_and_never_gives_an_answer_that_lacks_one():
    with Provider(as_sure_as_asked) as provider:
        step = cascade(provider, cache="1d")
        flow({"id": "label", "model": step["model"]["cascade"][0]}).run_sync("0.9")
        assert [flow(step).run_sync("0.9").output for _ in range(2)] == ["guess", "guess"]
    assert ["logprobs" in asked.body for asked in provider.requests] == [False, True]


@pytest.mark.parametrize("refuses", [False, True])
def test_an_answer_with_no_probability_moves_up_with_a_warning(refuses):
    def script(asked):
        if refuses and "logprobs" in asked.body:
            return Answer(
                status=400, body={"error": {"message": "`logprobs` is not supported with this model"}}
            )
        return asked.model

    with Provider(script) as provider:
        result = flow(cascade(provider)).run_sync("hi")
    assert result.output == "strong"
    assert "compatible:cheap gave no probability" in str(result.steps["label"].warnings)


def test_check_warns_of_a_provider_that_has_no_probabilities(tmp_path):
    provider = Provider(port=1)  # never started, and never called
    [warning] = review(load(write(tmp_path, cascade(provider, "anthropic:claude-haiku-4-5"))))
    assert "gives no probabilities, so with `confidence` a router always moves up" in warning
    with pytest.raises(WorkflowError, match="from 0 to 1"):
        load(write(tmp_path, cascade(provider, confidence=90)))


@pytest.mark.parametrize(
    ("answer", "tokens", "probability"),
    [
        ('{"a": "x y"}', {'{"a': 0.1, '": "': 0.1, "x": 0.5, ' y"': 0.5, "}": 0.1}, 0.25),
        ('{"b": 12}', {'{"b": ': 0.1, "12": 0.5, "}": 0.1}, 0.5),
        ('{"a": "\\": 1"}', {'{"a": "': 0.1, '\\":': 0.5, ' 1"}': 0.5}, 0.25),
        ("yes", {"<think>yes?</think>": 0.1, "yes": 0.7, "<end>": 0.1}, 0.7),
        ("é", {"\ufffd": 0.5, "": 0.5}, 0.25),
        ("[]", {"[": 0.5, "]": 0.5}, 0.25),
    ],
)
def test_only_the_tokens_of_the_answers_values_count(answer, tokens, probability):
    found = probability_of(answer, [Token(text, math.log(chance)) for text, chance in tokens.items()])
    assert found == pytest.approx(probability)


@pytest.mark.parametrize("entry", [None, {"token": "a"}, {"token": "a", "logprob": math.nan}])
def test_a_garbled_token_is_never_sure(entry):
    assert probability_of("a", tokens_in([entry])) == 0


def test_a_models_examples_follow_the_agents_and_no_other_model_reads_them():
    with Provider(as_sure_as_asked) as provider:
        own = {"instructions": "Label it.", "examples": [{"input": "Paid twice", "output": "billing"}]}
        flow({**cascade(provider, examples=SHOWN), **own}).run_sync("0.1")
    cheap, strong = ([message["content"] for message in asked.messages] for asked in provider.requests)
    assert cheap == ["Label it.", "Paid twice", "billing", "Where is it?", "shipping", "0.1"]
    assert strong == ["Label it.", "Paid twice", "billing", "0.1"]


@pytest.mark.parametrize(("offered", "said"), [("coached", "`examples`"), ("careful", "`confidence`")])
def test_a_gateway_refuses_both(offered, said, tmp_path):
    provider = Provider(port=1)
    keys = {
        "models": {"coached": provider.model(examples=SHOWN)},
        "routers": {"careful": cascade(provider)["model"]},
    }
    with pytest.raises(WorkflowError, match=said):
        read_gateway([configuration(provider, tmp_path, offered=[offered], **keys)])
