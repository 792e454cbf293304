from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.contract import Run
from eventcone_stages.core.units import IMPERIAL
from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.media import drawing
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Tracks
from eventcone_stages.preview.composer import PreviewComposer
from eventcone_stages.preview.layout import TrajectoryBuffer
from eventcone_stages.preview.overlay import draw_tracks, format_label_lines
from eventcone_stages.preview.stage import PreviewVideo
from eventcone_stages.sources.video.reader import read_frames
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

SIZE = (640, 360)
CAMERA = Camera(pinhole(SIZE), 1.5, 4.0, 2.0)
TWO_CARS = Scene(
    CAMERA,
    Route.straight((0, 0), 30, 5),
    [Actor("car", Route.straight((3, 14), 30, 10)), Actor("car", Route.standing((20, 25), 100))],
)


def find_colour_box(bgr, colour, tolerance=25):
    x, y, width, height = cv2.boundingRect((np.abs(bgr.astype(int) - colour).max(axis=2) < tolerance).astype(np.uint8))
    return np.array([x, y, x + width, y + height])


def remove_metric_fields(tracks):
    names = ("position_m", "velocity_mps", "range_m", "range_sigma_m", "speed_mps", "heading_rad", "size_m")
    nan_fields = {name: np.full_like(getattr(tracks, name), np.nan) for name in names}
    return replace(tracks, ground=replace(tracks.ground, known=False), **nan_fields)


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("metric", [True, False])
def test_box_is_drawn_on_its_object_at_any_scale(scale, metric):
    tracks = TWO_CARS.track_frame(0)
    image = np.zeros((360 * scale, 640 * scale, 3), np.uint8)
    draw_tracks(image, tracks if metric else remove_metric_fields(tracks))
    for row, box in enumerate(tracks.boxes):
        drawn_box = find_colour_box(image[int(box[1] * scale) :], drawing.get_track_colour(row + 1), 80)
        drawn_box[3] += box[1] * scale
        assert drawn_box[[0, 2, 3]] / scale == pytest.approx(box[[0, 2, 3]], abs=8 if metric else 3)


def test_only_highlighted_tracks_are_red():
    image, tracks = np.zeros((360, 640, 3), np.uint8), TWO_CARS.track_frame(0)
    draw_tracks(image, tracks, highlight=[2])
    assert find_colour_box(image, drawing.ALERT)[0] > tracks.boxes[0, 2]
    assert find_colour_box(image, drawing.ALERT)[2] == pytest.approx(tracks.boxes[1, 2], abs=8)


def test_label_omits_unknown_values():
    tracks = replace(TWO_CARS.track_frame(0), range_sigma_m=np.array([0.52, 2.4]))
    assert format_label_lines(tracks, 0) == ["14.3 ±0.5 m", "36 km/h"]
    assert format_label_lines(tracks, 0, IMPERIAL) == ["47 ±2 ft", "22 mph"]
    assert format_label_lines(tracks, 1) == ["32 ±2 m", "parked"]
    assert format_label_lines(replace(tracks, speed_sigma_mps=np.array([9.0, 0])), 0) == ["14.3 ±0.5 m"]
    assert format_label_lines(remove_metric_fields(tracks), 0) == ["car"]
    tracks = replace(tracks, subclasses=np.array(["suv", ""]))
    assert format_label_lines(tracks, 0) == ["14.3 ±0.5 m", "suv 36 km/h"]
    assert format_label_lines(remove_metric_fields(tracks), 0) == ["suv"]


def test_map_rotates_with_camera_heading():
    composer = PreviewComposer(SIZE, 10**6, 0)
    panel = composer.draw_frame(None, replace(TWO_CARS.track_frame(0), parked=np.zeros(2, bool)))[:, 640:]
    x1, y1, x2, y2 = find_colour_box(cv2.erode(panel, np.ones((5, 5))), drawing.get_track_colour(1))
    ego_box = find_colour_box(cv2.erode(panel, np.ones((5, 5))), drawing.WHITE)
    left_px, ahead_px = (ego_box[0] + ego_box[2] - x1 - x2) / 2, (ego_box[1] + ego_box[3] - y1 - y2) / 2
    assert left_px / ahead_px == pytest.approx(4.4 / 14.0, abs=0.04)  # 3 m east and 14 m north, heading 30 degrees
    assert y2 - y1 > 2 * (x2 - x1)


def test_trajectory_is_bounded_and_resets_at_a_cut():
    scene = Scene(Camera(pinhole(SIZE), 5, 15), actors=[Actor("pedestrian", Route.straight((0, 12), 0, 1))], fps=50)
    trajectories = TrajectoryBuffer(2.0)
    for index in range(500):
        points = trajectories.update(tracks := scene.clip_to_view(scene.get_all_tracks(index))).points
    assert len(points) < 16 and points[-1, 2] - points[0, 2] == pytest.approx(2, abs=0.2)
    assert len(trajectories.update(replace(tracks, pose=replace(tracks.pose, cut=True))).points) == 1


