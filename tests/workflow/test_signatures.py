import pytest
from pydantic import FilePath

from tuppence import Context, Workflow, WorkflowError
from tuppence.workflow.signatures import check_args


def ship(
    order: int, ctx: Context, tags: list[str] = (), label: FilePath | None = None, n: int | FilePath = 1
):
    return order


@pytest.mark.parametrize(
    "args",
    [
        {"order": 1},
        {"order": "1", "tags": ["a"]},
        {"order": "{{.input}}", "tags": "{{.input.tags}}"},
        {"order": "{% if input %}1{% endif %}", "tags": ["{{.input}}"]},
        {"order": 1, "label": "made-by-an-earlier-step.pdf", "n": "this-too.pdf"},
    ],
)
def test_args_that_may_fit_are_let_through(args):
    assert list(check_args(ship, args, ())) == []


@pytest.mark.parametrize(
    ("args", "keys", "said"),
    [
        ({}, ("tool",), "needs 'order'"),
        ({"tags": []}, ("args",), "needs 'order'"),
        ({"ordr": "{{.input}}"}, ("args", "ordr"), "did you mean 'order'?"),
        ({"order": 1, "ctx": 1}, ("args", "ctx"), "no parameter 'ctx'"),
        ({"order": "first"}, ("args", "order"), "valid integer"),
        ({"order": "{{.input}}", "tags": "a"}, ("args", "tags"), "valid list"),
    ],
)
def test_args_that_cannot_fit_are_one_fault_at_their_key(args, keys, said):
    [found] = check_args(ship, args, ("steps", 0))
    assert found.keys == ("steps", 0, *keys)
    assert said in f"{found.message} {found.hint}"


def test_loading_names_the_line_of_a_wrong_argument(tmp_path):
    (tmp_path / "shipping.py").write_text("def ship(order: int):\n    return order\n")
    lines = [
        "id: w",
        "tools: {ship: 'shipping:ship'}",
        "steps:",
        "- id: a",
        "  tool: ship",
        "  args:",
        "    ordr: 1",
    ]
    (file := tmp_path / "workflow.yaml").write_text("\n".join(lines))
    with pytest.raises(WorkflowError) as raised:
        Workflow.load(file).check()
    assert [(fault.line, fault.hint) for fault in raised.value.faults] == [(7, "did you mean 'order'?")]
