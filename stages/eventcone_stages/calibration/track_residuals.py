"""Residuals of a camera against the tracks of people and vehicles.

With a 3D model of its subclass's typical size, each box gives a 3D point. There are three constraints. All objects are on
one plane, which gives the horizon and the height. Each has a constant speed at any position and heading, and
pedestrians have similar speeds, which gives the ratio of depth to width, and so the focal length. A vehicle's box width
matches its heading.

All tracks may also share a bias, as when a detector's boxes are loose. These biases are estimated too, which keeps the
sigmas calibrated for any number of tracks.
"""

from typing import NamedTuple

import numpy as np

from eventcone_stages.calibration.box_pairs import BoxPairs
from eventcone_stages.calibration.robust_weights import TrackWeights
from eventcone_stages.geometry.adjustment import ResidualFn
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.cuboids import NEAR_M, PEDESTRIAN_PROFILE, VEHICLE_PROFILE


class Biases(NamedTuple):
    """Relative biases that are common to all tracks."""

    people: float
    vehicles: float
    """Their sizes."""
    speed: float
    """Of the walking speed; it also absorbs an error in the frame rate."""
    width: float
    roof: float
    """Vehicles' width, and the length of their roofs."""
    curve_y: float
    curve_x: float
    """The quadratic size variation along image y and x, from distortion, uneven ground and detector bias."""
    direction: float
    """Of approaching vehicles' size against receding ones'. On a two-way road it would otherwise appear as roll."""


BIAS_SIGMAS = np.array(
    Biases(people=0.035, vehicles=0.07, speed=0.2, width=0.08, roof=0.4, curve_y=0.1, curve_x=0.05, direction=0.05)
)
EDGE_NOISE = 0.03
"""Of an averaged box's edge, as a fraction of its height. Half a pixel is added."""
WALK_MPS, WALK_SPREAD = 1.25, 0.17
"""The typical walking speed, and its relative sigma between people."""
MIN_SPEED_RATIO = 0.6
"""A pair that is slower than this fraction of the typical speed includes a stop or a turn."""
MAX_SPEED_RATIO = 2.0
"""A pedestrian who is faster than this multiple of it runs, or is a misclassified rider, and must not shrink the scale."""
SPEED_SIGMAS = {"walking": 0.15, "driving": 0.3}
"""The relative speed sigma within a track. It is larger for vehicles, which all change speed at the same positions."""
WIDTH_NOISE, WIDTH_SPREAD = 0.2, 0.12
"""Of a vehicle's box aspect ratio: within one track, where errors are correlated, and between tracks."""
MAX_EFFECTIVE_PAIRS = 60
"""Errors depend on position, such as a dip in the ground or a spot where people slow down, and recur in every track.
The total weight of the within-track residuals is therefore limited to this many pairs."""
OUTLIER_SIGMAS = 2.0


