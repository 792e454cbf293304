"""Every clip of an archive is processed exactly once, or is named as skipped."""

import os
import shutil
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch.fleet_helpers import CLIP_S, FRAME_HOOKS, read_scene_ids, run_fleet, write_clip
from eventcone.runs.results import read_json

CLIP_NAME = "20300131_080000_F.mp4"


@pytest.fixture
def fleet(tmp_path):
    yield tmp_path / "fleet"
    FRAME_HOOKS.clear()


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def make_name(clip_index):
    return f"20300131_08{clip_index * CLIP_S // 60:02}{clip_index * CLIP_S % 60:02}_F.mp4"


def write_drive(directory, scene_ids):
    return [write_clip(directory / make_name(index), scene_id) for index, scene_id in enumerate(scene_ids)]


def get_skipped_paths(summary):
    return [Path(entry["clip"]) for entry in summary["skipped"]]


def test_clips_with_equal_name_and_size_from_two_vehicles_form_two_trips(fleet, output_directory):
    write_clip(fleet / "van1" / CLIP_NAME, 1), write_clip(fleet / "van2" / CLIP_NAME, 2)
    assert run_fleet(fleet, output_directory)["trip_counts"] == {"done": 2}
    for source in (fleet, fleet / "van1", fleet / "van2"):
        summary = run_fleet(source, output_directory)
        assert (summary["trip_counts"], read_scene_ids(output_directory)) == ({"kept from before": 2}, [[1], [2]])
    assert [Path(trip["vehicle"]).name for trip in summary["trips"]] == ["van1", "van2"]


def test_two_cards_at_one_mount_point_do_not_replace_each_other(fleet, output_directory):
    for scene_id in (1, 2, 1):
        run_fleet(write_clip(fleet / CLIP_NAME, scene_id).parent, output_directory)
    assert read_scene_ids(output_directory) == [[1], [2]]


def test_protected_clip_is_duplicate_only_within_its_vehicle(fleet, output_directory):
    write_clip(fleet / "van1/Movie" / CLIP_NAME, 1, duration_s=8)
    copy_path = write_clip(fleet / "van1/Movie/RO/20300131_080002_F.mp4", 1, start_s=2, crf=20)
    write_clip(fleet / "van2/Movie/RO/20300131_080002_F.mp4", 2)
    write_clip(fleet / "van1/Movie/RO/20300131_080003_F.mp4", 3)
    write_clip(fleet / "van1/Movie/RO/20300131_080008_F.mp4", 4)
    summary = run_fleet(fleet, output_directory)
    assert read_scene_ids(output_directory) == [[1, 4], [2], [3]]
    assert (get_skipped_paths(summary), summary["damage"]) == ([copy_path], [])


def test_overlapping_card_copies_form_one_trip(fleet, output_directory):
    write_drive(fleet / "monday", [1, 2])
    write_drive(fleet / "tuesday", [1, 2, 3])[0].unlink()
    assert len(run_fleet(fleet, output_directory)["skipped"]) == 1
    assert read_scene_ids(output_directory) == [[1, 2, 3]]


def test_camera_letters_and_low_resolution_copies_are_decided_for_each_vehicle(fleet, output_directory):
    suffixes = {"van1": ["001A", "001B", "001_FL"], "van2": ["001C", "001_FH", "001_FL"], "van3": ["001B", "001C"]}
    paths = [fleet / van / f"20300131_080000_{suffix}.mp4" for van in suffixes for suffix in suffixes[van]]
    for scene_id, path in enumerate(paths):
        write_clip(path, scene_id)
    assert get_skipped_paths(run_fleet(fleet, output_directory)) == [paths[5], paths[6]]
    assert read_scene_ids(output_directory) == [[0], [1], [2], [3], [4], [7]]


def test_linked_directories_are_followed_once(fleet, output_directory, tmp_path):
    write_clip(fleet / "van1" / CLIP_NAME, 1), write_clip(tmp_path / "disk" / CLIP_NAME, 2)
    write_clip(tmp_path / "unrelated" / CLIP_NAME, 3)
    for name, target in {"van2": tmp_path / "disk", "cycle": fleet, "parent": tmp_path}.items():
        (fleet / name).symlink_to(target)
    assert (run_fleet(fleet, output_directory)["skipped"], read_scene_ids(output_directory)) == ([], [[1], [2]])


def test_extended_or_modified_trip_is_replaced(fleet, output_directory):
    write_drive(fleet, [1])
    run_fleet(fleet, output_directory)
    write_drive(fleet, [1, 2])
    assert run_fleet(fleet, output_directory)["trip_counts"] == {"done": 1}
    write_clip(fleet / make_name(1), 2, duration_s=6)
    assert (run_fleet(fleet, output_directory)["frames"], read_scene_ids(output_directory)) == (20, [[1, 2]])
    assert [path.name for path in (output_directory / "trips").iterdir()] == ["2030-01-31_08-00-00_front"]


def test_trip_interrupted_by_card_removal_finishes_on_rerun(fleet, output_directory):
    write_drive(fleet, [1, 2, 3])
    FRAME_HOOKS.append(lambda stamp: stamp.index == 1 and fleet.rename(fleet.with_name("removed")))
    summary = run_fleet(fleet, output_directory)
    assert (summary["status"], summary["trip_counts"], len(summary["damage"])) == ("stopped", {"stopped": 1}, 2)
    FRAME_HOOKS.clear()
    fleet.with_name("removed").rename(fleet)
    summary = run_fleet(fleet, output_directory)
    assert (summary["status"], summary["damage"], read_scene_ids(output_directory)) == ("done", [], [[1, 2, 3]])


