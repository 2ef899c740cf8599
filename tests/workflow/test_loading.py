import gc
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import BaseModel

from tuppence.errors import WorkflowError
from tuppence.workflow import loading
from tuppence.workflow.definition import Agent, Definition, Overrides, Tool
from tuppence.workflow.loading import build, extend, load

FLOW = """
    variables: {n: 1, loud: false, tone: dry}
    models: {default: "openai:own", cheap: "local:tiny"}
    steps: [{id: a, input: "{{.input}}"}, {id: g, steps: [{id: b}, {id: c}]}, {id: h, steps: [{id: c}]}]
    """


class Plan(BaseModel):
    city: str


def test_each_layer_beats_the_ones_before_it(write, monkeypatch):
    file = write(FLOW)

    def default(**overrides):
        return load(file.parent, Overrides(**overrides)).resolve(None).name

    assert default() == "own"
    write("models: {default: 'openai:beside'}", "tuppence.yaml")
    assert default() == "beside"
    configs = [str(write(f"models: {{default: 'openai:{name}'}}", f"{name}.yaml")) for name in ("one", "two")]
    assert default(configs=configs) == "two"
    monkeypatch.setenv("TUPPENCE_MODEL", "openai:environment")
    assert default(configs=configs) == "environment"
    assert default(configs=configs, models={"default": "openai:flag"}) == "flag"
    assert load(file).resolve("cheap").model == "local:tiny"


def test_a_router_may_replace_an_alias(write):
    write("routers: {cheap: {cascade: [default]}}\nbudget: 0.10", "tuppence.yaml")
    flow = load(write(FLOW))
    assert (flow.resolve("cheap").cascade, flow.budget) == (("default",), 0.1)


def test_assign_takes_a_place_or_a_unique_id(write):
    write("assign: {b: 'openai:weak', a: cheap}", "tuppence.yaml")
    flow = load(write(FLOW), Overrides(assign={"g/b": "openai:x", "h/c": "cheap"}))
    models = {place: step.model for place, step, _ in flow.walk() if step.model}
    assert models == {"a": "cheap", "g/b": "openai:x", "h/c": "cheap"}


def test_a_variable_takes_the_declared_type(write):
    flow = load(write(FLOW), Overrides(variables={"n": "2.5", "loud": "True", "tone": "7"}))
    assert flow.variables == {"n": 2.5, "loud": True, "tone": "7"}


def test_a_name_that_only_the_caller_gives_is_accepted_if_it_is_used(write):
    given = Overrides(variables={"x": "1"}, models={"m": "local:tiny"})
    flow = load(write("steps: [{id: a, model: m, input: '{{.x}}'}]"), given)
    assert (flow.variables, flow.overrides) == ({"x": "1"}, given)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"variables": {"tnoe": "x"}}, "did you mean 'tone'"),
        ({"variables": {"n": "many"}}, "must be a number"),
        ({"models": {"chep": "local:tiny"}}, "did you mean 'cheap'"),
        ({"models": {"default": "antropic:x"}}, "did you mean 'anthropic'"),
        ({"assign": {"c": "cheap"}}, "several steps"),
        ({"assign": {"zz": "cheap"}}, "no step 'zz'"),
        ({"assign": {"g": "cheap"}}, "no effect"),
    ],
)
def test_a_bad_override_gets_a_hint(faults, overrides, words):
    (fault,) = faults(FLOW, **overrides)
    assert words in str(fault)


def test_a_configuration_fault_names_its_own_file(write, faults):
    config = write("model: {}\nmodels:\n  cheap: {model: 'openai:x', temprature: 1}", "c.yaml")
    assert [(f.file, f.line) for f in faults(FLOW, configs=[str(config)])] == [
        (str(config), 1),
        (str(config), 3),
    ]


def test_paths_are_relative_to_the_file_that_names_them(write, tmp_path):
    write("{}", "conf/fit.json")
    write("def look(): return 'conf'", "conf/kit.py")
    config = write(
        """
        models: {cheap: "local:m/a.gguf", hub: "local:hf.co/o/r/a.gguf"}
        routers: {r: {learned: fit.json}}
        tools: {look: "kit:look", server: {mcp: python kit.py}}
        """,
        "conf/c.yaml",
    )
    flow = load(write(FLOW), Overrides(configs=[str(config)]))
    assert flow.models["cheap"] == f"local:{tmp_path}/conf/m/a.gguf"
    assert flow.models["hub"] == "local:hf.co/o/r/a.gguf"
    assert flow.routers["r"].learned == f"{tmp_path}/conf/fit.json"
    assert flow.tools["server"].mcp == ("python", f"{tmp_path}/conf/kit.py")
    assert Definition.thaw(flow.frozen).tools["look"].call.load(flow.folder)() == "conf"


def test_an_included_workflow_takes_the_outer_models(write):
    write(
        "models: {cheap: 'openai:inner', own: 'openai:own'}\nsteps: [{id: x, model: cheap}]",
        "sub/workflow.yaml",
    )
    flow = load(write("models: {cheap: 'local:tiny'}\nsteps: [{id: a, workflow: sub}]"))
    inner = flow.steps[0].workflow
    assert (inner.id, inner.models) == ("sub", {"cheap": "local:tiny", "own": "openai:own"})
    assert Definition.thaw(flow.frozen) == flow


