"""Ground points in degrees, from the table to the tracks, the events and the map."""

import json
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import eventcone
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from eventcone_stages.geometry.cuboids import make_camera_pose, to_camera_axes
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.messages import Fix
from eventcone_stages.output import formats
from eventcone_stages.output.geojson import TrajectoryFormatter
from eventcone_stages.output.geolocation import Geolocator
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

CAMERA = Camera(pinhole((640, 360), 60), height_m=6, pitch_deg=18, yaw_deg=90)
"""At the site's origin, facing east."""
POINTS_M = np.array([(12, 4), (12, -5), (20, 0), (35, 12), (33, -13), (24, 8)])
SITES = {"Berlin": (52.52, 13.4), "Sydney": (-33.87, 151.21), "Santiago": (-33.45, -70.67), "Taveuni": (-16.8, 179.99983)}


def convert_to_degrees(site_deg, positions_m):
    """By the WGS 84 radii of curvature, independently of the product."""
    factor = 1 - 0.00669438 * np.sin(np.radians(site_deg[0])) ** 2
    radii_m = 6378137 * (1 - 0.00669438) / factor**1.5, 6378137 / factor**0.5 * np.cos(np.radians(site_deg[0]))
    return (site_deg + np.degrees(np.array(positions_m)[:, ::-1] / radii_m) + 180) % 360 - 180


def write_points(locations, header="u,v,latitude,longitude", separator=","):
    points = to_camera_axes(np.insert(POINTS_M, 1, 0, axis=1), make_camera_pose(CAMERA, heading_rad=np.pi / 2))
    rows = ([*pixel, *location] for pixel, location in zip(CAMERA.lens.project(points).round(1), locations, strict=True))
    Path("points.csv").write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows)]), "utf-8")
    cv2.imwrite("still.png", np.full((360, 640), 90, np.uint8))


@pytest.mark.parametrize("site_deg", SITES.values(), ids=SITES)
def test_tracks_and_events_land_on_the_map(site_deg, run_cli, read_results):
    write_points(convert_to_degrees(site_deg, POINTS_M).round(7))
    assert run_cli("calibrate", "still.png", "--points", "points.csv").status == 0
    scene = Scene(CAMERA, actors=[Actor("pedestrian", Route.straight((17, -2), 45, 1.4))], frames=30)
    lines = [formats.format_detection_lines(scene.detections(index)) for index in range(scene.frames)]
    Path("detections.csv").write_text(formats.DETECTIONS_HEADER + "".join(lines))
    eventcone.run(out="out", detections="detections.csv", fps=10, camera="camera.yaml", exports="geojson")

    expected_deg = convert_to_degrees(site_deg, [scene.track_frame(index).position_m[0, ::2] for index in range(30)])
    actual_deg = np.array([(row["latitude_deg"], row["longitude_deg"]) for row in read_results(Path("out"))[1]])
    assert abs((actual_deg - expected_deg + 180) % 360 - 180).max() < 4e-6
    [feature] = json.loads(Path("out/tracks.geojson").read_text())["features"]
    geometry, frames = feature["geometry"], [round(10 * time_s) for time_s in feature["properties"]["times_s"]]
    if site_deg == SITES["Taveuni"]:
        west, east = geometry["coordinates"]
        assert (geometry["type"], west[-1][0], east[0]) == ("MultiLineString", 180, [-180, west[-1][1]])
    else:
        assert geometry == {"type": "LineString", "coordinates": actual_deg[frames, ::-1].tolist()} and len(frames) > 6
    assert run_cli("replay", "out", "--out", "replay").status == 0
    for directory in ("out", "replay"):
        with Log(directory) as log:
            locations_deg = [(event["latitude_deg"], event["longitude_deg"]) for event in log.events(Query())]
        assert locations_deg == pytest.approx(actual_deg[[0, -1]], abs=5e-7)
    assert read_camera_file(Path("out/camera.yaml")).origin_deg == read_camera_file(Path("camera.yaml")).origin_deg


def format_sexagesimal(degrees, hemispheres):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return f"{minutes // 60:.0f}°{minutes % 60:.0f}'{seconds:.3f}\"{hemispheres[int(degrees < 0)]}"


