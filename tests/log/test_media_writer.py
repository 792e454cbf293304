from dataclasses import replace
from itertools import product

import av
import cv2
import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.events.stage import DrivingIncidents, SiteEvents
from eventcone_stages.log.frame_buffer import FrameBuffer
from eventcone_stages.log.media_files import STILL_FILE
from eventcone_stages.log.reader import Query
from eventcone_stages.log.stage import EventLog
from eventcone_stages.media.drawing import get_track_colour
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Detections, Frame, Stamp
from eventcone_stages.redaction.redactor import Redactor
from events.scripted_scenes import MIDLINE, get_ground_truth, make_car, make_pedestrian, make_site_scene, to_tracks
from events.test_driving import make_tailgating_scene
from log.log_helpers import read_stored_events, run_log_stage

CROSSED = Query(types=["crossed"])
STRIPES = np.tile(np.repeat(np.array([0, 255], np.uint8), 4), (360, 80))
"""A high-frequency pattern, which only blurring removes."""


def make_clock_frames(scene):
    """Return a frame factory for `scene`; each image's brightness is ten times its time in seconds."""
    return lambda k: Frame(
        scene.stamp(k), (640, 360), ArrayImage(np.full((36, 64), round(10 * k / scene.fps), np.uint8), (640, 360))
    )


def read_clock_s(bgr):
    return np.median(bgr) / 10


def decode_clip(path):
    with av.open(path) as container:
        assert (container.streams.video[0].codec_context.name, container.streams.video[0].codec_context.format.name) == (
            "h264",
            "yuv420p",
        )
        return [(frame.time, frame.to_ndarray(format="bgr24")) for frame in container.decode(video=0)]


def has_label(bgr, box, track_id):
    """Return whether the colour of `track_id` fills much of the label's area, above the top left corner of `box`."""
    x1, y1, _, _ = np.rint(box).astype(int)
    return (
        np.abs(bgr[y1 - 14 : y1 - 1, x1 - 1 : x1 + 10] - np.array(get_track_colour(track_id))).max(axis=2) < 60
    ).mean() > 0.3


def add_lag(frames, lag):
    """Return the outputs of a tracker that commits each of `frames` `lag` ticks late."""
    stream = [
        replace(t, committed=tuple(frames[k - lag : k - lag + 1]) if k >= lag else ()) for k, t in enumerate(to_tracks(frames))
    ]
    return [*stream, replace(stream[-1], current=None, committed=tuple(frames[-lag:]))]


def test_snapshot_shows_event_time_and_clip_includes_lead_in(tmp_path):
    scene = make_site_scene(make_pedestrian((6, -3, 15), (10, 3, 15)), seconds=13, fps=20)
    run_log_stage(tmp_path, SiteEvents(lines={"gate": MIDLINE}), add_lag(get_ground_truth(scene), 20), make_clock_frames(scene))
    [event] = read_stored_events(tmp_path, CROSSED)
    assert read_clock_s(cv2.imread(tmp_path / event["snapshot"])) == pytest.approx(event["time_s"], abs=0.01)
    clip = decode_clip(tmp_path / event["clip"])
    assert [read_clock_s(clip[k][1]) - event["time_s"] for k in (0, -1)] == pytest.approx([-4, 2], abs=0.3)
    assert event["clip_offset_s"] == pytest.approx(4, abs=0.11)
    assert clip[-1][0] == pytest.approx(6, abs=0.21)
    assert all(other["snapshot"] and not other["clip"] for other in read_stored_events(tmp_path) if other != event)


def test_events_in_close_succession_share_a_clip(tmp_path):
    scene = make_site_scene(make_pedestrian((0, -1, 15), (2, 1, 15), (4, -1, 15)), seconds=4)
    run_log_stage(tmp_path, SiteEvents(lines={"gate": MIDLINE}), to_tracks(get_ground_truth(scene)), make_clock_frames(scene))
    first, second = read_stored_events(tmp_path, CROSSED)
    assert first["clip"] == second["clip"]
    assert [first["clip_offset_s"], second["clip_offset_s"]] == pytest.approx([first["time_s"], second["time_s"]])


