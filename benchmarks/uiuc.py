"""Recall at equal error of the classic model on the UIUC cars, with what each of its parts adds.

    python benchmarks/uiuc.py DATA/uiuc-cars WORK [--cars 200] [--set descriptor=patch]

The training cars come without masks, so the built-in model draws them (model-labelled). Cars and backgrounds are tiled
into scenes, since a lone 100x40 image has no room for a wrong hypothesis.
"""

import argparse
import re
import time
from pathlib import Path

import cv2
import numpy as np
import yaml

from eventcone_stages.detection.ism.classic.training import train_classic
from eventcone_stages.detection.ism.classic.voter import OBJECT_PX, ClassicModel, Settings
from eventcone_stages.detection.ism.labels.sample import Annotation, TrainingSample
from eventcone_stages.detection.ism.model_file import load_model
from eventcone_stages.detection.ism.scanning import scan_image
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.media.image import ArrayImage

WINDOW = np.array([100, 40])
MARGIN = 6
ROWS, COLUMNS, CARS_IN_A_SCENE = 5, 3, 5
ZOOM = OBJECT_PX / np.sqrt(WINDOW.prod())
TESTS = {
    "single": ("TestImages", "trueLocations.txt", 0.8, 1.25),
    "multi": ("TestImages_Scale", "trueLocations_Scale.txt", 0.75, 2.4),
}


def predict_car_mask(model, tile):
    """The built-in model's mask of the car that fills a training window."""
    padded = cv2.copyMakeBorder(tile, 28, 28, 14, 14, cv2.BORDER_REPLICATE)
    actual = scan_image(model, ArrayImage(padded), (128, 96), 2.0).hypotheses
    ious = compute_iou_matrix(actual.boxes, np.array([[14.0, 28, 114, 68]]))[:, 0] * actual.selected
    if ious.max(initial=0) < 0.5:
        return None
    x1, y1, x2, y2 = actual.boxes[ious.argmax()] - (14, 28, 14, 28)
    mask = actual.masks[ious.argmax()]
    placing = np.array([[(x2 - x1) / len(mask), 0, x1 + 1.5], [0, (y2 - y1) / len(mask), y1]])
    return (cv2.warpAffine(mask, placing, WINDOW.tolist()) > 0.5).astype(np.uint8)


def compose_training_scenes(data, workspace, cars):
    rng, model = np.random.default_rng(0), load_model()
    positives, negatives = (sorted((data / "TrainImages").glob(f"{kind}-*")) for kind in ("pos", "neg"))
    positives, negatives = iter(rng.permutation(positives)), iter(np.resize(rng.permutation(negatives), 10 * cars))
    pitch = WINDOW + MARGIN
    blend_weight = np.outer(
        *(np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)).clip(max=2 * MARGIN) for n in pitch[::-1] + 2 * MARGIN)
    )
    for number in range(cars // CARS_IN_A_SCENE):
        total = np.zeros((ROWS * pitch[1] + 2 * MARGIN, COLUMNS * pitch[0] + 2 * MARGIN, 2))
        annotations = []
        for position, order in enumerate(rng.permutation(ROWS * COLUMNS)):
            tile = cv2.imread(str(next(positives if order < CARS_IN_A_SCENE else negatives)))
            x, y = pitch * (position % COLUMNS, position // COLUMNS)
            wide = np.pad(tile[..., 0], 3 * MARGIN // 2, "edge")
            total[y : y + len(wide), x : x + wide.shape[1]] += np.dstack([wide * blend_weight**2.0, blend_weight**2])
            x, y = x + 3 * MARGIN // 2, y + 3 * MARGIN // 2
            if order < CARS_IN_A_SCENE:
                annotations.append(Annotation("car", (x, y, x + WINDOW[0], y + WINDOW[1]), predict_car_mask(model, tile)))
        cv2.imwrite(str(workspace / f"{number}.png"), (total[..., 0] / total[..., 1]).round().astype(np.uint8))
        yield TrainingSample(workspace / f"{number}.png", tuple(annotations))


def detect_test_images(metadata, arrays, data, test):
    """For each test image: its hypotheses, and its cars as centre x, centre y and width."""
    directory, index_text, smallest, largest = TESTS[test]
    settings = metadata.settings | {"smallest": smallest, "largest": largest}
    model = ClassicModel(metadata.model_copy(update={"settings": settings}), arrays)
    for line in (data / index_text).read_text().split("\n"):
        if line.strip():
            bgr = cv2.imread(str(data / directory / f"test-{line.partition(':')[0]}.png"))
            rows = [[*map(int, position.split(",")), WINDOW[0]][:3] for position in re.findall(r"\((.*?)\)", line)]
            cars = np.array([(left + width / 2, top + 0.2 * width, width) for top, left, width in rows])
            yield scan_image(model, ArrayImage(bgr), bgr.shape[1::-1], ZOOM).hypotheses, cars


def suppress_overlaps(actual):
    """The densest of the maxima that overlap by more than 0.3."""
    shared, selected = compute_iou_matrix(actual.boxes, actual.boxes), []
    for index in np.argsort(-actual.cues["density"]):
        if not (shared[index, selected] > 0.3).any():
            selected.append(index)
    return actual.take(np.array(selected, int))


def compute_equal_error_recall(images, test, weights, mdl=True):
    """The database's own criterion: within an ellipsoid of a quarter of the car's size, once for each car."""
    outcomes = []
    for actual, cars in images:
        actual = actual.take(actual.selected) if mdl else suppress_overlaps(actual)
        unmatched = np.ones(len(cars), bool)
        for score, (x1, y1, x2, y2) in sorted(zip(actual.log_odds(weights), actual.boxes.tolist(), strict=True))[::-1]:
            errors = (cars - ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1)) / (cars[:, 2:] * (0.25, 0.1, 0.25))
            near = np.flatnonzero(unmatched & ((errors[:, : 2 if test == "single" else 3] ** 2).sum(axis=1) <= 1))
            unmatched[near[:1]] = False
            outcomes.append((score, len(near) > 0))
    total = sum(len(cars) for _, cars in images)
    return 100 * sum(hit for _, hit in sorted(outcomes)[::-1][:total]) / total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--cars", type=int, default=200)
    parser.add_argument("--set", action="append", default=[], metavar="SETTING=VALUE")
    provided = parser.parse_args()
    provided.work.mkdir(parents=True)
    settings = Settings(**{key: yaml.safe_load(value) for key, value in (pair.split("=") for pair in provided.set)})
    examples, start = list(compose_training_scenes(provided.data, provided.work, provided.cars)), time.process_time()
    metadata, arrays = train_classic(examples, ("car",), settings, provided.work / "codebook", lambda items, _: items)
    print(f"{len(arrays['centres'])} entries, trained in {time.process_time() - start:.0f} s of CPU; {metadata.search.score}")
    score = metadata.search.score
    base = {name: score[name] for name in ("density", "saving")}
    rows = {"votes alone": {"density": 1.0}, "+ MDL": base}
    rows |= {f"+ MDL + {name}": base | {name: score[name]} for name in ("chamfer", "bag_of_words") if name in score}
    for test in TESTS:
        images = list(detect_test_images(metadata, arrays, provided.data, test))
        for name, weights in (rows | {"all": score}).items():
            print(f"{test:7}{name:24}{compute_equal_error_recall(images, test, weights, name != 'votes alone'):5.1f}")


if __name__ == "__main__":
    main()
