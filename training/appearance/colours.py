"""Fits the colour head: a softmax regression on the appearance network's features."""

from pathlib import Path

import cv2
import numpy as np
import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional

from eventcone_stages.appearance.descriptor import COLOR_NAMES
from training.appearance.fitting import HEAD_CHANNELS, AppearanceNetwork, augment_view

LABELS_PATH, SINGLES_STRIDE = Path(__file__).with_name("colours.yaml"), 12
VIEW_COUNT, STRENGTH, WEIGHT_DECAY = 8, 0.6, 0.003
KERNEL_SIGMA, FEATURE_WEIGHT, HISTOGRAM_WEIGHT = 15.0, 0.5, 6.0
PRIMARIES = ("blue", "green", "red")
"""In the order of the channels. Permuting those turns one into another, which balances them."""


class ColourHead(nn.Module):
    """The network's features ignore much of a view's tone, so soft colour histograms of its middle are added to them."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        hues = [(hue, saturation, value) for hue in range(0, 360, 30) for saturation in (0.4, 0.8) for value in (70, 140, 220)]
        palette = cv2.cvtColor(np.float32([[*hues, *((0, 0, value) for value in range(10, 256, 30))]]), cv2.COLOR_HSV2BGR)
        centres = torch.from_numpy(palette[0])
        precision = (
            torch.eye(3) - 2 / 9
        ) / KERNEL_SIGMA**2  # The squared mean difference, plus the squared deviations from it.
        self.kernel_weights = nn.Buffer(precision @ centres.T)
        self.kernel_biases = nn.Buffer(-(centres @ precision * centres).sum(1) / 2)
        self.linear = nn.Linear(feature_count + 2 * len(centres), len(COLOR_NAMES) + 1)

    def compute_inputs(self, crops: Tensor, features: Tensor) -> Tensor:
        """Map (B, H, W, 3) uint8 BGR `crops` and their (B, F) `features` to the inputs of `linear`."""
        pixels = crops[:, 12:52:2, 12:52:4].float().reshape(len(crops), 2, -1, 3)
        histograms = (pixels @ self.kernel_weights + self.kernel_biases).softmax(3).mean(2).sqrt()
        return torch.cat([FEATURE_WEIGHT * features, HISTOGRAM_WEIGHT * histograms.flatten(1)], dim=1)


def fit_colour_head(network: AppearanceNetwork, pairs: np.ndarray, singles: np.ndarray) -> ColourHead:
    """Return the head that gives the logits of `COLOR_NAMES`, then that of an unknown colour."""
    labels, rng, views, names = yaml.safe_load(LABELS_PATH.read_text()), np.random.default_rng(0), [], []
    for key, objects in {"pairs": pairs, "singles": singles[::SINGLES_STRIDE, None]}.items():
        for name, indices in labels[key].items():
            for crops in objects[np.repeat([int(index) for index in indices.split()], VIEW_COUNT)]:
                order = rng.permutation(3) if name in PRIMARIES and rng.random() < 0.4 else np.arange(3)
                views.append(augment_view(rng.choice(crops)[..., order], singles[rng.integers(len(singles))], STRENGTH, rng))
                names.append(PRIMARIES[list(order).index(PRIMARIES.index(name))] if name in PRIMARIES else name)
    head, batches = ColourHead(2 * HEAD_CHANNELS), torch.from_numpy(np.array(views)).split(128)
    with torch.no_grad():
        features = torch.cat([head.compute_inputs(batch, network.compute_features(batch)) for batch in batches])
    targets, mean = torch.tensor([(*COLOR_NAMES, "unknown").index(name) for name in names]), features.mean(0)
    class_weights = targets.bincount() ** -0.75
    linear = head.linear
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimiser.zero_grad()
        loss = (
            functional.cross_entropy(linear(features - mean), targets, class_weights)
            + WEIGHT_DECAY * linear.weight.square().sum()
        )
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    linear.bias.data -= linear.weight.data @ mean
    return head