class TrackResiduals:
    """The residuals of a set of box pairs. Arrays have one row per box: a pair's start, then its end."""

    def __init__(self, pairs: BoxPairs, image_size: tuple[int, int]) -> None:
        classes = pairs.specs.repeat(2).tolist()
        self._pairs, self._tracks, boxes = pairs, pairs.tracks.repeat(2), pairs.boxes.reshape(-1, 4)
        self._driving = np.array([cls.motion == "driving" for cls in classes])
        self._size_m, self._spread = pairs.priors[:, :3].repeat(2, axis=0), pairs.priors[:, 3].repeat(2)
        self._noise = np.hypot(EDGE_NOISE, 0.5 / (boxes[:, 3] - boxes[:, 1]))
        x, y = centres = (boxes[:, :2] + boxes[:, 2:]).T / 2
        self._edge_centres = np.c_[boxes[:, 0], y, x, boxes[:, 1], boxes[:, 2], y, x, boxes[:, 3]].reshape(-1, 2)
        squares = (2 * (centres.T - centres.mean(axis=1)) / image_size) ** 2
        self._curves = squares - squares.mean(axis=0)
        directions = np.sign(_diff_pairs(boxes[:, 3])).repeat(2)
        self._directions = directions - directions @ self._driving / max(self._driving.sum(), 1)
        units = np.where(
            self._driving[:, None, None], _mirror_profile(VEHICLE_PROFILE), _mirror_profile(PEDESTRIAN_PROFILE[[0, 1, 1, 2]])
        )
        self._models = (units * self._size_m[:, None, [1, 2, 0]]).T
        self._motion = np.zeros((len(classes), 3))
        """Each pair's motion in camera axes, with z divided by the focal length, which makes it invariant to that."""
        self._cache: dict[tuple[float, ...], tuple[np.ndarray, np.ndarray]] = {}
        self.outlier_ratio = 1.0
        """The fraction of boxes that are off the plane, at the last `reweight`."""

    def reweight_coarse(self, camera: Camera, biases: np.ndarray) -> ResidualFn:
        """Return a residual function for the plane alone, with large sigmas, weighted at `camera` and `biases`.

        At the initial guess, speeds are uninformative and every box would be an outlier.
        """
        self._update_headings(camera, self._locate(camera, biases)[0])
        heights = self._get_heights(camera, biases)
        plane = TrackWeights(heights, self._tracks, np.full(len(heights), 0.2), 2 * self._spread, OUTLIER_SIGMAS)
        return lambda camera, biases: np.r_[plane.get_residuals(self._get_heights(camera, biases)), biases / BIAS_SIGMAS]

    def reweight(self, camera: Camera, biases: np.ndarray) -> ResidualFn:
        """Return a residual function for all constraints, weighted at `camera` and `biases` (a `Biases` array)."""
        if not self._cache:
            self._update_headings(camera, self._locate(camera, biases)[0])
        # A box's height fixes its distance, and so how far below the camera it is; its row fixes the rest.
        below = 1 - self._size_m[:, 2] / 2 / camera.height_m
        by_size, by_row = np.sqrt(2) * self._noise * np.abs(below), np.sqrt(2) * self._noise * (1 - below)
        noise, heights = np.hypot(by_size, by_row), self._get_heights(camera, biases)
        plane = TrackWeights(heights, self._tracks, np.sqrt(2) * noise, self._spread, OUTLIER_SIGMAS)
        self.outlier_ratio = float(np.mean(plane.deviations > 3))
        # The Jacobian is evaluated at denoised boxes. At the noisy ones, the fit would be biased towards the
        # camera that minimises the apparent noise.
        deviation = (heights - plane.compute_means(heights)[self._tracks]).clip(-0.5, 0.5)
        ray_gain = np.exp(-deviation * (by_size / noise) ** 2 / np.maximum(below, 0.2))
        offset_m = -deviation * (by_row / noise) ** 2 * camera.height_m
        removed = heights - self._get_heights(camera, biases, ray_gain, offset_m)

        def get_denoised(camera: Camera, biases: np.ndarray) -> np.ndarray:
            return self._get_heights(camera, biases, ray_gain, offset_m) + removed

        def get_positions(camera: Camera, biases: np.ndarray) -> np.ndarray:
            track_bias = plane.compute_means(get_denoised(camera, biases))[self._tracks].clip(-1, 1)
            return self._locate(camera, biases)[0] * (ray_gain * np.exp(self._get_bias(biases) - track_bias))[:, None]

        def get_speeds(camera: Camera, biases: np.ndarray) -> np.ndarray:
            x_m, _, z_m = _diff_pairs(get_positions(camera, biases)).T
            log_speeds = np.log(np.hypot(x_m, z_m) / self._pairs.durations_s / WALK_MPS + 1e-3) - Biases(*biases).speed
            return np.where(self._driving[::2], log_speeds, np.minimum(log_speeds, np.log(MAX_SPEED_RATIO)))

        def get_widths(camera: Camera, biases: np.ndarray) -> np.ndarray:
            return self._locate(camera, biases)[1] - Biases(*biases).width

        sigmas_m = 2 * self._noise * by_row / noise * np.linalg.norm(get_positions(camera, biases), axis=1)
        speed_weights = self._weight_speeds(get_speeds(camera, biases), sigmas_m[::2])
        self._update_headings(camera, get_positions(camera, biases))
        width_noise, width_spread = np.where(self._driving, WIDTH_NOISE, np.inf), np.full(len(noise), WIDTH_SPREAD)
        box_weights = TrackWeights(get_widths(camera, biases), self._tracks, width_noise, width_spread, OUTLIER_SIGMAS)
        scale = 1 / np.sqrt(1 + len(self._pairs.tracks) / MAX_EFFECTIVE_PAIRS)
        cues = (plane, get_denoised), (speed_weights, get_speeds), (box_weights, get_widths)
        return lambda camera, biases: np.concatenate(
            [*(term.get_residuals(getter(camera, biases), scale) for term, getter in cues), biases / BIAS_SIGMAS]
        )

    def _weight_speeds(self, log_speeds: np.ndarray, sigmas_m: np.ndarray) -> TrackWeights:
        """Weight `log_speeds`. Depth noise is doubled, since it biases the fit towards a shorter focal length."""
        tracks, driving = self._pairs.tracks, self._driving[::2]
        walking_speed = np.median(log_speeds[~driving]) if not driving.all() else 0.0
        typical = np.where(driving, (np.bincount(tracks, log_speeds) / np.bincount(tracks))[tracks], walking_speed)
        relative_sigma = sigmas_m / (WALK_MPS * np.exp(typical) * self._pairs.durations_s)
        noise = np.hypot(np.where(driving, SPEED_SIGMAS["driving"], SPEED_SIGMAS["walking"]), 2 * relative_sigma)
        noise[log_speeds < typical + np.log(MIN_SPEED_RATIO)] = np.inf
        return TrackWeights(log_speeds, tracks, noise, np.where(driving, np.inf, WALK_SPREAD), OUTLIER_SIGMAS)

    def _get_bias(self, biases: np.ndarray) -> np.ndarray:
        bias = Biases(*biases)
        vehicle_bias = bias.vehicles + bias.direction * self._directions
        return np.where(self._driving, vehicle_bias, bias.people) + self._curves @ (bias.curve_x, bias.curve_y)

    def _get_heights(
        self, camera: Camera, biases: np.ndarray, ray_gain: np.ndarray | float = 1.0, offset_m: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Return the (N,) log ratio of the camera's height over each object's base to its height over the ground.

        Objects are first scaled along their rays by `ray_gain` and lowered by `offset_m`. Below a ratio of 0.2 the
        function is linear, so that an object on the wrong side of the horizon still has a gradient.
        """
        ratio = (self._locate(camera, biases)[0][:, 1] * ray_gain + offset_m + self._size_m[:, 2] / 2) / camera.height_m
        return np.log(np.maximum(ratio, 0.2)) + 5 * np.minimum(ratio - 0.2, 0) + self._get_bias(biases)

    def _update_headings(self, camera: Camera, positions: np.ndarray) -> None:
        motion = (_diff_pairs(positions) * (1, 0, 1)) @ camera.level_from_cam
        self._motion, self._cache = motion.repeat(2, axis=0) / (1, 1, camera.lens.fx), {}

    def _compute_corners(self, camera: Camera, roof: float) -> np.ndarray:
        """Return (3, K, N) corners in camera axes about each model's centre, oriented along its motion."""
        x_m, _, z_m = camera.level_from_cam @ (self._motion * (1, 1, camera.lens.fx)).T
        heading_rad, (x, y, z) = np.arctan2(x_m, z_m), self._models
        z = np.vstack([z[:-4], z[-4:] * np.exp(roof * self._driving)])
        cos, sin = np.cos(heading_rad), np.sin(heading_rad)
        return np.tensordot(camera.level_from_cam.T, [x * cos + z * sin, y, z * cos - x * sin], 1)

    def _locate(self, camera: Camera, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 3) centres, in level axes, of typical models whose projections match each box's top, bottom
        and centre column; and the (N,) log ratio of the box width to the projected width."""
        key = (camera.lens.fx, camera.pitch_deg, camera.roll_deg, Biases(*biases).roof * self._driving.any())
        if key not in self._cache:
            rays = camera.lens.unproject(self._edge_centres).reshape(-1, 4, 3)
            low, high = np.array([rays[:, 0, 0], rays[:, 1, 1]]), np.array([rays[:, 2, 0], rays[:, 3, 1]])
            corners, ray, sides = self._compute_corners(camera, key[3]), (low + high) / 2, np.maximum(high - low, 1e-6)
            depth_m = np.ptp(corners[1], axis=0) / sides[1] + self._size_m[:, 0] / 2
            for _ in range(4):
                projected = ((ray * depth_m)[:, None] + corners[:2]) / np.maximum(depth_m + corners[2], NEAR_M)
                lower, upper = projected.min(axis=1), projected.max(axis=1)
                ray, ratios = ray + (low + high - lower - upper) / 2, (upper - lower) / sides
                depth_m = depth_m * ratios[1].clip(0.5, 2)
            centres = np.c_[(ray * depth_m).T, depth_m] @ camera.level_from_cam.T
            self._cache[key] = centres, np.log(ratios[1] / ratios[0])
        return self._cache[key]


def _diff_pairs(positions: np.ndarray) -> np.ndarray:
    return positions[1::2] - positions[::2]


def _mirror_profile(profile: np.ndarray) -> np.ndarray:
    """Mirror a (K, 3) `profile` from `cuboids` into (4 K, 3) corners about the centre of a unit cuboid."""
    return np.array([(x * w, 0.5 - h, z * d) for d, w, h in profile for x in (-1, 1) for z in (-1, 1)])
