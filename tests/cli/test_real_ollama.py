"""Whole workflows on a real Ollama."""

import pytest

from tests.support.commands import tuppence_json
from tests.support.flows import write
from tests.support.ollama import ollama

SERVER = """\
llm: {{provider: ollama, api_key: "", base_url: "{url}", model: tiny, timeout: 300, max_tokens: 12}}
agents:
  leader: {{id: lead, max_parallel_tasks: 2}}
  sub:
    - {{id: agent-poet, type: poet, name: Poet}}
"""
WORKFLOW = """\
id: verse
steps:
  - {id: first-line, agent_type: poet, input: "One line on {{.input}}"}
  - {id: title, agent_type: poet, input: "A title for {{.input}}"}
  - {id: second-line, depends_on: [first-line, title], input: "Go on from: {{.first-line}}"}
"""


@pytest.fixture(scope="module")
def url():
    with ollama(context=1024) as url:
        yield url


def test_a_workflow_in_goagents_format_runs(tmp_path, url):
    (tmp_path / "server.yaml").write_text(SERVER.format(url=url))
    (tmp_path / "workflow.yaml").write_text(WORKFLOW)
    result = tuppence_json("run", tmp_path, "rain")
    assert [(step["model"], step["output_tokens"] > 0) for step in result["steps"]] == [
        ("ollama:tiny", True)
    ] * 3
    assert (result["output"], result["cost_usd"]) == (result["steps"][2]["output"], 0)


def test_a_schema_is_met_and_a_prompt_longer_than_the_context_is_an_error(tmp_path, url):
    schema = {"type": "object", "properties": {"mood": {"enum": ["glad", "sad"]}}, "required": ["mood"]}
    steps = (
        {"id": "mood", "input": "I won!", "output_schema": schema},
        {"id": "long", "input": "blue sky " * 2000},
    )
    path = write(
        tmp_path, *steps, models={"default": {"model": "ollama:tiny", "base_url": url, "temperature": 0}}
    )
    mood, long = tuppence_json("run", path, code=1)["steps"]
    assert mood["output"]["mood"] in ("glad", "sad")
    assert "context" in long["error"]
