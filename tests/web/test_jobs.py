"""Each job from start to end in Chromium, at a desktop's and a phone's size."""

import csv
import json
import re
import shutil

import av
import cv2
import numpy as np
import openpyxl
import pytest

from events.scripted_scenes import MAST_CAMERA, MIDLINE
from report.report_helpers import make_drive_scene, write_scene_log
from web.page_helpers import PHONE_VIEWPORT, download_file, draw_shape, wait_until
from web.view_helpers import BLUE, MARKUP, FakeCameras, serve_view

MARKED_PIXEL_SCRIPT = """() => {
    const [video, box] = ["video:not([hidden])", ".overlay .marked rect"].map(name => document.querySelector(name));
    const [svg, canvas] = [box.ownerSVGElement.viewBox.baseVal, new OffscreenCanvas(1000, 1000).getContext("2d")];
    const {x, y, width, height} = box.getBBox();
    canvas.drawImage(video, 0, 0, 1000, 1000);
    const pixel = canvas.getImageData(1000 * (x + width / 2) / svg.width, 1000 * (y + height / 2) / svg.height, 1, 1);
    return [...pixel.data.slice(0, 3)].reverse();
}"""
"""The BGR colour of the video at the centre of the marked box."""


@pytest.fixture(params=[{"width": 1280, "height": 800}, PHONE_VIEWPORT], ids=["desktop", "phone"])
def page(page, request):
    page.set_viewport_size(request.param)
    return page


@pytest.fixture
def client(recording_directory):
    with serve_view(recording_directory) as client:
        yield client


def apply_line(client, line=MIDLINE):
    assert not client.run_task("/api/apply/rules", {"lines": {"gate": line}}, name="road.mp4")["error"]


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_draw_apply_count_verify_and_undo(page, expect, client, recording_directory, tmp_path):
    original_log = (recording_directory / "events.db").read_bytes()
    page.goto(f"{client.url}#counts")
    page.click("text=Draw them")
    expect(page.locator(".backdrop .vehicles polyline")).to_have_count(3)
    expect(page.locator(".item.arm")).to_have_count(2)
    for _ in range(page.locator(".item.line").count()):
        page.locator(".item.line [aria-label=Remove]").first.click()
    draw_shape(page, "Line", *MIDLINE["points"])
    page.fill(".selected [name=name]", MARKUP)
    assert fits_viewport(page)
    page.click("button:text-is('Apply')")

    rows = page.locator("#totals tbody tr")
    expect(rows.nth(0).locator("td")).to_have_text([MARKUP, "left", "1", "1"])
    expect(rows.nth(1).locator("td")).to_have_text([MARKUP, "right", "2", "2"])
    expect(page.locator("#turns tbody a")).to_have_count(2)
    assert sorted(page.locator("#turns tbody a").all_inner_texts()) == ["1", "2"]
    expect(page.locator("#speeds tbody tr").first.locator("a")).to_have_text(["3", "36.0", "36.0"])
    assert fits_viewport(page)
    workbook = openpyxl.load_workbook(download_file(page, "text=Download the workbook", tmp_path))
    assert any(row[:2] == (MARKUP, "right") and 2 in row for row in workbook["Summary"].values)

    links = page.locator("#totals tbody a, #turns tbody a, #speeds td:nth-child(4) a, .chart a").evaluate_all(
        "links => links.map(a => [a.getAttribute('href'), a.querySelector('rect')?.getAttribute('height') ?? a.text])"
    )
    assert len(links) > 12
    for href, count in links:
        query = href.removeprefix("#events?").replace("&sort=time", "")
        assert client.send_request(f"/api/total?{query}").json == {"total": int(count)}, href
    rows.nth(1).locator("a").last.click()
    page.locator(".event").nth(1).click()
    expect(page.locator("dialog .overlay .marked")).to_have_text("car #2")
    wait_until(page, "document.querySelector('dialog video').currentTime > 4")
    page.keyboard.press(" ")
    page.keyboard.press(",")
    wait_until(page, "!document.querySelector('dialog video').seeking && !document.querySelector('.loading')")
    assert page.evaluate(MARKED_PIXEL_SCRIPT) == pytest.approx(BLUE, abs=25) and fits_viewport(page)

    page.goto(f"{client.url}#draw")
    page.click("text=Undo the last Apply")
    expect(page.locator("text=Undo the last Apply")).to_have_count(0)
    assert client.get_json("/api/total", type="crossed") == {"total": 0}
    assert (recording_directory / "events.db").read_bytes() == original_log


def test_corrections_by_keyboard_survive_a_recount(page, expect, client, tmp_path):
    apply_line(client)
    page.goto(f"{client.url}#events?type=crossed&sort=time")
    page.locator(".event").first.click()
    for key, review in (("c", "confirmed"), ("r", "rejected"), ("u", "confirmed"), ("ArrowRight", None), ("r", "rejected")):
        page.keyboard.press(key)
        expect(page.locator("dialog h3")).to_have_text(f"Crossed{review or ''}")
    page.keyboard.press("ArrowRight")
    page.select_option("dialog .review select", "bus")
    expect(page.locator("dialog .subject")).to_have_text("bus #3 · gate · left")
    expect(page.locator("text=Add a missed crossing")).to_be_visible()
    page.keyboard.press("a")
    page.select_option("[name=crossing]", label="gate, left")
    page.select_option(".form-slot [name=class]", "bicycle")
    page.keyboard.press("Enter")
    expect(page.locator(".form-slot")).to_have_text("Added a crossing of gate.")
    page.keyboard.press("Escape")
    expect(page.locator(".corrections li")).to_have_count(4)

    apply_line(client, {"points": [(0.52, 0.3), (0.52, 0.9)]})
    page.reload()
    expect(page.locator("#event-count")).to_have_text("3 events")
    with download_file(page, "text=Download as CSV", tmp_path).open(encoding="utf-8") as file:
        rows = sorted((row["review"], row["track"], row["subclass"]) for row in csv.DictReader(file))
    assert [row[:2] for row in rows] == [("added", ""), ("confirmed", "1"), ("reclassified", "3")]
    assert (rows[0][2], rows[2][2]) == ("bicycle", "bus") and fits_viewport(page)


