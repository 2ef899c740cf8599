"""The dashboard in Chromium. Every test also fails on a console error, or a breach of the content policy."""

import asyncio
import json
import re
import threading
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import refused, sign_in, tab
from tests.support.commands import until
from tests.support.flows import events, flow, query
from tests.support.gateway import gateway
from tests.support.provider import Provider
from tests.support.server import serving
from tuppence import Tracer
from tuppence.testing import ScriptedModel, tool_call

KEY = "a-key-for-the-browser-tests"
MARKUP = "</pre></title></textarea>\"'><img src=x onerror=alert(1)><script>alert(1)</script>"
MODELS = {"default": {"model": "openai:large", "price": {"input": 1000, "output": 1000}, "max_tokens": 10}}

SPILLING = (
    "[...document.querySelectorAll('#costs .scroll, #steps .scroll, .name')]"
    ".filter(box => box.scrollWidth > box.clientWidth).map(box => box.textContent)"
)

expect.set_options(timeout=60_000)
released = threading.Event()


async def held(request):
    while not released.is_set():
        await asyncio.sleep(0.02)
    return "All good"


def echo(text: str):
    return text


REFUND = flow(
    {"id": "draft"},
    {"id": "review", "depends_on": "draft"},
    {"id": "sign-off", "approval": "Send: {{.draft}}?", "depends_on": "draft"},
    {"id": "send", "value": "{{.draft}} ({{.sign-off.comment}})", "depends_on": ["review", "sign-off"]},
    id="refund",
    models=MODELS,
    budget=5,
)
PLAIN = flow({"id": "draft"}, id="plain", models=MODELS, budget=5)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        ScriptedModel("Refund made", steps={"review": held}),
        serving(REFUND, PLAIN, db=tmp_path_factory.mktemp("dashboard") / "store.db", api_key=KEY) as server,
    ):
        yield server


@pytest.fixture
def page(browser, server, monkeypatch):
    monkeypatch.setenv("TUPPENCE_DB", server.service.store.location)
    released.clear()
    with tab(browser, server.url) as page:
        page.set_default_timeout(60_000)
        page.goto("/start")
        sign_in(page, KEY)
        yield page


def test_feedback_is_given_on_a_run_s_page(page, server):
    run_id = server.http.post("/v1/runs", json={"workflow": "plain", "wait": True}).json()["run_id"]
    page.goto(f"/runs/{run_id}")
    card, save = page.locator("#feedback"), page.get_by_role("button", name="Save feedback")
    save.click()
    expect(card.get_by_role("alert")).to_contain_text("the feedback is empty")
    assert "400" in page.errors.pop()
    card.get_by_label("Right").check()
    save.click()
    expect(card.locator(".given")).to_contain_text("Right admin · just now")
    expect(card.get_by_label("Right")).not_to_be_checked()

    card.get_by_label("Wrong").check()
    card.get_by_text("Correct the output").click()
    expect(correction := card.get_by_label("Corrected output")).to_have_value("Refund made")
    correction.fill(MARKUP)
    card.get_by_label("Your remarks").fill(MARKUP)
    page.evaluate("refresh()")  # what was typed outlasts an update of the page
    card.get_by_label("It is JSON").check()
    save.click()
    expect(card.get_by_role("alert")).to_contain_text("The corrected output is not JSON")
    card.get_by_label("It is JSON").uncheck()
    save.click()
    expect(card.locator(".said")).to_have_text(MARKUP)
    expect(card.locator(".given pre")).to_have_text(MARKUP)
    assert query("SELECT score, output, given_by FROM feedback WHERE run_id = ? ORDER BY number", run_id) == [
        (1, None, "admin"),
        (0, json.dumps(MARKUP), "admin"),
    ]


def test_feedback_is_given_on_a_gateway_call_s_page(browser, tmp_path):
    with Provider("billing") as provider, gateway(provider, tmp_path, capture=True) as served:
        reply = served.chat()
        until(lambda: query("SELECT 1 FROM spans"))
        with tab(browser, served.url) as page:
            page.goto(f"/traces/{reply.headers['x-tuppence-trace']}")
            page.get_by_text("Correct the output").click()
            expect(correction := page.get_by_label("Corrected output")).to_have_value("billing")
            correction.fill('{"team": "shipping"}')
            page.get_by_label("It is JSON").check()
            page.get_by_role("button", name="Save feedback").click()
            expect(page.locator(".given pre")).to_contain_text('"team": "shipping"')
    stored = query("SELECT call_id, score, output FROM feedback")
    assert stored == [(reply.headers["x-tuppence-call"], None, '{"team":"shipping"}')]


