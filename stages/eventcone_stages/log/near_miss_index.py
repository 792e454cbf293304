"""The batches of tracks in which a replay need not look for near misses.

They do not depend on lines and zones. So with otherwise equal options, a replay finds them only where the log has them.
"""

import math
from bisect import bisect_right

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.events.stage import RuleStage
from eventcone_stages.log.reader import Log, Row
from eventcone_stages.log.stored_rules import load_classes
from eventcone_stages.log.track_store import scenes

OPTION_NAMES = ("classes", "schedule", "time_zone", "hidden_s", "near_miss_ttc_s", "near_miss_pet_s")
"""The options on which near misses depend."""
LEAD_IN_S = 15.0
"""The detector starts this long before an episode, which fills its history for the longest PET and the longest steps."""
TIME_TOLERANCE_S = 0.01
"""The log rounds times."""


def list_skippable_batches(log: Log, stream: Row, rules: RuleStage, classes: ClassRegistry) -> set[float]:
    """Return the `time_s` of each batch of `stream` in `log` on which no near miss by `rules` and `classes` depends."""
    options, sample = rules.model_dump(mode="json"), next(scenes(log, stream["name"]), None)
    if stream["kind"] != "site" or not stream["finished"] or classes != load_classes(stream):
        return set()
    is_older_rule = sample is None or math.isnan(sample.ego.max_speed_range_m)
    if is_older_rule or any(options[name] != stream["rules"].get(name) for name in OPTION_NAMES):
        return set()
    sql = """SELECT time_s - coalesce(duration_s, 0) - ?, time_s + coalesce(duration_s, 0) + ? FROM events
             WHERE stream = ? AND type = 'near_miss'"""
    times_s = [time_s for (time_s,) in log.db.execute("SELECT time_s FROM tracks WHERE stream = ? ORDER BY 1", [stream["id"]])]
    skippable_times_s = set(times_s)
    for start_s, end_s in log.db.execute(sql, [LEAD_IN_S, TIME_TOLERANCE_S, stream["id"]]):
        skippable_times_s.difference_update(times_s[max(bisect_right(times_s, start_s) - 1, 0) : bisect_right(times_s, end_s)])
    return skippable_times_s
