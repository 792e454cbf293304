"""The CPU time of the detector's networks for each frame, beside that of one scale with no subclass classifier.

    python benchmarks/network_time.py surveillance VIDEO...
    python benchmarks/network_time.py dashcam VIDEO...

Both detectors run on each frame of one serial run, with the same search regions, so other load affects both alike.
"""

import argparse
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import yaml

import eventcone
from eventcone_stages.contract import Run
from eventcone_stages.detection.ism.stage import IsmDetector


class TimedDetector(IsmDetector):
    """Reports the time and the calls of its onnxruntime sessions in the summary."""

    name: str

    def open(self, run: Run) -> None:
        super().open(run)
        self._totals = Counter()
        sessions = {"scan": self._model.session} | ({"crop": self._classifier._session} if self._classifier else {})
        for network, session in sessions.items():
            session.run = partial(self._time_call, network, session.run)

    def _time_call(self, network, run_session, *arguments):
        start_s, outputs = time.thread_time(), run_session(*arguments)
        self._totals.update({f"{network}_ms": 1000 * (time.thread_time() - start_s), f"{network}_count": 1})
        return outputs

    def summary(self):
        return {self.name: dict(self._totals)}


def measure_video(video, preset):
    config = yaml.safe_load((Path(__file__).parents[1] / "configs" / f"{preset}.yaml").read_text())
    stages = config["stages"] = {name: stage for name, stage in config["stages"].items() if name not in ("preview", "log")}
    stages["detections"] |= {"use": "network_time:TimedDetector", "name": "default"}
    stages["reference"] = stages["detections"] | {"name": "reference", "pyramid": False, "subclasses": False}
    with tempfile.TemporaryDirectory() as directory:
        (config_path := Path(directory, "config.yaml")).write_text(yaml.safe_dump(config, sort_keys=False))
        summary = eventcone.run(video, out=Path(directory, "out"), config=config_path, serial=True)
    default, reference = (Counter({k: v / summary["frames"] for k, v in summary[n].items()}) for n in ("default", "reference"))
    total_ms = default["scan_ms"] + default["crop_ms"]
    print(
        f"{video}: {total_ms:.2f} ms a frame, {default['crop_ms']:.2f} of it for {default['crop_count']:.2f} crops; "
        f"the reference takes {reference['scan_ms']:.2f}; ratio {total_ms / reference['scan_ms']:.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("preset", choices=["surveillance", "dashcam"])
    parser.add_argument("videos", type=Path, nargs="+")
    arguments = parser.parse_args()
    for video in arguments.videos:
        measure_video(video, arguments.preset)


if __name__ == "__main__":
    main()
