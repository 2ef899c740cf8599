"""The history behind desk-N.sqlite, which fills the tables that `shop` leaves empty.

`python -m tests.released.desk` writes one in today's format, unless that format has one already.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
import time
from dataclasses import asdict
from pathlib import Path

import pytest

from tests.support import students
from tests.support.documents import picture
from tests.support.jobs import JobProvider
from tests.support.keys import bearer, new_key
from tests.support.provider import KEY, KEY_ENV, Answer, _document
from tests.support.server import serving
from tests.support.studies import command
from tests.tracing.samples import costing, send, span
from tuppence.providers.protocol import Usage
from tuppence.store.database.migrations import MIGRATIONS
from tuppence.store.store import close_idle, open_store

HERE = Path(__file__).parent
FOLDER = Path("/tmp/desk")  # stored runs remember where their files were

# The cache and batch jobs know a model by its address, so that must be the same in every test. No such host
# exists: `provider` makes the loopback provider the proxy for it.
AT = f"base_url: 'http://provider.invalid/v1', api_key_env: {KEY_ENV}, price: {{input: 10, output: 20}}"
MODELS = f"""
models:
  default: {{model: "openai:gpt-6-luna", max_tokens: 50, {AT}}}
  cached: {{model: "openai:gpt-6-luna", max_tokens: 50, cache: 365d, {AT}}}
  slow: {{model: "openai:gpt-6-luna", max_tokens: 50, tier: batch, {AT}}}
"""
WORKFLOWS = {
    "sort": f"""
steps:
  - id: intent
    for_each: input
    concurrency: 1
    model: {{teacher: default, agreement: 0.8}}
    output_schema: {json.dumps(students.SCHEMA)}
""",
    "answer": "daily_budget: 5\nsteps: [{id: reply, model: cached}]",
    "later": "steps: [{id: reply, model: slow, for_each: input}]",
    "invoices": """
notify: {url_env: DESK_WEBHOOK}
steps:
  - id: read
    files: input.file
    input: Read this invoice.
    output_schema: {type: object, properties: {total: {type: number}}, required: [total]}
  - {id: review, depends_on: read, approval: "Is this right?", edit: read}
  - {id: book, depends_on: review, value: "Pay {{.review.value.total}}"}
""",
    "hurry": "steps: [{id: review, approval: 'Go?', timeout: 2s, on_timeout: approve}]",
}
GATEWAY = """
gateway: {models: [default, cached], capture: true}
budgets:
  - {name: trial, limit: 0.01, per: total, each: user}
  - {limit: 5, per: day}
  - {limit: 5, per: week, each: key}
  - {limit: 5, per: month, where: {key: bot}}
