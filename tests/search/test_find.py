import json
import shutil
import sqlite3
import struct
import zlib
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import cv2
import numpy as np
import pytest

import eventcone
from eventcone.service.retention import DAY_S, Retention, RetentionLimits
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.log import index_writer
from eventcone_stages.log.corrections import change_class
from eventcone_stages.log.merge import delete_stream, merge
from eventcone_stages.log.reader import Log
from eventcone_stages.log.track_colors import insert_colors
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame
from eventcone_stages.output.formats import format_json_lines
from eventcone_stages.search import finder, read_thumbnail
from eventcone_stages.search.example_image import decode_image
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from events.scripted_scenes import add_utc_times, to_tracks
from log.log_helpers import read_stored_events, run_log_stage
from release.cli_helpers import run_cli
from release.observations import FIXTURE_DIRECTORY

IMAGE_SIZE = (480, 270)
PAINTS = {"red": (30, 30, 170), "blue": (170, 70, 30), "white": (235, 235, 235)}
LEFT_ZONE = {"points": [(0, 0), (0.4, 0), (0.4, 1), (0, 1)]}


def make_scene(colors, heading_deg, height_m):
    """Cars from left to right, whose ids count from 1, and a pedestrian."""
    cars = [Actor("car", Route.standing((4 * k - 4, 15), heading_deg), colour=PAINTS[name]) for k, name in enumerate(colors)]
    pedestrian = Actor("pedestrian", Route.standing((4.6, 9.5)))
    return Scene(Camera(pinhole(IMAGE_SIZE, 65), height_m, 12), actors=[*cars, pedestrian], frames=1, buildings=False)


def log_scene(directory, scene, start, end_times_s=(2, 3, 4, 5), source="north", **options):
    """Log `scene` standing still at 2 Hz. Each actor's track ends at its entry of `end_times_s`."""
    still, picture, frames = scene.track_frame(0), ArrayImage(scene.render(0).bgr), []
    for index in range(2 * max(end_times_s) + 1):
        ended = tuple(still.ids[2 * np.array(end_times_s) == index - 1].tolist())
        stamp = replace(still.stamp, index=index, time_s=index / 2, source=source)
        frames.append(replace(still.take(2 * np.array(end_times_s) >= index), stamp=stamp, ended=ended))
    frames = add_utc_times(frames, start)
    rules, options = SiteEvents(zones={"left": LEFT_ZONE}), {"clips": ["none"], "snapshots": ["near_miss"]} | options
    return run_log_stage(directory, rules, to_tracks(frames), lambda k: Frame(frames[k].stamp, IMAGE_SIZE, picture), **options)


@pytest.fixture(scope="module")
def north_scene():
    return make_scene(["red", "blue", "white"], 20, 3.5)


@pytest.fixture(scope="module")
def two_cameras(tmp_path_factory, north_scene):
    """The same three cars, in another order and from another angle an hour later, merged as a card's trips are."""
    directory = tmp_path_factory.mktemp("two_cameras")
    south_scene = make_scene(["white", "red", "blue"], -25, 4.5)
    for name, scene, hour, latitude_deg in [("north", north_scene, 8, 52.01), ("south", south_scene, 9, 52.0)]:
        options = {"source": name, "camera": f"{name} gate", "location_deg": (latitude_deg, 13.0)}
        log_scene(directory / name, scene, f"2025-05-01T0{hour}:00Z", **options)
        merge(directory / "events.db", directory / name)
    return directory


@pytest.fixture
def output_directory(two_cameras, tmp_path):
    return shutil.copytree(two_cameras, tmp_path / "out")


def find_keys(directory, **options):
    return [f"{row['stream']} {row['id']}" for row in eventcone.find(directory, **options)]


@pytest.mark.parametrize(("track_id", "expected"), [(1, "south 2"), (2, "south 3"), (3, "south 1"), (4, "south 4")])
def test_like_ranks_the_same_object_in_the_other_camera_first(two_cameras, monkeypatch, track_id, expected):
    monkeypatch.setattr(finder, "BATCH_SIZE", 3)
    keys = find_keys(two_cameras, like=track_id, stream="north")
    assert (keys[0], len(keys)) == (expected, 7)
    assert f"north {track_id}" not in keys
    assert find_keys(two_cameras, like=track_id, stream="north", limit=2) == keys[:2]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"limit": 3}, ["south 4", "south 3", "south 2"]),
        ({"colors": "Red"}, ["south 2", "north 1"]),
        ({"colors": "white,blue", "classes": "car", "stream": "north"}, ["north 3", "north 2"]),
        ({"classes": "pedestrian"}, ["south 4", "north 4"]),
        ({"zones": "left", "cameras": "south gate"}, ["south 1"]),
        ({"since": "2025-05-01 10:00:03.5", "until": "2025-05-01 11:00", "time_zone": "+02:00"}, ["north 4", "north 3"]),
        ({"near": (52.011, 13.0, 115), "colors": "red"}, ["north 1"]),
        ({"near": (52.011, 13.0, 105)}, []),
        ({"like": 1, "stream": "north", "colors": "red"}, ["south 2"]),
    ],
)
def test_filters_select_the_expected_tracks(two_cameras, options, expected):
    assert find_keys(two_cameras, **options) == expected


