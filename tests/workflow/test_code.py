import sys
from functools import partial

import pytest

from tuppence.errors import StepError
from tuppence.workflow.code import Code
from tuppence.workflow.definition import Definition
from tuppence.workflow.loading import load


def test_two_workflows_each_get_their_own_modules(write):
    flows = {}
    for name in ("one", "two"):
        write(f"WHO = '{name}'", f"{name}/their_names.py")
        write("from their_names import WHO\ndef who(ctx=None): return WHO", f"{name}/tools.py")
        flows[name] = load(write("steps: [{id: a, call: 'tools:who'}]", f"{name}/workflow.yaml"))
    for name, flow in flows.items():
        function = Definition.thaw(flow.frozen).steps[0].call.load(flow.folder)
        assert function() == name
        assert function is flow.steps[0].call.target


def test_a_module_beside_the_workflow_does_not_replace_a_standard_one(write):
    standard = sys.modules["json"]
    assert Code("json:mine").load(str(write("mine = 1", "json.py").parent)) == 1
    assert sys.modules["json"] is standard


@pytest.mark.parametrize("ref", ["__main__:act", "app:make.<locals>.act", "app:<lambda>"])
def test_code_that_cannot_be_imported_says_how_to_resume(ref):
    with pytest.raises(StepError, match=r"flow\.resume"):
        Code(ref).load(None)


def test_loading_can_leave_modules_alone(write):
    flow = load(write("steps: [{id: a, call: 'absent:f'}]"), import_code=False)
    assert Definition.thaw(flow.frozen).steps[0].call == Code("absent:f")


def test_a_partial_is_not_mistaken_for_its_function():
    with pytest.raises(StepError, match=r"flow\.resume"):
        Code(Code.of(partial(load, "here.yaml")).ref).load(None)
