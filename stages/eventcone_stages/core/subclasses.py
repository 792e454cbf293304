"""The subclasses of a class registry as arrays."""

import logging
from dataclasses import dataclass, field

import numpy as np

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class SubclassTable:
    """Columns with one row for each of the K subclasses."""

    names: tuple[str, ...]
    labels: np.ndarray
    """(K,) the class of each subclass."""
    driving: np.ndarray
    """(K,) bool: that class is a vehicle."""
    priors: np.ndarray
    """(K, 5) rows of `SizePrior`."""
    _projections: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)

    def align_probabilities(self, probabilities: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """Return the (N, K) columns of this table from the `probabilities` of `names`. Other names are dropped."""
        if names not in self._projections:
            if unknown := [name for name in names if name.lower() not in self.names]:
                logger.warning("These subclasses are ignored until a class in lift_3d lists them: %s", ", ".join(unknown))
            matches = [[name.lower() == other for other in self.names] for name in names]
            self._projections[names] = np.array(matches, float).reshape(len(names), len(self.names))
        return np.nan_to_num(probabilities).clip(0, 1) @ self._projections[names]
