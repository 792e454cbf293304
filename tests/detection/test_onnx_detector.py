"""Each output layout, with a small real ONNX graph that finds the red rectangle in its input."""

import json
from typing import get_args

import numpy as np
import onnx
import onnx.parser
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.detection.onnx_detector.layouts import Layout
from eventcone_stages.detection.onnx_detector.stage import OnnxDetector
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Stamp

BOX = (300, 120, 500, 240)
FIND_RED = """
    first = Constant<value = int64[1] {0}>()
    red = Gather<axis = 1>(images, first)
    level = Constant<value = float {LEVEL}>()
    bright = Greater(red, level)
    places = NonZero(bright)
    xy_rows = Constant<value = int64[2] {3, 2}>()
    whole = Gather(places, xy_rows)
    xy = Cast<to = 1>(whole)
    low = ReduceMin<axes = [1], keepdims = 0>(xy)
    high = ReduceMax<axes = [1], keepdims = 0>(xy)
    corners = Concat<axis = 0>(low, high)
"""
TO_CXCYWH = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
NAMES = ("person", "bus", "kite")


def make_onnx(path, outputs, inputs="", threshold=0.8, **metadata):
    """Each output is `corners @ matrix + constant`, in the constant's shape."""
    body, weights = FIND_RED.replace("LEVEL", str(threshold)), []
    for name, (matrix, constant) in outputs.items():
        body += f"{name}_1 = MatMul(corners, {name}_m)\n{name}_2 = Reshape({name}_1, {name}_s)\n"
        body += f"{name} = Add({name}_2, {name}_c)\n"
        values = (np.float32(matrix).reshape(4, -1), np.int64([1, *constant.shape]), np.float32(constant))
        weights += [onnx.numpy_helper.from_array(v, f"{name}_{key}") for key, v in zip("msc", values, strict=True)]
    results = ", ".join(f"float[{', '.join('?' * (1 + constant.ndim))}] {name}" for name, (_, constant) in outputs.items())
    header = f'<ir_version: 8, opset_import: ["" : 17]> finder (float[1, 3, 320, 320] images{inputs}) => ({results})'
    model = onnx.parser.parse_model(f"{header} {{{body}}}")
    model.graph.initializer.extend(weights)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def make_output(boxes, *rows):
    """Return (matrix, constant) for rows of the box transformed by `boxes`, if not None, followed by `rows`."""
    constant = np.array([[0] * (0 if boxes is None else 4) + list(row) for row in rows], float)
    matrix = np.zeros((4, *constant.shape))
    if boxes is not None:
        matrix[:, :, :4] = boxes[:, None]
    return matrix, constant


def export_yolo(path):
    matrix, constant = make_output(TO_CXCYWH, (0, 0.9, 0), (0, 0.8, 0), (0, 0, 0.7), *[(0, 0, 0)] * 9)
    return make_onnx(path, {"output0": (matrix.transpose(0, 2, 1), constant.T)}, names=str(dict(enumerate(NAMES))))


def export_end_to_end(path):
    return make_onnx(path, {"output0": make_output(np.eye(4), (0.9, 5), (0.7, 33), (0.01, 0))})


