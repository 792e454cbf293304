"""How well a stored first view locates a fixed camera after a restart: `python benchmarks/first_view.py VIDEO...`.

The view is a window of 80% into each video. Its first frame is stored. Every 20th frame after that, up to 11, is located once
as it is and once after a knock of up to 3 degrees of roll and 2% to 7% of the width and the height.
"""

import logging
import sys
from itertools import islice

import av
import cv2
import numpy as np

from eventcone_stages.calibration.first_view import FirstView, ViewLandmarks
from eventcone_stages.calibration.landmarks import ReferenceImage, get_comparison_size
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.geometry.homography import compute_shift


def crop_view(grey: np.ndarray, roll_deg: float, offset: np.ndarray) -> tuple[ReferenceImage, np.ndarray]:
    """Return the window of `grey` at `roll_deg` and `offset`, in image fractions, and its homography to the whole."""
    size = grey.shape[::-1]
    small_size, affine = get_comparison_size(size), cv2.getRotationMatrix2D(np.divide(size, 2), roll_deg, 0.8)
    affine[:, 2] += offset * size
    window = cv2.warpAffine(grey, affine, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    scaling = np.diag([*np.divide(small_size, size), 1])
    image = ReferenceImage(cv2.resize(window, small_size, interpolation=cv2.INTER_AREA), 0)
    return image, scaling @ np.vstack([affine, (0, 0, 1)]) @ np.linalg.inv(scaling)


def measure_video(path: str) -> str:
    """Return the results for the video at `path`. An error is the median over the image, in percent of its width."""
    with av.open(path) as container:
        first, *others = (frame.to_ndarray(format="gray") for frame in islice(container.decode(video=0), 0, 240, 20))
    image, video_from_first = crop_view(first, 0, np.zeros(2))
    stored, rng = ViewLandmarks.from_image(image, np.eye(3)), np.random.default_rng(0)
    first_view, false_count, errors = FirstView(CameraFile(), stored, stored), 0, []
    for grey in others:
        false_count += first_view.locate_image(crop_view(grey, 0, np.zeros(2))[0]) is not stored.map_from_image
        image, video_from_image = crop_view(grey, rng.uniform(-3, 3), rng.choice([-1, 1], 2) * rng.uniform(0.02, 0.07, 2))
        if (view := first_view.locate_image(image)) is not stored.map_from_image:
            errors.append(
                100 * compute_shift(np.linalg.solve(video_from_image, video_from_first @ view), image.grey.shape[::-1])
            )
    return (
        f"of {len(others)}: {false_count} false knocks, {len(errors)} knocks found, worst error {max(errors, default=0):.2f}%"
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for video_path in sys.argv[1:]:
        print(f"{video_path}: {measure_video(video_path)}", flush=True)
