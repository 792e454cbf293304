"""Patch descriptors. Each has zero mean and unit length, so a dot product is a correlation."""

from functools import cache
from typing import Literal

import numpy as np

from eventcone_stages.detection.ism.classic.points import PATCH_SIZE

Descriptor = Literal["patch", "shape_context"]
ORIENTATIONS = 4
RINGS = ((0.0, 1), (0.42, 6), (0.85, 10))
"""The shape context's bins: each ring's radius, as a fraction of the patch's, and its number of sectors."""


def describe_patches(patches: np.ndarray, descriptor_type: Descriptor) -> np.ndarray:
    """Return (N, D) float32 descriptors of `descriptor_type` for (N, PATCH_SIZE, PATCH_SIZE) `patches`."""
    rows = patches.reshape(-1, PATCH_SIZE**2) if descriptor_type == "patch" else _compute_shape_context(patches)
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-6))


def _compute_shape_context(patches: np.ndarray) -> np.ndarray:
    """Return a log-polar histogram of edge orientations, invariant to edge polarity."""
    dy, dx = (gradient.reshape(-1, PATCH_SIZE**2) for gradient in np.gradient(patches, axis=(1, 2)))
    energy = dx * dx + dy * dy + np.float32(1e-6)
    cosine, sine = (dx * dx - dy * dy) / energy, 2 * dx * dy / energy  # of twice the angle
    magnitude = np.sqrt(energy)
    channels = [(magnitude * np.maximum(part, 0) ** 2) @ _get_bins() for part in (cosine, sine, -cosine, -sine)]
    return np.sqrt(np.concatenate(channels, axis=1))


@cache
def _get_bins() -> np.ndarray:
    """Return the (PATCH_SIZE**2, bins) soft bin membership."""
    pixels = np.stack(np.meshgrid(*[np.linspace(-1, 1, PATCH_SIZE)] * 2), axis=-1).reshape(-1, 1, 2)
    bins = []
    for radius, sectors in RINGS:
        angles = np.arange(sectors) * 2 * np.pi / sectors
        centres = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        bins.append(np.exp(-0.5 * ((pixels - centres) ** 2).sum(axis=2) / (0.14 + 0.1 * radius) ** 2))
    weights = np.concatenate(bins, axis=1)
    return (weights / weights.sum(axis=0)).astype(np.float32)
