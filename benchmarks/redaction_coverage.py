"""What `--blur-people` covers, and how much of the image it blurs. docs/redaction.md describes the data.

python benchmarks/redaction_coverage.py plates OPENALPR/endtoend [--width 40]
python benchmarks/redaction_coverage.py faces DRONEFACE
python benchmarks/redaction_coverage.py video VIDEO... [--preset surveillance]
"""

import argparse
import tempfile
import time
from collections import deque
from pathlib import Path

import cv2
import numpy as np
import yaml
from scoring.annotations import group_by_frame, read_ground_truth
from scoring.sequences import Sequence

import eventcone
from eventcone_stages.contract import Run, Stage
from eventcone_stages.detection.ism.labels import read_labels
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Detections, Frame, Stamp, Tracks
from eventcone_stages.redaction.history import BLUR_WINDOW_S
from eventcone_stages.redaction.redactor import Redactor
from eventcone_stages.redaction.window_detector import FACE, PLATE, WindowDetector

MIN_COVERAGE = 0.95
MIN_WIDTHS_PX = {PLATE: 40, FACE: 16}
MAX_CELL_COUNT = 8
"""A box counts as blurred only where at most this many cells span its width."""
SMALL_PEOPLE = {("junction", 120): [
    (26, 110), (35, 109), (80, 112), (150, 104), (317, 66), (511, 87), (541, 90), (541, 104), (597, 44), (629, 62),
    (669, 81), (684, 82), (700, 79), (714, 81), (740, 83), (684, 106), (801, 85), (835, 87), (890, 87), (901, 88),
    (911, 88), (933, 86), (947, 87), (674, 58), (695, 59), (716, 61), (671, 71), (803, 74),
]}  # fmt: skip
"""By video and frame index: the model-labelled centres of the people under about 25 pixels tall."""


def is_covered(mask, box):
    """Return whether the `BlurMask` hides `box`. No mask means that the whole image is blurred."""
    if mask is None:
        return True
    x1, y1, x2, y2 = np.rint(box).clip(0).astype(int)
    octaves = mask.octaves[y1 : y2 + 1, x1 : x2 + 1]
    return not octaves.size or np.mean((octaves > 0) & (2.0**octaves * MAX_CELL_COUNT >= x2 - x1)) >= MIN_COVERAGE


def read_plates(directory):
    for path in sorted(directory.glob("*/*.txt")):
        x, y, width, height = map(float, path.read_text().split()[1:5])
        yield path.parent.name, cv2.imread(path.with_suffix(".jpg")), np.array([[x, y, x + width, y + height]])


def read_faces(directory):
    """Yield the central 1280 pixels about the faces of each full frame. Crops and portraits are left out."""
    for sample in read_labels(directory):
        if sample.annotations and (bgr := sample.load_image()).shape[1] > 3000:
            boxes = np.array([annotation.box for annotation in sample.annotations])
            left, top = (boxes.reshape(-1, 2).mean(axis=0) - (640, 360)).clip(0).astype(int)
            boxes -= (left, top) * 2
            yield (
                "all",
                bgr[top : top + 720, left : left + 1280],
                boxes[((boxes >= 0) & (boxes <= (1280, 720) * 2)).all(axis=1)],
            )


def measure_images(images, class_index, width_px):
    """Redact each still image as a one-frame video, scaled so that its first box is `width_px` wide if that is given."""
    detector, window_detector, rows = IsmDetector(), WindowDetector(), []
    detector.open(Run(blur_people=True))
    for index, (group, bgr, boxes) in enumerate(images):
        if width_px:
            if (scale := width_px / (boxes[0, 2] - boxes[0, 0])) > 1:
                continue
            bgr, boxes = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), boxes * scale
        frame, redactor = Frame(Stamp(index, 10.0 * index), bgr.shape[1::-1], ArrayImage(bgr)), Redactor()
        redactor.update(frame, detector.process(frame), None)
        mask = redactor.compute_mask(bgr, frame.stamp.time_s)
        for box in boxes[boxes[:, 2] - boxes[:, 0] >= (width_px or MIN_WIDTHS_PX[class_index]) - 1e-6]:
            windows = window_detector.detect_windows(bgr, box + 2 * (box[2] - box[0]) * np.array([-1, -1, 1, 1]))
            is_found = (compute_iou_matrix(box[None], windows.boxes[windows.classes == class_index]) > 0.3).any()
            rows.append((group, is_covered(mask, box), is_found, np.mean(mask.octaves > 0)))
    for name in sorted({"all", *(row[0] for row in rows)}):
        covered, found, area = np.array([row[1:] for row in rows if name in ("all", row[0])], float).T
        print(
            f"{name}: {covered.sum():.0f} of {len(covered)} covered ({covered.mean():.1%}); {area.mean():.1%} of the image "
            f"blurred; the network alone finds {found.mean():.1%} in a window five times as wide"
        )


