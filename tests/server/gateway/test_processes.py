"""The gateway as `tuppence serve` runs it."""

import asyncio
import contextlib
import os
import re
from collections import Counter

import aiohttp
import httpx2
import pytest

from tests.support.commands import tuppence, tuppence_json, until
from tests.support.flows import query
from tests.support.gateway import HI, NOBODY, configuration, variables
from tests.support.keys import bearer
from tests.support.provider import KEY, Answer, Provider
from tests.support.server import serving_process
from tuppence.providers.protocol import Usage

CUSTOMERS = [f"c{number}" for number in range(10)]
BILL, EACH, COMPANY = 300 * 1000 + 100 * 10_000, 20_000_000, 150_000_000  # nano-dollars
BUDGETS = [
    {"limit": EACH / 1e9, "per": "total", "each": "user"},
    {"name": "company", "limit": COMPANY / 1e9, "per": "total"},
]


async def status_of(session, url, number):
    """Each server gets 15 calls from every customer. None stands for a connection that broke."""
    body = {"model": "house", "messages": HI, "max_tokens": 100, "user": CUSTOMERS[number // 2 % 10]}
    with contextlib.suppress(aiohttp.ClientError):
        async with session.post(
            f"{url}/v1/chat/completions", json=body | {"stream": number % 3 == 0}
        ) as reply:
            await reply.read()
            return reply.status


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize("binding", ["each", "company"])
def test_300_calls_over_two_servers_and_a_kill_pass_no_budget_by_the_provider_s_bill(binding, tmp_path):
    def script(asked):
        """The first ten calls are still at the provider when their server dies."""
        return Answer(usage=Usage(300, 100), delay=600 if asked.number <= 10 else 0.1)

    async def burst(doomed, survivor):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

            def start(numbers):
                urls = doomed.url, survivor.url
                return [asyncio.create_task(status_of(session, urls[n % 2], n)) for n in numbers]

            calls = start(range(0, 20, 2))
            await asyncio.to_thread(until, lambda: len(provider.requests) == 10)
            calls += start([*range(1, 20, 2), *range(20, 300)])
            await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            doomed.process.kill()
            doomed.process.wait()
            # The second round uses up whatever room the dead server seems to have left.
            return await asyncio.gather(*calls), await asyncio.gather(*start(range(1, 300, 2)))

    with Provider(script) as provider:
        file = configuration(provider, tmp_path, budgets=BUDGETS if binding == "company" else BUDGETS[:1])
        with serving_process("--config", file) as doomed, serving_process("--config", file) as survivor:
            first, second = asyncio.run(burst(doomed, survivor))
    assert (len(first), set(first)) == (300, {200, 402, None})
    assert {402} <= set(second) <= {200, 402}

    bills = Counter()
    for asked in provider.requests:
        bills[asked.body["user"]] += asked.billed.input_tokens * 1000 + asked.billed.output_tokens * 10_000
    assert max(bills.values()) <= EACH
    total = COMPANY if binding == "company" else EACH * len(CUSTOMERS)
    groups = tuppence_json("costs", "--by", "user")["groups"]
    charged = {group["key"]: round(group["cost_usd"] * 1e9) for group in groups}
    assert all(bill <= charged[customer] <= EACH for customer, bill in bills.items())
    assert bills.total() <= sum(charged.values()) <= total
    assert sum(charged.values()) > 0.9 * total  # the room was used, and not merely refused
    assert not query("SELECT * FROM holds")
    assert query("SELECT count(*) FROM calls WHERE estimated = 1")[0][0] >= 10
    assert query("SELECT DISTINCT cost FROM calls WHERE estimated = 0") == [(BILL,)]


def advice_of(server):
    said = ""
    while "dashboard" not in said:
        said += (line := server.process.stderr.readline())
        assert line, said
    return said


def test_a_new_user_follows_what_the_server_says_at_its_start(tmp_path):
    from openai import OpenAI

    with Provider() as provider:
        file, env = configuration(provider, tmp_path), os.environ | variables(provider)
        with serving_process("--config", file, env=env) as server:
            said = advice_of(server)
            told = dict(re.findall(r"(\w+)=(\S+)", said))
            client = OpenAI(base_url=told["OPENAI_BASE_URL"], api_key=told["OPENAI_API_KEY"])
            assert (
                client.chat.completions.create(model="house", messages=HI).choices[0].message.content == "ok"
            )
            assert (told["ANTHROPIC_BASE_URL"], server.http.get("/").status_code) == (server.url, 200)

            for_app, for_me = (words.split() for words in re.findall(r"with: tuppence (.*)", said))
            app, mine = (tuppence(*words).stdout.strip() for words in (for_app, for_me))
            until(lambda: server.http.get("/").status_code == 401)
            assert [server.http.get("/", auth=("", key)).status_code for key in (app, mine)] == [403, 200]
            client.api_key = app
            client.responses.create(model="gpt-6.2-sol", input=HI)
            assert provider.requests[-1].headers["authorization"] == f"Bearer {KEY}"
            assert app not in str(provider.requests[-1])

            tuppence("keys", "revoke", "NAME")
            until(lambda: server.http.get("/v1/models", headers=bearer(app)).status_code == 401, patience=10)


@pytest.mark.parametrize("with_gateway", [False, True])
def test_named_keys_alone_open_a_server_to_other_machines(with_gateway, tmp_path):
    args = [
        "--host",
        "0.0.0.0",
        *(["--config", configuration(NOBODY, tmp_path)] if with_gateway else []),
    ]
    assert "keys create" in tuppence("serve", *args, "--port", 0, code=2).stderr
    key = tuppence_json("keys", "create", "me", "--role", "read")["key"]
    with serving_process(*args) as server:
        assert "The dashboard asks you to sign in with a key" in advice_of(server)
        url = server.url.replace("0.0.0.0", "127.0.0.1")
        asked = [{}, {"host": "gateway.example"}, bearer(key) | {"host": "gateway.example"}]
        assert [httpx2.get(url, headers=h, trust_env=False).status_code for h in asked] == [401, 401, 200]
