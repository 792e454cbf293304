"""Small real video files of a pattern that slides by a known amount on each frame."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from eventcone_stages.contract import Run
from eventcone_stages.sources.video.stage import Video

SIZE = (128, 96)
FPS = 10
SHIFT_PX = 4


@cache
def _make_texture():
    noise = np.random.default_rng(0).uniform(20, 235, (SIZE[1] // 12, 200, 3)).astype(np.uint8)
    return cv2.resize(noise, (2400, SIZE[1]), interpolation=cv2.INTER_CUBIC)


def make_image(number):
    return _make_texture()[:, SHIFT_PX * number : SHIFT_PX * number + SIZE[0]].copy()


def make_images(first, stop):
    return [make_image(number) for number in range(first, stop)]


def find_image_index(frame):
    """Which image a decoded frame shows."""
    residual = cv2.matchTemplate(_make_texture(), frame.picture.bgr(SIZE), cv2.TM_SQDIFF)[0]
    return round(int(residual.argmin()) / SHIFT_PX)


def compute_mean_difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def write_video(path, images, times=None, codec="libx264", layout="yuv420p", setup=None, muxer=None, metadata=None, **options):
    with av.open(path.absolute(), "w", options=muxer) as container:
        container.metadata.update(metadata or {})
        stream = add_stream(container, images[0], codec, layout, **options)
        if setup:
            setup(stream)
        encode_images(container, stream, images, times)
    return path


def add_stream(container, image, codec="libx264", layout="yuv420p", **options):
    x26x = {"preset": "ultrafast", "crf": "18", "g": "10", "bf": "2"} if codec.startswith("libx26") else {}
    stream = container.add_stream(codec, FPS, x26x | options)
    encoder = stream.codec_context
    encoder.height, encoder.width = image.shape[:2]
    encoder.pix_fmt, encoder.thread_count = layout, 1
    return stream


def encode_images(container, stream, images, times=None):
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
        frame.pts, frame.time_base = round(times[index] * FPS) if times else index, Fraction(1, FPS)
        container.mux(stream.encode(frame))
    container.mux(stream.encode())


def truncate_file(path, fraction=0.6):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])
    return path


def read_video(source, **options):
    """The stage's frames, its input warnings and its summary."""
    stage, run = Video(input=source, **options), Run()
    try:
        stage.open(run)
        frames = list(stage.read())
        return frames, run.damage, stage.summary()["video"]
    finally:
        stage.close()


def get_times_s(frames):
    return [frame.stamp.time_s for frame in frames]
