"""A stream whose lines changed: its stored rules, counts, study and replay."""

from itertools import count

import pytest

from eventcone.cli.replay import replay
from eventcone_stages.events.options import SiteRules
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.log.statistics import compute_counts
from eventcone_stages.study.sites import list_sites
from events.scripted_scenes import MIDLINE, YARD, add_utc_times, get_ground_truth, make_car, make_site_scene, to_tracks
from log.log_helpers import read_stored_events, run_log_stage

SIDELINE = {"points": [(0.7, 0.3), (0.7, 0.9)]}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Cars pass at 2, 7 and 12 s. At 5 s the line `gate` is replaced with `side`; at 7 s, a zone is added."""
    cars = [make_car((start_s, -10, 18), (start_s + 4, 10, 18)) for start_s in (0, 5, 10)]
    frames = add_utc_times(get_ground_truth(make_site_scene(*cars, seconds=15)), "2027-01-04T08:00:00+00:00")
    stage, indices = SiteEvents(lines={"gate": MIDLINE}), count()
    changes = {49: SiteRules(lines={"side": SIDELINE}), 69: SiteRules(lines={"side": SIDELINE}, zones={"yard": YARD})}

    class ChangingStream(list):
        def __iter__(self):
            for tracks in super().__iter__():
                if rules := changes.get(next(indices)):
                    stage.request_geometry(rules)
                yield tracks

    run_log_stage(directory := tmp_path_factory.mktemp("log"), stage, ChangingStream(to_tracks(frames)))
    return directory


def test_counts_and_study_have_every_line_with_its_observed_time(directory):
    with Log(directory) as log:
        rows = compute_counts(log, Query(types=["crossed"]), bin_s=5)
        [site] = list_sites(log, Query())
        assert (list(site.rules["lines"]), list(site.lines), list(site.zones)) == (["side"], ["gate", "side"], ["yard"])
    counts = {zone: [(row["count"], row["observed"]) for row in rows if row["zone"] == zone] for zone in ("gate", "side")}
    assert counts == {"gate": [(1, 1), (None, 0), (None, 0)], "side": [(None, 0), (1, 1), (1, 1)]}


def test_replay_reproduces_changes_unless_given_other_rules(directory, tmp_path):
    def read_outcome(path):
        with Log(path) as log:
            return [event | {"id": 0} for event in log.events()], log.list_observed_intervals(), log.list_streams()[0]["rules"]

    replay(directory, out=tmp_path / "same")
    assert read_outcome(tmp_path / "same") == read_outcome(directory)
    replay(directory, settings=["events.lines.new.points=[[0.7, 0.3], [0.7, 0.9]]"], out=tmp_path / "other")
    assert len(read_stored_events(tmp_path / "other", Query(zones=["new"]))) == 3
