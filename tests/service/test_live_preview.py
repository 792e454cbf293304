"""The preview images for the browser."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from eventcone.service.live_preview import LivePreviewRenderer
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.output.live_view import TickOutputs
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole


@pytest.mark.parametrize("blur_people", [False, True])
def test_preview_renders_only_requested_images_and_honours_blur_people(blur_people):
    scene = Scene(Camera(pinhole((640, 360)), 2.0), actors=[Actor("pedestrian", Route.standing((0, 6)))])
    noise = np.random.default_rng(0).integers(0, 256, (360, 640), np.uint8)
    frame = replace(scene.frame(0, drawn=False), picture=ArrayImage(noise))
    renderer, detections = LivePreviewRenderer(blur_people), scene.detections(0, noise=0, miss=0)
    renderer.update(TickOutputs(frame, detections, scene.tracks(0)))
    x, y = detections.boxes[0].reshape(2, 2).mean(axis=0).astype(int)
    for image_type in ("still", "view"):
        renderer.request_image(image_type)
        jpegs = renderer.render_images()
        assert image_type in jpegs and ("view" in jpegs) == (image_type == "view")
        grey = cv2.imdecode(np.frombuffer(jpegs[image_type], np.uint8), cv2.IMREAD_GRAYSCALE)
        assert (grey[y - 4 : y + 4, x - 4 : x + 4].std() < 25) == blur_people
        assert grey[-20:, :20].std() > 50
