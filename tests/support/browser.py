"""Headless Chromium, which reaches only the pages that a test opens."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.support.programs import need

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    program = need("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_QUIET) as browser,
    ):
        yield browser


@contextlib.contextmanager
def tab(browser, url, **options):
    """A page whose `errors` must be empty at the end. Chromium logs each breach of the policy as one."""
    with browser.new_context(base_url=url, **options) as context:
        page = context.new_page()
        page.errors = []
        page.on("console", lambda said: said.type == "error" and page.errors.append(said.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        assert not page.errors, page.errors


def sign_in(page, key):
    page.get_by_label("Key").fill(key)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


def refused(page, *statuses):
    """The browser logs a refusal, which is then no fault."""
    assert page.errors and all(any(str(status) in error for status in statuses) for error in page.errors)
    page.errors.clear()
