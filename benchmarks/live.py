"""Live cameras against a real RTSP server on loopback. Needs mediamtx, mosquitto and ffmpeg on PATH, and Linux.

python benchmarks/live.py timings       four streams, overload, an idle scene and recovery: under 3 minutes
python benchmarks/live.py soak          30 minutes with 50 faults
python benchmarks/live.py tracks        memory and frame time over 100,000 tracks
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np

from eventcone.runs.configuration import load_config
from eventcone.runtime import Execution, build_graph
from eventcone.service.camera_process import get_resident_bytes
from eventcone_stages.contract import Run, Stage
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Detections, Frame, Regions
from eventcone_stages.sources.live.connection import decode_stream
from eventcone_stages.sources.live.options import StreamOptions

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from live_servers import Broker, RtspServer, SiteProcess, WebServer, encode_video, find_password_leaks, wait_until  # noqa: E402

CAMPUS = ROOT / "sample_videos" / "campus.mp4"
HD = (1280, 720)
LINE = {"lines": {"path": {"points": [[0.5, 0.1], [0.5, 0.9]]}}}


@contextmanager
def serve_site(videos, options=None, defaults=None):
    """Serve a site with a publisher for each of `videos`, by camera name."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        server = stack.enter_context(closing(RtspServer(Path(name))))
        publishers = {key: stack.enter_context(closing(server.publish(video, key))) for key, video in videos.items()}
        cameras = {key: {"source": server.make_url(key, "${CAMERA_PASSWORD}")} for key in videos}
        site_config = {"defaults": {"events": LINE} | (defaults or {}), "cameras": cameras} | (options or {})
        service = stack.enter_context(closing(SiteProcess(Path(name), site_config)))
        for key in videos:
            service.wait_for_state(key, "live")
        yield SimpleNamespace(server=server, publishers=publishers, service=service)
        service.terminate()


