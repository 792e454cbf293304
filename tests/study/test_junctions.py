"""Movements, proposals and queues, against scripted traffic."""

import math
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventcone
from eventcone_stages.events.camera_view import CameraView
from eventcone_stages.events.options import SiteRules
from eventcone_stages.study import trajectories
from eventcone_stages.synthetic.junction import Junction, Trip
from release.cli_helpers import run_cli
from study.study_helpers import ARMS, TURNS, get_column, get_line_totals, get_movements, make_trips, write_junction_log

COUNTS = {("north", 1): 2, ("north", 2): 4, ("east", 2): 3, ("east", 3): 1, ("south", 0): 1, ("south", 2): 2, ("west", 1): 3}
LETTERS = dict(zip(ARMS, ("arm A", "arm B", "arm C", "arm D"), strict=True))
BOX = {"points": [(-4, 44), (4, 44), (4, 52), (-4, 52)], "units": "metres"}


def expect_movements(counts, names=None):
    names = names or {arm: arm for arm in ARMS}
    return {(names[arm], names[ARMS[(ARMS.index(arm) + turn) % 4]], TURNS[turn]): n for (arm, turn), n in counts.items()}


def study_junction(directory, junction, *arguments, **options):
    [site] = eventcone.study(write_junction_log(directory, junction, *arguments, **options)).sites
    return site


def change_states(function):
    """Return a `change` that replaces each state by `function(time_s, state)`, or drops it for None."""

    def change_sample(sample):
        return replace(sample, states=tuple(filter(None, (function(sample.stamp.time_s, state) for state in sample.states))))

    return lambda samples: map(change_sample, samples)


@pytest.fixture(scope="module")
def junction():
    pedestrians = [Trip(start_s, arm, "", 1.5, "pedestrian") for start_s, arm in ((2, "west"), (5, "west"), (3, "south"))]
    return Junction([*make_trips(COUNTS), *pedestrians], jitter_px=1)


@pytest.fixture(scope="module")
def plain_directory(tmp_path_factory, junction):
    return write_junction_log(tmp_path_factory.mktemp("plain"), junction)


def test_declared_arms_give_each_turn_whatever_other_zones_there_are(tmp_path, junction):
    rules = junction.make_rules()
    site = study_junction(tmp_path, junction, rules | {"zones": rules["zones"] | {"box": BOX}})
    assert get_movements(site) == expect_movements(COUNTS) and not site.proposal
    assert get_column(site, "Movements from north", "left to east: car") == [2]
    assert get_line_totals(site)["south line", "out"] == 5


def test_undeclared_zones_are_arms_unless_traffic_passes_through_them(tmp_path, junction):
    zones = {name: zone | {"arm": False} for name, zone in junction.make_rules()["zones"].items()}
    everything, unused = ({"points": [(0, 0), (1, 0), (1, bottom), (0, bottom)]} for bottom in (1, 0.1))
    site = study_junction(tmp_path, junction, {"zones": {"box": BOX, "all": everything, "sky": unused} | zones})
    assert get_movements(site) == expect_movements({key: count for key, count in COUNTS.items() if key[1]})
    assert get_column(site, "Movements from south", "U-turn to south: Total") == ["not observed"]
    assert get_column(site, "Queues", "Approach") == ARMS
    assert site.proposal.lines and not site.proposal.arms


def test_proposals_count_the_scripted_traffic_and_a_replay_of_them_agrees(plain_directory, tmp_path):
    result = eventcone.study(plain_directory, out=tmp_path / "study.xlsx")
    run_cli("replay", plain_directory, "--config", *result.proposal_paths, "--out", tmp_path / "replay")
    [proposed], [replayed] = result.sites, eventcone.study(tmp_path / "replay").sites
    assert proposed.proposal and not replayed.proposal
    for site in (proposed, replayed):
        assert get_movements(site) == expect_movements(COUNTS, LETTERS)
        totals = get_line_totals(site)
        assert [(totals[f"line {letter}", "in"], totals[f"line {letter}", "out"]) for letter in "ABCD"] == [
            *((6, 6), (4, 2), (3, 5), (3, 3))
        ]
        assert [(name, n) for (name, _), n in get_line_totals(site, "Pedestrians").items() if n] == [
            *(("crossing C", 1), ("crossing D", 2))
        ]
        assert get_column(site, "Speeds", "Mean, km/h") == pytest.approx([45] * 9, rel=0.01)  # Positions are stored to 1/64 m.


