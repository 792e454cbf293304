"""Metric 3D tracks and events from one ordinary camera.

```python
for frame in eventcone.track("drive.mp4"):
    print(frame.stamp.time_s, frame.ids, frame.range_m)
```
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import eventcone_stages  # noqa: F401 (disables the telemetry of libraries before the caller imports them)

if TYPE_CHECKING:
    from eventcone.api import run, track
    from eventcone.clip_export import clip
    from eventcone.dataframes import read_events, read_tracks
    from eventcone.runtime import StageError
    from eventcone.track_search import find
    from eventcone.tracker import Tracker
    from eventcone.traffic_study import study
    from eventcone_stages.errors import InputError, UsageError

__all__ = [
    "InputError",
    "StageError",
    "Tracker",
    "UsageError",
    "clip",
    "find",
    "read_events",
    "read_tracks",
    "run",
    "study",
    "track",
]

_MODULE_BY_NAME = {
    "run": "eventcone.api",
    "track": "eventcone.api",
    "StageError": "eventcone.runtime",
    "Tracker": "eventcone.tracker",
    "InputError": "eventcone_stages.errors",
    "UsageError": "eventcone_stages.errors",
    "read_events": "eventcone.dataframes",
    "read_tracks": "eventcone.dataframes",
    "clip": "eventcone.clip_export",
    "find": "eventcone.track_search",
    "study": "eventcone.traffic_study",
}


def __getattr__(name: str) -> Any:
    """Import the attribute `name` on first use, so that the command line starts without NumPy."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