def test_truncated_clip_does_not_keep_trip_unfinished(fleet, output_directory):
    write_drive(fleet, [1, 2])[1].write_bytes(b"")
    run_fleet(fleet, output_directory)
    summary = run_fleet(fleet, output_directory)
    assert (summary["trip_counts"], get_skipped_paths(summary)) == ({"kept from before": 1}, [fleet / make_name(1)])


@pytest.mark.parametrize("file_name", ["trip.json", "summary.json"])
def test_trip_with_empty_state_file_is_rerun_and_counted_once(fleet, output_directory, file_name):
    write_drive(fleet, [1, 2])
    run_fleet(fleet, output_directory)
    next(output_directory.glob(f"trips/*/{file_name}")).write_bytes(b"")
    assert (run_fleet(fleet, output_directory)["trip_counts"], read_scene_ids(output_directory)) == ({"done": 1}, [[1, 2]])


class SimulatedKill(BaseException):
    """Simulates SIGKILL."""


@contextmanager
def kill_after(operation_count):
    """Fail every change to the file system after the first `operation_count`, so that no clean-up runs either."""

    def wrap_function(function):
        def call_or_kill(*arguments, **keywords):
            nonlocal operation_count
            if threading.current_thread() is threading.main_thread() and (operation_count := operation_count - 1) < 0:
                raise SimulatedKill
            return function(*arguments, **keywords)

        return call_or_kill

    with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill):
        for name in ("rename", "replace", "unlink", "rmdir", "link"):
            patch.setattr(os, name, wrap_function(getattr(os, name)))
        yield


def test_kill_during_rerun_of_extended_trip_loses_no_finished_clip(fleet, tmp_path):
    write_drive(fleet, [1, 2])
    run_fleet(fleet, first_output := tmp_path / "first")
    for operation_count in range(0, 1000, 2):
        output_directory = shutil.copytree(first_output, tmp_path / f"out{operation_count}")
        oldest_path = write_drive(fleet, [1, 2, 3])[0]
        summary = None
        with kill_after(operation_count):
            summary = run_fleet(fleet, output_directory)
        oldest_path.unlink()
        run_fleet(fleet, output_directory)
        assert read_scene_ids(output_directory) in ([[1, 2], [3]], [[1, 2, 3]])
        if summary:
            break
    assert operation_count > 20


@pytest.mark.parametrize("operation_count", range(4))
def test_kill_at_start_of_first_run_does_not_block_rerun(fleet, output_directory, operation_count):
    write_drive(fleet, [1])
    with kill_after(operation_count):
        run_fleet(fleet, output_directory)
    assert (run_fleet(fleet, output_directory)["status"], read_scene_ids(output_directory)) == ("done", [[1]])


VAN_CHANGES = st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from(["Movie", "Movie/RO"]), st.booleans())
"""Clips overwritten, clips recorded, the directory that they go to, and whether the newest is also copied."""
RUN_STEPS = st.tuples(
    st.lists(VAN_CHANGES, min_size=1, max_size=3),
    st.sampled_from(["", "van0", "van1"]),
    st.none() | st.integers(0, 80),
    st.booleans(),
)
"""The changes to each van, the directory to run, when a kill ends the run, and whether the archive is remounted."""


@settings(max_examples=30)
@given(st.lists(RUN_STEPS, min_size=2, max_size=4))
def test_random_fleets_reruns_and_kills_process_each_clip_exactly_once(tmp_path_factory, steps):
    root = tmp_path_factory.mktemp("fleet")
    fleet, output_directory, clip_counts, scene_ids, finished_ids = root / "mount0", root / "out", [0, 0, 0], {}, set()
    write_clip(fleet / "van0" / "20300101_000000_F.mp4", 200), write_clip(fleet / "van1" / "20300101_000000_F.mp4", 201)
    scene_ids |= {Path("van0/20300101_000000_F.mp4"): 200, Path("van1/20300101_000000_F.mp4"): 201}
    for step_index, (van_changes, source_name, kill_point, is_remounted) in enumerate([*steps, ([], "", None, False)]):
        fleet = fleet.rename(root / f"mount{step_index + 1}") if is_remounted else fleet
        for van_index, (overwritten_count, recorded_count, directory, is_copied) in enumerate(van_changes):
            van = f"van{van_index}"
            for path in sorted(fleet.glob(f"{van}/Movie/**/*.mp4"), key=lambda path: path.name)[:overwritten_count]:
                path.unlink()
            for _ in range(recorded_count):
                name, scene_id = make_name(clip_counts[van_index]), 50 * van_index + clip_counts[van_index]
                clip_counts[van_index] += 1
                for path in [Path(van, directory, name), *[Path("backup", van, name)] * is_copied]:
                    scene_ids[path] = scene_id
                    write_clip(fleet / path, scene_id)
        if kill_point is not None:
            with kill_after(kill_point):
                run_fleet(fleet / source_name, output_directory)
            continue
        summary = run_fleet(fleet / source_name, output_directory)
        finished_trips = [trip for trip in summary["trips"] if trip.get("status") == "done"]
        read_count = sum(len(read_json(output_directory / trip["folder"] / "trip.json")["clips"]) for trip in finished_trips)
        input_ids = [scene_ids[path.relative_to(fleet)] for path in (fleet / source_name).rglob("*.mp4")]
        finished_ids |= set(input_ids)
        logged_ids = [scene_id for trip in read_scene_ids(output_directory) for scene_id in trip]
        assert len(logged_ids) == len(set(logged_ids)) >= read_count >= len(finished_ids)
        assert finished_ids <= set(logged_ids)
        assert len(summary["skipped"]) == len(input_ids) - len(set(input_ids))
        assert all(len({scene_id // 50 for scene_id in trip}) == 1 for trip in read_scene_ids(output_directory))
    assert run_fleet(fleet, output_directory)["trip_counts"].get("done") is None
