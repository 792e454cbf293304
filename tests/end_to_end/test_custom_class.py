"""One declaration makes a user's class known to every stage, and no stage depends on the name of a built-in class."""

import ast
import json
from pathlib import Path

import pytest

from eventcone_stages.core.object_classes import CLASSES

REPOSITORY = Path(__file__).parents[2]
DECLARATION = "{forklift: {size_m: [4.1, 1.7, 1.52], motion: driving, group: vehicle, aliases: [stacker], kitti_name: Misc}}"


def test_declared_class_is_resolved_measured_and_exported(run_cli, drive, working_directory, read_results):
    detections_path = working_directory / "stacker.csv"
    detections_path.write_text(Path(drive.detections).read_text().replace("car", "stacker"))
    flags = [detections_path if flag == drive.detections else flag for flag in drive.flags]
    result = run_cli("run", *flags, "--fps", 10, "--set", f"objects.classes={DECLARATION}", "--export", "kitti", "--out", "out")
    assert (result.status, result.err) == (0, "")
    lines = read_results(working_directory / "out")[1]
    assert [(line["id"], line["class"]) for line in lines] == [(1, "forklift")] * 30
    assert (lines[-1]["range_m"], lines[-1]["speed_mps"]) == pytest.approx((12, 10), rel=0.08)
    assert {line.split()[2] for line in Path("out/tracks.kitti.txt").read_text().splitlines()} == {"Misc"}


def test_rules_accept_class_only_if_it_is_declared(run_cli):
    arguments = ["check", "surveillance", "--set", f"events.classes={json.dumps(['forklift'])}"]
    assert run_cli(*arguments).status == 2
    assert run_cli(*arguments, "--set", f"objects.classes={DECLARATION}").status == 0


def test_no_module_compares_with_class_name():
    comparisons = [
        f"{path}:{node.lineno}"
        for package in ("pipeline", "stages")
        for path in (REPOSITORY / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(child, ast.Constant) and child.value in CLASSES for child in ast.walk(node))
    ]
    assert comparisons == []
