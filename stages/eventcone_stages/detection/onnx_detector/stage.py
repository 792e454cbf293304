"""The `onnx_detector` stage."""

from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from eventcone_stages.contract import Run, Stage
from eventcone_stages.detection.onnx_detector.layouts import Layout
from eventcone_stages.detection.onnx_detector.network import ExportedDetector, download_network
from eventcone_stages.errors import UsageError
from eventcone_stages.messages import Detections, Frame, Regions
from eventcone_stages.messages.detections import get_people_mask
from eventcone_stages.messages.detector_names import DetectorNames
from eventcone_stages.parsing import format_suggestion


class OnnxDetector(Stage):
    """Runs your own exported detector: YOLOv8 or 11, end-to-end YOLO, DETR, RT-DETR, RF-DETR or D-FINE."""

    model: Path | None = None
    """The .onnx file."""
    hub: str | None = None
    """Or the name of a Hugging Face repository that contains one."""
    hub_file: str = "onnx/model.onnx"
    """The file in that repository."""
    classes: dict[str, str] | None = None
    """The network's classes to report, each with the name to report it by. By default, those that are a known
    class, alias or subclass, such as person for pedestrian and bus for truck."""
    names: list[str] | None = None
    """All the network's classes in order, if the export does not name them and they are not COCO's."""
    layout: Layout | None = None
    """The format of the outputs. By default it is inferred from them."""
    side: int | None = Field(None, ge=32, le=4096, multiple_of=32)
    """The input's longer side, for a network that takes any size. By default 640."""
    min_score: float = Field(0.1, ge=0, le=1)
    """Detections with a lower score are dropped."""
    threads: int = Field(1, ge=1, le=256)
    """The number of inference threads on the CPU."""

    _network: ExportedDetector
    _names: DetectorNames
    _is_person: np.ndarray | None

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.model is None) == (self.hub is None):
            raise ValueError("give either model, a file, or hub, a Hugging Face name")
        return self

    def open(self, run: Run) -> None:
        path = self.model or download_network(self.hub or "", self.hub_file)
        self._network = ExportedDetector(path, self.layout, self.names, self.side, self.threads)
        names = self._network.names
        requested = {name.lower(): label.lower() for name, label in (self.classes or {}).items()}
        for name in requested.keys() - set(names):
            raise UsageError(f'{path.name} has no class "{name}"{format_suggestion(name, names)}')
        defaults = {name: label for name in names if (label := run.classes.resolve_label(name)) in run.classes}
        labels = [(requested or defaults).get(name, "") for name in names]
        if not any(labels):
            raise UsageError(f"{path.name} has no cars or people; set `classes` to those to report from: {', '.join(names)}")
        self._names = DetectorNames(names, labels, run.classes, keep_unridden=bool(requested))
        self._is_person = None
        if run.blur_people:  # A class counts by the network's name for it or by the label that it is reported as.
            mapped = [requested.get(name, name) for name in names]
            self._is_person = get_people_mask([*names, *mapped], run.classes).reshape(2, -1).any(axis=0)

    def process(self, frame: Frame, regions: Regions | None = None) -> Detections | None:
        """`regions` is unused: it is a port so that this stage can replace `ism_detector` in a preset."""
        if frame.picture is None:
            return None
        result = self._network.detect_objects(frame.picture, frame.size, self.min_score)
        people = () if self._is_person is None else tuple(map(tuple, result.boxes[self._is_person[result.classes]]))
        valid = (result.boxes[:, 2:] > result.boxes[:, :2]).all(axis=1)
        detections = self._names.make_detections(frame.stamp, result.boxes[valid], result.scores[valid], result.classes[valid])
        return replace(detections, people=people)