def measure_cameras(service, seconds):
    """Measure each camera for `seconds`: frame rate, drops, cores used, and the p95 lag of each 10 s window."""
    time.sleep(1)
    first, lags_s, start_s = service.get_site_health()["cameras"], defaultdict(list), time.monotonic()
    for _ in range(seconds // 10):
        time.sleep(10)
        last = service.get_site_health()["cameras"]
        for camera in last:
            lags_s[camera["name"]].append(camera["lag_s"])
    results, elapsed_s = [], time.monotonic() - start_s
    for before, after in zip(first, last, strict=True):
        frames, dropped, cpu_s = (after[key] - before[key] for key in ("frames", "dropped_frames", "cpu_s"))
        counts = {"fps": frames / elapsed_s, "dropped": dropped / (frames + dropped), "cores": cpu_s / elapsed_s}
        results.append(SimpleNamespace(**counts, lags_s=lags_s[after["name"]], health=after))
    return results


def print_results(title, results):
    for result in results:
        lags = ", ".join(f"{1000 * lag_s:.0f}" for lag_s in result.lags_s)
        print(
            f"{title} {result.health['name']}: {result.fps:.1f} frames a second, {result.dropped:.1%} dropped, "
            f"lag p95 {lags} ms, {result.cores:.1%} of a core, detector on {result.health['looked']:.0%}, "
            f"{result.health['memory_bytes'] / 1e6:.0f} MB",
            flush=True,
        )


def benchmark_four_streams(directory):
    """Four busy 720p streams at 10 frames per second; then one of them fails in three ways, and recovers."""
    video = encode_video(["-i", CAMPUS], directory / "busy.mp4", HD, 10)
    with serve_site(dict.fromkeys("abcd", video)) as setup:
        print_results("four feeds,", measure_cameras(setup.service, 30))
        publisher, service = setup.publishers["a"], setup.service
        faults = {"stall": (publisher.suspend, publisher.resume), "camera gone": (publisher.close, publisher.start)}
        faults["process killed"] = lambda: os.kill(service.get_health("a")["pid"], signal.SIGKILL), lambda: None
        for name, (fail, recover) in faults.items():
            fail()
            service.wait_for_state("a", "outage")
            time.sleep(2 * (name != "process killed"))
            recover()
            start_s = time.monotonic()
            service.wait_for_state("a", "live")
            live_s = time.monotonic() - start_s
            wait_until(lambda: service.get_health("a")["tracks"])
            print(f"recovery, {name}: frames after {live_s:.1f} s, tracks after {time.monotonic() - start_s:.1f} s")


def benchmark_overload(directory):
    """One stream at 30 frames per second, with a much higher detector resolution."""
    video = encode_video(["-i", CAMPUS], directory / "fast.mp4", HD, 30, seconds=8)
    with serve_site(
        {"a": video}, defaults={"frame": {"max_fps": 30}, "detections": {"megapixels": 2, "pace": "full"}}
    ) as setup:
        print_results("overload,", measure_cameras(setup.service, 20))


def benchmark_idle(directory):
    """A static scene with sensor noise, compared with the cost of receiving and decoding it."""
    lawn = "crop=320:180:0:396,trim=end_frame=1,loop=-1:1,scale=1280:720,noise=alls=6:allf=t"
    video = encode_video(["-f", "lavfi", "-i", f"movie={CAMPUS},{lawn}"], directory / "idle.mp4", HD, 10, seconds=3)
    with serve_site({"a": video}) as setup:
        time.sleep(2)
        with closing(decode_stream(StreamOptions(input=setup.server.make_url("a")))) as frames:
            next(frames)
            before, start_s, cpu_s = setup.service.get_health("a"), time.monotonic(), time.thread_time()
            while next(frames).arrival_s < start_s + 15:
                pass
            cpu_s, after = time.thread_time() - cpu_s, setup.service.get_health("a")
        frame_ms = 1000 * (after["cpu_s"] - before["cpu_s"]) / (after["frames"] - before["frames"])
        print(f"idle: {frame_ms:.1f} ms of CPU a frame, {cpu_s / 0.15:.1f} ms to decode, looks {after['looked']:.0%}")


def make_faults(setup, webhook, broker):
    """Return, by fault name: its trigger, its recovery, and whether camera `a` must then have an outage."""
    publisher, service = setup.publishers["a"], setup.service

    def make_status_setter(status):
        return lambda: setattr(webhook, "status", lambda alert: status)

    def make_signal_sender(signal_number):
        return lambda: os.kill(service.get_health("a")["pid"], signal_number)

    def restart_server():
        setup.server.start()
        for restarted in setup.publishers.values():
            restarted.close()
            restarted.start()

    return {
        "camera stalls": (publisher.suspend, publisher.resume, True),
        "camera dies": (publisher.close, publisher.start, True),
        "process is killed": (make_signal_sender(signal.SIGKILL), lambda: None, True),
        "process hangs": (make_signal_sender(signal.SIGSTOP), lambda: service.wait_for_state("a", "outage"), True),
        "server stalls": (setup.server.suspend, setup.server.resume, True),
        "server dies": (setup.server.close, restart_server, True),
        "webhook fails": (make_status_setter(503), make_status_setter(200), False),
        "broker dies": (broker.close, broker.start, False),
        "service is killed": (service.close, service.start, True),
    }


def run_soak_test(directory, minutes, fault_count):
    """Inject faults into camera `a`. Camera `b` must be unaffected, and keeps one process to expose memory leaks."""
    video = encode_video(["-i", CAMPUS], directory / "small.mp4", (512, 384), 4)
    with closing(WebServer()) as webhook, closing(Broker(directory)) as broker:
        alerts = {"hook": {"webhook": webhook.url}, "broker": {"mqtt": f"mqtt://127.0.0.1:{broker.port}/soak"}}
        with serve_site({"a": video, "b": video}, {"alerts": alerts}) as setup:
            faults, service, earlier, memory = make_faults(setup, webhook, broker), setup.service, set(), []
            *repeatable, last = faults
            plan = [repeatable[n % len(repeatable)] for n in range(fault_count - 2)]
            random.Random(1).shuffle(plan)
            start_s, missed, disturbed = time.monotonic(), [], []
            for index, name in enumerate([last, *plan, last]):
                fail, recover, expects_outage = faults[name]
                earlier |= set(service.query_rows("SELECT id, camera, type, clock_s, track FROM events"))
                before = count_outages(service)
                memory.append((time.monotonic() - start_s, service.get_site_health()))
                fail()
                time.sleep(8)
                recover()
                for camera in "ab":
                    service.wait_for_state(camera, "live")
                time.sleep(max(start_s + (index + 1) * 60 * minutes / fault_count - time.monotonic(), 2))
                added = count_outages(service) - before
                missed += [name] * (expects_outage and not added["a"])
                disturbed += [name] * (bool(added["b"]) and not name.startswith("serv"))
                print(f"{time.monotonic() - start_s:5.0f} s  {name}: outages {dict(added)}", flush=True)
            wait_until(lambda: not any(service.get_site_health()["outbox"].values()), 120)
            print(f"faults with no outage: {missed}; faults of another that disturbed b: {disturbed}")
            print(f"exit status {service.terminate()} after {(time.monotonic() - start_s) / 60:.1f} minutes")
            print_audit(service, earlier, webhook.alerts)
            print_memory(memory[1:])


def count_outages(service):
    return Counter(dict(service.query_rows("SELECT camera, count(*) FROM events WHERE type = 'outage' GROUP BY camera")))


def print_audit(service, earlier, alerts):
    final = set(service.query_rows("SELECT id, camera, type, clock_s, track FROM events"))
    ids = {(alert["event"]["id"], alert["id"]) for alert in alerts}
    unsent = {row[0] for row in final} - {event for event, _ in ids}
    reused = service.query_rows("SELECT 1 FROM events WHERE track GROUP BY camera, track HAVING count(DISTINCT stream) > 1")
    print(f"{len(final)} events; {len(earlier - final)} lost of {len(earlier)} seen earlier; {len(reused)} ids reused")
    print(f"webhook: {len(ids)} alerts, {len(unsent)} events missing, {len(alerts) - len(ids)} repeats")
    print(
        f"integrity {service.query_rows('PRAGMA integrity_check')[0][0]};"
        f" password in {find_password_leaks(service.output_directory, service.stderr_path)}"
    )


def print_memory(samples):
    """Print the median memory usage of each fifth of `samples`."""
    series = {"service": [health["memory_bytes"] for _, health in samples]}
    for index, name in enumerate("ab"):
        series[f"camera {name}"] = [health["cameras"][index]["memory_bytes"] for _, health in samples]
    for name, values in series.items():
        fifths = [values[len(values) * n // 5 : len(values) * (n + 1) // 5] for n in range(5)]
        print(f"memory of {name}, MB:", *(f"{median(fifth) / 1e6:.0f}" for fifth in fifths if fifth))


def benchmark_many_tracks(directory, total=100_000):
    """Simulate days of operation in minutes: the live graph without images, with 40 new people every second."""
    settings = {"frame.use": "blank_frames", "frame.fps": 4, "frame.frames": 10**6, "detections.use": "__main__:Crowds"}
    config = load_config("live", settings | {"events.lines": LINE["lines"]})
    del config.stages["frame"].value["max_fps"]
    camera = CameraFile(image_size=HD, fov_deg=70, height_m=9, pitch_deg=35, roll_deg=0)
    next_report, max_id, start_s = total // 5, 0, time.process_time()
    with Execution(build_graph(config), Run(directory, camera), serial=True) as execution:
        frames = 0
        for outputs in execution:
            max_id, frames = np.max(outputs["tracks"].current.ids, initial=max_id), frames + 1
            if max_id >= next_report:
                frame_ms = 1000 * (time.process_time() - start_s) / frames
                print(f"{max_id:7,} tracks: {frame_ms:.1f} ms a frame, {get_resident_bytes() / 1e6:.0f} MB", flush=True)
                next_report, frames, start_s = next_report + total // 5, 0, time.process_time()
            if max_id >= total:
                return


class Crowds(Stage):
    """Detects 40 walking people for one second, then 40 others in the image quadrant that was empty longest."""

    def process(self, frame: Frame, regions: Regions | None = None) -> Detections:
        second, fraction = divmod(frame.stamp.time_s, 1)
        rows, columns = np.divmod(np.arange(40), 10)
        x, y = 20 + 640 * (second % 2) + 60 * columns + 16 * fraction, 20 + 350 * (second // 2 % 2) + 80 * rows
        return Detections(frame.stamp, np.c_[x, y, x + 22, y + 64], np.full(40, 0.9), np.full(40, "pedestrian"))


def main():
    timings = {"feeds": benchmark_four_streams, "overload": benchmark_overload, "idle": benchmark_idle}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["timings", *timings, "soak", "tracks"])
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--faults", type=int, default=50)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.part == "soak":
            run_soak_test(Path(directory), arguments.minutes, arguments.faults)
        if arguments.part == "tracks":
            benchmark_many_tracks(Path(directory))
        for name, part in timings.items():
            if arguments.part in (name, "timings"):
                part(Path(directory))


if __name__ == "__main__":
    main()
