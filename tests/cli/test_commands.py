import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import COMMAND, spawn, tuppence, tuppence_json
from tests.support.flows import query, write
from tests.support.provider import KEY, Answer, Provider
from tuppence.cli.options import load_env

PRICE = {"input": 1, "output": 2}


@pytest.fixture
def provider():
    with Provider(lambda asked: f"<{asked.prompt}>") as provider:
        yield provider


@pytest.fixture
def path(tmp_path, provider):
    steps = [
        {"id": "draft", "agent": "writer", "input": "{{.tone}} {{.input}}", "metadata": {"team": "blue"}},
        {"id": "polish", "depends_on": "draft", "name": "Polish"},
    ]
    models = {"default": provider.model("ollama:m", price=PRICE), "other": provider.model("ollama:other")}
    return write(tmp_path, *steps, models=models, agents={"writer": {}}, variables={"tone": "warm"})


def test_piped_output_is_plain_and_ends_with_the_whole_run(path):
    done = tuppence("run", path, "hi", "--run-id", "r")
    assert re.sub(r"\d+\.\d+s", "Ts", done.stdout) == (
        "Agents: writer (ollama:m), default (ollama:m)\n"
        "Run r of test: completed in Ts, $0.000017\n\n"
        "draft: completed, Ts, $0.000008, ollama:m, 2/3 tokens in/out\n  <warm hi>\n\n"
        "polish (Polish): completed, Ts, $0.000009, ollama:m, 3/3 tokens in/out\n  <<warm hi>>\n\n"
        "Output\n<<warm hi>>\n"
    )
    assert done.stderr.startswith("Run r of test\n")


def test_json_history_and_metadata(path):
    result = tuppence_json(
        "run", path, "hi", "--var", "tone=dry", "--assign", "polish=other", "--attribute", "who=a=b"
    )
    assert {
        "run_id",
        "workflow_id",
        "status",
        "output",
        "error",
        "duration_s",
        "cost_usd",
        "cost_basis",
    } < set(result)
    assert {"id", "name", "status", "output", "error", "attempts", "duration_s", "model", "cost_usd"} < set(
        result["steps"][0]
    )
    assert (result["output"], result["steps"][1]["model"]) == ("<<dry hi>>", "ollama:other")
    shown = tuppence_json("show", result["run_id"])
    assert (shown["cost_usd"], shown["attributes"], shown["steps"][0]["metadata"]) == (
        result["cost_usd"],
        {"who": "a=b"},
        {"team": "blue"},
    )
    assert "metadata: team=blue" in tuppence("show", result["run_id"]).stdout
    assert result["run_id"] in tuppence("runs", "--status", "completed").stdout
    assert tuppence_json("runs", "--workflow", "another") == []
    assert [tuppence_json("prune", *flags)["runs"] for flags in ([], ["--older-than", "0s"])] == [0, 1]


def test_rerun_reads_the_file_again_with_the_same_overrides(path, provider):
    tuppence("run", path, "hi", "--var", "tone=dry", "--run-id", "r")
    path.write_text(path.read_text().replace('"name": "Polish"', '"input": "Polish {{draft}}"'))
    assert "1 call reused" in tuppence("rerun", "r").stdout
    assert [asked.prompt for asked in provider.requests[2:]] == ["Polish <dry hi>"]


def test_a_budget_stop_exits_4_and_prints_the_command_that_goes_on(path):
    stopped = tuppence("run", path, "hi", "--budget", "0.001", code=4)
    command = re.search(r"Go on with: tuppence (.*)", stopped.stderr)[1].split()
    assert "draft: completed" in subprocess.run([*COMMAND, *command], capture_output=True, text=True).stdout


def test_a_run_waits_across_processes_and_a_cancelled_one_is_not_approved(tmp_path):
    path = write(
        tmp_path,
        {"id": "ok", "approval": "Send?"},
        {"id": "send", "depends_on": "ok", "value": "{{ok.comment}}"},
    )
    for id in "abc":
        assert f"tuppence approve {id} " in tuppence("run", path, "--run-id", id, code=3).stderr
    assert tuppence("approve", "a", "ok", "--comment", "fine", "-q").stdout == "fine\n"
    for said in (tuppence("reject", "b", "ok", code=1).stderr, tuppence("show", "b").stderr):
        assert "resume" not in said and said.endswith("To be asked again: tuppence rerun b\n")
    tuppence("cancel", "c")
    assert "the run is cancelled" in tuppence("approve", "c", "ok", code=2).stderr
    assert "p1->>p2: Send?\n    p2-->>p1: approved fine" in tuppence("show", "a", "--sequence").stdout


