import math
from collections import Counter

import pytest

from eventcone_stages.contract import Run
from eventcone_stages.events import lines, trails
from eventcone_stages.events.stage import SiteEvents
from events.random_sites import SITE_OPTIONS, generate_geometry, generate_samples


def evaluate_rules(samples, **options):
    stage = SiteEvents(**options)
    stage.open(Run())
    return stage.evaluate_samples(samples).events + stage.finish().events


@pytest.mark.parametrize("seed", range(5))
def test_deferred_rules_give_the_events_of_evaluating_every_state(seed, monkeypatch):
    samples, options = generate_samples(seed), SITE_OPTIONS | generate_geometry(seed)
    actual = evaluate_rules(samples, **options)
    monkeypatch.setattr(trails, "CLEARANCE_MARGIN", math.inf)
    monkeypatch.setattr(lines, "CLEARANCE_MARGIN", math.inf)
    assert actual == evaluate_rules(samples, **options)
    assert min(Counter(event.type for event in actual)[name] for name in ("crossed", "exited", "moved", "speeding")) > 2