def started(server, workflow="refund", **more):
    return server.http.post("/v1/runs", json={"workflow": workflow, "input": "four", **more}).json()["run_id"]


def card(page, run_id):
    return page.locator(f"[id^=request-{run_id}]")


def centre(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def update(page):
    page.evaluate("refresh()")


@pytest.fixture
def waiting(server):
    """Two runs that wait for approval, and no others."""
    released.set()
    for (run_id,) in query(
        "SELECT id FROM runs WHERE status <> 'completed'", db=server.service.store.location
    ):
        server.http.post(f"/v1/runs/{run_id}/cancel")
    return [started(server, wait=True) for _ in range(2)]


def decisions(*run_ids):
    return [[decided["approved"] for decided in events(id, "approval_decided")] for id in run_ids]


@pytest.mark.parametrize(("button", "verdict"), [("Approve", "Approved"), ("Reject", "Rejected")])
def test_a_double_click_makes_one_decision(page, server, waiting, button, verdict):
    page.goto("/approvals")
    first, second = (card(page, run_id) for run_id in waiting)
    spot, below = centre(first.get_by_role("button", name=button)), second.bounding_box()
    page.mouse.dblclick(*spot)
    expect(first.locator(".verdict")).to_have_text(verdict)
    server.settled(waiting[0])
    page.evaluate("sessionStorage.clear()")  # a slow second click, which only the layout can make harmless
    for _ in range(2):
        update(page)
        page.mouse.click(*spot)
    expect(first).to_contain_text("was sent at")
    assert (second.bounding_box(), decisions(*waiting)) == (below, [[button == "Approve"], []])


def test_a_card_that_another_reviewer_decides_stays_under_the_pointer_with_its_comment(page, server, waiting):
    page.goto("/approvals")
    mine = card(page, waiting[0])
    mine.get_by_label("Comment").fill("half a thought")
    page.mouse.move(*(spot := centre(mine.get_by_role("button", name="Approve"))))
    with tab(page.context.browser, server.url) as other:
        other.goto("/approvals")
        sign_in(other, KEY)
        card(other, waiting[0]).get_by_label("Comment").fill("too dear")
        card(other, waiting[0]).get_by_role("button", name="Reject").click()
        expect(mine.locator(".verdict")).to_have_text("Rejected")
    update(page)
    assert centre(mine.get_by_role("button", name="Approve")) == spot
    page.mouse.click(*spot)
    expect(mine).to_contain_text("Decided by admin with the comment: too dear")
    expect(mine.get_by_label("Comment")).to_have_value("half a thought")
    server.settled(waiting[0])
    assert decisions(*waiting) == [[False], []]


def test_rejecting_what_was_just_approved_leaves_a_message_that_stays(page, server, waiting):
    def overtaken(route):
        server.http.post(f"/v1/runs/{waiting[0]}/approve", json={"step": "sign-off", "wait": True})
        route.continue_()

    page.goto("/approvals")
    page.route("**/reject", overtaken)
    (mine := card(page, waiting[0])).get_by_role("button", name="Reject").click()
    expect(mine.locator(".verdict")).to_have_text("Approved")
    update(page)
    expect(mine.get_by_role("alert")).to_have_text("Not done: sign-off has already been approved by admin")
    refused(page, 409)


def test_a_button_that_arrives_under_a_resting_pointer_takes_no_click(page, server, waiting):
    page.goto("/approvals")
    spot = centre(card(page, waiting[0]).get_by_role("button", name="Approve"))
    for run_id in waiting:
        server.http.post(f"/v1/runs/{run_id}/cancel")
    page.reload()
    page.mouse.move(*spot)
    new = started(server, wait=True)
    expect(card(page, new)).to_be_visible()
    page.mouse.click(*spot)
    expect(card(page, new).get_by_role("alert")).to_contain_text("nothing was sent")
    assert server.settled(new)["status"] == "waiting"
    update(page)
    page.evaluate("sessionStorage.clear()")  # as if a second had passed
    page.mouse.click(*spot)
    expect(card(page, new).locator(".verdict")).to_have_text("Approved")


def test_a_tap_on_a_button_that_has_just_come_only_warns(browser, server, page):
    signed_in = {"Authorization": f"Bearer {KEY}"}
    with tab(browser, server.url, has_touch=True, extra_http_headers=signed_in) as phone:
        phone.goto("/approvals")
        phone.clock.set_fixed_time(now := time.time())
        released.set()
        new = started(server, wait=True)
        (button := card(phone, new).get_by_role("button", name="Approve")).tap(timeout=60_000)
        expect(card(phone, new).get_by_role("alert")).to_contain_text("nothing was sent")
        assert server.settled(new)["status"] == "waiting"
        phone.get_by_role("heading", level=1).tap()  # or the browser may take the next for a double tap
        update(phone)
        phone.clock.set_fixed_time(now + 5)
        button.tap()
        expect(card(phone, new).locator(".verdict")).to_have_text("Approved")


def test_typed_text_outlasts_a_reload_and_signing_in_again(page, server, waiting):
    page.goto("/approvals")
    comment = card(page, waiting[1]).get_by_label("Comment")
    comment.fill("مرحبا Tuppence")
    page.context.clear_cookies()
    card(page, waiting[1]).get_by_role("button", name="Approve").click()
    page.get_by_role("link", name="Sign in again").click()
    sign_in(page, KEY)
    expect(comment).to_have_value("مرحبا Tuppence")
    assert comment.evaluate("field => getComputedStyle(field).direction") == "rtl"
    refused(page, 401)


def test_start_a_run_watch_it_approve_a_step_and_read_its_cost(page):
    page.goto("/")
    page.get_by_role("link", name="New run").click()
    page.get_by_label("Input").fill("four")
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".node.running", has_text="review")).to_be_visible()
    released.set()
    expect(page.locator("#status")).to_have_text("waiting")
    expect(page.locator(".node.completed")).to_have_count(2)
    expect(page.locator(".request")).to_contain_text("Send: Refund made?")
    page.get_by_label("Comment").fill("fine by me")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#status")).to_have_text("completed")
    expect(page.locator("#panel")).to_contain_text("Refund made (fine by me)")
    expect(page.locator("#costs tbody tr")).to_have_text(
        [re.compile(r"review.*3 in · 2 out\s*\$0.005\s*56%", re.S), re.compile(r"draft.*\$0.004\s*44%", re.S)]
    )
    expect(page.locator(".stat strong").first).to_have_text("$0.009")


