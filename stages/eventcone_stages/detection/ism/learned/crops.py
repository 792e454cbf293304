"""Training crops: mosaics of several images at random scales, with copy-paste augmentation."""

from dataclasses import dataclass

import cv2
import numpy as np

from eventcone_stages.core.object_classes import PERSON_LABEL
from eventcone_stages.detection.ism.labels.sample import AMBIGUOUS_LABELS, IGNORE_LABEL, Annotation, TrainingSample
from eventcone_stages.detection.ism.learned.augmentation import augment_photometric, simulate_night
from eventcone_stages.detection.ism.learned.image_cache import ImageCache
from eventcone_stages.detection.ism.learned.layout import STRIDE
from eventcone_stages.geometry.boxes import compute_areas

CROP_PX = 288
OBJECT_SIDES_PX = (11.0, 190.0)
"""The object at the centre of a tile is scaled to a side (square root of its area) in this range."""
SCALE_RANGE = (0.2, 1.8)
"""With more upscaling than this, the network learns blur instead of shape."""
MIN_VISIBLE_FRACTION = 0.2
"""An object with a smaller fraction of its box inside the tile is ignored."""
MIN_AREA_PX = 36
"""A smaller object is ignored."""
NIGHT_FRACTION = 0.08
RARE_CLASS_FRACTION = 0.35
"""A class that occurs in a smaller fraction of the images is oversampled."""


@dataclass(frozen=True)
class Crop:
    """A square training image."""

    pixels: np.ndarray
    annotations: list[Annotation]
    """In crop pixels, not yet clipped to their tiles."""
    tiles: list[np.ndarray]
    """For each annotation, the x1, y1, x2, y2 of its tile."""
    pasted_count: int
    """The number of trailing annotations that were pasted over the others."""
    is_labelled: np.ndarray
    """(classes, rows, columns) of the cell grid: whether the class is exhaustively labelled at that cell."""


