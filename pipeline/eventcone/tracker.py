"""`Tracker`: the pipeline as an object in the caller's own loop."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from eventcone.runs.arguments import check_argument_types
from eventcone.runs.array_source import FrameSequence
from eventcone.runs.job import Job
from eventcone.runs.planning import find_tracker_stage, make_plan
from eventcone.runs.provided_detections import DetectedFrame, DetectionColumns, replace_detector
from eventcone.runtime import Execution
from eventcone_stages.contract import Run
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Frame, TrackFrame


class Tracker:
    """Tracks the objects in images that are passed one at a time. It starts no thread and writes no file.

    `config`, `camera` and `settings` are those of `track()`. Either `config` or the camera's `mount` is required.

    >>> with Tracker("surveillance") as tracker:
    ...     for index in range(3):
    ...         image = np.full((360, 640), 128, np.uint8)
    ...         frame = tracker.update(image, index / 10, boxes=[[300, 100, 340, 200]], scores=[0.9], labels=["person"])
    >>> frame.ids.tolist(), frame.labels.tolist()
    ([1], ['pedestrian'])
    """

    def __init__(
        self,
        config: str | Path | None = None,
        *,
        camera: str | Path | CameraFile | Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        options: dict[str, Any] = {"config": config, "camera": camera, "settings": {} if settings is None else settings}
        check_argument_types(options)
        self._queue, self._sequence = deque[Frame](), FrameSequence()
        self._plan = make_plan(Job(arrays=iter(self._queue.popleft, None), lag_s=0, **options))
        self._output_name = find_tracker_stage(self._plan.graph) or ""
        self._exit_stack = ExitStack()
        self._ticks: Iterator[dict[str, Any]] | None = None
        self._has_detector = self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def update(
        self,
        image: np.ndarray,
        time_s: float,
        *,
        boxes: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> TrackFrame:
        """Return the final tracks of `image`, a BGR, BGRA or grey uint8 array taken at `time_s`, which must increase.

        (N, 4) `boxes` as x1, y1, x2, y2 in pixels, (N,) `scores` and N class names in `labels` replace the detector, if
        the first call has them. A later call without them is a frame on which the caller's detector did not run.
        An invalid argument leaves the tracker unchanged.
        """
        if self._is_closed:
            raise UsageError("this Tracker is closed, by close() or by an error in a stage; create another")
        if not isinstance(time_s, Real) or isinstance(time_s, bool):
            raise UsageError(f"time_s: expected a number of seconds; got {type(time_s).__name__}")
        if not isinstance(image, np.ndarray):
            raise UsageError(f"image: expected a NumPy array of uint8; got {type(image).__name__}")
        has_boxes = not (boxes is None and scores is None and labels is None)
        columns = DetectionColumns.from_arguments(boxes, scores, labels) if has_boxes else None
        if has_boxes and self._has_detector:
            raise UsageError("boxes: the first update() had none, so this Tracker runs its own detector; pass empty lists then")
        frame = self._sequence.add_array(float(time_s), image)
        if columns:
            scale = np.tile(np.divide(frame.size, image.shape[1::-1]), 2)
            columns = DetectionColumns(columns.boxes * scale, columns.scores, columns.names)
            detections = columns.to_detections(frame.stamp, self._plan.graph.classes)
            frame = DetectedFrame(frame.stamp, frame.size, frame.picture, detections)
        self._queue.append(frame)
        try:
            tracks = self._run_tick(has_boxes)[self._output_name]
        except BaseException:
            self.close()
            raise
        if tracks is None or not tracks.committed:
            raise UsageError(
                f'stage "{self._output_name}" gave no tracks for frame {frame.stamp.index}; Tracker needs them at once'
            )
        return tracks.committed[-1]

    def close(self) -> None:
        """Close the stages. The presets' stages hold only memory, so this is optional for them."""
        self._is_closed = True
        self._exit_stack.close()

    def _run_tick(self, has_boxes: bool) -> dict[str, Any]:
        """BLAS is limited to this thread during the tick: on matrices this small, its pool would only spin."""
        if self._ticks is None:
            self._ticks = self._open_stages(has_boxes)
            outputs = next(self._ticks)
            self._thread_pools = ThreadpoolController()  # It finds only loaded libraries, and the first tick loads SciPy's.
            return outputs
        with self._thread_pools.limit(limits=1, user_api="blas"):
            return next(self._ticks)

    def _open_stages(self, has_boxes: bool) -> Iterator[dict[str, Any]]:
        self._has_detector = not has_boxes
        graph = replace_detector(self._plan.graph) if has_boxes else self._plan.graph
        execution = Execution(graph.extract_subgraph(self._output_name), Run(camera=self._plan.camera), serial=True)
        return iter(self._exit_stack.enter_context(execution))