def test_updates_keep_focus_typed_text_and_open_panels(page, server):
    page.goto(f"/runs/{started(server)}?step=draft")
    expect(page.locator(".request")).to_be_visible()
    expect(page.locator(".node.running", has_text="review")).to_be_visible()
    call = page.locator("details.entry")
    call.locator("summary").click()
    page.get_by_label("Comment").press_sequentially("half a")
    released.set()
    expect(page.locator("#status")).to_have_text("waiting")
    page.keyboard.type(" thought")
    expect(page.get_by_label("Comment")).to_have_value("half a thought")
    expect(call).not_to_have_attribute("open", "")


def test_the_inbox_changes_around_the_one_being_answered(page, server):
    released.set()
    first, second = started(server), started(server)
    page.goto("/approvals")
    answering = card(page, second)
    answering.get_by_label("Comment").fill("too")
    server.http.post(f"/v1/runs/{first}/cancel")
    expect(card(page, started(server))).to_be_visible()
    expect(card(page, first)).to_contain_text("Withdrawn")
    page.keyboard.type(" dear")
    answering.get_by_role("button", name="Reject").click()
    expect(answering.locator(".verdict")).to_have_text("Rejected")
    assert server.settled(second)["status"] == "failed"
    assert [(e["approved"], e["comment"]) for e in events(second, "approval_decided")] == [
        (False, "too dear")
    ]


def test_a_second_click_on_cancel_or_resume_does_not_undo_the_first(page, server):
    page.goto(f"/runs/{(run_id := started(server))}")
    expect(page.locator(".request")).to_be_visible()  # or it could move the button as it arrives
    for button, status in (("Cancel run", "cancelled"), ("Resume", "running")):
        expect(page.locator(".node.running, .node.cancelled", has_text="review")).to_be_visible()
        page.mouse.dblclick(*(spot := centre(page.get_by_role("button", name=button))))
        expect(page.locator("#status")).to_have_text(status)
        assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).closest('button')", spot) is None
        page.mouse.click(*spot)
    released.set()
    expect(page.locator("#status")).to_have_text("waiting")
    assert len(events(run_id, "run_resumed")) == 1


