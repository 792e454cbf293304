"""Drawn shapes round-trip through the exported YAML and the configuration parsers."""

import re
from importlib.resources import files

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from eventcone.service.site import read_site
from eventcone.web import snippets
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from events.scripted_scenes import MAST_CAMERA
from log.log_helpers import write_stream
from web.view_helpers import MARKUP, FakeCameras, load_stages, make_ground_points, serve_view

LINE = {"points": [[0.2, 0.6], [0.8, 0.61]]}
ZONE = {"points": [[0.1, 0.5], [0.5, 0.5], [0.5, 0.9]]}
SPECIAL_NAMES = [
    *("on", "No", "null", "~", "22:00", "0123", "1e-3", "a: b", "a #b", "a, b", "- a", "*a", "&a", "!a", "{a}", "[a]"),
    *("it's", '"q"', "a\\b", "a\nb", "a\tb", "a\N{NO-BREAK SPACE}b", "Straße", "北门", "🚗", "---", "${HOME}", "=", MARKUP),
]


def test_special_names_round_trip_in_full_configuration(street_client, tmp_path):
    lines = {name: LINE | {"directions": [name, "other"], "one_way": name} for name in SPECIAL_NAMES}
    zones = {"yard": ZONE | {"loiter_s": "2,5", "classes": "Car, truck"}}
    result = street_client.send_request("/api/drawing/rules", {"name": "clip.mp4"}, body={"lines": lines, "zones": zones}).json
    (path := tmp_path / "drawn.yaml").write_text(result["yaml"], "utf-8")
    stages = load_stages(path)
    expected = SiteEvents(lines=lines, zones={"yard": ZONE | {"loiter_s": 2.5, "classes": ["car", "truck"]}})
    assert stages["events"] == expected and stages.keys() == load_stages("surveillance").keys()


def test_live_camera_block_replaces_that_of_the_site_template(tmp_path):
    lines = {name: LINE | {"directions": [name, "other"]} for name in SPECIAL_NAMES}
    write_stream(tmp_path / "events.db", "gate 1", [], camera="gate", rules={"speed_limit_kmh": 30})
    with serve_view(tmp_path, FakeCameras("gate")) as client:
        block = client.send_request("/api/drawing/rules", {"name": "gate"}, body={"lines": lines}).json["yaml"]
        (tmp_path / "camera.yaml").write_text(
            client.send_request("/api/drawing/camera", body=make_ground_points()).json["yaml"]
        )
    template = files("eventcone.service").joinpath("site.yaml").read_text()
    text = re.sub(r"    events:\n(      .*\n)+", lambda _: block, template.replace("# camera: gate.", "camera: "))
    (tmp_path / "site.yaml").write_text(text.replace("sample_videos/campus.mp4", "rtsp://127.0.0.1/a"), "utf-8")
    [live_camera] = read_site(tmp_path / "site.yaml").cameras
    assert live_camera.create_graph("a").nodes["events"].stage == SiteEvents(lines=lines, speed_limit_kmh=30, time_zone="UTC")
    assert len(live_camera.camera.ground_points) == 5


@given(st.text(min_size=1, max_size=30).filter(lambda name: name != "<<"))
@example("x" * 200)
@example("null\n")
def test_any_name_round_trips_with_standard_yaml_parser(name):
    text = snippets.format_site_block(snippets.parse_rules({"lines": {name: LINE}, "zones": {}}, {}))
    assert yaml.safe_load(text) == {"events": {"lines": {name: LINE}, "zones": {}}}


def test_current_rules_round_trip_with_non_editable_options(tmp_path):
    zones = {"bay": {"points": [[0, 5], [4, 5], [4, 9.123456789]], "units": "metres", "flow": [[0, 0], [0, 1]]}}
    lines = {"gate": LINE | {"schedule": ["mon-fri 22:00-06:00"], "classes": ["forklift"]}}
    rules = SiteEvents(lines=lines, zones=zones, time_zone="Europe/Berlin", own_classes=["forklift"], hidden_s=5)
    write_stream(tmp_path / "events.db", "clip.mp4", [], rules=rules.model_dump(mode="json"), observed=((0, 1),))
    (tmp_path / "summary.json").write_text('{"video": {}}')
    with serve_view(tmp_path) as client:
        current_rules = client.get_json("/api/drawing", name="clip.mp4")
        (path := tmp_path / "drawn.yaml").write_text(
            client.send_request("/api/drawing/rules?name=clip.mp4", body=current_rules).json["yaml"]
        )
    assert load_stages(path)["events"] == rules