"""
FILES = {
    **{f"{id}.yaml": f"id: {id}\n{steps}{MODELS}" for id, steps in WORKFLOWS.items()},
    "gateway.yaml": GATEWAY + MODELS,
    "cases.csv": "input,expected\nyes,YES\nno,NO\nperhaps,NEVER\n",
}
SCAN = picture((40, 30))


def answer(asked):
    if "invoice" in asked.prompt:
        return Answer('{"total": 9990}', usage=Usage(100, 10))
    text = students.teacher(asked) if "(order" in asked.prompt else asked.prompt.upper()
    return Answer(text, usage=Usage(100, 10))


class ProviderAndWebhook(JobProvider):
    def __init__(self):
        super().__init__(answer)
        self.messages = []

    async def other_route(self, method, path, headers, content, writer):
        if not path.endswith("/hook"):
            return await super().other_route(method, path, headers, content, writer)
        self.messages.append(json.loads(content))
        writer.write(_document(Answer(), {}))
        return True


@contextlib.contextmanager
def provider():
    with ProviderAndWebhook() as server, pytest.MonkeyPatch.context() as patched:
        patched.setenv("http_proxy", f"http://127.0.0.1:{server.port}")
        patched.setenv("no_proxy", "127.0.0.1")
        patched.setenv(KEY_ENV, KEY)
        yield server


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8")


def result(*args, code=0):
    return json.loads(command(*args, "--json", code=code).stdout)


def chat(server, key, text, model="default", **more):
    body = {"model": model, "messages": [{"role": "user", "content": text}], **more}
    return server.http.post("/v1/chat/completions", json=body, headers=bearer(key))


def shown():
    """What the commands say of the store."""
    asked = [
        *(["show", run] for run in ("paid", "repeated", "invoice", "corrected", "queued")),
        *(["costs", "--by", by] for by in ("workflow", "key", "user")),
        ["budgets", "--config", "gateway.yaml"],
        ["budgets", "answer.yaml"],
        ["feedback", "paid"],
        ["keys", "list"],
        ["students"],
    ]
    exported = command("export", "--with-feedback").stdout.splitlines()
    return {" ".join(args): result(*args) for args in asked} | {"export": [*map(json.loads, exported)]}


def _workflows():
    command("run", "answer.yaml", "Forget me")
    command("prune", "--older-than", "0s")
    with pytest.MonkeyPatch.context() as patched:
        students.make_repeatable(patched)
        command("run", "sort.yaml", "--input-json", json.dumps(students.messages(100)))
    for id in ("paid", "repeated"):
        command("run", "answer.yaml", "Open today?", "--run-id", id)
    command("feedback", "paid", "--score", 0, "--output", "Until six.", "--comment", "Größe")
    command("eval", "answer.yaml", "--data", "cases.csv", "--expected", "expected")
    Path("scan.png").write_bytes(SCAN)
    for id in ("invoice", "corrected"):
        command("run", "invoices.yaml", "--file", "scan.png", "--run-id", id, code=3)
    command("approve", "corrected", "review", "--set", "total=99.9")


def _apps():
    """Returns what the apps keep: their keys, and the id of a response."""
    keys = {name: new_key(name) for name in ("bot", "other", "gone")}
    command("keys", "revoke", "gone")
    with serving(config=Path("gateway.yaml")) as server:
        assert {chat(server, keys["bot"], "Hi", user="ann").status_code for _ in range(9)} == {200, 402}
        call = chat(server, keys["bot"], "Hours?", "cached").headers["x-tuppence-call"]
        command("feedback", call, "--score", 1)
        body = {"model": "default", "input": "Remember me"}
        response = server.http.post("/v1/responses", json=body, headers=bearer(keys["bot"])).json()["id"]
    with open_store() as store:
        send(store, [span(1)], app="front")
        send(store, [span(2, parent=1, attributes=costing(0.5))], app="back")
    return {"keys": keys, "response": response}


def main():
    if (target := HERE / f"desk-{len(MIGRATIONS)}.sqlite").exists():
        sys.exit(f"{target.name} is a release's, and stays as it is")
    FOLDER.mkdir()
    write_files(FOLDER)
    os.chdir(FOLDER)
    os.environ |= {"TUPPENCE_DB": "desk.db", "USER": "desk", "LOGNAME": "desk"}
    with provider() as server:
        _workflows()
        kept = _apps()
        command("run", "later.yaml", "--input-json", '["a", "b"]', "--run-id", "queued", code=3)
        kept |= {
            "at": time.time(),
            "jobs": [asdict(job) | {"headers": {}} for job in server.jobs],
            "shown": shown(),
        }
        command("run", "hurry.yaml", "--run-id", "overdue", code=3)
    close_idle()
    with contextlib.closing(sqlite3.connect("desk.db", isolation_level=None)) as db:
        db.executescript(  # owners' ids name the machine
            "DELETE FROM owners; "
            "UPDATE students SET tally = json_set(tally, '$.studier', 'elsewhere/ 1 1.0 0'); VACUUM"
        )
    shutil.copyfile("desk.db", target)
    target.with_suffix(".json").write_text(json.dumps(kept) + "\n", encoding="utf-8")
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
