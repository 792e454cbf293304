"""Helpers that populate a log. `log_helpers.py DIRECTORY EVENTS CLIP_BYTES` writes events and prints their ids."""

import sys
from pathlib import Path

from eventcone_stages.contract import Run
from eventcone_stages.log.reader import Log
from eventcone_stages.log.stage import EventLog
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Events, Stamp
from eventcone_stages.messages.events import Event, Rulebook, Watch


def run_log_stage(directory, rules, stream, frames=None, detections=None, blur_people=False, **options):
    """Run `rules` and the log stage on the tracker outputs `stream`, as the runtime would; return the `Run`."""
    directory.mkdir(exist_ok=True)
    log, run = EventLog(**options), Run(out=directory, blur_people=blur_people)
    rules.open(run)
    log.open(run)
    try:
        for index, tracks in enumerate(stream):
            if tracks.current is None:
                rules.process(tracks)
            else:
                log.process(tracks, frames and frames(index), detections and detections(index), rules.process(tracks))
        log.process(None if stream[-1].current else stream[-1], events=rules.finish())
        log.finish()
    finally:
        log.close()
    return run


def read_stored_events(directory, *query, **options):
    with Log(directory) as log:
        return list(log.events(*query, **options))


def write_stream(path, name, events, *, camera="gate", start_s=None, observed=((0, 600),), rules=None, **metadata):
    """Write the stream `name` of (time_s, type, details) `events`, with `observed` intervals of time_s."""

    def make_stamp(time_s, fix=None):
        return Stamp(round(time_s * 10), time_s, 0, name, time_s, start_s and start_s + time_s, fix=fix)

    rules = rules or {}
    zones = ("", *rules.get("lines", ()), *rules.get("zones", ()))
    watches = tuple(Watch(make_stamp(time_s), zones) for interval in observed for time_s in range(*interval))
    logged = tuple(
        Event(event_type, make_stamp(time_s, details.pop("fix", None)), **details) for time_s, event_type, details in events
    )
    writer = LogWriter(path)
    writer.begin_stream(name, camera, start_s=start_s or 0, end_s=(start_s or 0) + observed[-1][1] - 1, **metadata)
    writer.write((), Events(logged, watches, (), Rulebook("site", rules)))
    writer.close(finished=True)


def write_events(directory, count, clip_bytes):
    writer = LogWriter(directory / "events.db")
    writer.begin_stream(f"feed-{count}", "gate")
    (directory / "clips").mkdir(exist_ok=True)
    for k in range(count):
        [event_id] = writer.write((), Events((Event("crossed", Stamp(k, k / 10, source="x" * 2000), k),)))
        print(event_id, flush=True)
        if clip_bytes and k < 10:
            (clip := directory / "clips" / f"{event_id}.mp4").write_bytes(bytes(clip_bytes))
            writer.attach_media("clip", clip, {event_id: 1.0})
    writer.close(finished=True)


if __name__ == "__main__":
    write_events(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
