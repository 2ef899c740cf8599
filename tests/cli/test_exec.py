"""`tuppence exec`, around apps that know nothing of it."""

import json
import os
import pty
import signal
import sys
from pathlib import Path

import pytest

from tests.support.commands import COMMAND, spawn, tuppence, tuppence_json
from tests.support.flows import query
from tests.support.gateway import PRICE, ledger, variables
from tests.support.provider import KEY, KEY_ENV, Answer, Provider
from tuppence.cli.exec.child import name_of
from tuppence.providers import registry
from tuppence.providers.forwarding.apis import CHAT, MESSAGES
from tuppence.providers.protocol import Usage
from tuppence.server.gateway.upstream import Upstreams
from tuppence.workflow.loading.configuration import read_gateway

# Importing an SDK takes seconds, so most of these apps do by hand what the SDKs do.
PLAIN = """
import json, os, sys, urllib.request

def send(path="/chat/completions", key=None, url=None, headers={}, **body):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}], **body}
    headers = {"authorization": f"Bearer {key or os.environ['OPENAI_API_KEY']}", **headers}
    data = None if "/models" in path else json.dumps(body).encode()
    request = urllib.request.Request((url or os.environ["OPENAI_BASE_URL"]) + path, data, headers)
    try:
        reply = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        reply = error
    return reply.status, json.load(reply)
"""
WITH_SDKS = """
import anthropic, openai

said = [{"role": "user", "content": "hi"}]
for instructions in ("Classify it.", "Classify it.", "Answer it."):
    print(openai.OpenAI().responses.create(model="gpt-4o", instructions=instructions, input=said).output_text)
with anthropic.Anthropic().messages.stream(model="claude-haiku-4-5", max_tokens=50, messages=said) as stream:
    print(stream.get_final_text())
try:
    openai.OpenAI().chat.completions.create(model="gpt-4o", messages=said, max_tokens=16_000)
except openai.APIStatusError as error:
    print(error.status_code)
"""


