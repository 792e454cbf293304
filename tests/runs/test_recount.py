from dataclasses import replace

import numpy as np
import pytest

from eventcone.runs.recount import SiteChange, recount
from eventcone.runs.results import read_json, write_summary
from eventcone_stages.contract import Run
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file, write_camera_file
from eventcone_stages.geometry.geodesy import to_degrees
from eventcone_stages.geometry.homography import normalize_homography, transform_boxes
from eventcone_stages.log import recalibration, schema
from eventcone_stages.log.near_miss_index import list_skippable_batches
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.log.run_summary import index_stream_metadata
from eventcone_stages.log.stored_rules import load_classes, load_rules
from eventcone_stages.log.track_store import scenes
from eventcone_stages.log.writer import LogWriter
from events.random_sites import SITE_OPTIONS, generate_geometry, generate_samples
from events.scripted_scenes import MAST_CAMERA, MIDLINE, remove_metric_values
from log.log_helpers import read_stored_events
from log.test_replay import run_replay
from runs.recount_helpers import SPEED_AREA_TOP, TRUE_FILE, TRUE_SPEEDS_MPS, get_street_frames, scale_metric_values, write_run


def write_samples(directory, samples, options):
    directory.mkdir()
    rules, writer = SiteEvents(**options), LogWriter(directory / "events.db", write_ahead=False)
    rules.open(Run())
    writer.begin_stream("camera", "camera")
    for start in range(0, len(samples), 50):
        writer.write(samples[start : start + 50], rules.evaluate_samples(samples[start : start + 50]))
    writer.write((), rules.finish())
    writer.close(finished=True)
    return directory


def read_tables(directory):
    with Log(directory) as log:
        tables = [list(log.query_rows(f"SELECT * FROM {name}")) for name in ("streams", "events", "tracks")]
        return tables, log.list_observed_intervals()


def read_speeds(directory, event_type="crossed", **filters):
    return [event["speed_mps"] for event in read_stored_events(directory, Query([event_type], **filters))]


@pytest.mark.parametrize("seed", [0, 2, 5])
def test_recount_equals_a_run_with_the_new_rules(seed, tmp_path):
    samples, geometry = generate_samples(seed, seconds=100, actor_count=16), generate_geometry(seed + 1)
    original = write_samples(tmp_path / "original", samples, SITE_OPTIONS | generate_geometry(seed))
    direct = write_samples(tmp_path / "direct", samples, SITE_OPTIONS | geometry)
    original_bytes, fractions = (original / "events.db").read_bytes(), []
    result = recount(original, {"camera": SiteChange(**geometry)}, on_progress=fractions.append)
    assert result == original / "replay-1" and read_tables(result) == read_tables(direct)
    assert (original / "events.db").read_bytes() == original_bytes
    assert len(fractions) > 5 and fractions == sorted(set(fractions)) and fractions[-1] == 1
    with Log(original) as log:
        [stream] = log.list_streams()
        rules, classes = load_rules(stream, geometry), load_classes(stream)
        assert list_skippable_batches(log, stream, rules, classes) and log.count_events(Query(["near_miss"]))
        assert not list_skippable_batches(log, stream, load_rules(stream, {"near_miss_ttc_s": 3}), classes)


@pytest.mark.parametrize("has_ground_plane", [True, False])
def test_new_calibration_gives_true_speeds_positions_and_summary(has_ground_plane, tmp_path, monkeypatch):
    monkeypatch.setattr(recalibration, "CHUNK_BATCH_COUNT", 1)
    frames = get_street_frames()
    write_run(tmp_path, scale_metric_values(frames, 0.6) if has_ground_plane else remove_metric_values(frames))
    assert not read_speeds(tmp_path, "speeding")
    assert (read_json(tmp_path / "summary.json")["quality"]["verdict"] == "good") == has_ground_plane
    site = {"position_m": (100.0, 50.0), "heading_deg": 90.0, "origin_deg": (48.0, 11.0)}
    result = recount(tmp_path, {"camera": SiteChange(camera=TRUE_FILE.model_copy(update=site))})

    assert read_speeds(result) == pytest.approx(TRUE_SPEEDS_MPS, rel=0.03)
    assert read_speeds(result, "speeding") == pytest.approx([12] * 3, rel=0.03)
    with Log(result) as log:
        [actual] = (state for state in list(scenes(log, "camera"))[100].states if state.id == frames[100].ids[0])
    (x_m, _, z_m), (vx_mps, _, vz_mps) = frames[100].position_m[0], frames[100].velocity_mps[0]
    assert (actual.x_m, actual.z_m) == pytest.approx((100 + z_m, 50 - x_m), abs=0.4)
    assert (actual.vx_mps, actual.vz_mps) == pytest.approx((vz_mps, -vx_mps), abs=0.4)
    assert actual.length_m == pytest.approx(frames[100].size_m[0, 0], rel=0.1)
    event = read_stored_events(result, Query(["crossed"]))[0]
    expected_deg = to_degrees((48, 11), np.array([[event["x_m"], event["z_m"]]]))[0]
    assert (event["latitude_deg"], event["longitude_deg"]) == pytest.approx(expected_deg, abs=1e-6)

    for directory in (result, recount(result, {"camera": SiteChange(zones={})})):
        metadata = index_stream_metadata(read_json(directory / "summary.json"))["camera"]
        assert metadata["camera"]["height"] == {"value": 6, "sigma": 0.09, "unit": "m", "origin": "given"}
        assert (metadata["quality"]["verdict"], metadata["quality"]["metric_percent"]) == ("good", 100)
        assert min(y for _, y in metadata["speed_area"]) == pytest.approx(SPEED_AREA_TOP, abs=0.01)
        assert read_camera_file(directory / "camera.yaml").origin_deg == (48, 11)


