"""Motion models for pedestrians and vehicles, and the parameters that score an observation for a trajectory.

This is the only module that uses filterpy. An LLR is the natural logarithm of a likelihood ratio.
"""

from functools import cache, lru_cache
from importlib.metadata import distribution
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any, NamedTuple

import numpy as np

from eventcone_stages.core.object_classes import MAX_SPEEDS_MPS


class MotionModel(NamedTuple):
    """The parameters of one motion type. The defaults are for a pedestrian."""

    speed_along_mps: float = 1.2
    """The opening of the event cone: the sigma of a new object's velocity along the optical axis."""
    speed_across_mps: float = 1.2
    process_noise_along: float = 0.5
    """The velocity random walk along the heading, in m/s after one second."""
    process_noise_across: float = 0.5
    width_drift: float = 0.1
    """The relative random walk of the state's width in one second."""
    height_drift: float = 0.03
    lateral_noise: float = 0.1
    """The sigma of a box's left and right edges, as a fraction of its width."""
    vertical_noise: float = 0.025
    """The sigma of its top and bottom edges, as a fraction of its height."""
    jitter_noise: float = 1.0
    """The multiple of the detector's measured jitter that is added to those two."""
    low_score_noise: float = 1.0
    """The relative increase in edge noise from the highest confidence to the lowest."""
    match_llr: float = 6.0
    """The LLR of an observation exactly at its prediction, relative to starting a new trajectory with it."""
    student_t_dof: float = 8.0
    """Degrees of freedom of the Student's t distribution of innovations, since boxes have occasional outliers."""
    gap_cost: float = 1.0
    """Multiplies the logarithm of one plus the number of detector passes without a match."""
    miss_cost: float = 0.3
    """The cost per 0.1 s in which the object is unoccluded and undetected."""
    exit_cost: float = 1.0
    """The cost per 0.1 s in which it is outside the image."""
    max_miss_penalty: float = 4.0
    """The cap on the cost of unoccluded misses, since posts and trees also occlude objects."""
    confidence_gain: float = 4.0
    """The LLR difference between the highest confidence and the lowest."""
    vehicle_cost: float = np.inf
    """The cost of matching a detection of a vehicle class, for a trajectory of another class."""
    colour_gain: float = 25.0
    """The LLR per unit of the Bhattacharyya coefficient above `colour_baseline`."""
    colour_baseline: float = 0.88
    confident_llr: float = 4.0
    """A match with a lower LLR, or with a competing match, also creates alternative hypotheses."""
    init_confidence: float = 0.65
    """Less confident detections extend trajectories but never start one."""
    cost: float = 0.5
    """The fixed cost of a trajectory."""
    birth_cost: float = 6.0
    """The cost of starting away from the image border, where objects rarely first appear."""
    min_llr: float = -4.0
    """The lowest LLR at which a match is tried, since later observations may confirm it."""
    sharing_cost: float = 1.0
    """The cost of two trajectories sharing an observation, in addition to the lower of their LLRs."""
    exclusion: float = 2.0
    """The weaker of two trajectories loses its LLR times this and their footprint overlap."""
    memory_s: float = 4.0
    """The time constant with which LLRs decay."""
    keep_s: float = 0.6
    """A hypothesis that has not been selected for this long is dropped."""
    backward_s: float = 1.5
    """How far a hypothesis is extended backward from an observation, before it is merged with an existing history."""
    gap_s: float = 2.5
    """The maximum time for which a trajectory continues without an observation."""
    baseline: float = 0.5
    """Detections above this confidence are evidence for a trajectory, and the others against it."""
    occluded_baseline: float = 0.5
    """The same for a partly occluded detection of a moving object, from which a low score is expected."""
    support: float = 0.3
    """The sum of confidences above `baseline` at which a trajectory is reported."""
    lookahead_support: float = 1.7
    """The addition to `support` for a frame with one second of lookahead."""
    prior_support: float = 1.0
    """The initial support of an identity that has been reported before."""
    coast_s: float = 0.15
    """How long a lost object is reported at its predicted position, when there is no later observation."""
    occluded_coast_s: float = 0.6
    """The same while nearer boxes cover that position."""
    smooth_s: float = 0.2
    """The smoothing time of a box's position."""
    smooth_jitter_s: float = 3.0
    """The additional smoothing time per unit of detector jitter."""
    smooth_shape_s: float = 0.3
    """The smoothing time of a box's shape, which varies with the stride."""
    accel_sigma_mps2: float = 0.8
    """The unmodelled acceleration in the velocity estimate."""
    max_speed_mps: float = MAX_SPEEDS_MPS["walking"]
    """A higher speed is a box error, and is not reported."""


WALKING, RIDING, DRIVING, PARKED = range(4)
_VEHICLE = MotionModel(
    speed_along_mps=10.0,
    speed_across_mps=5.0,
    process_noise_along=2.0,
    process_noise_across=1.2,
    width_drift=0.2,
    height_drift=0.05,
    lateral_noise=0.07,
    vertical_noise=0.05,
    match_llr=8.0,
    confident_llr=6.0,
    birth_cost=4.0,
    init_confidence=0.4,
    lookahead_support=1.2,
    baseline=0.35,
    occluded_baseline=0.25,
    coast_s=0.05,
    occluded_coast_s=0.0,
    smooth_s=0.06,
    smooth_shape_s=0.06,
    accel_sigma_mps2=1.5,
    max_speed_mps=MAX_SPEEDS_MPS["driving"],
)
MODELS = (
    MotionModel(),
    MotionModel(
        speed_along_mps=7.0,
        speed_across_mps=5.0,
        process_noise_along=1.5,
        process_noise_across=1.0,
        match_llr=7.0,
        init_confidence=_VEHICLE.init_confidence,
        baseline=_VEHICLE.baseline,
        occluded_baseline=_VEHICLE.baseline,
        lookahead_support=_VEHICLE.lookahead_support,
        vehicle_cost=1.0,
        smooth_s=0.1,
        max_speed_mps=MAX_SPEEDS_MPS["riding"],
    ),
    _VEHICLE,
    _VEHICLE._replace(speed_along_mps=0.5, speed_across_mps=0.3, process_noise_along=0.3, process_noise_across=0.3),
)
"""The event cone is circular for walking, wide for riding, elongated along the heading for driving, and a cylinder for
parking.
"""


def to_records(models: tuple[MotionModel, ...]) -> np.ndarray:
    """Return `models` as a structured array for the compiled loops."""
    return np.array(list(models), np.dtype([(name, float) for name in MotionModel._fields], align=True))


@lru_cache(maxsize=256)
def get_process_noise(step_s: float) -> np.ndarray:
    """Return the (2, 2) position and velocity covariance that unit white-noise acceleration adds in `step_s`."""
    return _load_discretization().Q_continuous_white_noise(2, step_s)


@cache
def _load_discretization() -> Any:
    """Load one module of filterpy by its file. The package imports most of SciPy, which takes 0.9 s and 50 MB."""
    path = str(distribution("filterpy").locate_file("filterpy/common/discretization.py"))
    spec: Any = spec_from_file_location("filterpy_discretization", path)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module
