"""Rebuilds a stream's rule stage and classes from its row in the log."""

from collections.abc import Mapping
from typing import Any

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry, ObjectClass
from eventcone_stages.errors import UsageError
from eventcone_stages.events.stage import DECLARED_CLASSES_KEY, DrivingIncidents, RuleStage, SiteEvents
from eventcone_stages.log.reader import Row
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node


def load_classes(stream: Row) -> ClassRegistry:
    """Return the classes with which `stream` was run."""
    declared = stream["rules"].get(DECLARED_CLASSES_KEY, {})
    return ClassRegistry(CLASSES | {name: ObjectClass(**spec) for name, spec in declared.items()})


def load_rules(stream: Row, site_options: Mapping[str, Any]) -> RuleStage:
    """Return the logged rules of `stream`, with `site_options` replacing those options of a fixed camera."""
    if not stream["kind"] and not site_options:
        raise UsageError(f"{stream['name']} was run with no rules; give --config")
    if stream["kind"] == "driving" and site_options:
        raise UsageError(f"{stream['name']} is from a moving camera, which has no {' or '.join(site_options)}")
    options = {key: value for key, value in stream["rules"].items() if key != DECLARED_CLASSES_KEY} | dict(site_options)
    if earlier_geometries := options.get("superseded"):  # New lines or zones apply to the whole of a live stream.
        options["superseded"] = [entry | {key: {} for key in site_options} for entry in earlier_geometries]
    stage_class, errors = DrivingIncidents if stream["kind"] == "driving" else SiteEvents, ErrorCollector()
    rules: RuleStage = convert_node(Node.from_value(options, SourceLocation(stream["name"])), stage_class, errors)
    errors.raise_errors()
    try:
        rules.validate_classes(load_classes(stream))
    except ValueError as error:
        raise UsageError(f"{stream['name']}: {error}") from None
    return rules