def test_known_length_in_feet_rescales_speeds(page, expect, client):
    ends_px = np.array([(200.0, 300.0), (440.0, 300.0)])
    length_ft = np.linalg.norm(np.diff(MAST_CAMERA.project_to_ground(ends_px), axis=0)) / 0.3048
    page.goto(f"{client.url}#calibrate")
    page.select_option("[name=unit]", "ft")
    draw_shape(page, "Known length", *ends_px / (640, 360))
    page.fill("[name=length]", f"{1.25 * length_ft:.2f}".replace(".", ","))
    expect(page.locator(".backdrop .grid")).to_have_count(1)
    expect(page.locator(".speed-area")).to_be_visible()
    expect(page.locator(".fit .warnings")).to_contain_text("proves nothing")
    _, before, after = page.locator(".fit tbody tr").first.locator("td").all_inner_texts()
    assert (float(before), float(after)) == pytest.approx((36, 45), rel=0.03) and fits_viewport(page)
    page.click("button:text-is('Apply')")
    assert float(page.locator("#speeds tbody a").nth(1).inner_text()) == pytest.approx(45, rel=0.03)


def test_find_leads_to_the_recording_which_exports_a_span(page, expect, client, tmp_path):
    titles = page.locator(".track h3")
    page.goto(f"{client.url}#find")
    expect(titles).to_have_count(3)
    page.locator(".track[data-id='1'] >> text=More like this").click()
    expect(titles).to_have_text([re.compile("#3$"), re.compile("#2$")])
    image = cv2.imencode(".png", np.full((40, 120, 3), BLUE, np.uint8))[1].tobytes()
    page.set_input_files("[type=file]", {"name": "a.png", "mimeType": "image/png", "buffer": b"text"})
    expect(page.locator(".error")).to_contain_text("expected a JPEG, PNG or WebP file")
    page.set_input_files("[type=file]", {"name": "blue.png", "mimeType": "image/png", "buffer": image})
    expect(titles.first).to_contain_text("#2")
    assert fits_viewport(page)

    page.locator(".track a").first.click()
    expect(page.locator(".screen:not(.loading) .marked")).to_have_text("car #2")
    expect(page.locator(".birdseye .marked")).to_have_count(1)
    assert page.evaluate(MARKED_PIXEL_SCRIPT) == pytest.approx(BLUE, abs=25)
    page.click("text=Play")
    expect(page.locator(".overlay [data-track='3']")).to_be_visible()  # It is only in the second part of the video.
    page.fill("[name=start_s]", "4")
    page.fill("[name=end_s]", "5")
    assert page.is_checked("[name=redact]") and fits_viewport(page)
    with av.open(download_file(page, "text=Export at full resolution", tmp_path)) as container:
        assert [(frame.width, frame.height) for frame in container.decode()] == [(640, 360)] * 10


def test_missing_source_is_named_and_tracks_still_play(page, expect, recording_directory):
    summary = json.loads((recording_directory / "summary.json").read_text())
    (recording_directory / "summary.json").write_text(json.dumps(summary).replace("road.mp4", "gone.mp4"))
    with serve_view(recording_directory, read_only=True) as client:
        page.goto(f"{client.url}#recordings?time_s=4")
        expect(page.locator(".source-error")).to_contain_text("gone.mp4: the source video has gone")
        expect(page.locator(".overlay .object")).to_have_text("2")
        page.goto(f"{client.url}#draw")
        expect(page.locator(".editor")).to_be_visible()
        expect(page.locator("text=This view is read-only")).to_be_visible()


def test_drive_has_speed_route_and_incidents_on_its_timeline(page, expect, tmp_path):
    write_scene_log(tmp_path, make_drive_scene(), summary={"status": "done", "video": {"seconds": 14}}, clips=["none"])
    with serve_view(tmp_path) as client:
        page.goto(f"{client.url}#recordings?time_s=2")
        expect(page.locator(".own-speed b")).to_have_text("72 km/h")
        expect(page.locator(".mark title")).to_contain_text(["Hard braking"])
        expect(page.locator(".incident")).to_have_count(page.locator(".mark").count())
        page.locator("[aria-label=Position]").fill("13")
        expect(page.locator(".own-speed b")).to_have_text("13 km/h")
        expect(page.locator("nav a")).to_have_text(["Recordings", "Events", "Find"])
        assert page.locator(".route").evaluate("path => path.getBBox().height") > 100 and fits_viewport(page)


def test_live_apply_reaches_the_camera_and_can_be_undone(page, expect, recording_directory):
    cameras = FakeCameras(MARKUP)
    shutil.rmtree(recording_directory / "snapshots")
    with serve_view(recording_directory, cameras) as client:
        page.goto(f"{client.url}#draw")
        draw_shape(page, "Line", (0.2, 0.5), (0.8, 0.5))
        page.click("button:text-is('Apply')")
        expect(page.locator("[aria-current]")).to_have_text("Counts")
        [change] = cameras.changes
        assert change["name"] == MARKUP
        assert np.ravel(change["lines"]["line 1"]["points"]) == pytest.approx([0.2, 0.5, 0.8, 0.5], abs=0.01)
        page.click("nav >> text=Draw")
        page.click("text=Undo the last Apply")
        expect(page.locator("text=Nothing is drawn yet")).to_be_visible()
        assert not cameras.changes
