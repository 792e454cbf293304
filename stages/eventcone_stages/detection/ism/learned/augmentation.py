"""Photometric augmentation that simulates low-quality cameras, weather and night."""

import cv2
import numpy as np

LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None]
LAMP_COLOURS = ((255, 255, 255), (255, 245, 235), (190, 240, 255), (70, 70, 255))
"""BGR."""


def simulate_night(pixels: np.ndarray, vehicle_boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the BGR image `pixels` darkened, with lamps on the (N, 4) `vehicle_boxes` and some elsewhere."""
    size = np.array(pixels.shape[1::-1])
    illumination = rng.uniform(0.25, 0.6) * np.exp(rng.normal(0, 0.45, (4, 4, 1))) * rng.uniform((0.55, 0.85, 0.9), 1.15)
    lamps = np.zeros_like(pixels)

    def draw_lamp(centre: np.ndarray, radius: float, colour: tuple[int, int, int]) -> None:
        cv2.circle(lamps, (16 * centre).astype(int).tolist(), int(16 * radius), colour, -1, cv2.LINE_AA, shift=4)

    for corner, extent in zip(vehicle_boxes[:, :2], vehicle_boxes[:, 2:] - vehicle_boxes[:, :2], strict=True):
        if rng.random() < 0.7:
            width = min(extent[0], 1.1 * extent[1])  # of the front or the rear, which is at either end of an oblique view
            centre = corner + np.array([width / 2 + rng.integers(2) * (extent[0] - width), rng.uniform(0.55, 0.8) * extent[1]])
            colour, radius = LAMP_COLOURS[rng.integers(len(LAMP_COLOURS))], width * rng.uniform(0.04, 0.12)
            for side in (-1, 1):
                draw_lamp(centre + np.array([side * 0.33 * width, 0]), radius, colour)
    for _ in range(rng.integers(5)):
        draw_lamp(rng.random(2) * size, rng.uniform(1, 6), LAMP_COLOURS[rng.integers(len(LAMP_COLOURS))])
    glare = cv2.GaussianBlur(
        cv2.resize(lamps, (size // 4).tolist(), interpolation=cv2.INTER_AREA), (0, 0), rng.uniform(0.7, 2.5)
    )
    pixels = cv2.multiply(pixels, cv2.resize(illumination.astype(np.float32), size.tolist()), dtype=cv2.CV_8U)
    return cv2.addWeighted(
        cv2.add(pixels, cv2.blur(lamps, (3, 3))), 1, cv2.resize(glare, size.tolist()), rng.uniform(0.5, 2), 0
    )


def augment_photometric(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the BGR image `pixels` with random colour, exposure, haze, blur, noise and compression from `rng`."""
    saturation = 0.0 if rng.random() < 0.07 else rng.uniform(0.5, 1.5)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    pixels = cv2.transform(pixels, mixing[rng.permutation(3)] if rng.random() < 0.1 else mixing)
    is_dark = rng.random() < 0.1
    curve = LEVELS ** np.exp(rng.normal(0.3 if is_dark else 0, 0.25))
    curve = curve * (rng.uniform(0.3, 0.7) if is_dark else np.exp(rng.normal(0.03, 0.2))) * np.exp(rng.normal(0, 0.05, 3))
    if rng.random() < 0.12:
        haze = rng.uniform(0.1, 0.5)
        curve = (1 - haze) * curve + haze * rng.uniform(0.3, 0.9)
    pixels = cv2.LUT(pixels, (255 * curve.clip(0, 1)).round().astype(np.uint8)[None])
    blur_choice = rng.random()
    if blur_choice < 0.1:
        pixels = cv2.GaussianBlur(pixels, (5, 5), rng.uniform(0.5, 1.2))
    elif blur_choice < 0.16:
        pixels = cv2.blur(pixels, (int(rng.choice([3, 5])), 1))
    elif blur_choice < 0.28:
        pixels = cv2.addWeighted(pixels, 1.7, cv2.blur(pixels, (3, 3)), -0.7, 0)
    if rng.random() < (0.6 if is_dark else 0.08):
        amplitude = int(rng.integers(3, 12))
        pixels = cv2.add(pixels, rng.integers(-amplitude, amplitude + 1, pixels.shape, np.int8), dtype=cv2.CV_8U)
    if rng.random() < 0.25:
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 80))])[1]
        pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return pixels
