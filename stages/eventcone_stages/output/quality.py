"""The `quality` entry of summary.json: how much of a recording supports its results, and what limited the rest."""

import math
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from eventcone_stages.events.path_speed import MIN_MOVING_MPS
from eventcone_stages.events.site import MAX_TRACKING_STEP_S
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.geometry.speed_area import compute_max_speed_range_m
from eventcone_stages.messages import Frame, Stamp, TrackFrame
from eventcone_stages.output.ego import is_moving_camera
from eventcone_stages.output.ground_summary import summarize_ground
from eventcone_stages.output.odometer import MAX_SIGMA_MPS, Drive, Odometer, is_informative
from eventcone_stages.output.traffic_density import count_ambiguous_steps

Summary = Mapping[str, Any]

EXPOSURE_INTERVAL_S, THUMBNAIL_SIZE = 0.5, (64, 36)
MIN_CONTRAST = 6
"""Grey levels from the 2nd to the 98th percentile, which exclude a burnt-in clock. An unlit motorway has over 20."""
MIN_BRIGHTNESS = 50
"""The 90th percentile grey level. Unlit roads at night have about 30, and roads under street lamps about 100."""
LOW_RATE_STEP_S = 0.22
"""Under 5 frames a second, with a margin for jitter."""
MAX_DRIVING_STEP_S = 0.55
"""Under 2 frames a second, a whole incident falls between the frames of a moving camera."""
MAX_RELATIVE_SIGMA = 0.25
"""A speed or a camera height with a larger sigma is uncertain."""
MAX_ROAD_SIGMA = 0.15
"""Of a fixed camera's scale along its line of sight, which is the product of its focal length and its height."""
MIN_MEASURED_FRACTION = 0.25
"""If fewer of the moving tracks enter the speed area, the view does not support speeds."""
DISTANT_TRAFFIC = (
    "Only {:,} of {:,} moving road users came near enough for a speed; calibration.jpg outlines that area. Zoom in, record at "
    "a higher resolution, or mount the camera higher or nearer to the road."
)
MAX_AMBIGUOUS_FRACTION = 0.2
"""Of the steps of moving tracks at a low frame rate."""
DENSE_TRAFFIC = (
    "Counts and movements may be too low by a third: in {:.0%} of their steps from frame to frame, road users moved "
    "about as far as they were apart, so tracks are confused. Record such traffic at 10 frames a second or more."
)
MAX_FRACTION, MIN_DURATION_S = 0.1, 1.0
"""A cause is reported if it lasts longer than both, or for half the time. Every estimate takes a moment to start."""

CAUSES = {
    "no_image": "The image was blank or missing {}, and nothing was judged then. Check that the lens is not covered and that "
    "the camera records without gaps.",
    "dark": "The image was dark {}, so unlit road users may have been missed. Use the camera's night mode, or add lighting.",
    "low_frame_rate": "The frame rate was under 5 a second {}, so tracks break and events are missed. Record at 10 or more, or "
    "correct the rate with --fps.",
    "assumed_frame_rate": "The frame rate was assumed {}, so speeds are unknown. Give it with --fps.",
    "unknown_speed": "Own speed was unknown {}, so distance, headway and braking were not measured then. Keep the camera's "
    "GPS log beside the clips, and the road in view through a clean windscreen.",
    "uncertain_speed": "Own speed was uncertain by over 25% {}, and so is the distance driven. Keep the camera's GPS log "
    "beside the clips, or give its height and field of view with --camera.",
    "no_ground_plane": "There was no ground plane {}, so ranges and speeds are unknown. Give the camera's height and pitch "
    "with --camera; `eventcone calibrate` writes that file, for a fixed camera also from three known lengths on the road "
    "(--length) or ground points (--points).",
    "uncertain_scale": "The camera's height was uncertain by over 25% {}, and so are ranges and speeds. Give it with --camera; "
    "`eventcone calibrate` writes that file.",
    "uncertain_road_scale": "The scale along the road was uncertain by over 15% {}, and so is every speed. Measure one "
    "length along the road, or six ground points, for `eventcone calibrate --length` or `--points`, and give its file "
    "with --camera.",
}
"""The reason for each cause. The placeholder is the fraction of the time."""


