from concurrent.futures import ThreadPoolExecutor

import numpy as np

from eventcone_stages.media import drawing


def render_text(size_px):
    image = np.zeros((60, 900, 3), np.uint8)
    drawing.draw_text(image, "focal length 408 ±51 px, estimated; 0123456789", (0, 50), drawing.WHITE, size_px)
    return image


def test_threads_that_draw_at_different_sizes_do_not_affect_each_other():
    sizes_px = list(range(9, 40)) * 10
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(render_text, sizes_px))
    assert all(image.any() for image in actual)
    assert all(np.array_equal(image, render_text(size_px)) for image, size_px in zip(actual, sizes_px, strict=True))


def test_ids_of_overlapping_boxes_do_not_cover_each_other():
    bgr = np.zeros((96, 128, 3), np.uint8)
    drawing.draw_track_marks(bgr, [((20, 30, 60, 70), 1), ((21, 30, 62, 72), 2)], 1.0, 1)
    assert all((bgr[:28] == drawing.get_track_colour(track_id)).all(axis=2).sum() > 50 for track_id in (1, 2))
