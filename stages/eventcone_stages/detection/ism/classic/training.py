"""Trains a classic model: clusters the object patches, records their occurrences, then fits the verifier."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse

from eventcone_stages.detection.ism.classic import chamfer, mining, words
from eventcone_stages.detection.ism.classic.codebook import Occurrences, activate_entries, cluster_descriptors
from eventcone_stages.detection.ism.classic.points import extract_patches
from eventcone_stages.detection.ism.classic.voter import OBJECT_PX, SIMILARITY, ClassicModel, Features, Settings, find_features
from eventcone_stages.detection.ism.detector import compute_hypotheses, to_records
from eventcone_stages.detection.ism.labels.sample import Annotation, ProgressCallback, TrainingSample
from eventcone_stages.detection.ism.model_file import read_model, write_model
from eventcone_stages.detection.ism.scoring import fit_score, match_predictions
from eventcone_stages.detection.ism.votes import ModelMetadata, SearchSettings
from eventcone_stages.errors import InputError
from eventcone_stages.geometry.boxes import compute_areas, compute_iou_matrix

MASK_PATCH_SIZE = 6
MAX_OCCURRENCES = 20
"""Per entry. Further occurrences are redundant, and each costs time on every match."""
MAX_OBJECT_COUNT = 500
CONTEXT = 2.5
"""An image is cropped to this many object sizes around the objects that it is scaled for."""
MAX_PIXEL_COUNT = 1000 * 1000
FOLD_COUNT = 4
SEARCH = SearchSettings(
    kernel=(0.08, 0.16, 0.15),
    support=1.5,
    least_density=0.15,
    full_evidence=3.0,
    fill=0.75,
    model_cost=0.05,
    score={"saving": 1.0},
)


class ScaledSample(NamedTuple):
    """A sample, optionally mirrored, at the scale that gives some of its objects the training size."""

    source: int
    bgr: np.ndarray
    sample: TrainingSample
    """In the pixels of `bgr`."""
    objects: list[Annotation]
    """The annotations that have the training size."""
    features: Features
    owner: np.ndarray
    """For each feature, its index into `objects`; -1 on background, and -2 on any other annotation."""


def train_classic(
    samples: list[TrainingSample], classes: tuple[str, ...], settings: Settings, checkpoint: Path, progress: ProgressCallback
) -> tuple[ModelMetadata, dict[str, np.ndarray]]:
    """Train a model of `classes` on `samples` with `settings`; return its metadata and arrays.

    The codebook is written to `checkpoint`, or read from it if it exists.
    """
    scaled_samples = select_scaled_samples(samples, classes, settings, progress)
    metadata = ModelMetadata(kind="classic", classes=classes, search=SEARCH, settings=settings.model_dump(mode="json"))
    for _ in progress([] if checkpoint.exists() else [0], "Clustering"):
        write_model(checkpoint, metadata, _build_codebook(scaled_samples, classes, settings))
    arrays = read_model(checkpoint)[1]
    score = _fit_verifier(ClassicModel(metadata, arrays), scaled_samples, progress)
    return metadata.model_copy(update={"search": SEARCH.model_copy(update={"score": score})}), arrays


def select_scaled_samples(
    samples: list[TrainingSample], classes: tuple[str, ...], settings: Settings, progress: ProgressCallback
) -> list[ScaledSample]:
    """Scale a random subset of `samples` with about `MAX_OBJECT_COUNT` objects, in the order of `samples`.

    Beyond that limit, a sample is still used if one of its `classes` has less than an equal fraction of the limit.
    """
    scaled_samples: list[ScaledSample] = []
    object_counts: Counter[str] = Counter()
    max_count = 2 * MAX_OBJECT_COUNT  # Each object is used twice: unchanged and mirrored.
    for index in progress(np.random.default_rng(0).permutation(len(samples)).tolist(), "Describing patches"):
        labels = {a.label for a in samples[index].annotations if not a.is_crowd} & set(classes)
        has_rare_class = any(object_counts[label] < max_count / len(classes) for label in labels)
        if object_counts.total() < max_count or has_rare_class:
            for scaled in _scale_sample(index, samples[index], classes, settings):
                scaled_samples.append(scaled)
                object_counts.update(a.label for a in scaled.objects)
    return sorted(scaled_samples, key=lambda scaled: scaled.source)


def _scale_sample(source: int, sample: TrainingSample, classes: tuple[str, ...], settings: Settings) -> Iterator[ScaledSample]:
    """Yield a scaled sample and its mirror image for each half-octave of object size in `sample`."""
    image = sample.load_image()
    boxes = np.array([a.box for a in sample.annotations]).reshape(-1, 4)
    sizes = np.sqrt(compute_areas(boxes))
    pending = np.array([a.label in classes and not a.is_crowd for a in sample.annotations], bool) & (sizes > OBJECT_PX / 4)
    groups = [] if pending.any() else [pending]
    while pending.any():
        groups.append(pending & (sizes < 1.4 * sizes[pending].min()))
        pending = pending & ~groups[-1]
    for group in groups:
        image_size = np.array(image.shape[1::-1])
        scale, low, high = min(1.0, np.sqrt(MAX_PIXEL_COUNT / 4 / image_size.prod())), np.zeros(2, int), image_size
        if group.any():
            scale = OBJECT_PX / np.median(sizes[group])
            low = np.maximum(boxes[group, :2].min(axis=0) - CONTEXT * OBJECT_PX / scale, 0).astype(int)
            high = np.minimum(boxes[group, 2:].max(axis=0) + CONTEXT * OBJECT_PX / scale, image_size).astype(int)
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        bgr = cv2.resize(image[low[1] : high[1], low[0] : high[0]], None, fx=scale, fy=scale, interpolation=method)
        for mirror in (False, True) if group.any() else (False,):
            new_boxes = (boxes - np.tile(low, 2)) * scale
            if mirror:
                bgr, new_boxes[:, [0, 2]] = cv2.flip(bgr, 1), bgr.shape[1] - new_boxes[:, [2, 0]]
            annotations = [a.with_box(box, mirror) for a, box in zip(sample.annotations, new_boxes, strict=True)]
            objects = [annotations[index] for index in np.flatnonzero(group)]
            features = find_features(bgr, settings)
            owner = _assign_objects(features.keypoints, objects, annotations)
            yield ScaledSample(source, bgr, replace(sample, annotations=tuple(annotations)), objects, features, owner)


def _extract_masks(annotation: Annotation, keypoints: np.ndarray, patch_size: int) -> np.ndarray:
    """Return (N, patch_size, patch_size): the mask of `annotation`, or else its box, under each patch."""
    x1, y1, x2, y2 = np.round(annotation.box).astype(int)
    mask = np.ones((1, 1), np.float32) if annotation.mask is None else annotation.mask.astype(np.float32)
    padded = np.pad(cv2.resize(mask, (max(x2 - x1, 1), max(y2 - y1, 1))), 1)
    return extract_patches(padded, keypoints - (x1 - 1, y1 - 1, 0), patch_size)


def _assign_objects(keypoints: np.ndarray, objects: list[Annotation], annotations: list[Annotation]) -> np.ndarray:
    owner = np.full(len(keypoints), -1)
    for annotation in annotations:
        owner[((keypoints[:, :2] > annotation.box[:2]) & (keypoints[:, :2] < annotation.box[2:])).all(axis=1)] = -2
    for index, annotation in enumerate(objects):
        owner[_extract_masks(annotation, keypoints, MASK_PATCH_SIZE).mean(axis=(1, 2)) > 0.35] = index
    return owner


def _build_codebook(samples: list[ScaledSample], classes: tuple[str, ...], settings: Settings) -> dict[str, np.ndarray]:
    rng, similarity = np.random.default_rng(0), SIMILARITY[settings.descriptor]
    on_objects = np.concatenate([scaled.features.descriptors[scaled.owner >= 0] for scaled in samples])
    centres = cluster_descriptors(on_objects, similarity, rng) if len(on_objects) >= words.WORD_COUNT else on_objects[:0]
    if not len(centres):
        raise InputError(f"too few features to train on: the objects must have texture, and be {OBJECT_PX / 4:.0f} px or more")
    matches, rows = np.zeros((2, len(centres))), []
    for scaled in samples:
        patch, entry, fraction = activate_entries(scaled.features.descriptors, centres, similarity)
        matches += [
            np.bincount(entry, fraction * mask[patch], len(centres)) for mask in (scaled.owner >= 0, scaled.owner == -1)
        ]
        for index, annotation in enumerate(scaled.objects):
            on_object = scaled.owner[patch] == index
            keypoints, count = scaled.features.keypoints[patch[on_object]], on_object.sum()
            box = ((annotation.box - np.tile(keypoints[:, :2], 2)) / keypoints[:, 2:]).astype(np.float32)
            foreground = (255 * _extract_masks(annotation, keypoints, MASK_PATCH_SIZE)).astype(np.uint8)
            view = np.tile(np.nan_to_num([np.cos(annotation.view_rad), np.sin(annotation.view_rad)]), (count, 1))
            labels = (np.full(count, classes.index(annotation.label)), np.full(count, scaled.source))
            rows.append(Occurrences(entry[on_object], box, foreground, view, *labels))
    stored = Occurrences(*map(np.concatenate, zip(*rows, strict=True)))
    order = np.lexsort((rng.random(len(stored.entry)), stored.entry))
    order = order[np.arange(len(order)) - np.searchsorted(stored.entry[order], stored.entry[order]) < MAX_OCCURRENCES]
    arrays = {name: column[order] for name, column in stored._asdict().items()} | {"centres": centres}
    rates = (matches + 1) / (matches + 1).sum(axis=1, keepdims=True)
    arrays["on_object"] = np.maximum(rates[0] - rates[1], 0) / rates.sum(
        axis=0
    )  # entries that are more frequent on background get zero weight
    arrays["vocabulary"] = words.build_vocabulary(np.concatenate([s.features.descriptors[::3] for s in samples]), rng)
    masks = [annotation.mask.copy() for scaled in samples for annotation in scaled.objects if annotation.mask is not None]
    if settings.chamfer and masks:
        arrays["outlines"], arrays["shapes"] = chamfer.extract_silhouettes(masks)
    if settings.mining:
        word_indices = [(scaled.features.descriptors @ arrays["vocabulary"].T).argmax(axis=1) for scaled in samples]
        items = sparse.vstack(
            [mining.make_neighbourhoods(s.features.keypoints, w) for s, w in zip(samples, word_indices, strict=True)]
        )
        owner = np.concatenate([scaled.owner for scaled in samples])
        arrays["configurations"] = mining.mine_itemsets(items[owner >= 0], items[owner == -1])
    return arrays


def _fit_verifier(model: ClassicModel, samples: list[ScaledSample], progress: ProgressCallback) -> dict[str, float]:
    """Fit the SVM, stored in `model.arrays`, and the score on the model's hypotheses in its training images."""
    cues, true_positives, counts, ious, sources, selected = [], [], [], [], [], []
    for scaled in progress(samples, "Fitting the verifier"):
        result = compute_hypotheses(model, scaled.bgr, model.cast_feature_votes(scaled.features, excluded=scaled.source))
        is_positive = match_predictions(result, result.cues["saving"] + 100 * result.selected, scaled.sample, model.classes)
        boxes = np.array([annotation.box for annotation in scaled.sample.annotations]).reshape(-1, 4)
        cues.append(result.cues)
        true_positives.append(is_positive)
        selected.append(result.selected)
        ious.append(np.where(np.isnan(is_positive), np.nan, compute_iou_matrix(result.boxes, boxes).max(axis=1, initial=0)))
        counts.append(words.compute_histograms(scaled.features.keypoints, model.assign_words(scaled.features), result.boxes))
        sources.append(np.full(len(result), scaled.source))
    table, is_positive, iou, source, is_selected = map(np.concatenate, (cues, true_positives, ious, sources, selected))
    if not (is_positive[is_selected] == 1).any():
        raise InputError("the images are too few or too dissimilar: no object was detected from the other images' votes")
    columns: dict[str, np.ndarray] = {
        name: table[name] for name in ("density", "saving", "chamfer") if name in (table.dtype.names or ())
    }
    if model.settings.bag_of_words:
        rows, is_decisive = sparse.vstack(counts, format="csr"), (iou > 0.65) | (iou < 0.4)
        model.arrays["svm"] = words.fit_svm(rows[is_decisive], iou[is_decisive] > 0.5)
        # Cross-validation: the score is fitted to the SVM's margins on images outside its training set.
        columns["bag_of_words"] = np.zeros(len(iou))
        for fold in range(FOLD_COUNT):
            test, train = source % FOLD_COUNT == fold, is_decisive & (source % FOLD_COUNT != fold)
            columns["bag_of_words"][test] = words.compute_margins(rows[test], words.fit_svm(rows[train], iou[train] > 0.5))
    return fit_score(to_records(columns)[is_selected], is_positive[is_selected], list(columns))