class QualityMeter:
    """Accumulates the duration of each of `CAUSES` over one recording by `camera`, and the drive if that moves."""

    def __init__(self, camera: CameraFile | None = None) -> None:
        self._camera, self._is_moving, self._odometer = camera, False, Odometer()
        self._exposures = deque([(-math.inf, "")])
        """The time and the cause, or "", of each sampled image since the one that covers the latest committed frame."""
        self._seconds: dict[str, float] = dict.fromkeys(("recorded", "judged", "measured", "looming", *CAUSES), 0.0)
        self._row_count = self._metric_row_count = 0
        self._last: TrackFrame | None = None
        self._is_in_area: dict[int, bool] = {}
        """For each active moving track of a fixed camera, whether it has been in the speed area."""
        self._ended_in_area = Counter[bool]()
        self._step_counts = np.zeros(2, int)
        """The ambiguous steps of a fixed camera's moving tracks at a low frame rate, and all their steps at that rate."""

    def add_image(self, frame: Frame) -> None:
        """Sample the exposure of `frame`, before its tracks are committed."""
        if frame.picture is not None and frame.stamp.time_s >= self._exposures[-1][0] + EXPOSURE_INTERVAL_S - 1e-6:
            low, bright, high = np.percentile(frame.picture.grey(THUMBNAIL_SIZE), (2, 90, 98))
            cause = "no_image" if high - low < MIN_CONTRAST else "dark" if bright < MIN_BRIGHTNESS else ""
            self._exposures.append((frame.stamp.time_s, cause))

    def update(self, tracks: TrackFrame) -> None:
        """Add the next committed frame, and the time since the previous one."""
        stamp, pose = tracks.stamp, tracks.pose
        if self._last is None:
            self._is_moving = is_moving_camera(self._camera, pose)
        while len(self._exposures) > 1 and self._exposures[1][0] <= stamp.time_s:
            self._exposures.popleft()
        previous = stamp if self._last is None else self._last.stamp
        for key in ("recorded", *self._classify_frame(tracks, previous)):
            self._seconds[key] += stamp.time_s - previous.time_s
        self._odometer.update(stamp, pose.speed_mps if pose.has_speed else math.nan, pose.speed_sigma_mps)
        self._row_count += len(tracks)
        self._metric_row_count += int(np.isfinite(tracks.range_m).sum())
        if not self._is_moving:
            self._record_area_entries(tracks)
            if self._last is not None and stamp.time_s - previous.time_s > LOW_RATE_STEP_S:
                self._step_counts += count_ambiguous_steps(self._last, tracks)
        self._last = tracks

    def summarize_ground(self) -> dict[str, Any]:
        """Return the entries `speed_area` and `image_from_ground` of a fixed camera's summary; each is None if unknown."""
        if self._last is None or self._is_moving:
            return {}
        if not self._last.ground.known:
            return {"speed_area": None, "image_from_ground": None}
        return summarize_ground(self._last.pose.camera, self._last.pose.world_from_cam, self._last.pose.reference_from_image)

    def get_drive(self) -> Drive | None:
        """Return the totals of the drive, or None for a fixed camera."""
        return self._odometer.get_drive() if self._is_moving else None

    def assess_quality(self, summary: Summary) -> dict[str, Any]:
        """Return the quality of the recording, given the `status` and `damage` in its `summary`."""
        counts, reasons = self._ended_in_area + Counter(self._is_in_area.values()), _list_run_reasons(summary)
        reasons += _list_distance_reasons(counts[True], counts.total())
        ambiguous_count, step_count = self._step_counts
        if "low_frame_rate" in _list_causes(self._seconds) and ambiguous_count > MAX_AMBIGUOUS_FRACTION * step_count:
            reasons.insert(0, DENSE_TRAFFIC.format(ambiguous_count / step_count))
        return _make_quality(self._seconds, self._row_count, self._metric_row_count, reasons)

    def _record_area_entries(self, tracks: TrackFrame) -> None:
        is_moving = tracks.speed_mps > MIN_MOVING_MPS + tracks.speed_sigma_mps
        is_in_area = tracks.range_m[is_moving] <= compute_max_speed_range_m(tracks.pose.camera)
        for track_id, is_inside in zip(tracks.ids[is_moving].tolist(), is_in_area.tolist(), strict=True):
            self._is_in_area[track_id] = is_inside or self._is_in_area.get(track_id, False)
        for track_id in self._is_in_area.keys() & tracks.ended:
            self._ended_in_area[self._is_in_area.pop(track_id)] += 1

    def _classify_frame(self, tracks: TrackFrame, previous: Stamp) -> list[str]:
        """Return the causes that apply since `previous`, and which of "judged", "measured" and "looming" do."""
        pose, camera, exposure = tracks.pose, tracks.pose.camera, self._exposures[0][1]
        step_s, has_tracks = tracks.stamp.time_s - previous.time_s, tracks.observed.any()
        if tracks.stamp.segment != previous.segment or (exposure == "no_image" and not has_tracks):
            return ["no_image"]
        if step_s > (MAX_DRIVING_STEP_S if self._is_moving else MAX_TRACKING_STEP_S):
            return ["low_frame_rate"]
        if pose.motion == "lost" and not self._is_moving:
            return ["no_image"]
        has_speed = pose.has_speed and is_informative(pose.speed_mps, pose.speed_sigma_mps)
        conditions = {
            "judged": True,
            "measured": has_speed and tracks.ground.known,
            "looming": math.isfinite(tracks.yaw_rate_dps),
            "dark": exposure == "dark",
            "low_frame_rate": step_s > LOW_RATE_STEP_S,
            "assumed_frame_rate": pose.stamp.rate_assumed,
            "unknown_speed": not has_speed and not pose.stamp.rate_assumed,
            "uncertain_speed": has_speed
            and pose.speed_sigma_mps > max(MAX_SIGMA_MPS, MAX_RELATIVE_SIGMA * abs(pose.speed_mps)),
            "no_ground_plane": not tracks.ground.known,
        } | (_check_scale(camera, self._is_moving) if tracks.ground.known else {})
        return [key for key, is_true in conditions.items() if is_true]


