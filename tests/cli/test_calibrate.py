import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import eventcone
from eventcone.cli import main
from eventcone.runs.preset_choice import choose_preset
from eventcone.runs.survey import estimate_camera
from eventcone_stages.calibration.grid_image import HORIZON_COLOR, draw_calibration_image
from eventcone_stages.geometry import cuboids, resection
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from eventcone_stages.output import formats
from eventcone_stages.synthetic import Scene, pinhole
from eventcone_stages.synthetic.samples import make_crossing_scene

SAMPLES = Path(__file__).parents[2] / "sample_videos"
SIZE = (640, 360)
TRUE_CAMERA = Camera(pinhole(SIZE, 50), 5, 14, 2)
CONTROL_PIXELS = np.array([(100, 330), (560, 340), (450, 170), (170, 190), (320, 250)], float)
MATRIX = "700., 0., 322.5, 0., 702., 178., 0., 0., 1."
LENS_FILES = {
    "opencv.yml": "%YAML:1.0\n---\nimage_width: 640\nimage_height: 360\n"
    f"camera_matrix: !!opencv-matrix\n   rows: 3\n   cols: 3\n   dt: d\n   data: [ {MATRIX} ]\n"
    "distortion_coefficients: !!opencv-matrix\n   rows: 5\n   data: [ -2.5e-01, 0.1,\n       0., 0., 0. ]\n",
    "opencv.xml": '<?xml version="1.0"?>\n<opencv_storage>\n<cameraMatrix type_id="opencv-matrix"><rows>3</rows>'
    f"<cols>3</cols><dt>d</dt><data>\n {MATRIX.replace(',', '')}</data></cameraMatrix>\n"
    "<distCoeffs><data>-0.25 0.1</data></distCoeffs></opencv_storage>",
    "numpy.json": json.dumps({"mtx": [[700, 0, 322.5], [0, 702, 178], [0, 0, 1]], "dist": [[-0.25, 0.1]]}, indent="\t"),
    "ros.yaml": f"\ufeffcamera_matrix:\r\n  data: [{MATRIX}]\r\ndistortion_model: equidistant\r\nD: [-0.25, 0.1]\r\n",
    "kitti.txt": "P0: 1 0 1 0 0 1 1 0 0 0 1 0\nP2: 7.0e+02 0 3.225e+02 44.8 0 702 178 0.2 0 0 1 0.003\nR_rect 1 0 0\n",
    "raw.txt": "calib_time: 09-Jan-2012 13:57:47\nK_02: 9 0 6 0 9 2 0 0 1\nD_02: -0.4 0.2 0 0 0\n"
    "S_rect_02: 6.4e+02 3.6e+02\nP_rect_02: 700 0 322.5 44.8 0 702 178 0.2 0 0 1 0.003\n",
}


@pytest.fixture
def run_calibrate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("still.png", np.full((360, 640, 3), 90, np.uint8))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["eventcone", "calibrate", *map(str, arguments)])
        with pytest.raises(SystemExit) as exc_info:
            main()
        return exc_info.value.code or 0, "".join(capsys.readouterr())

    return run_command


def read_output_camera():
    return read_camera_file(Path("camera.yaml")).to_camera(SIZE, "fixed")


def make_length_args(first, second):
    endpoints = CONTROL_PIXELS[[first, second]]
    return "--length", ",".join(f"{n:.2f}" for n in (*endpoints.ravel(), resection.measure_lengths(TRUE_CAMERA, endpoints)[0]))


def write_detections(path, scene):
    path.write_text(
        formats.DETECTIONS_HEADER
        + "".join(formats.format_detection_lines(scene.detections(k, 0.02)) for k in range(scene.frames))
    )


def test_ground_points_from_spreadsheet_recover_camera(run_calibrate):
    positions_m = (TRUE_CAMERA.project_to_ground(CONTROL_PIXELS) @ TRUE_CAMERA.level_from_cam.T)[:, ::2] + (40, -7)
    rows = "".join(";".join(f"{n:.2f}" for n in row).replace(".", ",") + "\r\n" for row in np.c_[CONTROL_PIXELS, positions_m])
    Path("points.csv").write_text("\ufeffCar park\r\nU;V;East (m);North (m)\r\n" + rows, "utf-8")
    status, output = run_calibrate("still.png", "--points", "points.csv")
    assert status == 0 and "residual 0." in output and "over 5 points" in output
    assert (read_output_camera().height_m, read_output_camera().pitch_deg) == pytest.approx((5, 14), rel=0.01)
    assert read_camera_file(Path("camera.yaml")).position_m == pytest.approx((40, -7), abs=0.1)
    assert cv2.imread("camera.jpg").std() > 10
    status, output = run_calibrate("still.png", "--points", "points.csv")
    assert status == 2 and "camera.yaml exists" in output


def test_one_length_determines_height(run_calibrate):
    Path("angles.yaml").write_text("fov_deg: 50\npitch_deg: 14\nroll_deg: 2\n")
    assert run_calibrate("still.png", "--camera", "angles.yaml", *make_length_args(0, 1))[0] == 0
    assert read_output_camera().height_m == pytest.approx(5, rel=0.01) and read_output_camera().origins["height"] == "given"


def test_several_lengths_determine_height_pitch_and_focal_length(run_calibrate):
    pairs = [(0, 1), (2, 3), (0, 3), (1, 2), (0, 2), (1, 3)]
    assert run_calibrate("still.png", *(part for pair in pairs for part in make_length_args(*pair)))[0] == 0
    assert (read_output_camera().height_m, read_output_camera().pitch_deg, read_output_camera().lens.fx) == pytest.approx(
        (5, 14, TRUE_CAMERA.lens.fx), rel=0.04
    )


