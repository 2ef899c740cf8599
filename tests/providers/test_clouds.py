import asyncio
import json
import sys
import threading
from contextlib import aclosing
from pathlib import Path

import pytest

import tuppence
from tests.providers.calls import CITY, WEATHER, call, failure, request
from tests.support.clouds import (
    AWS_SECRET,
    BINARY,
    Cloud,
    Tokens,
    chunk_frame,
    exception_frame,
    frame,
    loopback_only,  # noqa: F401
)
from tests.support.documents import carried, opened, pdf, picture
from tests.support.flows import events, flow
from tests.support.provider import Answer
from tuppence.providers import identity, prices, registry
from tuppence.providers.connections import Connections
from tuppence.providers.protocol import Message, Usage, text_parts
from tuppence.providers.wire.event_stream import BinaryFraming
from tuppence.workflow.definition import ModelSpec

AZURE, FOUNDRY = "azure:gpt-6-luna", "azure:claude-sonnet-5"
BEDROCK, BEDROCK_GPT = "bedrock:global.anthropic.claude-sonnet-5", "bedrock:openai.gpt-6-luna"
GEMINI, VERTEX_CLAUDE = "vertex:gemini-3.5-flash", "vertex:claude-sonnet-4-5@20250929"
ON_VERTEX = "/projects/shop/locations/global/publishers"
PATHS = {
    AZURE: "/openai/v1/responses",
    FOUNDRY: "/anthropic/v1/messages",
    BEDROCK: "/model/global.anthropic.claude-sonnet-5/invoke-with-response-stream",
    BEDROCK_GPT: "/openai/v1/responses",
    GEMINI: f"/v1beta1{ON_VERTEX}/google/models/gemini-3.5-flash:streamGenerateContent",
    VERTEX_CLAUDE: f"/v1{ON_VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict",
}
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc123"
SYSTEM_PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-sonnet-5"
KEY = "dummy-cloud-key"
each_model = pytest.mark.parametrize("model", PATHS)
each_cloud = pytest.mark.parametrize("model", [AZURE, BEDROCK, GEMINI])


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    set_all(
        AWS_REGION="us-east-1", GOOGLE_CLOUD_LOCATION="global", GOOGLE_CLOUD_PROJECT="shop", CLOUD_KEY=KEY
    )
    return set_all


@pytest.fixture
def tokens(environment, tmp_path):
    with Tokens() as tokens:
        environment(**tokens.environment(tmp_path))
        yield tokens


def keyed(cloud, model, **settings):
    return {"model": model, "base_url": cloud.url, "api_key_env": "CLOUD_KEY", **settings}


def token_of(asked):
    return asked.headers.get("x-amz-security-token") or asked.headers["authorization"].removeprefix("Bearer ")


def workflow(spec, **keys):
    return flow({"id": "ask"}, models={"default": spec}, **keys)


@each_model
def test_a_call_goes_to_the_clouds_path_with_only_its_own_key(model, environment):
    environment(
        OPENAI_API_KEY="other", ANTHROPIC_API_KEY="other", GOOGLE_API_KEY="other", OPENAI_ORG_ID="other"
    )
    environment(ANTHROPIC_CUSTOM_HEADERS="x-team: other")
    pieces = []
    with Cloud(Answer("one two", usage=Usage(100, 7, cached_tokens=60))) as cloud:
        reply = call(keyed(cloud, model), on_text=pieces.append)
    [asked] = cloud.requests
    assert (pieces, reply.text, reply.usage) == (["one ", "two"], "one two", Usage(100, 7, cached_tokens=60))
    assert (asked.path.partition("?")[0], asked.max_tokens) == (PATHS[model], 50)
    assert "api-version" not in asked.path
    on_azure = model.startswith("azure")
    assert asked.headers["api-key" if on_azure else "authorization"] == (KEY if on_azure else f"Bearer {KEY}")
    assert not [value for value in asked.headers.values() if "other" in value or "unused" in value]


