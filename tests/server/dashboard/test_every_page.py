"""Every page, with long names, no prices, and blocked and pruned runs."""

import html
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import refused, tab
from tests.support.pages import sheet, words
from tests.support.programs import need_script
from tests.support.showcase import KEY, showcase
from tuppence.server.dashboard import PAGES

SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(found => ["serious", "critical"].includes(found.impact))
    .flatMap(found => found.nodes.slice(0, 3)
        .map(node => `${found.id}: ${node.target}: ${node.failureSummary}`))"""
SPILLING = """[document.documentElement, ...document.querySelectorAll(".scroll:has([data-name])")]
    .filter(box => box.scrollWidth > box.clientWidth).map(box => box.ariaLabel ?? "the page")"""
SIGNED_IN = {"extra_http_headers": {"Authorization": f"Bearer {KEY}"}, "reduced_motion": "reduce"}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("showcase")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUPPENCE_DB", str(folder / "store.db"))
        with showcase(folder, awkward=True, days=10) as (server, pages):
            for address in pages.values():
                words(server, address)
            yield server, pages


def test_these_are_all_the_pages(shown):
    paths = {re.sub(r"(?<=\w)/[\w-]+$", "/{id}", address.partition("?")[0]) for address in shown[1].values()}
    paths |= {"/review", "/runs/{id}/review"}  # test_review.py checks these
    assert set(PAGES) - paths == {"/runs/{id}/event", "/traces/{id}/span"}  # these two are downloads


def test_every_table_of_figures_can_be_downloaded(shown):
    server, pages = shown
    for address in set(pages.values()) - {"/docs"}:
        page = server.http.get(address).text
        tables = re.findall(r'<table(?: data-name="([^"]*)")?', page)
        links = [html.unescape(link) for link in re.findall('class="download" href="([^"]*)"', page)]
        assert [link.rpartition("csv=")[2] for link in links] == tables, address
        for name in tables:
            rows = sheet(server, address, name)
            assert rows and not any(
                re.search(r"^(≥|≈|no price|\$[\d.]+$)", c) for r in rows for c in r.values()
            )


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 390)])
def test_a_checker_finds_nothing_serious_and_nothing_spills(browser, shown, theme, width):
    checker, (server, pages) = need_script("axe-core/axe.min.js").read_text(encoding="utf-8"), shown
    faults, size = [], {"width": width, "height": 800}
    with tab(browser, server.url, color_scheme=theme, viewport=size, **SIGNED_IN) as page:
        page.set_default_timeout(120_000)
        for address in (*pages.values(), "/runs/pruned", "/sign-in"):
            if address == "/sign-in":
                page.context.set_extra_http_headers({})
            page.goto(address)
            page.evaluate(checker)
            faults += [f"{address}: {fault}" for fault in page.evaluate(SERIOUS) + page.evaluate(SPILLING)]
            assert page.locator("main b", has_text=re.compile("^quarterly")).count() == 0, address
        page.evaluate("document.body.append(document.createElement('button'))")
        assert any(fault.startswith("button-name") for fault in page.evaluate(SERIOUS))  # it can fail
        refused(page, 401, 404)
    assert not faults, "\n".join(faults)


def test_a_setting_is_copied_and_a_table_is_saved(browser, shown):
    allowed = ["clipboard-read", "clipboard-write"]
    with tab(browser, shown[0].url, permissions=allowed, **SIGNED_IN) as page:
        page.set_default_timeout(120_000)
        page.goto("/")
        page.locator(".change", has_text="cache: 7d").get_by_role("button").first.click()
        page.wait_for_function("() => getSelection().toString()")
        assert page.evaluate("navigator.clipboard.readText()") == "cache: 7d"
        page.get_by_role("link", name="By customer, model or any attribute").click()
        page.get_by_role("link", name="team", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Spend by team", timeout=120_000)
        with page.expect_download() as download:
            page.get_by_role("link", name="as CSV").click()
        assert download.value.path().read_text(encoding="utf-8-sig").startswith("Team,Calls,Tokens in,")