@pytest.mark.parametrize("name", LENS_FILES)
def test_third_party_lens_file_is_imported(run_calibrate, name):
    Path(name).write_text(LENS_FILES[name], "utf-8")
    assert run_calibrate("--lens", name, "--height", 1.65)[0] == 0
    lens = read_output_camera().lens
    assert (lens.fx, lens.fy, lens.cx, lens.cy, read_output_camera().height_m) == (700, 702, 322.5, 178, 1.65)
    assert lens.distortion[:2] == (() if name.endswith("txt") else (-0.25, 0.1)) and lens.fisheye == ("ros" in name)


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        ((), 2, "give an INPUT"),
        (("missing.mp4",), 1, "missing.mp4"),
        (("still.png",), 1, "cannot estimate the ground plane"),
        (("still.png", *make_length_args(0, 1)), 1, "cannot estimate the ground plane"),
        (("still.png", "--length", "1,2,3"), 2, "two different pixels"),
        (("still.png", "--length", "10,20,3000,40,5"), 2, "outside the 640x360 image"),
        (("still.png", "--height", -2), 2, "height_m"),
        (("--lens", "still.png"), 2, "still.png"),
    ],
)
def test_invalid_arguments_report_error_and_write_nothing(run_calibrate, arguments, status, expected_message):
    code, output = run_calibrate(*arguments)
    assert code == status and expected_message in output and "Traceback" not in output and not Path("camera.yaml").exists()


def test_tracks_and_one_length_recover_scale(run_calibrate):
    write_detections(Path("boxes.csv"), make_crossing_scene(TRUE_CAMERA, count=20, seconds=15))
    assert (
        run_calibrate("--detections", "boxes.csv", "--fps", 10, "--camera", write_size_file(), *make_length_args(0, 3))[0] == 0
    )
    assert resection.measure_lengths(read_output_camera(), CONTROL_PIXELS[[1, 2]]) == pytest.approx(
        resection.measure_lengths(TRUE_CAMERA, CONTROL_PIXELS[[1, 2]]), rel=0.03
    )


def write_size_file():
    Path("size.yaml").write_text("image_size: [640, 360]\n")
    return "size.yaml"


def test_survey_provides_metric_ranges_in_first_frames(tmp_path):
    scene = make_crossing_scene(TRUE_CAMERA, count=20, seconds=15)
    write_detections(tmp_path / "boxes.csv", scene)
    options = {"detections": tmp_path / "boxes.csv", "fps": 10, "camera": {"image_size": SIZE}}
    surveyed, unsurveyed = (list(eventcone.track(**options, survey=survey)) for survey in (True, False))
    assert len(unsurveyed[5]) and np.isnan(unsurveyed[5].range_m).all()
    assert np.median(surveyed[5].range_m) == pytest.approx(np.median(scene.track_frame(5).range_m), rel=0.2)
    speeds = np.concatenate([frame.speed_mps for frame in surveyed])
    assert np.nanmedian(speeds) == pytest.approx(1.35, rel=0.1)


def test_complete_camera_file_skips_survey():
    camera_file = CameraFile(fov_deg=60, height_m=4, pitch_deg=10)
    assert estimate_camera(None, camera_file, "fixed", run_pass=None) is camera_file


def test_sample_videos_select_expected_presets():
    assert choose_preset(SAMPLES / "drive.mp4", CameraFile()) == "dashcam"
    assert choose_preset(SAMPLES / "campus.mp4", CameraFile()) == "surveillance"


def test_drawn_horizon_matches_rendered_scene():
    camera = Camera(pinhole((960, 540), 70), 3, 8, 5)
    image = draw_calibration_image(np.zeros((540, 960, 3), np.uint8), camera, cuboids.make_camera_pose(camera, (3, 4), 0.5))
    ground_mask = Scene(camera, buildings=False, frames=1).render(0).ids == -1
    for column in (400, 650, 940):
        row = np.abs(image[:, column].astype(int) - HORIZON_COLOR).sum(axis=1).argmin()
        assert row == pytest.approx(ground_mask[:, column].argmax(), abs=3)


def test_documentation_examples_are_valid(run_calibrate):
    def read_example(page, language):
        return (SAMPLES.parent / "docs" / page).read_text().split(f"```{language}\n")[1].split("```")[0]

    exec(read_example("synthetic-scenes.md", "python"), {})
    Path("example.yaml").write_text(read_example("calibration.md", "yaml"))
    assert read_camera_file(Path("example.yaml")).height_m == 6.2
    Path("points.csv").write_text(read_example("calibration.md", "csv"))
    assert run_calibrate("still.png", "--points", "points.csv")[0] == 0
    assert read_output_camera().height_m == pytest.approx(5, rel=0.02)


def test_one_length_far_from_the_estimate_prints_warnings(run_calibrate):
    origins = "origins: {height: estimated}\nheight_sigma_m: 0.2"
    Path("run.yaml").write_text(f"mount: fixed\nfov_deg: 50\nheight_m: 3\npitch_deg: 14\nroll_deg: 2\n{origins}\n")
    status, output = run_calibrate("still.png", "--camera", "run.yaml", *make_length_args(0, 1))
    assert status == 0 and "Warning: One length fits almost any mistake" in output
    assert "far from the run's own estimate: height 4.9" in output