def test_a_run_over_budget_goes_on_with_more_but_not_past_its_workflows(page, server):
    page.goto(f"/runs/{started(server, 'plain', budget=0.0001)}")
    needed = page.get_by_role("spinbutton").input_value()
    page.get_by_role("spinbutton").fill("6")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".controls").get_by_role("alert")).to_contain_text("can only lower it")
    refused(page, 403)
    page.get_by_role("spinbutton").fill(needed)
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("completed")


def test_json_input_is_checked_and_sent_as_json(page):
    page.goto("/start?workflow=plain")
    page.get_by_label("Input").fill('{"a": ')
    page.get_by_label("Read it as JSON").check()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    page.get_by_label("Input").fill('{"a": 1234567890123456789}')
    page.get_by_role("button", name="Start").click()
    page.wait_for_url("**/runs/*")
    assert events(page.url.rpartition("/")[2], "run_created")[0]["input"] == {"a": 1234567890123456789}


def test_search_a_step_and_a_swap_by_keyboard_alone(page, server):
    run = started(server, "plain", attributes={"customer": "acme"}, wait=True)
    started(server, "plain", wait=True)

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        raise AssertionError(f"Tab never reaches {selector}")

    page.goto("/runs")
    tab_to("[type=search]")
    page.keyboard.type("ACME\n")
    expect(page.locator(".entries tbody tr")).to_have_count(1)
    tab_to(".entries a")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/runs/{run}")
    tab_to(".graph a")
    page.keyboard.press("Enter")
    expect(page.locator("#panel h2")).to_contain_text("draft")
    expect(page.locator("#panel")).to_be_focused()
    page.go_back()
    expect(page.locator("#panel h3").first).to_have_text("Input")
    page.goto("/flow?name=plain")
    tab_to("[name=model]")
    page.keyboard.type("local:small\n")
    expect(page.locator(".swapped")).to_contain_text("100% less")


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]) < 128

    page.goto("/start")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.locator("#theme").click()
    page.reload()
    assert not is_dark()


def test_a_lost_server_is_said_and_the_page_stays(page):
    page.goto("/start")  # a page that does not update by itself
    page.route("**/*", lambda route: route.abort())
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("#connection")).to_have_text("Reconnecting…")
    expect(page.get_by_role("heading", name="New run")).to_be_visible()
    page.unroute("**/*")
    expect(page.locator("#connection")).to_be_empty()
    expect(page.get_by_role("alert")).to_contain_text("Connected again")
    assert all("ERR_FAILED" in error for error in page.errors)
    page.errors.clear()


def test_markup_stays_text_and_every_page_fits_a_phone(page):
    asking = {"id": "ask", "name": MARKUP, "instructions": MARKUP, "tools": [echo]}
    steps = [asking, {"id": "gate", "approval": "{{.ask}}", "depends_on": "ask"}]

    def reply(request):
        return f"{MARKUP}\ud83d" if len(request.messages) > 2 else tool_call("echo", text=MARKUP)

    with ScriptedModel(reply):
        hostile = flow(*steps, id="hostile", description=MARKUP, models=MODELS)
        hostile.run_sync(MARKUP, run_id="h", attributes={MARKUP: MARKUP}, conversation=MARKUP)
    tracer = Tracer(MARKUP, capture=True)
    with tracer.trace(MARKUP) as span:
        span.set_attributes({MARKUP: MARKUP})
        span.record_cost(provider="acme", model=MARKUP, cost_usd=1, prompt=MARKUP, answer=MARKUP)
    tracer.shutdown()
    ((trace,),) = query("SELECT id FROM traces")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/flows")
    app = page.get_by_role("link", name=MARKUP).get_attribute("href")
    pages = ["/", "/flows", app, "/flow?name=hostile", "/runs", "/runs/h", "/runs/h?step=ask", "/approvals"]
    for address in (*pages, f"/traces/{trace}", "/start", "/docs"):
        page.goto(address)
        page.evaluate("refresh()")
        assert MARKUP in page.locator("main").text_content() or address in ("/start", "/docs"), address
        assert page.locator("main :is(img, script)").count() == 0, address
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
        assert page.evaluate(SPILLING) == [], address