@each_model
def test_an_image_and_a_pdf_go_in_the_clouds_form_and_a_budget_has_the_pdf_counted(model):
    def answer(asked):
        name = "inputTokens" if model == BEDROCK else "input_tokens"
        return Answer(body={name: 50_000}) if "tokens" in asked.path else "Seen"

    files = [picture(), pdf("Total 12")]
    with Cloud(answer) as cloud:
        result = workflow(keyed(cloud, model)).run_sync({"file": [*map(tuppence.File, files)]}, budget=5)
    assert (result.output, result.steps["ask"].warnings) == ("Seen", [])
    *counting, asked = cloud.requests
    image, document = carried(asked.body)
    assert (asked.path.partition("?")[0], image) == (PATHS[model], files[0])
    assert opened(document).format == "JPEG" if model == BEDROCK_GPT else document == files[1]
    assert [carried(one.body) for one in counting] == ([] if model in (GEMINI, BEDROCK_GPT) else [files[1:]])


@each_model
def test_a_tool_is_called_and_answered(model):
    with Cloud(Answer(tool_calls=[("get_weather", {"city": "Oslo"})]), "Cold") as cloud:
        first = call(keyed(cloud, model), request(tools=(WEATHER,)))
        [used] = first.tool_calls
        turn = Message("assistant", (), first.tool_calls, carried=first.carried)
        result = Message("tool", text_parts("-3"), answers=used)
        second = call(keyed(cloud, model), request("Hello", turn, result, tools=(WEATHER,)))
    assert (used.name, json.loads(used.arguments), second.text) == ("get_weather", {"city": "Oslo"}, "Cold")
    assert cloud.requests[1].messages[-1] == {"role": "tool", "content": "-3"}


@each_model
def test_a_schema_is_enforced_by_the_cloud(model):
    with Cloud('{"city": "Oslo"}') as cloud:
        call(keyed(cloud, model), request(output_schema={**CITY, "additionalProperties": False}))
    [asked] = cloud.requests
    assert b'"city"' in asked.raw
    assert "city" not in asked.system + asked.prompt


@each_model
@pytest.mark.parametrize(("status", "kind"), [(429, "rate_limit"), (503, "passing"), (403, "permanent")])
def test_an_error_is_sent_once_and_never_shows_the_key(model, status, kind):
    with Cloud(Answer(status=status, body={"message": f"No, {KEY}"})) as cloud:
        error = failure(keyed(cloud, model))
    assert (len(cloud.requests), error.kind, error.billed) == (1, kind, False)
    assert "No, [key]" in str(error)
    assert ("check the key in CLOUD_KEY" in str(error)) == (status == 403)


def test_azures_usual_variables(environment):
    with Cloud() as cloud:
        environment(AZURE_OPENAI_ENDPOINT=f"{cloud.url}/", AZURE_OPENAI_API_KEY=KEY)
        call({"model": AZURE})
        environment(AZURE_OPENAI_AD_TOKEN="entra-token")
        call({"model": AZURE})
        environment(ANTHROPIC_FOUNDRY_BASE_URL=f"{cloud.url}/anthropic/", ANTHROPIC_FOUNDRY_API_KEY="foundry")
        call({"model": FOUNDRY})
    sent = [(asked.headers.get("api-key"), asked.headers.get("authorization")) for asked in cloud.requests]
    assert sent == [(KEY, None), (None, "Bearer entra-token"), ("foundry", None)]


def test_a_deployment_is_asked_as_its_model_and_priced_as_what_served():
    served = Answer("ok", headers={"x-ms-served-model": "gpt-6-sol"})
    with Cloud("ok", served) as cloud:
        spec = keyed(cloud, "azure:gpt-5-mini", deployment="gpt-4o")
        echoed, named = call(spec, request(temperature=0.5)), call(spec)
    assert cloud.requests[0].model == "gpt-4o"
    assert "temperature" not in cloud.requests[0].body  # which GPT-4o would take
    assert (echoed.model, named.model) == ("gpt-5-mini", "gpt-6-sol")


