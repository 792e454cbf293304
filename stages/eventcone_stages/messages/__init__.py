"""The messages passed between stages. They are frozen and column-oriented, and their arrays are read-only.

World axes are x right, y down, z forward, aligned with the levelled camera of the first frame, with the origin on the
ground below it; recorded poses define their own origin. Lengths are in metres, and NaN means unknown.
"""

from eventcone_stages.messages.base import Batch, Message
from eventcone_stages.messages.detections import Detections, Regions
from eventcone_stages.messages.events import Events
from eventcone_stages.messages.frame import Fix, Frame, GatedFrame, Picture, Stamp
from eventcone_stages.messages.objects import Objects
from eventcone_stages.messages.pose import GroundPlane, Pose
from eventcone_stages.messages.scene import SceneLabels
from eventcone_stages.messages.tracks import TrackFrame, Tracks

__all__ = [
    "Batch",
    "Detections",
    "Events",
    "Fix",
    "Frame",
    "GatedFrame",
    "GroundPlane",
    "Message",
    "Objects",
    "Picture",
    "Pose",
    "Regions",
    "SceneLabels",
    "Stamp",
    "TrackFrame",
    "Tracks",
]
