import shutil
from contextlib import closing

import pytest

from chromium import launch_chromium
from report.report_helpers import make_street_rules, make_street_scene, write_scene_log
from web.page_helpers import TIMEOUT_MS
from web.view_helpers import MARKUP, serve_view, write_recording


@pytest.fixture(scope="session")
def street_directory(tmp_path_factory):
    """Three cars and two pedestrians cross a line whose name is markup. Tests that modify it must copy it."""
    summary = {"version": 1, "status": "done", "video": {"seconds": 20, "time_zone": "Europe/Berlin"}}
    return write_scene_log(
        tmp_path_factory.mktemp("street #1 50%"), make_street_scene(), make_street_rules(MARKUP), summary=summary
    )


@pytest.fixture(scope="session")
def street_client(street_directory):
    with serve_view(street_directory) as client:
        yield client


@pytest.fixture(scope="session")
def original_recording(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("recording"))


@pytest.fixture
def recording_directory(original_recording, tmp_path):
    """A copy of the output of `write_recording`. Its source video is shared."""
    return shutil.copytree(original_recording, tmp_path / "out")


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=TIMEOUT_MS)
    return expect


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error, a Content Security Policy violation or an external request."""
    errors, allowed_prefixes = [], ("http://127.0.0.1:", "blob:", "data:")
    with closing(browser.new_page(viewport={"width": 1280, "height": 800}, timezone_id="Asia/Tokyo")) as page:
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
        page.on(
            "console",
            lambda message: message.type != "error" or "Failed to load" in message.text or errors.append(message.text),
        )
        yield page
    assert not errors
