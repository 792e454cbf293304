import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.errors import UsageError
from eventcone_stages.geometry import adjustment, cuboids
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, GroundPoint, read_camera_file, write_camera_file
from eventcone_stages.synthetic import pinhole

SIZE = (1280, 720)
PIXELS = np.array([(200, 650), (1100, 680), (900, 380), (330, 400), (640, 500), (700, 340)], float)
PIXELS = np.vstack([PIXELS, PIXELS + 25, PIXELS - 40])


def load_text(directory, text):
    (directory / "camera.yaml").write_bytes(text.encode())
    return read_camera_file(directory / "camera.yaml")


def make_ground_points(camera, position_m=(0, 0), heading_deg=0.0, count=6, noise_px=0.0):
    pose = cuboids.make_camera_pose(camera, position_m, math.radians(heading_deg))
    positions_m = (camera.project_to_ground(PIXELS) @ pose[:3, :3].T + pose[:3, 3])[:count, ::2]
    pixels = PIXELS[:count] + noise_px * np.random.default_rng(1).normal(size=(count, 2))
    return [GroundPoint(pixel=tuple(p), ground_m=tuple(g)) for p, g in zip(pixels, positions_m, strict=True)]


def test_missing_values_are_assumed_with_large_sigmas(tmp_path):
    camera = load_text(tmp_path, "height_m: 1.2\n").to_camera(SIZE, "vehicle")
    assert camera.origins == {"focal": "assumed", "height": "given", "pitch": "assumed", "roll": "assumed"}
    assert camera.focal_sigma > 0.2 and 0 < camera.height_sigma_m < 0.03 and camera.pitch_sigma_deg > 2
    assert load_text(tmp_path, "").to_camera(SIZE, "fixed").height_m > 3


def test_field_of_view_spans_image_width():
    for fisheye, fov_deg in ((False, 90), (True, 140)):
        lens = CameraFile(fov_deg=fov_deg, fisheye=fisheye).to_camera(SIZE, "fixed").lens
        assert math.degrees(math.atan(lens.unproject([(1280, 360)])[0, 0])) == pytest.approx(fov_deg / 2)


def test_intrinsics_scale_with_image_size_but_reject_other_aspect_ratio():
    camera_file = CameraFile(image_size=(1920, 1080), fx=1500, cx=900, cy=600)
    lens = camera_file.to_camera(SIZE, "fixed").lens
    assert (lens.fx, lens.fy, lens.cx, lens.cy) == pytest.approx((1000, 1000, 600, 400))
    with pytest.raises(UsageError, match=r"1920x1080 images .* 640x480"):
        camera_file.to_camera((640, 480), "fixed")


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "fov_deg": st.floats(20, 120),
            "cx": st.floats(500, 700),
            "distortion": st.tuples(st.floats(-0.3, 0.1)),
            "fisheye": st.booleans(),
            "height_m": st.floats(0.5, 30),
            "pitch_deg": st.floats(-10, 80),
            "roll_deg": st.floats(-9, 9),
            "pitch_sigma_deg": st.floats(0, 3),
            "position_m": st.tuples(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6)),
            "origins": st.dictionaries(st.sampled_from(["focal", "pitch"]), st.sampled_from(["estimated", "assumed"])),
        },
    )
)
def test_camera_file_round_trips(tmp_path, values):
    camera_file = CameraFile(**values)
    camera = camera_file.to_camera(SIZE, "fixed")
    write_camera_file(tmp_path / "camera.yaml", camera_file.with_camera(camera))
    loaded = read_camera_file(tmp_path / "camera.yaml")
    reloaded = loaded.to_camera(SIZE, "fixed")
    assert reloaded.origins == camera.origins and reloaded.lens.fisheye == camera.lens.fisheye
    assert adjustment.get_sigmas(reloaded) == pytest.approx(adjustment.get_sigmas(camera), abs=1e-5)
    assert reloaded.lens.unproject(PIXELS) == pytest.approx(camera.lens.unproject(PIXELS), abs=1e-3)
    assert loaded.make_pose(reloaded) == pytest.approx(camera_file.make_pose(camera), abs=1e-5)


