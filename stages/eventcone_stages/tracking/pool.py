"""The redundant pool of trajectory hypotheses: forward extension, and backward initiation through event cones."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.tracking.kalman import (
    compute_log_likelihood,
    init_state,
    predict,
    predict_measurement,
    project_state,
    update,
)
from eventcone_stages.tracking.motion_models import DRIVING, PARKED, RIDING, WALKING
from eventcone_stages.tracking.records import NONE, SLOTS, Record

CONE_SIGMAS = 4.0
"""Observations more sigmas than this to either side of the predicted box are outside the event cone."""
BRANCHING_MARGIN = 4.0
"""A second match with an LLR within this margin of the best creates a branch."""
PRUNING_MARGIN = 7.0
"""An observation is skipped if a selected trajectory matches it with an LLR higher by this margin."""
MIN_MATURE_LENGTH = 4
"""A trajectory with fewer observations has an uncertain velocity, and its past is searched again on each frame."""
WARM_UP_COUNT = 3
"""The number of observations that a new filter needs before its LLRs are comparable with a converged filter's."""
COLOUR_RATE = 0.25
"""The weight of a confident, unoccluded observation in a trajectory's colour histogram."""
CHILDREN_PER_SELECTED, CHILDREN_PER_OBSERVATION = 3, 4
"""The maximum numbers of hypotheses that one tick adds."""
MIN_RIDER_PROB = 0.2
"""An observation with a higher rider probability also starts trajectories with the riding model."""


@compiled
def compute_llr(track: Record, predicted: Record, obs: Record, missed: int, model: Record) -> float:
    """Return the LLR of `obs` for `track`: motion, confidence and colour terms, minus the cost of `missed` passes."""
    llr = model.match_llr + compute_log_likelihood(predicted, obs, model) + model.confidence_gain * obs.confidence
    if obs.class_group != track.class_group:
        llr -= model.vehicle_cost
    if missed:
        llr -= model.gap_cost * np.log1p(missed) + track.miss_penalty
    if track.has_colours and obs.has_colours:
        dot, norm2 = 0.0, 0.0
        for b in range(len(obs.colours)):
            dot += track.colours[b] * obs.colours[b]
            norm2 += track.colours[b] * track.colours[b]
        llr += model.colour_gain * max(dot / np.sqrt(norm2) - model.colour_baseline, -0.25)
    return llr


@compiled
def _search_cone(
    track: Record, frame: Record, row: np.ndarray, missed: int, model: Record, predicted: Record, margin: float
) -> tuple[int, float, int, float]:
    """Return the rows and LLRs of the two best observations of `frame` inside the event cone of `track`."""
    best, best_llr, second, second_llr = NONE, model.min_llr, NONE, model.min_llr
    if not frame.row_count or not predict_measurement(track, frame, predicted):
        return best, best_llr, second, second_llr
    left, right = max(predicted.box[0], 0.0), min(predicted.box[2], frame.image_size[0])
    variance = max(predicted.covariance[0, 0], predicted.covariance[2, 2])
    radius_x = CONE_SIGMAS * np.sqrt(variance + (model.lateral_noise * (predicted.box[2] - predicted.box[0])) ** 2 + 4)
    radius_y = CONE_SIGMAS * np.sqrt(predicted.covariance[3, 3]) + (predicted.box[3] - predicted.box[1])
    low, high = 0, frame.row_count
    while low < high:
        half = (low + high) // 2
        low, high = (half + 1, high) if row[half].centre_x < (left + right) / 2 - radius_x else (low, half)
    for n in range(low, frame.row_count):
        obs = row[n]
        if obs.centre_x > (left + right) / 2 + radius_x:
            break
        is_compatible = obs.class_group == track.class_group or (obs.class_group == 0 and model.vehicle_cost < np.inf)
        if is_compatible and abs(obs.box[3] - predicted.box[3]) < radius_y:
            llr = compute_llr(track, predicted, obs, missed, model)
            if llr < obs.best_llr - margin:
                continue
            if llr > best_llr:
                best, best_llr, second, second_llr = n, llr, best, best_llr
            elif llr > second_llr:
                second, second_llr = n, llr
    return best, best_llr, second, second_llr


@compiled
def _add_observation(track: Record, obs: Record, frame: Record, missed: int, model: Record, predicted: Record) -> float:
    """Update `track` with `obs` and return the LLR. Reinitialize if `missed` is NONE or the state is unobservable."""
    if missed != NONE and predict_measurement(track, frame, predicted):
        llr = compute_llr(track, predicted, obs, missed, model)
    else:
        init_state(track, obs, frame, model)
        predict_measurement(track, frame, predicted)
        compute_log_likelihood(predicted, obs, model)
        llr = model.cost + model.confidence_gain * obs.confidence - (0.0 if missed == NONE else model.match_llr)
        margin = obs.box[2] - obs.box[0]
        if obs.box[0] > margin and obs.box[2] < frame.image_size[0] - margin and not obs.truncated[3]:
            llr -= model.birth_cost
    update(track, predicted)
    track.miss_penalty = 0.0
    if obs.has_colours:
        occluded = obs.occluded[0] or obs.occluded[2] or obs.occluded[3]
        rate = COLOUR_RATE * obs.confidence * (0.3 if occluded else 1.0) if track.has_colours else 1.0
        for b in range(len(obs.colours)):
            track.colours[b] += rate * (obs.colours[b] - track.colours[b])
        track.has_colours = True
    return llr


