"""Converts between WGS 84 degrees and metres east and north of an origin, by the azimuthal equidistant projection."""

from functools import cache
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import AfterValidator

if TYPE_CHECKING:
    from pyproj import Geod


def _validate_location(location_deg: tuple[float, float]) -> tuple[float, float]:
    latitude_deg, longitude_deg = location_deg
    if abs(longitude_deg) > 180 or abs(latitude_deg) > 180:
        raise ValueError(f"{list(location_deg)} is not a latitude from -90 to 90 and a longitude from -180 to 180")
    if abs(latitude_deg) > 90:
        raise ValueError(f"the latitude {latitude_deg} is not from -90 to 90: latitude and longitude may be swapped")
    return location_deg


Location = Annotated[tuple[float, float], AfterValidator(_validate_location)]
"""Latitude and longitude in degrees. South and west are negative."""


def to_metres(origin_deg: Location, locations_deg: np.ndarray) -> np.ndarray:
    """Return the (N, 2) metres east and north of `origin_deg` of the (N, 2) latitudes and longitudes `locations_deg`."""
    origins = np.broadcast_to(origin_deg, locations_deg.shape)
    azimuths_deg, _, distances_m = _get_ellipsoid().inv(*origins.T[::-1].tolist(), *locations_deg.T[::-1].tolist())
    return np.column_stack((np.sin(np.radians(azimuths_deg)), np.cos(np.radians(azimuths_deg)))) * np.c_[distances_m]


def to_degrees(origin_deg: Location, positions_m: np.ndarray) -> np.ndarray:
    """Return the (N, 2) latitudes and longitudes of (N, 2) `positions_m`, east and north of `origin_deg`. NaN stays NaN.

    >>> to_degrees((-33.0, 151.0), np.array([[0.0, 110.9]])).round(6).tolist()
    [[-32.999, 151.0]]
    """
    latitudes_deg, longitudes_deg = np.broadcast_to(origin_deg, positions_m.shape).T.tolist()
    azimuths_deg, distances_m = np.degrees(np.arctan2(*positions_m.T)).tolist(), np.hypot(*positions_m.T).tolist()
    longitudes_deg, latitudes_deg, _ = _get_ellipsoid().fwd(longitudes_deg, latitudes_deg, azimuths_deg, distances_m)
    return np.column_stack((latitudes_deg, longitudes_deg))


@cache
def _get_ellipsoid() -> Geod:
    """Geodesics need no datum grid, so pyproj never uses the network."""
    from pyproj import Geod

    return Geod(ellps="WGS84")