def export_transformers(path, logits, **options):
    (path.parent / "config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES))}))
    return make_onnx(
        path, {"logits": make_output(None, *logits), "pred_boxes": make_output(TO_CXCYWH / 320, (), ())}, **options
    )


def export_detr(path):
    logits = np.log([[0.04, 0.9, 0.01, 0.05], [0.01, 0.01, 0.01, 0.97]])
    return export_transformers(path, logits, inputs=", int64[1, 64, 64] pixel_mask", threshold=1.5)  # needs ImageNet's scaling


def export_rt_detr(path):
    return export_transformers(path, [(-5, np.log(9), -5), (-5, -5, -5)])


def export_deployed(path):
    labels, scores = ((np.zeros((4, 2)), np.array(values)) for values in ([5, 0], [0.9, 0.01]))
    return make_onnx(
        path, {"labels": labels, "boxes": make_output(np.eye(4), (), ()), "scores": scores}, ", int64[1, 2] orig_target_sizes"
    )


def export_ultralytics(path):
    rows = make_output(TO_CXCYWH / 320, (0, 0.9, 0), (0, 0, 0))
    return make_onnx(path, {"output0": rows}, names=str(dict(enumerate(NAMES))), description="Ultralytics RT-DETR-l model")


def export_rf_detr(path, column_count=91, class_index=6):
    """Column 6 is COCO's id for a bus. Only ImageNet normalisation raises the red rectangle above `threshold`."""
    logits = np.full((2, column_count), -5.0)
    logits[0, class_index] = np.log(9)
    return make_onnx(path, {"dets": make_output(TO_CXCYWH / 320, (), ()), "labels": make_output(None, *logits)}, threshold=1.5)


def run_detector(stage, blur_people=False):
    bgr = np.zeros((360, 640, 3), np.uint8)
    bgr[BOX[1] : BOX[3], BOX[0] : BOX[2], 2] = bgr[:50, :50, 0] = 255
    stage.open(Run(blur_people=blur_people))
    return stage.process(Frame(Stamp(0, 0.0), (640, 360), ArrayImage(bgr)))


@pytest.mark.parametrize(
    "export", [export_yolo, export_end_to_end, export_detr, export_rt_detr, export_deployed, export_ultralytics, export_rf_detr]
)
def test_layout_is_inferred_and_boxes_are_in_frame_pixels(tmp_path, export):
    detections = run_detector(OnnxDetector(model=export(tmp_path / "net.onnx")))
    assert detections.labels.tolist() == ["truck"]
    assert detections.scores == pytest.approx([0.9])
    assert detections.boxes[0] == pytest.approx(BOX, abs=4)


def test_classes_option_maps_labels(tmp_path):
    assert run_detector(OnnxDetector(model=export_yolo(tmp_path / "net.onnx"), classes={"Kite": "drone"})).labels.tolist() == [
        "drone"
    ]
    with pytest.raises(UsageError, match='no class "kites"; did you mean "kite"'):
        run_detector(OnnxDetector(model=tmp_path / "net.onnx", classes={"kites": "drone"}))


def test_unnamed_non_coco_classes_raise_usage_error(tmp_path):
    path = make_onnx(
        tmp_path / "net.onnx", {"logits": make_output(None, (0, 3, 0)), "pred_boxes": make_output(TO_CXCYWH / 320, ())}
    )
    with pytest.raises(UsageError, match="give `names`"):
        run_detector(OnnxDetector(model=path))
    assert run_detector(OnnxDetector(model=path, names=list(NAMES))).labels.tolist() == ["truck"]


@pytest.mark.parametrize("layout", [layout for layout in get_args(Layout) if layout != "rf_detr"])
def test_rf_detr_outputs_with_other_layout_raise_usage_error(tmp_path, layout):
    with pytest.raises(UsageError, match=rf"\(dets \(2, 4\), labels \(2, 91\)\) do not match layout {layout} "):
        run_detector(OnnxDetector(model=export_rf_detr(tmp_path / "net.onnx"), layout=layout))


@pytest.mark.parametrize(
    ("export", "layout"),
    [(export_yolo, "rf_detr"), (export_end_to_end, "yolo"), (export_rt_detr, "detr"), (export_deployed, "rf_detr")],
)
def test_mismatched_layout_raises_usage_error(tmp_path, export, layout):
    with pytest.raises(UsageError, match=f"do not match layout {layout} "):
        run_detector(OnnxDetector(model=export(tmp_path / "net.onnx"), layout=layout))


def test_fine_tuned_rf_detr_needs_a_name_for_each_column(tmp_path):
    path = export_rf_detr(tmp_path / "net.onnx", column_count=3, class_index=1)
    for names in (None, ["person", "car"]):
        with pytest.raises(UsageError, match="give `names`"):
            run_detector(OnnxDetector(model=path, names=names))
    assert run_detector(OnnxDetector(model=path, names=["person", "car", ""])).labels.tolist() == ["car"]


def test_unnamed_class_index_beyond_coco_raises_usage_error(tmp_path):
    outputs = {"labels": (np.zeros((4, 1)), np.array([200])), "scores": (np.zeros((4, 1)), np.array([0.9]))}
    path = make_onnx(tmp_path / "net.onnx", outputs | {"boxes": make_output(np.eye(4), ())})
    model = onnx.load(path)  # Make the labels constant: the trial image has no red rectangle to compute them from.
    next(node for node in model.graph.node if node.output == ["labels"]).CopyFrom(
        onnx.helper.make_node("Constant", [], ["labels"], value=onnx.numpy_helper.from_array(np.float32([[200]])))
    )
    onnx.save(model, path)
    with pytest.raises(UsageError, match="do not have COCO's classes"):
        run_detector(OnnxDetector(model=path))


def test_class_reported_as_pedestrian_is_blurred(tmp_path):
    path = export_rf_detr(tmp_path / "net.onnx", column_count=2, class_index=1)
    stage = OnnxDetector(model=path, names=["person", "worker"], classes={"worker": "pedestrian"})
    np.testing.assert_allclose(run_detector(stage, blur_people=True).people, [BOX], atol=4)


def test_non_onnx_file_raises_input_error(tmp_path):
    (tmp_path / "best.pt").write_text("weights")
    with pytest.raises(InputError, match=r"best\.pt: not an ONNX network"):
        run_detector(OnnxDetector(model=tmp_path / "best.pt"))


def test_class_name_gives_the_subclass(tmp_path):
    detections = run_detector(OnnxDetector(model=export_yolo(tmp_path / "model.onnx")))
    assert detections.labels.tolist() == ["truck"]
    assert dict(zip(detections.subclass_names, detections.subclass_probabilities[0], strict=True)) == {"person": 0, "bus": 1}


@pytest.mark.parametrize(("first_name", "expected_labels"), [("person", []), ("car", ["rider"])])
def test_two_wheeler_needs_a_rider_if_the_network_detects_people(tmp_path, first_name, expected_labels):
    stage = OnnxDetector(model=export_yolo(tmp_path / "model.onnx"), names=[first_name, "motorcycle", "kite"])
    assert run_detector(stage).labels.tolist() == expected_labels


def test_two_wheeler_class_does_not_suffice_for_blurring(tmp_path):
    stage = OnnxDetector(model=export_yolo(tmp_path / "model.onnx"), names=["car", "motorcycle", "kite"])
    with pytest.raises(UsageError, match="no person class"):
        run_detector(stage, blur_people=True)