def test_hand_edited_file_is_parsed(tmp_path):
    loaded = load_text(tmp_path, "\ufeffHeight_M: 1,65\r\n\r\nFX: 7.2e2\r\nmount: Vehicle\r\ndistortion: [-1e-1, 0]\r\n")
    assert loaded == CameraFile(height_m=1.65, fx=720, mount="vehicle", distortion=(-0.1, 0))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("fx: 700\nhieght_m: 2\n", r'camera.yaml:2: .*did you mean "height_m"'),
        ("height_m: -1\n", "camera.yaml:1: height_m"),
        ("fx: 700\nfov_deg: 80\n", "not both"),
        ("fov_deg: 170\n", "fisheye"),
        ("version: 2\n", "newer eventcone"),
        ("ground_points: [{pixel: [1, 2], ground_m: [3, 4]}]\n", "at least 4"),
    ],
)
def test_invalid_file_raises_usage_error(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_text(tmp_path, text)


@pytest.mark.parametrize(
    ("fov_deg", "height_m", "pitch_deg", "heading_deg", "count"),
    [(60, 6, 20, 0, 4), (25, 12, 9, 200, 6), (100, 3, 40, 95, 5), (70, 20, 65, 310, 6)],
)
def test_ground_points_recover_camera_and_position(fov_deg, height_m, pitch_deg, heading_deg, count):
    ground_truth, position_m = Camera(pinhole(SIZE, fov_deg), height_m, pitch_deg, -2), (431_200.0, 5_702_030.0)
    camera_file = CameraFile(ground_points=make_ground_points(ground_truth, position_m, heading_deg, count))
    camera = camera_file.to_camera(SIZE, "fixed")
    assert (camera.lens.fx, camera.height_m) == pytest.approx((ground_truth.lens.fx, height_m), rel=0.02)
    assert (camera.pitch_deg, camera.roll_deg) == pytest.approx((pitch_deg, -2), abs=0.4)
    pose = camera_file.with_camera(camera).make_pose(camera)
    actual_m = (camera.project_to_ground(PIXELS[:count]) @ pose[:3, :3].T + pose[:3, 3])[:, ::2]
    assert np.abs(actual_m - [point.ground_m for point in camera_file.ground_points]).max() < 0.1


def test_noisy_ground_points_inflate_sigmas():
    ground_truth = Camera(pinhole(SIZE, 60), 6, 20, -2)
    precise, noisy = (
        CameraFile(ground_points=make_ground_points(ground_truth, count=18, noise_px=n)).to_camera(SIZE, "fixed")
        for n in (0.5, 7)
    )
    assert noisy.height_sigma_m > 2 * precise.height_sigma_m and adjustment.compute_separation(noisy, ground_truth) < 2.5


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda k, u, v, x, z: (u, v, z, x), "mirror image"),
        (lambda k, u, v, x, z: (u, v, x + 3 * (k == 4), z), "ground point 5, at pixel 640, 500"),
        (lambda k, u, v, x, z: (u, v, 2 * z, z), "on one line"),
        (lambda k, u, v, x, z: (u + 900 * (k == 2), v, x, z), "point 3 is outside"),
    ],
)
def test_invalid_ground_points_raise_usage_error(corrupt, expected_message):
    rows = [corrupt(k, *p.pixel, *p.ground_m) for k, p in enumerate(make_ground_points(Camera(pinhole(SIZE, 60), 6, 20)))]
    with pytest.raises(UsageError, match=expected_message):
        CameraFile(ground_points=[GroundPoint(pixel=row[:2], ground_m=row[2:]) for row in rows]).to_camera(SIZE, "fixed")
