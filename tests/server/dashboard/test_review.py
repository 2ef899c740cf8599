"""Reviewing documents in Chromium. The pages' clock is the test's, so that no wait is a real one."""

import contextlib
import io
import itertools
import json
import re
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.server.dashboard.test_every_page import SERIOUS, SPILLING
from tests.support.browser import refused, sign_in, tab
from tests.support.commands import until
from tests.support.flows import flow, query
from tests.support.keys import new_key
from tests.support.programs import need_script
from tests.support.provider import Answer, Provider
from tests.support.server import serving
from tuppence import File, Workflow
from tuppence.testing import ScriptedModel

INVOICES = Path(__file__).parents[3] / "examples" / "invoices"
INBOX = sorted((INVOICES / "inbox").iterdir())
READ = {"supplier": "Baker & Sons", "total": 99}
MARKUP = "</textarea>\"'><img src=x onerror=alert(1)>"

LINE = {
    "type": "object",
    "properties": {
        "item": {"type": "string"},
        "quantity": {"type": "integer", "minimum": 1},
        "amount": {"type": "number"},
    },
    "required": ["item", "quantity", "amount"],
}
SCHEMA = {
    "type": "object",
    "properties": {
        "supplier": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "vat_number": {"type": ["string", "null"]}},
            "required": ["name", "vat_number"],
        },
        "date": {"type": "string", "format": "date"},
        "currency": {"enum": ["GBP", "EUR", "USD"]},
        "paid": {"type": "boolean"},
        "lines": {"type": "array", "items": LINE},
        "total": {"type": "number", "description": "With tax."},
    },
    "required": ["supplier", "date", "currency", "paid", "lines", "total"],
}
FULL = {
    "supplier": {"name": "Maple Office", "vat_number": None},
    "date": "2031-01-31",
    "currency": "GBP",
    "paid": False,
    "lines": [
        {"item": "Paper", "quantity": 2, "amount": 12.5},
        {"item": "Toner", "quantity": 1, "amount": 80},
    ],
    "total": 92.5,
}
DETAILED = flow(
    {"id": "read", "files": "input.file", "input": "Read this.", "output_schema": SCHEMA},
    {"id": "review", "depends_on": "read", "approval": "Is this right?", "edit": "read", "timeout": "3d"},
    id="detailed",
    output="{{.review.value}}",
    models={"default": "openai:gpt-4o"},
)

with_keys = pytest.mark.parametrize("server", ["a-key-for-the-review-tests"], indirect=True)

expect.set_options(timeout=60_000)
_seconds = itertools.count(2_000_000_000, 2)


@pytest.fixture
def server(request):
    invoices = Workflow.load(INVOICES)
    with (
        ScriptedModel(lambda request: FULL if "Read this." in str(request.messages) else READ),
        serving(invoices, DETAILED, api_key=getattr(request, "param", None)) as server,
    ):
        yield server


@contextlib.contextmanager
def reviewer(browser, server, key=None, **options):
    with tab(browser, server.url, **options) as page:
        page.set_default_timeout(60_000)
        page.clock.set_fixed_time(next(_seconds))
        if key:
            page.goto("/approvals")
            sign_in(page, key)
        yield page


@pytest.fixture
def page(browser, server):
    with reviewer(browser, server) as page:
        yield page


def waiting(server, count, workflow="invoices", files=INBOX):
    run_ids = []
    for number, path in zip(range(count), itertools.cycle(files)):
        file = server.http.post(f"/v1/files?name={number}-{path.name}", content=path.read_bytes()).json()
        body = {"workflow": workflow, "input": {"file": file}, "wait": True}
        run = server.http.post("/v1/runs", json=body).json()
        assert run["status"] == "waiting", run
        run_ids.append(run["run_id"])
    return run_ids


def shown(page, number):
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"{number}-")
    page.wait_for_function(
        "() => document.readyState == 'complete' && document.querySelector('#sheets img').naturalWidth"
    )


def look(page, number):
    """As a person does, for two seconds."""
    shown(page, number)
    page.clock.set_fixed_time(next(_seconds))


def decided(server, run_ids):
    return [[one["approved"] for one in server.settled(id)["decisions"]] for id in run_ids]


def alert(page):
    return page.locator("#review .outcome").get_by_role("alert")


