"""The teachers: DETR finds the objects that a set's labels omit, and SigLIP tells subclasses apart."""

from collections.abc import Iterable

import cv2
import numpy as np
import torch
from transformers import AutoTokenizer, DetrForObjectDetection, SiglipModel

DETECTOR, CLASSIFIER = "facebook/detr-resnet-50", "google/siglip-base-patch16-224"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLASSES = ("person", "bicycle", "car", "motorcycle", "bus", "truck", "train")
MIN_SCORE, MAX_SCALE = 0.3, 1.1
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
DESCRIPTIONS = {
    "car": (0.38, ("a sedan", "a hatchback", "a small car", "a taxi", "a station wagon")),
    "suv": (0.36, ("an SUV", "a crossover SUV", "a jeep")),
    "pickup": (0.07, ("a pickup truck", "a pickup truck with an open bed")),
    "van": (0.08, ("a van", "a minivan", "a delivery van", "a passenger van")),
    "bus": (0.04, ("a bus", "a coach", "a city bus")),
    "truck": (0.06, ("a lorry", "a box truck", "a semi-trailer truck", "a dump truck")),
}
"""For each subclass: its prior among the alternatives in traffic, and its prompts."""
TEMPLATES = ("a photo of {}.", "a blurry photo of {} on the road.", "a traffic camera image of {}.", "the back of {}.")
LOGIT_SCALE, CROP_PX = 110.0, 160
"""SigLIP's temperature, and its input size: half the time of its native 224."""
COVERAGE = 0.8
"""If the likeliest subclasses need more than two names to reach this probability, all of those remain possible."""

type Prediction = tuple[str, float, list[float]]


class DetrTeacher:
    def __init__(self, side: int = 700) -> None:
        """Images are resized to about `side`**2 pixels, or enlarged by `MAX_SCALE` if that gives fewer."""
        self._model, self._side = DetrForObjectDetection.from_pretrained(DETECTOR).to(DEVICE).eval(), side

    @torch.inference_mode()
    def detect_objects(self, bgr: np.ndarray) -> list[Prediction]:
        """Return (class, score, [x1, y1, x2, y2]) for the objects in `bgr`."""
        size = np.array(bgr.shape[1::-1])
        scale = min(self._side / np.sqrt(size.prod()), MAX_SCALE)
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        rgb = cv2.resize(bgr, ((size * scale / 32).round().astype(int) * 32).tolist(), interpolation=interpolation)[..., ::-1]
        pixels = torch.as_tensor((rgb / np.float32(255) - MEAN) / STD, device=DEVICE)[None].permute(0, 3, 1, 2)
        output, names = self._model(pixel_values=pixels), self._model.config.id2label
        scores, labels = output.logits[0].softmax(-1)[:, :-1].max(-1)
        centres, sizes = output.pred_boxes[0].split(2, dim=-1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1).cpu().numpy() * np.tile(size, 2)
        rows = zip(labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)
        return [(names[k], score, box) for k, score, box in rows if names[k] in CLASSES and score >= MIN_SCORE]


class SubclassTeacher:
    @torch.inference_mode()
    def __init__(self) -> None:
        model, tokenizer, embeddings = SiglipModel.from_pretrained(CLASSIFIER), AutoTokenizer.from_pretrained(CLASSIFIER), []
        for _, names in DESCRIPTIONS.values():
            prompts = [template.format(name) for name in names for template in TEMPLATES]
            tokens = tokenizer(prompts, padding="max_length", max_length=64, return_tensors="pt")
            embeddings.append(_normalise(_normalise(model.text_model(**tokens).pooler_output).mean(0)))
        self._vision_model, self._text_embeddings = model.vision_model.to(DEVICE).eval(), torch.stack(embeddings)

    @torch.inference_mode()
    def narrow_subclasses(self, bgr: np.ndarray, box: Iterable[float], possible: Iterable[str]) -> list[str]:
        """Return the likeliest of the `possible` subclasses of the vehicle in `box` of `bgr`."""
        pixels = torch.as_tensor(_crop_object(bgr, box), device=DEVICE)[None].flip(3).permute(0, 3, 1, 2) / 127.5 - 1
        embedding = self._vision_model(pixel_values=pixels, interpolate_pos_encoding=True).pooler_output[0].cpu()
        likelihoods = dict(
            zip(DESCRIPTIONS, (LOGIT_SCALE * self._text_embeddings @ _normalise(embedding)).softmax(0).tolist(), strict=True)
        )
        odds = {name: DESCRIPTIONS[name][0] * likelihoods[name] for name in possible}
        ranked = sorted(odds, key=odds.get, reverse=True)
        count = int(np.searchsorted(np.cumsum([odds[name] for name in ranked]), COVERAGE * sum(odds.values()))) + 1
        return ranked[: count if count > 2 else 1]


def _crop_object(bgr: np.ndarray, box: Iterable[float]) -> np.ndarray:
    """Return the square crop of `box`, padded with grey to keep its aspect ratio and to hide its neighbours."""
    x1, y1, x2, y2 = box
    margin = 0.08 * max(x2 - x1, y2 - y1)
    crop = bgr[max(int(y1 - margin), 0) : int(y2 + margin) + 1, max(int(x1 - margin), 0) : int(x2 + margin) + 1]
    scale, square = CROP_PX / max(crop.shape[:2]), np.full((CROP_PX, CROP_PX, 3), 128, np.uint8)
    width, height = (max(round(side * scale), 1) for side in crop.shape[1::-1])
    resized = cv2.resize(crop, (width, height), interpolation=cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA)
    square[(CROP_PX - height) // 2 :, (CROP_PX - width) // 2 :][:height, :width] = resized
    return square


def _normalise(vectors: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)
