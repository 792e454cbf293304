"""Random crops with a composited own vehicle, night and windscreen effects. No source has an own vehicle."""

from dataclasses import replace

import cv2
import numpy as np

from eventcone_stages.detection.ism.learned.augmentation import augment_photometric
from eventcone_stages.messages.scene import OTHER, OWN_VEHICLE, SKY
from eventcone_stages.scene.network import INPUT_SIZE
from eventcone_stages.synthetic.conditions import ConditionFilter, Conditions
from eventcone_stages.synthetic.training import make_training_scene
from training.scene_labels.sources import SceneSample

TARGET_SIZE = (INPUT_SIZE[0] // 8, INPUT_SIZE[1] // 8)
X, Y = np.meshgrid(*(np.linspace(0, 1, side, dtype=np.float32) for side in INPUT_SIZE))
MIN_DAYLIGHT_LEVEL = 70


class Augmenter:
    """Draws augmented copies of `samples`, with the generator `rng`."""

    def __init__(self, samples: list[SceneSample], rng: np.random.Generator) -> None:
        self._samples, self._rng = samples, rng
        scene = make_training_scene(0, INPUT_SIZE, samples=1)
        self._rendering = scene.render(0)
        conditions = [Conditions(raindrop_count=50 * (k % 8), reflection=0.1 * (k % 5)) for k in range(1, 25)]
        self._windscreens = [ConditionFilter(each, scene.camera.lens, seed) for seed, each in enumerate(conditions)]

    def augment_sample(self, sample: SceneSample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return an image of `INPUT_SIZE`, label probabilities of `TARGET_SIZE`, and boxes as in `SceneSample`."""
        rng = self._rng
        hood_top = rng.uniform(0.62, 0.97) if rng.random() < (0.55 if sample.is_dashcam else 0.1) else None
        scale = np.exp(rng.uniform(0, (0.4, 0.6)) * (rng.random() < 0.75))
        scale[1] *= 1 if hood_top is None else rng.uniform(hood_top, 1)
        bar_height = rng.uniform(0.05, 0.18) if hood_top is None and rng.random() < 0.06 else 0
        scale[1] *= 1 - 2 * bar_height
        offset = rng.random(2) * np.minimum(1 - scale, 0) + (0, bar_height * (scale[1] < 1))
        if rng.random() < 0.5:
            scale[0], offset[0] = -scale[0], 1 - offset[0]
        bgr, labels = (
            _warp_image(sample.bgr, scale, offset, INPUT_SIZE),
            _warp_image(sample.labels, scale, offset, INPUT_SIZE, 4),
        )
        boxes = np.c_[sample.boxes[:, :4] * np.tile(scale, 2) + np.tile(offset, 2), sample.boxes[:, 4]]
        labels = cv2.resize(labels, TARGET_SIZE, interpolation=cv2.INTER_AREA)
        means = np.array(cv2.mean(bgr)[:3]) + 1
        if rng.random() < (0.8 if sample.name.startswith("romania") else 0.1):  # that camera has a pink cast
            bgr = cv2.transform(bgr, np.diag(means.mean() / means))
        if means.mean() > MIN_DAYLIGHT_LEVEL and rng.random() < 0.18:
            bgr = self._simulate_night(bgr, labels[..., SKY], sample.is_dashcam)
        if rng.random() < (0.25 if sample.is_dashcam else 0.03):
            bgr = self._windscreens[rng.integers(len(self._windscreens))].filter_image(replace(self._rendering, bgr=bgr))
        labels = np.dstack([labels, np.zeros_like(labels[..., 0])])
        if hood_top is not None:
            _overwrite_labels(labels, self._draw_own_vehicle(bgr, hood_top), OWN_VEHICLE)
        if bar_height:
            is_bar = np.abs(Y - 0.5) > 0.5 - bar_height
            bgr[is_bar] = 0
            _overwrite_labels(labels, is_bar, OTHER)
        if rng.random() < 0.2:
            origin = int(rng.integers(180)), int(rng.choice([8, 150, 156]))
            cv2.putText(bgr, f"{rng.integers(10**12):,}", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.3, (255, 255, 255))
        return augment_photometric(bgr, rng), labels, boxes

    def _simulate_night(self, bgr: np.ndarray, sky: np.ndarray, has_headlights: bool) -> np.ndarray:
        rng = self._rng
        centre_x, centre_y = rng.normal((0.5, 0.8), 0.08) if has_headlights else rng.uniform(0.2, 0.9, 2)
        beam = np.exp(-(((X - centre_x) / rng.uniform(0.15, 0.5)) ** 2) - ((Y - centre_y) / rng.uniform(0.15, 0.35)) ** 2)
        gain = (rng.uniform(0.02, 0.3) + rng.uniform(0.1, 0.7) * beam) * (1 - 0.9 * cv2.resize(sky, INPUT_SIZE))
        lamps = np.zeros_like(bgr)
        for x, y in (rng.uniform((0, 0.1), (1, 0.6), (rng.integers(12), 2)) * INPUT_SIZE).astype(int).tolist():
            cv2.circle(lamps, (x, y), int(rng.integers(1, 4)), (*rng.uniform(80, 255, 2), 255), -1)
        lit = bgr * gain[..., None].astype(np.float32) * np.float32(rng.uniform(0.7, 1.2, 3)) + rng.uniform(0, 6) ** 2
        return cv2.add(cv2.convertScaleAbs(lit), cv2.blur(lamps, (3, 3)))

    def _draw_own_vehicle(self, bgr: np.ndarray, top: float) -> np.ndarray:
        """Draw curved bands of hood, cowl and dashboard on `bgr` from the fractional row `top`, and return their mask."""
        rng, x = self._rng, X[0] - self._rng.normal(0.5, 0.08)
        brightness = min(cv2.mean(bgr)[1] / 90, 1)
        edge = top + rng.uniform(-0.05, 0.45) * x**2 + rng.normal(0, 0.03) * x
        mask = edge < Y
        for band_index in range(rng.integers(1, 5)):
            texture = self._samples[rng.integers(len(self._samples))].bgr
            row, column = rng.integers(200), rng.integers(400)
            texture = cv2.resize(texture[row : row + rng.integers(10, 120), column : column + rng.integers(6, 90)], INPUT_SIZE)
            reflection = cv2.blur(cv2.resize(bgr[int(0.6 * len(bgr)) :: -1], None, fx=1, fy=0.5), (5, 3))
            is_painted = rng.random() < (0.5 if band_index == 0 else 0.15)
            colour = (
                rng.uniform(20, 170) * np.exp(rng.normal(0, 0.25, 3))
                if is_painted
                else rng.uniform(0, 45) + rng.normal(0, 3, 3)
            )
            surface = cv2.transform(texture, np.c_[rng.uniform(0, 0.9) ** 2 * np.eye(3), colour] * brightness)
            lower = surface[-len(reflection) :]
            lower[:] = cv2.addWeighted(lower, 0.8, reflection, rng.uniform(0, 0.7 if is_painted else 0.15), 0)
            cv2.copyTo(surface, (mask & (edge < Y)).view(np.uint8), bgr)
            edge = edge + rng.uniform(0.01, 0.1) + rng.normal(0, 0.1) * x**2 + rng.normal(0, 0.03) * x
        if rng.random() < 0.5:  # out of focus
            cv2.copyTo(cv2.blur(bgr, (5, 5)), np.roll(mask, -2, axis=0).view(np.uint8) & (Y > 0.5), bgr)
        return mask


def _warp_image(image: np.ndarray, scale: np.ndarray, offset: np.ndarray, size: tuple[int, int], stride: int = 1) -> np.ndarray:
    """Map fractional coordinates of `image` by `scale` and `offset` into an image of `size` divided by `stride`."""
    output_size = np.array(size) // stride
    gain = scale * output_size / image.shape[1::-1]
    matrix = np.c_[np.diag(gain), offset * output_size + gain / 2 - 0.5]
    return cv2.warpAffine(image, matrix, output_size.tolist(), borderMode=cv2.BORDER_REPLICATE)


def _overwrite_labels(labels: np.ndarray, mask: np.ndarray, label_index: int) -> None:
    coverage = cv2.resize(mask.astype(np.float32), TARGET_SIZE, interpolation=cv2.INTER_AREA)
    labels *= 1 - coverage[..., None]
    labels[..., label_index] += coverage
