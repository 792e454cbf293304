"""The routes that list, add and undo corrections."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body
from pydantic import BaseModel, ConfigDict, Field

from eventcone.web.context import ContextDep
from eventcone.web.parameters import RowId
from eventcone.web.responses import RedactedJSONResponse
from eventcone_stages.log import corrections

router = APIRouter(prefix="/api/corrections")
Id = Annotated[int, Field(ge=0, lt=1 << 63)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Verdict(_Request):
    action: Literal["reject", "confirm"]
    event: Id


class ClassChange(_Request):
    action: Literal["reclassify"]
    event: Id
    label: str = Field(alias="class")


class MissedCrossing(_Request):
    action: Literal["add"]
    stream: str
    time_s: float
    line: str
    direction: str
    label: str = Field(alias="class")
    track: Id | None = None


@router.get("")
def list_corrections(context: ContextDep) -> RedactedJSONResponse:
    """Return every correction, and the sentence that declares them in exports."""
    with context.directory.open_log() as log:
        return RedactedJSONResponse(
            {"corrections": corrections.list_corrections(log), "text": corrections.describe_corrections(log)}
        )


@router.post("", status_code=201)
def add_correction(
    context: ContextDep, body: Annotated[Verdict | ClassChange | MissedCrossing, Body(discriminator="action")]
) -> RedactedJSONResponse:
    """Store a correction and return its id."""
    with context.directory.open_log() as log:
        match body:
            case Verdict(action="reject"):
                key = corrections.reject_event(log, body.event)
            case Verdict():
                key = corrections.confirm_event(log, body.event)
            case ClassChange():
                key = corrections.change_class(log, body.event, body.label)
            case MissedCrossing():
                key = corrections.add_crossing(log, body.stream, body.time_s, body.line, body.direction, body.label, body.track)
    return RedactedJSONResponse({"id": key}, 201)


@router.delete("/{key}")
def undo_correction(context: ContextDep, key: RowId) -> RedactedJSONResponse:
    """Undo the correction `key`."""
    with context.directory.open_log() as log:
        corrections.undo_correction(log, key)
    return RedactedJSONResponse({})
