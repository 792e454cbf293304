"""Formats drawn shapes as YAML. Each snippet is validated with the configuration parser before it is returned."""

import math
import re
from collections.abc import Mapping
from typing import Any

import yaml

from eventcone.runs.configuration import list_presets
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.errors import UsageError
from eventcone_stages.events.options import Line, SiteRules, Zone
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node, parse_document, parse_yaml
from eventcone_stages.parsing.errors import quote_value

GROUPS: dict[str, type[Line] | type[Zone]] = {"lines": Line, "zones": Zone}
_PLAIN_SCALAR = re.compile(r"(?!(?i:null|true|false|yes|no|on|off|y|n)$)[^\W\d](?:[\w -]*\w)?")
"""Strings that every YAML parser reads unchanged without quotes."""


def to_yaml(value: Any) -> str:
    """Return `value` as one line of flow-style YAML.

    >>> print(to_yaml({"gate: north": {"points": [(0.25, 1.0)], "directions": ["in", "no"]}}))
    {"gate: north": {points: [[0.25, 1]], directions: [in, "no"]}}
    """
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{to_yaml(key)}: {to_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(to_yaml, value))}]"
    if isinstance(value, str):
        text = yaml.safe_dump(value, default_style='"', allow_unicode=value.isprintable(), width=math.inf)
        return value if _PLAIN_SCALAR.fullmatch(value) else text.strip()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value).lower()


def parse_rules(geometries: Mapping[str, Mapping[str, Any]], other_options: Mapping[str, Any]) -> SiteRules:
    """Return rules from the lines and zones in `geometries`, and `other_options`. `UsageError` names invalid shapes."""
    errors = ErrorCollector()
    for group, rule_class in GROUPS.items():
        for name, options in geometries[group].items():
            convert_node(Node.from_value(options, SourceLocation(f"{group[:-1]} {quote_value(name)}")), rule_class, errors)
            if not _can_round_trip(name):
                errors.add(SourceLocation(f"{group[:-1]} {quote_value(name)}"), "a configuration cannot hold this name")
    errors.raise_errors()
    rules = convert_node(Node.from_value({**other_options, **geometries}, SourceLocation("rules")), SiteRules, errors)
    errors.raise_errors()
    try:
        rules.check_class_names(CLASSES)
    except ValueError as error:
        raise UsageError(f"rules: {error}") from None
    return rules


def format_site_block(rules: SiteRules) -> str:
    """Return a camera's `events:` block with `rules`, indented as in the site file of `eventcone init`."""
    return "\n".join(["    events:", *_format_rules(rules, 6), ""])


def format_configuration(rules: SiteRules, blur_people: bool) -> str:
    """Return the surveillance preset with `rules` and `blur_people`, for `run` and `replay`."""
    stages = yaml.safe_load(list_presets()["surveillance"].read_bytes())["stages"]
    event_lines = [f"    {key}: {to_yaml(value)}" for key, value in stages.pop("events").items()]
    stage_lines = [f"  {name}: {to_yaml(entry)}" for name, entry in stages.items()]
    header = "# The surveillance preset with the run's rules and blur_people. Other settings are not carried over."
    settings = ["blur_people: true"] if blur_people else []
    rule_lines = _format_rules(rules, 4)
    return "\n".join([header, *settings, "stages:", "  events:", *event_lines, *rule_lines, *stage_lines, ""])


def _format_rules(rules: SiteRules, indent: int) -> list[str]:
    configured, lines = rules.model_dump(mode="json", exclude_defaults=True), []
    for key in (key for key in SiteRules.model_fields if key in configured or key in GROUPS):
        if key in GROUPS and key in configured:
            lines += [
                f"{key}:",
                *(f"  {to_yaml(name)}: {to_yaml(_move_points_first(v))}" for name, v in configured[key].items()),
            ]
        else:
            lines.append(f"{key}: {to_yaml(configured.get(key, {}))}")
    if parse_yaml("\n".join(lines), SiteRules, "rules") != rules:
        raise UsageError("these rules do not round-trip through YAML; use names without special characters")
    return [" " * indent + line for line in lines]


def _move_points_first(options: dict[str, Any]) -> dict[str, Any]:
    return {"points": options["points"]} | options


def _can_round_trip(name: str) -> bool:
    """Return whether YAML preserves the key `name`: `<<` is the merge key, and a lone surrogate cannot be encoded."""
    try:
        return list(parse_document(f"{to_yaml(name)}: {{}}", SourceLocation(""), ErrorCollector()).value) == [name]
    except UsageError:
        return False