def test_many_documents_are_reviewed_from_the_keyboard(page, server, count=12):
    run_ids = waiting(server, count)
    page.goto("/review")
    for number in range(count):
        look(page, number)
        if number % 4 == 1:
            page.keyboard.press("Enter")
            page.keyboard.type(f"{number},50")
        if number % 4 == 2:
            page.keyboard.press("Alt+r")
        page.keyboard.press("Enter" if number % 4 == 2 else "Control+Enter")
    expect(page.get_by_text("Nothing is left to review")).to_be_visible()
    expect(page.locator("#last")).to_contain_text(f"Approved {count - 1}-")
    outputs = [server.settled(id)["output"] for id in run_ids]
    assert outputs == [[READ, READ | {"total": n + 0.5}, None, READ][n % 4] for n in range(count)]


def test_a_key_that_is_held_or_hammered_decides_only_what_was_seen(page, server):
    run_ids = waiting(server, 3)
    page.goto("/review")
    look(page, 0)
    page.keyboard.down("Control")
    page.keyboard.down("Enter")
    for _ in range(3):  # however long it is held
        look(page, 1)
        page.keyboard.down("Enter")
        expect(alert(page)).to_contain_text("The key is held down")
    page.keyboard.up("Enter")
    page.keyboard.up("Control")
    start = next(_seconds) - 2
    for press in range(1, 5):  # each is soon after the last, though together they take longer than a look
        page.clock.set_fixed_time(start + 0.4 * press)
        page.keyboard.press("Control+Enter")
        expect(alert(page)).to_contain_text("That came too soon")
    for _ in range(4):
        page.keyboard.press("Enter")  # in a field it only moves on
    assert decided(server, run_ids) == [[True], [], []]


def test_the_keys_that_approve_do_nothing_on_reject(page, server):
    run_ids = waiting(server, 1)
    page.goto("/review")
    look(page, 0)
    page.keyboard.press("Alt+r")
    page.keyboard.press("Control+Enter")
    expect(alert(page)).to_contain_text("Press Enter alone to reject")
    assert decided(server, run_ids) == [[]]


def test_nothing_is_approved_before_its_document_is_on_the_screen(page, server):
    run_ids, held = waiting(server, 1), []
    page.route("**/files/*", lambda route: held.append(route))
    page.goto("/review", wait_until="domcontentloaded")
    page.clock.set_fixed_time(next(_seconds))
    page.keyboard.press("Control+Enter")
    expect(alert(page)).to_contain_text("still loading")
    held[0].fulfill(status=400)
    page.wait_for_load_state()
    page.clock.set_fixed_time(next(_seconds))
    page.get_by_role("button", name="Approve").click()
    expect(alert(page)).to_contain_text("could not be shown")
    refused(page, 400)
    assert decided(server, run_ids) == [[]]


def test_a_nested_value_is_corrected_with_each_fault_beside_its_field(page, server):
    (run_id,) = waiting(server, 1, "detailed")
    page.goto(f"/runs/{run_id}")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    page.get_by_role("link", name="Review", exact=True).first.click()
    look(page, 0)
    page.get_by_label("Vat number").fill(MARKUP)
    page.get_by_label("Currency").select_option("EUR")
    page.get_by_label("Paid").select_option("Yes")
    page.get_by_label("Remove").first.check()
    page.get_by_role("button", name="Add an item to Lines").click()
    page.keyboard.type("Staples\n0\nfive")
    (total := page.get_by_label("Total")).fill("1,234")
    page.reload()  # nothing that was typed, chosen, added or removed is lost
    look(page, 0)
    page.keyboard.press("Control+Enter")
    expect(amount := page.get_by_label("Amount").last).to_be_focused()
    expect(amount).to_have_accessible_description("This must be a number, and 'five' is not")
    expect(total).to_have_accessible_description("'1,234' has two readings. Write 1234 or 1.2340 With tax.")
    page.keyboard.type("5")
    total.fill("85")
    page.keyboard.press("Control+Enter")
    expect(quantity := page.get_by_label("Quantity").last).to_have_accessible_description(
        "0 is less than the minimum of 1"
    )
    quantity.fill("3")
    page.get_by_label("Comment").fill("The paper was returned")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Nothing is left to review")).to_be_visible()
    refused(page, 400)
    assert server.settled(run_id)["output"] == FULL | {
        "supplier": {"name": "Maple Office", "vat_number": MARKUP},
        "currency": "EUR",
        "paid": True,
        "lines": [FULL["lines"][1], {"item": "Staples", "quantity": 3, "amount": 5}],
        "total": 85,
    }
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#decisions tr", has_text="supplier.vat_number")).to_contain_text(f"nothing{MARKUP}")
    expect(page.locator("#decisions")).to_contain_text("The paper was returned")


