"""Tiny real clips, and a graph that logs one event for each clip, which names the clip's content."""

from concurrent.futures import Executor, Future
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import eventcone
from eventcone_stages.contract import Stage
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.messages import Events, Frame, Tracks
from eventcone_stages.messages.events import Event

FPS, CLIP_S, IMAGE_SIZE = 2, 4, (64, 48)
CONFIG = """\
stages:
  frame:  {use: video}
  events: {use: "batch.fleet_helpers:ClipMarker", in: frame}
  tracks: {use: "batch.fleet_helpers:NullTracker", in: frame}
  log:    {use: event_log, in: [frame, tracks, events], snapshots: [], clips: []}
"""
FRAME_HOOKS = []
"""Functions that `ClipMarker` calls with each frame's stamp."""


class ClipMarker(Stage):
    def process(self, frame: Frame) -> Events:
        for hook in FRAME_HOOKS:
            hook(frame.stamp)
        if frame.stamp.offset_s != 1:
            return Events()
        bits = frame.picture.grey()[4, 4::8] > 128
        return Events((Event("clip", frame.stamp, zone=str(np.packbits(bits)[0])),))


class NullTracker(Stage):
    def process(self, frame: Frame) -> Tracks:
        return None


class InlineExecutor(Executor):
    def submit(self, function, /, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@cache
def encode_clip(scene_id, start_s, duration_s, crf):
    """Random blocks that depend on `scene_id` and the time, under a bar code of `scene_id`."""
    with TemporaryDirectory() as directory:
        with VideoWriter(path := Path(directory, "clip.mp4"), IMAGE_SIZE, FPS, crf=crf, preset="ultrafast") as writer:
            for frame_index in range(start_s * FPS, (start_s + duration_s) * FPS):
                blocks = np.random.default_rng([scene_id, frame_index]).integers(0, 256, (6, 8), np.uint8)
                blocks[0] = 255 * np.unpackbits(np.uint8([scene_id]))
                grey = cv2.resize(blocks, IMAGE_SIZE, interpolation=cv2.INTER_NEAREST)
                writer.write(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))
        return path.read_bytes()


def write_clip(path, scene_id, start_s=0, duration_s=CLIP_S, crf=10):
    """All clips have one size in bytes, as on cameras that preallocate their files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = encode_clip(scene_id, start_s, duration_s, crf)
    path.write_bytes(content + (40_000 - len(content)).to_bytes(4) + b"free".ljust(40_000 - len(content) - 4, b"\0"))
    return path


def run_fleet(source, output_directory):
    (config_path := output_directory.with_name("graph.yaml")).write_text(CONFIG)
    return eventcone.run(source, out=output_directory, config=config_path, serial=True, executor=InlineExecutor())


def read_scene_ids(output_directory):
    """The scene of each clip that the log has counted, by trip."""
    scene_ids = {}
    with Log(output_directory) as log:
        for event in log.events(Query()):
            scene_ids.setdefault(event["stream"], []).append(int(event["zone"]))
    return sorted(scene_ids.values())
