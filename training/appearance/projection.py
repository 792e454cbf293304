"""Fits the PCA and Fisher subspace of the network's features, and makes it the last layer."""

from itertools import product

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eventcone_stages.appearance.views import VIEW_PX
from eventcone_stages.tracking.subspace import fit_subspace
from training.appearance.colours import ColourHead
from training.appearance.fitting import PHASES, AppearanceNetwork, sample_batch

BATCH_COUNT = 40
COMPONENT_COUNTS, DIRECTION_COUNTS, SHRINKAGES = (96, 192), (48, 96), (0.1, 0.5)
"""The candidates, of which the validation vehicles choose one."""


class ProjectedNetwork(nn.Module):
    def __init__(self, network: AppearanceNetwork, mean: Tensor, directions: Tensor, colour_head: ColourHead) -> None:
        super().__init__()
        self.network, self.mean, self.directions = network, nn.Buffer(mean), nn.Buffer(directions)
        self.colour_head = colour_head

    def project_features(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.directions

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map one (H, W, 3) view to its (D,) coordinates in the subspace, and the probabilities of its colour."""
        features = self.network.compute_features(pixels[None])
        logits = self.colour_head.linear(self.colour_head.compute_inputs(pixels[None], features))
        return self.project_features(features)[0], logits[0].softmax(0)


@torch.no_grad()
def fit_projection(
    network: AppearanceNetwork, colour_head: ColourHead, pairs: np.ndarray, singles: np.ndarray, validation_pairs: np.ndarray
) -> ProjectedNetwork:
    """Return `network` with the subspace of its training views that ranks the most `validation_pairs` first."""
    rng = np.random.default_rng(1)
    features = torch.cat(
        [network.compute_features(sample_batch(pairs, singles, PHASES[-1][1], rng)) for _ in range(BATCH_COUNT)]
    )
    views = [cv2.resize(view, (VIEW_PX, VIEW_PX), interpolation=cv2.INTER_AREA) for pair in validation_pairs for view in pair]
    validation_features, candidates = network.compute_features(torch.from_numpy(np.array(views))), []
    for sizes in product(COMPONENT_COUNTS, DIRECTION_COUNTS, SHRINKAGES):
        directions = fit_subspace(features.numpy(), np.arange(len(features)) // 2, *sizes)
        projected = ProjectedNetwork(network, features.mean(0), torch.from_numpy(directions).float(), colour_head)
        vectors = functional.normalize(projected.project_features(validation_features))
        similarities, expected = vectors[::2] @ vectors[1::2].T, torch.arange(len(validation_pairs))
        accuracy = np.mean([(similarities.argmax(axis) == expected).numpy() for axis in (0, 1)])
        print(f"components, directions and shrinkage {sizes}: {accuracy:.1%} first")
        candidates.append((accuracy, projected))
    return max(candidates, key=lambda candidate: candidate[0])[1]