class CropSampler:
    """Generates random crops from weighted samples."""

    def __init__(self, samples: list[TrainingSample], weights: np.ndarray, classes: tuple[str, ...], seed: int) -> None:
        self.samples, self.classes = samples, classes
        weights = weights * _compute_class_boosts(samples, weights, classes)
        self.cumulative_weights = np.cumsum(weights) / np.sum(weights)
        self.rng = np.random.default_rng(seed)
        self.read_image = ImageCache().read_image
        self.pasteable = [(s, a) for s in samples for a in s.annotations if a.label in classes and _is_pasteable(a)]

    def sample_crop(self) -> Crop:
        """Return a mosaic of one, two or four tiles."""
        pixels = np.full((CROP_PX, CROP_PX, 3), 114, np.uint8)
        is_labelled = np.ones((len(self.classes), CROP_PX // STRIDE, CROP_PX // STRIDE), bool)
        annotations: list[Annotation] = []
        tiles: list[np.ndarray] = []
        pending = [np.array([0, 0, CROP_PX, CROP_PX])]
        while pending:
            tile = pending.pop()
            sample = self.samples[np.searchsorted(self.cumulative_weights, self.rng.random())]
            tile, visible = self._fill_tile(sample, tile, pixels, pending)
            annotations += visible
            tiles += [tile] * len(visible)
            x1, y1, x2, y2 = tile // STRIDE
            for index, name in enumerate(self.classes):
                is_labelled[index, y1:y2, x1:x2] = sample.labelled_classes is None or name in sample.labelled_classes
        pasted = self._paste_objects(pixels, annotations) if self.pasteable and self.rng.random() < 0.45 else []
        pasted += self._add_occluders(pixels, annotations) if self.rng.random() < 0.3 else []
        tiles += [np.array([0, 0, CROP_PX, CROP_PX])] * len(pasted)
        if self.rng.random() < NIGHT_FRACTION:
            boxes = [a.box for a, tile in zip(annotations, tiles, strict=False) if _is_vehicle_inside(a, tile)]
            pixels = simulate_night(pixels, np.reshape(boxes, (-1, 4)), self.rng)
        return Crop(augment_photometric(pixels, self.rng), annotations + pasted, tiles, len(pasted), is_labelled)

    def _fill_tile(
        self, sample: TrainingSample, tile: np.ndarray, pixels: np.ndarray, pending: list[np.ndarray]
    ) -> tuple[np.ndarray, list[Annotation]]:
        """Fill the top left of `tile` from `sample`, and append the unfilled remainder to `pending`."""
        rng, image = self.rng, self.read_image(sample)
        image_size, available = np.array(image.shape[1::-1]), tile[2:] - tile[:2]
        scale, centre, extent = self._choose_view(sample, image_size)
        scales = scale * np.exp(np.array([1, -1]) * rng.normal(0, 0.06))
        target_size = np.where(
            (available == CROP_PX) & (rng.random(2) < 0.4), np.maximum(rng.uniform(96, 200, 2), 1.3 * extent), available
        )
        size = (
            np.minimum(np.minimum(target_size, np.maximum(image_size * scales, 32)), available).astype(int) // STRIDE * STRIDE
        )
        size = np.where(available - size < 32, available, size)
        x1, y1 = tile[:2]
        x2, y2 = tile[:2] + size
        remainder = (np.array([x2, y1, tile[2], tile[3]]), np.array([x1, y2, x2, tile[3]]))
        pending += [part for part in remainder if compute_areas(part[None])[0] > 0]
        scales *= max(1.0, (size / (image_size * scales)).max())
        span = np.clip((size / scales).round().astype(int), 1, image_size)
        jitter_range = np.maximum(span - 0.7 * extent / scales, 0.3 * span)
        corner = np.clip(centre - span / 2 + rng.uniform(-0.5, 0.5, 2) * jitter_range, 0, image_size - span).astype(int)
        source = image[corner[1] : corner[1] + span[1], corner[0] : corner[0] + span[0]]
        interpolation = cv2.INTER_AREA if scale < 0.5 or (scale < 0.9 and rng.random() < 0.3) else cv2.INTER_LINEAR
        resized, mirror = cv2.resize(source, size.tolist(), interpolation=interpolation), rng.random() < 0.5
        pixels[y1:y2, x1:x2] = cv2.flip(resized, 1) if mirror else resized
        boxes = (np.array([a.box for a in sample.annotations]).reshape(-1, 4) - np.tile(corner, 2)) * np.tile(size / span, 2)
        if mirror:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        visible_fraction = compute_areas(boxes.clip(0, np.tile(size, 2))) / np.maximum(compute_areas(boxes), 1e-6)
        annotations = []
        for row in np.flatnonzero(visible_fraction > 0):
            annotation = sample.annotations[row].with_box(boxes[row] + np.tile(tile[:2], 2), mirror)
            is_object = annotation.get_class_indices(self.classes)
            unusable = (
                annotation.is_crowd or visible_fraction[row] < MIN_VISIBLE_FRACTION or compute_areas(boxes)[row] < MIN_AREA_PX
            )
            if annotation.label == IGNORE_LABEL or (is_object and unusable):
                annotations.append(Annotation(IGNORE_LABEL, annotation.box))
            elif is_object:
                annotations.append(annotation)
        return np.array([x1, y1, x2, y2]), annotations

    def _choose_view(self, sample: TrainingSample, image_size: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return a scale, the centre of the view in the image, and the scaled size of the object there."""
        rng = self.rng
        objects = [annotation for annotation in sample.annotations if annotation.get_class_indices(self.classes)]
        if not objects or rng.random() < 0.15:
            return np.exp(rng.uniform(np.log(0.4), np.log(1.3))), rng.random(2) * image_size, np.zeros(2)
        kinds = sorted({(annotation.label, annotation.subclasses[:1]) for annotation in objects})
        kind = kinds[rng.integers(len(kinds))]
        box = rng.choice(np.array([each.box for each in objects if (each.label, each.subclasses[:1]) == kind]))
        size = box[2:] - box[:2]
        low, high = np.clip(np.array(OBJECT_SIDES_PX) / np.sqrt(size.prod()), *SCALE_RANGE)
        high = max(low, min(high, 1.1 * CROP_PX / size.max()))
        scale = low * (high / low) ** rng.beta(1.3, 1.1)
        return scale, (box[:2] + box[2:]) / 2, size * scale

    def _paste_objects(self, pixels: np.ndarray, annotations: list[Annotation]) -> list[Annotation]:
        """Paste segmented objects next to and partly over other objects, as in a crowd or a queue."""
        rng, pasted = self.rng, []
        anchors = _find_anchors(annotations)
        for _ in range(rng.integers(1, 4) if anchors else 0):
            anchor = anchors[rng.integers(len(anchors))]
            candidates = [self.pasteable[index] for index in rng.integers(len(self.pasteable), size=5)]
            sample, annotation = next((pair for pair in candidates if pair[1].label == anchor.label), candidates[0])
            x1, y1, x2, y2 = (max(round(edge), 0) for edge in annotation.box)
            source = self.read_image(sample)[y1:y2, x1:x2]
            anchor_px = anchor.box[3] - anchor.box[1]
            height = round(anchor_px * (rng.uniform(0.45, 0.8) if rng.random() < 0.2 else rng.uniform(0.9, 1.3)))  # children
            width = max(round(height * source.shape[1] / source.shape[0]), 2)
            offset = rng.choice([-1, 1]) * rng.uniform(0.35, 1.1) * (width + anchor.box[2] - anchor.box[0]) / 2
            left = round((anchor.box[0] + anchor.box[2] - width) / 2 + offset)
            top = round(anchor.box[3] + anchor_px * rng.uniform(0, 0.25)) - height
            box = np.array([left, top, left + width, top + height])
            clipped = box.clip(0, CROP_PX)
            if height > 1.6 * len(source) or compute_areas(clipped[None])[0] < 0.5 * width * height:
                continue
            mirror = rng.random() < 0.5
            annotation = annotation.with_box(box, mirror)
            assert annotation.mask is not None
            inside = np.s_[clipped[1] - top : clipped[3] - top, clipped[0] - left : clipped[2] - left]
            colours = cv2.resize(cv2.flip(source, 1) if mirror else source, (width, height), interpolation=cv2.INTER_AREA)
            alpha = cv2.blur(cv2.resize(annotation.mask.astype(np.float32), (width, height)), (2, 2))[inside].copy()
            background = pixels[clipped[1] : clipped[3], clipped[0] : clipped[2]]
            background[:] = cv2.blendLinear(colours[inside].copy(), background.copy(), alpha, 1 - alpha)
            pasted.append(annotation)
        return pasted

    def _add_occluders(self, pixels: np.ndarray, annotations: list[Annotation]) -> list[Annotation]:
        """Draw rectangular occluders (poles, signs, bins) over objects, whose boxes stay unchanged."""
        rng, anchors, occluders = self.rng, _find_anchors(annotations), []
        for index in rng.permutation(len(anchors))[:2]:
            corner, size = np.array(anchors[index].box[:2]), np.subtract(anchors[index].box[2:], anchors[index].box[:2])
            half = size * (rng.uniform((0.04, 0.6), (0.2, 1.0)) if rng.random() < 0.4 else rng.uniform((0.3, 0.1), (0.7, 0.25)))
            centre = corner + size * rng.uniform((0.1, 0.25), (0.9, 0.95))
            x1, y1, x2, y2 = np.r_[centre - half, centre + half].clip(0, CROP_PX).astype(int).tolist()
            if x2 > x1 and y2 > y1:
                source = self.read_image(self.samples[rng.integers(len(self.samples))])
                top, left = rng.integers(source.shape[:2])
                pixels[y1:y2, x1:x2] = cv2.resize(source[top : top + 40, left : left + 40], (x2 - x1, y2 - y1))
                occluders.append(Annotation("", (x1, y1, x2, y2), np.ones((1, 1), np.uint8)))
        return occluders


def _compute_class_boosts(samples: list[TrainingSample], weights: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    """Return (N,) oversampling factors: the inverse square root of the frequency of each sample's rarest class."""
    has_class = np.array([[any(a.label == name for a in s.annotations) for name in classes] for s in samples])
    fractions = weights @ has_class / np.sum(weights)
    return (has_class * np.sqrt(RARE_CLASS_FRACTION / np.maximum(fractions, 0.01))).max(axis=1, initial=1)


def _find_anchors(annotations: list[Annotation]) -> list[Annotation]:
    return [a for a in annotations if a.label != IGNORE_LABEL and 24 < a.box[3] - a.box[1] < CROP_PX]


def _is_vehicle_inside(annotation: Annotation, tile: np.ndarray) -> bool:
    is_vehicle = annotation.label in ("vehicle", *AMBIGUOUS_LABELS["vehicle"])
    return is_vehicle and bool((np.subtract(annotation.box, tile) * (1, 1, -1, -1) >= 0).all())


def _is_pasteable(annotation: Annotation) -> bool:
    """Return whether the mask is large enough to rescale and is one solid component, so probably unoccluded."""
    if annotation.mask is None or len(annotation.mask) < 56 or annotation.mask.mean() < 0.42:
        return False
    aspect = annotation.mask.shape[1] / annotation.mask.shape[0]
    is_solid = aspect < 0.55 if annotation.label == PERSON_LABEL else annotation.mask.mean() > 0.68 and aspect > 0.9
    return is_solid and cv2.connectedComponents(annotation.mask)[0] == 2