def aggregate_quality(summary: Summary) -> dict[str, Any]:
    """Return the quality of a card from the `trips`, `status` and `damage` of its `summary`.

    Incidents come from the front camera, so the rear one counts only towards `metric_percent`, unless it is the only one.
    """
    trips = [trip for trip in summary["trips"] if trip.get("facing") != "rear"] or summary["trips"]
    qualities = [trip["quality"] for trip in trips if "quality" in trip]
    seconds, reasons = Counter[str](), _list_run_reasons(summary)
    for quality in qualities:
        seconds.update(quality["seconds"])
    if len(trips) > 1 and (poor_count := sum(quality["verdict"] != "good" for quality in qualities)):
        reasons.append(
            f"{poor_count:,} of {len(trips):,} trips rated degraded or unusable. The report's table of trips names them."
        )
    if unassessed_count := len(trips) - len(qualities):
        reasons.append(
            f"Trips with no assessment, as from an earlier version: {unassessed_count:,} of {len(trips):,}. "
            "Run the card with a new --out to assess them."
        )
    counts = [sum(trip.get("quality", {}).get(key, 0) for trip in summary["trips"]) for key in ("track_rows", "metric_rows")]
    quality = _make_quality(seconds, counts[0], counts[1], reasons)
    return quality if qualities else quality | {"verdict": "degraded", "reasons": reasons}


