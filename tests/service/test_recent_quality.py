from dataclasses import replace

import numpy as np
import pytest

from eventcone.service import recent_quality
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Stamp
from eventcone_stages.output.live_view import TickOutputs
from eventcone_stages.sources.live.stream import LiveFrame
from events.scripted_scenes import MAST_CAMERA, make_site_scene, to_tracks

DAY = np.tile(np.linspace(0, 255, 64).astype(np.uint8)[None, :, None], (36, 1, 3))
NIGHT = DAY // 8


def assess_images(images, idle_count):
    """Return the quality after each of `images`, which are half a second apart."""
    meter, qualities = recent_quality.RecentQuality(CameraFile(mount="fixed").with_camera(MAST_CAMERA)), []
    empty = make_site_scene(seconds=1).track_frame(0)
    for index, image in enumerate(images):
        stamp = Stamp(index, index / 2)
        frame = LiveFrame(stamp, (64, 36), ArrayImage(image), 0.0, idle_count)
        meter.update(TickOutputs(frame, None, to_tracks([replace(empty, stamp=stamp)])[0]))
        qualities.append(meter.quality)
    return qualities


@pytest.mark.parametrize(("idle_count", "verdict", "reasons"), [(4, "good", []), (0, "degraded", ["The frame rate"])])
def test_idle_frames_are_not_a_low_frame_rate(idle_count, verdict, reasons):
    qualities = assess_images([DAY] * 11, idle_count)
    assert qualities[:-1] == [None] * 10
    assert (qualities[-1]["verdict"], [reason[:14] for reason in qualities[-1]["reasons"]]) == (verdict, reasons)


def test_verdict_covers_only_recent_windows(monkeypatch):
    monkeypatch.setattr(recent_quality, "WINDOW_S", 10.0)
    qualities = assess_images([NIGHT] * 40 + [DAY] * 31, idle_count=4)
    assert "dark for 100%" in qualities[39]["reasons"][0] and "dark for 48%" in qualities[60]["reasons"][0]
    assert qualities[70] == {"verdict": "good", "reasons": []}
