"""Lifts detections to objects on the ground plane."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.geometry.adjustment import has_fitted_horizon
from eventcone_stages.geometry.camera import Lens
from eventcone_stages.lifting import colour
from eventcone_stages.lifting.body_fit import fit_bodies
from eventcone_stages.lifting.outlines import measure_corner_extents
from eventcone_stages.lifting.size_priors import mix_row_priors
from eventcone_stages.lifting.truncation import find_hood_truncation, find_unreliable_edges, suppress_duplicates
from eventcone_stages.messages import Detections, Frame, GroundPlane, Objects, Pose

MAX_OBJECT_COUNT = 1000
"""Only this many detections per frame, those with the highest scores, are kept. This bounds the time per frame."""
GROUND_SIGMA_M = 0.04
"""The sigma of the ground height about the plane: kerbs, camber and gutters."""
SLOPE_SIGMA = 0.002
"""The height sigma that slopes add per metre of range, in addition to the uncertainty of the plane's tilt."""
VARYING_FRACTION = 0.3
"""The fraction of a fixed camera's plane uncertainty that varies as an object moves over the plane."""
MAX_COLOUR_PIXELS = 250_000
"""Colours are sampled from the detector's input image, or else from an image of at most this many pixels."""


def lift_detections(
    frame: Frame,
    detections: Detections | None,
    pose: Pose,
    ground: GroundPlane,
    classes: ClassRegistry,
    colours: bool = True,
) -> Objects:
    """Return `detections` at their most likely 3D positions for `pose` and `ground`, without duplicates.

    `classes` provides the size priors. With `colours`, colour histograms are sampled from `frame`.
    """
    valid = _filter_detections(detections) if detections is not None else _make_empty(frame)
    boxes, scores = np.array(valid.boxes, float), np.array(valid.scores, float)
    priors, driving, class_groups = _get_class_columns(valid.labels.tolist(), classes)
    subclasses, probabilities = classes.subclass_table, valid.subclass_probabilities
    if probabilities is not None:
        probabilities = subclasses.align_probabilities(probabilities, valid.subclass_names)
        # One frame is too little evidence to size a car as a bus: only a track's votes can change the class.
        mix_row_priors(probabilities * (valid.labels[:, None] == subclasses.labels), subclasses.priors, priors)
    sizes_m, spreads = priors[:, :3].copy(), priors[:, 3].copy()
    truncated, occluded = find_unreliable_edges(boxes, scores, *frame.size)
    if pose.scene_mask is not None:
        truncated[:, 3] |= find_hood_truncation(boxes, pose.scene_mask, frame.size)
        occluded |= truncated
    camera = ground.camera
    views_rad = np.full(len(boxes), np.nan) if valid.views_rad is None else np.array(valid.views_rad, float)
    road_rad = np.nan if pose.motion == "fixed" else -np.radians(camera.yaw_deg)
    edges = undistort_edges(boxes, camera.lens)
    offsets_m, noise, headings_rad = fit_bodies(
        *(edges, 1 / camera.lens.fy, truncated, occluded, sizes_m, driving, views_rad),
        *(camera.level_from_cam, float(camera.height_m), road_rad),
    )
    sigmas = np.array([camera.height_sigma_m / camera.height_m, camera.focal_sigma, 0.0, 0.0])
    sigmas[2:] = np.radians((camera.pitch_sigma_deg, camera.roll_sigma_deg))
    plane_sigmas = sigmas.copy()
    if pose.motion == "fixed" and has_fitted_horizon(pose.camera):
        # With the horizon row known, the focal length scales distances but hardly changes heights over the plane.
        plane_sigmas[1] *= abs(camera.level_from_cam[1, 2])
    inverse_scale = measure_inverse_scale(
        offsets_m,
        noise,
        truncated,
        camera.level_from_cam,
        float(camera.height_m),
        plane_sigmas,
        VARYING_FRACTION if pose.motion == "fixed" else 1.0,
    )
    world_from_cam = np.array(pose.world_from_cam, float)
    positions_m, covariances_m2 = _compute_positions(offsets_m, noise, inverse_scale, spreads, sigmas, world_from_cam)
    keep = suppress_duplicates(boxes, scores, class_groups, offsets_m, sizes_m)
    forward = world_from_cam[:3, :3] @ camera.level_from_cam[2]
    sizes_m[np.isnan(spreads)] = np.nan
    masks = None if valid.masks is None else np.array(valid.masks, np.float32)
    extents = np.full(edges.shape, np.nan) if masks is None else measure_corner_extents(masks, driving)
    objects = Objects(
        *(frame.stamp, pose, ground, boxes, scores, valid.labels, positions_m, covariances_m2, sizes_m),
        heading_rad=(headings_rad + np.arctan2(forward[0], forward[2]) + np.pi) % (2 * np.pi) - np.pi,
        looked=detections is not None,
        driving=driving,
        size_spread=spreads,
        clipped_edges=truncated,
        cut_edges=occluded,
        offset_m=offsets_m,
        offset_noise=noise[:, ::2].copy(),
        smallness=inverse_scale,
        colours=_compute_colours(frame, boxes, valid) if colours else None,
        descriptors=valid.descriptors,
        riding=valid.riding,
        subclass_probabilities=probabilities,
        subclass_names=() if probabilities is None else subclasses.names,
        outlines=np.hstack([edges, extents]),
    )
    return objects if keep.all() else objects.take(keep)