class RedactionMeter(Stage):
    """Redacts each frame as late as the preview does, and scores it against any labels beside the video."""

    video: Path

    def open(self, run: Run) -> None:
        self._redactor, self._frames, self._areas, self._covered, self._cpu_s = Redactor(), deque(), [], [], 0.0
        path, self._labels = self.video.with_name("sequence.yaml"), {}
        if path.exists() and (label_format := yaml.safe_load(path.read_text()).get("labels")):
            self._labels = group_by_frame(read_ground_truth(Sequence(path.parent, path.parent, 0, label_format)))

    def process(self, frame: Frame | None, detections: Detections | None, tracks: Tracks | None) -> None:
        self._redactor.update(frame, detections, tracks)
        if frame:
            self._frames.append(frame)
            while self._frames[0].stamp.time_s <= frame.stamp.time_s - BLUR_WINDOW_S:
                self._score_frame(self._frames.popleft())

    def finish(self) -> None:
        for frame in self._frames:
            self._score_frame(frame)
        print(
            f"{self.video}: {np.mean(self._areas):.1%} blurred, at most {max(self._areas):.1%}; {sum(self._covered)} of "
            f"{len(self._covered)} heads covered; {1000 * self._cpu_s / len(self._areas):.0f} ms an image"
        )

    def _score_frame(self, frame):
        bgr, start_s = frame.picture.bgr(), time.thread_time()
        if mask := self._redactor.compute_mask(bgr, frame.stamp.time_s):
            mask.apply_blur(bgr)
        self._cpu_s += time.thread_time() - start_s
        self._areas.append(np.mean(mask.octaves > 0) if mask else 1.0)
        if centres := SMALL_PEOPLE.get((self.video.stem, frame.stamp.index)):
            covered_count = sum(is_covered(mask, [x - 1, y - 4, x + 1, y + 1]) for x, y in centres)
            print(f"frame {frame.stamp.index}: {covered_count} of {len(centres)} small people covered")
        for label in self._labels.get(frame.stamp.index, []):
            if label.class_name in ("pedestrian", "cyclist") and not label.is_difficult:
                x1, y1, x2, y2 = label.box
                self._covered.append(is_covered(mask, [x1 + (x2 - x1) / 4, y1, x2 - (x2 - x1) / 4, y1 + (y2 - y1) / 6]))


def measure_video(video, preset):
    config = yaml.safe_load((Path(__file__).parents[1] / "configs" / f"{preset}.yaml").read_text())
    config["stages"] = {name: stage for name, stage in config["stages"].items() if name not in ("preview", "log")}
    config["stages"]["meter"] = {
        "use": "redaction_coverage:RedactionMeter",
        "video": str(video),
        "in": ["frame", "detections", "tracks"],
    }
    with tempfile.TemporaryDirectory() as directory:
        (config_path := Path(directory, "config.yaml")).write_text(yaml.safe_dump(config, sort_keys=False))
        eventcone.run(video, out=Path(directory, "out"), config=config_path, blur_people=True, serial=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measurement", choices=["plates", "faces", "video"])
    parser.add_argument("paths", type=lambda text: Path(text).resolve(), nargs="+")
    parser.add_argument("--width", type=float, help="scale each image down until its plate is this many pixels wide")
    parser.add_argument("--preset", default="surveillance")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for path in arguments.paths:
        if arguments.measurement == "video":
            measure_video(path, arguments.preset)
        elif arguments.measurement == "plates":
            measure_images(read_plates(path), PLATE, arguments.width)
        else:
            measure_images(read_faces(path), FACE, None)


if __name__ == "__main__":
    main()
