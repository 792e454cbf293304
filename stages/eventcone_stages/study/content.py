"""The content of a study, in a form that the workbook and the report only have to lay out. Values are in display units."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import groupby
from typing import Any, Literal, NamedTuple

from eventcone_stages.log.bins import Interval
from eventcone_stages.log.reader import Query
from eventcone_stages.study.proposal import Proposal


class Missing(StrEnum):
    """Stands in for a number that the recording cannot support."""

    NOT_OBSERVED = "not observed"
    UNKNOWN = "unknown"


class Coverage(StrEnum):
    """How much of a time bin was observed."""

    COMPLETE = "complete"
    PARTIAL = "partial"
    NONE = "not observed"


Cell = str | int | float | datetime | timedelta
"""A `datetime` is a reading of the local clock, and a `timedelta` the time since the first frame."""
CellType = Literal["text", "time", "count", "decimal", "ratio", "percent"]


class Column(NamedTuple):
    name: str
    cell_type: CellType = "text"
    group: str = ""
    """A heading that adjacent columns share."""
    classes: tuple[str, ...] = ()
    """For a classified count or its total: the `Query.classes` that select its events."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    rows: list[list[Cell]]
    note: str = ""
    coverage: list[Coverage] = field(default_factory=list)
    """Of each row, if the rows are time bins."""
    histogram_edges: list[float] = field(default_factory=list)
    """If the table is a histogram: the edges of its rows. Each column after the first is a series."""
    bins: list[Interval] = field(default_factory=list)
    """The clock interval of each row, if the rows are time bins, within the time bounds of the study."""

    def list_groups(self) -> list[tuple[str, int]]:
        """Return the heading and the column count of each group; empty if no column has one."""
        groups = [(name, len(list(columns))) for name, columns in groupby(self.columns, lambda column: column.group)]
        return groups if any(name for name, _ in groups) else []

    def to_records(self) -> list[dict[str, Cell]]:
        """Return each row as a dictionary. The key of a column in a group is "GROUP: NAME"."""
        names = [f"{column.group}: {column.name}" if column.group else column.name for column in self.columns]
        return [dict(zip(names, row, strict=True)) for row in self.rows]


class Facts(NamedTuple):
    """Named statements."""

    title: str
    items: list[tuple[str, str]]


class Figure(NamedTuple):
    title: str
    data: bytes
    media_type: str
    size: tuple[int, int]
    note: str = ""


Block = Table | Facts | Figure


@dataclass(frozen=True)
class SiteStudy:
    """The study of one camera's view."""

    name: str
    sections: dict[str, list[Block]]
    """By title, which is also that of the workbook's sheet."""
    proposal: Proposal
    rules: dict[str, Any]
    """The stored rules, to which `proposal` adds."""
    is_blurred: bool
    query: Query
    """Selects the events of this site and period."""

    def get_table(self, title: str) -> Table:
        """Return the table called `title`. Raises `KeyError`."""
        return {table.title: table for table in self.iterate_tables()}[title]

    def iterate_tables(self) -> Iterator[Table]:
        return (block for blocks in self.sections.values() for block in blocks if isinstance(block, Table))
