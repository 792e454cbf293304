import gc
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.stream import Disposition

from eventcone_stages.contract import Run
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.media.names import find_numbered_images, is_ignored_file
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.sources.video.reader import read_frames
from eventcone_stages.sources.video.sampling import sample_bursts
from eventcone_stages.sources.video.stage import Video
from media.video_helpers import (
    SIZE,
    add_stream,
    compute_mean_difference,
    encode_images,
    find_image_index,
    get_times_s,
    make_image,
    make_images,
    read_video,
    truncate_file,
    write_video,
)

REFERENCE_IMAGES = make_images(0, 20)
STEADY = pytest.approx(np.arange(20) / 10)


def assert_reference_frames(path, tolerance=6):
    frames, warnings, _ = read_video(path)
    assert get_times_s(frames) == STEADY
    assert {frame.size for frame in frames} == {SIZE}
    assert (
        max(
            compute_mean_difference(frame.picture.bgr(), ground_truth)
            for frame, ground_truth in zip(frames, REFERENCE_IMAGES, strict=True)
        )
        < tolerance
    )
    assert compute_mean_difference(frames[3].picture.bgr((63, 47)), cv2.resize(REFERENCE_IMAGES[3], (63, 47))) < tolerance + 3
    assert not warnings


@pytest.mark.parametrize(
    "name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.mov", "raw.h264", "cam:1.mp4", "Straße 1 é.MP4", "50%d.mp4"]
)
def test_containers_and_names_give_the_same_frames(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert_reference_frames(write_video(tmp_path / name, REFERENCE_IMAGES).relative_to(tmp_path))


@pytest.mark.parametrize(
    ("codec", "layout", "options"),
    [
        ("libx265", "yuv420p10le", {"x265-params": "log-level=none:pools=none"}),
        ("libx264", "yuv444p", {}),
        ("libx264rgb", "bgr24", {}),
        ("mjpeg", "yuvj422p", {"qmax": "2"}),
    ],
)
def test_pixel_layouts_give_the_same_frames(tmp_path, codec, layout, options):
    assert_reference_frames(write_video(tmp_path / "a.mkv", REFERENCE_IMAGES, codec=codec, layout=layout, **options))


def test_non_utf8_tags_are_accepted(tmp_path):
    path = write_video(tmp_path / "a.mp4", REFERENCE_IMAGES, metadata={"title": "CAMERA"})
    path.write_bytes(path.read_bytes().replace(b"CAMERA", b"CAM\xc9\xffA"))
    assert_reference_frames(path)


def test_grey_video_of_odd_size(tmp_path):
    greys = [cv2.cvtColor(cv2.cvtColor(p[:95, :127], cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR) for p in REFERENCE_IMAGES]
    frames, _, _ = read_video(write_video(tmp_path / "a.mkv", greys, codec="ffv1", layout="gray"))
    assert frames[0].size == (127, 95)
    assert compute_mean_difference(frames[5].picture.bgr(), greys[5]) < 2
    assert compute_mean_difference(frames[5].picture.grey(), greys[5][..., 0]) < 2


@pytest.mark.parametrize(("turns", "mirrored"), [(1, False), (2, False), (3, False), (0, True), (1, True)])
def test_rotation_and_mirror_tags_are_applied(tmp_path, turns, mirrored):
    stored = [np.rot90(p[:, ::-1] if mirrored else p, -turns) for p in REFERENCE_IMAGES]
    tag = lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored)  # noqa: E731
    assert_reference_frames(write_video(tmp_path / "a.mp4", stored, setup=tag))


def test_pixels_that_are_not_square_are_stretched(tmp_path):
    squeezed = [cv2.resize(p, (64, 96), interpolation=cv2.INTER_AREA) for p in REFERENCE_IMAGES]
    tag = lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(2))  # noqa: E731
    assert_reference_frames(write_video(tmp_path / "a.mp4", squeezed, setup=tag), tolerance=9)


def test_interlaced_video_is_not_combed(tmp_path):
    woven = [p.copy() for p in REFERENCE_IMAGES]
    for image, later in zip(woven, make_images(2, 22), strict=True):
        image[1::2] = later[1::2]
    frames, _, _ = read_video(write_video(tmp_path / "a.ts", woven, layout="yuv422p", **{"x264-params": "tff=1"}))
    assert compute_mean_difference(woven[4], REFERENCE_IMAGES[4]) > 20
    assert compute_mean_difference(frames[4].picture.bgr(), REFERENCE_IMAGES[4]) < 10


def test_variable_frame_rate_keeps_each_frames_time(tmp_path):
    selected = [*range(10), *range(10, 40, 5)]
    frames, warnings, _ = read_video(
        write_video(tmp_path / "a.mp4", [make_image(n) for n in selected], [n / 10 for n in selected], bf="0")
    )
    assert get_times_s(frames) == pytest.approx([find_image_index(frame) / 10 for frame in frames])
    assert len(frames) == len(selected) and not warnings


