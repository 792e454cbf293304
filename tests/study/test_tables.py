"""The tables of a study, from logs whose events are known."""

import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventcone
from study.study_helpers import GATE, get_column, get_line_totals, make_crossing, write_gate_log

BERLIN = {"time_zone": "Europe/Berlin"}


def study_site(directory, **options):
    [site] = eventcone.study(directory, **options).sites
    return site


def make_quarters(counts, direction="in"):
    return [make_crossing(900 * k + 10 + 5 * n, direction) for k, count in enumerate(counts) for n in range(count)]


def test_bins_follow_the_clock_and_unobserved_time_is_never_zero(tmp_path):
    events = [make_crossing(10), make_crossing(599.9), make_crossing(600, "out"), make_crossing(3400)]
    write_gate_log(tmp_path, events, [(0, 1500), (2400, 3750)], "2026-05-01T07:05+02:00", rules=BERLIN)
    records = study_site(tmp_path).get_table("Counts at gate").to_records()
    assert [(r["Start"].strftime("%H:%M"), r["Status"], r["in: Total"], r["out: car"], r["Total"]) for r in records] == [
        ("07:00", "partial", 2, 0, 2),
        ("07:15", "complete", 0, 1, 1),
        ("07:30", "not observed", "not observed", "not observed", "not observed"),
        ("07:45", "complete", 0, 0, 0),
        ("08:00", "partial", 1, 0, 1),
    ]
    assert [r["Observed"] for r in records] == pytest.approx([2 / 3, 1, 0, 1, 0.5], abs=1e-3)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-10-25T02:30+02:00", ["02:30 CEST", "02:45 CEST", "02:00 CET", "02:15 CET"]),
        ("2026-03-29T01:30+01:00", ["01:30 CET", "01:45 CET", "03:00 CEST", "03:15 CEST"]),
    ],
)
def test_a_change_of_the_clocks_neither_merges_nor_invents_bins(tmp_path, start, expected):
    site = study_site(write_gate_log(tmp_path, make_quarters([1, 2, 3, 4]), [(0, 3600)], start, rules=BERLIN))
    records = site.get_table("Counts at gate").to_records()
    assert [f"{record['Start']:%H:%M} {record['Clock']}" for record in records] == expected
    assert [record["Total"] for record in records] == [1, 2, 3, 4]
    assert get_column(site, "Peak hour", "Vehicles")[0] == 10


def test_time_zone_and_bounds_select_local_bins(tmp_path):
    write_gate_log(tmp_path, make_quarters([1, 2, 3, 4]), [(0, 3600)], "2026-05-01T06:00Z", rules=BERLIN)
    site = study_site(tmp_path, since="2026-05-01 08:15", until="2026-05-01 08:45")
    assert get_column(site, "Counts at gate", "Total") == [2, 3] and get_line_totals(site)["gate", "in"] == 5
    site = study_site(tmp_path, time_zone="Asia/Kathmandu", bin_length="1h")
    assert get_column(site, "Counts at gate", "Start") == [datetime(2026, 5, 1, 11), datetime(2026, 5, 1, 12)]
    assert get_column(site, "Counts at gate", "Total") == [1, 9]


def test_a_jump_of_the_clock_by_years_adds_no_bins(tmp_path):
    write_gate_log(tmp_path, [], [(0, 60), (10**8, 10**8 + 60)], "2026-05-01T06:00Z")
    assert get_column(study_site(tmp_path), "Counts at gate", "Status") == ["partial"] * 2


def test_camera_time_is_labelled_and_not_converted(tmp_path):
    write_gate_log(tmp_path, [], [(0, 60)], "2026-05-01T06:00Z", rules=BERLIN)
    (tmp_path / "summary.json").write_text(json.dumps({"video": {"time_zone_assumed": True}}))
    [record] = study_site(tmp_path).get_table("Counts at gate").to_records()
    assert (record["Start"].hour, record["Clock"]) == (6, "camera time")
    with pytest.raises(eventcone.UsageError, match="cannot be converted"):
        eventcone.study(tmp_path, time_zone="Europe/Berlin")


def test_undecided_subclasses_fall_back_to_their_class_and_pedestrians_are_apart(tmp_path):
    classes = [("car", ""), ("car", "car"), ("car", "suv"), ("car", "suv"), ("truck", ""), ("pedestrian", "person")]
    site = study_site(write_gate_log(tmp_path, [make_crossing(k, "in", *pair) for k, pair in enumerate(classes)], [(0, 60)]))
    expected = {"car": 1, "suv": 2, "car, undecided": 1, "truck": 1, "Total": 5, "Observed, min": 1}
    assert site.get_table("Vehicles").to_records()[0] == {"Line": "gate", "Direction": "in"} | expected
    assert get_line_totals(site, "Pedestrians") == {("gate", "in"): 1, ("gate", "out"): 0}


def test_a_zone_for_pedestrians_counts_their_entries(tmp_path):
    zones = {"zebra": {"points": [[0, 0], [1, 0], [1, 1]], "classes": ["person"]}}
    events = [(5, "entered", {"zone": "zebra", "label": "pedestrian"})]
    site = study_site(write_gate_log(tmp_path, events, [(0, 60)], rules={"zones": zones, "lines": {}}))
    assert get_line_totals(site, "Pedestrians") == {("zebra", "entered"): 1}


