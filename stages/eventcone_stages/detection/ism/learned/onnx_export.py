"""Converts the network to ONNX and back. The graph keeps every weight under its own name, and is the only copy."""

import operator

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import fx, nn

from eventcone_stages.detection.ism.learned.network import GREY, VotingNetwork

STEM = "stem.conv.weight"
ONNX_OPERATORS = {operator.add: "Add", "relu_": "Relu", "float": "Identity"}


def to_onnx(network: VotingNetwork) -> np.ndarray:
    """Serialise `network` as a graph from (1, H, W, 4) uint8 `pixels` to `votes` and `descriptors`, for any H, W."""
    layers = dict(network.eval().named_modules())
    constants: dict[str, np.ndarray] = {
        "doubling": np.array([1, 1, 2, 2], np.float32),
        "one": np.array(1, np.float32),
        "grey": np.array(GREY, np.uint8),
    }
    nodes = []
    for node in fx.symbolic_trace(network).graph.nodes:
        inputs = [argument.name for argument in node.all_input_nodes]
        if node.op == "call_module":
            nodes.append(_convert_layer(layers[node.target], node.target, inputs, node.name))
        elif node.op == "output":
            output_pairs = zip(inputs, ("votes", "descriptors"), strict=True)
            nodes += [helper.make_node("Identity", [source], [name]) for source, name in output_pairs]
        elif node.target is nn.functional.interpolate:
            attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            nodes.append(helper.make_node("Resize", [*inputs, "", "doubling"], [node.name], **attributes))
        elif node.target is operator.sub:  # as a dequantisation, so that an 8-bit network reads the pixels directly
            nodes.append(helper.make_node("Transpose", inputs, ["planes"], perm=[0, 3, 1, 2]))
            nodes.append(helper.make_node("DequantizeLinear", ["planes", "one", "grey"], [node.name]))
        elif node.op != "placeholder":
            nodes.append(helper.make_node(ONNX_OPERATORS[node.target], inputs, [node.name]))
    constants |= {name: w.cpu().numpy() for name, w in network.state_dict().items() if w.is_floating_point()}
    constants[STEM] = np.pad(constants[STEM], ((0, 0), (0, 1), (0, 0), (0, 0)))
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [1, "height", "width", 4])
    outputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, None, None, None]) for n in ("votes", "descriptors")]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "votes", [pixels], outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return np.frombuffer(model.SerializeToString(), np.uint8)


def _convert_layer(layer: nn.Module, name: str, inputs: list[str], output: str) -> onnx.NodeProto:
    weights = [f"{name}.{key}" for key, value in layer.state_dict().items() if value.is_floating_point()]
    if isinstance(layer, nn.Conv2d):
        attributes = {"strides": layer.stride, "pads": [*layer.padding] * 2, "kernel_shape": layer.kernel_size}
        return helper.make_node("Conv", inputs + weights, [output], name, group=layer.groups, **attributes)
    if isinstance(layer, nn.BatchNorm2d):
        return helper.make_node("BatchNormalization", inputs + weights, [output], epsilon=layer.eps)
    return helper.make_node("Identity", inputs, [output])


def read_weights(graph: np.ndarray) -> dict[str, torch.Tensor]:
    """Return the named weights of `graph`, as written by `to_onnx`."""
    tensors = onnx.load_model_from_string(graph.tobytes()).graph.initializer
    weights = {w.name: torch.tensor(numpy_helper.to_array(w)) for w in tensors if w.data_location == TensorProto.DEFAULT}
    return weights | {STEM: weights[STEM][:, :3]}
