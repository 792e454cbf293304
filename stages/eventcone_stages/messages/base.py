"""Base classes of all messages."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Message:
    """Several threads read one message, so its arrays are made read-only on construction."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False


@dataclass(frozen=True, eq=False)
class Batch(Message):
    """A message in which every array is a column with one row for each object."""

    def __len__(self) -> int:
        return next(len(value) for value in vars(self).values() if isinstance(value, np.ndarray))

    def take(self, rows: np.ndarray) -> Self:
        """Return a copy with only `rows`, which are indices or a boolean mask."""
        return replace(self, **{name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)})

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Concatenate `batches` of a class whose fields are all columns."""
        return cls(*(np.concatenate(column) for column in zip(*(vars(b).values() for b in batches), strict=True)))
