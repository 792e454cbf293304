"""The appearance network, and its contrastive training."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eventcone_stages.appearance.views import HEAD_CELL_COUNT, VIEW_PX
from eventcone_stages.detection.ism.learned.network import GREY, Conv, VotingNetwork
from eventcone_stages.detection.ism.learned.trainer import Muon
from eventcone_stages.media.blur import pixelate_image
from training.appearance.crops import STORED_PX

PAIR_COUNT, SINGLE_COUNT = 26, 30
"""The objects in a batch, which has two views of each."""
LEARNING_RATES, WARM_UP_STEPS = (0.003, 0.0015), 40
"""The rates are of Muon and of AdamW."""
PHASES = ((1200, 1.0), (360, 1.8))
"""The step count and the augmentation strength of each."""
HEAD_CHANNELS, EMBEDDING_SIZE, TEMPERATURE = 192, 128, 0.08
LEVELS = np.linspace(0, 1, 256)[:, None]


class AppearanceNetwork(nn.Module):
    """MobileNetV4 from ImageNet weights, without its last stride and its last two blocks."""

    def __init__(self) -> None:
        super().__init__()
        pretrained = VotingNetwork(1)
        pretrained.load_imagenet_weights()
        pretrained.blocks[3][0].dw_mid.conv.stride = (1, 1)
        self.frozen = nn.Sequential(pretrained.stem, pretrained.blocks[0]).requires_grad_(False)
        self.levels = nn.Sequential(*pretrained.blocks[1:3], pretrained.blocks[3][:4], Conv(128, HEAD_CHANNELS))
        self.head = nn.Sequential(nn.Linear(2 * HEAD_CHANNELS, EMBEDDING_SIZE), nn.BatchNorm1d(EMBEDDING_SIZE))

    def compute_features(self, crops: Tensor) -> Tensor:
        """Map (B, H, W, 3) uint8 BGR `crops` to (B, 2 `HEAD_CHANNELS`) means over their upper and lower halves."""
        maps = self.levels(self.frozen.eval()(crops.float().permute(0, 3, 1, 2) - GREY))
        return torch.cat([half.mean((2, 3)) for half in maps.chunk(2, dim=2)], dim=1)


def augment_view(stored: np.ndarray, background: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Return a network input from `stored`, with another box, viewpoint, exposure and distance, and part of `background`.

    `strength` scales the changes of geometry and of tone.
    """
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
    moved = (corners - 0.5) * np.exp(strength * (rng.normal(0, 0.1) + rng.normal(0, 0.06, 2))) * (rng.choice([-1, 1]), 1)
    moved += rng.normal(0.5, 0.03, 2) + strength * rng.normal(0, 0.04, (4, 2))
    homography = cv2.getPerspectiveTransform(corners * STORED_PX, np.float32(moved * VIEW_PX))
    view = cv2.warpPerspective(stored, homography, (VIEW_PX, VIEW_PX), borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.5:  # Otherwise the background would identify a single view.
        y, x = np.ogrid[-1 : 1 : VIEW_PX * 1j, -1 : 1 : VIEW_PX * 1j]
        weights = np.float32(np.clip(4 * (1 - np.abs(x * rng.uniform(0.9, 1.3)) ** 3 - y**4), 0, 1))
        corner = cv2.resize(background[:: rng.choice([-1, 1])][:16, :16], (VIEW_PX, VIEW_PX))
        view = cv2.blendLinear(view, corner, weights, 1 - weights)
    if rng.random() < 0.2:
        row, column = rng.integers(VIEW_PX // 2, VIEW_PX), rng.integers(-VIEW_PX // 2, VIEW_PX // 2)
        columns = slice(column, None) if column < 0 else slice(column)
        view[row:, columns] = background[: VIEW_PX - row, :VIEW_PX][:, columns]
    if rng.random() < 0.4:  # As `crop_view` hides a head.
        head = view[: rng.integers(VIEW_PX // 6, VIEW_PX * 2 // 5)]
        head[:] = pixelate_image(head, VIEW_PX / HEAD_CELL_COUNT)
    saturation = np.exp(strength * rng.normal(0, 0.2))
    curve = LEVELS ** np.exp(strength * rng.normal(0, 0.2)) * np.exp(rng.normal(0, 0.12) + strength * rng.normal(0, 0.035, 3))
    curve = 0.5 + (curve - 0.5) * np.exp(max(strength - 1, 0) * rng.normal(0.1, 0.25))
    view = cv2.transform(view, saturation * np.eye(3) + (1 - saturation) / 3)
    view = cv2.LUT(view, np.uint8(255 * curve.clip(0, 1))[None])
    if rng.random() < 0.5:
        size = (rng.uniform(0.3, 1) * rng.uniform(0.6, 1, 2) * VIEW_PX).astype(int).tolist()
        view = cv2.resize(cv2.resize(view, size, interpolation=cv2.INTER_AREA), (VIEW_PX, VIEW_PX))
    return view


def sample_batch(pairs: np.ndarray, singles: np.ndarray, strength: float, rng: np.random.Generator) -> Tensor:
    """Return (2 N, H, W, 3) views, of which consecutive ones show the same object."""
    objects = [*pairs[rng.choice(len(pairs), PAIR_COUNT, replace=False)]]
    objects += [singles[[index, index]] for index in rng.choice(len(singles), SINGLE_COUNT, replace=False)]
    objects = [views[..., rng.permutation(3)] if rng.random() < 0.25 else views for views in objects]  # a new colour
    views = [augment_view(view, singles[rng.integers(len(singles))], strength, rng) for views in objects for view in views]
    return torch.from_numpy(np.array(views))


def fit_network(network: AppearanceNetwork, pairs: np.ndarray, singles: np.ndarray, step_count: int, strength: float) -> None:
    """Train `network` for `step_count` steps on the (N, 2, H, W, 3) `pairs` and the (M, H, W, 3) `singles`."""
    network.to(memory_format=torch.channels_last).train()
    rng, losses = np.random.default_rng(step_count), []
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [[weight for weight in trained if (weight.ndim == 4 and weight.shape[1] > 1) == flag] for flag in (True, False)]
    optimisers = [Muon(groups[0], {}), torch.optim.AdamW(groups[1], weight_decay=0, fused=True)]
    for step in range(1, step_count + 1):
        embeddings = functional.normalize(network.head(network.compute_features(sample_batch(pairs, singles, strength, rng))))
        logits = (embeddings @ embeddings.T / TEMPERATURE).fill_diagonal_(-torch.inf)
        loss = functional.cross_entropy(logits, torch.arange(len(logits)) ^ 1)
        network.zero_grad()
        loss.backward()
        for optimiser, rate in zip(optimisers, LEARNING_RATES, strict=True):
            optimiser.param_groups[0]["lr"] = rate * min(step / WARM_UP_STEPS, 1 - (step - 1) / step_count)
            optimiser.step()
        losses.append(loss.item())
        if step % 50 == 0:
            print(f"step {step}: loss {np.mean(losses[-50:]):.3f}", flush=True)
    network.eval()