def reassess_quality(old: Summary, camera: Camera, metric_fraction: float, measured_count: int, moving_count: int) -> Summary:
    """Return the `old` quality of a fixed camera's recording for its tracks converted to `camera`.

    `metric_fraction` of their states have a range, and `measured_count` of `moving_count` enter the speed area.
    """
    judged_s = old["seconds"]["judged"]
    seconds = dict.fromkeys(CAUSES, 0.0) | old["seconds"] | {"no_ground_plane": 0.0, "measured": judged_s}
    seconds |= {cause: judged_s * is_true for cause, is_true in _check_scale(camera, is_moving=False).items()}
    prefixes = tuple(template.split("{")[0] for template in (*CAUSES.values(), DISTANT_TRAFFIC))
    reasons = [reason for reason in old["reasons"] if not reason.startswith(prefixes) and seconds["recorded"]]
    reasons += _list_distance_reasons(measured_count, moving_count)
    return _make_quality(seconds, old["track_rows"], round(old["track_rows"] * metric_fraction), reasons)


def _check_scale(camera: Camera, is_moving: bool) -> dict[str, bool]:
    is_given = camera.origins.get("focal") == camera.origins.get("height") == "given"
    road_sigma = math.hypot(camera.focal_sigma, camera.height_sigma_m / camera.height_m)
    return {
        "uncertain_scale": camera.height_sigma_m > MAX_RELATIVE_SIGMA * camera.height_m,
        "uncertain_road_scale": not is_moving and not is_given and road_sigma > MAX_ROAD_SIGMA,
    }


def _list_distance_reasons(measured_count: int, moving_count: int) -> list[str]:
    is_distant = measured_count < MIN_MEASURED_FRACTION * moving_count
    return [DISTANT_TRAFFIC.format(measured_count, moving_count)] if is_distant else []


def _list_causes(seconds: Mapping[str, float]) -> list[str]:
    """Return the causes that last long enough in `seconds` to be reported, longest first."""
    min_s = max(MAX_FRACTION * seconds["recorded"], min(MIN_DURATION_S, seconds["recorded"] / 2))
    return sorted((cause for cause in CAUSES if seconds[cause] > min_s), key=lambda cause: -seconds[cause])


def _list_run_reasons(summary: Summary) -> list[str]:
    reasons = []
    if summary["status"] != "done":
        reasons.append("The run ended before the end of the input, so the rest was not judged. Run it again.")
    if damage := summary["damage"]:
        reasons.append(
            f"Input was damaged or skipped ({len(damage):,} warning{'s' * (len(damage) > 1)}), so results may be incomplete. "
            "Copy the files that the warnings name from the camera again."
        )
    return reasons


def _make_quality(
    seconds: Mapping[str, float], row_count: int, metric_row_count: int, run_reasons: list[str]
) -> dict[str, Any]:
    recorded_s = seconds["recorded"]
    reasons = [CAUSES[cause].format(f"for {seconds[cause] / recorded_s:.0%} of the time") for cause in _list_causes(seconds)]
    if not recorded_s:
        reasons.append("Fewer than two frames were tracked, so nothing was judged. Give a longer recording.")
    has_no_results = not row_count and seconds["unknown_speed"] > (1 - MAX_FRACTION) * recorded_s
    is_unusable = seconds["judged"] <= recorded_s / 2 or has_no_results
    return {
        "verdict": "unusable" if is_unusable else "degraded" if reasons or run_reasons else "good",
        "reasons": reasons + run_reasons,
        "metric_percent": _compute_percent(metric_row_count, row_count),
        "judged_percent": _compute_percent(seconds["judged"], recorded_s),
        "measured_percent": _compute_percent(seconds["measured"], recorded_s),
        "seconds": {key: round(float(value), 3) for key, value in seconds.items()},
        "track_rows": row_count,
        "metric_rows": metric_row_count,
    }


def _compute_percent(part: float, total: float) -> float | None:
    return round(float(100 * part / total), 1) if total else None