def test_class_declared_by_the_run_can_be_drawn(tmp_path):
    rules = {"declared_classes": {"forklift": {"size_m": [2.5, 1.2, 2.1]}}}
    write_stream(tmp_path / "events.db", "clip.mp4", [], rules=rules, observed=((0, 1),))
    (tmp_path / "summary.json").write_text('{"video": {}}')
    with serve_view(tmp_path) as client:
        response = client.send_request(
            "/api/drawing/rules?name=clip.mp4", body={"lines": {"a": LINE | {"classes": "forklift"}}}
        )
    (path := tmp_path / "drawn.yaml").write_text(response.json["yaml"])
    assert load_stages(path)["events"].lines["a"].classes == ("forklift",)


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ({"zones": {"bow": {"points": [[0, 0], [1, 1], [1, 0], [0, 1]]}}}, 'zone "bow": the zone\'s edges cross'),
        ({"zones": {"yard": ZONE | {"loiter_s": "soon"}}}, 'zone "yard": loiter_s'),
        ({"lines": {"a": LINE | {"classes": "cars"}}}, 'did you mean "car"'),
        ({"lines": {"a": LINE}, "zones": {"a": ZONE}}, "both a line and a zone"),
        ({"lines": {"<<": LINE}}, "cannot hold this name"),
        ({"lines": {"\ud83d": LINE}}, ""),
        ({"lines": {"a": {}}}, "points"),
        ({"lines": {str(k): LINE for k in range(101)}}, "at most 100"),
        (b'{"lines": {"a": {"points": [[NaN, 0], [1, 1]]}}}', "lines"),
        (b"[" * 100_000, ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_shapes_return_400_with_cause(street_client, body, expected_message):
    response = street_client.send_request("/api/drawing/rules", body=body)
    assert response.status == 400 and expected_message in response.json["error"]


def test_ground_points_recover_ground_truth_camera(street_client, tmp_path):
    body = make_ground_points()
    body["ground_points"][0]["ground_m"] = [f"{m:.2f}".replace(".", ",") for m in body["ground_points"][0]["ground_m"]]
    result = street_client.send_request("/api/drawing/camera", body=body).json
    (path := tmp_path / "camera.yaml").write_text(result["yaml"])
    located = read_camera_file(path).resolve_ground_points((1280, 720))
    assert (located.height_m, located.pitch_deg, *located.position_m) == pytest.approx((6, 18, 100, 200), abs=0.2)
    assert max(result["residuals_px"]) < 1


@pytest.mark.parametrize(("origin", "fx"), [("given", pytest.approx(MAST_CAMERA.lens.fx)), ("estimated", None)])
def test_configured_intrinsics_are_kept_and_extrinsics_dropped(tmp_path, origin, fx):
    cameras = FakeCameras("gate")
    cameras.estimated_camera = CameraFile(
        image_size=(1280, 720), fx=2 * MAST_CAMERA.lens.fx, height_m=3, origins={"focal": origin}
    )
    with serve_view(tmp_path, cameras) as client:
        values = yaml.safe_load(client.send_request("/api/drawing/camera?name=gate", body=make_ground_points()).json["yaml"])
    assert (values.get("fx"), values["image_size"], values.get("height_m")) == (fx, [640, 360], None)


@pytest.mark.parametrize(
    ("modify_points", "expected_message"),
    [
        (lambda points: points[:3], "at least 4"),
        (lambda points: [], "at least 4"),
        (lambda points: [p | {"ground_m": p["ground_m"][::-1]} for p in points], "mirror image"),
        (lambda points: [p | {"ground_m": [k, k]} for k, p in enumerate(points)], "on one line"),
        (lambda points: [points[0] | {"ground_m": ["1,234", 0]}, *points[1:]], "point 1: ground_m"),
        (lambda points: [points[0] | {"ground_m": [1e300, 0]}, *points[1:]], "ground"),
    ],
)
def test_invalid_ground_points_return_400_with_cause(street_client, modify_points, expected_message):
    body = make_ground_points()
    response = street_client.send_request(
        "/api/drawing/camera", body=body | {"ground_points": modify_points(body["ground_points"])}
    )
    assert response.status == 400 and expected_message in response.json["error"]


@pytest.mark.parametrize("name", ["clip.mp4", ""])
@pytest.mark.parametrize(("run_blurs", "view_blurs"), [(True, False), (False, True), (False, False)])
def test_configuration_keeps_blur_people(tmp_path, name, run_blurs, view_blurs):
    write_stream(tmp_path / "events.db", "clip.mp4", [], blurred=run_blurs)
    (tmp_path / "summary.json").write_text('{"video": {}}')
    with serve_view(tmp_path, blur_people=view_blurs) as client:
        text = client.send_request("/api/drawing/rules", {"name": name}, body={"lines": {"gate": LINE}}).json["yaml"]
    assert yaml.safe_load(text).get("blur_people", False) == (run_blurs or view_blurs)
    assert "Other settings are not carried over" in text
    (path := tmp_path / "drawn.yaml").write_text(text)
    assert list(load_stages(path)["events"].lines) == ["gate"]
