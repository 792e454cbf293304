"""The time bins of a site, and the columns that label them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from eventcone_stages.log.bins import Interval, clip_span, compute_coverage, make_bins
from eventcone_stages.study.content import Cell, Column, Coverage, Table
from eventcone_stages.study.sites import Site
from eventcone_stages.study.survey import locate_times

MAX_BIN_COUNT = 100_000
"""Nearly three years of 15-minute bins."""
MIN_COMPLETE_FRACTION = 0.995
"""A bin counts as complete if its coverage rounds to 100%. That tolerates the few seconds between a camera's files."""


class Timeline:
    """The bins of `bin_s` that span `site`."""

    def __init__(self, site: Site, bin_s: int) -> None:
        self._site, (self._zone, self._is_assumed) = site, site.time_zone
        self.bins: list[Interval] = make_bins(site.recorded, site.query, bin_s, self._zone, MAX_BIN_COUNT)

    def locate_bins(self, clock_s: np.ndarray) -> np.ndarray:
        """Return the bin index of each of `clock_s`; -1 where it is in none."""
        return locate_times(clock_s, self.bins)

    def count_times(self, clock_s: np.ndarray) -> np.ndarray:
        """Return the number of `clock_s` in each bin."""
        return np.bincount(self.locate_bins(clock_s) + 1, minlength=len(self.bins) + 1)[1:]

    def split_values(self, clock_s: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        """Return the `values` in each bin, by their sorted times `clock_s`."""
        return [values[start:end] for start, end in np.searchsorted(clock_s, self.bins).tolist()]

    def compute_fractions(self, observed: list[Interval]) -> list[float]:
        """Return the fraction of each bin that lies in `observed`."""
        return compute_coverage(observed, self.bins, self.bins)

    def to_cell(self, clock_s: float) -> datetime | timedelta:
        """Return `clock_s` as a reading of the local clock, or as the time since the first frame."""
        if self._site.is_dated:
            return datetime.fromtimestamp(round(clock_s), self._zone).replace(tzinfo=None, fold=0)
        return timedelta(seconds=round(clock_s))

    def format_zone(self, clock_s: float) -> str:
        """Return the name of the time zone at `clock_s`, which tells apart the repeated hour of a change of the clocks."""
        if not self._site.is_dated:
            return "from the start"
        return "camera time" if self._is_assumed else datetime.fromtimestamp(clock_s, self._zone).tzname() or ""

    def make_table(
        self, title: str, fractions: Sequence[float], columns: dict[Column, Sequence[Cell]], note: str = ""
    ) -> Table:
        """Return a table with a row for each bin: its times, its observed fraction from `fractions`, and `columns`."""
        coverage = list(map(classify_coverage, fractions))
        leading: dict[Column, Sequence[Cell]] = {
            Column("Start", "time"): [self.to_cell(start_s) for start_s, _ in self.bins],
            Column("Clock"): [self.format_zone(start_s) for start_s, _ in self.bins],
            Column("Observed", "percent"): fractions,
            Column("Status"): coverage,
        }
        rows = list(map(list, zip(*(leading | columns).values(), strict=True)))
        return Table(
            title, [*leading, *columns], rows, note, coverage, bins=[clip_span(b, self._site.query) for b in self.bins]
        )


def classify_coverage(fraction: float) -> Coverage:
    """Return the coverage of a bin of which `fraction` was observed."""
    return Coverage.COMPLETE if fraction >= MIN_COMPLETE_FRACTION else Coverage.PARTIAL if fraction else Coverage.NONE