def test_shared_clip_marks_each_object_from_before_its_event(tmp_path):
    """Three pedestrians cross, and the camera idles for over 2 s before the last one."""
    walkers = [
        make_pedestrian((0, -1.2 * time_s, z), (11, 1.2 * (11 - time_s), z)) for time_s, z in ((3, 12), (4, 17), (9, 25))
    ]
    scene = make_site_scene(*walkers, seconds=11)
    indices = [*range(50), *range(72, 110)]
    truth, make_frame = [scene.track_frame(index) for index in indices], make_clock_frames(scene)
    run_log_stage(tmp_path, SiteEvents(lines={"gate": MIDLINE}), add_lag(truth, 5), lambda k: make_frame(indices[k]))
    events = read_stored_events(tmp_path, CROSSED)
    [clip_name] = {event["clip"] for event in events}
    clip = {round(time_s, 1): bgr for time_s, bgr in decode_clip(tmp_path / clip_name)}
    assert len(events) == 3
    for event, before_s in product(events, (1.5, 0.5, 0)):
        bgr, tracks = (
            clip[round(event["clip_offset_s"] - before_s, 1)],
            scene.track_frame(round(10 * (event["time_s"] - before_s))),
        )
        assert read_clock_s(bgr) == pytest.approx(event["time_s"] - before_s, abs=0.3)
        assert has_label(bgr, tracks.boxes[tracks.ids == event["track"]][0], event["track"])


def test_still_is_the_least_occluded_frame_with_no_overlay(tmp_path):
    scene = make_site_scene(make_car((0, -4, 15), (3, 4, 15)), make_car((5, -4, 15), (7, 4, 15)), seconds=7)
    run_log_stage(tmp_path, SiteEvents(lines={"gate": MIDLINE}), add_lag(get_ground_truth(scene), 5), make_clock_frames(scene))
    still = cv2.imread(tmp_path / STILL_FILE)
    assert still.shape == (360, 640, 3) and np.ptp(still) == 0 and 3 < read_clock_s(still) < 5


def test_late_event_records_when_it_is_shown(tmp_path):
    scene = make_site_scene(make_car((0, -6, 15), (1, -3, 15), (12, -3, 15)), seconds=12, fps=5)
    run_log_stage(tmp_path, SiteEvents(parked_after_s=8), to_tracks(get_ground_truth(scene)), make_clock_frames(scene))
    [event] = read_stored_events(tmp_path, Query(types=["parked"]))
    shown = dict(decode_clip(tmp_path / event["clip"]))[event["clip_offset_s"]]
    assert read_clock_s(shown) == pytest.approx(event["time_s"] + event["measurements"]["shown_after_s"], abs=0.3)


def test_long_incident_keeps_media_of_its_early_peak(tmp_path):
    scene = make_tailgating_scene(seconds=20, fps=5)
    run_log_stage(tmp_path, DrivingIncidents(), to_tracks(get_ground_truth(scene)), make_clock_frames(scene))
    [event] = read_stored_events(tmp_path)
    assert event["time_s"] < 2 < 18 < event["duration_s"]
    assert read_clock_s(cv2.imread(tmp_path / event["snapshot"])) == pytest.approx(event["time_s"], abs=0.11)
    assert read_clock_s(decode_clip(tmp_path / event["clip"])[-1][1]) == pytest.approx(event["time_s"] + 2, abs=0.3)


def test_low_disk_space_logs_events_without_media(tmp_path):
    scene = make_site_scene(make_pedestrian((0, -1, 15), (2, 1, 15)), seconds=2)
    run = run_log_stage(
        tmp_path,
        SiteEvents(lines={"gate": MIDLINE}),
        to_tracks(get_ground_truth(scene)),
        make_clock_frames(scene),
        reserve_mb=1e12,
    )
    assert [(e["snapshot"], e["clip"]) for e in read_stored_events(tmp_path)] == [(None, None)] * 3
    assert "4 clips and snapshots" in run.damage[0]


