"""Runs of the production source and log stages over real video files, with scripted tracks."""

import json
from dataclasses import replace

import numpy as np

from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.log.schema import open_transaction
from eventcone_stages.synthetic import Scene, pinhole
from events.scripted_scenes import make_pedestrian, to_tracks
from log.log_helpers import run_log_stage
from media.video_helpers import read_video

STREAM = "recording"
LINE = {"points": [(0.5, 0.0), (0.5, 1.0)]}
CROSSING_S = 5.0


def get_scripted_box(time_s):
    """The box of the one track in a 128x96 image. It crosses `LINE` at `CROSSING_S`."""
    return np.array([54, 40, 74, 80]) + 8 * (time_s - CROSSING_S) * np.array([1, 0, 1, 0])


def write_run(directory, source, change_stamp=lambda stamp: stamp, **video_options):
    """Write the log and the summary of a run over `source` into `directory`; return the frames that it saw."""
    frames, _, video = read_video(source, **video_options)
    frames = [replace(frame, stamp=change_stamp(frame.stamp)) for frame in frames]
    camera = Camera(pinhole(frames[0].size, 70), height_m=6.0, pitch_deg=18)
    template = Scene(camera, actors=[make_pedestrian((0, 0, 15), (9, 0, 15))], frames=9).track_frame(0)
    tracks = [replace(template, stamp=frame.stamp, boxes=get_scripted_box(frame.stamp.time_s)[None]) for frame in frames]
    run_log_stage(directory, SiteEvents(lines={"gate": LINE}), to_tracks(tracks), frames.__getitem__)
    with open_transaction(directory / "events.db") as db:
        db.execute("UPDATE streams SET name = ?", [STREAM])
    (directory / "summary.json").write_text(json.dumps({"video": video}))
    return frames
