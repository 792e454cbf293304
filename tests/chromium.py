"""The system's Chromium, for browser tests."""

import shutil
from contextlib import closing, contextmanager

import pytest


@contextmanager
def launch_chromium():
    """Yield a browser, or skip the test if Chromium or Playwright is missing."""
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("the browser tests need Chromium on the PATH")
    with api.sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=chromium)) as browser:
        yield browser
