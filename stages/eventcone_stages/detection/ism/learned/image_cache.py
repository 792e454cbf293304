"""A cache of decoded training images, limited in bytes."""

import numpy as np

from eventcone_stages.detection.ism.labels.sample import TrainingSample

MAX_CACHE_BYTES = 2 << 30


class ImageCache:
    """Keeps the first images that fit in `max_bytes`. Access is random, so eviction would not raise the hit rate."""

    def __init__(self, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._free_bytes = max_bytes
        self._images: dict[TrainingSample, np.ndarray] = {}

    def read_image(self, sample: TrainingSample) -> np.ndarray:
        """Return the (height, width, 3) BGR pixels of `sample`."""
        if sample in self._images:
            return self._images[sample]
        image = sample.load_image()
        if image.nbytes <= self._free_bytes:
            self._images[sample] = image
            self._free_bytes -= image.nbytes
        return image
