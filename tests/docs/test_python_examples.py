"""Each Python block runs, in a directory that holds the inputs that it names."""

import re
import runpy
import shutil
import statistics
from pathlib import Path

import pytest

from docs.examples import assert_only_loopback, select_examples
from docs.inputs import DRIVE_FRAME_COUNT, LEAD_RANGE_M, read_summary, read_tracks


def check_one_line_per_frame(variables, output):
    assert len(output.splitlines()) == DRIVE_FRAME_COUNT
    assert "car" in variables["frame"].labels


def check_ranges(variables, output):
    last_range_m = float(re.findall(r"s: car \d+ at ([\d.]+) m", output)[-1])
    assert last_range_m == pytest.approx(LEAD_RANGE_M, rel=0.3)
    assert not list(Path().glob("eventcone-out-*")), "track() writes nothing without out="


def check_tracker_loop(variables, output):
    speeds_kmh = [float(speed) for speed in re.findall(r" car \[.*\] (\d+) km/h", output)]
    assert statistics.median(speeds_kmh) == pytest.approx(36, rel=0.2)


def check_run(variables, output):
    assert output == f"{DRIVE_FRAME_COUNT} good []\n"
    assert variables["summary"] == read_summary("results")
    assert Path("results/tracks.kitti.txt").stat().st_size


def check_near_misses(variables, output):
    assert len(output.splitlines()) == 1
    assert variables["event"]["type"] == "near_miss"
    assert Path("OUT", variables["event"]["clip"]).is_file()


def check_near_tracks(variables, output):
    assert variables["near"] == {row["id"] for row in read_tracks("eventcone-out") if row["class"] == "car"} != set()


def check_report(variables, output):
    assert "gate.mp4" in Path("eventcone-out/report.html").read_text("utf-8")


def check_rendered_image(variables, output):
    assert [value.shape for value in variables.values() if hasattr(value, "dtype")] == [(360, 640, 3)]


def check_study_tables(variables, output):
    assert [row["Total"] for row in variables["site"].get_table("Vehicles").to_records()] == [0, 1]
    assert variables["crossings"][["class", "zone"]].to_numpy().tolist() == [["car", "gate"]]
    assert Path("study.xlsx").exists()


def check_correction(variables, output):
    assert output == "Manual corrections to this log: 1 road user reclassified.\n"


RESULT_CHECKS = {
    r"change_class\(": check_correction,
    r"eventcone\.study\(": check_study_tables,
    r"print\(frame\.": check_one_line_per_frame,
    r"range_m:\.1f": check_ranges,
    r"tracker\.update\(": check_tracker_loop,
    r"eventcone\.run\(": check_run,
    r"near_miss": check_near_misses,
    r"near = ": check_near_tracks,
    r"write_report\(": check_report,
    r"scene\.render\(": check_rendered_image,
}


@pytest.mark.parametrize("example", select_examples("python"), ids=str)
def test_python_example(example, working_directory, capsys):
    assert_only_loopback(example.text)
    shutil.copytree("OUT", "eventcone-out", ignore=shutil.ignore_patterns("report.html"))
    Path("example.py").write_text(example.text, "utf-8")
    variables = runpy.run_path("example.py", run_name="example")
    output = capsys.readouterr().out
    for pattern, check in RESULT_CHECKS.items():
        if re.search(pattern, example.text):
            check(variables, output)


def test_every_check_applies_to_a_block():
    texts = [example.text for example in select_examples("python")]
    assert [pattern for pattern in RESULT_CHECKS if not any(re.search(pattern, text) for text in texts)] == []
