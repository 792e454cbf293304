"""Blurring changes images only."""

import json
from pathlib import Path

import pytest
import yaml

import eventcone
from log.log_helpers import read_stored_events

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("preset", "sample", "pace"), [("dashcam", "drive", "auto"), ("surveillance", "campus", "fast"), ("live", "campus", "auto")]
)
def test_blurring_changes_no_track_or_event(working_directory, preset, sample, pace):
    """A site's cameras run the live preset. Its source is replaced, since a live one drops frames by the clock."""
    config = yaml.safe_load((REPOSITORY / "configs" / f"{preset}.yaml").read_text())
    config["stages"]["frame"] = {"use": "video", "duration_s": 1.5}
    config["stages"]["detections"]["pace"] = pace
    config["stages"]["files"] = {"use": "track_files", "in": ["detections", "tracks"], "exports": ["detections"]}
    config["stages"].pop("view", None)
    Path("config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    video, results = REPOSITORY / "sample_videos" / f"{sample}.mp4", []
    for blur_people in (False, True):
        directory = working_directory / str(blur_people)
        eventcone.run(
            video, out=directory, config="config.yaml", camera=video.with_suffix(".camera.yaml"), blur_people=blur_people
        )
        files = [(directory / name).read_text() for name in ("tracks.jsonl", "detections.csv")]
        results.append((files, json.dumps(read_stored_events(directory))))
    assert results[0] == results[1]
    assert all(len(text.splitlines()) > 10 for text in files)
    assert preset == "dashcam" or read_stored_events(directory)
