"""The dashboard and the API behind a real proxy with TLS."""

import ssl

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support.browser import sign_in, tab
from tests.support.flows import flow
from tests.support.keys import bearer
from tests.support.proxy import tls_proxy
from tests.support.server import serving

KEY = "a-key-behind-the-proxy"
GATED = flow({"id": "ask", "approval": "Send {{.input}}?"})

expect.set_options(timeout=60_000)


@pytest.mark.parametrize("as_in_the_manual", [True, False])
def test_sign_in_run_approve_and_sign_out(browser, tmp_path, as_in_the_manual):
    with (
        serving(GATED, api_key=KEY) as server,
        tls_proxy(server.url, tmp_path, as_in_the_manual) as (url, certificate),
        tab(browser, url, ignore_https_errors=True) as page,
    ):
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto("/start")
        sign_in(page, KEY)
        [cookie] = page.context.cookies()
        assert cookie["secure"] and cookie["httpOnly"] and KEY not in cookie["value"]
        page.get_by_label("Input").fill("the parcel")
        page.get_by_role("button", name="Start").click()
        page.get_by_label("Comment").click()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#status")).to_have_text("completed")
        run_id = page.url.rpartition("/")[2]
        page.goto(f"/runs?q={run_id}")  # it redirects
        assert page.url == f"{url}/runs/{run_id}"
        if as_in_the_manual:
            page.goto("/docs")
            expect(page.locator("#first-call")).to_contain_text(f"curl -X POST {url}/agent")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status")).to_have_text("You have signed out.")
        page.goto("/")
        assert page.url == f"{url}/sign-in" and all(address.startswith(url) for address in asked)

        trusting = ssl.create_default_context(cafile=certificate)
        with httpx2.Client(base_url=url, verify=trusting, trust_env=False) as program:
            assert "run_stopped" in program.get(f"/v1/runs/{run_id}/events", headers=bearer(KEY)).text
            assert [program.get("/", auth=auth).status_code for auth in (None, ("me", KEY))] == [401, 200]
