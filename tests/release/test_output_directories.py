"""Released output directories give the same queries, replays, reports and browser view as they did in the release."""

import pytest

from eventcone_stages.report.page import write_report
from release.cli_helpers import run_cli
from release.expectations import assert_contains, load_expected
from release.observations import DIRECTORY_OBSERVERS, OUTPUT_DIRECTORIES, read_events


def compare_refitted_speeds(actual, expected):
    """A replay fits one speed for each object, where the release took a median for each event and dated speeding by it.

    Check that the speeds agree within one sigma, and return both lists of events without what depends on the speed.
    """
    actual, expected = (sorted(events, key=lambda event: event["id"]) for events in (actual, expected))
    pairs = [(new, old) for new, old in zip(actual, expected, strict=True) if old["speed_mps"] is not None]
    measured = [(new, old) for new, old in pairs if new["speed_mps"] is not None]
    assert len(pairs) - len(measured) <= 1  # One car of the site leaves as the plane becomes known.
    for new, old in measured:
        assert new["speed_mps"] == pytest.approx(old["speed_mps"], abs=new["measurements"]["speed_sigma_mps"])
    for _, old in pairs:
        del old["speed_mps"]
    kept_keys = ("id", "type", "track", "class", "zone")
    return actual, [{key: old[key] for key in kept_keys} if old["type"] == "speeding" else old for old in expected]


@pytest.mark.parametrize("observer_name", DIRECTORY_OBSERVERS)
@pytest.mark.parametrize("fixture_name", OUTPUT_DIRECTORIES)
def test_output_directory_opens_as_in_the_release(fixture_name, observer_name, copy_fixture):
    actual = DIRECTORY_OBSERVERS[observer_name](copy_fixture(OUTPUT_DIRECTORIES[fixture_name]))
    expected = load_expected(f"{fixture_name}-{observer_name}")
    if observer_name == "replay" and fixture_name in ("fixed", "site"):
        actual, expected = compare_refitted_speeds(actual, expected)
    assert_contains(actual, expected)


def test_released_card_has_fleet_figures_without_its_rear_camera(copy_fixture):
    """The front camera recorded 7.9 s and 5.4 s at 43 km/h, and the rear camera the first of these."""
    page = write_report(copy_fixture(OUTPUT_DIRECTORIES["card"])).read_text("utf-8")
    assert "<h1>2 trips</h1>" in page and "<b>0.16 km</b>distance" in page and "<b>13 s</b>driving time" in page


def test_replay_applies_a_released_configuration_with_a_changed_rule(copy_fixture):
    directory = copy_fixture("fixed")
    options = ["--config", directory / "gate.yaml", "--set", "events.speed_limit_kmh=50"]
    run_cli("replay", directory / "output", *options)
    stored_types = [event["type"] for event in load_expected("fixed-queries")["python"]]
    stored_types.remove("speeding")
    assert [event["type"] for event in read_events(directory / "output/replay-1")] == stored_types


def test_released_exports_are_valid_inputs(copy_fixture):
    directory = copy_fixture("dashcam") / "output"
    inputs = {"--detections": "detections.csv", "--poses": "poses.txt", "--camera": "camera.yaml"}
    options = [argument for flag, name in inputs.items() for argument in (flag, directory / name)]
    run_cli("run", *options, "--fps", 10, "--out", directory / "rerun")
    [event], [expected] = read_events(directory / "rerun"), load_expected("dashcam-queries")["python"]
    assert event["type"] == expected["type"]
    assert event["measurements"]["headway_s"] == pytest.approx(expected["measurements"]["headway_s"], abs=0.05)
