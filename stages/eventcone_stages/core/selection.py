"""Quadratic Boolean optimisation: select the subset of hypotheses that best explains the evidence.

Both the detector and the tracker maximise m'Qm over binary m, where the diagonal holds each hypothesis's gain and the
off-diagonal terms penalise shared evidence. No pairwise term is positive, so hypotheses without a positive gain are
dropped and connected components are solved independently: by branch and bound from a greedy solution, which is exact
unless a component exceeds the search budget.
"""

import numpy as np

from eventcone_stages.core.jit import jit

SEARCH_BUDGET = 4000
"""Maximum branch count per component. It is exhaustive for 10 hypotheses, and bounds the run time in crowds."""


def select_hypotheses(gains: np.ndarray, pairs: np.ndarray, costs: np.ndarray, budget: int = SEARCH_BUDGET) -> np.ndarray:
    """Return the (N,) boolean mask that maximises the selected `gains` minus the `costs` of fully selected `pairs`.

    `pairs` is (P, 2) indices and `costs` is (P,), never negative. A duplicate pair is counted twice.

    >>> select_hypotheses(np.array([3.0, 2.0, 2.0]), np.array([[0, 1], [0, 2]]), np.array([5.0, 5.0])).tolist()
    [False, True, True]
    """
    pairs = np.ascontiguousarray(pairs, np.int64).reshape(-1, 2)
    return _select(np.ascontiguousarray(gains, np.float64), pairs, np.ascontiguousarray(costs, np.float64), budget)


@jit()
def _select(gains: np.ndarray, pairs: np.ndarray, costs: np.ndarray, budget: int) -> np.ndarray:
    starts, conflicts, penalties = _build_csr(gains, pairs, costs)
    selected = np.zeros(len(gains), np.bool_)
    margins = gains.copy()
    visited = gains <= 0
    members = np.empty(len(gains), np.int64)
    for seed in range(len(gains)):
        if visited[seed]:
            continue
        visited[seed], members[0], count, head = True, seed, 1, 0
        while head < count:
            for k in range(starts[members[head]], starts[members[head] + 1]):
                if not visited[conflicts[k]]:
                    visited[conflicts[k]], members[count] = True, conflicts[k]
                    count += 1
            head += 1
        group = members[:count][np.argsort(-gains[members[:count]], kind="mergesort")]
        value = _hill_climb(group, selected, margins, starts, conflicts, penalties)
        if count > 2:
            value += _try_insertions(group, selected, margins, starts, conflicts, penalties)
            value += _hill_climb(group, selected, margins, starts, conflicts, penalties)  # insertions change margins
            _branch_and_bound(group, value, selected, gains, margins, starts, conflicts, penalties, budget)
    return selected


