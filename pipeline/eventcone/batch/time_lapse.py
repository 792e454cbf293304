"""Finds the rate at which parking clips were captured. A time-lapse file states only its playback rate."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import groupby
from math import inf

from eventcone.batch.clips import CardClip, SkipReport

TIME_LAPSE_FPS = (0.1, 0.2, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 15.0)
"""The capture rates that cameras offer."""
CLOCK_TOLERANCE_S = 2.0
"""Names are rounded to the second, and a camera takes a moment to open the next file."""


def resolve_time_lapses(clips: list[CardClip], report: SkipReport) -> list[CardClip]:
    """Return `clips` with the capture rate and true duration of each time-lapse, and add the unresolved ones to `report`.

    A time-lapse ends when its camera's next clip starts, which gives its rate. A clip that is only named as a parking
    clip may be a real-time recording followed by a pause, so most of the camera's parking clips must have that rate.
    """
    clips_by_camera, resolved = defaultdict(list), {}
    for clip in clips:
        clips_by_camera[clip.camera_id].append(clip)
    for camera_clips in clips_by_camera.values():
        intervals_s = _compute_intervals_s(camera_clips)
        for mode in ("parking", "time-lapse"):
            rates = {clip: _match_rate(clip, intervals_s[clip]) for clip in camera_clips if clip.mode == mode}
            votes = Counter(rate for clip, rate in rates.items() if rate or (mode == "parking" and intervals_s[clip] < inf))
            common_fps = next((fps for fps, count in votes.items() if 2 * count > votes.total()), None)
            for clip, rate in rates.items():
                fps = rate if rate and mode == "time-lapse" else common_fps
                if fps and clip.frame_count and clip.frame_count / fps <= intervals_s[clip] + CLOCK_TOLERANCE_S + 1 / fps:
                    resolved[clip] = replace(clip, capture_fps=fps, duration_s=clip.frame_count / fps)
                elif mode == "time-lapse":
                    report.reasons[clip.path] = "a time-lapse whose rate the other clips do not show; run it alone with --fps"
                    report.warnings.append(f"{clip.path}: {report.reasons[clip.path]}")
    return [resolved.get(clip, clip) for clip in clips if clip.path not in report.reasons]


def _compute_intervals_s(clips: list[CardClip]) -> dict[CardClip, float]:
    """Return the time from the start of each of one camera's `clips` to the next start; infinite if there is none."""
    intervals_s, next_s = dict.fromkeys(clips, inf), inf
    timed_clips = sorted((clip for clip in clips if clip.clock_s is not None), key=lambda clip: -(clip.clock_s or 0.0))
    for clock_s, group in groupby(timed_clips, lambda clip: clip.clock_s or 0.0):
        intervals_s |= dict.fromkeys(group, next_s - clock_s)
        next_s = clock_s
    return intervals_s


def _match_rate(clip: CardClip, interval_s: float) -> float | None:
    """Return the one of `TIME_LAPSE_FPS` at which `clip` lasts `interval_s`, unless it does so in real time."""
    if not clip.frame_count or not clip.duration_s or interval_s <= clip.duration_s + 2 * CLOCK_TOLERANCE_S:
        return None
    errors_s = {fps: abs(clip.frame_count / fps - interval_s) for fps in TIME_LAPSE_FPS}
    fps = min(errors_s, key=errors_s.__getitem__)
    return fps if errors_s[fps] <= CLOCK_TOLERANCE_S + 1 / fps else None