@pytest.mark.parametrize(
    ("settings", "path", "scope"),
    [
        ({"model": BEDROCK}, "/model/global.anthropic", ("us-east-1", "bedrock")),
        ({"model": BEDROCK, "region": "eu-west-3"}, "/model/global.anthropic", ("eu-west-3", "bedrock")),
        ({"model": BEDROCK, "deployment": PROFILE}, "profile%2Fabc123/invoke", ("eu-west-1", "bedrock")),
        ({"model": f"bedrock:{SYSTEM_PROFILE}"}, "profile%2Feu.anthropic", ("eu-west-1", "bedrock")),
        ({"model": BEDROCK, "at": "/anthropic"}, "/anthropic/v1/messages", ("us-east-1", "bedrock-mantle")),
        ({"model": "bedrock:us.openai.gpt-6-luna"}, "/openai/v1/responses", ("us-east-1", "bedrock")),
    ],
)
def test_a_signed_request_arrives_as_it_was_signed(settings, path, scope, environment):
    environment(AWS_ACCESS_KEY_ID="AKIADUMMY", AWS_SECRET_ACCESS_KEY=AWS_SECRET)
    settings = dict(settings)
    with Cloud() as cloud:
        call({"base_url": cloud.url + settings.pop("at", ""), **settings}, request("Grüße ☃"))
    [asked] = cloud.requests
    assert path in asked.path
    assert asked.signed_for() == ("AKIADUMMY", *scope)


@pytest.mark.parametrize(("model", "deployment"), [(FOUNDRY, "prod"), (BEDROCK_GPT, PROFILE)])
def test_a_deployment_stands_for_the_model_in_the_body(model, deployment):
    with Cloud() as cloud:
        reply = call(keyed(cloud, model, deployment=deployment))
    assert (cloud.requests[0].body["model"], reply.model) == (deployment, model.partition(":")[2])


def test_an_aws_profile_gives_credentials_and_a_region(environment, monkeypatch, tmp_path):
    keys = f"aws_access_key_id = AKIAWORK\naws_secret_access_key = {AWS_SECRET}\n"
    (tmp_path / "config").write_text(f"[profile work]\nregion = ap-south-1\n{keys}")
    environment(AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_PROFILE="work")
    monkeypatch.delenv("AWS_REGION")
    with Cloud() as cloud:
        call({"model": BEDROCK, "base_url": cloud.url})
    assert cloud.requests[0].signed_for() == ("AKIAWORK", "ap-south-1", "bedrock")


