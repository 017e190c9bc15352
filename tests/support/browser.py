"""The system's Chromium."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def watched_page(browser, url, **options):
    """A page that may not throw, open a dialog, break the security policy or ask another server."""
    faults, page = [], browser.new_page(**options)
    page.on("pageerror", lambda error: faults.append(error.stack or error))
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: urlsplit(url).netloc in request.url or faults.append(request.url))
    try:
        page.goto(url)
        yield page
    finally:
        page.close()
    assert not faults, faults