@jit()
def _build_csr(gains: np.ndarray, pairs: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each hypothesis's conflicting indices and their penalties, as a CSR matrix."""
    starts = np.zeros(len(gains) + 2, np.int64)
    conflicts, penalties = np.empty(2 * len(pairs), np.int64), np.empty(2 * len(pairs))
    for fill_pass in range(2):
        for p in range(len(pairs)):
            if costs[p] > 0 and gains[pairs[p, 0]] > 0 and gains[pairs[p, 1]] > 0:
                for side in range(2):
                    i = pairs[p, side]
                    if fill_pass:
                        conflicts[starts[i + 1]], penalties[starts[i + 1]] = pairs[p, 1 - side], costs[p]
                    starts[i + 2 - fill_pass] += 1
        if not fill_pass:
            starts = np.cumsum(starts)
    return starts, conflicts, penalties


@jit()
def _update_margins(
    i: int, sign: float, margins: np.ndarray, starts: np.ndarray, conflicts: np.ndarray, penalties: np.ndarray
) -> None:
    """Update `margins`, the marginal gains under the current selection, as `i` is added (`sign` 1) or removed (-1)."""
    for k in range(starts[i], starts[i + 1]):
        margins[conflicts[k]] -= sign * penalties[k]


@jit()
def _hill_climb(
    group: np.ndarray,
    selected: np.ndarray,
    margins: np.ndarray,
    starts: np.ndarray,
    conflicts: np.ndarray,
    penalties: np.ndarray,
) -> float:
    """Greedy ascent, then swaps: remove one hypothesis and add its conflicts, while the objective increases."""
    value = 0.0
    added = np.empty(len(margins), np.int64)
    improved = True
    while improved:
        improved = False
        for i in group:
            if not selected[i] and margins[i] > 1e-12:
                selected[i], improved = True, True
                value += margins[i]
                _update_margins(i, 1.0, margins, starts, conflicts, penalties)
        for i in group:
            if not selected[i]:
                continue
            change, count = -margins[i], 0
            _update_margins(i, -1.0, margins, starts, conflicts, penalties)
            while True:
                best = -1
                for k in range(starts[i], starts[i + 1]):
                    j = conflicts[k]
                    if not selected[j] and margins[j] > 0 and (best < 0 or margins[j] > margins[best]):
                        best = j
                if best < 0:
                    break
                selected[best], added[count] = True, best
                change, count = change + margins[best], count + 1
                _update_margins(best, 1.0, margins, starts, conflicts, penalties)
            if change > 1e-9:
                selected[i], improved = False, True
                value += change
                continue
            for j in added[:count]:
                selected[j] = False
                _update_margins(j, -1.0, margins, starts, conflicts, penalties)
            _update_margins(i, 1.0, margins, starts, conflicts, penalties)
    return value


@jit()
def _branch_and_bound(
    group: np.ndarray,
    best: float,
    selected: np.ndarray,
    gains: np.ndarray,
    margins: np.ndarray,
    starts: np.ndarray,
    conflicts: np.ndarray,
    penalties: np.ndarray,
    budget: int,
) -> None:
    """Search depth first for an objective above `best`. The remaining positive margins bound each branch."""
    margins[group] = gains[group]
    included = np.zeros(len(group), np.bool_)
    values = np.zeros(len(group) + 1)
    depth = 0
    for _ in range(min(budget, 100 * budget // len(group))):
        bound = values[depth]
        for i in group[depth:]:
            bound += max(margins[i], 0.0)
        if bound > best + 1e-9 and depth < len(group):
            i = group[depth]
            included[depth] = margins[i] > 0
            values[depth + 1] = values[depth] + max(margins[i], 0.0)
            if included[depth]:
                _update_margins(i, 1.0, margins, starts, conflicts, penalties)
            depth += 1
            continue
        if bound > best + 1e-9:
            best = bound
            selected[group] = included
        while depth > 0 and not included[depth - 1]:
            depth -= 1
        if depth == 0:
            return
        included[depth - 1] = False
        values[depth] = values[depth - 1]
        _update_margins(group[depth - 1], -1.0, margins, starts, conflicts, penalties)


@jit()
def _try_insertions(
    group: np.ndarray,
    selected: np.ndarray,
    margins: np.ndarray,
    starts: np.ndarray,
    conflicts: np.ndarray,
    penalties: np.ndarray,
) -> float:
    """Insert one hypothesis, remove its conflicts and refill greedily, while the objective increases; return the gain.

    Only this move lets two trajectories swap tails: neither new one has a positive margin while an old one is selected.
    """
    flipped = np.empty(2 * len(group) + 1, np.int64)
    value, improved = 0.0, True
    while improved:
        improved = False
        for i in group:
            if selected[i]:
                continue
            change, count = 0.0, 0
            for k in range(starts[i], starts[i + 1]):
                if selected[conflicts[k]]:
                    change -= margins[conflicts[k]]
                    selected[conflicts[k]], flipped[count], count = False, conflicts[k], count + 1
                    _update_margins(conflicts[k], -1.0, margins, starts, conflicts, penalties)
            removed_count, best = count, i
            while best >= 0:
                change += margins[best]
                selected[best], flipped[count], count = True, best, count + 1
                _update_margins(best, 1.0, margins, starts, conflicts, penalties)
                best, max_margin = -1, 1e-12
                for j in flipped[:removed_count]:
                    for k in range(starts[j] - 1, starts[j + 1]):
                        other = j if k < starts[j] else conflicts[k]
                        if margins[other] > max_margin and not selected[other]:
                            best, max_margin = other, margins[other]
            if change > 1e-9:
                value, improved = value + change, True
                continue
            for j in flipped[:count][::-1]:
                selected[j] = not selected[j]
                _update_margins(j, 1.0 if selected[j] else -1.0, margins, starts, conflicts, penalties)
    return value
