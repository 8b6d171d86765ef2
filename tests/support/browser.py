"""A real headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

needs_browser = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="Chromium is not installed"
)


@contextmanager
def opened(file):
    """The page, offline. An error, a dialog or a request for anything else fails the test."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, surprises = browser.new_page(offline=True), []
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: surprises.append(what))
        page.on(
            "request", lambda request: request.url == file.as_uri() or surprises.append(request)
        )
        page.goto(file.as_uri())
        yield page
        browser.close()
    assert surprises == []
