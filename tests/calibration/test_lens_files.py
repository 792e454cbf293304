"""`calibrate --lens` with files as other tools write them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from typer import Typer
from typer.testing import CliRunner

from eventcone.cli.calibrate import calibrate
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.geometry.camera_file import read_camera_file

SIZE = (640, 360)
MATRIX = [[1000.0, 0, 960], [0, 1000, 540], [0, 0, 1]]
COEFFICIENTS = [-0.25, 0.1, 0.001, -0.002, 0.03]
FULL_HD_LENS = {"image_width": 1920, "image_height": 1080, "camera_matrix": MATRIX}
PIXELS = np.array([(50, 330), (560, 340), (450, 170), (170, 190), (320, 250), (600, 220)], float)
GROUND_TRUTH = Camera(Lens(SIZE, 1000 / 3, 1000 / 3, 320, 180), 5, 25, 0)
POSITIONS_M = (GROUND_TRUTH.project_to_ground(PIXELS) @ GROUND_TRUTH.level_from_cam.T)[:, ::2]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("still.png", np.full((*SIZE[::-1], 3), 90, np.uint8))


def run_calibrate(*arguments):
    """Return the written camera, completed for the image, and the text on stderr."""
    app = Typer()
    app.command()(calibrate)
    result = CliRunner().invoke(app, ["still.png", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return read_camera_file(Path("camera.yaml")).to_camera(SIZE, "fixed"), result.stderr


def write_lens(entries):
    Path("lens.yaml").write_text(yaml.dump(entries), "utf-8")
    return "--lens", "lens.yaml"


@pytest.mark.parametrize("name", ["lens.xml", "lens.yml", "lens.json"])
def test_interactive_calibration_file_is_scaled_to_the_image(name):
    storage = cv2.FileStorage(name, cv2.FILE_STORAGE_WRITE)
    storage.startWriteStruct("cameraResolution", cv2.FileNode_SEQ | cv2.FileNode_FLOW)
    storage.write("", 1920)
    storage.write("", 1080)
    storage.endWriteStruct()
    storage.write("cameraMatrix", np.array(MATRIX))
    storage.write("dist_coeffs", np.array([COEFFICIENTS]))
    storage.write("dist_coeffs_std_dev", np.ones((5, 1)))
    storage.release()
    camera, stderr = run_calibrate("--lens", name)
    assert (camera.lens.fx, camera.lens.cx, camera.lens.cy) == pytest.approx((1000 / 3, 320, 180))
    assert camera.lens.distortion == tuple(COEFFICIENTS) and "Warning" not in stderr


@pytest.mark.parametrize(
    ("entries", "arguments"),
    [({}, ["--lens-model", "fisheye"]), ({"fisheye": True}, []), ({"distortion_model": "Kannala-Brandt"}, [])],
)
def test_fisheye_file_gives_the_true_ray(entries, arguments):
    coefficients, ray = [-0.04, 0.01, -0.002, 0.001], np.array([[[np.tan(np.radians(40.7)), 0]]])
    pixel = cv2.fisheye.distortPoints(ray, np.array(MATRIX), np.array(coefficients))[0] / 3
    camera, _ = run_calibrate(*write_lens({"DIM": (1920, 1080), "K": MATRIX, "D": coefficients} | entries), *arguments)
    assert np.degrees(np.arctan(camera.lens.unproject(pixel)[0, 0])) == pytest.approx(40.7, abs=0.01)


@pytest.mark.parametrize(("entries", "arguments"), [({}, ["--lens-model", "pinhole"]), ({"fisheye_model": 0}, [])])
def test_four_coefficients_can_be_pinhole(entries, arguments):
    camera, _ = run_calibrate(*write_lens(FULL_HD_LENS | {"D": COEFFICIENTS[:4]} | entries), *arguments)
    assert (camera.lens.fisheye, camera.lens.distortion) == (False, tuple(COEFFICIENTS[:4]))


@pytest.mark.parametrize("key", ["dist_coefs", "distCoeffs", "dist_coefficients", "distortion_coefs"])
def test_distortion_key_spellings(key):
    camera, _ = run_calibrate(*write_lens(FULL_HD_LENS | {key: [COEFFICIENTS]}))
    assert camera.lens.distortion == tuple(COEFFICIENTS)


def test_missing_distortion_gives_a_warning():
    camera, stderr = run_calibrate(*write_lens(FULL_HD_LENS))
    assert camera.lens.pinhole and "lens.yaml has no distortion_coefficients" in stderr


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [
        ({"K": MATRIX}, r"\(960, 540\) is outside the 640x360 image"),
        ({"K": [[300, 0, 160], [0, 300, 90], [0, 0, 1]]}, "far from the centre of the 640x360 image"),
        ({"K": MATRIX, "DIM": [640, 360]}, "outside the 640x360 image"),
        ({"K": MATRIX, "DIM": [1080, 1920, 3]}, "expected a positive image width and height"),
        (FULL_HD_LENS | {"image_height": 1200}, "another shape"),
        (FULL_HD_LENS | {"D": COEFFICIENTS[:4]}, "--lens-model fisheye"),
        (FULL_HD_LENS | {"D": COEFFICIENTS, "distortion_model": "double_sphere"}, '"double_sphere" is not a known'),
        (FULL_HD_LENS | {"radial_distortion": [-0.2, 0.1]}, "radial_distortion is not supported"),
        (FULL_HD_LENS | {"distortion": {"k1": -0.2}}, "distortion: expected a list of numbers"),
        (FULL_HD_LENS | {"D": ["\N{MINUS SIGN}0.25", 0.1]}, "D: could not convert"),
        (FULL_HD_LENS | {"D": ["nan", 0.1]}, "D: every value must be finite"),
        (FULL_HD_LENS | {"D": {"rows": 1, "cols": 5, "data": "-0,25 0 0 0 0"}}, "data has 6 values"),
    ],
)
def test_invalid_lens_file_raises_usage_error(entries, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        run_calibrate(*write_lens(entries))
    assert not Path("camera.yaml").exists()


@pytest.mark.parametrize("arguments", [("--points", "points.csv"), ("--camera", "points.yaml")])
def test_ground_points_are_in_image_pixels_whatever_the_lens_resolution(arguments):
    rows = np.c_[PIXELS, POSITIONS_M].tolist()
    np.savetxt("points.csv", rows, delimiter=",")
    points = [{"pixel": row[:2], "ground_m": row[2:]} for row in rows]
    Path("points.yaml").write_text(yaml.safe_dump({"ground_points": points}))
    camera, _ = run_calibrate(*write_lens(FULL_HD_LENS), *arguments)
    assert (camera.height_m, camera.pitch_deg) == pytest.approx((5, 25), rel=0.01)


def test_ground_points_in_degrees_are_rejected():
    np.savetxt("points.csv", np.c_[PIXELS, POSITIONS_M / 111_000 + (13.4, 52.5)], delimiter=",")
    with pytest.raises(UsageError, match="give metres, not degrees"):
        run_calibrate("--points", "points.csv")
