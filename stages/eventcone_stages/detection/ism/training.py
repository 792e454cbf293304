"""Trains a model of either type from labelled images and writes the model file."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.detection.ism.classic.training import train_classic
from eventcone_stages.detection.ism.classic.voter import Settings
from eventcone_stages.detection.ism.labels.sample import (
    AMBIGUOUS_LABELS,
    IGNORE_LABEL,
    Annotation,
    ProgressCallback,
    TrainingSample,
)
from eventcone_stages.detection.ism.model_file import make_model, write_model
from eventcone_stages.detection.ism.scanning import scan_full_image
from eventcone_stages.detection.ism.scoring import compute_average_precision, fit_score, match_predictions
from eventcone_stages.detection.ism.votes import Model
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.parsing import format_suggestion

MAX_SCORE_SAMPLES = 600
"""The maximum number of images used to fit the score: enough for its few weights."""
MIN_TRUE_POSITIVES = 50
"""With fewer true positives than this, the score keeps its initial weights."""
LEARNED_CUES = ["vote_strength", "saving", "density"]


@dataclass(frozen=True)
class LearnedSettings:
    """The training settings of a learned model."""

    start: Path | None
    """The model to fine-tune; None starts from ImageNet weights."""
    steps: int
    batch_size: int = 16


class ClassResult(NamedTuple):
    """The metrics of one class on the held-out images."""

    object_count: int
    average_precision: float


def choose_classes(datasets: list[list[TrainingSample]], requested: list[str]) -> tuple[str, ...]:
    """Return the `requested` classes, which `datasets` must contain; by default, all classes in `datasets`."""
    labels = sorted(
        {a.label for samples in datasets for s in samples for a in s.annotations if not a.is_crowd} - {IGNORE_LABEL}
    )
    if not labels:
        raise InputError("the labels contain no objects")
    for name in requested:
        if name not in labels:
            raise UsageError(
                f'nothing is labelled "{name}"{format_suggestion(name, labels)}; the labels have {", ".join(labels)}'
            )
    return tuple(dict.fromkeys(requested)) or tuple(
        name for name in labels if not set(AMBIGUOUS_LABELS.get(name, ())) & set(labels)
    )


def train_model(
    datasets: list[list[TrainingSample]],
    sampling_weights: list[float],
    classes: tuple[str, ...],
    settings: LearnedSettings | Settings,
    validation_fraction: float,
    output_path: Path,
    progress: ProgressCallback,
) -> dict[str, ClassResult]:
    """Train on `datasets`, sampled in proportion to `sampling_weights`, and write the model to `output_path`.

    Returns the metrics on the held-out `validation_fraction` of each dataset. Until the model is written, a checkpoint
    is kept next to `output_path`, from which an identical call resumes.
    """
    datasets = [resolve_subclasses(dataset, classes) for dataset in datasets]
    rng = np.random.default_rng(0)
    samples, weights, validation = [], [], []
    for dataset, sampling_weight in zip(datasets, sampling_weights, strict=True):
        order, count = rng.permutation(len(dataset)), min(round(validation_fraction * len(dataset)), len(dataset) - 1)
        validation += [dataset[index] for index in order[:count]]
        samples += [dataset[index] for index in order[count:]]
        weights += [sampling_weight / len(order[count:]) for _ in order[count:]]
    checkpoint = _get_checkpoint_path(output_path, samples, classes, settings)
    if isinstance(settings, Settings):
        metadata, arrays = train_classic(samples, classes, settings, checkpoint, progress)
    else:
        from eventcone_stages.detection.ism.learned.training import train_learned

        subclasses = tuple(sorted({name for sample in samples for each in sample.annotations for name in each.subclasses}))
        metadata, arrays = train_learned(
            samples,
            np.array(weights),
            classes,
            subclasses,
            settings.start,
            settings.steps,
            settings.batch_size,
            checkpoint,
            progress,
        )
        indices = rng.choice(len(samples), min(MAX_SCORE_SAMPLES, len(samples)), False, np.divide(weights, sum(weights)))
        matches = _match_samples(
            make_model(metadata, arrays), [samples[index] for index in indices], progress, "Fitting the score"
        )
        if (matches.true_positives == 1).sum() >= MIN_TRUE_POSITIVES:
            score = fit_score(matches.cues, matches.true_positives, LEARNED_CUES)
            metadata = metadata.model_copy(update={"search": metadata.search.model_copy(update={"score": score})})
    write_model(output_path, metadata, arrays)
    checkpoint.unlink(missing_ok=True)
    return evaluate_model(make_model(metadata, arrays), validation, progress) if validation else {}


def resolve_subclasses(dataset: list[TrainingSample], classes: tuple[str, ...]) -> list[TrainingSample]:
    """Turn each label of `dataset` that is not in `classes`, but is a subclass of one of them, into that class and subclass.

    If there is such a label, a class's own name denotes its other subclasses: beside "van", "car" is a car or an SUV.
    """
    labels = {annotation.label for sample in dataset for annotation in sample.annotations}
    parents = {name: parent for parent in classes if parent in CLASSES for name in CLASSES[parent].subclasses}
    if not (explicit := labels & parents.keys() - set(classes)):
        return dataset

    def resolve_annotation(annotation: Annotation) -> Annotation:
        if annotation.label in explicit:
            return replace(annotation, label=parents[annotation.label], subclasses=(annotation.label,))
        others = tuple(name for name, parent in parents.items() if parent == annotation.label and name not in explicit)
        return replace(annotation, subclasses=annotation.subclasses or others)

    return [replace(sample, annotations=tuple(map(resolve_annotation, sample.annotations))) for sample in dataset]


def evaluate_model(model: Model, samples: list[TrainingSample], progress: ProgressCallback) -> dict[str, ClassResult]:
    """Return the average precision of `model` at IoU 0.5 for each class that occurs in `samples`."""
    # An annotation with an ambiguous class is counted in neither class.
    unambiguous = [
        replace(
            s,
            annotations=tuple(
                replace(a, label=IGNORE_LABEL) if len(a.get_class_indices(model.classes)) > 1 else a for a in s.annotations
            ),
        )
        for s in samples
    ]
    matches, results = _match_samples(model, unambiguous, progress, "Checking on held-out pictures"), {}
    for index, name in enumerate(model.classes):
        rows = matches.classes == index
        if count := sum(
            a.get_class_indices(model.classes) == [index] and not a.is_crowd for s in unambiguous for a in s.annotations
        ):
            results[name] = ClassResult(
                count, compute_average_precision(matches.log_odds[rows], matches.true_positives[rows], count)
            )
    return results


class _Matches(NamedTuple):
    cues: np.ndarray
    log_odds: np.ndarray
    classes: np.ndarray
    true_positives: np.ndarray


def _match_samples(model: Model, samples: list[TrainingSample], progress: ProgressCallback, phase: str) -> _Matches:
    """Match the selected hypotheses of each sample, scanned as in the detector stage, to its annotations."""
    rows = []
    for sample in progress(samples, phase):
        hypotheses = scan_full_image(model, sample.load_image()).hypotheses
        hypotheses = hypotheses.take(hypotheses.selected)
        log_odds = hypotheses.compute_log_odds(model.search.score)
        rows.append(
            (hypotheses.cues, log_odds, hypotheses.classes, match_predictions(hypotheses, log_odds, sample, model.classes))
        )
    return _Matches(*map(np.concatenate, zip(*rows, strict=True)))


def _get_checkpoint_path(
    output_path: Path, samples: list[TrainingSample], classes: tuple[str, ...], settings: LearnedSettings | Settings
) -> Path:
    """The name contains a digest of the labels and settings, so a run with different ones never resumes from it."""
    labels = [(s.path.name, [(a.label, *a.subclasses, *map(round, a.box)) for a in s.annotations]) for s in samples]
    digest = hashlib.sha256(
        repr((labels, classes, settings.start if isinstance(settings, LearnedSettings) else settings)).encode()
    )
    return output_path.with_name(f"{output_path.name}.{digest.hexdigest()[:8]}.checkpoint")
