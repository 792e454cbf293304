"""The routes that apply lines, zones and calibrations, undo them, and report on tasks."""

from fastapi import APIRouter, HTTPException
from starlette.responses import FileResponse

from eventcone.web import calibration, drawing
from eventcone.web.context import AppContext, ContextDep
from eventcone.web.recounts import Change
from eventcone.web.responses import RedactedJSONResponse
from eventcone.web.tasks import Task
from eventcone_stages.errors import UsageError
from eventcone_stages.report.page import write_report

router = APIRouter(prefix="/api")


@router.post("/apply/rules", status_code=202)
def apply_rules(context: ContextDep, body: drawing.RulesRequest, name: str, whole_camera: bool = False) -> RedactedJSONResponse:
    """Put lines and zones into force on the live camera `name`, or recount the recording `name`. Returns a task."""
    rules = drawing.parse_rules_request(context, body, name).model_dump(mode="json", exclude_defaults=True)
    return _apply_change(context, name, Change(lines=rules.get("lines", {}), zones=rules.get("zones", {})), whole_camera)


@router.post("/apply/camera", status_code=202)
def apply_camera(
    context: ContextDep, body: calibration.CameraRequest, name: str, whole_camera: bool = False
) -> RedactedJSONResponse:
    """Like `apply_rules`, for the calibration from ground points or lengths."""
    return _apply_change(context, name, Change(camera=calibration.fit_camera(context, body, name).camera_file), whole_camera)


@router.delete("/apply")
def undo_change(context: ContextDep, name: str = "") -> RedactedJSONResponse:
    """Undo the latest change to the live camera `name`, or the latest recount of a finished directory."""
    if context.cameras:
        context.cameras.undo_change(_check_live_camera(context, name))
    else:
        context.directory.history.undo_recount()
    return RedactedJSONResponse({})


@router.get("/tasks/{key}")
def get_task(context: ContextDep, key: str) -> RedactedJSONResponse:
    """Return the progress of a recount or an export."""
    return RedactedJSONResponse(context.tasks.get_task(key).to_json())


@router.delete("/tasks/{key}")
def cancel_task(context: ContextDep, key: str) -> RedactedJSONResponse:
    """Cancel a recount or an export."""
    context.tasks.get_task(key).cancel_event.set()
    return RedactedJSONResponse({})


@router.get("/tasks/{key}/file")
def get_task_file(context: ContextDep, key: str) -> FileResponse:
    """Return the file of a finished export."""
    if not (task := context.tasks.get_task(key)).to_json()["file_url"]:
        raise HTTPException(404, "this task has no finished file")
    return FileResponse(task.path, filename=task.file_name)


def _apply_change(context: AppContext, name: str, change: Change, whole_camera: bool) -> RedactedJSONResponse:
    """With `whole_camera`, the other recordings of the camera of `name` are recounted too."""
    if cameras := context.cameras:
        _check_live_camera(context, name)
        task = context.tasks.start_task(
            lambda _: cameras.apply_change(name, lines=change.lines, zones=change.zones, camera_file=change.camera)
        )
        return RedactedJSONResponse(task.to_json(), 202)
    if not (streams := context.directory.select_site_streams(name)):
        raise UsageError("name: the log has no fixed camera's recording of this name")
    if whole_camera:
        streams = context.directory.select_site_streams(streams[0]["camera"])

    def run_recount(task: Task) -> None:
        changes = {stream["name"]: change for stream in streams}
        directory = context.directory.history.apply_changes(changes, task.report_progress)
        task.is_done = True  # The page does not wait for the report.
        write_report(directory)

    return RedactedJSONResponse(context.tasks.start_task(run_recount).to_json(), 202)


def _check_live_camera(context: AppContext, name: str) -> str:
    if name not in context.get_health():
        raise UsageError("name: there is no live camera of this name")
    return name
