"""An endless stream of training batches, prepared in worker processes if a GPU would otherwise wait for them."""

from collections.abc import Iterator

import cv2
import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from eventcone_stages.detection.ism.learned.crops import CropSampler
from eventcone_stages.detection.ism.learned.targets import TargetBatch, make_target_batch


class _Batches(IterableDataset):
    def __init__(self, sampler: CropSampler, subclasses: tuple[str, ...], batch_size: int) -> None:
        self._sampler, self._subclasses, self._batch_size = sampler, subclasses, batch_size

    def __iter__(self) -> Iterator[TargetBatch]:
        sampler = self._sampler
        if worker := get_worker_info():
            cv2.setNumThreads(0)
            sampler.rng = np.random.default_rng([sampler.rng.integers(2**32), worker.id])
        while True:
            yield make_target_batch([sampler.sample_crop() for _ in range(self._batch_size)], sampler.classes, self._subclasses)


def stream_batches(
    sampler: CropSampler, subclasses: tuple[str, ...], worker_count: int, batch_size: int
) -> Iterator[TargetBatch]:
    """Yield batches of crops from `sampler`, from `worker_count` processes, or from this one if it is 0."""
    return iter(DataLoader(_Batches(sampler, subclasses, batch_size), batch_size=None, num_workers=worker_count))
