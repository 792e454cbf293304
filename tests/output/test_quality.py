import math
from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.geometry.homography import transform_points
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Stamp
from eventcone_stages.output.odometer import Odometer, sum_drives
from eventcone_stages.output.quality import QualityMeter, aggregate_quality
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from events.scripted_scenes import MAST_CAMERA, get_ground_truth, make_car, make_site_scene, remove_metric_values

CAMERA = Camera(pinhole((640, 360), 70), height_m=1.4)
DONE = {"status": "done", "damage": []}
DAYLIGHT = np.tile(np.linspace(30, 200, 64).astype(np.uint8), (36, 1))


@pytest.fixture(scope="module")
def frames():
    """Ten seconds at 20 m/s behind a car."""
    return get_ground_truth(
        Scene(CAMERA, Route.straight((0, 0), 0, 20), [Actor("car", Route.straight((0, 30), 0, 20))], frames=101)
    )


def assess_frames(frames, get_pixels=lambda index: DAYLIGHT, mount="vehicle", summary=DONE):
    """Every image arrives before any frame is committed, which is the longest possible lag."""
    meter = QualityMeter(CameraFile(mount=mount))
    for tracks in frames:
        meter.add_image(Frame(tracks.stamp, (64, 36), ArrayImage(get_pixels(tracks.stamp.index))))
    for tracks in frames:
        meter.update(tracks)
    return meter.assess_quality(summary)


def change_poses(frames, first_index, **changes):
    return frames[:first_index] + [replace(f, pose=replace(f.pose, **changes)) for f in frames[first_index:]]


def remove_tracks(frames):
    return [frame.take(np.zeros(len(frame), bool)) for frame in frames]


def test_clean_drive_is_good_despite_a_short_loss(frames):
    quality = assess_frames(change_poses(frames, 96, motion="lost"))
    assert (quality["verdict"], quality["reasons"], quality["metric_percent"]) == ("good", [], 100)
    assert (quality["judged_percent"], quality["measured_percent"]) == (100, 95)


def assume_rate(frames):
    return [replace(f, pose=replace(f.pose, stamp=replace(f.stamp, rate_assumed=True))) for f in frames]


@pytest.mark.parametrize(
    ("change", "cause", "remedy", "measured_percent"),
    [
        (lambda f: change_poses(f, 61, motion="lost"), "speed was unknown for 40%", "GPS", 60),
        (lambda f: change_poses(f, 61, speed_sigma_mps=15.0), "speed was unknown for 40%", "GPS", 60),
        (lambda f: change_poses(f, 0, speed_sigma_mps=7.0), "speed was uncertain", "--camera", 100),
        (lambda f: change_poses(f, 0, camera=replace(CAMERA, height_sigma_m=0.5)), "height was uncertain", "--camera", 100),
        (lambda f: f[:51] + remove_metric_values(f[51:]), "no ground plane for 50%", "calibrate", 50),
        (assume_rate, "rate was assumed", "--fps", 0),
        (lambda f: f[::4], "under 5 a second", "10 or more", 100),
    ],
)
def test_each_cause_degrades_with_one_reason(frames, change, cause, remedy, measured_percent):
    quality = assess_frames(change(frames))
    [reason] = quality["reasons"]
    assert cause in reason and remedy in reason
    assert (quality["verdict"], quality["judged_percent"], quality["measured_percent"]) == ("degraded", 100, measured_percent)


def test_metric_percent_counts_track_rows(frames):
    assert assess_frames(frames[:75] + remove_metric_values(frames[75:100]))["metric_percent"] == 75
    assert assess_frames(remove_tracks(frames))["metric_percent"] is None


