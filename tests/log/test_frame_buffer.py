import numpy as np

from eventcone_stages.log.frame_buffer import FrameBuffer
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Stamp


def test_old_frames_of_large_video_are_compressed_at_full_resolution():
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 2), (1080, 480))
    buffer = FrameBuffer()
    for second in range(3):
        buffer.add_frame(Frame(Stamp(second, second), (1920, 1080), ArrayImage(stripes)))
    buffer.compress_frames(1.5)
    frames = buffer.get_frames(0, 2)
    assert [isinstance(frame.content, np.ndarray) for frame in frames] == [True, True, False]
    for frame in frames:
        np.testing.assert_allclose(frame.to_bgr(frame.size)[..., 0].astype(int), stripes[::2, ::2], atol=8)
