"""Opens a page in a real browser."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

needs_browser = pytest.mark.skipif(
    not BROWSER and not os.environ.get("CI"), reason="needs chromium or google-chrome on PATH"
)
expect.set_options(timeout=60_000)


@asynccontextmanager
async def opened(url, *, is_live=False):
    async with _opened(url, [1280], is_live) as [tab]:
        yield tab


def opened_at_both_widths(url, *, is_live=False):
    """On a desktop and on a phone."""
    return _opened(url, [1280, 390], is_live)


@asynccontextmanager
async def _opened(url, widths, is_live):
    """The page must log no error, and ask for nothing but itself or, if it is live, its updates."""
    assert BROWSER, "CI must have chromium on PATH"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=BROWSER)
        tabs, asked, errors = [], [], []
        for width in widths:
            tab = await browser.new_page(viewport={"width": width, "height": 720}, has_touch=width < 600)
            tab.on("request", lambda request: asked.append(request.url))
            tab.on("pageerror", lambda error: errors.append(str(error)))
            tab.on("console", lambda message: errors.append(message.text))
            await tab.goto(url, timeout=120_000)
            tabs.append(tab)
        yield tabs
        await browser.close()
    if is_live:
        asked = list({each.partition("?since=")[0].partition("#")[0] for each in asked}) * len(widths)
        errors = [each for each in errors if not each.startswith("Failed to load resource")]
    assert (asked, errors) == ([url] * len(widths), [])
