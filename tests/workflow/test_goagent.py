import pytest

from tuppence.workflow.definition import Overrides
from tuppence.workflow.key_file import read_key
from tuppence.workflow.loading import load
from tuppence.workflow.templates import render_text

SERVER = """
    llm: {provider: openai, api_key: sk-SECRET, base_url: "http://localhost:9/v1", model: m, max_tokens: 64}
    api: {request_timeout: 30, max_retries: 2, retry_delay: 1}
    agents:
      leader: {id: boss, max_steps: 9, max_parallel_tasks: 4}
      sub:
        - {id: cook-1, type: cook, name: Baker, category: bread, max_retries: 0, timeout: 7}
        - {id: cook-2, type: cook, name: Roaster}
    prompts:
      recommendation: 'As {{.category}}: {{.input}} Reply as {"items": [{"name": ""}]}'
      other: "{{.anything}}"
    output: {format: table}
    memory: {enabled: true}
    """
FLOW = """
    steps:
      - {id: bake, agent_type: cook, input: "Bake {{.input}}."}
      - {id: roast, agent_type: cook-2, timeout: 5s, retry_policy: {max_attempts: 2}}
      - {id: serve, agent_type: leader, depends_on: [bake, roast]}
      - {id: wash}
    """


@pytest.fixture
def server(write):
    return write(SERVER, "server.yaml")


def test_the_server_file_gives_the_model_agents_and_defaults(server, write):
    flow = load(write(FLOW))
    model = flow.resolve(None)
    assert (model.model, model.base_url, model.max_tokens) == ("compatible:m", "http://localhost:9/v1", 64)
    assert [flow.agent_of(step).name for step in flow.steps] == ["cook-1", "cook-2", "boss", "default"]
    assert flow.agent_of(flow.steps[0]).instructions == "You are Baker, a specialist in bread."
    limits = [(s.timeout, s.retry_policy.max_attempts, s.retry_policy.initial_delay) for s in flow.steps]
    assert limits == [(7, 1, 1), (5, 2, 0.5), (30, 3, 1), (30, 3, 1)]
    assert (flow.concurrency, flow.display) == (4, "table")
    assert flow.notices == ("server.yaml: Tuppence does not use prompts.other, memory",)


def test_the_leader_may_merge_in_its_settings(write):
    write(SERVER.replace("max_parallel_tasks: 4", "<<: {max_parallel_tasks: 5}"), "server.yaml")
    assert load(write(FLOW)).concurrency == 5


def test_the_recommendation_wraps_each_input(server, write):
    names = {"input": "rye", "bake": "A", "roast": "B"}
    prompts = [render_text(step.input, names) for step in load(write(FLOW)).steps[:3]]
    wrapped = ["As bread: Bake rye.", "As cook: rye", "As general: A\n\nB"]
    assert prompts == [text + ' Reply as {"items": [{"name": ""}]}' for text in wrapped]


def test_the_key_stays_out_of_the_definition(server, write, monkeypatch):
    flow = load(write(FLOW))
    assert "SECRET" not in flow.frozen + repr(flow)
    assert read_key(flow.resolve(None).key_file) == "sk-SECRET"
    monkeypatch.setenv("LLM_API_KEY", "plain")
    assert read_key(str(server)) == "plain"
    monkeypatch.setenv("GOAGENT_LLM_API_KEY", "prefixed")
    assert read_key(str(server)) == "prefixed"


def test_the_environment_and_the_caller_override_the_model(server, write, monkeypatch):
    monkeypatch.setenv("LLM_PROVIDER", "ollama")
    monkeypatch.setenv("GOAGENT_LLM_MODEL", "q:7b")
    assert load(write(FLOW)).resolve(None).model == "ollama:q:7b"
    model = load(write(FLOW), Overrides(models={"default": "openai:x"})).resolve(None)
    assert (model.model, model.key_file) == ("openai:x", None)


def test_a_fault_points_into_the_server_file(write, faults):
    file = write(SERVER.replace("openai", "opnai").replace(".category", ".catgory"), "server.yaml")
    assert [(fault.file, fault.line) for fault in faults(FLOW)] == [(str(file), 1), (str(file), 9)]


def test_another_program_s_server_file_is_ignored(write):
    write("port: 80", "server.yaml")
    assert load(write("steps: [{id: a}]")).resolve(None).model == "local:small"
