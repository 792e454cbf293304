"""Actions on the view's page in Chromium."""

PHONE_VIEWPORT = {"width": 360, "height": 740}
TIMEOUT_MS = 60_000
"""Only a failing test waits this long."""


def wait_until(page, script):
    """Poll until `script` is true. Playwright's wait uses `eval`, which the Content Security Policy forbids."""
    page.evaluate(f"async () => {{ for (let k = 0; k < 1200 && !({script}); k++) await new Promise(r => setTimeout(r, 50)) }}")
    assert page.evaluate(script)


def fits_phone_width(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def to_page_pixels(page, x, y):
    """Return the page position of the fractions `x` and `y` of the editor's image."""
    page.locator(".editor").scroll_into_view_if_needed()
    box = page.locator(".editor").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def draw_shape(page, tool, *points):
    page.click(f".tools >> text={tool}")
    for point in points:
        page.mouse.click(*to_page_pixels(page, *point))


def download_file(page, selector, directory):
    """Click `selector`, and return the path in `directory` of the file that this downloads."""
    with page.expect_download() as download:
        page.click(selector)
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path
