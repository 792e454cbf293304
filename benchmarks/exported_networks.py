"""Check `onnx_detector` against each library's own post-processing, on networks that the libraries export.

    PEER_PYTHON benchmarks/exported_networks.py export IMAGE WORK    # has ultralytics, transformers, timm and onnx
    python benchmarks/exported_networks.py check IMAGE WORK

DETR has its published weights. The others have seeded random ones, which test the layouts just as well and need no
download. `check` also times the built-in network beside YOLO11n's, both in onnxruntime on one thread.
"""

import json
import os
import sys
import time
from pathlib import Path

import cv2
import numpy as np

TOP_DETECTION_COUNT = 10
ULTRALYTICS = ("yolov8n", "yolo11n", "yolo26n", "rtdetr-l")
TIMED = {"KITTI": ((640, 224), (1088, 288)), "PETS": ((640, 480), (608, 448)), "MOT17": ((640, 384), (704, 384))}
"""YOLO's input at 640, and the built-in model's on default settings."""


def save_detections(directory, boxes, scores):
    order = np.argsort(-np.asarray(scores))[:TOP_DETECTION_COUNT]
    (directory / "expected.json").write_text(json.dumps(np.c_[boxes, scores][order].tolist()))


def randomize_network(network, pixels):
    """Random weights give every place the same score unless the batch statistics are real and the heads not zero."""
    import torch

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            torch.nn.init.normal_(layer.weight, std=0.02)
    for layer in network.eval().modules():
        layer.training = isinstance(layer, torch.nn.BatchNorm2d)
    with torch.no_grad():
        network(pixels)
    return network.eval()


def export_networks(image, workspace):
    os.environ.update(
        YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(workspace), HF_HUB_DISABLE_TELEMETRY="1"
    )
    import torch
    import transformers as hub
    import ultralytics

    ultralytics.settings.update(sync=False)
    torch.manual_seed(0)
    bgr = cv2.imread(str(image))
    square = torch.from_numpy(cv2.resize(bgr, (640, 640))[..., ::-1].copy()).permute(2, 0, 1)[None] / 255
    for name in ULTRALYTICS:
        (workspace / name).mkdir(exist_ok=True)
        os.chdir(workspace / name)
        library = ultralytics.RTDETR if name.startswith("rt") else ultralytics.YOLO
        model = library(f"{name}.yaml")
        randomize_network(model.model, square)
        more = {"dynamic": True} if name == "yolo11n" else {"nms": False} if name == "yolo26n" else {}
        Path(model.export(format="onnx", simplify=False, **more)).rename("model.onnx")
        actual = library("model.onnx").predict(bgr, conf=1e-5, verbose=False)[0].boxes
        save_detections(workspace / name, actual.xyxy, actual.conf)
    stretching = hub.RTDetrImageProcessor()
    models = {
        "detr": (
            hub.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"),
            hub.DetrImageProcessor(size=stretching.size),
        ),
        "rt-detr": (
            randomize_network(hub.RTDetrForObjectDetection(hub.RTDetrConfig(num_labels=80, decoder_layers=2)), square),
            stretching,
        ),
        "d-fine": (
            randomize_network(hub.DFineForObjectDetection(hub.DFineConfig(num_labels=80, decoder_layers=2)), square),
            stretching,
        ),
    }
    for name, (model, processor) in models.items():
        pixels = processor(cv2.resize(bgr, (640, 640))[..., ::-1].copy(), return_tensors="pt")["pixel_values"]
        for part in (model.config, processor):
            part.save_pretrained(workspace / name)
        torch.onnx.export(
            model.eval(), (pixels,), workspace / name / "model.onnx", output_names=["logits", "pred_boxes"], dynamo=False
        )
        with torch.no_grad():
            outputs = model(pixels)
        if name != "detr":  # one class for each box, as a tracker needs
            outputs.logits[outputs.logits < outputs.logits.amax(-1, keepdim=True)] = -99
        actual = processor.post_process_object_detection(outputs, 0, [bgr.shape[:2]])[0]
        save_detections(workspace / name, actual["boxes"], actual["scores"])


def compare_networks(image, workspace):
    from eventcone_stages.detection.ism.model_file import BUILT_IN_PATH, read_model
    from eventcone_stages.detection.onnx_detector.network import ExportedDetector
    from eventcone_stages.detection.onnx_session import open_network
    from eventcone_stages.geometry.boxes import compute_iou_matrix

    class Resized:
        """Scales as the libraries do, since random weights answer to the least change."""

        def bgr(self, size):
            return cv2.resize(bgr, size)

    bgr = cv2.imread(str(image))
    for path in sorted(workspace.glob("*/model.onnx")):
        network, expected = (
            ExportedDetector(path, None, None, None, 1),
            np.array(json.loads(path.with_name("expected.json").read_text())),
        )
        actual = network.detect_objects(Resized(), bgr.shape[1::-1], 1e-5)
        ious = compute_iou_matrix(expected[:, :4].clip(0, bgr.shape[1::-1] * 2), actual.boxes)
        ious *= np.abs(actual.scores / expected[:, 4:] - 1) < 0.02
        print(f"{path.parent.name:10}{network.layout:22}{(ious.max(axis=1) > 0.95).sum()} of {len(expected)} agree")
    peer, arrays = open_network(workspace / "yolo11n/model.onnx", 1), read_model(BUILT_IN_PATH)[1]
    for video, (theirs, ours) in TIMED.items():
        times = {"YOLO11n": measure_inference_ms(peer, {"images": np.zeros((1, 3, *theirs[::-1]), np.float32)})}
        for kind in ("network", "quantised"):
            times[kind] = measure_inference_ms(
                open_network(arrays[kind].tobytes(), 1), {"pixels": np.zeros((1, *ours[::-1], 4), np.uint8)}
            )
        print(video, times)


def measure_inference_ms(session, feed):
    times = []
    for _ in range(20):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return round(1000 * float(np.median(times)), 1)


if __name__ == "__main__":
    {"export": export_networks, "check": compare_networks}[sys.argv[1]](
        Path(sys.argv[2]).resolve(), Path(sys.argv[3]).resolve()
    )
