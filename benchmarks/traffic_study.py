"""Time `eventcone study` on a long count at a scripted crossroads, with drawn lines and arms and with none.

    python benchmarks/traffic_study.py [--hours 12] [--only proposed] [--directory DIR]

The traffic of 18 minutes, 500 vehicles of which a third wait for up to 45 s, is run through the real rules and repeated.
"""

import argparse
import json
import sqlite3
import tempfile
import zlib
from itertools import batched
from pathlib import Path

import numpy as np
import openpyxl
from timed_runs import measure_command

from eventcone_stages.contract import Run
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.log import schema, track_store
from eventcone_stages.log.writer import MAX_BATCH_SAMPLES, LogWriter
from eventcone_stages.synthetic.junction import ARM_BEARINGS, Junction, Trip

START_S, PERIOD_S, VEHICLE_COUNT, PEDESTRIAN_COUNT = 1_777_611_600, 1080, 500, 40
ID_STEP = 1000


def make_junction() -> Junction:
    random, arms = np.random.default_rng(0), list(ARM_BEARINGS)
    trips = [Trip(random.uniform(0, PERIOD_S - 20), arms[k % 4], "", 1.4, "pedestrian") for k in range(PEDESTRIAN_COUNT)]
    for start_s in random.uniform(0, PERIOD_S - 60, VEHICLE_COUNT):
        origin, turn = random.integers(4), random.choice(4, p=[0.01, 0.2, 0.59, 0.2])
        label, wait_s = "truck" if random.random() < 0.1 else "car", random.uniform(5, 45) * (random.random() < 1 / 3)
        route = arms[origin], arms[(origin + turn) % 4]
        trips.append(Trip(start_s, *route, random.uniform(6, 15), label, "", wait_s, random.uniform(10, 26)))
    return Junction(trips, jitter_px=1)


def write_log(directory: Path, junction: Junction, rules: SiteEvents, period_count: int) -> None:
    directory.mkdir(parents=True)
    writer = LogWriter(directory / schema.FILE_NAME)
    writer.begin_stream("junction", "junction")
    rules.open(Run())
    for samples in batched(junction.generate_samples(PERIOD_S, START_S), MAX_BATCH_SAMPLES, strict=False):
        writer.write(samples, rules.evaluate_samples(samples))
    writer.write((), rules.finish())
    writer.close(finished=True)
    with schema.open_transaction(directory / schema.FILE_NAME) as db:
        db.row_factory = sqlite3.Row
        originals = [(table, dict(row)) for table in ("events", "tracks") for row in db.execute(f"SELECT * FROM {table}")]
        for period in range(1, period_count):
            for table, row in originals:
                shifted = {
                    key: row[key] + period * PERIOD_S for key in row.keys() & {"time_s", "clock_s", "utc_s", "start_s", "end_s"}
                }
                if table == "tracks":
                    shifted["scenes"] = shift_blob(row["scenes"], period)
                else:
                    shifted |= {"id": None, "track": row["track"] + period * ID_STEP}
                schema.insert_row(db, table, row | shifted)
        for table in ("streams", "watched"):
            db.execute(f"UPDATE {table} SET end_s = end_s + ?", [(period_count - 1) * PERIOD_S])


def shift_blob(blob: bytes, period: int) -> bytes:
    """Add to the times and ids of a blob as matrices, which is ten times as fast as unpacking its samples."""
    metadata, *parts = track_store._split_blob(blob)
    headers, rows = (matrix.copy() for matrix in map(track_store._unshuffle_bytes, parts, metadata["shapes"], strict=True))
    headers[:, [1, 5]] += period * PERIOD_S
    rows[:, 0] += period * ID_STEP
    metadata["ended"] = [(row, [track + period * ID_STEP for track in tracks]) for row, tracks in metadata["ended"]]
    return zlib.compress(b"".join([json.dumps(metadata).encode(), b"\n", *map(track_store._shuffle_bytes, (headers, rows))]), 4)


def count_movements(path: Path) -> int:
    """Return the sum of the table Movements in the workbook at `path`."""
    rows = openpyxl.load_workbook(path, read_only=True)["Turning movements"].iter_rows(values_only=True)
    total_index = next(row for row in rows if row and row[0] == "From").index("Total")
    return sum(next(rows)[total_index] for _ in range(len(ARM_BEARINGS) ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=float, default=12)
    parser.add_argument("--directory", type=Path, help="keep the logs here, or use those that are here")
    parser.add_argument("--only", choices=["drawn", "proposed"])
    args = parser.parse_args()
    junction, period_count = make_junction(), round(args.hours * 3600 / PERIOD_S)
    print(f"{args.hours:g} hours, {period_count * VEHICLE_COUNT:,} vehicles")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in [args.only] if args.only else ["drawn", "proposed"]:
            directory, out = Path(args.directory or temporary_directory, name), Path(temporary_directory, f"{name}.xlsx")
            if not directory.exists():
                write_log(directory, junction, SiteEvents(**junction.make_rules() if name == "drawn" else {}), period_count)
            cost = measure_command("study", directory, "--out", out)
            print(f"{name}: {cost.cpu_seconds:.1f} s of CPU, {cost.peak_mb:.0f} MB; {count_movements(out):,} movements")


if __name__ == "__main__":
    main()
