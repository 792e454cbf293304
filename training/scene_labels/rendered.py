"""Rendered streets with exact labels."""

from dataclasses import replace

import cv2
import numpy as np

from eventcone_stages.messages.scene import OTHER, OWN_VEHICLE, PAVEMENT, ROAD, SKY
from eventcone_stages.synthetic import renderer, street
from eventcone_stages.synthetic.conditions import Conditions
from eventcone_stages.synthetic.training import make_training_scene
from training.scene_labels.sources import IMAGE_SIZE, SceneSample, to_group_boxes

MAX_DASHCAM_HEIGHT_M = 2.0
NIGHT_FRACTION = 0.3


def render_sample(seed: int) -> SceneSample:
    """Return the random street of `seed`, whose road runs along world z."""
    scene = make_training_scene(seed, IMAGE_SIZE, samples=1)
    is_dashcam = scene.camera.height_m < MAX_DASHCAM_HEIGHT_M
    if is_dashcam and np.random.default_rng(seed).random() < NIGHT_FRACTION:
        scene = replace(scene, conditions=Conditions(night=True))
    rendering = scene.render(0)
    pixels = np.argwhere(rendering.ids == renderer.GROUND)[:, ::-1]
    x_m = scene.camera.project_to_ground(pixels) @ scene.pose(0).world_from_cam[0, :3]
    edges_m = (street.LEFT_M, *street.KERBS_M, street.RIGHT_M)
    labels = np.where(rendering.ids == renderer.SKY, SKY, OTHER)
    labels[rendering.ids == renderer.GROUND] = np.take([OTHER, PAVEMENT, ROAD, PAVEMENT, OTHER], np.digitize(x_m, edges_m))
    probabilities = cv2.resize(
        np.eye(OWN_VEHICLE, dtype=np.float32)[labels], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA
    )
    boxes = to_group_boxes(list(zip(rendering.tracks.labels, rendering.tracks.boxes, strict=True)), IMAGE_SIZE)
    return SceneSample(f"rendered/{seed}", rendering.bgr, boxes, is_dashcam, probabilities)
