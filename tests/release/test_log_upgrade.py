"""A released log is read unchanged, and gains the subclass column when it is written to."""

import sqlite3
from contextlib import closing

import pytest

from eventcone_stages.errors import InputError
from eventcone_stages.log import schema, statistics
from eventcone_stages.log.merge import merge
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.log.track_store import scenes
from log.log_helpers import read_stored_events, write_stream
from release.observations import OUTPUT_DIRECTORIES


def read_contents(path):
    with Log(path) as log:
        samples = [repr(sample) for stream in log.list_streams() for sample in scenes(log, stream["name"])]
        return list(log.events()), statistics.compute_counts(log), log.list_observed_intervals(), samples


def read_layout(path):
    with closing(sqlite3.connect(path)) as db:
        pragmas = ("user_version", "table_info(events)", "index_info(events_by_kind)", "integrity_check")
        return [db.execute(f"PRAGMA {pragma}").fetchall() for pragma in pragmas]


@pytest.mark.parametrize("fixture_name", OUTPUT_DIRECTORIES)
def test_upgrade_keeps_the_contents_and_gives_the_current_layout(fixture_name, copy_fixture, tmp_path):
    path = copy_fixture(OUTPUT_DIRECTORIES[fixture_name]) / "events.db"
    released_bytes, expected = path.read_bytes(), read_contents(path)
    assert expected[0] and path.read_bytes() == released_bytes
    for opened in (path, tmp_path / "new.db"):
        schema.close_write_connection(schema.open_to_write(opened))
    assert read_layout(path) == read_layout(tmp_path / "new.db")
    assert read_contents(path) == expected


def test_subclass_filter_matches_only_events_after_the_upgrade(copy_fixture):
    path = copy_fixture(OUTPUT_DIRECTORIES["fixed"]) / "events.db"
    car_count = len(read_stored_events(path, Query(classes=["car"])))
    assert car_count and not read_stored_events(path, Query(classes=["suv", "car/car"]))
    write_stream(path, "later", [(1, "crossed", {"label": "car", "subclass": "suv"})])
    assert len(read_stored_events(path, Query(classes=["suv"]))) == 1
    assert len(read_stored_events(path, Query(classes=["car"]))) == car_count + 1


def test_released_log_merges_into_a_current_one(copy_fixture, tmp_path):
    directory = copy_fixture(OUTPUT_DIRECTORIES["fixed"])
    merge(tmp_path / "merged.db", directory)
    assert read_contents(tmp_path / "merged.db")[1:] == read_contents(directory)[1:]


def test_failed_upgrade_leaves_the_released_layout(copy_fixture, monkeypatch):
    path = copy_fixture(OUTPUT_DIRECTORIES["fixed"]) / "events.db"
    expected = read_layout(path)
    monkeypatch.setattr(schema, "_UPGRADE", schema._UPGRADE + "; SELECT missing_column")
    with pytest.raises(InputError, match="missing_column"):
        schema.open_to_write(path)
    assert read_layout(path) == expected
