"""The request parameters that several routes share."""

from dataclasses import replace
from datetime import tzinfo
from typing import Annotated, Any

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

from eventcone.web.context import get_time_zone
from eventcone_stages.errors import UsageError
from eventcone_stages.log import filters
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.study.movements import select_movement

MAX_NAME_COUNT = 200

Names = Annotated[list[str], Field(max_length=MAX_NAME_COUNT)]
RowId = Annotated[int, Path(ge=0, lt=1 << 63)]


class FilterParams(BaseModel):
    """The filters of `eventcone events`. An unknown one is rejected, since ignoring it would give wrong results."""

    model_config = ConfigDict(extra="forbid")

    camera: Names = []
    type: Names = []
    zone: Names = []
    direction: Names = []
    label: Names = Field(default=[], alias="class")
    stream: Names = []
    from_arm: str = ""
    to_arm: str = ""
    """With `from_arm`, it selects one event for each vehicle of that turning movement."""
    has_speed: bool = False
    since: str | None = None
    until: str | None = None
    severity: str | None = None
    time_zone: str | None = None

    @property
    def tzinfo(self) -> tzinfo:
        return get_time_zone(self.time_zone)

    def to_query(self, log: Log) -> Query:
        names: dict[str, Any] = {"cameras": self.camera, "types": self.type, "zones": self.zone, "classes": self.label}
        names["directions"] = self.direction
        query = filters.parse_query(log, self.tzinfo, since=self.since, until=self.until, severity=self.severity, **names)
        if self.stream and not set(self.stream) <= {stream["name"] for stream in log.list_streams()}:
            raise UsageError("stream: the log has no recording of this name")
        query = replace(query, streams=self.stream, has_speed=self.has_speed)
        if bool(self.from_arm) != bool(self.to_arm):
            raise UsageError("from_arm and to_arm must be given together")
        return select_movement(log, query, self.from_arm, self.to_arm) if self.from_arm else query


class BinParams(FilterParams):
    bin: str = "15min"
