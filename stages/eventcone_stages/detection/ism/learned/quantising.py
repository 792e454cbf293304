"""An 8-bit copy of the network, which a CPU runs in about half the time."""

import logging
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_static

from eventcone_stages.detection.ism.learned.voter import make_network_input

CALIBRATION_CROPS = 64


def quantise_graph(graph: np.ndarray, images: Iterable[np.ndarray]) -> np.ndarray:
    """Return the serialised 8-bit version of `graph`, with activation ranges calibrated on the BGR `images`."""
    onnxruntime.disable_telemetry_events()  # Windows' event tracing does not read ORT_DISABLE_TELEMETRY.
    feeds = (make_network_input(image) for image in images)
    with TemporaryDirectory() as directory:
        folded, quantised = Path(directory, "folded.onnx"), Path(directory, "small.onnx")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded)  # with batch normalisation folded into the convolutions
        onnxruntime.InferenceSession(graph.tobytes(), options, ["CPUExecutionProvider"])
        logging.disable(logging.WARNING)  # the quantiser warns about preprocessing that is done above
        try:
            quantize_static(
                folded,
                quantised,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=["Conv", "Relu", "Add", "Resize"],
                nodes_to_exclude=["occurrences"],  # 256 levels are too few for the votes themselves
                per_channel=True,
                reduce_range=True,  # with all 8 bits, sums overflow on a CPU without VNNI
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={"CalibMovingAverage": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        return np.fromfile(quantised, np.uint8)
