"""The report page, opened in Chromium from a file URL."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chromium import launch_chromium
from eventcone_stages.core.object_classes import CLASSES, ObjectClass
from eventcone_stages.core.units import METRIC
from eventcone_stages.events.stage import DrivingIncidents
from eventcone_stages.log.merge import merge
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.output.quality import QualityMeter
from eventcone_stages.report import page as report
from eventcone_stages.report import recording
from eventcone_stages.report.incident_plots import plot_incident
from eventcone_stages.report.plot import compute_envelope
from eventcone_stages.report.trajectories import MAX_POINT_COUNT, MAX_TRAJECTORY_COUNT, TrajectorySample
from eventcone_stages.synthetic import Actor, Route, Scene
from events.scripted_scenes import get_ground_truth, remove_metric_values
from report.report_helpers import make_drive_scene, make_street_rules, make_street_scene, repeat_log, write_scene_log

MARKUP = '<img src=x onerror="document.title=1">&amp;{{ 7*7 }}</svg></title>'
NO_MEDIA = {"snapshots": ["none"], "clips": ["none"]}


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_report(browser):
    """Return a function that opens a directory's report. A console message or an outside request fails the test."""
    page, errors = browser.new_page(offline=True), []

    def open_page(directory):
        allowed_prefixes = (directory.as_uri(), "data:")
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(report.write_report(directory).as_uri())
        return page

    yield open_page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def drive_directory(tmp_path_factory):
    summary = {"damage": ["b.mp4: the file is empty"], "video": {"time_zone": "Europe/Berlin", "fps": 10, "fps_origin": "file"}}
    return write_scene_log(tmp_path_factory.mktemp("drive #1 50%"), make_drive_scene(), summary=summary)


def get_table_rows(page, table):
    return [row.split("\t") for row in page.locator(f"#{table} tbody tr").all_inner_texts()]


def measure_bounds(plot, selector):
    """Return the left, bottom, right and top of `selector` in the data units of `plot`, fitted to its ticks."""
    box = plot.locator(selector).first.evaluate("shape => { const b = shape.getBBox(); return [b.x, b.y, b.width, b.height] }")
    edges = []
    for axis, pixels in (("x", [box[0], box[0] + box[2]]), ("y", [box[1] + box[3], box[1]])):
        ticks = plot.locator(f"text.{axis}").all()
        side_px = float(plot.locator("svg svg").get_attribute("viewBox").split()[2 + (axis == "y")])
        positions_px = [float(tick.get_attribute(axis).removesuffix("%")) * side_px / 100 for tick in ticks]
        values = [float(tick.text_content().split(":")[-1]) for tick in ticks]
        edges.append(np.polyval(np.polyfit(positions_px, values, 1), pixels))
    return np.array(edges).T.ravel().tolist()


def test_incidents_are_ranked_with_measurements_in_local_time(open_report, drive_directory):
    page = open_report(drive_directory)
    first, second = page.locator("#incidents .card").all_inner_texts()
    assert re.search(r"Short headway\s+severe.*0\.35 ± .*72 km/h.*2030-07-01 12:00:0\d CEST", first, re.DOTALL)
    assert re.search(r"Hard braking\s+moderate.*5\.5 ± .*clip.mp4 at 0:08", second, re.DOTALL)
    assert "b.mp4: the file is empty" in page.inner_text("#gaps")
    assert page.locator(".calibration img").evaluate("image => image.naturalWidth") > 600


def test_timeline_links_to_card_with_playable_clip(open_report, drive_directory):
    page = open_report(drive_directory)
    page.uncheck("#show-moderate")
    assert page.locator("#incidents .card:visible").count() == 1
    page.click("#timeline .pin.moderate")
    assert "Hard braking" in page.inner_text(".card:target:visible")
    play_script = """video => new Promise((resolve, reject) => {
        video.onerror = () => reject(video.error.message);
        video.onplaying = () => resolve([video.videoWidth, video.currentTime, video.poster.slice(0, 15)]);
        video.play();
    })"""
    width, time_s, poster = page.locator(".card:target video").evaluate(play_script)
    with closing(sqlite3.connect(drive_directory / "events.db")) as db:
        [(offset_s,)] = db.execute("SELECT clip_offset_s FROM events WHERE type = 'hard_braking'")
    assert width > 0 and poster == "data:image/jpeg" and time_s == pytest.approx(offset_s - 4, abs=1)


