"""A real headless Chromium."""

import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, LAPTOP, PHONE = 1400, 1000, 390

needs_browser = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed"
)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@contextmanager
def opened(file, address="", *, width=DESKTOP, browser=None):
    """The page, offline. An error, a dialog or a request for anything else fails the test."""
    with ExitStack() as stack:
        browser = browser or stack.enter_context(chromium())
        page = browser.new_page(
            offline=True,
            viewport={"width": width, "height": 844},
            permissions=["clipboard-read", "clipboard-write"],
        )
        stack.callback(page.close)
        page.set_default_timeout(20_000)
        surprises = []
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: surprises.append(what))
        page.on(
            "request", lambda request: request.url == file.as_uri() or surprises.append(request)
        )
        page.goto(file.as_uri() + address)
        assert surprises == []
        page.wait_for_selector("body:not([aria-busy])")
        yield page
    assert surprises == []
