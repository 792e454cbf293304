"""Finds tracks by class, colour, time, position and appearance. Start at `finder.py`."""

from eventcone_stages.appearance.descriptor import COLOR_NAMES
from eventcone_stages.search.finder import find_tracks, read_thumbnail
from eventcone_stages.search.query import TrackQuery

__all__ = ["COLOR_NAMES", "TrackQuery", "find_tracks", "read_thumbnail"]
