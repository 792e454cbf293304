"""The structured dtypes of the tables that the tracker's compiled loops use.

Frames are stored in a ring buffer: tick t is in slot `t % SLOTS`. Observations are a (SLOTS, capacity) table, with each
slot sorted by x. A hypothesis refers to at most one observation per slot. LLR is log-likelihood ratio.
"""

from typing import Any

import numpy as np

from eventcone_stages.lifting.colour import BIN_COUNT

Record = Any
"""One row of a table below."""

SLOTS = 128
"""Four seconds at 30 fps. At higher frame rates the history is shorter than requested."""
NONE: Any = np.int64(-1)
"""The sentinel for no row or no tick. A literal -1 would make Numba compile an additional specialization."""
X, Y, Z, VX, VY, VZ, WIDTH, HEIGHT = range(8)
"""State indices: the world position and velocity of the bottom centre of an upright rectangle, and its size in metres.
"""

MAX_SUBCLASSES = 32
SUBCLASS_DTYPE = np.dtype([("label", "i8"), ("driving", "?"), ("prior", "f8", 5)], align=True)
"""The class of a subclass, whether that is a vehicle, and its `SizePrior`."""

FRAME_DTYPE = np.dtype(
    [
        ("time_s", "f8"),
        ("step_s", "f8"),  # since the previous frame
        ("noise", "f8", (2, 2)),  # process noise of that step, for unit density
        ("detector_ran", "?"),
        ("pass_count", "i8"),  # detector passes so far, including this frame
        ("row_count", "i8"),  # the number of observations
        ("world_from_cam", "f8", (3, 4)),
        ("projection", "f8", (3, 4)),  # pixels from world
        ("lens", "f8", 4),  # fx, fy, cx, cy
        ("image_size", "f8", 2),  # width, height
        ("fixed", "?"),
        ("rotation_sigma_rad", "f8"),  # of the camera's rotation in that step
        ("ego_sigma_mps", "f8"),  # of the camera's velocity
        ("slope", "f8"),  # the sigma of vertical motion, as a fraction of horizontal motion
        ("speed_mps", "f8"),  # the ego speed
        ("lost_count", "i8"),  # lost poses so far, including this frame
    ],
    align=True,
)

OBSERVATION_DTYPE = np.dtype(
    [
        ("box", "f8", 4),
        ("centre_x", "f8"),  # of the part of the box inside the image
        ("score", "f8"),
        ("confidence", "f8"),  # the score, normalized to 0..1 for all detectors
        ("jitter", "f8", 2),  # the detector's relative frame-to-frame noise in width and height
        ("size_m", "f8", 3),  # this and the next six are copied from Objects
        ("offset_m", "f8", 3),
        ("offset_noise", "f8", 2),
        ("inverse_scale", "f8", 3),
        ("heading_rad", "f8"),
        ("truncated", "u1", 4),
        ("occluded", "u1", 4),  # includes truncated edges
        ("source_index", "i4"),  # its row in Objects
        ("label", "i4"),
        ("class_group", "i4"),  # equal for confusable labels; 0 for vehicles
        ("base_class", "i4"),  # its label if it is not a rider
        ("rider_prob", "f4"),  # the probability that it is a rider
        ("subclass_probs", "f4", MAX_SUBCLASSES),
        ("overlap_index", "i4"),  # the observation of the same frame with the largest footprint overlap
        ("overlap", "f4"),
        ("match_count", "i4"),  # the number of selected trajectories that matched it
        ("best_llr", "f4"),  # the highest of their log-likelihood ratios
        ("pool_index", "i4"),  # the selected hypothesis that it is assigned to
        ("identity_index", "i4"),  # the identity that it was, or would now be, reported under
        ("has_colours", "?"),
        ("colours", "f4", BIN_COUNT),
    ],
    align=True,
)

HYPOTHESIS_DTYPE = np.dtype(
    [
        ("state", "f8", 8),
        ("covariance", "f8", (8, 8)),
        ("model", "i8"),
        ("class_group", "i8"),
        ("first", "i8"),  # ticks of the first and last observation
        ("last", "i8"),
        ("length", "i8"),
        ("miss_penalty", "f8"),  # for the frames since the last observation on which a detection was expected
        ("selected_s", "f8"),  # when it was created or last selected
        ("selected", "?"),
        ("pruned", "?"),
        ("has_colours", "?"),
        ("rows", "i2", SLOTS),  # the observation's row in each slot, or NONE
        ("llrs", "f4", SLOTS),  # the log-likelihood ratio of each of those observations
        ("colours", "f4", BIN_COUNT),
    ],
    align=True,
)

