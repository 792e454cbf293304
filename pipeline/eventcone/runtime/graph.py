"""A validated graph of stages, ready to run."""

from dataclasses import dataclass, replace

from eventcone.runtime.config import Settings
from eventcone.runtime.ports import Ports
from eventcone_stages.contract import Stage
from eventcone_stages.core.object_classes import ClassRegistry


@dataclass(frozen=True)
class Edge:
    """The input of one port: the output of the stage named `origin`, from `delay` ticks earlier."""

    origin: str
    delay: int = 0
    delay_s: float = 0.0
    """The minimum age of that output. At a high frame rate it adds ticks, which lets the stages of a cycle overlap."""


@dataclass(frozen=True)
class StageNode:
    """A stage instance with its name, type, ports and incoming edges."""

    name: str
    use: str
    stage: Stage
    ports: Ports
    edges: dict[str, Edge]
    """By port. The further edges of a port that merges have the keys PORT+2, PORT+3, and so on."""


@dataclass(frozen=True)
class Graph:
    """Stages in topological order of their undelayed edges, with the source first."""

    nodes: dict[str, StageNode]
    settings: Settings
    classes: ClassRegistry
    """The object classes of a run of this graph."""

    def remove_file_writers(self) -> Graph:
        """Return the graph for a run with no output directory. A file writer that has a remaining consumer is kept."""
        remaining = dict(self.nodes)
        for name in reversed(self.nodes):
            has_consumer = any(edge.origin == name for node in remaining.values() for edge in node.edges.values())
            if remaining[name].stage.writes_files and not has_consumer:
                del remaining[name]
        return replace(self, nodes=remaining)

    def find_unread_stages(self, message_class: type) -> list[str]:
        """Return the names of the stages whose output is a `message_class` that no stage reads."""
        origin_names = {edge.origin for node in self.nodes.values() for edge in node.edges.values()}
        return [
            name
            for name, node in self.nodes.items()
            if node.ports.output.classes == (message_class,) and name not in origin_names
        ]

    def extract_subgraph(self, name: str) -> Graph:
        """Return the subgraph of the stage `name`, its transitive upstream stages, and the source."""
        required_names, pending_names = set(), [next(iter(self.nodes)), name]
        while pending_names:
            if (current_name := pending_names.pop()) not in required_names:
                required_names.add(current_name)
                pending_names += [edge.origin for edge in self.nodes[current_name].edges.values()]
        return replace(self, nodes={key: node for key, node in self.nodes.items() if key in required_names})

    def to_mermaid(self) -> str:
        """Return a Mermaid flowchart with dotted delayed edges. Ids are numbered, as a stage name may be a keyword."""
        node_ids = {name: f"s{index}" for index, name in enumerate(self.nodes)}
        lines = [f'{node_ids[name]}["<b>{name}</b><br>{node.use}"]' for name, node in self.nodes.items()]
        for name, node in self.nodes.items():
            for edge in node.edges.values():
                label = f"delay {edge.delay}" + (f", {edge.delay_s:g} s" if edge.delay_s else "")
                arrow = f'-. "{label}" .->' if edge.delay else "-->"
                lines.append(f"{node_ids[edge.origin]} {arrow} {node_ids[name]}")
        return "\n    ".join(["flowchart TD", *lines])