def test_fps_replaces_the_timestamps_but_not_the_players_time(tmp_path):
    frames, _, summary = read_video(write_video(tmp_path / "a.mp4", REFERENCE_IMAGES), fps=2, start_s=5)
    assert [find_image_index(frame) for frame in frames] == list(range(10, 20))
    assert (frames[-1].stamp.time_s, frames[-1].stamp.offset_s) == pytest.approx((4.5, 1.9))
    assert summary["fps_origin"] == "given"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("name", "flags"), [("a.mp4", "+faststart"), ("a.mp4", "frag_keyframe+empty_moov"), ("a.mkv", None)])
def test_truncated_file_yields_decodable_frames_and_a_warning(tmp_path, name, flags, threads):
    path = truncate_file(write_video(tmp_path / name, make_images(0, 50), muxer=flags and {"movflags": flags}), 0.7)
    with av.open(path) as container:
        packets = sum(packet.size > 0 and not packet.is_corrupt for packet in container.demux())
    frames, warnings, _ = read_video(path, threads=threads)
    assert len(frames) == packets > 25
    assert len(warnings) == 1 and name in warnings[0] and "cut short" in warnings[0]


def test_corrupt_frames_are_reported_and_skipped(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_images(0, 50))
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 1500] = bytes(1500)
    path.write_bytes(data)
    frames, warnings, _ = read_video(path)
    assert (find_image_index(frames[-1]), frames[-1].stamp.time_s) == (49, pytest.approx(4.9))
    assert "damaged" in warnings[0]


