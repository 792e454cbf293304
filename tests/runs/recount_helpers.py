"""Output directories of scripted tracks, for recounts and calibration checks."""

from dataclasses import replace
from functools import cache

from eventcone.runs.results import write_summary
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.output.quality import QualityMeter
from events.scripted_scenes import MAST_CAMERA, MIDLINE, get_ground_truth, make_car, make_site_scene, to_tracks
from log.log_helpers import run_log_stage

SIZE = MAST_CAMERA.lens.image_size
TRUE_FILE = CameraFile(mount="fixed", image_size=SIZE, fx=MAST_CAMERA.lens.fx, height_m=6, pitch_deg=18, roll_deg=0)
TRUE_SPEEDS_MPS = (8, 12, 8, 12, 8, 12)
SPEED_AREA_TOP = 0.306
"""The image fraction of the ground 36.5 m ahead, where one pixel spans half a metre."""


@cache
def get_street_frames():
    """Six cars drive towards the camera, each across `MIDLINE`, at `TRUE_SPEEDS_MPS`."""
    cars = [make_car((2 * k, -9, 36), (2 * k + 30 / speed, 9, 12)) for k, speed in enumerate(TRUE_SPEEDS_MPS)]
    return get_ground_truth(make_site_scene(*cars, seconds=13))


def scale_metric_values(frames, factor):
    names = ("position_m", "velocity_mps", "range_m", "speed_mps", "size_m")
    return [replace(frame, **{name: factor * getattr(frame, name) for name in names}) for frame in frames]


def write_run(directory, frames, **log_options):
    """Write the log and the summary of a run with `frames`, a line "gate" and a speed limit between the two speeds."""
    run_log_stage(directory, SiteEvents(lines={"gate": MIDLINE}, speed_limit_kmh=34), to_tracks(frames), **log_options)
    meter, summary = QualityMeter(), {"status": "done", "damage": []}
    for frame in frames:
        meter.update(frame)
    write_summary(directory, summary | {"quality": meter.assess_quality(summary)} | meter.summarize_ground())
    return directory
