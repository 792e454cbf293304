"""Validates a configuration and connects its stages into a graph. All errors are collected before any is raised."""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from eventcone.runtime.config import Config, get_entry
from eventcone.runtime.delay import MAX_DELAY
from eventcone.runtime.graph import Edge, Graph, StageNode
from eventcone.runtime.ports import Ports, get_ports
from eventcone.runtime.registry import load_stage_class
from eventcone_stages.contract import Source, Stage
from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.errors import UsageError
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node, normalize_name
from eventcone_stages.parsing.errors import format_unknown_name


class _EdgeSpec(BaseModel):
    """The mapping form of one input: `{from: STAGE, delay: TICKS, delay_s: SECONDS}`."""

    model_config = ConfigDict(extra="forbid")

    origin: str = Field(alias="from")
    delay: Annotated[int, Field(ge=0, le=MAX_DELAY)] = 0
    delay_s: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0


@dataclass
class _UnresolvedStage:
    """A stage whose class is loaded, but whose options and edges may still be invalid."""

    name: str
    node: Node
    stage_cls: type[Stage]
    ports: Ports
    instance: Stage | None
    edges: dict[str, Edge] = field(default_factory=dict)

    def add_edge(self, port: str, edge: Edge) -> None:
        """Connect `edge` to `port`, in addition to any edges that it already has."""
        edge_count = sum(key.partition("+")[0] == port for key in self.edges)
        self.edges[f"{port}+{edge_count + 1}" if edge_count else port] = edge

    def find_merging_port(self, origin: _UnresolvedStage) -> str | None:
        """Return the port that accepts the output of `origin` however many edges it has."""
        output = origin.ports.output
        return next((name for name, p in self.ports.inputs.items() if p.merge and p.classes == output.classes), None)


def build_graph(config: Config) -> Graph:
    """Return the graph for `config`, or raise one `UsageError` that lists every error with its line."""
    settings, errors = config.validate_settings(), config.errors
    stages = {name: _load_stage(name, config) for name in config.stages}
    loaded = {name: stage for name, stage in stages.items() if stage}
    for stage in loaded.values():
        _EdgeResolver(stage, stages, errors).resolve_edges()
    _connect_unread_outputs(list(loaded.values()))
    _check_exclusive_outputs(list(loaded.values()), errors)
    classes = _collect_classes(list(loaded.values()), errors)
    sources = [stage for stage in loaded.values() if issubclass(stage.stage_cls, Source)]
    for extra in sources[1:]:
        errors.add(extra.node.location, f'{extra.name}: a graph has one source, which is "{sources[0].name}"')
    if stages and not sources and len(loaded) == len(stages):
        errors.add(config.root.location, 'no stage is a source; add one, such as "frame: {use: video}"')
    order = _sort_topologically(loaded, errors)
    errors.raise_errors()
    ordered = sorted((loaded[name] for name in order), key=lambda stage: stage is not sources[0])
    nodes = [
        StageNode(s.name, config.get_stage_type(s.name), s.instance, s.ports, s.edges)
        for s in ordered
        if s.instance is not None
    ]
    return Graph({node.name: node for node in nodes}, settings, classes)


def _load_stage(name: str, config: Config) -> _UnresolvedStage | None:
    node, use = config.stages[name], get_entry(config.stages[name], "use")
    if use is None or not config.get_stage_type(name):
        config.errors.add(node.location, f'{name}: expected "use:" with the stage\'s type; `eventcone stages` lists them')
        return None
    try:
        stage_cls = load_stage_class(config.get_stage_type(name), use.location.directory)
        ports = get_ports(stage_cls)
    except UsageError as error:
        config.errors.add(use.location, f"{name}: {error}")
        return None
    options = {key: item for key, item in node.value.items() if normalize_name(key) not in ("use", "in")}
    for reserved in ("use", "in"):
        for item in [item for key, item in node.value.items() if normalize_name(key) == reserved][1:]:
            config.errors.add(item.location, f'{name}: "{reserved}" is given twice')
    return _UnresolvedStage(
        name, node, stage_cls, ports, convert_node(Node(options, node.location), stage_cls, config.errors, name)
    )


def _connect_unread_outputs(stages: list[_UnresolvedStage]) -> None:
    """Connect each unread events output to the first sink that stores such messages, so that they are not lost."""
    origin_names = {edge.origin for stage in stages for edge in stage.edges.values()}
    sinks = [stage for stage in stages if stage.stage_cls.writes_files and not stage.ports.output.classes]
    for origin in (stage for stage in stages if stage.name not in origin_names):
        for sink in sinks:
            if port := sink.find_merging_port(origin):
                sink.add_edge(port, Edge(origin.name))
                break


def _collect_classes(stages: list[_UnresolvedStage], errors: ErrorCollector) -> ClassRegistry:
    """Return the built-in object classes with those that `stages` declare, and validate each stage against them."""
    classes = CLASSES
    for stage in stages:
        classes = classes.add_classes(stage.instance.declare_classes() if stage.instance else {})
    for stage in stages:
        try:
            if stage.instance:
                stage.instance.validate_classes(classes)
        except ValueError as error:
            errors.add(stage.node.location, f"{stage.name}: {error}")
    return classes


def _check_exclusive_outputs(stages: list[_UnresolvedStage], errors: ErrorCollector) -> None:
    writer_names: dict[str, str] = {}
    for stage in stages:
        output = stage.instance and stage.instance.get_exclusive_output()
        if output and (first_name := writer_names.setdefault(output, stage.name)) != stage.name:
            errors.add(stage.node.location, f'{stage.name}: "{first_name}" already writes {output}; keep one of the two')


