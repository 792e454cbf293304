"""Latitudes and longitudes in tables, as maps and loggers write them."""

import math
import re
from dataclasses import replace

import numpy as np

from eventcone_stages.parsing.tables import Table

LOCATION_COLUMNS = {
    "latitude": ("lat", "latitude deg", "lat deg", "gps latitude"),
    "longitude": ("lon", "lng", "long", "longitude deg", "lon deg", "gps longitude"),
}
_HEMISPHERES_AND_LIMITS = {"latitude": ("NS", 90), "longitude": ("EW", 180)}
_NUMBER = r"((?:[0-5]?\d|60)(?:[.,]\d+)?)"
_SEXAGESIMAL = re.compile(
    rf"([-+\u2212]?)(\d+)\s*[°º]\s*{_NUMBER}\s*(?:['\u2032\u2019]\s*(?:{_NUMBER}\s*[\"'\u2033\u201d]*)?)?"
)


def parse_degrees(table: Table, column: str, blank: float | None = None) -> np.ndarray:
    """Return the `latitude` or `longitude` column as (N,) signed degrees, from -33.12, 33.12 S, S33.12° or 33°7'12"S.

    An empty cell is an error, unless `blank` gives its value.
    """
    hemispheres, limit = _HEMISPHERES_AND_LIMITS[column]
    texts = [text.upper() for text in table.get_strings(column)]
    magnitudes = [text.strip(hemispheres + "° ") if any(map(str.isdigit, text)) else text for text in texts]
    matches = [_SEXAGESIMAL.fullmatch(text) for text in magnitudes]
    cells = ["0" if match else text for match, text in zip(matches, magnitudes, strict=True)]
    degrees = replace(table, cells={**table.cells, column: cells}).parse_numbers(column, blank)
    for row, match in enumerate(matches):
        if match:
            parts = (float(part.replace(",", ".")) / 60**power for power, part in enumerate(match.groups("0")[1:]))
            degrees[row] = math.copysign(sum(parts), 1 if match[1] in ("", "+") else -1)
    hint = ": latitude and longitude may be swapped" if limit < np.nanmax(abs(degrees), initial=0) <= 180 else ""
    table.check_rows(~(abs(degrees) > limit), f"{column} must be in decimal degrees, from -{limit} to {limit}{hint}")
    return np.where([hemispheres[1] in text for text in texts], -abs(degrees), degrees)
