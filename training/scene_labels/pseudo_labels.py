"""Labels the photographs: a classifier on DINOv2's patches, fitted to scribbles, and DETR's boxes for dashcams."""

from pathlib import Path

import cv2
import numpy as np
import torch
import yaml
from torch import nn
from transformers import Dinov2Model

from eventcone_stages.messages.scene import OTHER, OWN_VEHICLE, SCENE_LABELS
from training.scene_labels.sources import IMAGE_SIZE, SceneSample, to_group_boxes
from training.teacher import MEAN, STD, DetrTeacher

SCRIBBLES_PATH = Path(__file__).with_name("scribbles.yaml")
PATCH_GRID = np.array(IMAGE_SIZE) // 14
UNLABELLED = 255
MIN_BOX_PATCHES = 3
"""The centre of a box that spans this many patches each way is an example of `other`."""
MIN_DETR_SCORE, DETR_SIDE = 0.8, 352


@torch.inference_mode()
def compute_features(samples: list[SceneSample]) -> np.ndarray:
    """Return DINOv2's (samples, rows, columns, 384) float16 patch features."""
    model, features = Dinov2Model.from_pretrained("facebook/dinov2-small").eval(), []
    for sample in samples:
        pixels = torch.from_numpy((sample.bgr[..., ::-1] / np.float32(255) - MEAN) / STD)[None].permute(0, 3, 1, 2)
        features.append(model(pixel_values=pixels).last_hidden_state[0, 1:].half().numpy())
    return np.reshape(features, (len(samples), *PATCH_GRID[::-1], -1))


def detect_boxes(samples: list[SceneSample]) -> list[np.ndarray]:
    """Return DETR's `SceneSample.boxes` for each of `samples`."""
    teacher = DetrTeacher(DETR_SIDE)
    predictions = (teacher.detect_objects(sample.bgr) for sample in samples)
    return [
        to_group_boxes([(name, box) for name, score, box in rows if score >= MIN_DETR_SCORE], IMAGE_SIZE)
        for rows in predictions
    ]


def predict_labels(samples: list[SceneSample], features: np.ndarray) -> list[np.ndarray]:
    """Fit a classifier to the scribbled patches of `features`, and return `SceneSample.labels` for each of `samples`."""
    scribbles = yaml.safe_load(SCRIBBLES_PATH.read_text())
    if missing_names := scribbles.keys() - {sample.name for sample in samples}:
        raise ValueError(f"{SCRIBBLES_PATH.name} names images that were not selected: {sorted(missing_names)}")
    targets = np.array([_draw_targets(sample, scribbles.get(sample.name, {})) for sample in samples])
    inputs = torch.from_numpy(features[targets != UNLABELLED]).float()
    labels = torch.from_numpy(targets[targets != UNLABELLED]).long()
    torch.manual_seed(0)
    classifier = nn.Sequential(nn.Dropout(0.3), nn.Linear(inputs.shape[1], 128), nn.ReLU(), nn.Linear(128, OWN_VEHICLE))
    optimizer = torch.optim.AdamW(classifier.parameters(), 5e-4, weight_decay=0.3)
    for batch in torch.multinomial(labels.bincount()[labels] ** -0.25, 800 * 256, replacement=True).split(256):
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    classifier.eval().requires_grad_(False)
    return [classifier(torch.from_numpy(patches).float()).softmax(-1).numpy() for patches in features]


def _draw_targets(sample: SceneSample, scribbles: dict[str, list[list[int]]]) -> np.ndarray:
    targets = np.full(PATCH_GRID[::-1], UNLABELLED, np.uint8)
    for corners in sample.boxes[:, :4].reshape(-1, 2, 2) * PATCH_GRID:
        if np.ptp(corners, axis=0).min() >= MIN_BOX_PATCHES:
            targets[tuple(corners.mean(axis=0).astype(int)[::-1])] = OTHER
    for label, polylines in scribbles.items():
        points = [(np.reshape(polyline, (-1, 2)) * PATCH_GRID // 100).astype(np.int32) for polyline in polylines]
        cv2.polylines(targets, points, False, SCENE_LABELS.index(label))
    return targets
