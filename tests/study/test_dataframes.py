import json
import shutil

import pandas as pd
import pytest

import eventcone
from release.observations import FIXTURE_DIRECTORY, OUTPUT_DIRECTORIES, read_events
from study.study_helpers import make_crossing, write_gate_log


@pytest.fixture
def fixed_directory(tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / OUTPUT_DIRECTORIES["fixed"], tmp_path / "fixed")


def test_tracks_have_every_line_with_flat_vectors_and_events_join_to_them(fixed_directory):
    tracks, events = eventcone.read_tracks(fixed_directory), eventcone.read_events(fixed_directory)
    records = list(map(json.loads, (fixed_directory / "tracks.jsonl").read_text().splitlines()))
    assert tracks[["x1", "y1", "x2", "y2"]].to_numpy().tolist() == [record["box"] for record in records]
    assert tracks["z_m"].tolist() == [record["position_m"][2] for record in records]
    assert tracks["subclass"].isna().all() and tracks["ttc_s"].dtype == float
    assert events["id"].tolist() == [event["id"] for event in read_events(fixed_directory)]
    crossings = events[events["type"] == "crossed"].merge(tracks, left_on=["track", "frame"], right_on=["id", "frame"])
    # Of the five crossings, version 1 stored one under an id that had already ended.
    assert len(crossings) == 4 and (crossings["time_x"] == crossings["time_y"]).all()
    assert tracks["time"].min().floor("min") == pd.Timestamp("2026-05-01T05:30Z")


def test_unknown_values_are_missing(tmp_path):
    events = eventcone.read_events(write_gate_log(tmp_path, [make_crossing(1), make_crossing(2, subclass="suv")], [(0, 5)]))
    assert events["subclass"].isna().tolist() == [True, False] and events["measurements"].tolist() == [{}, {}]
    assert events[["time", "track", "speed_mps"]].isna().all(axis=None) and events["speed_mps"].dtype == float
    (tmp_path / "tracks.jsonl").write_text('{"frame": 0, "id": 1, "position_m": null, "color": "red"}\n{"frame": 1, "i')
    [row] = eventcone.read_tracks(tmp_path).to_dict("records")
    assert pd.isna(row["x_m"]) and row["color"] == "red"


def test_empty_results_keep_their_columns_and_types(fixed_directory, tmp_path):
    (tmp_path / "tracks.jsonl").touch()
    write_gate_log(tmp_path, [], [(0, 5)])
    for read_table in (eventcone.read_tracks, eventcone.read_events):
        empty = read_table(tmp_path)
        assert empty.empty and empty.dtypes.to_dict() == read_table(fixed_directory).dtypes.to_dict()


@pytest.mark.parametrize(("name", "directory_name"), [("card", "trips"), ("site", "cameras")])
def test_trips_and_cameras_are_read_together(name, directory_name):
    directory = FIXTURE_DIRECTORY / OUTPUT_DIRECTORIES[name]
    line_counts = {
        path.parent.name: path.read_text().count("\n") for path in directory.glob(f"{directory_name}/*/tracks.jsonl")
    }
    assert (
        eventcone.read_tracks(directory)["stream"].value_counts().to_dict() == {k: n for k, n in line_counts.items() if n} != {}
    )


def test_errors_name_the_file_and_the_line(tmp_path):
    with pytest.raises(eventcone.InputError, match=r"there is no tracks\.jsonl"):
        eventcone.read_tracks(tmp_path)
    (tmp_path / "tracks.jsonl").write_text('{"frame": 0, "id": 1}\n[1]\n')
    with pytest.raises(eventcone.InputError, match=r"tracks\.jsonl:2"):
        eventcone.read_tracks(tmp_path)
    with pytest.raises(eventcone.UsageError, match="out: expected a path"):
        eventcone.read_events(None)