def test_batches_do_not_change_the_result(tmp_path, monkeypatch):
    trips = [*make_trips(COUNTS), Trip(5, "west", "east", wait_s=40)]
    expected = study_junction(tmp_path, Junction(trips), {"hidden_s": 1})
    monkeypatch.setattr(trajectories, "BATCH_ROW_COUNT", 1)
    monkeypatch.setattr(trajectories, "MIN_HOLD_S", 1)
    [actual] = eventcone.study(tmp_path).sites
    assert get_movements(actual)["arm D", "arm B", "through"] == 1
    assert actual.get_table("Queues") == expected.get_table("Queues") and get_movements(actual) == get_movements(expected)


def test_a_long_recording_is_sampled_for_the_proposal_but_counted_in_full(tmp_path, monkeypatch):
    monkeypatch.setattr(trajectories, "SAMPLE_BLOCK_COUNT", 2)
    monkeypatch.setattr(trajectories, "SAMPLE_BLOCK_S", 10)
    site = study_junction(tmp_path, Junction([Trip(2 + 4 * k, "west", "east") for k in range(15)]))
    assert get_line_totals(site)["line 1", "right"] == 15


@settings(max_examples=6)
@given(st.integers(-35, 35), st.sampled_from(ARMS), st.integers(0, 1000))
def test_a_t_junction_is_found_at_any_angle(tmp_path_factory, rotation_deg, stem, seed):
    first, second = (ARMS[(ARMS.index(stem) + step) % 4] for step in (1, 3))
    counts = {(stem, 1): 1, (stem, 3): 2, (first, 2): 3, (second, 2): 4}
    site = study_junction(tmp_path_factory.mktemp("log"), Junction(make_trips(counts), rotation_deg, 0.5, seed))
    assert len(site.proposal.arms) == 3
    turns = sorted((count, turn) for (_, _, turn), count in get_movements(site).items())
    assert turns == [(1, "left"), (2, "right"), (3, "through"), (4, "through")]


def test_without_a_ground_plane_there_are_counts_but_no_speeds_or_queues(tmp_path):
    unknown = dict.fromkeys(("x_m", "z_m", "speed_mps", "speed_sigma_mps", "range_m", "length_m"), math.nan)
    remove_metres = change_states(lambda _, state: state._replace(**unknown))
    junction = Junction(make_trips({("west", 2): 3, ("east", 2): 2}))
    site = study_junction(tmp_path, junction, change=lambda samples: (replace(s, metric=False) for s in remove_metres(samples)))
    assert get_line_totals(site) == {("line 1", "right"): 3, ("line 1", "left"): 2}
    assert set(get_column(site, "Speeds", "Mean, km/h")) == {"unknown"}
    assert site.sections["Queues"][0].items[0][0] == "Unknown"


def test_a_vehicle_whose_id_changes_has_one_movement_and_its_speed(tmp_path):
    def split_track(time_s, state):
        return state if state.id > 1 or time_s < 4.3 else None if time_s < 4.6 else state._replace(id=99)

    site = study_junction(tmp_path, Junction(make_trips({("west", 2): 3})), change=change_states(split_track))
    assert list(get_movements(site).values()) == [3] and sum(get_column(site, "Speeds", "Measured")[:2]) == 3


def test_scene_labels_extend_a_line_to_the_edges_of_the_road(tmp_path):
    junction = Junction(make_trips({("west", 2): 3}), rotation_deg=0)
    summary = {"scene_outlines": {"road": [[[0, 0.36], [1, 0.36], [1, 0.47], [0, 0.47]]]}}
    rows = [
        sorted(y for _, y in study_junction(tmp_path / name, junction, summary=value).proposal.lines["line 1"].points)
        for name, value in {"plain": {}, "labelled": summary}.items()
    ]
    assert rows[0][0] > 0.37 and rows[0][1] < 0.46 and rows[1] == pytest.approx([0.36, 0.47], abs=0.005)


def test_pedestrians_alone_get_one_line(tmp_path):
    site = study_junction(tmp_path, Junction([Trip(2 + k, "south", "", 1.5, "pedestrian") for k in range(3)]))
    assert list(site.proposal.lines) == ["line 1"] and not site.proposal.arms
    assert sum(get_line_totals(site, "Pedestrians").values()) == 3


