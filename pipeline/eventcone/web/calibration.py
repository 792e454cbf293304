"""The routes of the Calibrate page. They modify no file."""

from contextlib import nullcontext
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from eventcone.runs.calibration_check import CalibrationCheck, check_calibration
from eventcone.web.context import AppContext, ContextDep
from eventcone.web.responses import RedactedJSONResponse
from eventcone_stages.core.units import FOOT_M
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node

MAX_POINT_COUNT = 100
MAX_SIDE_PX = 16384

router = APIRouter(prefix="/api/drawing")
SidePx = Annotated[int, Field(ge=16, le=MAX_SIDE_PX)]


class CameraRequest(BaseModel):
    """Measurements on the ground, in an image of `image_size`. Numbers may be raw input strings, such as "1,5"."""

    model_config = ConfigDict(extra="forbid")

    image_size: tuple[SidePx, SidePx]
    ground_points: list[dict[str, tuple[str | float, str | float]]] = Field(default=[], max_length=MAX_POINT_COUNT)
    """As in a camera file."""
    lengths: list[tuple[float, float, float, float, str | float]] = Field(default=[], max_length=MAX_POINT_COUNT)
    """The pixels of both ends, then the length."""
    unit: Literal["m", "ft"] = "m"
    """Of `ground_m` and of the lengths."""


@router.post("/camera")
def export_camera(context: ContextDep, body: CameraRequest, name: str = "") -> RedactedJSONResponse:
    """Return the camera file for the measurements, its grid and speed area, its effect on speeds, and warnings."""
    check = fit_camera(context, body, name)
    speeds = {"speeds_before": check.speeds_before, "speeds_after": check.speeds_after}
    result = {
        "yaml": check.yaml,
        "camera": check.description,
        "residuals_px": check.residuals_px,
        "grid": _draw_grid(check.grid, body.image_size),
        "grid_step": context.units.length.format_value(check.grid_step_m),
        "speed_area": check.speed_area,
        "warnings": check.warnings,
    }
    return RedactedJSONResponse(result | {key: summary and summary._asdict() for key, summary in speeds.items()})


def fit_camera(context: AppContext, body: CameraRequest, name: str) -> CalibrationCheck:
    """Fit the camera of the recording or live camera `name` to `body`, and check it against its latest stored tracks."""
    directory, points, lengths = context.directory, body.ground_points, body.lengths
    if body.unit == "ft":
        points = [
            {key: _convert_feet(pair, f"point {k}") if key == "ground_m" else pair for key, pair in point.items()}
            for k, point in enumerate(points, 1)
        ]
        lengths = [(*length[:4], _convert_feet(length[4:], f"length {k}")[0]) for k, length in enumerate(lengths, 1)]
    if context.cameras and name in context.get_health():
        current = context.cameras.get_camera_file(name)
    else:
        current = recording.load_camera_file() if (recording := directory.find_recording(name)) else None
    stream = next((row["name"] for row in directory.select_site_streams(name)[::-1] if row["start_s"] is not None), None)
    with directory.open_log() if stream else nullcontext() as log:
        return check_calibration(
            body.image_size, ground_points=points, lengths=lengths, current=current, log=log, stream=stream
        )


def _convert_feet(values: tuple[str | float, ...], description: str) -> Any:
    errors = ErrorCollector()
    values_ft = convert_node(Node.from_value(values, SourceLocation(description)), tuple[float, ...], errors)
    errors.raise_errors()
    return tuple(round(value * FOOT_M, 4) for value in values_ft)


def _draw_grid(polylines: list[list[list[float]]], size: tuple[int, int]) -> str:
    """Return the data URL of a transparent image of `polylines`, which are in fractions of `size`."""
    width, height = size
    data = "".join("M" + " ".join(f"{x * width:.1f},{y * height:.1f}" for x, y in line) for line in polylines)
    path = f'<path d="{data}" fill="none" stroke="#5ff" stroke-width="{width / 900:.2f}"/>'
    return "data:image/svg+xml," + quote(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">{path}</svg>')
