"""YAML -> graph -> queues -> threads. This package is independent of computer vision."""

from eventcone.runtime.config import Config
from eventcone.runtime.execution import Execution
from eventcone.runtime.graph import Edge, Graph, StageNode
from eventcone.runtime.step import StageError
from eventcone.runtime.wiring import build_graph

__all__ = ["Config", "Edge", "Execution", "Graph", "StageError", "StageNode", "build_graph"]
