import re
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.commands import until
from tests.support.flows import events, flow
from tuppence.testing import Replies, ScriptedModel, tool_call
from tuppence.workflow.values import to_text

SERVER = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
STDIO = {"mcp": ["python", SERVER]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield STDIO
        assert not [child for child in psutil.Process().children() if SERVER in child.cmdline()]
        return

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    with subprocess.Popen([sys.executable, SERVER, str(port)], stderr=subprocess.DEVNULL) as process:
        until(listening)
        yield {"mcp": f"http://127.0.0.1:{port}/mcp"}
        process.kill()


def test_steps_and_agents_call_a_real_server(server):
    direct = {"id": "direct", "tool": "calc.add", "args": {"a": 1, "b": 2}}
    calls = [tool_call("add", a=20, b=22), tool_call("add", a="x", b=1), tool_call("fail")]
    with ScriptedModel(Replies(calls, "done")) as model:
        result = flow(direct, {"id": "agent", "tools": ["calc"]}, tools={"calc": server}).run_sync("x")
    good, invalid, failed = (message.content for message in model.requests[1].messages[-3:])
    assert (result.output, good) == ({"direct": 3, "agent": "done"}, "42")
    assert invalid.startswith("Error: the arguments are wrong")
    assert failed.startswith("Error: ")


def test_a_server_gets_only_the_variables_named_and_a_tool_of_it_can_need_approval(monkeypatch):
    monkeypatch.setenv("PASSED", "yes")
    monkeypatch.setenv("KEPT_BACK", "secret")
    read = {
        "id": "read",
        "tool": "s.variable",
        "for_each": ["PASSED", "KEPT_BACK"],
        "args": {"name": "{{item}}"},
    }
    guarded = {"id": "add", "tool": "s.add", "args": {"a": 1, "b": 1}}
    result = flow(read, guarded, tools={"s": {**STDIO, "env": ["PASSED"], "approval": ["add"]}}).run_sync()
    assert (result.steps["read"].output, result.steps["add"].status) == (["yes", "unset"], "waiting")


@pytest.mark.parametrize(
    ("server", "tool", "error"),
    [
        ({"mcp": ["no-such-program"]}, "add", "the MCP server s cannot be used: .*no-such-program"),
        ({"mcp": ["python", "-c", "raise SystemExit('needs a licence')"]}, "add", "needs a licence"),
        ({"mcp": "closed"}, "add", "the MCP server s cannot be used"),
        ({**STDIO, "approval": ["ad"]}, "add", "has no tool ad; it has: add"),
        (STDIO, "die", "the MCP server s stopped answering"),
    ],
)
def test_trouble_with_a_server_fails_the_step_and_names_the_cause(server, tool, error):
    server = {"mcp": f"http://127.0.0.1:{free_port()}/mcp"} if server["mcp"] == "closed" else server
    step = {"id": "a", "tool": f"s.{tool}", "retry_policy": {"max_attempts": 1}}
    assert re.search(error, flow(step, tools={"s": server}).run_sync().error)


@pytest.mark.parametrize(("key", "padding"), [("first-half-second-half", 1985), ("first\nsecond-half", 0)])
def test_no_part_of_a_key_that_a_failing_server_prints_reaches_the_error(key, padding, monkeypatch):
    monkeypatch.setenv("ITS_KEY", key)
    program = f"import os; raise SystemExit(os.environ['ITS_KEY'] + '.' * {padding})"
    step = {"id": "a", "tool": "s.add", "retry_policy": {"max_attempts": 1}}
    error = flow(step, tools={"s": {"mcp": ["python", "-c", program], "env": ["ITS_KEY"]}}).run_sync().error
    assert "[hidden]" in error and "second-half" not in error


@pytest.mark.parametrize(
    ("absent", "env", "advice"),
    [("mcp", [], "the `mcp` extra. Install it with: "), ("other", ["NOT_SET"], "set NOT_SET in")],
)
def test_what_the_user_must_supply_is_neither_retried_nor_passed_over(absent, env, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, absent, None)
    step = {"id": "a", "tool": "s.add", "on_error": "continue"}
    result = flow(step, tools={"s": {**STDIO, "env": env}}).run_sync()
    assert (result.status, result.steps["a"].attempts) == ("failed", 1)
    assert advice in result.error


NOTE = {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "Closed on Monday"}}
LINK = {"type": "resource_link", "name": "Menu", "uri": "file:///b.pdf", "description": "With prices"}
NOTED, LINKED = "[resource file:///a.txt]\nClosed on Monday", "[Menu](file:///b.pdf) With prices"


def blob(kind):
    return {"type": "resource", "resource": {"uri": "file:///c", "mimeType": kind, "blob": "YSxi"}}


RESULTS = [
    ([{"type": "text", "text": "Found"}, NOTE, LINK], None, f"Found\n{NOTED}\n{LINKED}"),
    ([blob("text/csv")], None, "[resource file:///c]\na,b"),
    ([blob("application/pdf")], None, "[resource file:///c: application/pdf, not shown]"),
    ([{"type": "image", "data": "YSxi", "mimeType": "image/png"}], None, "[image]"),
    ([{"type": "text", "text": '{"n": 1}'}], {"n": 1}, {"n": 1}),
    ([{"type": "text", "text": "Found"}], {}, "Found"),
    ([NOTE, LINK], {"n": 1}, {"n": 1, "resources": [NOTED, LINKED]}),
    ([LINK], {"url": "file:///b.pdf"}, {"url": "file:///b.pdf"}),
    ([LINK], {"result": "Found"}, f"Found\n{LINKED}"),
    ([LINK], {"result": [1]}, {"result": [1], "resources": [LINKED]}),
]


def test_every_kind_of_content_reaches_a_step_and_a_model():
    results = [{"content": content, "structuredContent": structured} for content, structured, _ in RESULTS]
    direct = {"id": "direct", "tool": "s.give", "for_each": results, "args": {"result": "{{item}}"}}
    with ScriptedModel(Replies([tool_call("give", result=result) for result in results], "done")) as model:
        result = flow(direct, {"id": "agent", "tools": ["s"]}, tools={"s": STDIO}).run_sync("x")
    expected = [value for _, _, value in RESULTS]
    assert result.output["direct"] == expected
    assert [m.content for m in model.requests[1].messages if m.role == "tool"] == [*map(to_text, expected)]


def test_tools_of_one_name_are_offered_under_their_servers_names(monkeypatch):
    def add(a: int) -> int:
        return -a

    monkeypatch.setenv("WHO", "the wiki")
    servers = {"docs": STDIO, "wiki": {**STDIO, "env": ["WHO"], "approval": ["add"]}}
    step = {"id": "a", "tools": ["docs", "docs.add", "wiki.variable", "wiki.add", add]}
    reads = [tool_call(f"{server}_variable", name="WHO") for server in servers]
    sums = [tool_call("add", a=1), tool_call("docs_add", a=1, b=1), tool_call("wiki_add", a=1, b=1)]
    with ScriptedModel(Replies(reads, sums)) as model:
        result = flow(step, tools=servers).run_sync("x")
    offered = {tool.name for tool in model.requests[0].tools}
    assert offered == {"add", "docs_add", "wiki_add", "docs_variable", "wiki_variable", "give", "fail", "die"}
    assert [message.content for message in model.requests[1].messages[-2:]] == ["unset", "the wiki"]
    finished = {event["tool"]: event["result"] for event in events(result.run_id, "tool_finished")}
    assert (result.status, finished["add"], finished["docs_add"]) == ("waiting", -1, 2)
    assert "wiki_add" not in finished
