"""The `looming` stage."""

from dataclasses import replace

from eventcone_stages.contract import Run, Stage
from eventcone_stages.messages import Frame, Tracks


class Looming(Stage):
    """Adds each track's time to collision, from its growth in the image, and the camera's rotation rates."""

    def open(self, run: Run) -> None:
        from eventcone_stages.looming.estimator import LoomingEstimator

        self._estimator = LoomingEstimator(run.classes)

    def process(self, frame: Frame | None, tracks: Tracks | None) -> Tracks | None:
        if frame is not None:
            self._estimator.add_image(frame)
        if tracks is None or not tracks.committed:
            return tracks
        committed = tuple(map(self._estimator.measure_frame, tracks.committed))
        # What looms in a camera that the flow shows to face the rear is not ahead of the vehicle.
        committed = tuple(
            old if abs(old.pose.camera.yaw_deg) > 90 else new for old, new in zip(tracks.committed, committed, strict=True)
        )
        is_current_committed = tracks.current is not None and tracks.current.stamp.index == committed[-1].stamp.index
        return replace(tracks, committed=committed, current=committed[-1] if is_current_committed else tracks.current)
