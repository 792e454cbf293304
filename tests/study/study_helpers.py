"""Logs of scripted traffic, written by the real rules and the real log writer."""

import json
from datetime import datetime
from itertools import batched

from eventcone_stages.contract import Run
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.log.writer import MAX_BATCH_SAMPLES, LogWriter
from eventcone_stages.synthetic.junction import ARM_BEARINGS, Trip
from log.log_helpers import write_stream

ARMS = list(ARM_BEARINGS)
"""Clockwise, so the turn to the next one is left."""
TURNS = ("U-turn", "left", "through", "right")
GATE = {"points": [[0.2, 0.6], [0.8, 0.6]], "directions": ["in", "out"]}


def to_utc_s(text):
    return datetime.fromisoformat(text).timestamp()


def make_trips(counts):
    """Return trips a second apart. `counts` is by origin and index into `TURNS`."""
    routes = [(origin, ARMS[(ARMS.index(origin) + turn) % 4]) for (origin, turn), count in counts.items() for _ in range(count)]
    return [Trip(2 + index, *route, speed_mps=12.5) for index, route in enumerate(routes)]


def write_junction_log(directory, junction, rules=None, duration_s=None, change=list, summary=None):
    """Write the samples of `junction`, passed through `change`, as the output directory `directory`."""
    directory.mkdir(exist_ok=True)
    stage, writer = SiteEvents(near_miss_ttc_s=0, near_miss_pet_s=0, **rules or {}), LogWriter(directory / "events.db")
    stage.open(Run())
    writer.begin_stream("junction.mp4", "junction")
    duration_s = duration_s or max(trip.start_s + trip.wait_s for trip in junction.trips) + 11
    for samples in batched(change(junction.generate_samples(duration_s)), MAX_BATCH_SAMPLES, strict=False):
        writer.write(samples, stage.evaluate_samples(samples))
    writer.write((), stage.finish())
    writer.close(finished=True)
    (directory / "summary.json").write_text(json.dumps(summary or {}))
    return directory


def make_crossing(time_s, direction="in", label="car", subclass="", speed_mps=None, zone="gate"):
    return (
        time_s,
        "crossed",
        {"zone": zone, "direction": direction, "label": label, "subclass": subclass, "speed_mps": speed_mps},
    )


def write_gate_log(directory, events, observed, start=None, name="gate.mp4", rules=None, **options):
    """Write a stream with the line `gate` and no tracks, which starts at the ISO time `start`."""
    rules = {"lines": {"gate": GATE}} | (rules or {})
    write_stream(
        directory / "events.db", name, events, start_s=start and to_utc_s(start), observed=observed, rules=rules, **options
    )
    return directory


def get_column(site, title, name):
    return [record[name] for record in site.get_table(title).to_records()]


def get_movements(site):
    """Return the nonzero totals by origin, destination and turn."""
    records = site.get_table("Movements").to_records()
    return {(r["From"], r["To"], r["Turn"]): r["Total"] for r in records if r["Total"] not in (0, "not observed")}


def get_line_totals(site, title="Vehicles"):
    return {(record["Line"], record["Direction"]): record["Total"] for record in site.get_table(title).to_records()}
