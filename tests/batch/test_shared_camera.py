"""What one trip reveals about its camera serves the camera's other trips."""

import shutil

import numpy as np
import pytest

import eventcone
from batch.fleet_helpers import InlineExecutor
from eventcone.batch.shared_camera import apply_estimate
from eventcone.runs.results import read_json
from eventcone_stages.contract import Stage
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from eventcone_stages.messages import Detections, Frame
from eventcone_stages.synthetic import Route, Scene, pinhole
from eventcone_stages.synthetic.files import write_video

CAMERA = Camera(pinhole((480, 270), 59.5), 1.4, pitch_deg=2.0)
CONFIG = """\
stages:
  frame:      {use: video}
  pose:       {use: structure_from_motion, in: frame}
  ground:     {use: ground_plane, in: pose}
  detections: {use: "batch.test_shared_camera:NullDetector", in: frame}
  objects:    {use: lift_3d, in: [frame, detections, pose, ground]}
  tracks:     {use: event_cone_tracker, in: objects}
  files:      {use: track_files, in: [detections, tracks], exports: [poses]}
"""
STRAIGHT_NAME, TURNING_NAME = "20300131_080000_F.mp4", "20300131_170000_F.mp4"
STRAIGHT_TRIP, OTHER_VEHICLE_TRIP = "2030-01-31_08-00-00_front", "2030-01-31_09-00-00_front"


class NullDetector(Stage):
    def process(self, frame: Frame) -> Detections:
        return Detections(frame.stamp, np.zeros((0, 4)), np.zeros(0), np.zeros(0, str))


class CountingExecutor(InlineExecutor):
    def __init__(self):
        self.function_names = []

    def submit(self, function, /, *arguments):
        self.function_names.append(function.__name__)
        return super().submit(function, *arguments)


def run_card(card, output_directory):
    """Return the names of the calls that the run made."""
    (config_path := card.with_name("graph.yaml")).write_text(CONFIG)
    eventcone.run(card, out=output_directory, config=config_path, serial=True, executor=(executor := CountingExecutor()))
    return executor.function_names


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """A straight drive, on which the focal length is unobservable, and a later one with a turn. Results are in `out`."""
    card = tmp_path_factory.mktemp("shared") / "card"
    for vehicle in ("van1", "van2"):
        (card / vehicle).mkdir(parents=True)
    write_video(Scene(CAMERA, Route.straight((0, 0), 0, 10), frames=8), card / "van1" / STRAIGHT_NAME, 18)
    write_video(
        Scene(CAMERA, Route.driven([(0, 9, 0), (3, 9, 18)]), frames=35, shake_deg=0.3), card / "van1" / TURNING_NAME, 18
    )
    shutil.copy(card / "van1" / STRAIGHT_NAME, card / "van2/20300131_090000_F.mp4")
    assert run_card(card, card.with_name("out")) == ["survey_camera", *["run_trip"] * 3]
    return card


def test_earlier_trip_takes_the_focal_length_that_a_later_turn_reveals(card):
    trips_directory = card.with_name("out") / "trips"
    shared, unshared = (
        read_camera_file(trips_directory / name / "camera.yaml") for name in (STRAIGHT_TRIP, OTHER_VEHICLE_TRIP)
    )
    source = CameraFile(**read_json(trips_directory / STRAIGHT_TRIP / "trip.json")["shared_camera"]["estimates"][0])
    error = abs(np.log(shared.fx / CAMERA.lens.fx))
    assert error < abs(np.log(unshared.fx / CAMERA.lens.fx)) / 2
    assert max(error / 3, source.focal_sigma) <= shared.focal_sigma < unshared.focal_sigma / 2
    assert shared.origins["focal"] == "estimated"


def test_resumed_run_gives_the_same_result_without_another_survey(card, tmp_path):
    output_directory = shutil.copytree(card.with_name("out"), tmp_path / "out")
    (output_directory / "trips" / STRAIGHT_TRIP / "summary.json").unlink()
    assert run_card(card, output_directory) == ["run_trip"]
    for name in ("camera.yaml", "poses.txt"):
        expected, actual = (root / "trips" / STRAIGHT_TRIP / name for root in (card.with_name("out"), output_directory))
        assert actual.read_text() == expected.read_text()


def test_trip_of_a_later_run_takes_the_estimate_of_a_finished_trip(card, tmp_path):
    new_card = shutil.copytree(card / "van1", tmp_path / "card", ignore=shutil.ignore_patterns(STRAIGHT_NAME))
    assert run_card(new_card, tmp_path / "out") == ["run_trip"]
    shutil.copy(card / "van1" / STRAIGHT_NAME, new_card)
    assert run_card(new_card, tmp_path / "out") == ["run_trip"]
    new, finished = (read_camera_file(path) for path in sorted(tmp_path.glob("out/trips/*/camera.yaml")))
    assert (new.fx, new.origins["focal"]) == (pytest.approx(finished.fx, rel=0.03), "estimated")


def test_trip_without_gps_takes_the_scale_that_gps_reveals(card, tmp_path):
    (new_card := tmp_path / "card").mkdir()
    shutil.copy(card / "van1" / STRAIGHT_NAME, new_card)
    write_video(Scene(CAMERA, Route.straight((0, 0), 0, 10), frames=30, seed=1), new_card / TURNING_NAME, 18)
    rows = [f"{time_s},{50 + time_s * 10 / 111_229:.7f},10" for time_s in range(4)]
    (new_card / TURNING_NAME).with_suffix(".csv").write_text("\n".join(["time,latitude,longitude", *rows]))
    run_card(new_card, tmp_path / "out")

    def compute_error(output_directory, trip_name):
        positions = np.loadtxt(output_directory / "trips" / trip_name / "poses.txt")[:, 3::4]
        return abs(np.linalg.norm(positions[-1] - positions[-5]) / 4 - 1)

    assert compute_error(tmp_path / "out", STRAIGHT_TRIP) < 0.08 < compute_error(card.with_name("out"), OTHER_VEHICLE_TRIP)


def test_estimate_replaces_neither_given_values_nor_angles():
    origins = dict.fromkeys(("focal", "height", "pitch"), "estimated")
    estimate = CameraFile(fx=500, focal_sigma=0.04, height_m=2.1, height_sigma_m=0.1, pitch_deg=3, origins=origins)
    camera = apply_estimate(CameraFile(fov_deg=100), estimate)
    assert (camera.fov_deg, camera.fx, camera.height_m, camera.pitch_deg) == (100, None, 2.1, None)
    assert (camera.origins, camera.height_sigma_m) == ({"height": "estimated"}, pytest.approx(0.1 * 2**0.5))