@with_keys
def test_two_reviewers_get_different_documents_and_the_first_decision_stands(browser, server):
    run_ids = waiting(server, 3)
    secrets = [new_key(name, "approve") for name in ("ana", "kim")]
    with reviewer(browser, server, secrets[0]) as ana, reviewer(browser, server, secrets[1]) as kim:
        ana.goto("/review")
        kim.goto("/review")
        look(ana, 0)
        look(kim, 1)
        kim.goto(ana.url)
        expect(kim.locator("#company")).to_have_text("Another reviewer has this one open too.")
        kim.evaluate("clearTimeout(timer)")  # so that her page is out of date when she decides
        look(kim, 0)
        kim.get_by_label("Total").fill("2")
        ana.get_by_label("Total").fill("1")
        ana.keyboard.press("Control+Enter")
        look(ana, 1)
        kim.keyboard.press("Control+Enter")
        expect(alert(kim)).to_contain_text("already been approved by ana")
        refused(kim, 409)
        expect(kim.get_by_role("button", name="Approve")).to_be_disabled()
        expect(kim.get_by_label("Total")).to_have_value("2")
        ana.evaluate("refresh()")
        kim.keyboard.press("Alt+j")
        look(kim, 2)
        assert server.settled(run_ids[0])["output"]["total"] == 1
        kim.goto(f"/runs/{run_ids[0]}")
        expect(kim.locator("#decisions")).to_contain_text("Decided by ana")
        expect(kim.locator("#decisions tbody td")).to_have_text(["total", "99", "1"])


def test_each_page_of_a_pdf_is_reviewed_beside_that_page(browser, tmp_path):
    first, *rest = (Image.new("RGB", (200, 300), colour) for colour in ("red", "green", "blue"))
    first.save(pdf := io.BytesIO(), "PDF", save_all=True, append_images=rest)
    inner = [
        {"id": "read", "files": "item", "input": "Read this."},
        {"id": "check", "depends_on": "read", "approval": "Right?", "edit": "read"},
    ]
    paged = flow(
        {"id": "each", "for_each": "input.file | pages", "steps": inner}, models={"default": "openai:gpt-4o"}
    )
    with ScriptedModel("A page"), serving(paged) as server, reviewer(browser, server) as page:
        assert paged.run_sync({"file": File(pdf.getvalue(), "three.pdf")}).status == "waiting"
        page.goto("/review")
        seen = []
        for key in ("Alt+j", "Alt+j", "Alt+j", "Alt+k", "Alt+k"):
            seen.append(page.locator("#sheets img").get_attribute("alt").removeprefix("three.pdf, page "))
            assert f"each[{int(seen[-1]) - 1}]" in page.locator("#question").inner_text()
            with page.expect_navigation():
                page.keyboard.press(key)
        assert sorted(seen[:3]) == ["1", "2", "3"] and seen[3:] == [seen[0], seen[2]]


def test_a_run_is_started_with_files_and_its_page_shows_them(page, server):
    page.goto("/start?workflow=invoices")
    bad = {"name": "notes.png", "mimeType": "image/png", "buffer": b"no picture"}
    page.get_by_label("Add images or PDFs").set_input_files(bad)
    page.get_by_label("Add images or PDFs").set_input_files([INBOX[0], INBOX[2]])
    page.get_by_label("The name of maple.pdf").fill("back")
    page.get_by_label("Input", exact=True).fill('{"order": 12345678901234567890}')
    page.get_by_label("Read it as JSON").check()
    page.get_by_role("button", name="Start").press("Enter")
    expect(page.locator("#chosen li").first.get_by_role("alert")).to_contain_text("notes.png")
    expect(page.locator(".outcome")).to_contain_text("Not started")
    refused(page, 400)
    assert not query("SELECT id FROM runs")
    page.get_by_role("button", name="Remove notes.png").click()
    page.get_by_role("button", name="Start").press("Enter")
    expect(page.locator("#files bdi")).to_have_text(["baker.png", "maple.pdf"])
    page.wait_for_function(
        "() => [...document.querySelectorAll('#files img')].every(img => img.naturalWidth)"
    )
    given = json.loads(page.locator("#panel pre").first.inner_text())
    assert (given["order"], given["file"]["name"], given["back"]["name"]) == (
        12345678901234567890,
        "baker.png",
        "maple.pdf",
    )
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator("#sheets figure bdi")).to_have_text(["baker.png"])  # the one that was read


