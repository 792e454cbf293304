"""Trains the plate and face network from random weights, on one CPU core. docs/redaction.md gives the command.

An interrupted run resumes from the checkpoint beside `--out`.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eventcone_stages.redaction.window_detector import CLASS_COUNT, FACE, PLATE, STRIDE_PX
from training.onnx_export import export_network
from training.redaction.window_data import WINDOW_PX, cut_window, load_images, make_targets

BATCH_SIZE, LEARNING_RATE, WARM_UP_STEPS, CHECKPOINT_STEPS = 32, 4e-3, 150, 250
SAMPLING_WEIGHTS = {PLATE: 0.62, FACE: 0.26, None: 0.12}
"""By class; None is background. Within a class, a set's weight is the square root of its image count."""


def make_layer(in_channels: int, out_channels: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class WindowNetwork(nn.Module):
    """(B, H, W, 3) uint8 BGR -> (B, CLASS_COUNT + 4, H/8, W/8): class logits, centre offset and log size."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(make_layer(3, 16, 2), make_layer(16, 24, 2), make_layer(24, 24), make_layer(24, 48, 2))
        self.middle = make_layer(48, 48)
        self.coarse = nn.Sequential(make_layer(48, 64, 2), make_layer(64, 64), make_layer(64, 64), make_layer(64, 48, kernel=1))
        self.head = nn.Sequential(make_layer(48, 48), nn.Conv2d(48, CLASS_COUNT + 4, 1))
        nn.init.constant_(self.head[1].bias[:CLASS_COUNT], -3.0)

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.fine((pixels.permute(0, 3, 1, 2).float() - 114) / 64)
        features = features + self.middle(features)
        return self.head(features + functional.interpolate(self.coarse(features), scale_factor=2.0))


def compute_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the focal loss of the classes plus the L1 loss of the boxes, per positive cell."""
    logits, labels = outputs[:, :CLASS_COUNT], targets[:, :CLASS_COUNT]
    is_positive = (labels == 1).float()
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, is_positive, reduction="none")
    class_loss = (cross_entropy * (logits.sigmoid() - is_positive).square() * (labels >= 0)).sum()
    box_loss = ((outputs[:, CLASS_COUNT:] - targets[:, CLASS_COUNT:]).abs() * is_positive.amax(1, keepdim=True)).sum()
    return (class_loss + 0.5 * box_loss) / is_positive.sum().clamp(min=1)


def make_batch(datasets: list, weights: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    windows, targets = [], []
    backdrops = [bgr for class_index, images in datasets if class_index is None for bgr, _ in images]
    for dataset_index in rng.choice(len(datasets), BATCH_SIZE, p=weights / weights.sum()):
        class_index, images = datasets[dataset_index]
        backdrop = backdrops[rng.integers(len(backdrops))]
        window, boxes = cut_window(images[rng.integers(len(images))], class_index, backdrop, rng)
        windows.append(window)
        targets.append(make_targets(boxes, class_index))
    return torch.from_numpy(np.stack(windows)), torch.from_numpy(np.stack(targets))


def train_network(datasets: list, step_count: int, checkpoint_path: Path) -> WindowNetwork:
    """Train on `datasets`, a list of (class index, images), for `step_count` steps."""
    network, first_step, losses = WindowNetwork().to(memory_format=torch.channels_last), 0, []
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.03, fused=True)
    if checkpoint_path.exists():
        first_step, network_state, optimizer_state = torch.load(checkpoint_path)
        network.load_state_dict(network_state)
        optimizer.load_state_dict(optimizer_state)
    totals = {index: sum(len(images) ** 0.5 for other, images in datasets if other == index) for index in SAMPLING_WEIGHTS}
    weights = np.array([SAMPLING_WEIGHTS[index] * len(images) ** 0.5 / totals[index] for index, images in datasets])
    for step in range(first_step + 1, step_count + 1):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP_STEPS, 1, 2 * (1 - step / step_count) + 0.01)
        windows, targets = make_batch(datasets, weights, np.random.default_rng(step))
        loss = compute_loss(network(windows), targets)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimizer.step()
        losses.append(loss.item())
        if step % CHECKPOINT_STEPS == 0:
            torch.save((step, network.state_dict(), optimizer.state_dict()), checkpoint_path.with_suffix(".part"))
            checkpoint_path.with_suffix(".part").replace(checkpoint_path)
            print(f"step {step}: loss {np.mean(losses[-CHECKPOINT_STEPS:]):.3f}, {time.process_time():.0f} CPU s", flush=True)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plates", type=Path, nargs="+", required=True, help="directories with VOC, COCO or YOLO labels")
    parser.add_argument("--faces", type=Path, nargs="+", required=True, help="likewise")
    parser.add_argument("--backgrounds", type=Path, nargs="+", required=True, help="directories of images with neither")
    parser.add_argument("--steps", type=int, default=7500)
    parser.add_argument("--out", type=Path, required=True, help="the ONNX file to write")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    datasets = []
    for class_index, directories in ((PLATE, arguments.plates), (FACE, arguments.faces), (None, arguments.backgrounds)):
        for directory in directories:
            images = load_images(directory, class_index, np.random.default_rng(0))
            datasets.append((class_index, images))
            print(f"{directory}: {len(images)} images, {sum(len(boxes) for _, boxes in images)} boxes", flush=True)
    network = train_network(datasets, arguments.steps, arguments.out.with_suffix(".checkpoint"))
    export_network(network, (1, WINDOW_PX, WINDOW_PX, 3), ["cells"], arguments.out, size_multiple=2 * STRIDE_PX)


if __name__ == "__main__":
    main()