@compiled
def compute_coverage(box: np.ndarray, frame: Record, row: np.ndarray) -> float:
    """Return the sum of the fractions of `box` that the nearer observations in `row` of `frame` cover."""
    width, height, covered = box[2] - box[0], box[3] - box[1], 0.0
    for n in range(frame.row_count):
        front = row[n].box
        if front[0] < box[2] and front[2] > box[0] and front[3] > box[3] - 0.1 * height:
            fraction = (min(front[2], box[2]) - max(front[0], box[0])) / width
            covered += fraction * max(min(front[3], box[3]) - max(front[1], box[1]), 0.0) / height
    return covered


@compiled
def _penalize_miss(track: Record, frame: Record, row: np.ndarray, model: Record, box: np.ndarray) -> None:
    """Add a miss penalty to `track` for `frame`, reduced by its occlusion by nearer boxes."""
    tenths = min(frame.step_s * 10, 1.0) * frame.detector_ran
    depth_m = project_state(track.state, frame, box)
    centre_x = (box[0] + box[2]) / 2
    if not (depth_m > 0 and 0 < centre_x < frame.image_size[0] and box[3] > 0 and box[1] < frame.image_size[1]):
        track.miss_penalty += model.exit_cost * tenths
    elif track.miss_penalty < model.max_miss_penalty:
        track.miss_penalty += model.miss_cost * tenths * max(1 - 2 * compute_coverage(box, frame, row), 0.0)


@compiled
def _count_misses(frames: np.ndarray, tick: int, other: int) -> int:
    """Return the number of detector passes strictly between the passes at `tick` and `other`."""
    return max(abs(frames[tick % SLOTS].pass_count - frames[other % SLOTS].pass_count) - 1, 0)


@compiled
def _append_match(
    track: Record, n: int, now: int, frames: np.ndarray, table: np.ndarray, model: Record, predicted: Record
) -> None:
    slot, missed = now % SLOTS, _count_misses(frames, now, track.last)
    track.llrs[slot] = _add_observation(track, table[slot, n], frames[slot], missed, model, predicted)
    track.rows[slot], track.last = n, now
    track.length += 1


@compiled
def branch_hypothesis(pool: np.ndarray, parent: int, child: int, time_s: float) -> None:
    """Make `child` an unselected copy of `parent`."""
    pool[child] = pool[parent]
    pool[child].selected, pool[child].selected_s = False, time_s


@compiled
def extend_hypotheses(
    pool: np.ndarray, count: int, frames: np.ndarray, table: np.ndarray, now: int, models: np.ndarray, predicted: Record
) -> int:
    """Extend the first `count` hypotheses of `pool` to tick `now`, branch ambiguous ones, and return the new size."""
    frame, row = frames[now % SLOTS], table[now % SLOTS]
    for h in range(count):
        track = pool[h]
        track.rows[now % SLOTS] = NONE
        predict(track, frame, models[track.model], 1.0)
    for first_pass in (True, False):
        for h in range(count):
            track, model = pool[h], models[pool[h].model]
            if (first_pass and not track.selected) or frame.time_s - frames[track.last % SLOTS].time_s > model.gap_s:
                continue
            missed = _count_misses(frames, now, track.last)
            best, llr, second, second_llr = _search_cone(track, frame, row, missed, model, predicted, PRUNING_MARGIN)
            if best == NONE:
                continue
            if first_pass:
                row[best].best_llr = max(row[best].best_llr, llr)
                continue
            if track.selected:
                dominated = llr < row[best].best_llr - 1e-3
                row[best].match_count += 1 if track.length >= MIN_MATURE_LENGTH else 2
                if second != NONE and (dominated or second_llr > llr - BRANCHING_MARGIN):
                    row[best].match_count, row[second].match_count = (row[best].match_count + 1, row[second].match_count + 1)
                    branch_hypothesis(pool, h, count, frame.time_s)
                    _append_match(pool[count], second, now, frames, table, model, predicted)
                    count += 1
                if dominated or llr < model.confident_llr:
                    branch_hypothesis(pool, h, count, frame.time_s)
                    count += 1
            _append_match(track, best, now, frames, table, model, predicted)
    for h in range(count):
        if pool[h].last < now:
            _penalize_miss(pool[h], frame, row, models[pool[h].model], predicted.box)
    return count


