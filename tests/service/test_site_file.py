import re
from pathlib import Path

import pytest

from eventcone.cli.check import check
from eventcone.cli.init import init
from eventcone.service.site import read_site
from eventcone_stages.errors import InputError, UsageError
from live_servers import PASSWORD, find_free_port

SITE = """\
time_zone: Europe/Berlin
defaults:
  frame: {max_fps: 5, stall_s: 9}
  camera: {height_m: 4}
cameras:
  Gate 1:
    source: rtsp://admin:${WORD}@127.0.0.1/main
    Frame: {Max FPS: 8}
    events:
      zones:
        yard: {points: [[0, 0], [1, 0], [1, 1]], schedule: [22:00-06:00]}
  demo: clip.mp4
  van: {source: /dev/video9, config: dashcam, camera: van.yaml}
alerts:
  night: {webhook: "http://127.0.0.1/${WORD}", zones: Yard, cameras: gate 1}
"""


@pytest.fixture
def load_site(tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "s3cret")
    (tmp_path / "van.yaml").write_text("height_m: 2")

    def load_text(text):
        (tmp_path / "site.yaml").write_bytes(text.encode())
        return read_site(tmp_path / "site.yaml")

    return load_text


@pytest.mark.parametrize("text", [SITE, "\ufeff" + SITE.replace("\n", "\r\n")])
def test_site_file_resolves_defaults_secrets_and_paths(load_site, tmp_path, text):
    gate, demo, van = (site := load_site(text)).cameras
    assert (gate.stream_options.max_fps, gate.stream_options.stall_s, demo.stream_options.max_fps) == (8, 9, 5)
    assert (gate.stream_options.url.logins, demo.stream_options.file, demo.stream_options.loop) == (
        (("admin", "s3cret"),),
        tmp_path / "clip.mp4",
        True,
    )
    assert (gate.camera.height_m, van.camera.height_m, site.output_directory) == (4, 2, tmp_path / "eventcone-site")
    assert gate.create_graph("").nodes["events"].stage.time_zone == "Europe/Berlin"
    assert "preview" not in van.create_graph("").nodes
    assert "s3cret" not in repr(site)


def test_all_config_errors_are_reported_with_line_numbers(load_site):
    typos = {"stall_s": "stal_s", "${WORD}@": "${WROD}@", "events": "evnets", "clip.mp4": "rtp://me:s3cret@x"}
    text = re.sub("|".join(map(re.escape, typos)), lambda match: typos[match[0]], SITE + "retension: {days: 1}")
    with pytest.raises(UsageError) as raised:
        load_site(text.replace("van.yaml", "vna.yaml"))
    errors = {int(line.split(":")[1]): line for line in str(raised.value).splitlines()}
    hints = {3: '"stall_s"?', 7: "WROD is not set", 9: '"events"?', 12: "rtsp://", 13: "vna.yaml", 16: '"retention"?'}
    assert {line: part in errors.get(line, "") for line, part in hints.items()} == dict.fromkeys(hints, True)
    assert len(errors) == len(hints) and "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("zones: Yard", "zones: yrad", ':15: night: unknown line or zone "yrad"'),
        ("cameras: gate 1", "cameras: gate2", 'unknown camera "gate2"'),
        ("zones: Yard", "types: crosed", 'did you mean "crossed"'),
        ("webhook: ", "mqtt: ", "starts with mqtt://"),
        ("demo: clip.mp4", "demo:", ":12: there is no input"),
        ("demo: clip.mp4", "demo: [a]", ':12: expected "name: value"'),
        ("demo: clip.mp4", "demo: admin:s3cret@127.0.0.1/x", "must start with rtsp://"),
        ("demo: clip.mp4", "GATE 1: clip.mp4", "a unique name"),
        ("config: dashcam", "config: dashcma", 'did you mean "dashcam"'),
        ("time_zone: Europe/Berlin", "", "needs time_zone"),
        ("time_zone: Europe/Berlin", "time_zone: UTC\nweb: {host: 192.0.2.1}", "a token is required"),
        ("\ncameras:", "\ncamers:", 'expected "cameras:"'),
    ],
)
def test_invalid_site_file_raises_usage_error(load_site, old_text, new_text, expected_message):
    with pytest.raises(UsageError) as raised:
        load_site(SITE.replace(old_text, new_text))
    assert expected_message in str(raised.value) and "s3cret" not in str(raised.value)


def test_example_and_documented_sites_are_valid(load_site, tmp_path, monkeypatch):
    init("site", tmp_path / "example.yaml")
    texts = [re.sub(r"(?m)^# (?=alerts:|  )", "", (tmp_path / "example.yaml").read_text())]
    for page in ("live.md", "alerts.md"):
        texts += re.findall(r"(?s)```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text())[:1]
    for name in re.findall(r"\$\{(\w+)\}", "".join(texts)):
        monkeypatch.setenv(name, "http://127.0.0.1/hook" if name.endswith("URL") else "word")
    (tmp_path / "gate.camera.yaml").write_text("height_m: 4")
    assert [len(load_site(text).options.alerts) for text in texts] == [2, 0, 2]


def test_check_probes_each_camera(rtsp_server, pattern_videos, defer_close, tmp_path, capsys):
    defer_close(rtsp_server.publish(pattern_videos["libx264"], "cam"))
    cameras = {
        "good": rtsp_server.make_url("cam"),
        "locked": rtsp_server.make_url("cam", "no"),
        "off": f"rtsp://127.0.0.1:{find_free_port()}",
    }
    (path := tmp_path / "site.yaml").write_text("cameras:\n" + "".join(f"  {k}: {v}\n" for k, v in cameras.items()))
    rtsp_server.wait_for_publisher("cam")
    with pytest.raises(InputError, match="2 of 3 cameras cannot be used: locked, off"):
        check(str(path), probe=True)
    output = capsys.readouterr().out
    assert "320x240 at 10 frames a second" in output and "password was refused" in output and PASSWORD not in output


@pytest.mark.parametrize(
    ("web_block", "expected_token"),
    [
        ("", "token-from-the-environment"),
        ("Web: {port: 0}", "token-from-the-environment"),
        ("web: {host: 0.0.0.0, Token: null}", "token-from-the-environment"),
        ("web: {token: token-from-the-file}", "token-from-the-file"),
    ],
)
def test_environment_token_applies_unless_the_file_has_one(load_site, monkeypatch, web_block, expected_token):
    monkeypatch.setenv("EVENTCONE_TOKEN", "token-from-the-environment\n")
    assert load_site(SITE + web_block).options.web.token.get_secret_value() == expected_token


def test_invalid_environment_token_is_an_error_unless_the_view_is_off(load_site, monkeypatch):
    monkeypatch.setenv("EVENTCONE_TOKEN", "hunter2")
    assert load_site(SITE + "web: null").options.web is None
    with pytest.raises(UsageError, match=r"EVENTCONE_TOKEN.*16 to 512") as raised:
        load_site(SITE)
    assert "hunter2" not in str(raised.value)
