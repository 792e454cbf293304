"""Files that an export has changed: several views in one frame, repeated images, a wrong frame rate."""

from contextlib import closing
from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.errors import InputError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.sources.video.sampling import sample_bursts
from eventcone_stages.sources.video.stage import Video
from media.video_helpers import FPS, compute_mean_difference, get_times_s, make_image, make_images, read_video, write_video

WIDTH, HEIGHT, FRAME_COUNT = 256, 144, 12


@cache
def make_view(seed, size=(WIDTH, HEIGHT)):
    """The frames of a camera that pans over a random texture."""
    noise = np.random.default_rng(seed).uniform(20, 235, (12, 40, 3)).astype(np.uint8)
    texture = cv2.resize(noise, (2 * size[0], size[1]), interpolation=cv2.INTER_CUBIC)
    return np.array([texture[:, 5 * index : 5 * index + size[0]] for index in range(FRAME_COUNT)])


def overlay_view(overlay, left, top):
    images = make_view(0).copy()
    images[:, top : top + overlay.shape[1], left : left + overlay.shape[2]] = overlay
    return images


@pytest.mark.parametrize(("row_count", "column_count"), [(2, 1), (1, 2), (2, 2)])
def test_tiled_views_are_separated(tmp_path, row_count, column_count):
    rows = [[make_view(row * column_count + column) for column in range(column_count)] for row in range(row_count)]
    path = write_video(tmp_path / "tiled.mp4", np.concatenate([np.concatenate(row, axis=2) for row in rows], axis=1))
    for view_index in (0, row_count * column_count - 1):
        frames, _, summary = read_video(path, view=view_index)
        assert (frames[3].size, len(summary["views"])) == ((WIDTH, HEIGHT), row_count * column_count)
        expected = read_video(write_video(tmp_path / "alone.mp4", make_view(view_index)))[0][3].picture.bgr((100, 56))
        assert compute_mean_difference(frames[3].picture.bgr((100, 56)), expected) < 5
        assert np.array_equal(frames[3].picture.make_compact_copy(WIDTH * HEIGHT).bgr(), frames[3].picture.bgr())
    assert next(sample_bursts(path, 1))[0].size == (WIDTH, HEIGHT)
    assert read_video(path, view="whole")[0][0].size == (WIDTH * column_count, HEIGHT * row_count)
    with pytest.raises(InputError, match="there is no view 4"):
        read_video(path, view=4)


@pytest.mark.parametrize(("left", "top"), [(0, 0), (170, 6), (176, 96)])
def test_inset_is_blanked_in_the_main_view(tmp_path, left, top):
    path = write_video(tmp_path / "inset.mp4", overlay_view(make_view(1, (80, 48)), left, top))
    frames, _, summary = read_video(path)
    assert summary["views"] == [[0, 0, WIDTH, HEIGHT], [left, top, left + 80, top + 48]]
    assert (frames[3].picture.grey()[top : top + 48, left : left + 80] == 128).all()
    assert compute_mean_difference(frames[3].picture.bgr()[60:90], make_view(0)[3, 60:90]) < 5


@pytest.mark.parametrize("case", ["logo", "translucent logo", "dashboard", "portrait", "fixed camera"])
def test_single_view_is_not_separated(tmp_path, case):
    inset = make_view(1, (80, 48))
    images = {
        "logo": overlay_view(inset[:1], 0, 0),
        "translucent logo": overlay_view(make_view(0)[:, :48, :80] // 2, 0, 0),
        "dashboard": np.concatenate([make_view(0), make_view(1)[[0] * FRAME_COUNT, :48]], axis=1),
        "portrait": make_view(0, (144, 256)),
        "fixed camera": np.concatenate([make_view(0), make_view(1)], axis=2)[[0] * FRAME_COUNT],
    }[case]
    frames, _, summary = read_video(write_video(tmp_path / "single.mp4", images))
    assert ("views" in summary, frames[0].size) == (False, images.shape[2:0:-1])


def read_indices(tmp_path, images, **options):
    frames, _, summary = read_video(write_video(tmp_path / "clip.mp4", images, bf="0", g="250"), **options)
    assert get_times_s(frames) == pytest.approx([frame.stamp.index / FPS for frame in frames])
    assert summary.get("repeated_images", 0) == len(images) - len(frames)
    return [frame.stamp.index for frame in frames], summary["segments"]


@pytest.mark.parametrize("repeat_count", [2, 5])
def test_images_repeated_for_a_higher_frame_rate_are_dropped(tmp_path, repeat_count):
    images = np.repeat(make_images(0, 8), repeat_count, axis=0)
    assert read_indices(tmp_path, images) == (list(range(0, len(images), repeat_count)), 1)
    assert read_indices(tmp_path, images, drop_repeats=False) == (list(range(len(images))), 1)


@pytest.mark.parametrize(("frozen_count", "segment_count"), [(5, 1), (15, 1), (30, 2)])
def test_frozen_image_is_dropped(tmp_path, frozen_count, segment_count):
    resume_index = 6 + frozen_count
    images = make_images(0, 6) + [make_image(5)] * frozen_count + make_images(resume_index, resume_index + 4)
    assert read_indices(tmp_path, images) == ([*range(6), *range(resume_index, resume_index + 4)], segment_count)


def test_frames_of_a_vehicle_that_stops_are_kept(tmp_path):
    positions = [0] * 15 + [1, 4, 9, 16, 23, 28, 31] + [32] * 20 + [33, 36]
    images = [make_view(0, (256, 96))[0, :, position : position + 128] for position in positions]
    assert read_indices(tmp_path, images) == (list(range(len(images))), 1)


def test_empty_scene_after_a_large_vehicle_is_kept(tmp_path):
    images = [make_image(0)] * 15 + make_images(100, 105) + [make_image(0)] * 20
    assert read_indices(tmp_path, images) == (list(range(len(images))), 1)


def test_frames_of_a_fixed_camera_that_stops_panning_are_kept(tmp_path):
    stage = Video(input=write_video(tmp_path / "pan.mp4", make_images(0, 6) + [make_image(5)] * 20))
    with closing(stage):
        stage.open(Run(camera=CameraFile(mount="fixed")))
        assert len(list(stage.read())) == 26


def test_impossible_frame_rate_is_refused_unless_fps_is_given(tmp_path):
    with av.open(path := tmp_path / "fast.mp4", "w") as container:
        stream = container.add_stream("libx264", 8000, {"preset": "ultrafast"}, width=128, height=96)
        for index, image in enumerate(make_images(0, 30)):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = index, Fraction(1, 8000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    with pytest.raises(InputError, match=r"8,000 frames a second.*--fps"):
        read_video(path)
    frames, warnings, _ = read_video(path, fps=25)
    assert (get_times_s(frames), warnings) == (pytest.approx(np.arange(30) / 25), [])