def test_a_reply_shows_as_it_is_written_even_on_a_page_opened_halfway(browser):
    with Provider(Answer(["Once ", MARKUP, " more"], stall_after=2)) as provider:
        timeline = flow({"id": "tell"}, models={"default": provider.model("compatible:m")})
        with serving(timeline) as server, tab(browser, server.url) as page:
            run_id = server.http.post("/v1/runs", json={"input": "A story"}).json()["run_id"]
            until(lambda: server.service.writing.of(run_id))
            page.goto(f"/runs/{run_id}")
            expect(page.locator("#writing .tail")).to_have_text(f"Once {MARKUP}")
            server.http.post(f"/v1/runs/{run_id}/cancel")
            expect(page.locator("#writing")).to_have_count(0)
            assert not server.service.writing.of(run_id)


def test_a_page_says_that_an_edit_was_not_loaded_until_it_is_mended(browser, tmp_path):
    (file := tmp_path / "hello.yaml").write_text("steps: [{id: say, value: one}]")
    with serving(file, reload=True) as server, tab(browser, server.url) as page:
        page.goto("/approvals")
        file.write_text("steps: [{id: say, valeu: two}]")
        expect(notice := page.get_by_role("alert")).to_contain_text(
            "hello.yaml:1: step 'say': unknown key 'valeu'"
        )
        file.write_text("steps: [{id: say, value: two}]")
        expect(notice).to_have_count(0)


@with_keys
def test_a_reader_sees_the_document_and_cannot_decide(server):
    (run_id,) = waiting(server, 1)
    reader = {"Authorization": f"Bearer {new_key('lee', 'read')}"}
    page = server.http.get("/review", headers=reader, follow_redirects=True).text
    assert 'value="Baker &amp; Sons"' in page and 'name="/total"' not in page and "formaction" not in page
    assert server.http.post(f"/runs/{run_id}/correct", headers=reader, json={}).status_code == 403


def test_a_request_that_names_a_file_is_decided_only_beside_it():
    with serving(flow({"id": "ask", "approval": "Publish {{.input.file}}?"})) as server:
        (run_id,) = waiting(server, 1, "test")
        for address in ("/approvals", f"/runs/{run_id}"):
            card = re.search(
                r'<section class="card request.*?</section>', server.http.get(address).text, re.S
            )[0]
            assert "Publish [0-baker.png]?" in card and "/review?request=" in card
            assert "formaction" not in card
        page = server.http.get("/review", follow_redirects=True).text
        assert 'alt="0-baker.png"' in page and "formaction" in page


def test_requests_that_cannot_be_decided_here_are_not_passed_over_in_silence(server):
    flow({"id": "ask", "approval": "Go?"}, id="other").run_sync("")
    assert "Requests still wait in other." in server.http.get("/review").text


@pytest.mark.parametrize(("theme", "width"), [("dark", 1280), ("light", 390)])
def test_a_checker_finds_nothing_serious_and_nothing_spills(browser, server, theme, width):
    checker = need_script("axe-core/axe.min.js").read_text(encoding="utf-8")
    (run_id,) = waiting(server, 1, "detailed")
    with reviewer(browser, server, color_scheme=theme, viewport={"width": width, "height": 800}) as page:

        def faults():
            page.evaluate(checker)
            return page.evaluate(SERIOUS) + page.evaluate(SPILLING)

        page.goto("/review")
        look(page, 0)
        review = page.url
        page.get_by_label("Name").fill("long" * 100)
        page.get_by_label("Date").fill("2031-02-31")
        page.keyboard.press("Control+Enter")
        expect(page.get_by_label("Date")).to_have_accessible_description(re.compile("not a valid date"))
        refused(page, 400)
        assert not faults()
        page.get_by_label("Date").fill("2031-02-28")
        page.keyboard.press("Control+Enter")
        expect(page.get_by_text("Nothing is left to review")).to_be_visible()
        server.settled(run_id)
        for address in (page.url, review, f"/runs/{run_id}"):
            page.goto(address)
            assert not faults(), address
