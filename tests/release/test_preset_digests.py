"""A card that a release ran with `--config PRESET` resumes, although the preset's file has changed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from eventcone.batch.output_directory import lock_output_directory
from eventcone.runs.configuration import list_presets
from eventcone.runs.job import Job
from eventcone_stages.errors import UsageError

RELEASED_DASHCAM_DIGEST = "c47cfbb1f324a755"
"""Of `configs/dashcam.yaml` in versions 0.1.0 and 0.2.0."""
JOB = Job((Path("card"),), config="dashcam")


def create_output(job, config_digest=None):
    """Create the default output directory of `job` with one trip, and optionally replace its `config` digest."""
    with lock_output_directory(job, None) as directory:
        (directory / "trips/first").mkdir(parents=True)
        (directory / "trips/first/summary.json").write_text("{}")
    record = json.loads((directory / "card.json").read_text())
    record["options"]["config"] = config_digest or record["options"]["config"]
    (directory / "card.json").write_text(json.dumps(record))
    return directory


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("config_digest", [RELEASED_DASHCAM_DIGEST, None], ids=["released", "current"])
def test_output_resumes_only_with_the_same_preset(config_digest):
    expected = create_output(JOB, config_digest)
    for requested in (expected, None):
        with lock_output_directory(replace(JOB, config="Dashcam"), requested) as actual:
            assert actual == expected
    for config in ("surveillance", None):
        with pytest.raises(UsageError, match=r"other options \(config\)"):
            lock_output_directory(replace(JOB, config=config), expected).__enter__()


def test_edited_configuration_file_is_refused():
    job = replace(JOB, config=shutil.copy(list_presets()["dashcam"], "mine.yaml"))
    directory = create_output(job)
    Path("mine.yaml").write_text(Path("mine.yaml").read_text() + "max_in_flight: 2\n")
    with pytest.raises(UsageError, match=r"other options \(config\)"):
        lock_output_directory(job, directory).__enter__()