def test_peak_hours_use_only_complete_quarters(tmp_path):
    events = make_quarters([2, 10, 20, 30, 20, 5, 5, 25, 1, 90])
    site = study_site(write_gate_log(tmp_path, events, [(0, 8700)], "2026-05-01T11:00Z"), bin_length="5min")
    records = [record for record in site.get_table("Peak hour").to_records() if record["Direction"] == "in"]
    assert [(r["Period"], r["Start"].strftime("%H:%M"), r["Vehicles"], r["Highest 15 min"]) for r in records] == [
        ("overall", "11:15", 80, 30),
        ("AM", "11:15", 80, 30),
        ("PM", "12:00", 55, 25),
    ]
    assert [record["Peak hour factor"] for record in records] == pytest.approx([80 / 120, 80 / 120, 0.55])


def test_the_peak_hour_is_unknown_without_a_complete_hour(tmp_path):
    site = study_site(write_gate_log(tmp_path, make_quarters([3] * 6), [(0, 1900), (2000, 5400)]))
    assert set(get_column(site, "Peak hour", "Peak hour factor")) == {"unknown"}


@pytest.mark.parametrize(("units", "symbol", "unit_mps"), [("metric", "km/h", 1 / 3.6), ("imperial", "mph", 0.44704)])
def test_speeds_rest_on_the_measured_vehicles_only(tmp_path, units, symbol, unit_mps):
    events = [make_crossing(k, speed_mps=(30 + k) * unit_mps) for k in range(1, 21)]
    events += [make_crossing(30), make_crossing(31, "out"), make_crossing(32, label="pedestrian", speed_mps=1)]
    site = study_site(write_gate_log(tmp_path, events, [(0, 900), (1800, 1810)]), units=units)
    inbound, outbound, _ = site.get_table("Speeds").rows
    assert inbound == ["gate", "in", 21, 20, pytest.approx(40.5, abs=0.01), pytest.approx(47, abs=0.01)]
    assert outbound == ["gate", "out", 1, 0, "unknown", "unknown"]
    histogram = {row[0]: row[1] for row in site.get_table(f"Speed histogram, {symbol}: gate").rows if row[1]}
    assert histogram == {"30 to 35": 4, "35 to 40": 5, "40 to 45": 5, "45 to 50": 5, "50 to 55": 1}
    assert get_column(site, "Speeds at gate", f"in: Mean, {symbol}") == [
        pytest.approx(40.5, abs=0.01),
        "not observed",
        "unknown",
    ]


def test_no_headway_spans_unobserved_time_or_directions(tmp_path):
    events = [*map(make_crossing, (10, 11.5, 13.5, 20.5, 200, 203)), make_crossing(12, "out")]
    inbound, outbound = study_site(write_gate_log(tmp_path, events, [(0, 100), (150, 300)])).get_table("Headways").rows
    assert inbound == ["gate", "in", 4, 13.5 / 4, 2.5, 0.25]
    assert outbound == ["gate", "out", 0, "unknown", "unknown", "unknown"]


def test_dated_streams_of_a_camera_share_bins_and_undated_ones_do_not(tmp_path):
    write_gate_log(tmp_path, make_quarters([2]), [(0, 450)], "2026-05-01T06:00Z", "a.mp4")
    later_rules = {"lines": {"gate": GATE, "new": GATE}}
    write_gate_log(tmp_path, make_quarters([3]), [(0, 450)], "2026-05-01T06:07:30Z", "b.mp4", later_rules)
    for name, count in (("c.mp4", 4), ("d.mp4", 5)):
        write_gate_log(tmp_path, make_quarters([count]), [(0, 60)], None, name, camera="yard")
    gate, *undated = sites = eventcone.study(tmp_path).sites
    totals = [(site.name, get_column(site, "Counts at gate", "Total")) for site in sites]
    assert totals == [("gate", [5]), ("c.mp4", [4]), ("d.mp4", [5])]
    assert [get_column(gate, f"Counts at {name}", "Observed") for name in ("gate", "new")] == [[1], [0.5]]
    assert get_column(undated[0], "Counts at gate", "Start") == [timedelta()]
    assert [site.name for site in eventcone.study(tmp_path, cameras="yard").sites] == ["c.mp4", "d.mp4"]


@settings(max_examples=15)
@given(st.lists(st.integers(0, 1500), min_size=4, max_size=4, unique=True), st.integers(0, 899), st.randoms())
def test_bins_add_up_to_the_events_and_to_the_observed_time(tmp_path_factory, edges, offset_s, random):
    edges = [0, *(10 * (index + 1) + edge for index, edge in enumerate(sorted(edges)[:3]))]
    observed = [tuple(edges[:2]), tuple(edges[2:])]
    events = [make_crossing(random.randrange(*random.choice(observed)), random.choice(["in", "out"])) for _ in range(20)]
    start = (datetime(2026, 5, 1, 23, 45) + timedelta(seconds=offset_s)).isoformat() + "Z"
    site = study_site(write_gate_log(tmp_path_factory.mktemp("log"), events, observed, start), bin_length="5min")
    records = site.get_table("Counts at gate").to_records()
    assert sum(record["Total"] for record in records if record["Observed"]) == 20
    assert all((record["Total"] == "not observed") == (record["Observed"] == 0) for record in records)
    assert 300 * sum(record["Observed"] for record in records) == pytest.approx(sum(b - a for a, b in observed), abs=0.2)
