import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.output.formats import DETECTIONS_HEADER, format_detection_lines
from eventcone_stages.sources.recorded.stage import BlankFrames, RecordedDetections, RecordedPoses

HEADER = "frame,class,x1,y1,x2,y2,score\n"


def run_stage(kind, path, text, frames=4):
    path.write_text(text)
    run = Run(camera=CameraFile(image_size=(640, 480), height_m=1.5))
    source, stage = BlankFrames(fps=10, frames=frames), kind(path=path)
    source.open(run)
    stage.open(run)
    return [stage.process(frame) for frame in source.read()], run


def make_poses_text(*depths_m):
    return "".join(f"1 0 0 0 0 1 0 0 0 0 1 {z}\n" for z in depths_m)


def test_detections_arrive_on_their_frames_in_any_order(tmp_path):
    rows = "2,Person,1,2,3,4,0.5\n0,CAR.,5,6,7,8,0.1\n2,forklift,1,1,9,9,1\n3,car,5,5,5,5,1\n"
    actual, _ = run_stage(RecordedDetections, tmp_path / "d.csv", HEADER + rows)
    assert [d.labels.tolist() for d in actual] == [["car"], [], ["pedestrian", "forklift"], []]
    assert (actual[0].boxes.tolist(), actual[0].scores.tolist()) == ([[5, 6, 7, 8]], [0.1])
    assert actual[1].boxes.shape == (0, 4)


def test_header_only_file_gives_empty_detections(tmp_path):
    assert [len(d) for d in run_stage(RecordedDetections, tmp_path / "d.csv", HEADER)[0]] == [0] * 4


@pytest.mark.parametrize(
    ("raw", "scores"), [((0.9, 0.2), (0.9, 0.2)), ((-1, -1), (1, 1)), ((80, 20), (0.8, 0.2)), ((2, 0), (0.881, 0.5))]
)
def test_mot_detections_count_from_one_and_give_sizes(tmp_path, raw, scores):
    text = "".join(f"1,-1,10,20,30,40,{score},-1,-1,-1\n" for score in raw)
    first = run_stage(RecordedDetections, tmp_path / "det.txt", text)[0][0]
    assert (first.boxes[0].tolist(), first.labels[0]) == ([10, 20, 40, 60], "pedestrian")
    assert first.scores == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "0,car,100,100,20,20,1", ":2: x2, y2 must be the bottom right"),
        (HEADER + "0,car,1,1,2,2,1\n0.5,car,1,1,2,2,1", ":3: frame must be a whole number"),
        (HEADER + "1900000000,car,1,1,2,2,1", "to 10,000,000"),
        (HEADER + "0,car,1,1,2,2,87", "score must be from 0 to 1"),
        (HEADER + "0,2,1,1,2,2,1", "class must be a name"),
        ("frame,class,x,y,w,h,score\n1,2,1,1,2,2,1", "no column for x1, y1, x2, y2"),
        ("0,-1,10,20,30,40,1", "whole number from 1"),
    ],
)
def test_wrong_detections_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run_stage(RecordedDetections, tmp_path / "d.csv", text)


def test_poses_give_speed_standing_and_reversing(tmp_path):
    depths_m = np.r_[0, np.cumsum([1.2, 1.3, 1.1, 1.3, 1.1] + [0.001] * 5 + [-0.2] * 5)]
    actual, run = run_stage(RecordedPoses, tmp_path / "p.txt", make_poses_text(*depths_m), frames=16)
    assert [pose.motion for pose in actual[2::5]] == ["moving", "still", "moving"]
    assert [pose.speed_mps for pose in (actual[3], actual[7], actual[13])] == pytest.approx([12, 0.01, -2])
    assert actual[0].speed_sigma_mps > 10 > 1 > actual[1].speed_sigma_mps
    assert actual[1].world_from_cam[:, 3] == pytest.approx(np.array([0, 0, 1.2, 1]))
    assert actual[0].camera.height_m == 1.5 and not run.damage


def test_short_poses_file_warns_and_marks_motion_lost(tmp_path):
    actual, run = run_stage(RecordedPoses, tmp_path / "p.txt", make_poses_text(0, 1))
    assert [pose.motion for pose in actual[2:]] == ["lost", "lost"]
    assert len(run.damage) == 1 and "end after 2 frames" in run.damage[0]


def test_rows_that_are_not_poses_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"p\.txt:2: this is not a pose"):
        run_stage(RecordedPoses, tmp_path / "p.txt", make_poses_text(0) + "7 " + make_poses_text(1))


def test_blank_frames_last_as_long_as_the_longer_file(tmp_path):
    (tmp_path / "d.csv").write_text(HEADER + "2,car,1,1,2,2,1")
    (tmp_path / "p.txt").write_text(make_poses_text(*range(5)))
    source = BlankFrames(fps=5, detections=tmp_path / "d.csv", poses=tmp_path / "p.txt")
    with pytest.raises(UsageError, match="image_size"):
        source.open(Run())
    source.open(Run(camera=CameraFile(image_size=(64, 48))))
    assert [(f.stamp.time_s, f.size, f.picture) for f in source.read()] == [(n / 5, (64, 48), None) for n in range(5)]


def get_names(detections):
    """Return the class and the subclass of each of `detections`, as they are exported."""
    return [tuple(line.split(",")[1::6]) for line in format_detection_lines(detections).splitlines()]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("car bus truck", [("car", ""), ("truck", "bus"), ("truck", "")]),
        ("car suv Van", [("car", "car"), ("car", "suv"), ("car", "van")]),
        ("motorcycle cyclist", [("rider", "motorcycle"), ("rider", "")]),
    ],
)
def test_names_give_subclasses_that_survive_an_export(tmp_path, names, expected):
    rows = "".join(f"0,{name},{10 * k},0,{10 * k + 9},9,0.9\n" for k, name in enumerate(names.split()))
    [detections], _ = run_stage(RecordedDetections, tmp_path / "d.csv", HEADER + rows, 1)
    exported = DETECTIONS_HEADER + format_detection_lines(detections)
    [reloaded], _ = run_stage(RecordedDetections, tmp_path / "d.csv", exported, 1)
    assert get_names(detections) == get_names(reloaded) == expected


def test_person_on_a_two_wheeler_becomes_one_rider(tmp_path):
    rows = "0,person,105,50,135,130,0.9\n0,bicycle,90,90,150,150,0.6\n0,person,140,60,175,150,0.8\n"
    [detections], _ = run_stage(RecordedDetections, tmp_path / "d.csv", HEADER + rows, 1)
    assert get_names(detections) == [("rider", "bicycle"), ("pedestrian", "person")]
    assert (detections.boxes[0].tolist(), detections.scores[0]) == ([90, 50, 150, 150], 0.9)
