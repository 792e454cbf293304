"""Training a new class, a road sign, from synthetic images."""

import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

import eventcone
from eventcone_stages.detection.ism.classic.descriptors import describe_patches
from eventcone_stages.detection.ism.classic.points import PATCH_SIGMAS, find_patches
from eventcone_stages.detection.ism.classic.training import select_scaled_samples
from eventcone_stages.detection.ism.classic.voter import Settings
from eventcone_stages.detection.ism.labels import read_labels
from eventcone_stages.detection.ism.labels.sample import Annotation, TrainingSample
from eventcone_stages.detection.ism.learned.image_cache import ImageCache
from eventcone_stages.detection.ism.model_file import BUILT_IN_PATH, load_model, read_model, write_model
from eventcone_stages.detection.ism.scanning import scan_full_image
from eventcone_stages.detection.ism.training import LearnedSettings, resolve_subclasses, train_model
from eventcone_stages.errors import InputError
from eventcone_stages.media.writer import VideoWriter


def no_progress(items, _):
    return items


def make_background(rng):
    bgr = cv2.resize(rng.integers(70, 190, (5, 6, 3), np.uint8), (240, 192), interpolation=cv2.INTER_CUBIC)
    for x, y, radius, intensity in rng.integers((0, 0, 4, 0), (240, 192, 14, 255), (8, 4)).tolist():
        cv2.circle(bgr, (x, y), radius, [intensity] * 3, cv2.FILLED, cv2.LINE_AA)
    return bgr


def draw_sign(bgr, corner, side):
    """Draw a warning triangle, and return its mask."""
    outline = np.array([[0.5, 0], [1, 1], [0, 1]])
    for inset, colour in ((1, (30, 30, 170)), (0.65, (240, 240, 240)), (0.22, (0, 0, 0))):
        cv2.fillPoly(bgr, [np.int32(corner + side * ((outline - (0.5, 0.68)) * inset + (0.5, 0.68)))], colour, cv2.LINE_AA)
    return cv2.fillPoly(np.zeros(bgr.shape[:2], np.uint8), [np.int32(corner + side * outline)], 255)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("labels") / "sign", np.random.default_rng(0)
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    for index in range(24):
        bgr = make_background(rng)
        cv2.imwrite(str(directory / f"masks/{index}.png"), draw_sign(bgr, rng.uniform(5, (150, 100)), rng.uniform(50, 85)))
        cv2.imwrite(str(directory / f"images/{index}.png"), bgr)
    return directory


@pytest.fixture(scope="module")
def train_result(dataset):
    command = [sys.executable, "-X", "importtime", "-m", "eventcone", "train", dataset, "--held-out", "0.3"]
    return subprocess.run(command, cwd=dataset.parent, capture_output=True, text=True)


def test_classic_model_trains_new_class_without_torch(dataset, train_result):
    assert "sign: AP50 100.0 on 7 held-out objects" in train_result.stdout
    assert " torch\n" not in train_result.stderr
    assert sorted(path.name for path in dataset.parent.iterdir()) == ["model.ism", "sign"]


def test_custom_class_with_size_is_lifted_and_tracked(dataset, train_result, tmp_path):
    background = make_background(np.random.default_rng(99))
    with VideoWriter(tmp_path / "sign.mp4", (240, 192), 10) as video:
        for index in range(12):
            bgr = background.copy()
            draw_sign(bgr, np.array([75.0 + 2 * index, 96]), 60)  # 1.2 m tall at 6 m, with a focal length of 300
            video.write(bgr)
    (tmp_path / "camera.yaml").write_text("{fx: 300, fy: 300, cx: 120, cy: 96, height_m: 1.2, pitch_deg: 0, roll_deg: 0}")
    settings = {
        "detections.model": str(dataset.parent / "model.ism"),
        "objects.classes": {"sign": {"size_m": [1.0, 1.0, 1.2], "motion": "walking"}},
    }
    frames = list(
        eventcone.track(tmp_path / "sign.mp4", config="surveillance", camera=tmp_path / "camera.yaml", settings=settings)
    )
    assert [(frame.ids.tolist(), frame.labels.tolist()) for frame in frames[2:]] == [([1], ["sign"])] * 10
    assert frames[-1].range_m[0] == pytest.approx(6.3, rel=0.12)


