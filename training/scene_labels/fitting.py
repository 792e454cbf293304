"""Trains the scene network."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from training.scene_labels.augmentation import Augmenter
from training.scene_labels.network import SceneModel
from training.scene_labels.sources import SceneSample

BATCH_SIZE, LEARNING_RATE, WARM_UP_STEPS, CHECKPOINT_STEPS = 12, 2e-3, 50, 100
SAMPLING_WEIGHTS = {
    "romania": 13,
    "driveai": 14,
    "street-view": 17,
    "manaus": 11,
    "overhead": 16,
    "montreal": 7,
    "nepal": 3,
    "openimages": 4,
    "rendered": 15,
}
LABEL_WEIGHTS = torch.tensor([1.0, 1.0, 1.3, 1.0, 1.0])
"""Pavement is rare."""
CONTEXT_WEIGHT = 0.1


def compute_context_loss(outputs: list[Tensor], boxes: list[np.ndarray]) -> Tensor:
    """Return the negative log-likelihood of the bottom centres and heights of each image's `boxes`."""
    rows = torch.from_numpy(np.vstack([np.c_[np.full(len(each), index), each] for index, each in enumerate(boxes)])).float()
    image_indices, left, top, right, bottom, groups = rows.T
    x = (left + right) / 2
    is_inside = (x > 0) & (x < 1) & (bottom < 1) & (bottom > top.clamp(min=0))
    indices = image_indices[is_inside].long(), groups[is_inside].long()
    points = torch.stack([x, bottom], 1)[is_inside, None, None] * 2 - 1
    maps = torch.stack(outputs[:2], 2)[indices]
    log_density, log_height = functional.grid_sample(maps, points, padding_mode="border", align_corners=False).flatten(1).T
    log_sigma = outputs[2][indices]
    # A Laplace distribution, since trucks and occluded objects are outliers.
    losses = 2**0.5 * ((bottom - top)[is_inside].log() - log_height).abs() / log_sigma.exp() + log_sigma - log_density
    weights = indices[0].bincount()[indices[0]] ** -0.5
    return (weights * losses).sum() / (weights.sum() + 1e-6)


def fit_model(samples: list[SceneSample], step_count: int, checkpoint_path: Path) -> SceneModel:
    """Train on `samples` for `step_count` steps, resuming from `checkpoint_path` if it exists."""
    torch.manual_seed(0)
    model, first_step = SceneModel().to(memory_format=torch.channels_last), 0
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], weight_decay=0.02, fused=True)
    if checkpoint_path.exists():
        first_step, model_state, optimizer_state = torch.load(checkpoint_path)
        model.load_state_dict(model_state)
        optimizer.load_state_dict(optimizer_state)
    rng = np.random.default_rng(first_step)
    augmenter, sources = Augmenter(samples, rng), [sample.name.partition("/")[0] for sample in samples]
    source_sizes = Counter(sources)
    weights, losses = np.array([SAMPLING_WEIGHTS[source] / source_sizes[source] for source in sources]), []
    for step in range(first_step + 1, step_count + 1):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP_STEPS, 1 - (step - 1) / step_count)
        batch = rng.choice(len(samples), BATCH_SIZE, p=weights / weights.sum())
        images, targets, boxes = zip(*(augmenter.augment_sample(samples[index]) for index in batch), strict=True)
        log_labels, *outputs = model(torch.from_numpy(np.array(images)).permute(0, 3, 1, 2).float())
        label_loss = -((torch.from_numpy(np.array(targets)) * log_labels.permute(0, 2, 3, 1)) @ LABEL_WEIGHTS).mean()
        context_loss = compute_context_loss(outputs, boxes)
        optimizer.zero_grad()
        (label_loss + CONTEXT_WEIGHT * context_loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()
        losses.append((label_loss.item(), context_loss.item()))
        if step % CHECKPOINT_STEPS == 0 or step == step_count:
            torch.save((step, model.state_dict(), optimizer.state_dict()), checkpoint_path.with_suffix(".partial"))
            checkpoint_path.with_suffix(".partial").replace(checkpoint_path)
            print(f"step {step}: label and context losses {np.mean(losses[-CHECKPOINT_STEPS:], axis=0).round(3)}", flush=True)
    return model.eval()
