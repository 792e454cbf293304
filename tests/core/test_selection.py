import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.core.selection import select_hypotheses


def compute_objective(selection, gains, pairs, costs):
    return selection @ gains - (selection[..., pairs[:, 0]] * selection[..., pairs[:, 1]]) @ costs


def make_problem(seed, count, density):
    rng = np.random.default_rng(seed)
    pairs = np.array([p for p in itertools.combinations(range(count), 2) if rng.random() < density], int).reshape(-1, 2)
    return rng.uniform(-1, 4, count), pairs, rng.exponential(2, len(pairs))


@given(st.integers(0, 10**6), st.integers(0, 13), st.floats(0, 1))
def test_selection_equals_brute_force_on_small_problems(seed, count, density):
    gains, pairs, costs = make_problem(seed, count, density)
    all_selections = np.array(list(itertools.product([0, 1], repeat=count)), float).reshape(2**count, count)
    actual = compute_objective(select_hypotheses(gains, pairs, costs).astype(float), gains, pairs, costs)
    assert np.isclose(actual, compute_objective(all_selections, gains, pairs, costs).max())


def test_selection_is_locally_optimal_on_large_problem():
    gains, pairs, costs = make_problem(1, 400, 0.02)
    selection = select_hypotheses(gains, pairs, costs).astype(float)
    neighbours = np.abs(selection - np.eye(400))
    assert compute_objective(neighbours, gains, pairs, costs).max() <= compute_objective(selection, gains, pairs, costs) + 1e-9
