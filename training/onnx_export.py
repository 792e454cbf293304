"""Exports a small network as a compact ONNX file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

MIN_QUANTISED_SIZE = 2000
"""Smaller tensors are stored in floating point."""


def export_network(
    network: torch.nn.Module, shape: tuple[int, ...], output_names: Sequence[str], path: Path, size_multiple: int = 0
) -> None:
    """Write `network`, which takes uint8 BGR pixels of `shape` (..., height, width, 3), to `path`.

    With a `size_multiple`, the height and width may be any multiples of it. The weights have 8 bits; onnxruntime converts
    them to floating point when it loads them.
    """
    axes = {len(shape) - 3: "height", len(shape) - 2: "width"} if size_multiple else {}
    proto = torch.onnx.export(
        network.eval(),
        (torch.zeros(shape, dtype=torch.uint8),),
        verbose=False,
        input_names=["pixels"],
        output_names=output_names,
        dynamic_shapes=({axis: size_multiple * torch.export.Dim(name) for axis, name in axes.items()},),
    ).model_proto
    graph = proto.graph
    for tensor in list(graph.initializer):
        weights, name = numpy_helper.to_array(tensor), tensor.name
        if weights.ndim == 4 and weights.size >= MIN_QUANTISED_SIZE:
            steps = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 127 + 1e-12
            tensor.CopyFrom(numpy_helper.from_array((weights / steps).round().astype(np.int8), f"{name}.int8"))
            graph.initializer.append(numpy_helper.from_array(steps, f"{name}.steps"))
            graph.node.insert(0, helper.make_node("Mul", [f"{name}.float", f"{name}.steps"], [name]))
            graph.node.insert(0, helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=TensorProto.FLOAT))
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")  # stack traces, with local paths
    graph.ClearField("value_info")
    onnx.save(proto, path)
