"""Measures whether the road users before a fixed camera are too dense to be told apart at its frame rate."""

import numpy as np

from eventcone_stages.events.path_speed import MIN_MOVING_MPS
from eventcone_stages.messages import TrackFrame

RADIUS_STEPS, MIN_NEIGHBOUR_COUNT = 2.0, 2
"""A track's step is ambiguous if this many other tracks are within this multiple of its length in the image."""


def count_ambiguous_steps(previous: TrackFrame, tracks: TrackFrame) -> tuple[int, int]:
    """Return the number of ambiguous steps of moving tracks from the frame `previous` to `tracks`, and of all their steps."""
    _, previous_rows, rows = np.intersect1d(previous.ids, tracks.ids, assume_unique=True, return_indices=True)
    previous_centres, centres = (frame.boxes @ np.array([1, 1j, 1, 1j]) / 2 for frame in (previous, tracks))
    radii_px = RADIUS_STEPS * abs(centres[rows] - previous_centres[previous_rows])
    neighbour_counts = (abs(centres[rows, None] - centres) < radii_px[:, None]).sum(axis=1) - 1
    is_moving = ~(tracks.speed_mps[rows] < MIN_MOVING_MPS)
    return int((is_moving & (neighbour_counts >= MIN_NEIGHBOUR_COUNT)).sum()), int(is_moving.sum())
