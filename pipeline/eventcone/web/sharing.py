"""The route that exports part of a source video."""

import re
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from eventcone.web.context import ContextDep
from eventcone.web.events import find_event
from eventcone.web.playback import find_recording
from eventcone.web.responses import RedactedJSONResponse
from eventcone.web.tasks import Task
from eventcone_stages.clips import export_clip, export_event_clip

router = APIRouter(prefix="/api")


class ExportRequest(BaseModel):
    """Either `event`, or `stream` with `start_s` and `end_s`, in seconds from its start."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    event: int | None = Field(default=None, ge=0, lt=1 << 63)
    stream: str = ""
    start_s: float = 0.0
    end_s: float = 0.0
    redact: bool = True


@router.post("/exports", status_code=202)
def start_export(context: ContextDep, body: ExportRequest) -> RedactedJSONResponse:
    """Start a task that exports an event or a time span at full resolution."""
    with context.directory.open_log() as log:
        event = None if body.event is None else find_event(log, body.event)
        stream = find_recording(log, event["stream"] if event else body.stream).name
        if not body.redact and context.directory.must_redact(log, stream):
            raise HTTPException(403, "people are blurred in this recording, so the view exports it only redacted")

    def run_export(task: Task) -> None:
        with context.directory.open_log() as log:
            options: dict[str, Any] = {"redact": body.redact, "on_progress": task.report_progress}
            if event:
                export_event_clip(log, event, task.path, **options)
            else:
                export_clip(log, stream, body.start_s, body.end_s, task.path, **options)

    file_name = f"event-{body.event}" if event else f"{re.sub(r'[^\w-]+', '-', stream)[:80]}-{body.start_s:.0f}s"
    return RedactedJSONResponse(context.tasks.start_task(run_export, f"{file_name}.mp4").to_json(), 202)
