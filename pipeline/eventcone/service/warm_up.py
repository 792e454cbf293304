"""Runs a camera's stages on a synthetic scene first, so that loading and compiling them drops no real frames."""

from dataclasses import replace

from eventcone.runs.array_source import ArraySource
from eventcone.runs.planning import find_tracker_stage
from eventcone.runtime import Execution, Graph
from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

IMAGE_SIZE = (480, 272)
FRAME_COUNT, FPS = 8, 4.0
"""Enough for tracks to be confirmed and committed."""


def warm_up_graph(graph: Graph, blur_people: bool) -> None:
    """Run the stages of `graph` up to the tracker, without writing files."""
    if (tracker := find_tracker_stage(graph)) is None:
        return
    camera = Camera(pinhole(IMAGE_SIZE), 2.5, pitch_deg=10)
    actors = [Actor("car", Route.standing((2, 11), 60)), Actor("pedestrian", Route.standing((-2, 8)))]
    image = Scene(camera, actors=actors, frames=1, buildings=False).render(0).bgr
    source, *others = graph.extract_subgraph(tracker).nodes.values()
    source = replace(source, stage=ArraySource(pictures=[image] * FRAME_COUNT, fps=FPS), edges={})
    run = Run(camera=CameraFile().with_camera(camera), blur_people=blur_people)
    with Execution(replace(graph, nodes={v.name: v for v in (source, *others)}), run, serial=True) as execution:
        for _ in execution:
            pass