def test_chat_remembers_its_conversation_across_processes(tmp_path, provider):
    path = write(tmp_path, {"id": "reply", "memory": True}, models={"default": provider.model("ollama:m")})
    assert tuppence("chat", path, "--conversation", "c", stdin="one\n\ntwo\n").stdout == "<one>\n<two>\n"
    tuppence("run", path, "three", "--conversation", "c")
    assert [message["content"] for message in provider.requests[-1].messages] == [
        "one",
        "<one>",
        "two",
        "<two>",
        "three",
    ]


def test_a_chat_goes_on_after_a_line_that_is_not_utf8(tmp_path, provider):
    path = write(tmp_path, {"id": "reply"}, models={"default": provider.model("ollama:m")})
    strict = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}  # as in most locales
    done = tuppence("chat", path, stdin="caf\udce9\ntea\n", errors="surrogateescape", env=strict)
    assert done.stdout == "<caf\ufffd>\n<tea>\n"


def test_text_is_unchanged_through_prompt_store_and_output_whatever_the_locale(tmp_path, provider):
    model = json.dumps(provider.model("ollama:m"))
    step = '{id: 步骤, input: "你好 🙂 {{.input}}"}'
    text = f"id: 测试\r\nmodels: {{default: {model}}}\r\nsteps:\r\n  - {step}\r\n"
    (path := tmp_path / "w.yaml").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "in.txt").write_bytes("文件 🎉".encode("utf-8-sig"))
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert tuppence("run", path, "世界", "-q", "--run-id", "r", env=env).stdout == "<你好 🙂 世界>\n"
    assert tuppence_json("show", "r", env=env)["output"] == "<你好 🙂 世界>"
    assert (
        tuppence("run", path, "--input-file", tmp_path / "in.txt", "-q", env=env).stdout
        == "<你好 🙂 文件 🎉>\n"
    )
    assert tuppence("run", path, "--input-file", "-", "-q", env=env, stdin="é").stdout == "<你好 🙂 é>\n"


def test_a_models_text_is_never_a_terminals_command_or_a_diagrams(path):
    hostile = "\x1b]0;title\x07\x9b2J [bold]x[/oops]\nNote over p0: <script>;%%"
    tuppence("run", path, hostile, "--run-id", "r")
    for command in (["show", "r"], ["show", "r", "--json"], ["runs"], ["show", "r", "--sequence"]):
        assert not re.search("[\x1b\x07\x9b]", printed := tuppence(*command).stdout)
    assert not re.search(r"<|%%|\n\s*Note", printed)
    assert tuppence_json("show", "r")["input"] == hostile


def test_what_a_function_prints_does_not_spoil_the_json(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "print('imported')\ndef step(ctx):\n    print('called')\n    return ctx.input"
    )
    assert tuppence_json("run", write(tmp_path, {"id": "a", "call": "noisy:step"}), "--input-json", "[1]")[
        "output"
    ] == [1]