def _sort_topologically(stages: dict[str, _UnresolvedStage], errors: ErrorCollector) -> list[str]:
    """Order `stages` by their undelayed edges. Each cycle is added to `errors`, then broken to find the next."""
    upstream = {name: [edge.origin for edge in stage.edges.values() if not edge.delay] for name, stage in stages.items()}
    while True:
        try:
            return list(TopologicalSorter(upstream).static_order())
        except CycleError as error:
            cycle = error.args[1]
            origin, name = min(pairwise(cycle), key=lambda pair: list(stages).index(pair[1]))
            fix = f"write {{from: {origin}, delay: 2}}"
            errors.add(stages[name].node.location, f"{name}: the cycle {' -> '.join(cycle)} has no delay; {fix}")
            upstream[name] = [other for other in upstream[name] if other != origin]


class _EdgeResolver:
    """Resolves one stage's `in:` into edges: a stage name, a list of names, or a mapping by port."""

    def __init__(self, stage: _UnresolvedStage, stages: dict[str, _UnresolvedStage | None], errors: ErrorCollector) -> None:
        self._stage, self._stages, self._errors = stage, stages, errors
        self._free_ports = dict(stage.ports.inputs)
        self._has_unmatched_input = False
        """An input matched no port and may be intended for any free one, so missing inputs are not reported."""

    def resolve_edges(self) -> None:
        node = get_entry(self._stage.node, "in")
        if node and isinstance(node.value, dict) and not get_entry(node, "from"):
            for port, item in node.value.items():
                self._connect_named_port(port, item)
        elif node:
            self._connect_matching_ports(_split_items(node))
        for port, port_type in self._free_ports.items():
            if port_type.required and not self._has_unmatched_input:
                self._add_error(
                    (node or self._stage.node).location, f'no input for the port "{port}" ({port_type}); add it to "in:"'
                )

    def _connect_named_port(self, raw_name: str, node: Node) -> None:
        port = next((name for name in self._stage.ports.inputs if normalize_name(name) == normalize_name(raw_name)), None)
        if port is None:
            self._add_error(node.location, format_unknown_name("port", raw_name, self._stage.ports.inputs))
            self._has_unmatched_input = True
        elif port not in self._free_ports:
            self._add_error(node.location, f'the port "{port}" is given twice')
        else:
            for item in (_split_items(node) if self._free_ports[port].merge else None) or [node]:
                self._connect_port(port, self._parse_edge(item), item.location)

    def _connect_matching_ports(self, nodes: list[Node]) -> None:
        """Connect each input to the port with its name or else, in order, to the first free port of its type."""
        edges = [(edge, node.location) for node in nodes if (edge := self._parse_edge(node))]
        self._has_unmatched_input = len(edges) < len(nodes)
        for edge, location in sorted(edges, key=lambda entry: entry[0].origin not in self._free_ports):
            origin = self._stages[edge.origin]
            matching = [name for name, port in self._free_ports.items() if origin and port.accepts(origin.ports.output)]
            if origin and not matching and (merging_port := self._stage.find_merging_port(origin)):
                matching = [merging_port]
            if edge.origin in self._free_ports or matching:
                self._connect_port(edge.origin if edge.origin in self._free_ports else matching[0], edge, location)
                continue
            self._has_unmatched_input = True
            if origin:
                ports = ", ".join(f"{name} ({port})" for name, port in self._stage.ports.inputs.items()) or "none"
                self._add_error(
                    location, f'no free port accepts the {origin.ports.output} of "{edge.origin}"; its ports: {ports}'
                )

    def _parse_edge(self, node: Node) -> Edge | None:
        mapping = node if isinstance(node.value, dict) else Node({"from": node}, node.location)
        spec = convert_node(mapping, _EdgeSpec, self._errors, f"{self._stage.name}: in")
        if spec and normalize_name(spec.origin) not in self._stages:
            self._add_error(node.location, format_unknown_name("stage", spec.origin, self._stages))
            return None
        if spec and spec.delay_s and (not spec.delay or issubclass(self._stage.stage_cls, Source)):
            self._add_error(node.location, "delay_s needs a delay of at least 1, on a stage that is not a source")
            return None
        return Edge(normalize_name(spec.origin), spec.delay, spec.delay_s) if spec else None

    def _connect_port(self, name: str, edge: Edge | None, location: SourceLocation) -> None:
        port = self._stage.ports.inputs[name]
        self._free_ports.pop(name, None)
        if edge is None or (origin := self._stages[edge.origin]) is None:
            return
        if not origin.ports.output.classes or not port.accepts(origin.ports.output):
            self._add_error(location, f'the port "{name}" accepts {port}, but "{edge.origin}" outputs {origin.ports.output}')
        elif issubclass(self._stage.stage_cls, Source) and not edge.delay:
            self._add_error(location, f"a source's input needs a delay; write {{from: {edge.origin}, delay: 1}}")
        elif port.merge and edge in self._stage.edges.values():
            self._add_error(location, f'"{edge.origin}" is given twice')
        else:
            self._stage.add_edge(name, edge)

    def _add_error(self, location: SourceLocation, message: str) -> None:
        self._errors.add(location, f"{self._stage.name}: {message}")


def _split_items(node: Node) -> list[Node]:
    if isinstance(node.value, str):
        return [Node(part, node.location) for part in node.value.split(",") if part.strip()]
    return node.value if isinstance(node.value, list) else [node]
