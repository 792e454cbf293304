"""The job of a recount from the `--config` and `--set` of `eventcone replay`."""

from eventcone.runs.configuration import apply_settings, load_config, parse_settings
from eventcone.runs.recount import SiteChange, StreamJob, plan_change
from eventcone.runtime import build_graph
from eventcone_stages.errors import UsageError
from eventcone_stages.events.stage import DECLARED_CLASSES_KEY, RuleStage
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log.reader import Row

_PRESETS = {"driving": "dashcam", "site": "surveillance"}


def plan_configured_job(stream: Row, config: str | None, settings: list[str] | None, camera: CameraFile | None) -> StreamJob:
    """Return the job for `stream` with the rules of `config`, or else its own, changed by `settings`, and `camera`."""
    if config is None and not (settings and stream["kind"]):
        return plan_change(stream, SiteChange(camera=camera))
    graph_config, overrides = load_config(config or _PRESETS[stream["kind"]]), parse_settings(settings)
    if config is None:
        for key, value in stream["rules"].items():
            apply_settings(graph_config, {"objects.classes" if key == DECLARED_CLASSES_KEY else f"events.{key}": value})
    apply_settings(graph_config, overrides)
    graph = build_graph(graph_config)
    matches = {name: v.stage for name, v in graph.nodes.items() if isinstance(v.stage, RuleStage)}
    if len(matches) != 1:
        raise UsageError(f"{config}: needs one stage that uses driving_incidents or site_events")
    [(name, rules)] = matches.items()
    if invalid := [path for path in overrides if path.split(".")[0].lower() != name.lower()]:
        raise UsageError(f"--set {invalid[0]}: a replay changes only the options of {name}; for others, run the video")
    if stream["kind"] not in ("", rules.kind):
        raise UsageError(f"{stream['name']} needs the rules of the {_PRESETS[stream['kind']]} preset, unlike {config}")
    return StreamJob(rules, graph.classes, camera)