def test_dark_image_is_judged_and_blank_image_is_not(frames):
    dark = assess_frames(frames, lambda index: DAYLIGHT // 5)
    assert (dark["verdict"], dark["judged_percent"]) == ("degraded", 100) and "dark for 100%" in dark["reasons"][0]
    blank = assess_frames(remove_tracks(frames), lambda index: DAYLIGHT * (index < 30))
    assert (blank["verdict"], blank["judged_percent"]) == ("unusable", 29) and "blank or missing for 71%" in blank["reasons"][0]


@pytest.mark.parametrize(
    "change", [lambda f: f[::10], lambda f: f[:1], lambda f: remove_tracks(change_poses(f, 0, motion="lost"))]
)
def test_drive_without_evidence_is_unusable(frames, change):
    quality = assess_frames(change(frames))
    assert quality["verdict"] == "unusable" and len(quality["reasons"]) == 1


def test_fixed_camera_needs_no_own_speed():
    frames = get_ground_truth(make_site_scene(seconds=5))
    assert assess_frames(frames, mount="fixed")["verdict"] == "good"
    assert assess_frames(frames[::10], mount="fixed")["verdict"] == "degraded"
    assert "blank or missing" in assess_frames(change_poses(frames, 30, motion="lost"), mount="fixed")["reasons"][0]


def test_damage_and_an_early_stop_degrade(frames):
    quality = assess_frames(frames, summary={"status": "stopped", "damage": ["a.mp4: truncated"]})
    assert (
        quality["verdict"] == "degraded" and "ended before" in quality["reasons"][0] and "1 warning)" in quality["reasons"][1]
    )


def test_card_is_weighted_by_time_and_ignores_the_rear_speed(frames):
    good, lost = assess_frames(frames), assess_frames(change_poses(frames[:51], 0, motion="lost"))
    rear = {"facing": "rear", "quality": assess_frames(remove_metric_values(frames))}
    quality = aggregate_quality(DONE | {"trips": [{"quality": good}, rear]})
    assert (quality["verdict"], quality["metric_percent"]) == ("good", 50)
    quality = aggregate_quality(DONE | {"trips": [{"quality": good}, {"quality": lost}, rear]})
    assert (quality["verdict"], quality["measured_percent"]) == ("degraded", 66.7)
    assert "unknown for 33%" in quality["reasons"][0] and "1 of 2 trips" in quality["reasons"][1]


def test_card_of_unassessed_trips_is_not_good():
    quality = aggregate_quality(DONE | {"trips": [{"facing": "front"}]})
    assert (quality["verdict"], quality["judged_percent"]) == ("degraded", None)
    assert len(quality["reasons"]) == 1 and "new --out" in quality["reasons"][0]


def measure_drive(speeds_mps, sigma_mps=1.0):
    odometer = Odometer()
    for index, (speed_mps, sigma) in enumerate(np.broadcast(speeds_mps, sigma_mps)):
        odometer.update(Stamp(index, index / 10), speed_mps, sigma)
    return odometer.get_drive()


def test_odometer_skips_standing_and_unknown_time():
    drive = measure_drive([10.0] * 21 + [math.nan] * 30 + [0.2] * 40 + [-2.0] * 10)
    expected = {"recorded_s": 10, "speed_known_s": 7, "driving_s": 3, "distance_m": 22}
    assert drive == expected | {"top_speed_mps": 10, "top_speed_sigma_mps": 1}


def test_top_speed_ignores_outliers_and_uncertain_values():
    assert measure_drive([20.0] * 14 + [90.0] * 3 + [20.0] * 14)["top_speed_mps"] == 20
    assert measure_drive([20.0] * 21 + [25.0] * 20, [1.0] * 21 + [10.0] * 20)["top_speed_mps"] == 20


def test_unknown_speed_is_not_a_distance_of_zero():
    unknown, known = measure_drive([0.0] * 21, 30.0), measure_drive([10.0] * 21)
    assert unknown["distance_m"] is unknown["driving_s"] is unknown["top_speed_mps"] is None
    assert sum_drives([unknown, unknown])["distance_m"] is None
    assert sum_drives([known, unknown, known]) == known | {
        "recorded_s": 6,
        "speed_known_s": 4,
        "driving_s": 4,
        "distance_m": 40,
    }


def test_odometer_adds_no_distance_over_a_gap():
    odometer = Odometer()
    for stamp in (Stamp(0, 0), Stamp(1, 1), Stamp(2, 60), Stamp(3, 61, segment=1)):
        odometer.update(stamp, 10, 1)
    assert odometer.get_drive()["distance_m"] == 10


def assess_site(z_m, **sigmas):
    """One car crosses a fixed camera's view at the distance `z_m`."""
    meter = QualityMeter(CameraFile(mount="fixed"))
    frames = get_ground_truth(make_site_scene(make_car((0, -8, z_m), (3, 8, z_m)), seconds=3))
    for tracks in change_poses(frames, 0, camera=replace(MAST_CAMERA, **sigmas)):
        meter.update(tracks)
    return meter.assess_quality(DONE), meter.summarize_ground()["speed_area"]


def test_view_that_cannot_support_speeds_names_the_remedy():
    quality, area = assess_site(18, focal_sigma=0.1)
    assert quality["verdict"] == "good" and [1, 1] in area and 0.25 < min(y for _, y in area) < 0.35
    [uncertain], [distant] = assess_site(18, focal_sigma=0.2)[0]["reasons"], assess_site(60)[0]["reasons"]
    assert "--length" in uncertain and "Only 0 of 1 moving" in distant
    assert assess_site(18, focal_sigma=0.2, origins={"focal": "given", "height": "given"})[0]["reasons"] == []


def test_fixed_camera_is_judged_only_at_a_rate_that_the_rules_observe():
    frames = get_ground_truth(make_site_scene(seconds=6))
    assert [assess_frames(frames[::step], mount="fixed")["judged_percent"] for step in (11, 12)] == [100, 0]


@pytest.mark.parametrize(("spacing_m", "frame_step", "is_dense"), [(6, 10, True), (6, 1, False), (30, 10, False)])
def test_dense_traffic_at_a_low_rate_is_reported_as_undercounted(spacing_m, frame_step, is_dense):
    cars = [make_car((0, -k * spacing_m, 20), (10, 60 - k * spacing_m, 20)) for k in range(6)]
    quality = assess_frames(get_ground_truth(make_site_scene(*cars, seconds=6))[::frame_step], mount="fixed")
    assert any("too low" in reason and "10 frames a second" in reason for reason in quality["reasons"]) == is_dense
    assert quality["verdict"] == ("good" if frame_step == 1 else "degraded")


def test_ground_homography_maps_positions_to_image_fractions():
    meter, [frame, *_] = QualityMeter(CameraFile(mount="fixed")), get_ground_truth(make_site_scene(seconds=1))
    meter.update(frame)
    ground_m = MAST_CAMERA.project_to_ground(np.multiply([(0.3, 0.8)], MAST_CAMERA.lens.image_size))
    position_m = (ground_m @ frame.pose.world_from_cam[:3, :3].T + frame.pose.world_from_cam[:3, 3])[:, ::2]
    homography = np.array(meter.summarize_ground()["image_from_ground"])
    assert transform_points(homography, position_m)[0] == pytest.approx((0.3, 0.8), abs=1e-3)
