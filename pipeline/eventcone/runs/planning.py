"""Resolves the unspecified options before a run starts: the preset, and the missing camera parameters."""

import gc
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from eventcone.runs.job import Job
from eventcone.runs.preset_choice import choose_preset
from eventcone.runs.survey import estimate_camera
from eventcone.runs.thread_limits import limit_library_threads
from eventcone.runtime import Execution, Graph
from eventcone.runtime.registry import list_registered_types
from eventcone_stages.contract import Run
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import CameraFile, Mount
from eventcone_stages.messages import TrackFrame, Tracks
from eventcone_stages.sources.video.sampling import choose_survey_thread_count

_PRESET_BY_MOUNT = {"vehicle": "dashcam", "fixed": "surveillance"}
_MOUNT_BY_STAGE: dict[str, Mount] = {
    "structure_from_motion": "vehicle",
    "ground_plane": "vehicle",
    "fixed_pose": "fixed",
    "fixed_ground": "fixed",
}


@dataclass(frozen=True)
class Plan:
    """A run that is ready to open."""

    config: str
    graph: Graph
    camera: CameraFile


def make_plan(job: Job) -> Plan:
    """Validate `job`, then run the survey, which is slow, and return the plan."""
    camera = job.load_camera_file()
    config = job.config or _choose_preset(job, camera)
    graph = job.build_graph(config)
    source = next(iter(graph.nodes.values())).stage
    video_input = getattr(source, "input", None)
    first_path = video_input[0] if isinstance(video_input, list) else video_input
    _check_log_streams(graph, Path(first_path or job.detections or "").name)
    stage_types = [name for node in graph.nodes.values() for name in list_registered_types(type(node.stage))]
    mount = next((_MOUNT_BY_STAGE[name] for name in stage_types if name in _MOUNT_BY_STAGE), None)
    camera = camera.model_copy(update={"mount": mount or camera.mount})
    if job.survey and job.arrays is None and mount and find_tracker_stage(graph):
        camera = estimate_camera(first_path, camera, mount, partial(_run_survey_pass, job, config), classes=graph.classes)
        gc.collect()
    return Plan(str(config), graph, camera)


def find_tracker_stage(graph: Graph) -> str | None:
    """Return the name of the last stage in `graph` that outputs `Tracks`."""
    return next((v.name for v in reversed(graph.nodes.values()) if v.ports.output.classes == (Tracks,)), None)


def _check_log_streams(graph: Graph, input_name: str) -> None:
    """Raise `UsageError` if two event logs write one stream. A log with no `stream` option uses `input_name`."""
    writer_names: dict[str, str] = {}
    for name, node in graph.nodes.items():
        if node.use == "event_log":
            options = node.stage.model_dump(include={"stream", "camera"})
            stream = options["stream"] or input_name or options["camera"]
            if (first_name := writer_names.setdefault(stream, name)) != name:
                raise UsageError(f'{name}: "{first_name}" already writes the stream "{stream}"; keep one of the two')


def _choose_preset(job: Job, camera: CameraFile) -> str:
    if camera.mount:
        return _PRESET_BY_MOUNT[camera.mount]
    if job.poses:
        return "dashcam"
    if job.arrays is not None:
        raise UsageError('specify whether the camera moves: pass config="dashcam" or config="surveillance"')
    if job.is_detections_only:
        return "surveillance"
    if not job.inputs:
        raise UsageError("give an INPUT: a video, or a directory of clips or of numbered images")
    job.validate_options()
    # A drive often starts and ends stationary, so the middle clip of a trip is tested first.
    clips = dict.fromkeys(job.inputs[index] for index in (len(job.inputs) // 2, 0, -1))
    with ThreadPoolExecutor(1) as executor:
        is_moving = executor.submit(any, (choose_preset(clip, camera, fps=job.fps) == "dashcam" for clip in clips))
        _warm_up_numba()
        return "dashcam" if is_moving.result() else "surveillance"


def _warm_up_numba() -> None:
    """The first call of a compiled function takes 0.3 s, and both presets make one."""
    from eventcone_stages.core.selection import select_hypotheses

    select_hypotheses(np.ones(1), np.zeros((0, 2)), np.zeros(0))


def _run_survey_pass(job: Job, config: str | Path, camera: CameraFile, **options: float) -> Generator[TrackFrame]:
    """Run the graph of `config` up to its first tracks, and yield each frame's current tracks without the lag.

    `options` are for the `video` stage, unless frames must match recorded input. A user's `start_s` is kept.
    """
    gc.collect()  # The stages of an earlier pass hold a network and frames in reference cycles.
    graph = job.build_graph(config)
    source, *consumers = graph.nodes.values()
    if options and source.use == "video" and not any(node.use.startswith("recorded_") for node in consumers):
        if source.stage.model_dump(include={"start_s"})["start_s"] and "start_s" in options:
            return
        defaults = {f"{source.name}.threads": choose_survey_thread_count()} if "max_fps" in options else {}
        overrides = {f"{source.name}.{option}": value for option, value in options.items()}
        graph = replace(job, settings={**defaults, **job.settings, **overrides}).build_graph(config)
    tracker = next(name for name, node in graph.nodes.items() if node.ports.output.classes == (Tracks,))
    with Execution(graph.extract_subgraph(tracker), Run(camera=camera), job.serial) as execution, limit_library_threads():
        for outputs in execution:
            if outputs[tracker] is not None and outputs[tracker].current is not None:
                yield outputs[tracker].current
