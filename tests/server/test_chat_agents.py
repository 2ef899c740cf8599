import openai
import pytest

from tests.support.flows import flow
from tests.support.provider import Answer
from tests.support.server import serving
from tuppence import Agent

LOOK = [("look_up", {})]
WORDS, LONG = ["It ", "has ", "shipped."], ["word " * 30] * 3


def look_up():
    return "shipped"


@pytest.fixture(scope="module")
def client(priced, tmp_path_factory):
    tools = [look_up, Agent(name="helper", description="Helps")]
    workflows = (
        flow({"id": "ask", "tools": tools}, id="agent", models={"default": priced}),
        flow({"id": "echo", "value": "{{.last_message}}|{{.input}}"}, id="echo"),
    )
    with (
        serving(*workflows, db=tmp_path_factory.mktemp("chat") / "store.db") as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("turns", "streamed"),
    [
        ([Answer(tool_calls=LOOK), Answer(WORDS)], WORDS),
        ([Answer(LONG)], [LONG[0] * 2, LONG[0]]),
        ([Answer("Let me look.", LOOK), Answer("Once more.", LOOK), Answer(LONG)], [LONG[0] * 2, LONG[0]]),
        ([Answer(tool_calls=[("helper", {"input": "x"})]), Answer("Not for you"), Answer(WORDS)], WORDS),
        (
            [
                Answer(tool_calls=LOOK),
                Answer(["<tool", '_call>{"name": "look_up"}</tool_call>']),
                Answer(WORDS),
            ],
            ["".join(WORDS)],
        ),
        ([Answer(["x" * 201], LOOK), Answer(WORDS)], ["x" * 201, "\n\n", "".join(WORDS)]),
    ],
    ids=["after a tool", "no tool", "asides", "a helper", "a call as text", "a long aside"],
)
def test_an_agent_with_tools_streams_its_final_answer(client, script, turns, streamed):
    answers = iter(turns)
    script.answer = lambda asked: next(answers)
    said = [{"role": "user", "content": "hi"}]
    chunks = client.chat.completions.create(model="agent", messages=said, stream=True)
    assert [text for chunk in chunks if (text := chunk.choices[0].delta.content)] == streamed


def test_the_last_message_has_a_name_of_its_own(client):
    def echoed(*messages):
        return client.chat.completions.create(model="echo", messages=messages).choices[0].message.content

    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}
    assert (echoed(system, user), echoed(user)) == ("hi|Be brief.\n\nhi", "hi|hi")