@pytest.mark.parametrize(
    ("header", "format_location"),
    [
        ("U;V;Lng;Lat (deg)", lambda lat, lon: [f"{value:.7f}".replace(".", ",") for value in (lon, lat)]),
        ("u;v;lat;lon", lambda lat, lon: [f"{-lat:.7f}° S", f"W {-lon:.7f}"]),
        ("u;v;lat;lon", lambda lat, lon: [format_sexagesimal(lat, "NS"), format_sexagesimal(lon, "EW")]),
    ],
)
def test_spelling_of_degrees_makes_no_difference(header, format_location, run_cli):
    write_points([format_location(*row) for row in convert_to_degrees(SITES["Santiago"], POINTS_M)], header, ";")
    result = run_cli("calibrate", "still.png", "--points", "points.csv")
    assert "the camera is at latitude -33.450000, longitude -70.670000" in result.out + result.err


@pytest.mark.parametrize(
    ("site", "corrupt", "expected_message"),
    [
        ("Berlin", lambda rows: rows[:, ::-1], "latitude and longitude are swapped"),
        ("Santiago", lambda rows: rows[:, ::-1], "latitude and longitude are swapped"),
        ("Sydney", lambda rows: rows[:, ::-1], "points.csv:2: latitude must be .* may be swapped"),
        ("Sydney", abs, "a sign is missing"),
        ("Berlin", lambda rows: [*rows[:2], rows[2, ::-1], *rows[3:]], "ground point 3 is 5,... km from the others"),
        ("Berlin", lambda rows: rows + 1e-4 * (np.arange(6) == 2)[:, None], "ground point 3, .* disagrees"),
        ("Berlin", lambda rows: rows.round(4), "under 5 decimals"),
    ],
)
def test_bad_points_are_explained(site, corrupt, expected_message, run_cli):
    write_points(corrupt(convert_to_degrees(SITES[site], POINTS_M)))
    result = run_cli("calibrate", "still.png", "--points", "points.csv")
    assert result.status and re.search(expected_message, result.err) and not Path("camera.yaml").exists()


@pytest.mark.parametrize(
    ("camera", "expected_message"),
    [
        ({"origin_deg": [52.5, 13.4]}, "needs heading_deg"),
        ({"origin_deg": [151.2, -33.9], "heading_deg": 0}, "may be swapped"),
        ({"ground_points": [{"pixel": [1, 2]}] * 4}, "either ground_m"),
        ({"ground_points": [{"pixel": [1, 2], key: [3, 4]} for key in ("ground_m", "ground_deg") * 2]}, "has both"),
        ({"mount": "fixed"}, "needs a georeferenced camera"),
    ],
)
def test_invalid_georeference_is_rejected(camera, expected_message, working_directory):
    with pytest.raises(eventcone.UsageError, match=expected_message):
        eventcone.run([np.zeros((36, 64), np.uint8)], out="out", fps=10, camera=camera, exports="geojson")


def test_camera_file_without_degrees_keeps_its_stored_form():
    camera_file = CameraFile(ground_points=[{"pixel": (1, 2), "ground_m": (3, 4)}] * 4)
    assert not re.search("origin_deg|ground_deg", repr(camera_file) + camera_file.model_dump_json())
    assert "origin_deg=(1.0, 2.0)" in repr(camera_file.model_copy(update={"origin_deg": (1.0, 2.0)}))


@pytest.mark.parametrize(("yaw_deg", "object_m"), [(0, (3, 20)), (180, (3, -20))])
def test_objects_are_located_from_a_vehicles_fix_and_course(yaw_deg, object_m):
    """The vehicle drives east along world z, so world x is south. It then stands, and GPS has no course."""
    camera, site_deg = replace(CAMERA, height_m=1.4, pitch_deg=0, yaw_deg=yaw_deg), SITES["Santiago"]
    frame = Scene(camera, Route.straight((0, 0), 0, 10), [Actor("car", Route.standing(object_m))]).track_frame(0)
    geolocator, formatter = Geolocator(), TrajectoryFormatter()
    for course_deg in (90, np.nan):
        located = replace(frame, stamp=replace(frame.stamp, fix=Fix(*site_deg, 10, course_deg)))
        actual_deg = geolocator.locate_tracks(located)
        assert actual_deg == pytest.approx(convert_to_degrees(site_deg, [(object_m[1], -object_m[0])]), abs=1e-7)
    assert np.isnan(geolocator.locate_tracks(frame)).all() and np.isnan(Geolocator().locate_tracks(located)).all()
    formatter.add_frame(frame, geolocator.locate_tracks(frame))
    assert json.loads(formatter.finish())["geometry"] is None
