"""Instructions that span several blocks, or are given in prose, work as written."""

import re
from pathlib import Path

from docs.examples import find_example
from docs.inputs import DRIVE_FRAME_COUNT, read_summary
from release.cli_helpers import run_cli


def test_writing_a_stage(working_directory):
    Path("closest.py").write_text(find_example("python", r"class Closest\("))
    run_cli("init", "dashcam")
    with Path("dashcam.yaml").open("a") as file:
        file.write(find_example("yaml", r"closest:Closest"))
    recorded_inputs = ["--camera", "camera.yaml", "--detections", "detections.csv", "--poses", "poses.txt"]
    run_cli("run", "drive.mp4", "--config", "dashcam.yaml", *recorded_inputs)
    assert read_summary("eventcone-out")["frames_with_something_near"] == DRIVE_FRAME_COUNT
    assert "What counts as near." in run_cli("stages", "closest:Closest")


def test_the_commented_rules_of_the_surveillance_preset_are_valid(working_directory):
    run_cli("init", "surveillance")
    config, line_count = re.subn(r"# (?=lines:|zones:|  \w+:)", "", Path("surveillance.yaml").read_text())
    assert line_count == 4
    Path("gate.yaml").write_text(config)
    run_cli("check", "gate.yaml")
