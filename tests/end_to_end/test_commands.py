import json
import re
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from eventcone.runs.configuration import list_presets
from eventcone.runtime.registry import get_registered_stages
from eventcone_stages.geometry.camera_file import read_camera_file

RECORDED_FILES = {"tracks.jsonl", "summary.json", "camera.yaml", "events.db", "report.html"}


def read_file_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_video_without_options_writes_all_outputs(run_cli, drive, working_directory, read_results):
    result = run_cli("run", drive.video)
    assert (result.status, result.err) == (0, "")
    summary, lines = read_results(out := working_directory / "eventcone-out")
    assert {path.name for path in out.iterdir()} >= RECORDED_FILES | {"preview.mp4"}
    assert (summary["status"], summary["config"]) == ("done", "dashcam")
    assert (summary["frames"], summary["dropped_frames"]) == (30, 0)
    assert summary["seconds"] >= summary["stages"]["detections"]["seconds"] > 0
    assert "given" not in {value["origin"] for value in summary["camera"].values()}
    assert [(line["frame"], line["id"], line["class"]) for line in lines] == [(frame, 1, "car") for frame in range(30)]
    assert [line["range_m"] for line in lines[10:]] == pytest.approx([12] * 20, rel=0.15)
    assert read_camera_file(out / "camera.yaml").image_size == (512, 288)
    with av.open(out / "preview.mp4") as preview:
        assert sum(1 for _ in preview.decode(video=0)) == 30
    assert "30 frames in" in result.out
    assert "eventcone-out" in result.out


def test_recorded_inputs_without_video_yield_metric_tracks(run_cli, drive, working_directory, read_results):
    result = run_cli("run", *drive.flags, "--fps", 10, "--export", "kitti,mot", "--export", "POSES", "--out", "a/b", "-q")
    assert (result.status, result.out, result.err) == (0, "", "")
    summary, lines = read_results(working_directory / "a/b")
    assert {value["origin"] for value in summary["camera"].values()} == {"given"}
    assert [(line["frame"], line["id"]) for line in lines] == [(frame, 1) for frame in range(30)]
    assert (lines[-1]["range_m"], lines[-1]["speed_mps"]) == pytest.approx((12, 10), rel=0.08)
    assert np.loadtxt("a/b/poses.txt") == pytest.approx(np.loadtxt(drive.poses), abs=1e-4)
    assert len(Path("a/b/tracks.kitti.txt").read_text().splitlines()) == 30
    assert Path("a/b/tracks.mot.txt").read_text().startswith("1,1,")
    assert not Path("a/b/preview.mp4").exists()


def test_exported_detections_equal_input_detections(run_cli, drive, working_directory):
    flags = "--camera", drive.camera, "--poses", drive.poses, "--no-preview", "--export", "detections"
    assert run_cli("run", drive.video, "--detections", drive.detections, *flags).status == 0
    assert (working_directory / "eventcone-out/detections.csv").read_text() == drive.detections.read_text()


@pytest.mark.parametrize(("flags", "expected_speed_mps"), [([], None), (["--fps", 5], pytest.approx(5, rel=0.1))])
def test_numbered_images_have_speeds_only_with_a_frame_rate(
    run_cli, drive, working_directory, read_results, flags, expected_speed_mps
):
    (working_directory / "stills").mkdir()
    for index, image in enumerate(drive.images[:12]):
        cv2.imwrite(f"stills/{index}.jpg", image)
    result = run_cli("run", "stills", *drive.flags, *flags)
    summary, lines = read_results(working_directory / "eventcone-out")
    assert (result.status, summary["frames"]) == (0, 12)
    assert [(line["frame"], line["id"]) for line in lines] == [(frame, 1) for frame in range(12)]
    assert (lines[-1]["range_m"], lines[-1]["speed_mps"]) == (pytest.approx(12, rel=0.08), expected_speed_mps)
    assert ("10 frames a second (--fps), so speeds are unknown" in result.out) == (not flags)


def test_existing_results_are_not_overwritten(run_cli, drive, working_directory):
    arguments = "run", *drive.flags, "--fps", 10
    assert run_cli(*arguments).status == 0
    first = read_file_tree(working_directory / "eventcone-out")
    assert run_cli(*arguments, "--lag", 0).status == 0
    assert (working_directory / "eventcone-out-2/tracks.jsonl").exists()
    result = run_cli(*arguments, "--out", "eventcone-out")
    assert result.status == 2
    assert "choose another --out" in result.err
    assert read_file_tree(working_directory / "eventcone-out") == first


def test_user_files_in_output_directory_are_preserved(run_cli, drive, working_directory):
    (working_directory / "notes.txt").write_text("mine")
    assert run_cli("run", "missing.mp4", "--config", "dashcam", "--out", ".").status == 1
    (working_directory / "camera.yaml").write_text("height_m: 1.2")
    assert run_cli("run", drive.video, "--out", ".").status == 2
    assert read_file_tree(working_directory) == {
        working_directory / "notes.txt": b"mine",
        working_directory / "camera.yaml": b"height_m: 1.2",
    }


INVALID_FILES = {
    "empty.mp4": "",
    "notes.mp4": "not a video\n" * 50,
    "typo.yaml": "stages:\n  frame: {use: video, fsp: 3}\n",
    "broken.yaml": "stages:\n  frame: {use: video\n",
    "lens.yaml": "hieght_m: 1.2\n",
}