@compiled
def refilter_track(
    track: Record, since: int, frames: np.ndarray, table: np.ndarray, now: int, model: Record, predicted: Record
) -> None:
    """Rerun the filter over the observations of `track` from tick `since`, and set their LLRs.

    It starts a few observations earlier, if there are any, so that it has converged by `since`.
    """
    begin, warm_up = since, 0
    for tick in range(since - 1, track.first - 1, -1):
        if track.rows[tick % SLOTS] != NONE:
            begin, warm_up = tick, warm_up + 1
            if warm_up >= WARM_UP_COUNT and frames[since % SLOTS].time_s - frames[tick % SLOTS].time_s > model.backward_s / 2:
                break
    last, track.has_colours = NONE, False
    for tick in range(begin, now + 1):
        slot = tick % SLOTS
        if last != NONE:
            predict(track, frames[slot], model, 1.0)
        if track.rows[slot] != NONE:
            missed = NONE if last == NONE else _count_misses(frames, tick, last)
            llr = _add_observation(track, table[slot, track.rows[slot]], frames[slot], missed, model, predicted)
            if tick >= since:
                track.llrs[slot] = llr
            last = tick
        elif last != NONE:
            _penalize_miss(track, frames[slot], table[slot], model, predicted.box)
    track.last = last


@compiled
def _extend_backward(
    track: Record, frames: np.ndarray, table: np.ndarray, oldest: int, now: int, model: Record, predicted: Record
) -> None:
    """Extend the new `track` backward through its event cone, with the best observation of each frame."""
    for tick in range(now - 1, oldest - 1, -1):
        slot, reached_s = tick % SLOTS, frames[track.first % SLOTS].time_s
        if frames[now % SLOTS].time_s - reached_s > model.backward_s or reached_s - frames[slot].time_s > model.gap_s:
            break
        predict(track, frames[(tick + 1) % SLOTS], model, -1.0)
        missed = _count_misses(frames, tick, track.first)
        best, llr, _, _ = _search_cone(track, frames[slot], table[slot], missed, model, predicted, np.inf)
        if best != NONE and llr > model.confidence_gain * table[slot, best].confidence - model.birth_cost:
            _add_observation(track, table[slot, best], frames[slot], missed, model, predicted)
            track.rows[slot], track.first = best, tick
        else:
            _penalize_miss(track, frames[slot], table[slot], model, predicted.box)


@compiled
def _merge_history(track: Record, pool: np.ndarray, table: np.ndarray, oldest: int, now: int) -> int:
    """Prepend the history of the selected trajectory that `track` reached. Return the first tick that is not shared."""
    host_index = table[track.first % SLOTS, track.rows[track.first % SLOTS]].pool_index
    if host_index == NONE or pool[host_index].class_group != track.class_group:
        return track.first
    host, merge_tick, shared = pool[host_index], track.first, 0
    for tick in range(max(host.first, oldest), now):
        slot = tick % SLOTS
        if tick > merge_tick and (
            track.rows[slot] != host.rows[slot] or (shared >= WARM_UP_COUNT and track.model != host.model)
        ):
            track.first = max(host.first, oldest)
            return tick
        track.rows[slot], track.llrs[slot] = host.rows[slot], host.llrs[slot]
        shared += tick >= merge_tick and host.rows[slot] != NONE
    track.first = max(host.first, oldest)
    return now


@compiled
def initiate_hypotheses(
    pool: np.ndarray,
    count: int,
    frames: np.ndarray,
    table: np.ndarray,
    oldest: int,
    now: int,
    models: np.ndarray,
    predicted: Record,
    backwards: bool,
) -> int:
    """Start hypotheses at each new observation without a unique, confident match, and return the new pool size.

    For each model of its class, one hypothesis is a new object and, with `backwards`, another is extended back in time.
    """
    frame = frames[now % SLOTS]
    for n in range(frame.row_count):
        obs = table[now % SLOTS, n]
        first, last = (
            (DRIVING, PARKED) if obs.class_group == 0 else (WALKING, RIDING if obs.rider_prob > MIN_RIDER_PROB else WALKING)
        )
        for index in range(first, last + 1):
            model = models[index]
            if obs.confidence < model.init_confidence or (obs.match_count == 1 and obs.best_llr > model.confident_llr):
                continue
            track = pool[count]
            track.model, track.class_group, track.first, track.last, track.length = index, obs.class_group, now, now, 1
            track.selected, track.pruned, track.has_colours, track.selected_s = False, False, False, frame.time_s
            track.rows[:] = NONE
            track.rows[now % SLOTS] = n
            track.llrs[now % SLOTS] = _add_observation(track, obs, frame, NONE, model, predicted)
            count += 1
            if backwards:
                branch_hypothesis(pool, count - 1, count, frame.time_s)
                _extend_backward(pool[count], frames, table, oldest, now, model, predicted)
                if pool[count].first < now:
                    since = _merge_history(pool[count], pool, table, oldest, now)
                    refilter_track(pool[count], since, frames, table, now, model, predicted)
                    count += 1
    return count
