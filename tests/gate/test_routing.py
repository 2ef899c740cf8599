import pytest

from tests.support.flows import events, flow, query
from tests.support.provider import Answer, Provider
from tuppence import Tool, WorkflowError
from tuppence.engine.model_warnings import review

SCORE = {"type": "object", "properties": {"score": {"type": "number"}}, "required": ["score"]}


def routed(router, says, *before, **step):
    """Run a step through a router, with each model saying its own thing."""
    with Provider(
        lambda asked: says[asked.model](asked) if callable(says[asked.model]) else says[asked.model]
    ) as provider:
        models = {name: provider.model(f"ollama:{name}", price={"input": 1, "output": 1}) for name in says}
        last = {
            "id": "reply",
            "model": "router",
            "depends_on": [s["id"] for s in before],
            "input": "x",
            **step,
        }
        result = flow(*before, last, models=models, routers={"router": router}).run_sync("x")
    return result, [asked.model for asked in provider.requests]


def overhead():
    return query("SELECT model, calls FROM spend WHERE overhead > 0 ORDER BY 1")


@pytest.mark.parametrize(
    ("label", "model", "reason"),
    [
        ("complex", "dear", "is 'complex'"),
        ("Complex.\n", "dear", "is 'Complex.'"),
        ("odd", "cheap", "is 'odd', so the default"),
    ],
)
def test_by_picks_on_an_earlier_output_whose_cost_is_overhead(label, model, reason):
    router = {"by": "classify", "choices": {"simple": "cheap", "complex": "dear"}, "default": "cheap"}
    result, asked = routed(
        router, {"judge": label, "cheap": "c", "dear": "d"}, {"id": "classify", "model": "judge"}
    )
    assert (asked, overhead()) == (["judge", model], [("ollama:judge", 1)])
    assert events(result.run_id, "routed") == [
        {"router": "router", "model": f"ollama:{model}", "reason": f"classify {reason}"}
    ]


def test_by_gives_null_the_default_and_without_one_names_the_choices():
    before = {"id": "kind", "value": "x", "when": "false"}, {"id": "other", "value": 1}
    router = {"by": "kind.level", "choices": {"a": "cheap"}}
    assert routed(router | {"default": "dear"}, {"cheap": "c", "dear": "d"}, *before)[0].output == "d"
    assert "is null, which is none of a" in routed(router, {"cheap": "c"}, *before)[0].error


@pytest.mark.parametrize(
    ("cheap", "asked", "reason"),
    [
        ('{"score": 9}', ["cheap"], "its answer was accepted"),
        ('{"score": 1}', ["cheap", "dear"], "failed `output.score > 5`"),
        ('{"points": 9}', ["cheap", "dear"], "does not fit output_schema"),
        (Answer('{"sc', finish="length"), ["cheap", "dear"], "output limit"),
    ],
)
def test_a_cascade_moves_up_when_the_schema_or_the_test_fails(cheap, asked, reason):
    router = {"cascade": ["cheap", "dear"], "accept": "output.score > 5"}
    result, really = routed(router, {"cheap": cheap, "dear": '{"score": 9}'}, output_schema=SCORE)
    assert (result.output, really, result.steps["reply"].model) == (
        {"score": 9},
        asked,
        f"ollama:{asked[-1]}",
    )
    assert reason in events(result.run_id, "routed")[0]["reason"]
    assert overhead() == [("ollama:cheap", 1)] * (len(asked) - 1)


def test_the_top_of_a_cascade_is_kept_with_a_warning():
    result, _ = routed(
        {"cascade": ["cheap", "dear"], "accept": "output == 'yes'"}, {"cheap": "no", "dear": "maybe"}
    )
    assert result.output == "maybe"
    assert "no model's answer passed" in result.steps["reply"].warnings[0]


def test_a_cascade_does_not_repeat_a_tool_call_for_its_second_model():
    sent = []

    def send(to: str):
        sent.append(to)

    def model(final):
        return lambda asked: (
            final if asked.messages[-1]["role"] == "tool" else Answer(tool_calls=[("send", {"to": "x"})])
        )

    router = {"cascade": ["cheap", "dear"], "accept": "output == 'good'"}
    result, _ = routed(router, {"cheap": model("bad"), "dear": model("good")}, tools=[Tool(call=send)])
    assert (result.output, sent) == ("good", ["x"])


@pytest.mark.parametrize(("second", "output", "discarded"), [(" paris.", "Paris", 1), ("Lyon", "Nice", 2)])
def test_agree_moves_up_only_when_the_answers_differ(second, output, discarded):
    result, _ = routed(
        {"agree": ["a", "b"], "otherwise": "dear"}, {"a": "Paris", "b": second, "dear": "Nice"}
    )
    assert (result.output, len(overhead())) == (output, discarded)


def warnings(model, **keys):
    models = {"cheap": "openai:gpt-6-luna", "dear": "openai:gpt-6.2-sol"}
    return review(flow({"id": "a", "model": model}, models=models, **keys)._definition())


@pytest.mark.parametrize(
    "router",
    [
        lambda low, high: {"cascade": [low, high], "accept": "output"},
        lambda low, high: {"agree": [low, low], "otherwise": high},
        lambda low, high: {"by": "input", "choices": {"complex": high, "simple": low}},
    ],
)
def test_check_warns_of_a_lower_tier_that_is_priced_above_a_higher(router):
    assert warnings(router("cheap", "dear")) == []
    assert "lower tier openai:gpt-6.2-sol is priced above" in warnings(router("dear", "cheap"))[0]


def test_check_warns_of_deprecated_and_unpriced_models():
    assert "deprecated" in warnings("google:gemini-3-pro-preview")[0]
    assert "no known price" in warnings("openai:no-such-model")[0]
    with pytest.raises(WorkflowError, match="a budget cannot cover it"):
        warnings("openai:no-such-model", budget=1)


@pytest.mark.parametrize("first", [Answer("no JSON"), Answer(""), Answer(["{", "}"], break_after=1)])
def test_an_answer_that_is_asked_for_again_is_overhead(first):
    answers = iter([first, '{"score": 1}'])
    retried = {"output_schema": SCORE, "retry_policy": {"initial_delay": 0}}
    result, _ = routed({"by": "input", "choices": {"x": "m"}}, {"m": lambda _: next(answers)}, **retried)
    assert result.output == {"score": 1}
    assert query("SELECT overhead FROM calls ORDER BY id") == [(1,), (0,)]