@given(
    size=st.sampled_from([(33, 17), (320, 240), (1242, 375), (360, 640), (2000, 100)]),
    actor_poses=st.lists(st.tuples(st.floats(-30, 30), st.floats(-3, 300), st.floats(0, 360)), max_size=4),
    lens_type=st.sampled_from(["pinhole", "barrel", "fisheye"]),
    moving=st.booleans(),
    nan_field=st.sampled_from(["heading_rad", "velocity_mps", "position_m", "range_sigma_m", "size_m", "scores"]),
)
@pytest.mark.filterwarnings("error")
def test_composer_draws_any_frame(size, actor_poses, lens_type, moving, nan_field):
    focal = 0.8 * max(size)
    lens = Lens(size, focal, focal, size[0] / 2, size[1] / 2, () if lens_type == "pinhole" else (-0.1,), lens_type == "fisheye")
    actors = [Actor("truck", Route.straight((x, z), heading, 8)) for x, z, heading in actor_poses]
    scene = Scene(Camera(lens, 2, 5), Route.straight((0, 0)) if moving else None, actors, frames=2)
    composer = PreviewComposer(size, 200_000, 4)
    for index in (0, 1):
        tracks = scene.track_frame(index)
        tracks = replace(tracks, **{nan_field: np.full_like(getattr(tracks, nan_field), np.nan)})
        image = composer.draw_frame(np.zeros((*composer.image_size[::-1], 3), np.uint8), tracks)
    assert image.shape[1::-1] == composer.size and not np.any(np.mod(composer.size, 2)) and image.any()


def record_preview(output_directory, scene, images, lag, **run):
    stage, no_boxes = PreviewVideo(), np.zeros((0, 4))
    stage.open(Run(out=output_directory, **run))
    for tick in range(len(images)):
        committed = (scene.track_frame(tick - lag),) if tick >= lag else ()
        tracks = Tracks(scene.track_frame(tick), committed, no_boxes, no_boxes, np.array([], str))
        stage.process(Frame(scene.stamp(tick), SIZE, ArrayImage(images[tick])), tracks, scene.detections(tick))
    remaining = tuple(scene.track_frame(tick) for tick in range(len(images) - lag, len(images)))
    stage.process(None, Tracks(None, remaining, no_boxes, no_boxes, np.array([], str)))
    stage.finish()
    stage.close()
    return list(read_frames(output_directory / "preview.mp4"))


@pytest.mark.parametrize("lag", [0, 5])
def test_preview_pairs_each_image_with_its_tracks(tmp_path, lag):
    scene = Scene(CAMERA, actors=[Actor("car", Route.straight((-4, 15), 90, 8))], frames=10)
    frames = record_preview(tmp_path, scene, [np.full((360, 640, 3), 10 * k, np.uint8) for k in range(10)], lag)
    assert [frame.stamp.time_s for frame in frames] == pytest.approx(np.arange(10) / 10)
    for index, frame in enumerate(frames):
        image = frame.picture.bgr()[:, :640]
        assert image[340:].mean() == pytest.approx(10 * index, abs=3)
        assert np.flatnonzero((image[:, :, 0] > 150).any(axis=0))[-1] == pytest.approx(
            scene.track_frame(index).boxes[0, 2], abs=12
        )


def test_blur_people_blurs_pedestrians(tmp_path):
    scene = Scene(CAMERA, actors=[Actor("pedestrian", Route.standing((0, 4)))], frames=3)
    checkerboard = np.kron(np.indices((90, 160)).sum(axis=0) % 2, np.full((4, 4), 200)).astype(np.uint8)
    image = record_preview(tmp_path, scene, [checkerboard] * 3, 1, blur_people=True)[1].picture.grey()
    assert image[150:200, 310:330].std() < 10 and image[150:200, 20:60].std() > 60


def test_person_detected_late_is_blurred_from_the_start_without_lag(tmp_path):
    scene = Scene(CAMERA, actors=[Actor("pedestrian", Route.standing((0, 4)), present_s=(0.45, 9))], frames=8)
    checkerboard = np.kron(np.indices((90, 160)).sum(axis=0) % 2, np.full((4, 4), 200)).astype(np.uint8)
    frames = record_preview(tmp_path, scene, [checkerboard] * 8, 0, blur_people=True)
    assert len(frames) == 8 and frames[0].picture.grey()[150:200, 310:330].std() < 10