@pytest.mark.parametrize("out", [[], ["--out", "new/deep"]])
@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        ("missing.mp4", 1, "missing.mp4.*no such file"),
        ("empty.mp4", 1, "empty.mp4.*empty"),
        ("empty.mp4 --config surveillance", 1, "empty.mp4.*empty"),
        ("notes.mp4", 1, "notes.mp4.*not a video"),
        ("bare", 1, "bare: no video"),
        ("rtp://admin:s3cret@127.0.0.1/cam", 2, "an address that starts with rtsp://"),
        ("VIDEO --detections missing.csv --config dashcam", 1, "missing.csv"),
        ("", 2, "give an INPUT"),
        ("--config dashcam", 2, "no input"),
        ("VIDEO --config typo.yaml", 2, 'typo.yaml:2: frame: unknown option "fsp"; did you mean "fps"'),
        ("VIDEO --config broken.yaml", 2, "broken.yaml:3: not valid YAML"),
        ("VIDEO --config dashcma", 2, 'did you mean "dashcam"'),
        ("VIDEO --config VIDEO", 2, "drive.mp4: (not a text file|larger than)"),
        ("VIDEO --camera lens.yaml", 2, 'lens.yaml:1: unknown option "hieght_m"'),
        ("VIDEO --camera missing.yaml", 2, "missing.yaml"),
        ("VIDEO --config dashcam --set lag_s", 2, "expected STAGE.OPTION=VALUE"),
        ("VIDEO --config dashcam --set tracks.lag=0", 2, 'did you mean "lag_s"'),
        ("VIDEO --config dashcam --export kiti", 2, '--export: .*did you mean "kitti"'),
        ("VIDEO --config dashcam --lag -1", 2, "--lag: "),
        ("VIDEO --fps 0", 2, "--fps: "),
        ("VIDEO --fps nan", 2, "--fps: "),
        ("VIDEO --time-zone Europe/Berln", 2, "Europe/Berlin"),
        ("--detections DETECTIONS", 2, "needs --fps"),
        ("--detections DETECTIONS --fps 10", 2, "image_size"),
    ],
)
def test_invalid_input_reports_one_error_and_writes_nothing(
    run_cli, drive, working_directory, arguments, status, expected_message, out
):
    for name, text in INVALID_FILES.items():
        (working_directory / name).write_text(text)
    (working_directory / "bare").mkdir()
    placeholders = {"VIDEO": drive.video, "DETECTIONS": drive.detections}
    result = run_cli("run", *(placeholders.get(word, word) for word in arguments.split()), *out)
    (message,) = result.err.splitlines()
    assert re.search(expected_message, message, re.IGNORECASE)
    assert result.status == status
    assert {path.name for path in working_directory.iterdir()} == {*INVALID_FILES, "bare"}


def test_truncated_video_keeps_decoded_frames_and_exits_with_3(run_cli, drive, working_directory, read_results):
    video_bytes = drive.video.read_bytes()
    (working_directory / "cut.mp4").write_bytes(video_bytes[: len(video_bytes) * 2 // 3])
    result = run_cli("run", "cut.mp4", *drive.flags, "--no-preview")
    summary, lines = read_results(working_directory / "eventcone-out")
    assert result.status == 3
    assert "cut.mp4" in result.err
    assert "cut.mp4" in summary["damage"][0]
    assert 10 < len(lines) == summary["frames"] < 30


@pytest.mark.parametrize(("failure_mode", "traceback"), [("disk", False), ("bug", True)])
def test_stage_failure_is_reported_and_recorded(run_cli, drive, working_directory, failure_mode, traceback):
    Path("a.yaml").write_text(
        f"stages: {{f: {{use: video}}, x: {{use: end_to_end.fake_stages:FailingStage, in: f, how: {failure_mode}}}}}"
    )
    result = run_cli("run", drive.video, "--config", "a.yaml")
    assert result.status == 1
    assert result.err.splitlines()[-1].startswith('stage "x" failed on frame 15')
    assert ("Traceback" in result.err) == traceback
    assert json.loads((working_directory / "eventcone-out/summary.json").read_text())["status"] == "failed"


@pytest.mark.parametrize("preset", list_presets())
def test_init_copies_preset_that_passes_check_and_graph(run_cli, working_directory, preset):
    assert run_cli("init", preset).status == 0
    assert run_cli("check", f"{preset}.yaml").status == 0
    assert run_cli("graph", f"{preset}.yaml").out.startswith("flowchart TD\n")
    live_graph = run_cli("graph", f"{preset}.yaml", "--live").out
    assert "<br>live_video" in live_graph and "preview_video" not in live_graph
    assert live_graph.count("<br>live_view") == 1
    assert ('-. "delay 1" .-> s0' in live_graph) == ("change_gate" in live_graph)
    (working_directory / f"{preset}.yaml").write_text("mine")
    assert run_cli("init", preset).status == 2
    assert (working_directory / f"{preset}.yaml").read_text() == "mine"


def test_check_reports_config_and_camera_errors_together(run_cli, working_directory):
    (working_directory / "site.yaml").write_text(INVALID_FILES["typo.yaml"] + "  pose: {use: fixed_pose, in: frme}\n")
    (working_directory / "lens.yaml").write_text(INVALID_FILES["lens.yaml"])
    result = run_cli("check", "site.yaml", "--camera", "lens.yaml")
    assert result.status == 2
    assert [line.split(": ")[0] for line in result.err.splitlines()] == ["site.yaml:2", "site.yaml:3", "lens.yaml:1"]


def test_stages_describes_every_installed_stage(run_cli):
    listing = run_cli("stages").out
    assert len(re.findall(r"^  out: ", listing, re.MULTILINE)) == len(get_registered_stages())
    assert "lag_s: number" in run_cli("stages", "event_cone_tracker").out
    assert run_cli("stages", "vidoe").status == 2


def test_help_imports_no_slow_dependencies():
    imports = [sys.executable, "-X", "importtime", "-m", "eventcone", "--help"]
    result = subprocess.run(imports, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pydantic", "cv2", "av", "numba", "scipy", "yaml", "onnxruntime", "rich"}