@pytest.mark.parametrize(
    ("settings", "url"),
    [
        ({"model": BEDROCK}, "https://bedrock-runtime.us-east-1.amazonaws.com"),
        ({"model": f"bedrock:{SYSTEM_PROFILE}"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        (
            {"model": "bedrock:anthropic.claude-opus-4-6-v1"},
            "https://bedrock-runtime.us-east-1.amazonaws.com",
        ),
        ({"model": "bedrock:anthropic.claude-sonnet-5"}, "https://bedrock-mantle.us-east-1.api.aws"),
        ({"model": BEDROCK_GPT, "region": "us-west-2"}, "https://bedrock-mantle.us-west-2.api.aws"),
        ({"model": GEMINI}, "https://aiplatform.googleapis.com"),
        ({"model": GEMINI, "region": "eu"}, "https://aiplatform.eu.rep.googleapis.com"),
        ({"model": VERTEX_CLAUDE, "region": "us-east5"}, "https://us-east5-aiplatform.googleapis.com"),
        ({"model": AZURE, "base_url": "https://r.example/openai/v1/"}, "https://r.example"),
        (
            {"model": AZURE, "base_url": "https://r.example/openai/responses?api-version=1"},
            "https://r.example",
        ),
    ],
)
def test_addresses(settings, url):
    spec = ModelSpec(**settings, api_key_env="CLOUD_KEY")
    assert registry.provider_of(spec).endpoint(spec).url == url


async def several_calls(spec, rounds, at_once=1):
    async with aclosing(Connections()) as connections:
        model = connections.model(ModelSpec(**spec))
        for _ in range(rounds):
            await asyncio.gather(*(model.complete(request(), lambda _: None) for _ in range(at_once)))


@each_model
def test_calls_share_one_token_which_is_fetched_off_the_loop(model, tokens, monkeypatch):
    threads, make = [], identity.Identity.__init__

    def watched(self, fetch, *advice):
        make(self, lambda: threads.append(threading.current_thread()) or fetch(), *advice)

    monkeypatch.setattr(identity.Identity, "__init__", watched)
    with Cloud() as cloud:
        asyncio.run(several_calls({"model": model, "base_url": cloud.url}, 2, at_once=2))
    assert [token_of(asked) for asked in cloud.requests] == ["secret-token-1"] * 4
    assert len(tokens.asked) == 1
    assert threads and threading.main_thread() not in threads


@each_cloud
def test_a_token_that_is_expiring_is_replaced(model, tokens):
    tokens.lifetime = 100
    with Cloud() as cloud:
        asyncio.run(several_calls({"model": model, "base_url": cloud.url}, 2))
    first, second = map(token_of, cloud.requests)
    assert first != second == f"secret-token-{len(tokens.asked)}"


@each_cloud
def test_a_token_that_is_echoed_is_removed(model, tokens):
    with Cloud(lambda asked: Answer(status=403, body={"message": f"Not {token_of(asked)}"})) as cloud:
        error = failure({"model": model, "base_url": cloud.url})
    assert "Not [key]; check that" in str(error)


def test_credentials_that_are_refused_are_not_quoted(tokens):
    tokens.status = 400
    with Cloud() as cloud:
        error = failure({"model": GEMINI, "base_url": cloud.url})
    assert (error.kind, error.billed, cloud.requests) == ("setup", False, [])
    assert "gcloud auth" in str(error) and "secret-token" not in str(error)


def test_a_token_service_that_is_down_may_come_back(environment, tmp_path):
    with Tokens() as tokens:
        environment(**tokens.environment(tmp_path))
    error = failure({"model": GEMINI, "base_url": tokens.url})
    assert (error.kind, error.billed) == ("passing", False)


def test_vertex_takes_the_project_of_its_credentials(tokens, monkeypatch, environment):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    environment(GOOGLE_CLOUD_QUOTA_PROJECT="payer", CLOUD_ML_REGION="us-east5")
    with Cloud() as cloud:
        call({"model": VERTEX_CLAUDE, "base_url": cloud.url})
    [asked] = cloud.requests
    assert "/projects/own-project/locations/us-east5/" in asked.path
    assert asked.headers["x-goog-user-project"] == "payer"


@pytest.mark.parametrize(
    ("model", "without", "words"),
    [
        (AZURE, None, "set AZURE_OPENAI_API_KEY, or sign in"),
        (AZURE, "azure.identity", "the `azure` extra"),
        (BEDROCK, None, "set AWS_BEARER_TOKEN_BEDROCK, or give"),
        (BEDROCK, "botocore.auth", "the `bedrock` extra"),
        (BEDROCK, "AWS_REGION", "needs a region"),
        (GEMINI, None, "gcloud auth application-default login"),
        (GEMINI, "GOOGLE_CLOUD_LOCATION", "needs a region"),
        (VERTEX_CLAUDE, "GOOGLE_CLOUD_PROJECT", "needs a project"),
    ],
)
def test_what_is_missing_is_named_before_any_hold(model, without, words, monkeypatch):
    if without and without.isupper():
        monkeypatch.delenv(without)
    elif without:
        monkeypatch.setitem(sys.modules, without, None)
    with Cloud() as cloud:
        spec = keyed(cloud, model) if "project" in words else {"model": model, "base_url": cloud.url}
        run = workflow(spec, budget=1).run_sync("go")
    assert (run.status, run.cost_usd, cloud.requests) == ("failed", 0, [])
    assert words in str(run.error)
    assert not events(run.run_id, "call_started")


def test_azure_needs_an_address():
    assert "set AZURE_OPENAI_ENDPOINT" in str(failure({"model": AZURE, "api_key_env": "CLOUD_KEY"}))


def test_a_bedrock_key_needs_no_botocore(environment, monkeypatch):
    environment(AWS_BEARER_TOKEN_BEDROCK=KEY)
    for name in ["botocore", *(name for name in sys.modules if name.startswith("botocore."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with Cloud(Answer(tool_calls=[("get_weather", {})])) as cloud:
        assert call({"model": BEDROCK, "base_url": cloud.url}, request(tools=(WEATHER,))).tool_calls


def alone(name):
    return Answer(headers=BINARY, body=exception_frame(name))


def midway(frames):
    return Answer("one two three", end_after=2, error=frames)


def named(status, name):
    return Answer(status=status, headers={"x-amzn-errortype": f"{name}:http://x/"}, body={"Message": "Why"})


@pytest.mark.parametrize(
    ("answer", "kind", "billed", "words"),
    [
        (alone("throttlingException"), "rate_limit", False, "throttlingException: Try later"),
        (alone("serviceUnavailableException"), "passing", False, "Try later"),
        (alone("validationException"), "permanent", False, "Try later"),
        (alone("modelTimeoutException"), "passing", True, "Try later"),
        (midway(exception_frame("throttlingException")), "rate_limit", True, "Try later"),
        (midway(exception_frame("modelStreamErrorException")), "passing", True, "Try later"),
        (midway(exception_frame("internalServerException")), "passing", True, "Try later"),
        (midway(frame({}, error_code="Novel", error_message="Odd")), "passing", True, "Novel: Odd"),
        (midway(chunk_frame({})[:-5]), "passing", True, "stopped before its end"),
        (midway(chunk_frame({})[:-4] + b"oops"), "passing", True, "garbled"),
        (named(400, "ServiceQuotaExceededException"), "rate_limit", False, "400: Why"),
        (named(408, "ModelTimeoutException"), "passing", True, "408: Why"),
        (named(424, "ModelErrorException"), "passing", True, "424: Why"),
        (named(404, "ResourceNotFoundException"), "permanent", False, "offered in us-east-1"),
        (Answer(status=400, body={"message": "Input is too long."}), "permanent", False, "shorten it"),
    ],
)
def test_bedrocks_exceptions(answer, kind, billed, words):
    with Cloud(answer) as cloud:
        error = failure(keyed(cloud, BEDROCK))
    assert (len(cloud.requests), error.kind, error.billed) == (1, kind, billed)
    assert words in str(error)


def test_frames_are_read_wherever_the_network_cuts_them():
    data = chunk_frame({"n": 1}) + frame({}, event_type="novel") + chunk_frame({"n": 2})
    stream = BinaryFraming()
    events = [event for byte in data for event, _ in stream.feed(bytes([byte]))]
    assert events == [b'{"n": 1}', b"", b'{"n": 2}']


@pytest.mark.parametrize(
    ("settings", "reply", "dollars"),
    [
        ({"model": AZURE}, None, 0.1),
        ({"model": "azure:prod"}, None, None),
        ({"model": "azure:prod"}, "gpt-6-luna", 0.1),
        ({"model": "azure:gpt-4o"}, "gpt-unheard-of", None),
        ({"model": BEDROCK}, "claude-sonnet-5", 2),
        ({"model": "bedrock:us.anthropic.claude-sonnet-5"}, "claude-sonnet-5", 2.2),
        ({"model": f"bedrock:{SYSTEM_PROFILE}"}, None, 2.2),
        ({"model": BEDROCK, "deployment": SYSTEM_PROFILE}, None, 2.2),
        ({"model": BEDROCK, "deployment": PROFILE}, None, 2),
        ({"model": f"bedrock:{PROFILE}"}, "claude-sonnet-5", None),
        ({"model": "bedrock:anthropic.claude-haiku-4-5"}, None, 1.1),
        ({"model": VERTEX_CLAUDE}, "claude-sonnet-4-5-20250929", 3),
        ({"model": VERTEX_CLAUDE, "region": "us-east5"}, "claude-sonnet-4-5-20250929", 3.3),
        ({"model": VERTEX_CLAUDE, "base_url": "https://aiplatform.eu.rep.googleapis.com"}, None, 3.3),
        ({"model": "vertex:claude-sonnet-4@20250514", "region": "us-east5"}, None, 3),
        ({"model": "vertex:gemini-2.5-flash", "region": "us-central1"}, None, 0.3),
        ({"model": GEMINI}, None, 1.5),
        ({"model": GEMINI, "region": "eu"}, None, 1.65),
        ({"model": "vertex:mistral-medium-3", "region": "eu"}, None, None),
    ],
)
def test_the_price_of_a_million_input_tokens(settings, reply, dollars):
    spec = ModelSpec(**settings)
    cost = prices.cost(spec, Usage(1000, 0), reply_model=reply)
    assert cost == (dollars and round(dollars * 1_000_000))
    if not reply:
        assert (prices.worst_case(spec, 1000, 0) or 0) >= (cost or 0)


def test_the_regional_premium_covers_long_prompts_and_the_cache(environment):
    usage = Usage(300_000, 1000, cached_tokens=50_000, cache_write_tokens=20_000)
    spec = ModelSpec(model=VERTEX_CLAUDE)
    listed = prices.cost(spec, usage), prices.worst_case(spec, 300_000, 1000)
    environment(GOOGLE_CLOUD_LOCATION="europe-west1")
    assert (prices.cost(spec, usage), prices.worst_case(spec, 300_000, 1000)) == tuple(
        amount * 11 // 10 for amount in listed
    )


@each_cloud
def test_a_run_is_charged_and_capped_and_stores_no_token(model, tokens, db):
    with Cloud(Answer("ok", usage=Usage(10, 100))) as cloud:
        spec = {"model": model, "base_url": cloud.url}
        paid, capped = (workflow(spec, budget=usd).run_sync("go") for usd in (1, 0.0001))
    assert (paid.output, len(cloud.requests), capped.cost_usd) == ("ok", 1, 0)
    assert round(paid.cost_usd * 10**9) == prices.cost(ModelSpec(model=model), Usage(10, 100)) > 0
    assert not any(b"secret-token" in file.read_bytes() for file in Path(db).parent.glob("store.db*"))


def test_a_deployment_that_serves_an_unlisted_model_still_uses_up_the_budget():
    with Cloud(Answer("ok", headers={"x-ms-served-model": "gpt-unheard-of"})) as cloud:
        run = workflow(keyed(cloud, AZURE), budget=1).run_sync("go")
    assert run.cost_basis == "estimated" and run.cost_usd > 0


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"model": "openai:gpt-6-luna", "region": "eu"}, "for models on bedrock and vertex"),
        ({"model": GEMINI, "deployment": "prod"}, "for models on azure and bedrock"),
        ({"model": GEMINI, "region": "example.com/"}, "must be a region's name"),
        ("bedrock:amazon.nova-pro-v1:0", "not one of Anthropic's or OpenAI's"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_load(spec, words):
    with pytest.raises(tuppence.WorkflowError, match=words):
        workflow(spec).check()


def test_regions_and_deployments_have_their_own_rate_limits():
    specs = [{}, {"region": "eu-west-1"}, {"deployment": PROFILE}]
    assert len({registry.limit_key(ModelSpec(model=BEDROCK, **each)) for each in specs}) == 3
