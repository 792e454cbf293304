"""Count the severe incidents on rendered conflicts and their harmless variants. It fails below 95%, or on a false one.

    python benchmarks/conflicts.py [--seeds 12,13,14] [--only night,cut-in]

Each seed gives 48 scenes: four conflicts, dangerous and harmless, in six environments, half of them at 5 frames a second.
They go through the whole `dashcam` preset with no camera file.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import product

import eventcone
from eventcone_stages.log.reader import LEVELS, Log, Query
from eventcone_stages.synthetic import Scene
from eventcone_stages.synthetic.conflicts import CONFLICT_S, CONFLICTS, ENVIRONMENTS, make_conflict_scene

INTERVAL_S = (CONFLICT_S - 2, CONFLICT_S + 1)
"""A severe incident outside this interval is false."""


def generate_cases(seed: int) -> Iterator[tuple[str, Scene]]:
    """Yield the name and the scene of each case of `seed`. The outcomes and the frame rates alternate."""
    for (row, kind), (column, environment) in product(enumerate(CONFLICTS), enumerate(ENVIRONMENTS)):
        outcomes = ("crash", "braking", "swerve") if kind == "rear-end" else ("crash", "braking")
        fps, scene_seed = (5, 10)[(seed + row + column) % 2], 100 * seed + 10 * row + column
        for outcome in (outcomes[(seed // 2 + column // 2 + row) % len(outcomes)], "harmless"):
            name = f"{kind}_{outcome}_{environment}_{fps}fps_{scene_seed}"
            yield name, make_conflict_scene(kind, outcome, environment, scene_seed, fps)


def find_severe_incidents(scene: Scene) -> list[tuple[str, float]]:
    """Return the type and the time of each severe incident in a run on the images of `scene`."""
    images = (scene.render(index).bgr for index in range(scene.frames))
    settings = {"log.snapshots": "none", "log.clips": "none"}
    with tempfile.TemporaryDirectory() as directory:
        eventcone.run(images, fps=scene.fps, config="dashcam", settings=settings, out=directory, preview=False)
        with Log(directory) as log:
            return [(event["type"], event["time_s"]) for event in log.events(Query(min_severity=LEVELS["severe"]))]


def main() -> None:
    """Print each case, then the totals."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="12,13,14", metavar="A,B")
    parser.add_argument("--only", default="", metavar="A,B", help="only cases whose names contain all of these")
    args, counts = parser.parse_args(), Counter[str]()
    for name, scene in (case for seed in args.seeds.split(",") for case in generate_cases(int(seed))):
        if not all(part in name for part in args.only.split(",")):
            continue
        incidents, is_conflict = find_severe_incidents(scene), "harmless" not in name
        types = [event_type for event_type, time_s in incidents if is_conflict and INTERVAL_S[0] <= time_s <= INTERVAL_S[1]]
        counts.update(conflicts=is_conflict, found=bool(types), harmless=not is_conflict, false=len(incidents) - len(types))
        for outcome, event_type in (("crash", "collision"), ("swerve", "swerve")):
            counts[f"{outcome} scenes"] += outcome in name
            counts[f"{event_type} {'correct' if outcome in name else 'incorrect'}"] += event_type in types
        print(name, incidents, flush=True)
    print(", ".join(f"{key}: {int(count)}" for key, count in counts.items()))
    sys.exit(counts["found"] < 0.95 * counts["conflicts"] or counts["false"] > 0)


if __name__ == "__main__":
    main()
