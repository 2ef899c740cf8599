import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import psutil
import pytest
from huggingface_hub.constants import HF_HOME

from tests.providers.calls import WEATHER, call, failure, request
from tuppence.providers.local import catalog, servers
from tuppence.providers.local.weights import fetch
from tuppence.providers.protocol import Message, text_parts

TINY, SMALL = {"model": "local:tiny"}, {"model": "local:small"}


@pytest.fixture(scope="module")
def weights():
    return fetch("tiny", lambda *_: None)


def test_the_converted_model_knows_a_fact_and_streams_it():
    deltas = []
    reply = call(TINY, request("What is the capital of France?", max_tokens=12, temperature=0), deltas.append)
    assert "Paris" in reply.text
    assert len(deltas) > 1
    assert reply.usage.input_tokens > 10


def test_a_schema_is_enforced_whatever_its_root():
    schema = {"type": "array", "items": {"enum": ["glad"]}, "minItems": 2, "maxItems": 2}
    assert json.loads(call(TINY, request(output_schema=schema, temperature=0)).text) == ["glad", "glad"]


def test_it_says_how_sure_it_is():
    def sure(prompt):
        schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
        asked = request(prompt, temperature=0, output_schema=schema, logprobs=True)
        return call(SMALL, asked).probability

    assert 1 >= sure("What is the capital of France?") > sure("Name a fruit.") > 0


def test_a_prompt_longer_than_the_context_is_refused():
    assert "does not fit the model's context" in str(failure(TINY, request("word " * 9000)))


def test_the_small_model_calls_a_tool_and_uses_its_result():
    question, settings = "What's the weather like in Oslo?", {"tools": (WEATHER,), "temperature": 0}
    reply = call(SMALL, request(question, **settings))
    [wanted] = reply.tool_calls
    assert (wanted.name, json.loads(wanted.arguments)) == ("get_weather", {"city": "Oslo"})
    turns = (
        Message("assistant", text_parts(reply.text), reply.tool_calls),
        Message("tool", text_parts('{"temp_c": 27}'), answers=wanted),
    )
    assert "27" in call(SMALL, request(question, *turns, **settings)).text


def serving(source):
    return [child for child in psutil.Process().children() if child.cmdline()[-1:] == [source]]


def test_event_loops_share_one_server_which_is_started_again_if_it_dies():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: call(TINY, request(max_tokens=2)).usage, range(4)))
    [process] = serving("tiny")
    server = servers.get("tiny")
    process.kill()
    while not server.failure:
        threading.Event().wait(0.01)
    assert call(TINY, request(max_tokens=2)).usage


def test_the_servers_port_needs_its_key():
    call(TINY, request(max_tokens=1))
    [process] = serving("tiny")
    [port] = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert port.ip == "127.0.0.1"
    url = f"http://127.0.0.1:{port.port}/v1/chat/completions"
    assert httpx2.post(url, json={"messages": []}, trust_env=False).status_code == 401


def test_a_gguf_file_runs_and_tools_that_its_template_would_drop_are_refused(weights):
    spec = {"model": f"local:{weights}"}
    assert call(spec, request(max_tokens=2)).usage
    assert "cannot call tools" in str(failure(spec, request(tools=(WEATHER,))))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "There is no file"),
        (b"<html>", "not a GGUF file"),
        (b"GGUF\x03\0\0\0cut", "error loading model"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "model.gguf"
    if content:
        path.write_bytes(content)
    assert cause in str(failure({"model": f"local:{path}"}))


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert "the `local` extra. Install it with: " in str(failure({"model": "local:large"}))


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("me/model/q8/m.gguf", ("me/model", None, "q8/m.gguf")),
        ("hf.co/me/model/m.gguf", ("me/model", None, "m.gguf")),
        ("https://huggingface.co/me/model/blob/v2/m.gguf", ("me/model", "v2", "m.gguf")),
        ("./me/model/m.gguf", None),
        ("/me/model/m.gguf", None),
    ],
)
def test_a_file_on_the_hub_may_be_named_or_pasted(name, found):
    assert catalog.on_hub(name) == found


PROGRAM = """
import asyncio, signal, sys
from tuppence.providers.connections import Connections
from tuppence.providers.protocol import Message, ModelError, Request, text_parts
from tuppence.workflow.definition import ModelSpec

async def main():
    model = (connections := Connections()).model(ModelSpec(model=sys.argv[1]))
    await model.prepare(print)
    asked = Message("user", text_parts("Tell a long story."))
    await model.complete(Request((asked,), int(sys.argv[2])), print)
    await connections.aclose()
    print("answered")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite run in the background inherits it ignored
try:
    asyncio.run(main())
except ModelError as error:
    print(error)
except KeyboardInterrupt:
    sys.exit(130)
"""


@contextmanager
def program(model, tokens=1, **env):
    command = [sys.executable, "-u", "-c", PROGRAM, model, str(tokens)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output(process):
    printed, noise = process.communicate(timeout=300)
    assert (process.returncode, noise) == (0, "")
    return printed


@contextmanager
def hub(folder, content=None, stall=False):
    """A model hub on loopback, as the environment that points at it. Without content it has no files."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", "b" * 64)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            with suppress(OSError):
                self.wfile.write((content or b"")[: 30 * 2**20 if stall else None])
            if stall:
                ended.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(folder)}
        finally:
            ended.set()
            server.shutdown()


def test_a_file_from_the_hub_downloads_and_then_works_offline(tmp_path, weights):
    with hub(tmp_path, weights.read_bytes()) as env, program("local:me/model/m.gguf", **env) as process:
        printed = output(process)
    assert printed.endswith("answered\n")
    with program("local:me/model/m.gguf", **env) as process:
        assert output(process).endswith("answered\n")


def test_a_failed_download_gets_one_line(tmp_path):
    with hub(tmp_path) as env, program("local:me/model/m.gguf", **env) as process:
        [line] = output(process).splitlines()
    assert "cannot download me/model/m.gguf from Hugging Face (HTTP 404)" in line
    with program("local:me/model/m.gguf", **env) as process:
        [line] = output(process).splitlines()
    assert "check the network" in line


def stop(process, how):
    """Signal the program, and wait for its server to go too."""
    [server] = psutil.Process(process.pid).children()
    process.send_signal(how)
    assert process.communicate(timeout=60)[1] == ""
    with suppress(psutil.NoSuchProcess):
        while server.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.01)


@pytest.mark.timeout(120)
def test_ctrl_c_ends_a_download(tmp_path, weights):
    content = weights.read_bytes()
    with hub(tmp_path, content, stall=True) as env, program("local:me/model/m.gguf", **env) as process:
        *what, done, total = process.stdout.readline().split()
        assert (what, int(total)) == (["Downloading", "m.gguf"], len(content))
        assert int(done) < len(content)
        stop(process, signal.SIGINT)
    assert process.returncode == 130


@pytest.mark.timeout(120)
def test_the_server_does_not_outlive_a_killed_program(weights):
    with program("local:tiny", tokens=500) as process:
        next(line for line in process.stdout if not line.startswith("Loading"))
        stop(process, signal.SIGKILL)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's cache folder can be moved")
def test_two_processes_convert_a_model_once(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path), "HF_HOME": HF_HOME}
    with program("local:tiny", **env) as first, program("local:tiny", **env) as second:
        printed = [output(first), output(second)]
    assert all(text.endswith("answered\n") for text in printed)
    assert sum("Converting local:tiny" in text for text in printed) == 1
