"""Training a learned model, from ImageNet weights or from another model. Needs the `train` extra."""

from pathlib import Path

import numpy as np
import torch

from eventcone_stages.core.cpu import count_usable_cores
from eventcone_stages.detection.ism.labels.sample import ProgressCallback, TrainingSample
from eventcone_stages.detection.ism.learned.batches import stream_batches
from eventcone_stages.detection.ism.learned.crops import CropSampler
from eventcone_stages.detection.ism.learned.layout import CLASS
from eventcone_stages.detection.ism.learned.network import VotingNetwork
from eventcone_stages.detection.ism.learned.onnx_export import read_weights, to_onnx
from eventcone_stages.detection.ism.learned.quantising import CALIBRATION_CROPS, quantise_graph
from eventcone_stages.detection.ism.learned.trainer import Trainer
from eventcone_stages.detection.ism.learned.voter import SEARCH
from eventcone_stages.detection.ism.model_file import read_model
from eventcone_stages.detection.ism.votes import ModelMetadata
from eventcone_stages.errors import InputError, UsageError

LEARNING_RATE, FINE_TUNING_RATE = 0.005, 0.003
"""The peak update size, as a fraction of the norm of a layer's weights."""
MAX_WORKER_COUNT = 14
"""The processes that prepare batches for a GPU. On a CPU the network takes far longer than that."""


def train_learned(
    samples: list[TrainingSample],
    weights: np.ndarray,
    classes: tuple[str, ...],
    subclasses: tuple[str, ...],
    start_path: Path | None,
    steps: int,
    batch_size: int,
    checkpoint: Path,
    progress: ProgressCallback,
) -> tuple[ModelMetadata, dict[str, np.ndarray]]:
    """Train a model of `classes` and `subclasses` for `steps` on `samples` with sampling `weights`.

    Starts from the model at `start_path`, or from ImageNet weights, and resumes from `checkpoint` if it exists.
    """
    torch.manual_seed(0)
    network = VotingNetwork(len(classes), len(subclasses))
    if start_path:
        load_pretrained(network, classes, subclasses, start_path)
    elif not checkpoint.exists():
        network.load_imagenet_weights()
    trainer = Trainer(network, checkpoint, FINE_TUNING_RATE if start_path else LEARNING_RATE)
    sampler = CropSampler(samples, weights, classes, seed=trainer.step)
    worker_count = min(count_usable_cores() - 1, MAX_WORKER_COUNT) if trainer.device.type == "cuda" else 0
    losses = trainer.run_steps(stream_batches(sampler, subclasses, worker_count, batch_size), steps)
    for _ in progress(range(trainer.step, steps), f"Training from step {trainer.step} to {steps}"):
        next(losses)
    metadata = ModelMetadata(kind="learned", classes=classes, subclasses=subclasses, search=SEARCH)
    return metadata, export_network(trainer.average, sampler)


def export_network(network: VotingNetwork, sampler: CropSampler) -> dict[str, np.ndarray]:
    """Return the arrays of a model file for `network`, quantised on crops from `sampler`."""
    graph = to_onnx(network)
    quantised = quantise_graph(graph, (sampler.sample_crop().pixels for _ in range(CALIBRATION_CROPS)))
    return {"network": graph, "quantised": quantised}


def load_pretrained(network: VotingNetwork, classes: tuple[str, ...], subclasses: tuple[str, ...], start_path: Path) -> None:
    """Load all weights from the model at `start_path`. A new class is initialised to the mean of its classes, and a new
    subclass to zero.
    """
    metadata, arrays = read_model(start_path)
    if metadata.kind != "learned":
        raise UsageError(f"{start_path}: only a learned model can be fine-tuned")
    pretrained = read_weights(arrays["network"])
    state = network.state_dict()
    if missing := [name for name, value in state.items() if value.is_floating_point() and name not in pretrained]:
        raise InputError(f"{start_path}: the model's network lacks the weight {missing[0]}, so it cannot be fine-tuned")
    for name in ("occurrences.weight", "occurrences.bias"):
        shared, old_classes, old_subclasses = pretrained[name].tensor_split([CLASS.start, CLASS.start + len(metadata.classes)])
        rows = dict(zip(metadata.classes, old_classes, strict=True))
        subclass_rows = dict(zip(metadata.subclasses, old_subclasses, strict=True))
        new_rows = [rows.get(label, old_classes.mean(0)) for label in classes]
        new_rows += [subclass_rows.get(label, torch.zeros_like(shared[0])) for label in subclasses]
        pretrained[name] = torch.cat([shared, torch.stack(new_rows)])
    network.load_state_dict({name: pretrained.get(name, value) for name, value in state.items()})
