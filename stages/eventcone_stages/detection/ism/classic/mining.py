"""Frequent configurations of neighbouring words that predict the object, after Quack et al. (ICCV 2007).

A patch's neighbourhood is a set of items, each a word in one of four quadrants. Only patches whose neighbourhood has
a mined set of items may vote.
"""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from eventcone_stages.detection.ism.classic.words import WORD_COUNT

ITEM_COUNT = 4 * WORD_COUNT
NEIGHBOUR_COUNT = 24
"""The number of nearest patches, by position and scale, in a neighbourhood."""
MIN_SUPPORT = 0.002
"""A frequent itemset occurs in at least this fraction of the object neighbourhoods."""
MIN_LIFT = 8.0
"""An itemset is kept if it is this many times as frequent on objects as on background."""
MAX_ITEMSETS = 3000


def make_neighbourhoods(keypoints: np.ndarray, words: np.ndarray) -> sparse.csr_array:
    """Return (N, ITEM_COUNT) indicators of the items around each of the (N, 3) `keypoints` with (N,) `words`."""
    if len(keypoints) < 2:
        return sparse.csr_array((len(keypoints), ITEM_COUNT), dtype=np.float32)
    indices = KDTree(keypoints).query(keypoints, min(NEIGHBOUR_COUNT, len(keypoints)))[1]
    items = ((keypoints[indices, :2] > keypoints[:, None, :2]) @ (1, 2)) * WORD_COUNT + words[indices]
    rows = np.repeat(np.arange(len(keypoints)), indices.shape[1])
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, items.ravel())), (len(keypoints), ITEM_COUNT)).sign()


def mine_itemsets(on_objects: sparse.csr_array, on_background: sparse.csr_array) -> np.ndarray:
    """Return the (S, 3) itemsets of two and three items that discriminate `on_objects` from `on_background`.

    Uses Apriori. A pair repeats its last item.
    """
    groups = (on_objects, on_background)
    support, background = ((rows.T @ rows).toarray() / max(rows.shape[0], 1) for rows in groups)
    pairs = np.argwhere(np.triu(support, 1) >= MIN_SUPPORT)
    has_lift = support[tuple(pairs.T)] > MIN_LIFT * background[tuple(pairs.T)]
    sets = pairs[:, [0, 1, 1]]
    mined, frequency = [sets[has_lift]], [support[tuple(pairs[has_lift].T)]]
    parents = sets[~has_lift][np.argsort(-support[tuple(pairs[~has_lift].T)])[:MAX_ITEMSETS]]
    support, background = ((match_sets(rows, parents).T @ rows).toarray() / max(rows.shape[0], 1) for rows in groups)
    parent, item = np.nonzero((support >= MIN_SUPPORT) & (support > MIN_LIFT * background))
    is_ordered = item > parents[parent, 1]
    mined.append(np.column_stack([parents[parent, :2], item])[is_ordered])
    frequency.append(support[parent, item][is_ordered])
    return np.concatenate(mined)[np.argsort(-np.concatenate(frequency))[:MAX_ITEMSETS]]


def match_sets(rows: sparse.csr_array, sets: np.ndarray) -> sparse.csr_array:
    """Return (N, S) ones where a neighbourhood in `rows` contains every item of one of the `sets`."""
    columns = np.repeat(np.arange(len(sets)), 3)
    members = sparse.csr_array((np.ones(sets.size, np.float32), (sets.ravel(), columns)), (ITEM_COUNT, len(sets)))
    return (rows @ members >= 3).astype(np.float32)
