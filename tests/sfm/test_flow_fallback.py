from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from eventcone_stages.media.image import ArrayImage
from eventcone_stages.sfm.flow_fallback import FlowFallback


@pytest.mark.parametrize(
    ("map_mps", "correlation", "elapsed_s", "expected"),
    [(38, 0.42, 0.2, True), (21, 0.42, 0.2, False), (38, 0.6, 0.2, False), (38, 0.42, 1.1, False), (21, 0.2, 0.2, True)],
)
def test_unconfirmed_map_must_be_reachable_from_a_recent_flow(map_mps, correlation, elapsed_s, expected):
    road, grey = Mock(filter=SimpleNamespace(confidence=0.3)), np.zeros((8, 8), np.uint8)
    fallback = FlowFallback(road, is_enabled=True)
    for time_s, road.speed_mps in ((0.0, 20.0), (elapsed_s, None)):
        fallback.update(
            SimpleNamespace(stamp=SimpleNamespace(time_s=time_s), grey=grey, image=ArrayImage(grey)), 0, False, None
        )
    assert fallback.contradicts_map(map_mps, correlation, None) == expected
