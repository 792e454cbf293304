"""Downloads a user's exported detector, inspects its inputs and outputs, and runs it on an image."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import orjson
import yaml

from eventcone_stages.detection.onnx_detector.layouts import (
    IMAGENET_NORMALISED,
    LETTERBOXED,
    Layout,
    Outputs,
    Predictions,
    decode_outputs,
    describe_layout,
    infer_layout,
    matches_layout,
)
from eventcone_stages.detection.onnx_session import open_network
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.messages import Picture

COCO_ROAD_USERS = ("person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck")
COCO_CLASS_COUNT = 80
"""A network without class names is assumed to have COCO's classes, of which only the first few are used here."""
COCO_ID_COUNT = 91
"""RF-DETR has a column for each of COCO's category ids, which start at 1 and have gaps after the road users."""
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DEFAULT_SIDE, SIZE_MULTIPLE, GREY = 640, 32, 114
DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}


def download_network(name: str, file: str) -> Path:
    """Download `file` from the Hugging Face repository `name`, with its JSON configuration; return its path."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        network = Path(hf_hub_download(name, file))
    except (OSError, ValueError, EntryNotFoundError) as error:
        raise InputError(f"{name}: cannot get {file} from Hugging Face: {str(error).splitlines()[0]}") from None
    for config_name in ("config.json", "preprocessor_config.json"):
        try:
            hf_hub_download(name, config_name)
        except OSError, EntryNotFoundError:
            continue  # YOLO exports have none
    return network


class ExportedDetector:
    """An ONNX detector. `names` are its classes in order; `layout` is configured or inferred from a trial run."""

    def __init__(self, path: Path, layout: Layout | None, names: list[str] | None, side: int | None, threads: int):
        if not path.is_file():
            raise InputError(f"{path}: no such network file")
        self.side = side or DEFAULT_SIDE
        self.session = open_network(path, threads, lambda session: _run_trial(session, self.side))
        inputs = _sort_inputs(self.session)
        if len(inputs[0].shape) != 4 or any(tensor.type not in DTYPES for tensor in inputs):
            raise InputError(f"{path}: the network must take a (batch, 3, height, width) image of floats")
        self.fixed_size = _get_fixed_size(self.session)
        try:
            trial_outputs = _run_trial(self.session, self.side)
        except Exception as error:  # onnxruntime's errors share no base class
            width, height = self.fixed_size or (self.side, self.side)
            raise InputError(f"{path}: the network fails on a {width}x{height} RGB image: {error}") from None
        metadata = self.session.get_modelmeta().custom_metadata_map
        names = names or _read_class_names(path, metadata)
        layout = layout or infer_layout(trial_outputs, len(names) or COCO_CLASS_COUNT, metadata.get("description", ""))
        shapes = ", ".join(f"{name} {value.shape}" for name, value in trial_outputs.items())
        if layout is None:
            raise UsageError(f"{path}: cannot infer the layout of the outputs ({shapes}); give `names`, and `layout`")
        self.names = [name.lower() for name in names or _get_coco_names(layout)]
        if not matches_layout(layout, trial_outputs, len(self.names)):
            raise UsageError(
                f"{path}: the outputs ({shapes}) do not match layout {layout} with {len(self.names)} classes, which "
                f"needs {describe_layout(layout, len(self.names))}; give `names`, or another `layout`"
            )
        if not names and not _has_coco_classes(layout, trial_outputs):
            raise UsageError(f"{path}: the outputs ({shapes}) do not have COCO's classes; give `names`")
        self.layout: Layout = layout
        preprocessing = _read_config(path, "preprocessor_config.json")
        normalised = preprocessing.get("do_normalize", layout in IMAGENET_NORMALISED)
        self.mean = np.reshape(preprocessing.get("image_mean", IMAGENET_MEAN) if normalised else 0, (-1, 1, 1))
        self.std = np.reshape(preprocessing.get("image_std", IMAGENET_STD) if normalised else 1, (-1, 1, 1))

    def detect_objects(self, picture: Picture, size: tuple[int, int], min_score: float) -> Predictions:
        """Return the detections of at least `min_score` in `picture`, in pixels of an image of `size`."""
        image_size = np.array(size)
        padded = self.fixed_size or (self.side, self.side)  # RT-DETR's anchors are laid out for a square
        if not self.fixed_size and self.layout in (*LETTERBOXED, "detr"):
            padded = tuple(
                np.ceil(image_size * self.side / image_size.max() / SIZE_MULTIPLE - 1e-6).astype(int) * SIZE_MULTIPLE
            )
        input_size = np.array(padded)
        resized = (
            np.maximum(image_size * (input_size / image_size).min(), 1).round().astype(int)
            if self.layout in LETTERBOXED
            else input_size
        )
        (left, top), (right, bottom) = (input_size - resized) // 2, (input_size - resized + 1) // 2
        bgr = picture.bgr((int(resized[0]), int(resized[1])))
        bgr = cv2.copyMakeBorder(bgr, top, bottom, left, right, cv2.BORDER_CONSTANT, value=[GREY] * 3)
        outputs = _run_session(
            self.session,
            (bgr.transpose(2, 0, 1)[::-1] - (255 * self.mean).astype(np.float32)) / (255 * self.std).astype(np.float32),
        )
        result = decode_outputs(self.layout, outputs, (input_size[0], input_size[1]), len(self.names), min_score)
        return result._replace(boxes=((result.boxes - (left, top) * 2) * np.tile(image_size / resized, 2)).clip(0, size * 2))


def _sort_inputs(session: Any) -> list[Any]:
    """The session's inputs, with the image first."""
    return sorted(session.get_inputs(), key=lambda tensor: len(tensor.shape) != 4)