def test_new_calibration_describes_the_first_view_of_a_camera_that_turns(tmp_path):
    turned = replace(MAST_CAMERA, pitch_deg=21)
    matrix, frames = MAST_CAMERA.lens.matrix, remove_metric_values(get_street_frames())
    homography = normalize_homography(matrix @ MAST_CAMERA.level_from_cam.T @ turned.level_from_cam @ np.linalg.inv(matrix))
    for index, frame in list(enumerate(frames))[45:]:
        pose = replace(frame.pose, reference_from_image=homography)
        frames[index] = replace(frame, pose=pose, boxes=transform_boxes(np.linalg.inv(homography), frame.boxes))
    write_camera_file(tmp_path / "new.yaml", TRUE_FILE)
    run_replay(write_run(tmp_path, frames), "--camera-file", tmp_path / "new.yaml", "--out", result := tmp_path / "out")
    assert "6.00" in (result / "report.html").read_text()
    assert read_speeds(result) == pytest.approx(TRUE_SPEEDS_MPS, rel=0.03)
    with Log(result) as log:
        u, v, depth_m = np.reshape(list(scenes(log, "camera"))[-1].view.image_from_ground, (3, 3)) @ (2, 20, 1)
    expected = np.array([2, 6, 20]) @ turned.level_from_cam
    assert (u / depth_m, v / depth_m, depth_m) == pytest.approx((*turned.lens.project(expected)[0], expected[2]))


def test_other_streams_keep_their_rules_and_calibration(tmp_path):
    for name in ("north", "south"):
        write_run(tmp_path, scale_metric_values(get_street_frames(), 0.5), camera=name)
    result = recount(tmp_path, {"north": SiteChange(lines={"new": MIDLINE}, camera=TRUE_FILE)})
    assert read_speeds(result, zones=["new"]) == pytest.approx(TRUE_SPEEDS_MPS, rel=0.03)
    assert read_speeds(result, zones=["gate"]) == read_speeds(tmp_path, streams=["south"])
    metadata = index_stream_metadata(read_json(result / "summary.json"))
    assert read_camera_file(result / metadata["north"]["folder"] / "camera.yaml").height_m == 6
    assert "camera" not in metadata["south"] and metadata["south"]["quality"]["verdict"] == "good"


def test_invalid_change_or_failure_leaves_no_directory(tmp_path):
    write_run(tmp_path, get_street_frames()[:20])
    for name, change, expected_message in (
        ("camerra", SiteChange(), 'did you mean "camera"'),
        ("camera", SiteChange(lines={"a": {"points": [[0, 0]]}}), "two different points"),
        ("camera", SiteChange(lines={"a": MIDLINE | {"classes": ["cra"]}}), 'class "cra"'),
        ("camera", SiteChange(camera=CameraFile(fov_deg=60)), "no ground plane"),
        ("camera", SiteChange(camera=CameraFile(mount="vehicle")), "only a fixed camera"),
        ("camera", SiteChange(camera=TRUE_FILE.model_copy(update={"image_size": (640, 480)})), "another shape"),
    ):
        with pytest.raises(UsageError, match=expected_message):
            recount(tmp_path, {name: change})
    write_summary(tmp_path, {"quality": {"seconds": {"assumed_frame_rate": 2.0}}})
    with pytest.raises(UsageError, match="frame rate of camera was assumed"):
        recount(tmp_path, {"camera": SiteChange(camera=TRUE_FILE)})

    def interrupt_recount(fraction):
        assert read_json(tmp_path / "replay-1/summary.json")["status"] == "running"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        recount(tmp_path, {}, on_progress=interrupt_recount)
    with schema.open_transaction(tmp_path / "events.db") as db:
        db.execute("UPDATE tracks SET scenes = x'00'")
    with pytest.raises(InputError, match="corrupt"):
        recount(tmp_path, {})
    assert not list(tmp_path.glob("replay-*"))


def test_new_calibration_of_a_stream_with_no_tracks(tmp_path):
    write_run(tmp_path, [frame.take(np.zeros(len(frame), bool)) for frame in get_street_frames()[:5]])
    result = recount(tmp_path, {"camera": SiteChange(camera=TRUE_FILE)})
    assert not read_stored_events(result) and read_json(result / "summary.json")["quality"]["metric_percent"] is None