def test_drive_plots_match_ground_truth_path_speed_and_headway(open_report, drive_directory):
    map_plot, speed, headway = open_report(drive_directory).locator(".recording .plot").all()
    assert measure_bounds(map_plot, ".ego") == pytest.approx([0, 0, 205.4, 0], abs=0.5)
    assert measure_bounds(map_plot, ".trajectory.c2")[1::2] == pytest.approx([3.5, 3.5], abs=0.1)  # the truck is on the left
    assert measure_bounds(speed, ".trace") == pytest.approx([0, 12.6, 13.9, 72], abs=0.2)
    assert measure_bounds(headway, ".trace")[1::2] == pytest.approx([0.35, 0.35], abs=0.03)


def get_figures(page):
    return [tile.split("\n")[0] for tile in page.locator("#figures a").all_inner_texts()]


def change_stamps(frames, utc_shift_s):
    return [replace(f, stamp=replace(f.stamp, utc_s=f.stamp.utc_s + utc_shift_s)) for f in frames]


def lose_poses(frames):
    return [replace(f, pose=replace(f.pose, motion="lost", speed_mps=90.0)) for f in frames]


def test_drive_opens_with_figures_from_the_log(open_report, drive_directory):
    assert get_figures(open_report(drive_directory)) == ["0.20 km", "14 s", "72 km/h", "978"]


def test_imperial_report_has_no_metric_unit(open_report, drive_directory, tmp_path):
    directory = copy_with_sql(drive_directory, tmp_path / "out")
    camera = {"height": {"value": 1.4, "sigma": 0.1, "unit": "m", "origin": "estimated"}}
    (directory / "summary.json").write_text(json.dumps({"display_units": "imperial", "camera": camera}))
    page = open_report(directory)
    assert get_figures(page) == ["0.13 mi", "14 s", "45 mph", "1,574"]
    text = page.inner_text("body")
    assert "4.6 ± 0.3 ft" in text and "18.0 ± " in text and not re.search(r"km|metres|[\d,] m\b", text)
    map_plot, speed, _ = page.locator(".recording .plot").all()
    assert measure_bounds(map_plot, ".ego") == pytest.approx([0, 0, 205.4 / 0.3048, 0], abs=2)
    assert measure_bounds(speed, ".trace")[3] == pytest.approx(44.7, abs=0.2)
    assert "72 km/h" in report.write_report(directory, "metric").read_text()


def read_incident_plots(directory, change, time_s, **event_changes):
    """Return the plotted values at `time_s`, while the ego vehicle closes at 10 m/s on a car that starts 40 m ahead."""
    scene = Scene(
        make_drive_scene().camera, Route.straight((0, 0), 0, 20), [Actor("car", Route.straight((0, 40), 0, 10))], 33, 10
    )
    with Log(write_scene_log(directory, scene, change=change, **NO_MEDIA)) as log:
        [event] = log.events(Query(types=["low_ttc"]))
        [drive] = recording.list_recordings(log, {}, METRIC)
        plots = plot_incident(drive, event | event_changes)
    values = []
    for plot in plots:
        path = "".join(shape.path for shape in plot.shapes if shape.style == "trace")
        pixels = np.array(re.findall(r"[ML]([-\d.]+) ([-\d.]+)", path), float).reshape(-1, 2)
        points = (plot.x[0], plot.y[1]) + pixels / plot.inner_size * (np.ptp(plot.x), -plot.y[1])
        values.append(np.interp(time_s - event["time_s"], *points.T) if path else plot.markers[0].text)
    return values, 40 - 10 * time_s - DrivingIncidents().front_m - scene.track_frame(0).size_m[0, 0] / 2


@pytest.mark.parametrize("event_changes", [{}, {"track": None}])
def test_incident_plots_match_ground_truth(tmp_path, event_changes):
    values, gap_m = read_incident_plots(tmp_path, lambda frames: frames, 2, **event_changes)
    assert values == pytest.approx([72, gap_m, gap_m / 10], rel=0.02)


def test_incident_gap_continues_while_the_pose_is_lost(tmp_path):
    def lose_positions(frames):
        return frames[:8] + [replace(f, position_m=f.position_m * np.nan) for f in lose_poses(frames[8:13])] + frames[13:]

    values, gap_m = read_incident_plots(tmp_path, lose_positions, 1)
    assert values[1] == pytest.approx(gap_m, rel=0.02)


@pytest.mark.parametrize("event_changes", [{}, {"track": None}])
def test_incident_without_metres_plots_the_stored_time_to_collision(tmp_path, event_changes):
    def keep_only_looming(frames):
        columns = {"ttc_sigma_s": np.array([0.05]), "closing_mps": np.array([10.0]), "clearance_m": np.array([-0.8])}
        frames = lose_poses(remove_metric_values(frames))
        return [replace(f, ttc_s=np.array([3.8 - f.stamp.time_s]), yaw_rate_dps=0.0, **columns) for f in frames]

    values, _ = read_incident_plots(tmp_path, keep_only_looming, 2, **event_changes)
    assert values == ["unknown", "not measured", pytest.approx(1.8 - DrivingIncidents().front_m / 10, abs=0.03)]


