"""Visualises the detector's intermediate results."""

import cv2
import numpy as np

from eventcone_stages.detection.ism.scanning import Scan
from eventcone_stages.detection.ism.votes import Model, expit

PANEL_PX = 900
MAX_RAY_COUNT = 1500
MAX_REJECTED_COUNT = 40
PALETTE = ((80, 220, 80), (255, 170, 50), (60, 200, 255), (230, 110, 240), (240, 240, 90), (130, 130, 255))
RED, WHITE = (60, 60, 255), (255, 255, 255)
VIEW_NAMES = ("right", "front right", "front", "front left", "left", "rear left", "rear", "rear right")


def get_view_name(view_rad: float) -> str:
    """Name the visible side at `view_rad`: "front left" is the front, rotated towards the left of the image."""
    return "" if np.isnan(view_rad) else VIEW_NAMES[round(view_rad / (np.pi / 4)) % len(VIEW_NAMES)]


def draw_explanation(model: Model, bgr: np.ndarray, result: Scan, min_score: float) -> np.ndarray:
    """Draw four panels (votes, hypotheses, masks, detections) for `result`, a scan of all of `bgr` by `model`.

    Masks and detections are drawn only at `min_score` or above.
    """
    scale = PANEL_PX / max(bgr.shape[:2])
    resized = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    votes, maxima, masks = (resized // 3 for _ in range(3))
    _draw_votes(votes, result)
    hypotheses = result.hypotheses
    boxes, scores = ((hypotheses.boxes * scale).round().astype(int), expit(hypotheses.compute_log_odds(model.search.score)))
    rejected = np.flatnonzero(~hypotheses.selected)
    for index in rejected[np.argsort(-hypotheses.cues["density"][rejected])[:MAX_REJECTED_COUNT]]:
        cv2.rectangle(maxima, boxes[index, :2], boxes[index, 2:], RED, 1)
    detections = resized.copy()
    for rank, index in enumerate(sorted(np.flatnonzero(hypotheses.selected), key=lambda index: scores[index])):
        box, label = boxes[index], model.classes[hypotheses.classes[index]]
        cv2.rectangle(maxima, box[:2], box[2:], WHITE, 2 if scores[index] >= min_score else 1)
        if scores[index] >= min_score:
            colour = PALETTE[hypotheses.classes[index] % len(PALETTE)]
            _draw_mask(masks, resized, box, hypotheses.masks[index], PALETTE[rank % len(PALETTE)])
            cv2.rectangle(detections, box[:2], box[2:], colour, 2)
            _draw_text(detections, f"{label} {scores[index]:.2f}", (max(box[0], 0), max(box[1] - 5, 34)), colour, 0.42)
    titles = (
        "1. Patches vote for centres",
        "2. Maxima: white kept, red rejected by MDL",
        "3. Figure from the back-projected votes",
        "4. Detections",
    )
    for panel, title in zip((votes, maxima, masks, detections), titles, strict=True):
        _draw_text(panel, title, (8, 20), WHITE, 0.6)
    return np.vstack([np.hstack([votes, maxima]), np.hstack([masks, detections])])


def _draw_votes(panel: np.ndarray, result: Scan) -> None:
    """Draw a ray from each high-weight patch to its voted centre, and overlay the vote density."""
    size = np.array(panel.shape[1::-1])
    scale, weights = size / result.network_input.shape[1::-1], result.votes.weights.max(axis=1)
    starts = (result.votes.keypoints[:, :2] * scale).astype(int)
    ends = ((result.votes.boxes[:, :2] + result.votes.boxes[:, 2:]) / 2 * scale).astype(int)
    for index in np.argsort(weights)[-MAX_RAY_COUNT:]:
        intensity = 60 + 160 * float(weights[index] / weights.max())
        cv2.line(panel, starts[index], ends[index], (intensity, 0.8 * intensity, 0.4 * intensity), 1, cv2.LINE_AA)
    density = np.histogram2d(ends[:, 1], ends[:, 0], size[::-1], [(0, size[1]), (0, size[0])], weights=weights)[0]
    heat = np.sqrt(cv2.GaussianBlur(density, (0, 0), 2.5))
    cv2.add(panel, cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=255 / (heat.max() + 1e-9)), cv2.COLORMAP_HOT), panel)


def _draw_mask(panel: np.ndarray, resized: np.ndarray, box: np.ndarray, mask: np.ndarray, colour: tuple[int, ...]) -> None:
    scale_x, scale_y = (box[2:] - box[:2]) / mask.shape[::-1]
    transform = np.array([[scale_x, 0, box[0] + scale_x / 2], [0, scale_y, box[1] + scale_y / 2]])
    foreground = cv2.warpAffine(mask, transform, panel.shape[1::-1]) > 0.5
    panel[foreground] = resized[foreground] // 2 + np.array(colour, np.uint8) // 2


def _draw_text(panel: np.ndarray, text: str, origin: tuple[int, int], colour: tuple[int, ...], font_scale: float) -> None:
    (width, height), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 1)
    cv2.rectangle(panel, (origin[0], origin[1] - height), (origin[0] + width, origin[1] + baseline), (0, 0, 0), cv2.FILLED)
    cv2.putText(panel, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, colour, 1, cv2.LINE_AA)
