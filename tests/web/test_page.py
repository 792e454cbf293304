"""The browser view in Chromium."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from eventcone_stages.geometry.camera_file import read_camera_file
from log.log_helpers import read_stored_events, write_stream
from web.page_helpers import download_file, draw_shape, fits_phone_width, to_page_pixels, wait_until
from web.view_helpers import MARKUP, START_S, TOKEN, FakeCameras, load_stages, make_ground_points, make_jpeg, serve_view


def test_cameras_page_shows_images_outage_and_events_after_sign_in(page, expect, tmp_path):
    cameras = FakeCameras(MARKUP, *(f"camera {k}" for k in range(2, 13)))
    grey_levels_script = (
        "[...document.querySelectorAll('canvas')].map(c => c.getContext('2d').getImageData(9, 9, 1, 1).data[0])"
    )
    page.set_viewport_size({"width": 1400, "height": 1500})
    with serve_view(tmp_path, cameras, token=TOKEN) as client:
        page.goto(client.url)
        page.fill("[name=token]", "a guess")
        page.keyboard.press("Enter")
        expect(page.locator(".error")).to_have_text("That is not the token.")
        page.fill("[name=token]", TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("canvas.painted")).to_have_count(12)
        assert page.evaluate(grey_levels_script) == list(range(20, 260, 20))
        first = page.locator(".camera").first
        assert first.locator("h3").inner_text() == MARKUP
        assert first.locator(".metrics b").all_inner_texts() == ["9.5", "120 ms", "2.0%", "3", "0"]

        cameras.views["camera 12"] = make_jpeg(7)
        cameras.states[MARKUP] |= {"state": "outage", "reason": "rtsp://a:secret@gate/ sends nothing"}
        write_stream(tmp_path / "events.db", "feed", [(1, "outage", {})], camera=MARKUP, start_s=START_S)
        wait_until(page, f"{grey_levels_script}.at(-1) === 7")
        expect(first.locator(".status-overlay")).to_contain_text("rtsp://***@gate/ sends nothing")
        expect(page.locator(".event .note")).to_have_text(f"2030-07-01 19:00:01 · {MARKUP}")
        assert page.title().startswith("1 camera not watching") and fits_phone_width(page)
        first.locator(".live-image").click()
        expect(page.locator(".camera h3")).to_have_text([MARKUP])
    expect(page.locator(".status-overlay")).to_have_text("No connection")


def test_events_page_filters_paginates_and_plays_clips(page, expect, street_directory, tmp_path):
    directory = shutil.copytree(street_directory, tmp_path / "out")
    write_stream(directory / "events.db", "older", [(k, "parked", {}) for k in range(30)], start_s=START_S - 999)
    ids = [str(event["id"]) for event in read_stored_events(directory, order="latest")]
    cards = page.locator(".event")
    with serve_view(directory) as client:
        page.goto(client.url)
        expect(page.locator(".event h3").first).to_contain_text("Speeding")
        page.click("nav >> text=Events")
        expect(page.locator("#event-count")).to_have_text(f"{len(ids)} events")
        page.click("text=Next →")
        expect(cards).to_have_count(len(ids) - 48)
        assert cards.evaluate_all("cards => cards.map(card => card.dataset.id)") == ids[48:]
        page.select_option("[name=zone]", MARKUP)
        page.fill("[name=until]", "2030-07-01T12:01")
        page.select_option("[name=class]", "car")
        page.reload()
        expect(cards.locator(".subject")).to_contain_text([f"car #{k} · {MARKUP} · right" for k in (3, 2, 1)])
        cards.first.click()
        wait_until(page, "document.querySelector('dialog video').currentTime > 3.6")
        assert page.evaluate("document.querySelector('dialog video').videoWidth") > 0
        page.keyboard.press("ArrowRight")
        expect(page.locator("dialog dl")).to_contain_text("2030-07-01 12:00:04 Europe/Berlin")
        expect(page.locator("dialog .overlay .marked")).to_have_text("car #2")
        page.keyboard.press("Escape")
        page.fill("[name=since]", "2031-01-01T00:00")
        page.keyboard.press("Enter")
        expect(page.locator(".error:visible")).to_have_text(
            'Until "2030-07-01T12:01" must be later than since "2031-01-01T00:00".'
        )
        assert cards.count() == 0 and fits_phone_width(page)


def test_recordings_page_shows_quality_and_collisions_first(page, expect, street_directory, tmp_path):
    directory = shutil.copytree(street_directory, tmp_path / "out")
    quality = {"verdict": "degraded", "reasons": [MARKUP], "judged_percent": 80.5}
    (directory / "summary.json").write_text(json.dumps({"status": "done", "video": {}, "quality": quality}))
    with closing(sqlite3.connect(directory / "events.db")) as db, db:
        db.execute("UPDATE events SET type = 'collision', severity = 0 WHERE id = 1")
    with serve_view(directory) as client:
        page.goto(client.url)
        expect(page.locator(".quality p")).to_contain_text("Quality: degraded80% of the time had a usable image")
        expect(page.locator(".quality li")).to_have_text(MARKUP)
        expect(page.locator(".card.event h3")).to_contain_text(["Collision", "Speeding"])
        assert fits_phone_width(page)


def test_drawn_shapes_export_valid_yaml(page, expect, street_client, tmp_path):
    def download_yaml(panel):
        page.click(f"#{panel} summary")
        return download_file(page, f"#{panel} >> text=Save", tmp_path)

    page.goto(f"{street_client.url}#draw")
    expect(page.locator(".editor .line .title")).to_be_visible()
    draw_shape(page, "Line", (0.1, 0.8), (0.4, 0.7))
    page.keyboard.insert_text('no: "entry" #1')
    page.select_option(".selected [name=one_way]", label="Only down")
    page.fill(".selected [name=direction_1]", "on")
    draw_shape(page, "Zone", (0.6, 0.4), (0.9, 0.4), (0.9, 0.9), (0.6, 0.4))
    page.keyboard.insert_text("__proto__")
    page.fill(".selected [name=loiter_s]", "7,5")
    for start, end in (((0.9, 0.9), (1.2, 0.8)), ((0.1, 0.8), (0.3, 0.3))):
        page.mouse.move(*to_page_pixels(page, *start))
        page.mouse.down()
        page.mouse.move(*to_page_pixels(page, *end))
        page.mouse.up()
    page.keyboard.press("Control+z")
    page.reload()
    rules = load_stages(download_yaml("rules"))["events"]
    page.click("nav >> text=Calibrate")
    for point in make_ground_points()["ground_points"]:
        draw_shape(page, "Ground point", np.divide(point["pixel"], (640, 360)))
        page.keyboard.insert_text(str(point["ground_m"][0]))
        page.keyboard.press("Tab")
        page.keyboard.insert_text(str(point["ground_m"][1]))
    page.reload()
    expect(page.locator(".grid")).to_be_visible()

    line, zone = rules.lines['no: "entry" #1'], rules.zones["__proto__"]
    assert np.array(line.points) == pytest.approx(np.array([(0.1, 0.8), (0.4, 0.7)]), abs=0.003)
    assert np.array(zone.points) == pytest.approx(np.array([(0.6, 0.4), (0.9, 0.4), (1, 0.8)]), abs=0.003)
    assert (line.direction_names, line.one_way, zone.loiter_s) == (("up", "on"), "on", 7.5)
    assert MARKUP in rules.lines and rules.zones["east"].speed_limit_kmh == 20
    camera = read_camera_file(download_yaml("camera")).to_camera((640, 360), "fixed")
    assert (camera.height_m, camera.pitch_deg) == pytest.approx((6, 18), rel=0.04)
    assert fits_phone_width(page)


def test_other_origin_cannot_embed_or_read_view(browser, street_client):
    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    script = """async url => {
        const added = (tag, src) => new Promise(done => document.body.append(Object.assign(
            document.createElement(tag), {src, onload: () => done("loaded"), onerror: () => done("refused")})));
        await added("iframe", url);
        const picture = await added("img", url + "api/events/1/snapshot");
        return [picture, await fetch(url + "api/events").catch(() => "refused")];
    }"""
    with ThreadingHTTPServer(("127.0.0.1", 0), NotFoundHandler) as other_server, closing(browser.new_page()) as page:
        threading.Thread(target=other_server.serve_forever, args=(0.05,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_server.server_port}/")
        other_server.shutdown()
        assert page.evaluate(script, street_client.url) == ["refused", "refused"]
        assert page.frames[1].url != street_client.url


def test_sign_out_invalidates_a_copied_cookie(page, expect, street_directory):
    with serve_view(street_directory, token=TOKEN) as client:
        page.goto(client.url)
        page.fill("[name=token]", TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(".event").first).to_be_visible()
        [cookie] = page.context.cookies()
        headers = {"Cookie": f"{cookie['name']}={cookie['value']}"}
        assert client.send_request("/api/events", headers=headers).status == 200
        page.click("#sign-out")
        expect(page.locator("[name=token]")).to_be_visible()
        assert client.send_request("/api/events", headers=headers).status == 401