def test_collision_precedes_more_severe_incidents(open_report, drive_directory, tmp_path):
    update = "UPDATE events SET type = 'collision' WHERE type = 'hard_braking'"
    cards = open_report(copy_with_sql(drive_directory, tmp_path / "out", update)).locator("#incidents .card").all()
    assert [card.locator("h3").first.inner_text().split()[1] for card in cards] == ["Collision", "Short"]
    assert [card.locator(".plot").count() for card in cards] == [3, 3]


def test_fleet_counts_each_distance_once_and_unknown_speed_never(open_report, tmp_path):
    trips = {
        "front": ("/fleet/van", "front", lambda frames: frames),
        "rear": ("/fleet/van", "rear", lambda frames: frames),
        "later rear": ("/fleet/van", "rear", lambda frames: change_stamps(frames[:81], 16)),
        "lost": (f"/fleet/{MARKUP}", "front", lose_poses),
        "half": ("/fleet/bus", "front", lambda frames: frames[:81] + lose_poses(frames[81:])),
    }
    for name, (_, facing, change) in trips.items():
        rules, directory = DrivingIncidents(facing=facing), tmp_path / "trips" / name
        write_scene_log(directory, make_drive_scene(), rules, change, stream=name, **NO_MEDIA)
        merge(tmp_path / "events.db", directory / "events.db")
    entries = [{"name": name, "vehicle": vehicle} for name, (vehicle, _, _) in trips.items()]
    (tmp_path / "summary.json").write_text(json.dumps({"trips": entries}))
    page = open_report(tmp_path)
    assert page.inner_text("h1") == "4 trips by 3 vehicles"
    rows = get_table_rows(page, "vehicles")
    assert rows[0][:6] == [MARKUP, "1", *["unknown"] * 4]
    assert rows[1][:6] == ["bus", "1", "≥ 0.16 km", "≥ 8 s", "72 km/h", "≤ 625"]
    # The later rear recording adds its last 5 s, at 20 m/s, to the distance but not to the incident rate.
    assert rows[2] == ["van", "2", "0.30 km", "19 s", "72 km/h", "978", "2 (1 severe)", "100%"]
    assert [row[1] for row in get_table_rows(page, "trips")] == ["lost", "half", "front", "later rear rear camera only"]
    assert get_figures(page)[:3] == ["≥ 0.46 km", "≥ 27 s", "72 km/h"]


def test_report_without_incidents_states_the_judged_time(open_report, tmp_path):
    scene = Scene(make_drive_scene().camera, Route.straight((0, 0), 0, 20), frames=81, fps=10)
    meter = QualityMeter()
    frames = get_ground_truth(scene)
    for frame in frames[:21] + lose_poses(frames[21:]):
        meter.update(replace(frame, yaw_rate_dps=0.0 if frame.stamp.index <= 60 else np.nan))
    summary = {"quality": meter.assess_quality({"status": "done", "damage": []}), "drive": meter.get_drive()}
    page = open_report(write_scene_log(tmp_path, scene, summary=summary, **NO_MEDIA))
    assert re.search(r"Quality: degraded.*unknown for 75%", page.inner_text("header .quality"), re.DOTALL)
    assert re.search(
        r"Of 8 s recorded, 8 s \(100%\) had a usable image.*motion for 6 s \(75%\).*known for 2 s \(25%\)",
        page.inner_text("#incidents"),
    )
    assert page.inner_text("#verdict") == "degraded\nquality"
    assert get_figures(page) == ["≥ 0.04 km", "≥ 2 s", "72 km/h", "unknown"]