VIEW_DTYPE = np.dtype(
    [("time_s", "f8"), ("pixel", "f8"), ("level_from_cam", "f8", (3, 3)), ("x_m", "f8"), ("z_m", "f8"), ("heading_rad", "f8")]
)
"""One frame's camera for the shape fit: a pixel as x / z, its rotation, and the position and heading of its level axes."""

SECTOR_COUNT = 5
"""The viewpoints of a vehicle: rear, half rear, side, half front and front."""
MAX_LABELS = 128
IDENTITY_DTYPE = np.dtype(
    [
        ("used", "?"),
        ("reported", "?"),  # on a committed frame
        ("parked", "?"),
        ("id", "i8"),  # 0 until it is first output
        ("pool_index", "i8"),  # the selected hypothesis that it is assigned to
        ("last_seen_s", "f8"),  # the time of its last committed observation
        ("state", "f8", 8),  # when it was last assigned
        ("state_s", "f8"),
        ("output_s", "f8"),  # the time of its last committed output
        ("position_m", "f8", 3),  # of that output
        ("travel", "f8", 4),  # the discounted sum of its velocities, and of their weights
        ("creep_mps", "f8"),  # this and the next are from that output
        ("side", "i8"),
        ("host_id", "i8"),  # the id of the vehicle of which it is a section, or 0
        ("class_group", "i8"),
        # Inverse scale over class height, from the ground plane: total weight, weighted sum, best weight, independent weight.
        ("ground_cues", "f8", 4),
        ("votes", "f4", MAX_LABELS),
        ("subclass_votes", "f8", MAX_SUBCLASSES + 1),  # the last is the total weight
        ("shape_s", "f8"),  # the time of the last view in the shape fit
        ("shape_weights", "f8", SECTOR_COUNT),
        ("shape_information", "f8", (SECTOR_COUNT, 4, 5)),  # weighted sums of normal equations
        ("shape_correction", "f8", 4),  # of world x and z in vehicle heights, of the log height, and of the heading
    ],
    align=True,
)

ANCHOR_DTYPE = np.dtype(
    [
        ("box", "f8", 4),
        ("weights_s", "f8", 4),  # of each edge
        ("noise", "f8"),  # the mean absolute error of an edge, as a fraction of the box's size
        ("standing_s", "f8"),  # how long the identity has been output at the box; 0 for no anchor
        ("displaced_s", "f8"),  # how long it has since been output elsewhere
        ("missing_s", "f8"),  # how long the box has been unoccluded with no detection
        ("seen_s", "f8"),  # the time of the last detection at the box
        ("is_occluded", "?"),
    ],
    align=True,
)

TRACK_OUTPUT_DTYPE = np.dtype(
    [
        ("identity_index", "i8"),
        ("id", "i8"),
        ("is_first_frame", "?"),  # the identity's first committed frame
        ("source_index", "i8"),  # the row in Objects of a confident, unoccluded observation, or NONE
        ("label", "i8"),
        ("subclass", "i8"),  # or NONE
        ("prior", "f8", 5),  # a `SizePrior`
        ("box", "f8", 4),
        ("score", "f8"),
        ("position_m", "f8", 3),
        ("velocity_mps", "f8", 3),
        ("range_m", "f8"),
        ("range_sigma_m", "f8"),
        ("speed_mps", "f8"),
        ("speed_sigma_mps", "f8"),
        ("heading_rad", "f8"),
        ("heading_from_motion", "?"),
        ("ground_gain", "f8"),  # the weight of the ground plane in the size, from 0 to 1
        ("size_m", "f8", 3),
        ("creep_mps", "f8"),  # a vehicle's speed in the camera's direction, if it is of typical size; NaN if imprecise
        ("side", "i8"),  # of the camera: 0 for left, 1 for right
        ("undersized", "?"),  # the ground plane shows that it is too small to be a whole vehicle
        ("parked", "?"),
        ("observed", "?"),
    ],
    align=True,
)


def ensure_capacity(table: np.ndarray, capacity: int) -> np.ndarray:
    """Return `table` if its last axis has at least `capacity` rows, or else a copy with 50% spare capacity."""
    if table.shape[-1] >= capacity:
        return table
    resized = np.zeros((*table.shape[:-1], capacity + capacity // 2), table.dtype)
    resized[..., : table.shape[-1]] = table
    return resized
