"""The subclass network, and its training."""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from eventcone_stages.core.files import write_atomically
from eventcone_stages.detection.ism.learned.augmentation import augment_photometric, simulate_night
from eventcone_stages.detection.ism.learned.network import GREY, Conv, VotingNetwork
from eventcone_stages.detection.ism.learned.trainer import Muon
from eventcone_stages.detection.subclass_classifier import CROP_PX, MIN_SIDE_PX, SUBCLASSES
from training.subclasses.crops import CONTEXT, STORED_PX

BATCH_SIZE, WARM_UP_STEPS, CHECKPOINT_STEPS = 64, 60, 200
LEARNING_RATES = (0.003, 0.0015)
"""Of Muon and of AdamW."""
HEAD_CHANNELS, LABEL_SMOOTHING = 384, 0.02
TRAFFIC_PRIORS = (0.45, 0.25, 0.06, 0.04, 0.03, 0.06, 0.08, 0.03)
"""Of `SUBCLASSES` in mixed traffic. Rare subclasses are oversampled in training, and the output is corrected to these."""


class SubclassNetwork(nn.Module):
    """MobileNetV4 from ImageNet weights, with a new head."""

    def __init__(self) -> None:
        super().__init__()
        pretrained = VotingNetwork(1)
        pretrained.load_imagenet_weights()
        self.frozen = nn.Sequential(pretrained.stem, pretrained.blocks[0]).requires_grad_(False)
        self.levels = nn.Sequential(*pretrained.blocks[1:], Conv(128, HEAD_CHANNELS))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(HEAD_CHANNELS, len(SUBCLASSES)))

    def compute_logits(self, crops: Tensor) -> Tensor:
        """Map (B, H, W, 3) uint8 BGR `crops` to (B, K) logits."""
        return self.head(self.levels(self.frozen.eval()(crops.float().permute(0, 3, 1, 2) - GREY)).mean((2, 3)))

    def forward(self, pixels: Tensor) -> Tensor:
        """Map one (H, W, 3) crop to (K,) probabilities."""
        return self.compute_logits(pixels[None])[0].softmax(0)


def augment_crop(stored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a network input from the `stored` crop, with a detector's box error, an occluder, distance and poor light."""
    scales = CROP_PX / STORED_PX * CONTEXT * np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.07, 2)) * (rng.choice([-1, 1]), 1)
    linear = scales[:, None] * cv2.getRotationMatrix2D((0, 0), rng.normal(0, 4), 1)[:, :2]
    offset = CROP_PX * rng.normal(0.5, 0.04, 2) - linear.sum(1) * STORED_PX / 2
    crop = cv2.warpAffine(stored, np.c_[linear, offset], (CROP_PX, CROP_PX), borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.2:
        row, column = rng.integers(CROP_PX // 3, CROP_PX), rng.integers(-CROP_PX // 2, CROP_PX // 2)
        crop[row:, slice(column, None) if column < 0 else slice(column)] = rng.integers(0, 200) + rng.integers(0, 50, 3)
    if rng.random() < 0.06:
        crop = simulate_night(crop, np.array([[0.1, 0.1, 0.9, 0.9]]) * CROP_PX, rng)
    side_px = int(np.exp(rng.uniform(np.log(1.3 * MIN_SIDE_PX), np.log(CROP_PX)))) if rng.random() < 0.3 else CROP_PX
    crop = augment_photometric(cv2.resize(crop, (side_px, side_px), interpolation=cv2.INTER_AREA), rng)
    return cv2.resize(crop, (CROP_PX, CROP_PX))


def compute_sampling_weights(possible: np.ndarray) -> np.ndarray:
    """Return (N,) weights for one set's (N, K) `possible` subclasses: more for rare labels, and less for vague ones."""
    _, group_indices, counts = np.unique(possible, axis=0, return_inverse=True, return_counts=True)
    return (np.maximum(counts, 50)[group_indices] ** -0.5) / np.maximum(possible.sum(1) - 1, 1)


def fit_network(sets: list[dict[str, np.ndarray]], step_count: int, checkpoint_path: Path) -> SubclassNetwork:
    """Train on the `sets` from `extract_crops` for `step_count` steps, resuming from `checkpoint_path` if it exists."""
    torch.manual_seed(0)
    network, first_step = SubclassNetwork().to(memory_format=torch.channels_last), 0
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [[weight for weight in trained if (weight.ndim == 4 and weight.shape[1] > 1) == flag] for flag in (True, False)]
    optimisers = [Muon(groups[0], {}), torch.optim.AdamW(groups[1], weight_decay=0, fused=True)]
    parts = [network, *optimisers]
    if checkpoint_path.exists():
        first_step, *states = torch.load(checkpoint_path)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    crops, possible = [crop for each in sets for crop in each["pixels"]], np.concatenate([each["possible"] for each in sets])
    weights, rng = (
        np.concatenate([compute_sampling_weights(each["possible"]) for each in sets]),
        np.random.default_rng(first_step),
    )

    def predict_batch() -> tuple[Tensor, Tensor]:
        indices = rng.choice(len(crops), BATCH_SIZE, p=weights / weights.sum())
        batch = torch.from_numpy(np.array([augment_crop(crops[index], rng) for index in indices]))
        return network.compute_logits(batch).log_softmax(1), torch.from_numpy(possible[indices])

    losses = []
    for step in range(first_step + 1, step_count + 1):
        log_probabilities, is_possible = predict_batch()
        loss = -log_probabilities.masked_fill(~is_possible, -torch.inf).logsumexp(1).mean()
        network.zero_grad()
        (loss - LABEL_SMOOTHING * log_probabilities.mean()).backward()
        for optimiser, rate in zip(optimisers, LEARNING_RATES, strict=True):
            optimiser.param_groups[0]["lr"] = rate * min(step / WARM_UP_STEPS, 1 - (step - 1) / step_count)
            optimiser.step()
        losses.append(loss.item())
        if step % CHECKPOINT_STEPS == 0 or step == step_count:
            with write_atomically(checkpoint_path) as path, path.open("wb") as file:
                torch.save((step, *(part.state_dict() for part in parts)), file)
            print(f"step {step}: loss {np.mean(losses[-CHECKPOINT_STEPS:]):.3f}", flush=True)
    network.eval()
    with torch.no_grad():
        training_priors = torch.cat([predict_batch()[0].exp() for _ in range(30)]).mean(0)
        network.head[-1].bias += (torch.tensor(TRAFFIC_PRIORS) / training_priors).log()
    return network