def _make_empty(frame: Frame) -> Detections:
    return Detections(frame.stamp, np.empty((0, 4)), np.empty(0), np.empty(0, str))


def _filter_detections(detections: Detections) -> Detections:
    """Drop boxes that are under one pixel wide or high, or not finite: a single one would corrupt a Kalman filter."""
    sides = detections.boxes[:, 2:] - detections.boxes[:, :2]
    is_valid = (sides.min(axis=1) >= 1) & np.isfinite(sides.sum(axis=1) + detections.scores)
    if not is_valid.all():
        detections = detections.take(is_valid)
    return (
        detections
        if len(detections) <= MAX_OBJECT_COUNT
        else detections.take(np.argsort(-detections.scores)[:MAX_OBJECT_COUNT])
    )


def _get_class_columns(labels: list[str], classes: ClassRegistry) -> tuple[np.ndarray, ...]:
    """Return the (N, 5) size priors, vehicle flags and class groups of `labels`. Confusable classes share a group."""
    rows: dict[str, tuple[float, ...]] = {}
    group_ids: dict[str, int] = {}
    for label in dict.fromkeys(labels):
        spec, group_id = classes.get(label), group_ids.setdefault(classes.get_base_label(label), len(group_ids) + 1)
        driving = spec is not None and spec.motion == "driving"
        rows[label] = (*classes.get_prior(label), 0 if driving else group_id)
    table = np.array([rows[label] for label in labels], float).reshape(-1, 6)
    return table[:, :5].copy(), table[:, 5] == 0, table[:, 5].copy()


def undistort_edges(boxes: np.ndarray, lens: Lens) -> np.ndarray:
    """Return the (N, 4) edges of `boxes` as x / z and y / z, each undistorted at its midpoint."""
    if lens.pinhole:
        return (boxes - (lens.cx, lens.cy, lens.cx, lens.cy)) / (lens.fx, lens.fy, lens.fx, lens.fy)
    midpoints = np.repeat((boxes[:, None, :2] + boxes[:, None, 2:]) / 2, 4, axis=1)
    midpoints[:, range(4), [0, 1, 0, 1]] = boxes
    edges = np.ascontiguousarray(lens.unproject(midpoints).reshape(-1, 4, 3)[:, range(4), [0, 1, 0, 1]])
    edges[:, 2:] = np.maximum(edges[:, 2:], edges[:, :2] + 1 / lens.fy)
    return edges


