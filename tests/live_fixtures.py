import shutil
import time
from contextlib import ExitStack, closing

import pytest

from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Events, Stamp
from eventcone_stages.messages.events import Event
from live_servers import RtspServer, encode_video


@pytest.fixture(scope="session")
def require_programs():
    def check_programs(*programs):
        if missing := [name for name in programs if not shutil.which(name)]:
            pytest.skip(f"needs {' and '.join(missing)} on PATH")

    return check_programs


@pytest.fixture
def defer_close():
    """Returns a function that registers a resource to be closed when the test ends, and returns the resource."""
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture(scope="session")
def pattern_videos(require_programs, tmp_path_factory):
    """Two seconds of a moving test pattern, by codec."""
    require_programs("ffmpeg")
    directory, source = tmp_path_factory.mktemp("pattern"), ["-f", "lavfi", "-i", "testsrc2"]
    return {
        codec: encode_video(source, directory / f"{codec}.mp4", (320, 240), 10, codec, 2) for codec in ("libx264", "libx265")
    }


@pytest.fixture
def rtsp_server(require_programs, defer_close, tmp_path_factory):
    require_programs("mediamtx", "ffmpeg")
    return defer_close(RtspServer(tmp_path_factory.mktemp("server")))


@pytest.fixture
def write_event(tmp_path):
    """Returns a function that adds an event to the log in `tmp_path` and returns its id."""
    writers = {}

    def add_event(event_type="crossed", utc_s=None, camera="gate", **details):
        if camera not in writers:
            writers[camera] = LogWriter(tmp_path / "events.db")
            writers[camera].begin_stream(camera, camera)
        event = Event(event_type, Stamp(0, 0.0, utc_s=utc_s or time.time()), **details)
        return writers[camera].write((), Events((event,)))[0]

    add_event.writers = writers
    yield add_event
    for writer in writers.values():
        writer.close()
