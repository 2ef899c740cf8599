import time

import pytest

from tests.support.flows import query
from tests.support.gateway import HI, NOBODY, gateway, ledger
from tests.support.keys import new_key
from tests.support.provider import Answer, Provider
from tuppence.providers.protocol import Usage
from tuppence.store import pruning
from tuppence.store.clients import stored_ids
from tuppence.store.store import open_store

GPT, CLAUDE = "gpt-6.2-sol", "claude-sonnet-5"
RESPONSES = "/v1/responses"


def asking(served, name, role="call"):
    secret = new_key(name, role)

    def ask(path=RESPONSES, **body):
        return served.post(path, {"model": GPT, "input": HI, **body}, authorization=f"Bearer {secret}")

    return ask


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize("streamed", [False, True])
def test_only_its_key_and_an_admin_can_name_what_a_provider_keeps(streamed, tmp_path):
    naming = [
        {"previous_response_id": "reply-1"},
        {"conversation": "conv_1"},
        {"conversation": {"id": "conv_1"}},
        {"input": [{"type": "item_reference", "id": "fc_call_1_0"}]},
        {"input": [*HI, {"id": "fc_call_1_0"}]},
        {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]},
    ]
    with (
        Provider([Answer("Secret", [("look", {})], reasoning="Hm"), "ok"]) as provider,
        gateway(provider, tmp_path) as served,
    ):
        ann, bob, boss = asking(served, "ann"), asking(served, "bob"), asking(served, "boss", "admin")
        assert ann(stream=streamed, conversation="conv_1").status_code == 200
        for body in naming:
            assert boss(**body).status_code == 200
            sent = len(provider.requests)
            for refusal in (bob(**body), bob(f"{RESPONSES}/input_tokens", **body)):
                assert refusal.status_code == 403
                assert "belongs to another key" in refusal.json()["error"]["message"]
            assert len(provider.requests) == sent
            assert ann(**body).status_code == 200
        assert bob(previous_response_id="made-elsewhere").status_code == 200
        assert bob(input=[{"id": "msg_1"}]).status_code == 200  # the provider gave both that id


def test_a_thread_is_its_key_s_own(tmp_path):
    with Provider() as provider, gateway(provider, tmp_path) as served:
        ann, bob = asking(served, "ann"), asking(served, "bob")
        body = {"model": CLAUDE, "messages": HI, "max_tokens": 9}
        id = ann("/v1/messages", **body, thread={"type": "create"}).json()["id"]
        body["thread"] = {"type": "continue", "previous_message_id": id}
        assert [ask("/v1/messages", **body).status_code for ask in (ann, bob)] == [200, 403]


def test_what_was_stored_before_there_were_keys_is_nobody_s(tmp_path):
    with Provider() as provider, gateway(provider, tmp_path) as served:
        id = served.post(RESPONSES, {"model": GPT, "input": HI}, x_tuppence_attributes="key=ann").json()["id"]
        assert asking(served, "bob")(previous_response_id=id).is_success


def continuing(path, id):
    if path == RESPONSES:
        return {"model": GPT, "input": HI, "max_output_tokens": 10, "previous_response_id": id}
    thread = {"type": "continue", "previous_message_id": id} if id else {"type": "create"}
    return {"model": CLAUDE, "messages": HI, "max_tokens": 10, "thread": thread}


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.parametrize("path", [RESPONSES, "/v1/messages"])
def test_a_continued_reply_is_held_at_its_known_size_and_not_at_the_context_window(path, tmp_path):
    answers = [Answer(usage=Usage(5000, 3000)), Answer(usage=Usage(6000, 200)), Answer(no_usage=True)]
    with (
        Provider(answers) as provider,
        gateway(provider, tmp_path, budgets=[{"limit": 0.2, "per": "day"}]) as served,
    ):
        id = None
        for _ in answers:
            id = served.post(path, continuing(path, id)).json()["id"]
        assert len(provider.requests) == 3
        assert served.post(path, continuing(path, id)).status_code == 402  # its size was never reported
    assert 9200 < ledger()[-1].input_tokens < 10_200


@pytest.mark.parametrize(
    ("first", "second"),
    [({"truncation": "auto"}, {}), ({"context_management": [{}]}, {}), ({}, {"model": "gpt-6-luna"})],
)
def test_a_size_that_may_not_hold_is_not_used(first, second, tmp_path):
    with (
        Provider(["ok", Answer(no_usage=True)]) as provider,
        gateway(provider, tmp_path, budgets=[{"limit": 100, "per": "day"}]) as served,
    ):
        id = served.post(RESPONSES, continuing(RESPONSES, None) | first).json()["id"]
        served.post(RESPONSES, continuing(RESPONSES, id) | second)
    assert ledger()[-1].input_tokens > 100_000


def test_under_a_budget_a_thread_cannot_hand_searches_down_to_its_later_turns(tmp_path):
    body = continuing("/v1/messages", None) | {"tools": [{"type": "web_search_20250305", "max_uses": 1}]}
    with gateway(NOBODY, tmp_path, budgets=[{"limit": 100, "per": "day"}]) as served:
        assert "`thread` with the provider's tools" in served.post("/v1/messages", body).text


def test_a_call_that_names_nothing_looks_nothing_up_and_one_that_stores_nothing_leaves_no_row(
    tmp_path, monkeypatch
):
    monkeypatch.delattr(stored_ids, "of_others")
    with Provider() as provider, gateway(provider, tmp_path) as served:
        ann = asking(served, "ann")
        assert ann(store=False).is_success
        assert ann("/v1/chat/completions", messages=HI).is_success
    assert not query("SELECT * FROM stored_ids")


@pytest.mark.databases("sqlite", "postgres")
def test_a_prune_forgets_only_what_the_provider_has_forgotten(monkeypatch):
    with open_store() as store:
        store.write_sync(lambda db: stored_ids.add(db, ["new"], "ann"))
        monkeypatch.setattr(stored_ids, "KEPT_S", -1)
        store.write_sync(lambda db: stored_ids.add(db, ["old"], "ann"))
        store.write_sync(lambda db: stored_ids.add(db, ["conv"], "ann", never_expires=True))
        pruning.prune(store, [], time.time() + 10, None)
        left = store.read_sync(lambda db: stored_ids.of_others(db, ["new", "old", "conv"], "bob"))
    assert left == ["conv", "new"]