def test_classic_model_trains_with_non_default_settings(dataset, tmp_path):
    settings = Settings(points=("harris",), descriptor="patch", mining=True, chamfer=False, bag_of_words=False)
    results = train_model([read_labels(dataset)], [1], ("sign",), settings, 0.25, tmp_path / "model.ism", no_progress)
    assert results["sign"].average_precision > 0.8


def test_classic_object_limit_keeps_every_class(dataset, monkeypatch):
    monkeypatch.setattr("eventcone_stages.detection.ism.classic.training.MAX_OBJECT_COUNT", 4)
    samples = read_labels(dataset)
    samples[-2:] = [replace(s, annotations=(replace(s.annotations[0], label="rare"),)) for s in samples[-2:]]
    scaled_samples = select_scaled_samples(samples, ("sign", "rare"), Settings(points=("dog",)), no_progress)
    labels_by_sample = {scaled.source: scaled.objects[0].label for scaled in scaled_samples}
    assert list(labels_by_sample.values()).count("rare") == 2
    assert 4 <= len(labels_by_sample) <= 6


def test_image_cache_is_limited_in_bytes(dataset):
    samples = read_labels(dataset)[:4]
    cache = ImageCache(max_bytes=int(2.5 * samples[0].load_image().nbytes))
    assert [cache.read_image(s) is cache.read_image(s) for s in samples] == [True, True, False, False]
    np.testing.assert_array_equal(cache.read_image(samples[3]), samples[3].load_image())


def test_fine_tuning_with_missing_weight_raises_input_error(dataset, tmp_path):
    pytest.importorskip("torch", reason="needs the train extra")
    metadata, arrays = read_model(BUILT_IN_PATH)
    graph = arrays["network"].tobytes().replace(b"stem.bn.bias", b"stem.bn.BIAS")
    write_model(tmp_path / "start.ism", metadata, arrays | {"network": np.frombuffer(graph, np.uint8)})
    settings = LearnedSettings(tmp_path / "start.ism", 1)
    with pytest.raises(InputError, match=r"lacks the weight stem\.bn\.bias"):
        train_model([read_labels(dataset)], [1], ("sign",), settings, 0, tmp_path / "model.ism", no_progress)


def test_textureless_objects_raise_input_error(tmp_path):
    for name, intensity in (("images", 90), ("masks", 255)):
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "a.png"), np.full((80, 80), intensity, np.uint8))
    with pytest.raises(InputError, match="too few features to train on"):
        train_model([read_labels(tmp_path, "wall")], [1], ("wall",), Settings(), 0, tmp_path / "model.ism", no_progress)


@pytest.mark.parametrize("detector", ["dog", "hessian"])
@pytest.mark.parametrize("sigma", [2.0, 3.5, 7.0])
def test_blob_is_detected_at_characteristic_scale(detector, sigma):
    y, x = np.mgrid[:128, :128] + 0.5
    keypoints = find_patches(np.uint8(200 * np.exp(-((x - 62) ** 2 + (y - 70) ** 2) / (2 * sigma**2))), (detector,))[0]
    scales = keypoints[np.hypot(*(keypoints[:, :2] - (62, 70)).T) < sigma / 2, 2] / PATCH_SIGMAS
    errors = np.abs(np.log(scales / sigma))
    assert errors.min() < 0.15
    assert errors.max() < 0.4


def test_harris_detects_square_corners():
    grey = cv2.GaussianBlur(cv2.rectangle(np.zeros((128, 128), np.uint8), (30, 30), (97, 97), 255, -1), (0, 0), 1.5)
    keypoints = find_patches(grey, ("harris",))[0]
    for corner in ((30, 30), (30, 98), (98, 30), (98, 98)):
        assert np.hypot(*(keypoints[:, :2] - corner).T).min() < 6


