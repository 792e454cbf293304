"""Each count of a study equals the corrected events that its filter lists."""

from dataclasses import replace

import pytest

import eventcone
from eventcone_stages.log import corrections, filters
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.study.movements import select_movement
from eventcone_stages.synthetic.junction import Junction, Trip
from study.study_helpers import GATE, get_column, get_movements, make_crossing, write_gate_log, write_junction_log

ROUTES = [("north", "south"), ("north", "south"), ("north", "south"), ("north", "east"), ("south", "north"), ("east", "west")]
JUNCTION = Junction([Trip(1 + index, *route, speed_mps=12.5) for index, route in enumerate(ROUTES)])
BOX = {"points": [(-4, 44), (4, 44), (4, 52), (-4, 52)], "units": "metres"}


def test_line_counts_equal_the_events_of_their_filter(tmp_path):
    classes = [("car", ""), ("car", "car"), ("truck", "bus")]
    events = [make_crossing(7 * k, GATE["directions"][k % 2], *classes[k % 3]) for k in range(24)]
    rules = {"lines": {"gate": GATE | {"classes": ["car", "truck"]}}}
    for name in ("a.mp4", "b.mp4"):
        write_gate_log(tmp_path, events, [(0, 180)], name=name, rules=rules)
    with Log(tmp_path) as log:
        corrections.reject_event(log, 3)
        corrections.change_class(log, 4, "pedestrian")
        corrections.add_crossing(log, "a.mp4", 61, "gate", "in", "van")
        sites = eventcone.study(tmp_path, bin_length="1min", since="0:10").sites
        assert [sum(get_column(site, "Vehicles", "Total")) for site in sites] == [21, 22]
        for table in map(sites[0].get_table, ("Counts at gate", "Pedestrians at gate")):
            for (since_s, until_s), row in zip(table.bins, table.rows, strict=True):
                for column, count in list(zip(table.columns, row, strict=True))[4:]:
                    query = filters.parse_query(log, classes=column.classes, directions=[column.group] * bool(column.group))
                    query = replace(query, streams=sites[0].query.streams, since_s=since_s, until_s=until_s)
                    assert log.count_events(query) == count


@pytest.mark.parametrize("is_declared", [True, False])
def test_movements_equal_the_events_of_their_filter(tmp_path, is_declared):
    arms = {name: zone | {"arm": is_declared} for name, zone in JUNCTION.make_rules()["zones"].items()}
    write_junction_log(tmp_path, JUNCTION, {"zones": arms | {"box": BOX}})
    with Log(tmp_path) as log:
        first, second, third = log.events(select_movement(log, Query(), "north", "south"))
        assert [event["track"] for event in (first, second, third)] == [1, 2, 3]
        corrections.reject_event(log, first["id"])
        corrections.change_class(log, second["id"], "pedestrian")
        for since_s in (0, third["time_s"] - 0.01):
            [site] = eventcone.study(tmp_path, since=str(since_s)).sites
            assert get_movements(site)["north", "south", "through"] == 1
            for record in site.get_table("Movements").to_records():
                count = log.count_events(select_movement(log, site.query, record["From"], record["To"]))
                assert count == (0 if record["Total"] == "not observed" else record["Total"])


def test_class_change_applies_at_proposed_lines(tmp_path):
    write_junction_log(tmp_path, Junction(JUNCTION.trips[:3]))
    with Log(tmp_path) as log:
        corrections.change_class(log, 1, "bus")
    [site] = eventcone.study(tmp_path).sites
    assert sum(get_column(site, "Vehicles", "bus")) == 1 and sum(get_column(site, "Vehicles", "car")) == 2
