"""Real processes, really killed."""

import asyncio
import json
import signal
import sys
from collections import Counter

import pytest

from tests.support.commands import spawn, tuppence, tuppence_json, until
from tests.support.flows import query, write
from tests.support.provider import Answer, Provider

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
PRICE = {"input": 1, "output": 2}


class Gatekeeper:
    """A script that leaves some requests hanging until it is opened."""

    def __init__(self, hangs, answer=lambda asked: f"<{asked.prompt}>"):
        self.hangs, self.answer, self.open, self.hanging = hangs, answer, False, 0

    async def __call__(self, asked):
        if self.hangs(asked) and not self.open:
            self.hanging += 1
            while not self.open:
                await asyncio.sleep(0.02)
        return self.answer(asked)


def workflow(folder, provider, *steps, **keys):
    return write(
        folder, *steps, models={"default": provider.model("ollama:m", price=PRICE, concurrency=50)}, **keys
    )


@pytest.mark.parametrize(
    ("how", "status"), [("SIGKILL", "interrupted"), ("SIGINT", "cancelled"), ("cancel", "cancelled")]
)
def test_resume_repeats_only_the_call_that_was_in_flight(tmp_path, how, status):
    with Provider(script := Gatekeeper(lambda asked: asked.prompt == "<x>")) as provider:
        path = workflow(
            tmp_path, provider, {"id": "a"}, {"id": "b", "depends_on": "a"}, {"id": "c", "depends_on": "b"}
        )
        process = spawn("run", path, "x", "--run-id", "r")
        until(lambda: script.hanging)
        assert "is being executed by process" in tuppence("resume", "r", code=2).stderr
        tuppence("cancel", "r") if how == "cancel" else process.send_signal(getattr(signal, how))
        _, errors = process.communicate()
        assert (process.returncode, "Traceback" in errors) == (-9 if how == "SIGKILL" else 130, False)
        assert tuppence_json("runs")[0]["status"] == tuppence_json("show", "r")["status"] == status
        script.open = True
        result = tuppence_json("resume", "r")
    assert [asked.prompt for asked in provider.requests] == ["x", "<x>", "<x>", "<<x>>"]
    assert (result["output"], result["cost_basis"], query("SELECT * FROM holds")) == (
        "<<<x>>>",
        "estimated",
        [],
    )


def test_processes_that_resume_together_execute_the_run_once(tmp_path):
    with Provider(script := Gatekeeper(lambda asked: True)) as provider:
        first = spawn("run", workflow(tmp_path, provider, {"id": "a"}), "x", "--run-id", "r")
        until(lambda: script.hanging)
        first.kill()
        rivals = [spawn("resume", "r") for _ in range(3)]  # the first is still a zombie
        until(lambda: sum(rival.poll() == 2 for rival in rivals) == 2)
        script.open = True
        for process in (first, *rivals):
            process.communicate()
    assert (sorted(rival.returncode for rival in rivals), len(provider.requests)) == ([0, 2, 2], 2)


def test_failed_items_alone_are_asked_again_by_a_new_process(tmp_path):
    broken = {str(n) for n in range(0, 80, 10)}
    with Provider(lambda asked: Answer(status=400) if asked.prompt in broken else asked.prompt) as provider:
        path = workflow(tmp_path, provider, {"id": "a", "for_each": "input"})
        tuppence(
            "run",
            path,
            "--input-json",
            json.dumps(items := [str(n) for n in range(80)]),
            "--run-id",
            "r",
            code=1,
        )
        broken.clear()
        assert tuppence_json("resume", "r")["output"] == items
    assert len(provider.requests) == 88


def test_a_kill_among_items_repeats_and_charges_only_those_in_flight(tmp_path):
    with Provider(script := Gatekeeper(lambda asked: int(asked.prompt) >= 40)) as provider:
        path = workflow(tmp_path, provider, {"id": "a", "for_each": list(range(80)), "concurrency": 5})
        process = spawn("run", path, "--run-id", "r")
        until(lambda: script.hanging == 5)
        process.kill()
        process.communicate()
        script.open = True
        tuppence("resume", "r")
    repeated = [
        prompt for prompt, count in Counter(asked.prompt for asked in provider.requests).items() if count > 1
    ]
    assert sorted(repeated) == ["40", "41", "42", "43", "44"]
    assert query("SELECT count(*), sum(estimated) FROM calls") == [(85, 5)]


def test_a_kill_in_the_third_turn_of_a_tool_loop_repeats_neither_turns_nor_tools(tmp_path):
    def turn(asked):
        return 1 + sum(message["role"] == "tool" for message in asked.messages)

    def answer(asked):
        return Answer(tool_calls=[("note", {"text": str(turn(asked))})]) if turn(asked) < 4 else "done"

    (tmp_path / "notes.py").write_text(
        "def note(text: str):\n    with open(__file__ + '.log', 'a') as log: log.write(text)"
    )
    with Provider(script := Gatekeeper(lambda asked: turn(asked) == 3, answer)) as provider:
        path = workflow(tmp_path, provider, {"id": "a", "tools": ["note"]}, tools={"note": "notes:note"})
        process = spawn("run", path, "x", "--run-id", "r")
        until(lambda: script.hanging)
        process.kill()
        process.communicate()
        script.open = True
        assert tuppence("resume", "r", "-q").stdout == "done\n"
    assert ([turn(asked) for asked in provider.requests], (tmp_path / "notes.py.log").read_text()) == (
        [1, 2, 3, 3, 4],
        "123",
    )
