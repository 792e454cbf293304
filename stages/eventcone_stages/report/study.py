"""The traffic study, prepared for the page."""

from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, pairwise, starmap
from typing import NamedTuple

import numpy as np

from eventcone_stages.core.units import Units
from eventcone_stages.log.reader import Log
from eventcone_stages.report.plot import Plot
from eventcone_stages.study.compute import compute_study
from eventcone_stages.study.content import Block, Cell, CellType, Figure, Table

MAX_SITE_COUNT = 8
MAX_BLOCK_COUNT = 16
"""Of each section of a site."""
MAX_ROW_COUNT = 96
"""A day of 15-minute bins."""
_NUMBER_FORMATS = {"count": ",", "decimal": ",.1f", "ratio": ",.2f", "percent": ".0%"}


class StudySection(NamedTuple):
    title: str
    blocks: list[tuple[str, Block]]
    """Each with the name of its type."""
    block_count: int


def list_study_sections(log: Log, units: Units) -> Iterator[tuple[str, list[StudySection]]]:
    """Yield the name and the sections, in `units`, of each of the first sites in `log` that has a line or an arm."""
    for site in islice(compute_study(log, units), MAX_SITE_COUNT):
        if site.proposal or site.rules.get("lines") or site.rules.get("zones"):
            yield site.name, list(starmap(_make_section, site.sections.items()))


def _make_section(title: str, blocks: list[Block]) -> StudySection:
    return StudySection(title, [(type(block).__name__, block) for block in blocks[:MAX_BLOCK_COUNT]], len(blocks))


def format_cell(value: Cell, cell_type: CellType) -> str:
    """Return `value` as the workbook shows it in a column of `cell_type`.

    >>> format_cell(1234, "count"), format_cell(0.5, "percent"), format_cell(datetime(2030, 7, 1, 8, 15), "time")
    ('1,234', '50%', '2030-07-01 08:15')
    """
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds" if value.second else "minutes")
    return format(value, _NUMBER_FORMATS[cell_type]) if isinstance(value, int | float) else str(value)


def to_image_url(figure: Figure) -> str:
    """Return `figure` as a data URL."""
    return f"data:{figure.media_type};base64,{b64encode(figure.data).decode()}"


def plot_histogram(table: Table) -> Plot:
    """Plot the histogram `table`, with the bars of its series side by side."""
    edges, series = table.histogram_edges, np.array([row[1:] for row in table.rows], float).T.tolist()
    plot = Plot(table.title, (edges[0], edges[-1]), (0, 1.1 * max(3, *map(max, series))), 220, note=table.note)
    width = (edges[1] - edges[0]) / len(series)
    for index, (column, counts) in enumerate(zip(table.columns[1:], series, strict=True)):
        plot.legend[column.name] = style = f"bar c{index % 8}"
        for (low, high), count in zip(pairwise(edges), counts, strict=True):
            box = (low + index * width, 0, low + (index + 1) * width, count)
            plot.add_bars([box] if count else [], style, f"{low:g} to {high:g}: {count:,.0f}", 2)
    plot.add_number_ticks(0, min_step=edges[1] - edges[0])
    plot.add_number_ticks(1, min_step=1)
    return plot
