"""List the incidents raised on ordinary driving. It fails if any is severe.

    python benchmarks/ordinary_driving.py DATA [--only boxes|video|clips] [--out DIR]

The drives are DATA/boxes with each set of detections and its poses, DATA/video, and DATA/clips/motorway*.mp4.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

import eventcone
from eventcone_stages.log.reader import Log, get_severity_level


def find_drives(data: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Names, and keywords for `eventcone.run`."""
    for path in sorted(path for name in ("boxes", "video") for path in data.glob(f"{name}/*/sequence.yaml")):
        metadata, directory = yaml.safe_load(path.read_text()), path.parent
        provided = {"camera": directory / "camera.yaml"}
        if metadata["preset"] == "dashcam" and (directory / "video.mp4").exists():
            yield f"video-{directory.name}", provided | {"source": directory / "video.mp4"}
        elif metadata["preset"] == "dashcam":
            provided |= {"fps": metadata["fps"], "poses": directory / "poses.txt"}
            for actual in sorted(directory.glob("detections-*.csv")):
                yield (f"boxes-{directory.name}{actual.stem.removeprefix('detections')}", provided | {"detections": actual})
    for clip in sorted(data.glob("clips/motorway*.mp4")):
        yield f"clips-{clip.stem}", {"source": clip}


def main() -> None:
    """Print each incident, then the totals."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="", metavar="A,B", help="only drives whose names start with one of these")
    parser.add_argument("--out", type=Path, help="keep the results in this new directory")
    args = parser.parse_args()
    levels, runs, watched_s, recorded_s = Counter[str](), 0, 0.0, 0.0
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, options in find_drives(args.data):
            if not name.startswith(tuple(args.only.split(","))):
                continue
            out = Path(args.out or temporary_directory) / name
            eventcone.run(out=out, config="dashcam", preview=False, **options)
            with Log(out) as log:
                runs, recorded_s = runs + 1, recorded_s + sum(s["end_s"] - s["start_s"] for s in log.list_streams())
                watched_s += sum(span["end_s"] - span["start_s"] for span in log.list_observed_intervals())
                for event in log.events():
                    levels[get_severity_level(event["severity"])] += 1
                    print(name, *(event[key] for key in ("time_s", "type", "severity", "track", "measurements")))
    print(f"{runs} runs, {recorded_s:.0f} s, of which {watched_s:.0f} s were judged; incidents: {dict(levels)}")
    sys.exit(bool(levels["severe"]))


if __name__ == "__main__":
    main()
