"""Released model files detect, and the learned one can be fine-tuned."""

import json
import shutil

import numpy as np
import pytest

from release.cli_helpers import run_cli
from release.expectations import load_expected
from release.observations import FIXTURE_DIRECTORY, MODEL_TYPES, observe_detections

LEARNED_MODEL = FIXTURE_DIRECTORY / "models/learned.ism"


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_model_detects_what_it_did_in_the_release(model_type, tmp_path):
    """The tolerances allow for 8-bit inference, whose rounding depends on the CPU."""
    actual, expected = (
        sorted(detections, key=lambda detection: detection["box"])
        for detections in (observe_detections(model_type, tmp_path), load_expected("detections")[model_type])
    )
    assert expected
    assert actual == [
        item | {"score": pytest.approx(item["score"], abs=0.02), "box": pytest.approx(item["box"], abs=2)} for item in expected
    ]


def read_classes_and_weights(model_path):
    import onnx

    with np.load(model_path) as arrays:
        classes = json.loads(arrays["about"].tobytes())["classes"]
        graph = onnx.load_model_from_string(arrays["network"].tobytes()).graph
    return classes, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}


def test_fine_tuning_starts_from_every_stored_weight(tmp_path):
    """One step barely moves a weight, so one that was left at its initial value differs from the stored one."""
    pytest.importorskip("torch", reason="needs the train extra")
    classes, stored_weights = read_classes_and_weights(LEARNED_MODEL)
    (labels_directory := tmp_path / "labels").mkdir()
    shutil.copy(FIXTURE_DIRECTORY / "models/learned.png", labels_directory / "street.png")
    (labels_directory / "classes.txt").write_text("\n".join(classes))
    labels = (f"{index} {0.1 + 0.2 * index:.1f} 0.5 0.15 0.3\n" for index in range(len(classes)))
    (labels_directory / "street.txt").write_text("".join(labels))

    options = ["--kind", "learned", "--start", LEARNED_MODEL, "--classes", ",".join(classes), "--steps", 1]
    run_cli("train", labels_directory, *options, "--held-out", 0, "--out", tmp_path / "tuned.ism")

    tuned_classes, tuned_weights = read_classes_and_weights(tmp_path / "tuned.ism")
    assert tuned_classes == classes
    assert tuned_weights.keys() == stored_weights.keys()
    for name, stored in stored_weights.items():
        np.testing.assert_allclose(tuned_weights[name], stored, rtol=0, atol=0.01 * np.abs(stored).max(), err_msg=name)
