"""What the layout is to keep: each landmark's ties to its neighbours, and the outline of all."""

import numpy as np
import scipy.sparse

from layerzoo_sne.landmarks import typical_row

# A tie weakens with its rank to this power.
_RANK_DECAY = 0.8
# Beyond the neighbour of this rank it also weakens with the squared distance. So a group with few
# rows is hardly tied to the far strangers that fill up its lists.
_NEAR_RANK = 3
# Two rows that each count the other as a neighbour get this many times their tie on top. A row
# that only one side names is often a hub, which is near to all and would blur the map.
_MUTUAL_BONUS = 5
# In the outline, no row lies further out than this many times the distance that holds most rows.
_RIM, _MOST_ROWS = 2, 0.9
_OUTLINE_SAMPLE = 4000


def ties(distances: np.ndarray, nearest: np.ndarray, kept: int) -> tuple[np.ndarray, np.ndarray]:
    """Each landmark's `kept` strongest ties, as partners and strengths of shape (kept, landmarks).

    A landmark's strengths add up to 1 on average.

    Args:
        distances: Squared, in rising order, to the neighbours in `nearest`. Itself is not one.
    """
    size, count = nearest.shape
    partners, strengths = np.zeros((kept, size), "int32"), np.zeros((kept, size), "float32")
    if not count:
        return partners, strengths
    distances = distances + 1e-12
    near = distances[:, [min(_NEAR_RANK, count) - 1]]
    weights = np.arange(1, count + 1) ** -_RANK_DECAY * np.minimum(1, near / distances)
    weights /= weights.sum(axis=1, keepdims=True)
    named = scipy.sparse.csr_array(
        (weights.ravel(), nearest.ravel(), count * np.arange(size + 1)), shape=(size, size)
    )
    graph = ((named + named.T) / 2 + _MUTUAL_BONUS * (named * named.T).sqrt()).tocoo()

    # By row, and within a row the strongest first. One key sorts much faster than two.
    order = np.argsort(graph.row - graph.data / (2 * graph.data.max()), kind="stable")
    rows, columns, values = graph.row[order], graph.col[order], graph.data[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, np.arange(size))[rows]
    strong = ranks < kept
    partners[ranks[strong], rows[strong]] = columns[strong]
    strengths[ranks[strong], rows[strong]] = values[strong]
    return partners, strengths / strengths.sum(axis=0).mean()


def outline(rows: np.ndarray, axes: int, seed: int) -> np.ndarray:
    """The principal components, of shape (axes, rows), with a mean squared distance of 1.

    Far rows are first drawn in to the rim, or they would leave the rest as one dot.
    """
    from sklearn.utils.extmath import randomized_svd

    rows = rows - typical_row(rows)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    if rim := _RIM * np.quantile(lengths, _MOST_ROWS, method="lower"):
        rows = rows * (rim / np.maximum(lengths, rim))
    rows = rows - rows.mean(axis=0)
    directions = randomized_svd(rows[:_OUTLINE_SAMPLE], axes, random_state=seed % 2**32)[2]
    components = np.pad(directions @ rows.T, ((0, axes - len(directions)), (0, 0)))
    return components / (np.sqrt(2 * np.square(components).sum(axis=0).mean()) or 1)
