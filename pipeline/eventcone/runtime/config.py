"""An unvalidated, editable configuration. Every value keeps its source location for error messages."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from eventcone_stages.parsing import (
    ErrorCollector,
    Node,
    SourceLocation,
    convert_node,
    normalize_name,
    parse_document,
    read_document,
)
from eventcone_stages.parsing.errors import format_unknown_name, quote_value

MAX_STAGES = 200
"""Each stage is a thread; the presets have about a dozen."""


class Settings(BaseModel):
    """The top-level settings of a configuration."""

    model_config = ConfigDict(extra="forbid")

    max_in_flight: Annotated[int, Field(ge=1, le=256)] = 6
    """Concurrent ticks. More keep the stages busy during a slow frame; each buffers 3 MB of 1080p video."""
    blur_people: bool = False
    """Passed on to the stages in `Run`."""
    stages: None = None
    """Validated by `build_graph`; declared here so that a misspelled key gets a suggestion."""


def find_key(entries: dict[str, Any], name: str) -> str | None:
    """Return the key of `entries` that has the canonical form of `name`, or None."""
    return name if name in entries else next((key for key in entries if normalize_name(key) == normalize_name(name)), None)


def get_entry(node: Node, name: str) -> Node | None:
    """Return the entry `name` of the mapping `node`, ignoring case, or None if it is missing or null."""
    key = find_key(node.value, name) if isinstance(node.value, dict) else None
    return node.value[key] if key is not None and node.value[key].value is not None else None


class Config:
    """A YAML tree and its validation errors. `build_graph` adds its own errors and raises all of them together."""

    def __init__(self, root: Node, errors: ErrorCollector) -> None:
        self.root, self.errors = root, errors

    @classmethod
    def from_file(cls, path: Path) -> Config:
        """Parse the file at `path`. Raises `UsageError` only if it is not valid YAML."""
        errors = ErrorCollector()
        return cls(read_document(path, errors), errors)

    @classmethod
    def from_text(cls, text: str, name: str = "<text>") -> Config:
        """Parse the YAML `text`; `name` is its file name in error messages."""
        errors = ErrorCollector()
        return cls(parse_document(text, SourceLocation(name), errors), errors)

    @property
    def stages(self) -> dict[str, Node]:
        """Each stage's entry by its canonical name."""
        node = get_entry(self.root, "stages")
        entries = node.value if node and isinstance(node.value, dict) else {}
        return {normalize_name(name): entry for name, entry in entries.items()}

    def get_stage_type(self, name: str) -> str:
        """Return the `use:` value of the stage `name`; empty if it is missing or not a string."""
        node = get_entry(self.stages[name], "use")
        return node.value.strip() if node and isinstance(node.value, str) else ""

    def get_upstream_stages(self, name: str) -> set[str]:
        """Return the stages that the `in:` of the stage `name` references."""
        return self.stages.keys() & map(normalize_name, _collect_strings(get_entry(self.stages[name], "in")))

    def set_option(self, path: str, value: Any, location: SourceLocation) -> None:
        """Set `path` (`STAGE.OPTION`, `STAGE.OPTION.KEY...` or a top-level setting) to a node or Python `value`."""
        node = value if isinstance(value, Node) else Node.from_value(value, location)
        keys = path.split(".")
        if len(keys) == 1 and normalize_name(path) in Settings.model_fields:
            self.root = _with_entry(self.root, keys, node)
        elif len(keys) == 1:
            self.errors.add(location, f"{quote_value(path)} names no stage; write STAGE.OPTION=VALUE")
        elif normalize_name(keys[0]) in self.stages:
            self.root = _with_entry(self.root, ["stages", *keys], node)
        else:
            self.errors.add(location, format_unknown_name("stage", keys[0], self.stages))

    def replace_stage(self, name: str, entry: dict[str, Any], location: SourceLocation) -> None:
        """Set the stage `name` to `entry`, and remove its former upstream stages that have no other consumer."""
        upstream_stages = self.get_upstream_stages(name) if name in self.stages else ()
        self.root = _with_entry(self.root, ["stages", name], Node.from_value(entry, location))
        for upstream_name in upstream_stages:
            if not any(upstream_name in self.get_upstream_stages(other) for other in self.stages):
                self.remove_stage(upstream_name)

    def remove_stage(self, name: str) -> None:
        """Remove the stage `name`."""
        self.root = _with_entry(self.root, ["stages", name], None)

    def validate_settings(self) -> Settings:
        """Record the errors in the file's structure, and return the top-level settings."""
        stages = get_entry(self.root, "stages")
        if stages is None or not isinstance(stages.value, dict) or not stages.value:
            message = 'expected "stages:" with an indented entry for each stage; `eventcone init` writes an example'
            self.errors.add((stages or self.root).location, message)
        elif len(stages.value) > MAX_STAGES:
            self.errors.add(stages.location, f"more than the limit of {MAX_STAGES} stages")
            self.errors.raise_errors()
        else:
            self._check_names(stages.value)
        return (
            convert_node(_with_entry(self.root, ["stages"], Node(None, self.root.location)), Settings, self.errors)
            or Settings()
        )

    def _check_names(self, stages: dict[str, Node]) -> None:
        first_nodes: dict[str, Node] = {}
        for name, node in stages.items():
            if first_nodes.setdefault(normalize_name(name), node) is not node:
                line = first_nodes[normalize_name(name)].location.line
                self.errors.add(node.location, f"{quote_value(name)} is given twice; the first is on line {line}")
            if not normalize_name(name).replace("_", "").isalnum():
                self.errors.add(node.location, f"{quote_value(name)}: stage names allow only letters, digits, _ and -")


def _with_entry(node: Node, keys: list[str], value: Node | None) -> Node:
    """Copy `node` with the entry at `keys` set to `value`, or removed if None. YAML aliases share the original."""
    entries = dict(node.value) if isinstance(node.value, dict) else {}
    key = find_key(entries, keys[0]) or keys[0]
    if len(keys) > 1:
        entries[key] = _with_entry(entries.get(key) or Node(None, (value or node).location), keys[1:], value)
    elif value is None:
        del entries[key]
    else:
        entries[key] = value
    return Node(entries, node.location)


def _collect_strings(node: Node | None) -> list[str]:
    value = node.value if node else None
    if isinstance(value, list | dict):
        return [text for child in (value.values() if isinstance(value, dict) else value) for text in _collect_strings(child)]
    return value.split(",") if isinstance(value, str) else []
