"""The `live_view` stage."""

from typing import NamedTuple

from eventcone_stages.contract import Stage
from eventcone_stages.messages import Detections, Frame, Tracks


class TickOutputs(NamedTuple):
    """What a live camera publishes on one tick."""

    frame: Frame | None = None
    detections: Detections | None = None
    tracks: Tracks | None = None


class LiveView(Stage):
    """Passes its inputs out of a live camera's graph: to the browser's image, the health figures and `track()`."""

    def get_exclusive_output(self) -> str:
        return "the live view"

    def process(self, frame: Frame | None, detections: Detections | None = None, tracks: Tracks | None = None) -> TickOutputs:
        return TickOutputs(frame, detections, tracks)