@pytest.fixture
def provider(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with Provider(Answer("ok", usage=Usage(100, 10))) as provider:
        for name, value in variables(provider).items():
            monkeypatch.setenv(name, value)
        yield provider


def app(code, start=PLAIN):
    Path("app.py").write_text(f"{start}\n{code}")
    return "--", sys.executable, "app.py"


def test_an_app_gives_feedback_on_its_own_calls_alone(provider):
    code = """
def post(path, body):
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode())
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        return error

hi = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}
call = os.getenv("CALL") or post("/chat/completions", hi).headers["x-tuppence-call"]
for kind, body in ("calls", {"score": 0}), ("calls", {"score": "1"}), ("calls", {"scroe": 1}), ("runs", {}):
    reply = post(f"/{kind}/{call}/feedback", body)
    print(reply.status, reply.read().decode())
"""
    done = tuppence("exec", *app(code))
    stored, text, misspelt, on_run = done.stdout.splitlines()
    assert stored.startswith("201") and "400" not in done.stderr and "404" not in done.stderr
    assert text.startswith("400") and "a score is a number" in text
    assert misspelt.startswith("400") and "any of score, output and comment" in misspelt
    assert on_run.startswith("404") and "takes feedback only on calls" in on_run
    (call,) = ledger()
    Path("app.py").rename("other.py")
    other = tuppence("exec", "--", sys.executable, "other.py", env={**os.environ, "CALL": call.id})
    assert other.stdout.startswith("404") and "other.py has no call" in other.stdout
    assert query("SELECT call_id, score, via FROM feedback") == [(call.id, 0, "exec")]


def test_real_sdks_are_capped_and_recorded(provider):
    done = tuppence("exec", "--budget", "0.05", "--attribute", "team=web", *app(WITH_SDKS, ""))
    assert done.stdout.split() == ["ok", "ok", "ok", "ok", "402"]
    assert [asked.headers["authorization"] for asked in provider.requests] == [f"Bearer {KEY}"] * 4
    rows = [line.split()[1:] for line in done.stderr.splitlines() if ":" in line and "$" in line][:3]
    assert rows == [
        ["openai:gpt-4o", "2", "200/20", "$0.0007"],
        ["openai:gpt-4o", "1", "100/10", "$0.00035"],
        ["anthropic:claude-haiku-4-5", "1", "100/10", "$0.00015"],
    ]
    assert "app.py spent $0.0012 of its $0.05 budget on 4 calls." in done.stderr
    assert "1 request got the error 402" in done.stderr and "budget of `tuppence exec`" in done.stderr
    assert [(row["key"], row["calls"]) for row in tuppence_json("costs", "--by", "team")["groups"]] == [
        ("web", 4)
    ]
    assert not query("SELECT * FROM accounts") and not query("SELECT * FROM holds")


def test_the_budget_holds_for_calls_at_once_and_is_new_each_time(provider):
    many = """
from concurrent.futures import ThreadPoolExecutor
print([*ThreadPoolExecutor(40).map(lambda _: send(max_tokens=10)[0], range(40))].count(200))
"""
    for turn in (1, 2):
        answered = int(tuppence("exec", "--budget", "0.005", *app(many)).stdout)
        assert 8 < answered <= 14 and len(provider.requests) == len(ledger()) >= 9 * turn  # $0.00035 each


def test_the_app_never_has_the_providers_keys(provider, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("OPENAI_API_BASE", provider.url)
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.delenv(KEY_ENV, raising=False)  # an earlier test may have left it
    Path("keys.env").write_text(f"ANTHROPIC_API_KEY={KEY}\nGEMINI_API_KEY={KEY}\nCOLOUR=green\n")
    code = "print(json.dumps(dict(os.environ))); assert send()[0] == 200"
    done = tuppence("exec", "--env-file", "keys.env", *app(code))
    seen = json.loads(done.stdout)
    assert KEY not in done.stdout + done.stderr and seen["OPENAI_API_KEY"] not in done.stderr
    assert seen["COLOUR"] == "green" and seen["ANTHROPIC_API_KEY"] == seen["OPENAI_API_KEY"]
    assert seen["OPENAI_API_BASE"] == seen["OPENAI_BASE_URL"] != provider.url
    assert [asked.path for asked in provider.requests] == ["/v1/chat/completions"]  # and not as a proxy


def test_only_the_app_can_use_it(provider):
    tuppence("keys", "create", "other")
    code = """
root = os.environ["OPENAI_BASE_URL"].rsplit("/", 2)[0]
print(send(url=f"{root}/v1")[0], send(url=f"{root}/v1", key="k")[0], send(url=f"{root}/k/v1", key="k")[0])
print(*send("/images/generations"), send("/runs")[0], sep="\\n")
"""
    done = tuppence("exec", *app(code))
    statuses, refused, message, runs = done.stdout.splitlines()
    assert (statuses, refused, runs) == ("200 401 401", "404", "404") and len(provider.requests) == 1
    assert "cannot meter POST /v1/images/generations" in message
    assert "2 requests got the error 404" in done.stderr


@pytest.mark.parametrize(
    ("in_environment", "loading"),
    [
        ((), "load_dotenv()"),
        (("OPENAI_BASE_URL",), "load_dotenv()"),
        (("OPENAI_BASE_URL", "OPENAI_API_KEY"), ""),
    ],
)
def test_an_app_with_its_own_env_file(provider, monkeypatch, in_environment, loading):
    for name in variables(provider).keys() - set(in_environment):
        monkeypatch.delenv(name)
    address = "" if in_environment else f"OPENAI_BASE_URL={provider.url}\n"
    Path(".env").write_text(f"OPENAI_API_KEY=sk-the-apps-own-0123456789\n{address}")
    Path("c.yaml").write_text("models: {gpt-4o: 'openai:gpt-4o-mini'}")
    code = f"""
from dotenv import load_dotenv
{loading or "load_dotenv(override=True)"}
print(send(headers={{"openai-project": "p"}})[0], send(model="gpt-4.1")[0])
"""
    assert tuppence("exec", "--budget", 1, "--config", "c.yaml", *app(code)).stdout == "200 200\n"
    sent = [(asked.model, asked.headers["authorization"]) for asked in provider.requests]
    assert sent == [(model, "Bearer sk-the-apps-own-0123456789") for model in ("gpt-4o-mini", "gpt-4.1")]
    assert provider.requests[0].headers["openai-project"] == "p" and len(ledger()) == 2


def test_an_unclear_address_stops_it_before_the_app_starts(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")
    done = tuppence("exec", *app("print('started')"), code=2)
    assert "OPENAI_BASE_URL and OPENAI_API_BASE differ" in done.stderr and not done.stdout
    monkeypatch.delenv("OPENAI_API_BASE")
    monkeypatch.delenv("OPENAI_BASE_URL")
    Path(".env").write_text(f"OPENAI_API_KEY=another\nOPENAI_BASE_URL={provider.url}")
    assert "not clear where the app's calls go" in tuppence("exec", *app("print('started')"), code=2).stderr


def test_a_configuration_gives_aliases_budgets_and_a_list_of_models(provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    settings = {"models": {"house": provider.model(price=PRICE)}, "gateway": {"models": ["house"]}}
    Path("c.yaml").write_text(
        json.dumps(settings | {"budgets": [{"limit": 0, "per": "day", "each": "user"}]})
    )
    code = "print(send(model='house')[0], send(model='house', user='u')[0], send()[0])"
    code += "; print(send('/models')[1]['data'])"
    assert tuppence("exec", "--config", "c.yaml", *app(code)).stdout.startswith(
        "200 402 404\n[{'id': 'house',"
    )


def test_the_list_of_models_is_the_providers(provider):
    provider.script = Answer(body={"data": [{"id": "theirs"}]})
    done = tuppence("exec", *app("print(*send('/models?limit=3'))"))
    assert done.stdout == "200 {'data': [{'id': 'theirs'}]}\n" and "no model call arrived" in done.stderr
    assert provider.requests[0].path == "/v1/models?limit=3"


def test_an_unknown_price_is_not_shown_as_zero_and_is_refused_under_a_budget(provider):
    command = app("print(send(model='mystery')[0])")
    assert "app.py spent unpriced" not in (summary := tuppence("exec", *command).stderr)
    assert "no price is known for openai:mystery" in summary and "$0" not in summary
    done = tuppence("exec", "--budget", 1, *command)
    assert done.stdout == "400\n" and "has no known price" in done.stderr and len(provider.requests) == 1


@pytest.mark.parametrize(
    ("api", "address", "model", "url"),
    [
        (CHAT, "https://api.openai.com/v1", "openai:m", None),
        (CHAT, "https://proxy.example/v1", "openai:m", None),
        (CHAT, "https://api.groq.com/openai/v1/", "groq:m", "https://api.groq.com/openai/v1"),
        (CHAT, "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1", "openai:m", None),
        (CHAT, "https://generativelanguage.googleapis.com/v1beta/openai", "openai:m", None),
        (CHAT, "http://localhost:11434/v1", "ollama:m", "http://localhost:11434/v1"),
        (MESSAGES, "https://openrouter.ai/api", "openrouter:m", "https://openrouter.ai/api/v1"),
    ],
)
def test_the_address_decides_whose_prices_apply(monkeypatch, api, address, model, url):
    maker = "ANTHROPIC" if api is MESSAGES else "OPENAI"
    monkeypatch.setenv(f"{maker}_BASE_URL", address)
    monkeypatch.setenv(f"{maker}_API_KEY", KEY)
    spec = Upstreams(read_gateway([])).usual.find("m", api)
    assert (spec.model, spec.base_url, spec.api_key_env) == (model, url, url and f"{maker}_API_KEY")


def test_a_seller_keeps_its_prices_when_it_is_added_as_a_provider(monkeypatch):
    monkeypatch.setitem(registry.PROVIDERS, "groq", registry.Unregistered("groq"))
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.groq.com/openai/v1")
    assert Upstreams(read_gateway([])).usual.find("m", CHAT).model == "groq:m"


def test_streams_flags_and_the_exit_code_are_the_apps():
    done = tuppence("exec", "sh", "-c", 'cat; echo "$1"; exit 7', "sh", "--budget", stdin="typed\n", code=7)
    assert done.stdout == "typed\n--budget\n" and "OPENAI_BASE_URL" in done.stderr
    tuppence("exec", "--", "sh", "-c", "kill -9 $$", code=137)
    assert "no such program" in tuppence("exec", "--", "no-such-program", code=127).stderr
    assert "--budget must be" in tuppence("exec", "--budget", "nan", "--", "true", code=2).stderr


LAST_WORDS = """
import signal, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: got.append(number))
print("ready", sys.stdin.isatty(), flush=True)
while not got:
    time.sleep(0.01)
print("answered", send()[0], got, flush=True)
sys.exit(3)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_goes_to_the_app_whose_calls_are_served_until_it_ends(provider, number):
    process = spawn("exec", *app(LAST_WORDS), preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert process.stdout.readline() == "ready False\n"
    process.send_signal(number)
    out, err = process.communicate(timeout=120)
    assert (out, process.returncode) == (f"answered 200 [{int(number)}]\n", 3) and "on 1 call." in err


def test_a_signal_that_is_ignored_stays_so_until_the_app_wants_it(provider):
    code = f"import signal; assert signal.getsignal(2) == signal.SIG_IGN; send()\n{LAST_WORDS}"
    process = spawn("exec", *app(code), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    assert process.stdout.readline() == "ready False\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=120)[0] == "answered 200 [2]\n"


def test_ctrl_c_in_a_terminal_reaches_the_app_once(provider):
    ours, its = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, *COMMAND, "exec", *app(LAST_WORDS)]
    pid = os.posix_spawn(command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, its, 0)])
    with open(ours, "r+b", buffering=0) as terminal, open(its):
        assert terminal.readline() == b"ready True\r\n"
        terminal.write(b"\x03")
        assert terminal.readline().endswith(b"answered 200 [2]\r\n")
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3


def test_a_call_in_flight_when_the_app_ends_is_stopped_and_charged(provider):
    provider.script = Answer("a b c", stall_after=1)
    code = """
body = json.dumps({"model": "gpt-4o", "messages": [], "stream": True, "max_tokens": 100}).encode()
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).readline()
"""
    assert "the usage of 1 call never arrived" in tuppence("exec", *app(code)).stderr
    assert [call.estimated for call in ledger()] == [1] and not query("SELECT * FROM holds")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/bin/python3.11 -u src/app.py secret", "app.py"),
        ("uv run python -m shop.worker", "shop.worker"),
        ("env TOKEN=secret node index.js", "index.js"),
        ("codex exec secret", "codex"),
        ("python -c secret", "python"),
    ],
)
def test_an_app_is_named_after_its_script(command, name):
    assert name_of(command.split()) == name


@pytest.mark.parametrize("key", ["budget", "daily_budget"])
def test_a_limit_that_only_runs_have_is_not_taken_for_a_cap(key, provider):
    Path("app.yaml").write_text(f"{key}: 5")
    done = tuppence("exec", "--config", "app.yaml", *app("send()"), code=2)
    assert "write `budgets: [{limit: 5, per: " in done.stderr
    assert not provider.requests


def test_check_takes_a_gateway_s_file(provider):
    text = """
models: {house: {model: "compatible:llama", base_url: "http://localhost:8000/v1"}}
gateway: {models: [house, "openai:*"]}
budgets: [{limit: 5, per: day}]
daily_budget: 3
"""
    Path("gateway.yaml").write_text(text)
    done = tuppence("check", "gateway.yaml")
    assert done.stdout == "gateway.yaml is valid: 1 budget, and a gateway to house, openai:*\n"
    assert "compatible:llama has no known price, so the budgets will refuse" in done.stderr
    assert "`daily_budget` caps the runs of workflows" in done.stderr
    Path("gateway.yaml").write_text(text.replace("[house", "[hous"))
    assert "gateway.yaml:3: unknown model 'hous'" in tuppence("check", "gateway.yaml", code=2).stderr


def test_a_call_that_the_app_gave_up_on_is_charged_and_is_no_error(provider):
    provider.script = lambda _: Path("asked").touch() or Answer(delay=60)
    code = """
import threading, time
threading.Thread(target=send, daemon=True).start()
while not os.path.exists("asked"):
    time.sleep(0.01)
"""
    done = tuppence("exec", "--budget", "1", *app(code))
    assert "the usage of 1 call never arrived" in done.stderr
    assert "got the error" not in done.stderr


def test_an_alias_that_only_a_workflow_can_use_is_refused_when_the_app_asks_for_it(provider):
    Path("c.yaml").write_text("models: {slow: {model: 'openai:gpt-4o', tier: batch}}")
    done = tuppence("exec", "--config", "c.yaml", *app("print(send(model='slow')[0], send()[0])"))
    assert done.stdout == "400 200\n" and "an app cannot wait a day" in done.stderr