@compiled
def measure_inverse_scale(
    offsets_m: np.ndarray,
    noise: np.ndarray,
    truncated: np.ndarray,
    level_from_cam: np.ndarray,
    height_m: float,
    sigmas: np.ndarray,
    varying_fraction: float,
) -> np.ndarray:
    """Measure inverse scale from the ground: a small object fitted at typical size is too far, so below the plane."""
    inverse_scale = np.empty((len(offsets_m), 3))
    for n in range(len(offsets_m)):
        lateral_m, drop_m, forward_m = 0.0, 0.0, 0.0
        for k in range(3):
            lateral_m += level_from_cam[0, k] * offsets_m[n, k]
            drop_m += level_from_cam[1, k] * offsets_m[n, k]
            forward_m += level_from_cam[2, k] * offsets_m[n, k]
        plane_m2 = GROUND_SIGMA_M**2 + (forward_m * sigmas[2]) ** 2 + (lateral_m * sigmas[3]) ** 2
        plane_m2 += SLOPE_SIGMA**2 * (forward_m**2 + lateral_m**2) + (level_from_cam[1, 2] * offsets_m[n, 2] * sigmas[1]) ** 2
        contact_m2 = np.inf if truncated[n, 3] else 2 * (offsets_m[n, 2] * noise[n, 1]) ** 2
        inverse_scale[n, 0] = drop_m / height_m
        inverse_scale[n, 1] = np.inf if truncated[n, 1] else np.sqrt(plane_m2 + contact_m2) / height_m
        inverse_scale[n, 2] = np.sqrt(varying_fraction**2 * plane_m2 + contact_m2) / height_m
    return inverse_scale


@compiled
def fuse_inverse_scale(spread: float, inverse_scale: float, variance: float) -> tuple[float, float]:
    """Return the mean and variance of an object's inverse scale, from the class prior and a measurement.

    The prior has mean 1 and sigma `spread`. An `inverse_scale` far from it more likely indicates a wrong plane than an
    unusual size, so its `variance` is inflated with the difference.
    """
    variance *= max(1.0, (inverse_scale - 1) ** 2 / (variance + spread**2) / 2) ** 2
    gain = spread**2 / (spread**2 + variance)
    return min(max(1 + gain * (inverse_scale - 1), 0.3), 3.0), (1 - gain) * spread**2


@compiled
def _compute_positions(
    offsets_m: np.ndarray,
    noise: np.ndarray,
    inverse_scale: np.ndarray,
    spreads: np.ndarray,
    sigmas: np.ndarray,
    world_from_cam: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return world positions and covariances. The distance prior is uniform, so only size and ground plane count."""
    positions_m, covariances_m2 = np.zeros((len(offsets_m), 3)), np.empty((len(offsets_m), 2, 2))
    for n in range(len(offsets_m)):
        fused, variance = fuse_inverse_scale(spreads[n], inverse_scale[n, 0], inverse_scale[n, 1] ** 2 + sigmas[0] ** 2)
        for i in range(3):
            for k in range(3):
                positions_m[n, i] += world_from_cam[i, k] * offsets_m[n, k] / (fused + 0 * spreads[n])
        x, z = positions_m[n, 0], positions_m[n, 2]
        along, across = variance / fused**2 + noise[n, 2] ** 2 + sigmas[1] ** 2, noise[n, 0] ** 2
        covariances_m2[n, 0, 0], covariances_m2[n, 1, 1] = (along * x * x + across * z * z, along * z * z + across * x * x)
        covariances_m2[n, 0, 1] = covariances_m2[n, 1, 0] = (along - across) * x * z
        for i in range(3):
            positions_m[n, i] += world_from_cam[i, 3]
    return positions_m, covariances_m2


def _compute_colours(frame: Frame, boxes: np.ndarray, valid: Detections) -> np.ndarray | None:
    if frame.picture is None or not len(boxes):
        return None
    scale = min(1.0, (MAX_COLOUR_PIXELS / (frame.size[0] * frame.size[1])) ** 0.5)
    size = valid.scaled_to or (max(2, 2 * round(frame.size[0] * scale / 2)), max(2, 2 * round(frame.size[1] * scale / 2)))
    masks = colour.make_oval_mask() if valid.masks is None else np.array(valid.masks, np.float32)
    return colour.compute_histograms(frame.picture.bgr(size), boxes * np.tile(np.divide(size, frame.size), 2), masks)