def test_site_report_has_counts_speeds_movements_and_gaps(open_report, tmp_path):
    page = open_report(
        write_scene_log(
            tmp_path, make_street_scene(), make_street_rules(), lambda frames: frames[:170] + frames[198:], **NO_MEDIA
        )
    )
    assert get_table_rows(page, "totals")[1] == ["Crossed", "gate → right", "3 \N{MULTIPLICATION SIGN} car", "3"]
    assert page.locator("#figures a").all_inner_texts()[::3] == ["5\ncrossings of gate", "36 km/h\n85th percentile speed (car)"]
    assert ["gate → right", "car", "3", "36.0", "36.0"] in get_table_rows(page, "speeds")
    assert '<td class="n">22.4</td>' in report.write_report(tmp_path, "imperial").read_text()
    assert get_table_rows(page, "movements") == [["east", "west", "pedestrian", "2"], ["west", "east", "car", "3"]]
    assert get_table_rows(page, "gap-table") == [["clip.mp4", "2030-07-01 10:00:17 UTC", "2.8 s"]]
    map_plot, crossings, _ = page.locator(".recording .plot").all()
    assert measure_bounds(map_plot, ".zone") == pytest.approx([-9, 12, -3, 28], abs=0.1)
    assert measure_bounds(map_plot, ".counting-line") == pytest.approx([0, 8.3, 0, 37.3], abs=1)
    assert measure_bounds(crossings, "path.c0") == pytest.approx([0, 0, 5, 2], abs=0.1)
    assert crossings.locator(".gap title").text_content() == "44% observed"


LAYOUT_SCRIPT = """() => {
    const isOutside = (element) => {
        const box = element.getBoundingClientRect(), frame = element.closest(".panel, .card, body").getBoundingClientRect();
        return box.width && (box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1);
    };
    const overlapsNext = (label, index, labels) =>
        labels[index + 1]?.getBoundingClientRect().left < label.getBoundingClientRect().right;
    const plots = [...document.querySelectorAll(".drawing")];
    const listTicks = (plot) => [...plot.querySelectorAll("text.x")].filter((label) => label.getBoundingClientRect().width);
    document.querySelectorAll("details").forEach((details) => (details.open = true));
    return {
        outside: [...document.querySelectorAll(".drawing, .drawing text, img, video, .tiles a, table:not(#study *)")]
            .filter(isOutside).map((element) => element.outerHTML.slice(0, 80)),
        overlapping: plots.flatMap((plot) => listTicks(plot).filter(overlapsNext)).length,
        pageOverflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
        isLegible: plots.flatMap(listTicks).every((label) => label.getBoundingClientRect().height > 10),
        hasHeadline: ["#figures", "#verdict"].every((id) => document.querySelector(id).getBoundingClientRect().bottom < 600),
    };
}"""


@pytest.mark.parametrize("name", ["fixed", "dashcam", "card"])
def test_nothing_overflows_on_a_phone_or_a_desktop(open_report, tmp_path, name):
    page = open_report(shutil.copytree(Path(__file__).parents[1] / f"release/fixtures/v1/{name}/output", tmp_path / "out"))
    for width in (390, 830, 1280):
        page.set_viewport_size({"width": width, "height": 844})
        expected = {"outside": [], "overlapping": 0, "pageOverflow": 0, "isLegible": True, "hasHeadline": True}
        assert page.evaluate(LAYOUT_SCRIPT) == expected


def test_non_metric_trajectories_use_image_coordinates(open_report, tmp_path):
    page = open_report(write_scene_log(tmp_path, make_street_scene(), make_street_rules(), remove_metric_values, **NO_MEDIA))
    plot = page.locator(".recording .plot").first
    assert "no metres" in plot.inner_text() and plot.locator(".trajectory").count() == 5
    assert page.locator("#speeds").count() == 0


def test_declared_class_has_its_colour_and_legend_entry(open_report, tmp_path):
    classes = CLASSES.add_classes({"forklift": ObjectClass(size_m=(2.5, 1.2, 2.1), colour_index=5)})

    def relabel_tracks(frames):
        return [replace(f, labels=np.where(f.labels == "car", "forklift", "dog")) for f in frames]

    directory = write_scene_log(tmp_path, make_street_scene(), make_street_rules(), relabel_tracks, classes=classes, **NO_MEDIA)
    plot = open_report(directory).locator(".recording .plot").first
    assert (plot.locator(".trajectory.c5").count(), plot.locator(".trajectory.c7").count()) == (3, 2)
    assert plot.locator(".legend span").all_inner_texts() == ["forklift", "other"]


def test_uncrossed_line_has_zero_count(open_report, tmp_path):
    page = open_report(
        write_scene_log(tmp_path, make_street_scene(), make_street_rules(), lambda frames: frames[:8], **NO_MEDIA)
    )
    assert get_table_rows(page, "totals")[0] == ["Crossed", "gate", "", "0"]


def test_non_metric_drive_is_reported_as_unobserved(open_report, tmp_path):
    page = open_report(
        write_scene_log(tmp_path, make_drive_scene(), change=lambda frames: remove_metric_values(frames[:60]), **NO_MEDIA)
    )
    assert "Nothing was observed" in page.inner_text("#incidents")


