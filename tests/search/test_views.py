import numpy as np
import pytest
from hypothesis import given, strategies

from eventcone_stages.appearance.views import crop_view, has_colours

STRIPES = np.dstack([np.tile(np.repeat(np.uint8([0, 255]), 4), (256, 32))] * 3)
"""One pixel a stripe in a view of the whole image."""


def measure_contrast(view):
    return np.ptp(view, axis=1).max()


@pytest.mark.parametrize(("width_px", "head_row_count"), [(64, 12), (128, 16), (256, 25)])
def test_head_has_no_detail_and_the_body_keeps_it(width_px, head_row_count):
    box = np.array([0.0, 0.0, width_px, 256.0])
    view = crop_view(STRIPES, box, box[None])
    assert measure_contrast(view[:head_row_count]) < 40
    assert measure_contrast(view[head_row_count + 2 :]) == 255


def test_head_of_a_person_in_front_of_a_vehicle_has_no_detail():
    view = crop_view(STRIPES, np.array([0.0, 0, 256, 256]), np.array([[64.0, 128, 128, 320]]))
    assert measure_contrast(view[32:41, 16:32]) < 40
    assert measure_contrast(view[:32]) == 255


@given(strategies.lists(strategies.floats(-500, 800), min_size=4, max_size=4), strategies.booleans())
def test_any_box_gives_a_small_view(edges, is_truncated):
    view = crop_view(STRIPES, np.array(edges), np.array([edges]), is_truncated)
    assert view.size and max(view.shape[:2]) <= (20 if is_truncated else 64)


def test_monochrome_and_dark_images_have_no_colours():
    daylight = np.full((90, 160, 3), (110, 120, 125), np.uint8)
    assert [has_colours(bgr) for bgr in (daylight, daylight // 4, STRIPES)] == [True, False, False]
