from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.errors import InputError
from eventcone_stages.media.image import ArrayImage, ConverterCache, DecodedImage, Orientation
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.sources.video.reader import read_frames
from media.video_helpers import SIZE, compute_mean_difference, find_image_index, get_times_s, make_image, make_images


def make_decoded_image(bgr, **options):
    frame = av.VideoFrame.from_ndarray(bgr, "bgr24").reformat(format="yuv420p", **options)
    return DecodedImage(frame, bgr.shape[1::-1], Orientation(), ConverterCache())


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([make_decoded_image, ArrayImage]))
def test_each_size_is_cached_and_read_only(width, height, make):
    converted = make(make_image(0))
    bgr, grey = converted.bgr((width, height)), converted.grey((width, height))
    assert (bgr.shape, grey.shape) == ((height, width, 3), (height, width))
    assert converted.bgr((width, height)) is bgr and not bgr.flags.writeable and not grey.flags.writeable
    if min(width, height) > 60:
        assert compute_mean_difference(bgr, cv2.resize(make_image(0), (width, height))) < 10


@pytest.mark.parametrize("matrix", ["itu601", "itu709"])
@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
def test_colours_follow_the_videos_matrix_and_range(matrix, levels):
    flat = np.full((96, 128, 3), (40, 200, 90), np.uint8)
    converted = make_decoded_image(flat, dst_colorspace=matrix, dst_color_range=levels)
    for size in (None, (40, 30)):
        assert converted.bgr(size)[10, 10].tolist() == pytest.approx([40, 200, 90], abs=3)


def test_fine_detail_does_not_alias_when_shrunk():
    noise = np.random.default_rng(0).integers(0, 256, (960, 1280), np.uint8)
    assert ArrayImage(noise).grey((128, 96)).std() < noise.std() / 6


def test_threads_share_one_conversion():
    converted = make_decoded_image(make_image(0))
    with ThreadPoolExecutor(4) as pool:
        assert len({id(bgr) for bgr in pool.map(lambda _: converted.bgr((50, 40)), range(16))}) == 1


@pytest.mark.parametrize("make", [make_decoded_image, ArrayImage])
def test_buffered_copy_matches_at_lower_resolution(make):
    assert compute_mean_difference(make(make_image(0)).make_compact_copy(10**6).bgr(), make(make_image(0)).bgr()) == 0
    assert 0 < compute_mean_difference(make(make_image(0)).make_compact_copy(64 * 48).bgr(), make_image(0)) < 15


def test_the_caller_may_reuse_its_array():
    array = make_image(0)
    converted = ArrayImage(array)
    array[:] = 0
    assert (converted.bgr() == make_image(0)).all()
    assert (ArrayImage(cv2.cvtColor(make_image(0), cv2.COLOR_BGR2BGRA)).bgr() == make_image(0)).all()


@pytest.mark.parametrize("array", [np.zeros((4, 4)), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 4), np.uint8), None])
def test_invalid_array_raises_input_error(array):
    with pytest.raises(InputError, match="image"):
        ArrayImage(array)


def test_written_video_has_its_index_first_and_keeps_time_and_colour(tmp_path):
    with VideoWriter(tmp_path / "cam:1.mp4", SIZE, 10, crf=15) as writer:
        for image, time_s in zip(make_images(0, 6), [50, 50.1, 50.2, 50.7, 3650, 3650.1], strict=True):
            writer.write(image, time_s)
    data, warnings = (tmp_path / "cam:1.mp4").read_bytes(), []
    frames = list(read_frames(tmp_path / "cam:1.mp4", damage=warnings))
    assert data.index(b"moov") < data.index(b"mdat") and not warnings
    assert [find_image_index(frame) for frame in frames] == list(range(6))
    assert get_times_s(frames) == pytest.approx([0, 0.1, 0.2, 0.7, 2.7, 2.8])
    assert compute_mean_difference(frames[0].picture.bgr(), make_image(0)) < 8


def test_an_odd_size_is_written_even(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", (127, 95), 29.97) as writer:
        writer.write(make_image(0)[:95, :127])
    assert next(read_frames(tmp_path / "a.mp4")).size == (126, 94)