def test_media_requests_do_not_accumulate_without_video(tmp_path):
    rules, log, run = SiteEvents(), EventLog(), Run(out=tmp_path)
    rules.open(run)
    log.open(run)
    for tracks in to_tracks(get_ground_truth(make_site_scene(make_pedestrian((0, -1, 15), (1, 1, 15)), seconds=2))):
        log.process(tracks, events=rules.process(tracks))
    assert not log._session._media._snapshots
    log.close()
    assert len(read_stored_events(tmp_path)) == 2


def test_frame_buffer_holds_only_recent_and_pending_frames():
    buffer, image = FrameBuffer(), ArrayImage(np.zeros((8, 8), np.uint8))
    for index in range(3000):
        buffer.add_frame(Frame(Stamp(index, index / 30), (8, 8), image))
        buffer.evict_frames(index / 30 - 8, [(10, 12)])
    assert len(buffer.get_frames(0, 100)) == pytest.approx(80 + 20, abs=2)


def measure_detail(bgr, box):
    x1, y1, x2, y2 = map(int, box)
    return np.abs(np.diff(bgr[y1:y2, x1:x2, 1].astype(int), axis=1)).mean()


@pytest.mark.parametrize("blur", [True, False])
def test_people_are_blurred_in_every_image_even_if_untracked(tmp_path, blur):
    """One is tracked, one has a low score on every eighth frame, one is a rider, and one is filtered by class."""
    scene = make_site_scene(make_car((0, -4, 30), (4, 4, 30)), make_pedestrian((0, -5, 12), (4, -5, 12)), seconds=4)
    unreported = (560, 60, 590, 120)
    weak, rider, road = (500, 250, 530, 330), (400, 20, 430, 70), (300, 280, 310, 350)

    def make_detections(index):
        rows = np.array([index % 8 == 0, True])
        candidates = Detections(
            scene.stamp(index), np.array([weak, rider], float), np.r_[0.05, 0.9], np.array(["pedestrian", "rider"])
        )
        return replace(candidates.take(rows), people=(unreported,))

    def make_frame(index):
        return Frame(scene.stamp(index), (640, 360), ArrayImage(STRIPES))

    run_log_stage(
        tmp_path, SiteEvents(lines={"gate": MIDLINE}), add_lag(get_ground_truth(scene), 3), make_frame, make_detections, blur
    )
    images = [cv2.resize(cv2.imread(path), (640, 360)) for path in tmp_path.rglob("*.jpg")]
    images += [bgr for path in tmp_path.rglob("*.mp4") for _, bgr in decode_clip(path)]
    assert len(images) > 40
    tracked = scene.track_frame(0).boxes[1] + (2, 2, -2, -2)
    assert all((measure_detail(bgr, box) < 10) == blur for bgr in images for box in (tracked, weak, rider, unreported))
    assert min(measure_detail(bgr, road) for bgr in images) > 40


def test_fixed_camera_blurs_moving_regions_except_vehicles():
    redactor, scene = Redactor(), make_site_scene(seconds=1)
    for index, tracks in enumerate(to_tracks(get_ground_truth(scene))):
        grey, x = np.full((360, 640), 120, np.uint8), 100 + 6 * index
        grey[50:110, x : x + 24], grey[250:310, x : x + 96] = STRIPES[:60, :24], STRIPES[:60, :96]
        vehicle = Detections(scene.stamp(index), np.array([[x, 250.0, x + 96, 310]]), np.r_[0.9], np.array(["car"]))
        redactor.update(Frame(scene.stamp(index), (640, 360), ArrayImage(grey)), vehicle, tracks)
    blurred = redactor.redact_image(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), 0.9)
    assert measure_detail(blurred, (x, 50, x + 24, 110)) < 3 < 50 < measure_detail(blurred, (x, 250, x + 96, 310))


def test_whole_image_is_blurred_without_a_detector_pass():
    redactor, bgr = Redactor(), cv2.cvtColor(STRIPES, cv2.COLOR_GRAY2BGR)
    no_detections = Detections(Stamp(0, 0.0), np.empty((0, 4)), np.empty(0), np.empty(0, str))
    redactor.update(Frame(Stamp(0, 0.0), (640, 360), None), no_detections, None)
    assert np.array_equal(redactor.redact_image(bgr, 0.0), bgr)
    assert measure_detail(redactor.redact_image(bgr, 5.0), (0, 0, 640, 360)) < 2