def test_an_included_workflow_sees_only_its_own_names(write, faults):
    inner = write("steps:\n- {id: x, input: '{{.v}}'}", "inner.yaml")
    (fault,) = faults(
        "variables: {v: 1}\nsteps: [{id: a, workflow: inner.yaml}, {id: b, workflow: inner.yaml}]"
    )
    assert (fault.file, fault.line) == (str(inner), 2)


def test_an_include_cycle_is_shown(write, faults):
    write("steps: [{id: x, workflow: workflow.yaml}]", "inner.yaml")
    (fault,) = faults("steps: [{id: a, workflow: inner.yaml}]")
    assert "workflow.yaml -> inner.yaml -> workflow.yaml" in fault.message


def test_includes_cannot_blow_up(write, faults, monkeypatch):
    monkeypatch.setattr(loading.expansion, "MAX_STEPS", 1000)
    for n in range(15):
        write(f"steps: [{{id: a, workflow: {n + 1}.yaml}}, {{id: b, workflow: {n + 1}.yaml}}]", f"{n}.yaml")
    write("steps: [{id: a}]", "15.yaml")
    assert "more than 1,000 steps" in faults("steps: [{id: a, workflow: 0.yaml}]")[0].message


def test_python_data_keeps_its_live_objects():
    def look(city: str): ...

    agent = Agent(output_schema=Plan, tools=[look, Tool(call=len, approval=True), Agent(name="aide")])
    step = {"id": "a", "agent": agent, "timeout": timedelta(minutes=1)}
    flow = build({"id": "w", "state": Plan, "steps": [step, {"id": "b", "call": look}]})
    assert flow.steps[0].agent == agent
    assert flow.steps[0].agent.tools[0].call.target is flow.steps[1].call.target is look
    assert (flow.state.model.target, flow.steps[0].timeout) == (Plan, 60)
    assert Definition.thaw(flow.frozen) == flow


def test_a_misspelt_argument_gets_a_hint():
    with pytest.raises(WorkflowError, match="did you mean 'instructions'"):
        Agent(instruction="x")


def test_a_loaded_workflow_can_be_extended():
    flow = load(Path(__file__).with_name("everything.yaml"))
    longer = extend(flow, [{"id": "more", "depends_on": "plan", "input": "{{.tone}}"}])
    assert (longer.steps[:-1], longer.file, longer.steps[-1].id) == (flow.steps, flow.file, "more")
    with pytest.raises(WorkflowError, match="same id"):
        extend(flow, [{"id": "plan"}])


def test_defaults_are_not_stored():
    assert '"steps":[{"id":"a"}]' in build({"id": "w", "steps": [{"id": "a", "once": False}]}).frozen


def test_an_empty_assignment_does_not_clear_a_step_s_model(write, faults):
    write("assign:\n  a:", "tuppence.yaml")
    assert "gives no model for 'a'" in faults(FLOW)[0].message


@pytest.mark.parametrize(
    ("prompt", "advice"),
    [
        ("Sum up {input}", "{input} is sent as it stands; to fill it in, write {{.input}}"),
        ("Use ${a.title}", "${a.title} is sent as it stands; to fill it in, write {{.a.title}}"),
        ("query {user {name}} {{.input}} {{input}} {{ input }} {other}", None),
    ],
)
def test_a_known_name_in_single_braces_is_kept_with_a_notice(write, prompt, advice):
    loaded = load(path := write(f"steps:\n- id: a\n- id: b\n  input: '{prompt}'"))
    assert loaded.steps[1].input == prompt
    assert loaded.notices == ((f"{path}:4: {advice}",) if advice else ())


def test_a_variable_that_is_a_list_or_an_object_is_given_as_json(write, faults):
    text = "variables: {topics: [a], who: {name: b}}\nsteps: [{id: s}]"
    given = Overrides(variables={"topics": '["X", 1]', "who": '{"name": "Y"}'})
    assert load(write(text), given).variables == {"topics": ["X", 1], "who": {"name": "Y"}}
    for wrong in ("x,y", '"x"', "[NaN]"):
        (fault,) = faults(text, variables={"topics": wrong})
        assert "'topics' must be a list in JSON" in fault.message


def test_the_collector_is_running_again_after_a_fault(faults):
    faults("steps: []")
    assert gc.isenabled()


def test_the_collector_stays_on_when_another_load_ends_as_this_one_starts(write, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: False)  # as it was a moment ago
        loading.load(write("steps: [{id: a}]"))
    assert gc.isenabled()


def test_a_configurations_tool_whose_name_no_file_could_have_is_a_fault(write, faults):
    config = write(f"tools: {{save: '{'a' * 300}:save'}}", "elsewhere/tools.yaml")
    (fault,) = faults("steps: [{id: a}]", configs=(str(config),))
    assert "cannot import" in fault.message
