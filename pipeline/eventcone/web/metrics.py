"""The Prometheus endpoint. Metrics are read on each scrape, so this module has no state."""

from collections.abc import Iterator

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector
from starlette.responses import Response

from eventcone.web import paging
from eventcone.web.context import AppContext, ContextDep
from eventcone.web.overview import get_site_metrics
from eventcone.web.responses import sanitize_json
from eventcone_stages.errors import InputError

_MetricSpec = tuple[type[Counter] | type[Gauge], str, str]

_CAMERA_METRICS: dict[str, _MetricSpec] = {
    "up": (Gauge, "camera_up", "1 while the camera is being watched."),
    "fps": (Gauge, "camera_frames_per_second", "Frames tracked."),
    "input_fps": (Gauge, "camera_input_frames_per_second", "Frames that arrive."),
    "lag_s": (Gauge, "camera_lag_seconds", "From a frame's arrival to its last stage, at the 95th percentile."),
    "tracks": (Gauge, "camera_tracks", "Objects in view."),
    "memory_bytes": (Gauge, "camera_memory_bytes", "Of the camera's process."),
    "frames": (Counter, "camera_frames", "Frames tracked."),
    "dropped_frames": (Counter, "camera_dropped_frames", "Frames passed over to keep up."),
    "outages": (Counter, "camera_outages", "Times that the camera was lost."),
    "restarts": (Counter, "camera_restarts", "Times that its process was started again."),
}
_ALERT_METRICS: dict[str, _MetricSpec] = {
    "outbox": (Gauge, "alerts_waiting", "Alerts in the outbox."),
    "alerts_sent": (Counter, "alerts_sent", "Alerts that the receiver took."),
    "alerts_failed": (Counter, "alerts_failed", "Attempts that failed."),
}
_DISK_METRICS = {"disk_bytes": "What the output directory holds.", "disk_free_bytes": "What is left on its disk."}

router = APIRouter()


@router.get("/metrics")
def get_metrics(context: ContextDep) -> Response:
    """Return health and event log metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_MetricCollector(context))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _MetricCollector(Collector):
    def __init__(self, context: AppContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        site = sanitize_json(get_site_metrics(self._context))
        cameras = {name: {**h, "up": h.get("state") == "live"} for name, h in sanitize_json(self._context.get_health()).items()}
        for key, spec in _CAMERA_METRICS.items():
            yield _make_metric_family(spec, "camera", {name: health.get(key) for name, health in cameras.items()})
        for key, spec in _ALERT_METRICS.items():
            yield _make_metric_family(spec, "alert", site.get(key, {}))
        for key, description in _DISK_METRICS.items():
            yield Gauge(f"eventcone_{key}", description, site.get(key))
        yield from self._collect_log_metrics()

    def _collect_log_metrics(self) -> Iterator[Metric]:
        """Yield the log's metrics. An unreadable log must not fail the scrape, which includes the camera metrics."""
        events = Gauge("eventcone_log_events", "Events in the log; retention lowers it.", labels=("camera", "type"))
        is_readable = True
        try:
            if self._context.directory.has_log:
                with self._context.directory.open_log() as log:
                    for labels, count in paging.count_by_camera_and_type(log).items():
                        events.add_metric(sanitize_json(labels), count)
        except InputError:
            is_readable = False
        yield events
        yield Gauge("eventcone_log_up", "0 while the log cannot be read.", is_readable)


def _make_metric_family(spec: _MetricSpec, label: str, values: dict[str, float | None]) -> Metric:
    family_class, name, description = spec
    family = family_class(f"eventcone_{name}", description, labels=[label])
    for label_value, value in values.items():
        if value is not None:
            family.add_metric([label_value], value)
    return family