def test_a_key_comes_from_an_env_file_only_when_asked_and_is_never_stored(tmp_path, db):
    with Provider([Answer(status=401, body={"error": {"message": f"Bad key {KEY}"}}), "ok"]) as provider:
        model = provider.model("compatible:m") | {"api_key_env": "HOUSE_KEY"}
        path = write(tmp_path, {"id": "a"}, models={"default": model})
        (tmp_path / ".env").write_bytes(f"HOUSE_KEY={KEY}\r\n".encode("utf-8-sig"))
        assert "HOUSE_KEY" in tuppence("run", path, "x", "--run-id", "r", code=1, cwd=tmp_path).stderr
        refused = tuppence("resume", "r", "--env-file", ".env", code=1, cwd=tmp_path)
        tuppence("resume", "r", "--env-file", ".env", cwd=tmp_path)
    assert provider.requests[1].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in refused.stdout + refused.stderr + Path(db).read_text("latin-1")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "missing.yaml"], "missing.yaml"),
        (["run", "workflow.yaml", "a", "--input-json", "1"], "in one way"),
        (["run", "workflow.yaml", "--input-json", "{"], "not valid JSON"),
        (["run", "workflow.yaml", "--input-file", "nowhere.txt"], "nowhere.txt: No such file"),
        (["run", "workflow.yaml", "--var", "tone"], "NAME=VALUE"),
        (["run", "workflow.yaml", "--budget", "inf"], "a budget is a number"),
        (["show", "r", "--db", "typo.db"], "no database at typo.db"),
        (["prune", "--older-than", "30"], "such as 90m"),
        (["init", "nothing"], "The examples are"),
        (["graph", "workflow.yaml", "--out", "workflow.yaml"], "the workflow itself"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(path, provider, args, message):
    assert message in tuppence(*args, code=2, cwd=path.parent).stderr
    assert provider.requests == query("SELECT * FROM runs") == []


def test_check_graph_and_schema(path, tmp_path):
    assert tuppence("check", path).stdout == "test is valid: 2 steps\n"
    assert tuppence("graph", path).stdout.startswith("flowchart")
    tuppence("graph", path, "--out", tmp_path / "g.svg")
    assert "<svg" in (tmp_path / "g.svg").read_text()
    assert "steps" in json.loads(tuppence("schema").stdout)["properties"]
    path.write_text("steps:\n  - id: a\n    depend_on: b\n  - id: b\n    agent: nobody\n")
    assert [fault["line"] for fault in tuppence_json("check", path, code=2)["faults"]] == [3, 5]


def test_init_copies_an_example_and_overwrites_nothing(tmp_path):
    tuppence("init", "research", cwd=tmp_path)
    (copy := tmp_path / "research" / "workflow.yaml").write_text("mine")
    assert "nothing was copied" in tuppence("init", "research", cwd=tmp_path, code=2).stderr
    assert copy.read_text() == "mine"


@pytest.mark.parametrize("columns", [100, 40])
def test_on_a_terminal_the_steps_are_live_and_approval_is_asked_at_once(tmp_path, columns):
    pty = pytest.importorskip("pty")
    with Provider([Answer("streamed words arrive one by one", chunk_delay=0.3)]) as provider:
        steps = {"id": "write"}, {"id": "ok", "depends_on": "write", "approval": "Publish?"}
        path = write(tmp_path, *steps, models={"default": provider.model("ollama:m")})
        ours, theirs = pty.openpty()
        env = os.environ | {"TERM": "xterm", "COLUMNS": str(columns), "LINES": "40"}
        with subprocess.Popen(
            [*COMMAND, "run", path, "x"], stdin=theirs, stdout=theirs, stderr=theirs, env=env
        ) as process:
            os.write(ours, b"no\n")  # typed before there is a question
            screen = b""
            while b"Approve?" not in screen:
                screen += os.read(ours, 65536)
            os.write(ours, b"y\nlooks good\n")
            while b'"comment": "looks good"' not in screen and b"rejected" not in screen:
                screen += os.read(ours, 65536)
    live = screen.partition(b"Approve?")[0]
    assert (process.returncode, b"running" in live, b"tokens in/out" in live) == (0, True, columns == 100)
    assert "…" not in live.decode()
    assert re.search(rb"streamed words(?! arrive one by one)", live)


def test_a_forgotten_input_gets_a_note(path, tmp_path):
    assert "note: the input is empty" in tuppence("run", path, "-q", stdin="piped").stderr
    assert tuppence("run", path, "", "-q").stderr == ""
    assert tuppence("run", write(tmp_path, {"id": "a", "value": "x"}, name="own.yaml"), "-q").stderr == ""


def test_an_env_file_fills_in_only_what_is_unset_or_empty(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY_KEY", "")
    monkeypatch.setenv("SET_KEY", "mine")
    (file := tmp_path / "keys").write_text("EMPTY_KEY=one\nSET_KEY=two\nNO_VALUE\n")
    load_env(file)
    assert [os.getenv(name) for name in ("EMPTY_KEY", "SET_KEY", "NO_VALUE")] == ["one", "mine", None]


def test_graph_does_not_write_text_under_a_pictures_name(path, tmp_path):
    assert "Name a .svg file" in tuppence("graph", path, "--out", tmp_path / "flow.PNG", code=2).stderr
    assert not (tmp_path / "flow.PNG").exists()


def test_a_failed_run_says_that_an_edit_needs_a_rerun(tmp_path):
    path = write(tmp_path, {"id": "a", "value": "{{.input.name}}"})
    assert tuppence("run", path, "x", "--run-id", "r", code=1).stderr.endswith(
        "with: tuppence resume r\nIf you edit the workflow first, use: tuppence rerun r\n"
    )


def test_a_failure_that_is_worded_as_a_rejection_can_be_resumed(tmp_path):
    (tmp_path / "bank.py").write_text(
        "import tuppence\ndef pay(ctx): raise tuppence.StepError('rejected by the bank')"
    )
    path = write(tmp_path, {"id": "pay", "call": "bank:pay"})
    assert "stopped with: tuppence resume r" in tuppence("run", path, "--run-id", "r", code=1).stderr


def test_a_rejection_in_one_item_of_a_group_is_still_a_rejection(tmp_path):
    path = write(tmp_path, {"id": "each", "for_each": [1], "steps": [{"id": "ok", "approval": "Send?"}]})
    tuppence("run", path, "--run-id", "r", code=3)
    assert "resume" not in tuppence("reject", "r", "ok", code=1).stderr


def test_a_permanent_failure_says_that_it_would_happen_again(path, provider):
    provider.script = lambda asked: Answer(status=400)
    assert tuppence("run", path, "hi", "--run-id", "r", code=1).stderr.endswith(
        "Trying again would fail in the same way. Edit the workflow, then use: tuppence rerun r\n"
        "If the cause lies outside the workflow, mend it and use: tuppence resume r\n"
    )


def unread(*args, **options):
    """The exit code of a command whose output and errors go to a pipe that nobody reads."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        return subprocess.run([*COMMAND, *map(str, args)], stdout=pipe, stderr=pipe, **options).returncode


def test_a_reader_that_leaves_changes_no_run_and_no_exit_code(tmp_path):
    file = write(
        tmp_path, {"id": "a", "value": "x" * 9999}, {"id": "b", "approval": "Go?", "depends_on": "a"}
    )
    assert unread("run", file, "hi", "--run-id", "r") == 3
    assert unread("approve", "r", "b", "--json") == 0
    assert query("SELECT status FROM runs") == [("completed",)]
    assert [unread(*args) for args in (["show", "r"], ["schema"], ["--help"], ["show", "s"])] == [0, 0, 0, 2]


def test_a_chat_that_nobody_reads_pays_for_no_more_turns(path):
    assert unread("chat", path, input=b"one\ntwo\nthree\n") == 0
    assert query("SELECT count(*) FROM runs") == [(1,)]


def test_a_program_that_a_step_starts_does_not_print_into_the_result(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import os, sys\n"
        "def step(ctx):\n"
        "    print('first', end=' ')\n"
        "    os.system('echo second')\n"
        "    return sys.stdout.mode\n"
    )
    file = write(tmp_path, {"id": "a", "call": "noisy:step"})
    done = tuppence("run", file, "hi", "--json", env=os.environ | {"PYTHONUNBUFFERED": "1"})
    assert (json.loads(done.stdout)["output"], "first second" in done.stderr) == ("w", True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_to_a_full_disk_is_one_error(path, unbuffered):
    with (
        open("/dev/full", "w") as full,
        spawn("graph", path, stdout=full, env=os.environ | {"PYTHONUNBUFFERED": unbuffered}) as process,
    ):
        assert (process.stderr.read(), process.wait()) == ("error: [Errno 28] No space left on device\n", 2)


def test_a_run_needs_no_standard_output(path):
    assert subprocess.run(["sh", "-c", '"$@" >&-', "sh", *COMMAND, "run", path, "hi"]).returncode == 0


@pytest.mark.parametrize(
    ("words", "code"), [(["run", "hi"], 3), (["run", "--input-file", "-"], 3), (["chat"], 0)]
)
def test_a_closed_standard_input_is_an_empty_one(tmp_path, words, code):
    file = write(tmp_path, {"id": "ask", "approval": "Go on?"})
    command = ["sh", "-c", '"$@" <&-', "sh", *COMMAND, words[0], file, *words[1:]]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == code, done.stderr