@pytest.mark.parametrize(("units", "symbol", "unit_m"), [("metric", "m", 1), ("imperial", "ft", 0.3048)])
def test_a_queue_spans_adjacent_waiting_vehicles_and_no_parked_one(tmp_path, units, symbol, unit_m):
    """Three cars of 4.1 m wait with their centres 6 m apart. Two on another arm are 16 m apart."""
    waiting = [("west", 10), ("west", 16), ("west", 22), ("east", 9), ("east", 25)]
    trips = [Trip(2 + k % 3, arm, "north", wait_s=10, wait_at_m=at_m) for k, (arm, at_m) in enumerate(waiting)]
    trips += [Trip(2, "south", "north"), Trip(0, "south", "north", wait_s=99, wait_at_m=30)]
    junction = Junction(trips)
    [site] = eventcone.study(write_junction_log(tmp_path, junction, junction.make_rules(), 25), units=units).sites
    assert get_column(site, "Queues", "Maximum, vehicles") == [0, 1, 0, 3]
    lengths_m = [value * unit_m for value in get_column(site, "Queues", f"Maximum, {symbol}")]
    assert lengths_m == pytest.approx([0, 4.1, 0, 16.1], abs=0.1)
    assert get_column(site, "Queues by bin", f"east: Mean, {symbol}")[0] * unit_m == pytest.approx(4.1 * 12 / 25, abs=0.2)


def test_a_single_arm_has_only_u_turns(tmp_path, junction):
    site = study_junction(tmp_path, junction, {"zones": {"south": junction.make_rules()["zones"]["south"]}})
    assert get_movements(site) == {("south", "south", "U-turn"): 1}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(0, 12), st.sampled_from([0, 3, 100]), st.sampled_from([0, 0.3, 0.9]))
def test_any_tracks_give_a_valid_proposal(tmp_path_factory, seed, trip_count, jitter_px, loss_fraction):
    """Every run's report calls the study, so no input may fail it."""
    random = Random(seed)
    trips = [Trip(random.uniform(0, 6), *random.choices(ARMS, k=2), random.uniform(10, 40)) for _ in range(trip_count)]

    def damage_state(time_s, state):
        state = state._replace(x_m=math.nan, z_m=math.nan) if random.random() < loss_fraction / 2 else state
        return None if random.random() < loss_fraction else state

    junction = Junction(trips, random.uniform(0, 360), jitter_px, seed)
    site = study_junction(tmp_path_factory.mktemp("log"), junction, None, 10, change_states(damage_state))
    SiteRules(lines=site.proposal.lines, zones=site.proposal.arms)
    assert len(site.proposal.arms) != 1 and bool(site.proposal.arms) == (
        "Movements" in [t.title for t in site.iterate_tables()]
    )


def test_proposed_lines_count_by_the_final_subclass(tmp_path):
    trips = [Trip(2, "west", "east"), Trip(4, "west", "east", subclass="suv"), Trip(6, "west", "east", 10, "truck", "bus")]
    undecide = change_states(lambda time_s, state: state._replace(subclass="") if time_s < 8 else state)
    records = study_junction(tmp_path, Junction(trips), change=undecide).get_table("Vehicles").to_records()
    assert [[r[name] for name in ("suv", "car, undecided", "bus", "Total")] for r in records if r["Total"]] == [[1, 1, 1, 3]]


def test_a_proposed_line_follows_a_turned_camera_and_is_unobserved_in_an_unknown_view(tmp_path):
    def turn_camera(sample):
        if sample.stamp.time_s >= 20:
            return replace(sample, view=CameraView(), states=())
        states = tuple(state._replace(y1=state.y1 + 200, y2=state.y2 + 200) for state in sample.states)
        view = CameraView((1, 0, 0, 0, 1, -200, 0, 0, 1), (1, 0, 0, 0, 1, 0, 0, 0, 1))
        return replace(sample, states=states, view=view) if sample.stamp.time_s >= 10 else sample

    junction = Junction([Trip(start_s, "west", "east") for start_s in (1, 2, 3, 11, 12)], rotation_deg=0)
    write_junction_log(tmp_path, junction, None, 30, lambda samples: map(turn_camera, samples))
    [site] = eventcone.study(tmp_path, bin_length="10s").sites
    assert get_column(site, "Counts at line 1", "Total") == [3, 2, "not observed"]
    assert max(y for _, y in site.proposal.lines["line 1"].points) < 0.5