def _get_fixed_size(session: Any) -> tuple[int, int] | None:
    """The (width, height) of the image input, or None if it is dynamic."""
    height, width = _sort_inputs(session)[0].shape[2:]
    return (width, height) if isinstance(width, int) and isinstance(height, int) else None


def _run_trial(session: Any, side: int) -> Outputs:
    width, height = _get_fixed_size(session) or (side, side)
    return _run_session(session, np.zeros((3, height, width), np.float32))


def _run_session(session: Any, pixels: np.ndarray) -> Outputs:
    """The outputs for (3, height, width) `pixels`, without the batch axis."""
    image_input, *other_inputs = _sort_inputs(session)
    feed = {image_input.name: np.ascontiguousarray(pixels[None], DTYPES[image_input.type])}
    for tensor in other_inputs:
        if len(tensor.shape) == 3:  # DETR's mask of the pixels that are not padding
            sizes = zip(tensor.shape[1:], pixels.shape[1:], strict=True)
            shape = [declared if isinstance(declared, int) else actual for declared, actual in sizes]
            feed[tensor.name] = np.ones((1, *shape), DTYPES[tensor.type])
        else:  # the width and height to scale the boxes to
            feed[tensor.name] = np.array([pixels.shape[:0:-1]], DTYPES[tensor.type])
    names = [output.name for output in session.get_outputs()]
    return {name: value[0].astype(np.float32) for name, value in zip(names, session.run(None, feed), strict=True)}


def _read_class_names(path: Path, metadata: dict[str, str]) -> list[str]:
    """The class names from `config.json` or the export's `metadata`; empty if neither has them."""
    entries = _read_config(path, "config.json").get("id2label") or yaml.safe_load(metadata.get("names", "{}"))
    names_by_index = {int(index): str(name) for index, name in entries.items()}
    return [names_by_index.get(index, "") for index in range(max(names_by_index, default=-1) + 1)]


def _get_coco_names(layout: Layout) -> list[str]:
    first_index, class_count = (1, COCO_ID_COUNT) if layout == "rf_detr" else (0, COCO_CLASS_COUNT)
    names_by_index = dict(enumerate(COCO_ROAD_USERS, first_index))
    return [names_by_index.get(index, "") for index in range(class_count)]


def _has_coco_classes(layout: Layout, outputs: Outputs) -> bool:
    """False if the shapes or class indices of `outputs`, which match `layout`, show other classes than COCO's."""
    first = next(iter(outputs.values()))
    match layout:
        case "yolo":
            return len(first) == 4 + COCO_CLASS_COUNT
        case "detr" | "rt_detr":
            return outputs["logits"].shape[-1] == COCO_CLASS_COUNT
        case "rt_detr_deployed":
            return not (outputs["labels"] >= COCO_CLASS_COUNT).any()
        case "yolo_end_to_end":
            return not (first[:, 5] >= COCO_CLASS_COUNT).any()
    return True


def _read_config(network: Path, name: str) -> dict[str, Any]:
    """Read the Hugging Face configuration `name` next to `network`, or above its `onnx` directory."""
    directory = network.parent.parent if network.parent.name == "onnx" else network.parent
    try:
        return orjson.loads((directory / name).read_bytes()) if (directory / name).is_file() else {}
    except orjson.JSONDecodeError as error:
        raise InputError(f"{directory / name}:{error.lineno}: not JSON: {error.msg}") from None
