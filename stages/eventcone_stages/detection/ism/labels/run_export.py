"""Writes the frames that a finished run's tracks label as a COCO set."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2
import orjson

from eventcone_stages.core.files import write_atomically
from eventcone_stages.detection.ism.labels.tracked import FrameLabels
from eventcone_stages.errors import InputError
from eventcone_stages.media.image import scale_to_pixel_count
from eventcone_stages.messages import Frame
from eventcone_stages.sources.video.reader import read_frames

MAX_IMAGE_PIXELS, JPEG_QUALITY = 1920 * 1080, 95
TIME_TOLERANCE_S = 1e-3


def write_coco_set(labels: dict[int, FrameLabels], video: dict[str, Any], path: Path) -> None:
    """Write `labels` to the annotation file `path`, and their frames to `images/` beside it.

    `video` is that entry of the run's summary. The file is written last, so it exists only if the set is complete.
    """
    names = sorted({name for frame_labels in labels.values() for name in frame_labels.labels.tolist()})
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    (directory := path.with_name("images")).mkdir(parents=True, exist_ok=True)
    for frame in _read_labelled_frames(labels, video):
        assert frame.picture is not None
        index, size = frame.stamp.index, scale_to_pixel_count(frame.size, MAX_IMAGE_PIXELS)
        images.append({"id": index, "file_name": f"{index:07}.jpg", "width": size[0], "height": size[1]})
        jpeg = cv2.imencode(".jpg", frame.picture.bgr(size), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        (directory / images[-1]["file_name"]).write_bytes(jpeg.tobytes())
        boxes = (labels[index].boxes * size[0] / frame.size[0]).clip(0, size * 2).round(1)
        for (x1, y1, x2, y2), name in zip(boxes.tolist(), labels[index].labels.tolist(), strict=True):
            if x2 > x1 and y2 > y1:
                fields = {"id": len(annotations) + 1, "image_id": index, "category_id": names.index(name) + 1}
                annotations.append(fields | {"bbox": [x1, y1, round(x2 - x1, 1), round(y2 - y1, 1)]})
    categories = [{"id": index, "name": name} for index, name in enumerate(names, 1)]
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(orjson.dumps({"images": images, "annotations": annotations, "categories": categories}))


def _read_labelled_frames(labels: dict[int, FrameLabels], video: dict[str, Any]) -> Iterator[Frame]:
    """Yield the frames of `labels`; raise InputError, at the latest after the last one, if the run had other frames."""
    is_same, duration_s = "views" not in video, 0.0
    with closing(read_frames(video["clips"], video["fps"] if video["fps_origin"] == "given" else None)) as frames:
        for frame in frames:
            expected, duration_s = labels.get(frame.stamp.index), frame.stamp.time_s + 1 / video["fps"]
            is_same &= list(frame.size) == video["size"]
            is_same &= expected is None or abs(expected.time_s - frame.stamp.time_s) < TIME_TOLERANCE_S
            if not is_same:
                break
            if expected:
                yield frame
    if not is_same or abs(duration_s - video["seconds"]) > 0.5 / video["fps"]:
        raise InputError(
            f"{video['clips'][0]}: its frames differ from those of the run. Labels need the unchanged video, with a single "
            "view, and a complete run without frame.start_s, frame.duration_s or frame.max_fps"
        )
