"""Sentences that say when a fitted calibration proves nothing, or contradicts other evidence."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from eventcone_stages.calibration.grid_image import DISPLAY_NAMES, describe_camera
from eventcone_stages.core.object_classes import CLASSES, PERSON_LABEL, SUBCLASS_PRIORS
from eventcone_stages.geometry import adjustment
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.geometry.resection import compute_axis_ratio

if TYPE_CHECKING:
    from eventcone_stages.log.traffic_sample import TrafficEvidence

MIN_POINT_COUNT, MIN_LENGTH_COUNT = 6, 3
"""A camera has seven unknowns, and lengths constrain three of them."""
MIN_AREA_FRACTION = 0.04
"""Of the image, for the convex hull of the ground points."""
MIN_AXIS_RATIO = 0.15
"""Points that are thinner than this both on the ground and in the image are nearly collinear."""
MAX_SEPARATION = 3.0
"""In combined sigmas."""
MAX_HEIGHT_RATIO = 1.25
"""Local fleets and a detector's boxes change the median height by up to about half as much."""
MAX_FAR_HEIGHT_RATIO = 1.2
"""Over a doubling of the range."""


def list_measurement_warnings(camera_file: CameraFile, size: tuple[int, int], length_count: int) -> list[str]:
    """Return the weaknesses of the ground points of `camera_file`, in an image of `size`, and of `length_count` lengths."""
    point_count, warnings = len(camera_file.ground_points), []
    if not point_count:
        subject = "One length fits" if length_count == 1 else "Two lengths fit"
        text = f"{subject} almost any mistake, so the residual proves nothing. Measure more lengths, near and far."
        return [text] if 0 < length_count < MIN_LENGTH_COUNT else []
    if point_count + length_count < MIN_POINT_COUNT:
        warnings.append(
            f"{point_count} points fit almost any mistake, so small residuals prove nothing. Mark {MIN_POINT_COUNT} or more."
        )
    pixels = camera_file.get_point_pixels(size)
    area_fraction = cv2.contourArea(cv2.convexHull((pixels / size).astype(np.float32)))
    if max(map(compute_axis_ratio, (pixels, camera_file.get_point_positions_m()))) < MIN_AXIS_RATIO:
        warnings.append(
            "The points are nearly on one line, so they prove nothing about the ground beside it. Add points off it."
        )
    elif area_fraction < MIN_AREA_FRACTION:
        warnings.append(
            f"The points cover only {area_fraction:.1%} of the image, so they prove nothing about the rest. "
            "Spread them over the area in which speeds matter."
        )
    return warnings


def list_estimate_warnings(camera: Camera, previous: Camera) -> list[str]:
    """Return a warning if the fitted `camera` is far from the values of `previous` that were not merely assumed."""
    separations = adjustment.compute_separations(camera, previous)
    changes = [
        f"{new.rpartition(',')[0]} against {old.rpartition(',')[0].removeprefix(DISPLAY_NAMES[name]).strip()}"
        for name, separation, new, old in zip(
            adjustment.QUANTITIES, separations, describe_camera(camera), describe_camera(previous), strict=True
        )
        if separation > MAX_SEPARATION and previous.origins[name] != "assumed"
    ]
    source = "the run's own estimate" if "estimated" in previous.origins.values() else "the previous calibration"
    return [f"The fit is far from {source}: {'; '.join(changes)}. Check each measurement."] if changes else []


def list_traffic_warnings(evidence: TrafficEvidence) -> list[str]:
    """Return the disagreements of a calibration with the road users in `evidence`."""
    warnings = []
    if (ratio := evidence.height_ratio) and max(ratio, 1 / ratio) > MAX_HEIGHT_RATIO:
        car_m, person_m = SUBCLASS_PRIORS["car"].height_m, CLASSES[PERSON_LABEL].size_m[2]
        warnings.append(
            f"The fit disagrees with the traffic: road users would be {ratio:.1f} times their typical height, a car "
            f"{ratio * car_m:.1f} m and a person {ratio * person_m:.1f} m. Check each measurement and its unit."
        )
    if (ratio := evidence.far_height_ratio) and max(ratio, 1 / ratio) > MAX_FAR_HEIGHT_RATIO:
        warnings.append(
            f"The fit disagrees with the traffic: at twice the range, the same road user would be {abs(ratio - 1):.0%} "
            f"{'taller, and faster' if ratio > 1 else 'shorter, and slower'}. Measure both near and far, on flat ground."
        )
    return warnings