def test_crop_and_whole_photograph_find_their_car(two_cameras):
    scene = replace(make_scene(["blue"], 10, 3.0), seed=3)
    bgr, (x1, y1, x2, y2) = scene.render(0).bgr, scene.track_frame(0).boxes[0].astype(int)
    for suffix, image in [(".png", bgr[y1:y2, x1:x2]), (".jpg", bgr), (".webp", bgr[y1 - 9 : y2 + 9, x1 - 9 : x2 + 9])]:
        assert set(find_keys(two_cameras, image=cv2.imencode(suffix, image)[1].tobytes(), limit=2)) == {"north 2", "south 3"}


def test_image_is_turned_upright_by_its_exif_orientation():
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:, :32] = 255
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    content = b"\xff\xd8\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + cv2.imencode(".jpg", stored)[1].tobytes()[2:]
    np.testing.assert_allclose(decode_image(content), cv2.rotate(stored, cv2.ROTATE_90_CLOCKWISE), atol=8)


def make_blank_png(side_px):
    """A valid one-bit image, which is small as a file."""
    chunks = [
        b"IHDR" + struct.pack(">IIB4x", side_px, side_px, 1),
        b"IDAT" + zlib.compress(bytes(side_px * (side_px // 8 + 1))),
    ]
    parts = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in [*chunks, b"IEND"])
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def test_image_with_too_many_pixels_is_refused():
    assert decode_image(make_blank_png(64)).shape == (64, 64, 3)
    with pytest.raises(UsageError, match="over 51 megapixels"):
        decode_image(make_blank_png(7200))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"like": 1}, "--like needs --stream"),
        ({"like": 10**30, "stream": "north"}, "has no track 1000"),
        ({"like": "1"}, "like: expected a track's id"),
        ({"stream": "nort"}, "north"),
        ({"colors": "reed"}, "--color.*red"),
        ({"colors": [3]}, "colors: expected a name"),
        ({"like": 1, "stream": "north", "image": b""}, "one example"),
        ({"image": b""}, "JPEG, PNG or WebP"),
        ({"image": b"\xff\xd8\xff truncated"}, "corrupt"),
        ({"image": "missing.jpg"}, "missing.jpg is not a file"),
        ({"near": (95, 0, 10)}, "--near"),
        ({"near": (50, 0, float("nan"))}, "--near"),
        ({"near": ("50", 0)}, "near"),
        ({"limit": 0}, "--limit"),
    ],
)
def test_invalid_options_raise_usage_error(two_cameras, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        eventcone.find(two_cameras, **options)


def test_command_prints_json_lines_and_a_table(two_cameras):
    output = run_cli("find", two_cameras, "--like", 1, "--stream", "north", "--format", "jsonl")
    rows = [json.loads(line) for line in output.splitlines()]
    start_s = datetime.fromisoformat("2025-05-01T09:00Z").timestamp()
    expected = {"stream": "south", "camera": "south gate", "id": 2, "color": "red", "start_s": start_s, "end_s": start_s + 3}
    assert rows[0].items() >= expected.items()
    assert [row["similarity"] for row in rows] == sorted((row["similarity"] for row in rows), reverse=True)
    assert "2025-05-01T08:00:02+00:00" in run_cli("find", two_cameras, "--color", "red", "--near", "52.01,13,10")


def test_replay_uses_the_index_of_its_parent(output_directory):
    run_cli("replay", output_directory, "--camera", "south gate")
    assert find_keys(output_directory / "replay-1", colors="red") == ["south 2"]
    assert read_thumbnail(output_directory / "replay-1", "south", 2) == read_thumbnail(output_directory / "south", "south", 2)


def test_merge_is_idempotent_and_deleting_a_stream_deletes_its_thumbnails(output_directory):
    merge(output_directory / "events.db", output_directory / "north")
    assert find_keys(output_directory, colors="red") == ["south 2", "north 1"]
    delete_stream(output_directory / "events.db", "north")
    assert [bool(read_thumbnail(output_directory, name, 1)) for name in ("north", "south")] == [False, True]


def test_retention_deletes_expired_tracks_and_counts_the_index(output_directory):
    with closing(Retention(output_directory, RetentionLimits(days=1))) as retention:
        retention.apply_limits(datetime.fromisoformat("2025-05-01T09:00:02.5Z").timestamp() + DAY_S)
    assert find_keys(output_directory) == ["south 4", "south 3", "south 2"]
    assert [bool(read_thumbnail(output_directory, *key)) for key in [("north", 4), ("south", 1), ("south", 2)]] == [0, 0, 1]
    assert retention.size_bytes == sum(path.stat().st_size for path in output_directory.glob("*.db"))


def test_picture_days_deletes_thumbnails_and_keeps_tracks(output_directory):
    with closing(Retention(output_directory, RetentionLimits(picture_days=1))) as retention:
        retention.apply_limits(datetime.fromisoformat("2025-05-01T08:30Z").timestamp() + DAY_S)
    assert find_keys(output_directory, colors="red") == ["south 2", "north 1"]
    assert [bool(read_thumbnail(output_directory, name, 1)) for name in ("north", "south")] == [False, True]


def test_stream_without_an_index_is_searched_in_the_log(output_directory, two_cameras):
    (output_directory / "search.db").unlink()
    with pytest.raises(UsageError, match="run its video again"):
        eventcone.find(output_directory, colors="red")
    assert read_thumbnail(output_directory, "north", 1) is None
    merge(output_directory / "events.db", output_directory / "south")
    expected = [row | {"color": None} if row["stream"] == "north" else row for row in eventcone.find(two_cameras, limit=6)]
    assert eventcone.find(output_directory, limit=6) == expected


def test_version_1_output_is_searched_by_class(tmp_path, monkeypatch):
    directory = shutil.copytree(next((FIXTURE_DIRECTORY / "fixed").rglob("events.db")).parent, tmp_path / "fixed")
    tracks = [json.loads(line) for line in (directory / "tracks.jsonl").read_text().splitlines()]
    expected_ids = {track["id"] for track in tracks if track["class"] == "car"}
    assert {row["id"] for row in eventcone.find(directory, classes="car")} == expected_ids != set()
    monkeypatch.setattr(finder, "MAX_UNINDEXED_BLOBS", 0)
    with pytest.raises(UsageError, match="no search index"):
        eventcone.find(directory)


def test_corrupt_index_is_named_in_the_error_and_does_not_stop_retention(output_directory, caplog):
    (output_directory / "search.db").write_bytes(b"notes" * 100)
    with pytest.raises(InputError, match=r"search\.db: cannot use this as a search index"):
        eventcone.find(output_directory)
    with closing(Retention(output_directory, RetentionLimits())) as retention:
        retention.apply_limits(datetime.fromisoformat("2025-07-01T00:00Z").timestamp())
    assert (read_stored_events(output_directory), caplog.text.count("search.db")) == ([], 1)


def test_tracks_are_searchable_during_a_run_and_a_reader_loses_none(tmp_path, north_scene, monkeypatch):
    """A reader holds the lock across the commit at 10 s. Track 4 is still open at the next."""
    update, found_ids = index_writer.IndexWriter.update, []

    def update_with_reader(writer, samples, frames):
        with closing(sqlite3.connect(tmp_path / "search.db", isolation_level=None)) as db:
            if samples and samples[0].stamp.time_s == 10:
                db.executescript("BEGIN; SELECT * FROM tracks")
            update(writer, samples, frames)
        if samples and samples[0].stamp.time_s % 10 == 0:
            found_ids.append([row["id"] for row in eventcone.find(tmp_path)])

    monkeypatch.setattr(index_writer.IndexWriter, "update", update_with_reader)
    assert not log_scene(tmp_path, north_scene, "2025-05-01T08:00Z", (2, 3, 4, 21)).damage
    assert found_ids == [[], [], [4, 3, 2, 1]]


def test_unwritable_index_is_reported_and_the_log_is_complete(tmp_path, north_scene):
    (tmp_path / "search.db").mkdir()
    [warning] = log_scene(tmp_path, north_scene, "2025-05-01T08:00Z").damage
    assert "not searchable" in warning
    assert len(eventcone.find(tmp_path)) == 4


@pytest.mark.parametrize(
    ("options", "expected_height_px"),
    [({}, 64), ({"blur_people": True}, 6), ({"snapshots": ["none"]}, 0), ({"search": False}, 0)],
)
def test_options_limit_the_thumbnail(tmp_path, north_scene, options, expected_height_px):
    log_scene(tmp_path, north_scene, "2025-05-01T08:00Z", **options)
    jpeg = read_thumbnail(tmp_path, "north", 4)
    assert (len(decode_image(jpeg)) if jpeg else 0) == expected_height_px
    assert (tmp_path / "search.db").exists() == options.get("search", True)


def test_corrected_class_is_searched_and_listed(output_directory):
    with Log(output_directory) as log:
        event = next(event for event in log.events() if (event["stream"], event["track"]) == ("north", 2))
        change_class(log, event["id"], "bus")
    [row] = eventcone.find(output_directory, classes="bus")
    assert (row["stream"], row["id"], row["class"], row["subclass"]) == ("north", 2, "truck", "bus")
    assert len(eventcone.find(output_directory, classes="car")) == 5


def test_track_file_gets_the_colors_of_vehicles(output_directory, north_scene):
    (path := output_directory / "north/tracks.jsonl").write_text(format_json_lines(north_scene.track_frame(0)))
    insert_colors(path)
    assert [json.loads(line)["color"] for line in path.read_text().splitlines()] == ["red", "blue", "white", None]