def test_markup_in_names_is_escaped(open_report, tmp_path):
    rules = make_street_rules(f"gate{MARKUP}", f"west{MARKUP}", f"east{MARKUP}")
    names = {"camera": MARKUP, "stream": MARKUP, "source": "<b>caf\udce9.mp4", "summary": {"damage": [MARKUP]}}
    page = open_report(write_scene_log(tmp_path, make_street_scene(), rules, **names, **NO_MEDIA))
    assert (page.inner_text("h1"), page.inner_text(".warnings li")) == (MARKUP, MARKUP)
    assert page.title().startswith(MARKUP) and get_table_rows(page, "movements")[0][0] == f"east{MARKUP}"
    assert "<b>caf" in page.inner_text("#incidents .card") and page.locator("img[src=x]").count() == 0


def test_merged_trips_share_one_page_with_valid_clip_urls(open_report, tmp_path):
    for name in ("a front", "b#rear"):
        merge(
            tmp_path / "events.db",
            write_scene_log(tmp_path / "trips" / name, make_drive_scene(), stream=name, camera=name) / "events.db",
        )
    trips = [{"name": name, "folder": f"trips/{name}"} for name in ("a front", "b#rear")]
    (tmp_path / "summary.json").write_text(json.dumps({"trips": trips, "status": "stopped"}))
    page = open_report(tmp_path)
    assert page.inner_text("h1") == "2 trips" and "was stopped" in page.inner_text("#gaps")
    assert page.locator(".calibration img").count() == page.locator("#timeline .plot").count() == 2
    load_script = """video => new Promise((resolve, reject) => {
        Object.assign(video, {onloadeddata: () => resolve(video.duration), onerror: reject, preload: "auto"}).load();
    })"""
    assert [video.evaluate(load_script) > 1 for video in page.locator("video").all()] == [True] * 4


def copy_with_sql(source, target, *statements):
    shutil.copytree(source, target)
    with closing(sqlite3.connect(target / "events.db")) as db, db:
        for statement in statements:
            db.execute(statement)
    return target


def test_missing_or_outside_files_are_omitted(drive_directory, tmp_path):
    shutil.copy(drive_directory / "calibration.jpg", tmp_path / "private.jpg")
    directory = copy_with_sql(
        drive_directory, tmp_path / "out", "UPDATE events SET snapshot = '../private.jpg', clip = 'gone.mp4'"
    )
    (directory / "calibration.jpg").write_bytes(b"")
    (directory / "summary.json").unlink()
    html = report.write_report(directory).read_text()
    assert "Hard braking" in html and not re.search("<video|data:image|private", html)


def test_empty_log_produces_a_report(drive_directory, tmp_path):
    directory = copy_with_sql(drive_directory, tmp_path / "out", "PRAGMA foreign_keys = ON", "DELETE FROM streams")
    assert "No frame was recorded" in report.write_report(directory).read_text()


def test_page_size_is_independent_of_log_size(drive_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MAX_CHUNK_COUNTS", {"driving": 12, "site": 12})
    sizes = []
    for copy_count in (60, 600):  # Both pages then show the same 60 incidents, whose snapshots are most of the size.
        directory = copy_with_sql(drive_directory, tmp_path / str(copy_count))
        repeat_log(directory / "events.db", copy_count, 14)
        html = report.write_report(directory).read_text()
        assert f"Showing 60 of {2 * copy_count:,}" in html and "An even sample" in html
        sizes.append(len(html))
    assert sizes[1] < 1.05 * sizes[0]


@given(st.integers(0, 4999), st.sampled_from([-9.0, 9.0]))
def test_envelope_preserves_peaks_and_gaps(index, peak):
    points = np.c_[np.arange(6000.0), np.r_[np.zeros(5000), np.full(1000, np.nan)]]
    points[index, 1] = peak
    decimated = compute_envelope(points, (0, 6000))
    assert len(decimated) == 800 and np.isnan(decimated[-100:, 1]).all()
    assert decimated[decimated[:, 1] == peak, 0] == pytest.approx([index], abs=15)


@given(st.integers(1, 3000), st.integers(1, 500))
def test_trajectories_are_bounded_and_keep_endpoints(track_count, length):
    subsample = TrajectorySample()
    for step in range(length):
        subsample.add_point(0, 0, "car", (step, 0))
    for track_id in range(1, track_count):
        subsample.add_point(track_id, 0, "car", (0, 0))
    points = subsample.trajectories[0, 0].points
    assert (
        min(track_count, MAX_TRAJECTORY_COUNT // 2) <= len(subsample.trajectories) <= MAX_TRAJECTORY_COUNT
        and len(points) <= MAX_POINT_COUNT + 1
    )
    assert (points[0, 0], points[-1, 0]) == (0, length - 1)
