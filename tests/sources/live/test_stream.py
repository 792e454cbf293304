"""Live streams, tested against real servers."""

import time
from itertools import islice, pairwise
from threading import Timer
from traceback import format_exception

import cv2
import numpy as np
import pytest

from eventcone_stages.sources.live.connection import StreamError, decode_stream
from eventcone_stages.sources.live.options import StreamOptions
from eventcone_stages.sources.live.stream import LiveStream
from live_servers import USER, WebServer, find_free_port, wait_until

GREY_JPEGS = [cv2.imencode(".jpg", np.full((120, 160, 3), 10 * level, np.uint8))[1].tobytes() for level in range(20)]


@pytest.fixture
def start_stream(defer_close):
    def start(url, **options):
        live_stream = defer_close(LiveStream(StreamOptions(input=str(url), **options), time.monotonic()))
        live_stream.start()
        return live_stream

    return start


def read_frames(live_stream, count):
    return list(islice(live_stream.iter_frames(live_stream.wait_for_size(30)), count))


def test_h265_stream_opens_with_special_password_characters(rtsp_server, pattern_videos, defer_close, start_stream):
    defer_close(rtsp_server.publish(pattern_videos["libx265"], "cam"))
    frames = read_frames(start_stream(rtsp_server.make_url("cam")), 4)
    assert {(frame.size, frame.stamp.source) for frame in frames} == {((320, 240), f"rtsp://127.0.0.1:{rtsp_server.port}")}
    assert frames[-1].picture.bgr().std() > 50
    assert frames[-1].stamp.utc_s == pytest.approx(time.time(), abs=5)


def test_stream_resumes_after_stall_and_server_failure(rtsp_server, pattern_videos, defer_close, start_stream):
    camera = defer_close(rtsp_server.publish(pattern_videos["libx264"], "cam"))
    live_stream, stamps = start_stream(rtsp_server.make_url("cam"), stall_s=0.8), []

    def restart_server():
        rtsp_server.start()
        camera.close()
        camera.start()

    for fail, recover in [(camera.suspend, camera.resume), (rtsp_server.close, restart_server)]:
        frames = live_stream.iter_frames(live_stream.wait_for_size(30))
        stamps.append(next(frames).stamp)
        fail()
        stamps += [frame.stamp for frame in frames]
        assert live_stream.error is not None
        recover()
    stamps += [frame.stamp for frame in read_frames(live_stream, 2)]
    assert [stamp.index for stamp in stamps] == list(range(len(stamps)))
    assert all(earlier.time_s < later.time_s for earlier, later in pairwise(stamps))
    assert len({stamp.segment for stamp in stamps}) == 3


def test_failures_have_distinct_reasons_without_the_url(rtsp_server, capfd):
    closed_port_url = f"rtsp://{USER}:wrong@127.0.0.1:{find_free_port()}/x"
    cases = {
        rtsp_server.make_url("x", "wrong"): "password was refused",
        rtsp_server.make_url("x"): "no stream",
        closed_port_url: "connection was refused",
    }
    for url, reason in (cases | {"/dev/video-absent": "no such device"}).items():
        with pytest.raises(StreamError, match=reason) as raised:
            next(decode_stream(StreamOptions(input=url)))
        assert USER not in "".join(format_exception(raised.value.with_traceback(None)))
    assert capfd.readouterr().err == ""


def test_slow_reader_gets_newest_frame_and_drops_are_counted(defer_close, start_stream):
    camera = defer_close(WebServer(GREY_JPEGS, fps=20))
    live_stream, ages_s = start_stream(camera.url, max_fps=60), []
    for frame in islice(live_stream.iter_frames(live_stream.wait_for_size(30)), 5):
        ages_s.append(time.time() - frame.stamp.utc_s)
        time.sleep(0.4)
    assert live_stream.dropped_count >= 15
    assert ages_s[-1] < 0.8  # With no drops it would be 1.4.


def test_mjpeg_tries_decoded_and_literal_percent_sign(defer_close, start_stream):
    camera = defer_close(WebServer(GREY_JPEGS, fps=20))
    camera.status = lambda headers: 200 if headers["Authorization"] == "Basic bWU6YSU0MQ==" else 401
    assert read_frames(start_stream(camera.url.replace("//", "//me:a%41@")), 2)[1].size == (160, 120)


def test_silent_camera_is_an_error_until_it_sends(defer_close, start_stream, monkeypatch):
    monkeypatch.setattr("eventcone_stages.sources.live.connection.KEYFRAME_TIMEOUT_S", 2.0)
    camera = defer_close(WebServer(GREY_JPEGS, fps=20))
    camera.is_sending = False
    live_stream = start_stream(camera.url, stall_s=0.5)
    assert "not answer" in str(wait_until(lambda: live_stream.error))
    camera.is_sending = True
    assert len(read_frames(live_stream, 2)) == 2


def test_first_packet_may_arrive_long_after_the_stall_timeout(rtsp_server, pattern_videos, defer_close):
    publisher = defer_close(rtsp_server.publish(pattern_videos["libx264"], "cam"))
    rtsp_server.wait_for_publisher("cam")
    publisher.suspend()
    Timer(6, publisher.resume).start()
    assert next(defer_close(decode_stream(StreamOptions(input=rtsp_server.make_url("cam"), stall_s=1)))).size == (320, 240)


def test_slow_decoder_discards_its_backlog(rtsp_server, pattern_videos, defer_close):
    defer_close(rtsp_server.publish(pattern_videos["libx264"], "cam"))
    rtsp_server.wait_for_publisher("cam")
    drops, ages_s = [], []
    for decoded in islice(
        defer_close(decode_stream(StreamOptions(input=rtsp_server.make_url("cam")), lambda: drops.append(1))), 30
    ):
        ages_s.append(time.time() - decoded.utc_s)
        if drops:
            break
        time.sleep(0.5)
    assert len(drops) > 10
    assert max(ages_s) > 1 > ages_s[-1]


def test_device_uses_driver_and_is_decimated_to_max_fps(start_stream):
    frames = read_frames(live_stream := start_stream("testsrc=size=160x120:rate=25,realtime", driver="lavfi", max_fps=5), 6)
    steps_s = np.diff([frame.stamp.time_s for frame in frames[1:]])
    assert frames[0].size == (160, 120)
    assert steps_s.mean() == pytest.approx(0.2 * (1 + live_stream.dropped_count / 4), abs=0.06)


def test_file_plays_in_real_time_and_ends(pattern_videos, start_stream):
    start_s = time.monotonic()
    frames = read_frames(live_stream := start_stream(pattern_videos["libx264"]), 99)
    assert time.monotonic() - start_s >= 1.9
    assert (live_stream.received_count, live_stream.ended, live_stream.error) == (20, True, None)
    assert frames[-1].stamp.time_s - frames[0].stamp.time_s == pytest.approx(1.9, abs=0.3)