@pytest.mark.parametrize("descriptor_type", ["patch", "shape_context"])
def test_descriptors_are_invariant_to_brightness_and_contrast(descriptor_type):
    patches = np.random.default_rng(0).uniform(0, 255, (5, 25, 25)).astype(np.float32)
    assert describe_patches(0.5 * patches + 40, descriptor_type) == pytest.approx(
        describe_patches(patches, descriptor_type), abs=1e-3
    )


def test_learned_model_fine_tunes_and_resumes(dataset, tmp_path, monkeypatch):
    pytest.importorskip("torch", reason="needs the train extra")
    monkeypatch.setattr("eventcone_stages.detection.ism.learned.trainer.CHECKPOINT_STEPS", 10)
    phases = []

    def interrupt_once(items, phase):
        phases.append(phase)
        for count, item in enumerate(items):
            if len(phases) == 1 and count == 12:
                raise KeyboardInterrupt
            yield item

    arguments = (
        [read_labels(dataset)],
        [1],
        ("sign",),
        LearnedSettings(BUILT_IN_PATH, 60, batch_size=4),
        0.25,
        tmp_path / "model.ism",
        interrupt_once,
    )
    with pytest.raises(KeyboardInterrupt):
        train_model(*arguments)
    assert train_model(*arguments)["sign"].average_precision > 0.8
    assert phases[1] == "Training from step 10 to 60"
    assert load_model(tmp_path / "model.ism").classes == ("sign",)


def test_learned_model_learns_subclasses_from_coco_labels(tmp_path):
    pytest.importorskip("torch", reason="needs the train extra")
    rng, images, annotations = np.random.default_rng(0), [], []

    def draw_example(subclass):
        bgr = make_background(rng)
        mask = draw_sign(bgr, rng.uniform(5, (150, 100)), rng.uniform(50, 85))
        return (bgr, cv2.boundingRect(mask)) if subclass == "warning" else (bgr[::-1].copy(), cv2.boundingRect(mask[::-1]))

    for index, subclass in enumerate(["warning", "yield"] * 8):
        bgr, box = draw_example(subclass)
        cv2.imwrite(tmp_path / f"{index}.png", bgr)
        images.append({"id": index, "file_name": f"{index}.png"})
        annotations.append({"image_id": index, "category_id": 1, "bbox": box, "subclass": subclass.title()})
    labels = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "sign"}]}
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    settings = LearnedSettings(BUILT_IN_PATH, 60, batch_size=4)
    train_model([read_labels(tmp_path / "labels.json")], [1], ("sign",), settings, 0, tmp_path / "model.ism", no_progress)
    model, expected, actual = load_model(tmp_path / "model.ism"), ["warning", "yield"] * 4, []
    for subclass in expected:
        scan = scan_full_image(model, draw_example(subclass)[0], megapixels=0.046)
        actual.append(model.subclasses[scan.hypotheses.subclasses[scan.log_odds.argmax()].argmax()])
    assert actual == expected


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["car", "van", "bus"], ("car", "truck"), [("car", ("car", "suv")), ("car", ("van",)), ("truck", ("bus",))]),
        (["car", "van"], ("car", "van"), [("car", ()), ("van", ())]),
        (["car", "bus"], ("car",), [("car", ()), ("bus", ())]),
    ],
)
def test_subclass_labels_resolve_to_their_requested_class(labels, classes, expected):
    sample = TrainingSample(None, tuple(Annotation(label, (0, 0, 1, 1)) for label in labels))
    assert [(each.label, each.subclasses) for each in resolve_subclasses([sample], classes)[0].annotations] == expected


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (5, 2)])
def test_depthwise_gradients_match_torch(kernel, stride):
    torch = pytest.importorskip("torch", reason="needs the train extra")
    from eventcone_stages.detection.ism.learned.depthwise import Depthwise

    torch.manual_seed(0)
    x, weight = torch.randn(2, 6, 9, 8, requires_grad=True), torch.randn(6, 1, kernel, kernel, requires_grad=True)
    outputs = (Depthwise.apply(x, weight, stride), torch.conv2d(x, weight, None, stride, kernel // 2, groups=6))
    actual, expected = (torch.autograd.grad(output.square().sum(), (x, weight)) for output in outputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