def write_audio_with_cover(path):
    with av.open(path, "w") as container:
        sound, cover = container.add_stream("aac", 8000), add_stream(container, REFERENCE_IMAGES[0], "png", "rgb24")
        cover.disposition = Disposition.attached_pic
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        encode_images(container, cover, REFERENCE_IMAGES[:1])
        container.mux([*sound.encode(silence), *sound.encode()])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("gone.mp4", lambda path: None, "no such file"),
        ("empty.mp4", lambda path: path.touch(), "is empty"),
        ("nomoov.mp4", lambda path: truncate_file(write_video(path, REFERENCE_IMAGES)), "no usable index"),
        ("zeros.mp4", lambda path: path.write_bytes(bytes(9000)), "zeros"),
        ("words.mp4", lambda path: path.write_text("words\n" * 500), "not a video"),
        ("notes.txt", lambda path: path.write_text("words\n" * 500), "not a video"),
        ("song.mp4", write_audio_with_cover, "no video"),
        ("still.png", lambda path: cv2.imwrite(path, REFERENCE_IMAGES[0]), "one image"),
        ("folder", lambda path: path.mkdir(), "not a sequence"),
        ("wide.mp4", lambda path: write_video(path, [np.zeros((16, 8200, 3), np.uint8)]), "limit is 8192"),
    ],
)
def test_unusable_input_raises_with_its_cause(tmp_path, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        Video(input=tmp_path / name).open(Run())


def test_missing_input_raises_usage_error():
    with pytest.raises(UsageError, match="no input"):
        Video().open(Run())


@pytest.mark.parametrize(
    ("first_s", "second_s", "resumes_s", "segments"),
    [(1, 1, 2, 2), (1, 3601, 3600, 2), (2**33 / 90_000 - 1.5, 2**33 / 90_000 + 0.5, 2, 1)],
    ids=["steps back", "leaps", "wraps"],
)
def test_time_increases_across_timestamp_discontinuities(tmp_path, first_s, second_s, resumes_s, segments):
    parts = [
        write_video(tmp_path / "part.ts", make_images(first, first + 20), [start + n / 10 for n in range(20)]).read_bytes()
        for first, start in ((0, first_s), (20, second_s))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    frames, warnings, summary = read_video(tmp_path / "a.ts")
    assert get_times_s(frames) == pytest.approx(np.r_[np.arange(20) / 10, resumes_s + np.arange(20) / 10])
    assert [frame.stamp.segment for frame in frames] == [0] * 20 + [segments - 1] * 20
    assert summary["segments"] == segments and not warnings


def test_a_change_of_size_is_scaled_to_the_first(tmp_path):
    larger = [cv2.resize(p, (256, 144)) for p in REFERENCE_IMAGES[10:]]
    first = write_video(tmp_path / "part.ts", REFERENCE_IMAGES[:10], [1 + n / 10 for n in range(10)]).read_bytes()
    second = write_video(tmp_path / "part.ts", larger, [2 + n / 10 for n in range(10)]).read_bytes()
    (tmp_path / "a.ts").write_bytes(first + second)
    assert_reference_frames(tmp_path / "a.ts", tolerance=8)


def test_the_main_stream_by_default_and_the_other_on_request(tmp_path):
    with av.open(tmp_path / "two.mp4", "w") as container:
        front, rear = add_stream(container, REFERENCE_IMAGES[0]), add_stream(container, REFERENCE_IMAGES[0])
        encode_images(container, front, REFERENCE_IMAGES)
        encode_images(container, rear, make_images(50, 70))
    assert find_image_index(read_video(tmp_path / "two.mp4")[0][0]) == 0
    assert find_image_index(read_video(tmp_path / "two.mp4", stream=1)[0][0]) == 50
    assert probe_clip(tmp_path / "two.mp4").stream_count == 2
    with pytest.raises(InputError, match="no video stream 2; it has 2"):
        read_video(tmp_path / "two.mp4", stream=2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
def test_start_and_duration_cut_exactly(tmp_path, name):
    path = write_video(tmp_path / name, make_images(0, 60))
    frames = list(read_frames(path, start_s=3.3, duration_s=1))
    assert [find_image_index(frame) for frame in frames] == list(range(33, 43))
    assert (frames[0].stamp.index, frames[0].stamp.time_s, frames[0].stamp.offset_s) == pytest.approx((0, 0, 3.3))
    assert len(list(read_frames(path, start_s=-1, duration_s=1.5))) == 5
    with pytest.raises(InputError, match="ends before start_s"):
        read_video(path, start_s=7)


def test_max_fps_skips_frames_and_keeps_their_times(tmp_path):
    frames, _, _ = read_video(write_video(tmp_path / "a.mp4", REFERENCE_IMAGES), max_fps=2.5)
    assert [(frame.stamp.index, find_image_index(frame)) for frame in frames] == list(enumerate(range(0, 20, 4)))
    assert get_times_s(frames) == pytest.approx([0, 0.4, 0.8, 1.2, 1.6])


def save_images(directory, numbers):
    for number in numbers:
        cv2.imwrite(directory / f"frame{number}.png", make_image(number))


def test_image_sequence_is_sorted_numerically_without_ignored_files(tmp_path):
    save_images(tmp_path, range(20))
    for ignored_path in ("._frame3.png", "Thumbs.db", "calibration1.png", "frame3_thumb.png"):
        (tmp_path / ignored_path).write_bytes(b"x")
    assert_reference_frames(tmp_path, tolerance=0.01)
    assert read_video(tmp_path)[2]["fps_origin"] == "assumed"
    assert get_times_s(read_video(tmp_path, fps=5, start_s=1)[0])[-1] == pytest.approx(2.8)


def test_missing_and_corrupt_images_leave_time_gaps(tmp_path):
    save_images(tmp_path, [0, 1, 2, 4, 5, 6, 7])
    (tmp_path / "frame5.png").write_bytes(b"")
    frames, warnings, _ = read_video(tmp_path)
    assert get_times_s(frames) == pytest.approx([0, 0.1, 0.2, 0.4, 0.6, 0.7])
    assert "frame5.png" in warnings[0]


def test_a_card_is_not_an_image_sequence(tmp_path):
    save_images(tmp_path, range(3))
    (tmp_path / "GX010001.MP4").touch()
    assert find_numbered_images(tmp_path) == []
    names = ["._a.mp4", "GL010001.LRV", "a_thumb.mp4", "Northumberland.mp4", "GX010001.MP4"]
    assert [is_ignored_file(tmp_path / name) for name in names] == [True, True, True, False, False]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_bursts_spread_over_a_file(tmp_path, name):
    runs = list(sample_bursts(write_video(tmp_path / name, make_images(0, 300)), 4, length=3, step=2))
    numbers = np.array([[find_image_index(frame) for frame in run] for run in runs])
    assert (np.diff(numbers) == 2).all()
    assert numbers[:, 0] == pytest.approx([0, 98, 196, 294], abs=25)
    assert [frame.stamp.index for run in runs for frame in run] == numbers.ravel().tolist()


def test_bursts_of_a_short_file_never_repeat_a_frame(tmp_path):
    numbers = [
        find_image_index(frame)
        for run in sample_bursts(write_video(tmp_path / "a.mp4", REFERENCE_IMAGES), 9, length=4)
        for frame in run
    ]
    assert numbers == list(range(20))


def test_a_closed_clip_frees_its_decoder_without_waiting_for_a_collection(tmp_path):
    def count_decoders():
        return sum(type(candidate) is av.VideoStream for candidate in gc.get_objects())

    frames = read_frames(write_video(tmp_path / "clip.mp4", REFERENCE_IMAGES))
    gc.collect()
    gc.disable()
    try:
        before = count_decoders()
        next(frames)
        assert count_decoders() > before
        frames.close()
        assert count_decoders() == before
    finally:
        gc.enable()
