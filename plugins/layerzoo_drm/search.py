"""Each expert's nearest centres, from a row's scores against the whole dictionary.

The searches are exact: of equal scores, the earlier dictionary row wins.
`members[v]` lists the dictionary rows of expert `v` in rising order. A slot is a position in it.
"""

import numpy as np
from keras import ops

from layerzoo import Tensor

# On a CPU, `top_k` is several times as slow for two scores as for one. The ways round that repay
# their larger graph where an expert has this many scores for each that it keeps.
_MANY_FOR_EACH_KEPT = 48
# A first cut is made among runs of this many scores, which fill one vector register.
_RUN = 8


def gathered(columns: Tensor, members: Tensor) -> Tensor:
    """The scores of experts that share the dictionary, of shape (rows, experts, slots).

    Args:
        columns: The scores transposed, since whole rows are much faster to gather than cells.
            The last row is padding, which scores below all others.
    """
    experts, k = members.shape
    members = ops.pad(members, ((0, 0), (0, -k % _RUN)), constant_values=columns.shape[0] - 1)
    scores = ops.transpose(ops.take(columns, ops.reshape(members, (-1,)), axis=0))
    return ops.reshape(scores, (-1, experts, members.shape[1]))


def padded(owned: list[Tensor]) -> Tensor:
    """The same for experts that each own a range of the scores, which needs no transposing."""
    k = np.array([scores.shape[1] for scores in owned])
    slots = int(k.max() + -k.max() % _RUN)
    gaps = slots - k
    lowest = ops.full((ops.shape(owned[0])[0], int(gaps.sum())), -np.inf, "float32")
    padding = ops.split(lowest, np.cumsum(gaps)[:-1].tolist(), axis=1) if k[1:].size else [lowest]
    parts = [part for pair in zip(owned, padding, strict=True) for part in pair]
    return ops.reshape(ops.concatenate(parts, axis=1), (-1, len(k), slots))


def best_of(scores: Tensor, t: int) -> tuple[Tensor, Tensor]:
    """The `t` best scores of each expert, and their slots, each of shape (rows, experts, t)."""
    experts, k = scores.shape[1:]
    if t == 1 or k < _MANY_FOR_EACH_KEPT * t:
        return ops.top_k(scores, t)
    flat = ops.reshape(scores, (-1, k))
    best, slots = _best_two(flat) if t == 2 else _among_best_runs(flat, t)
    return ops.reshape(best, (-1, experts, t)), ops.reshape(slots, (-1, experts, t))


def _best_two(scores: Tensor) -> tuple[Tensor, Tensor]:
    """`top_k` of two, by striking out the best of each row and looking again."""
    k, (best, slots) = scores.shape[1], ops.top_k(scores, 1)
    cells, lowest = _first_of_each_row(scores, k) + slots, ops.full_like(best[:, 0], -np.inf)
    others = ops.scatter_update(ops.reshape(scores, (-1,)), cells, lowest)
    second, its_slots = ops.top_k(ops.reshape(others, (-1, k)), 1)
    return ops.concatenate([best, second], axis=1), ops.concatenate([slots, its_slots], axis=1)


def _among_best_runs(scores: Tensor, t: int) -> tuple[Tensor, Tensor]:
    """`top_k`, within the `t` runs of each row that have the highest maxima."""
    count, runs = scores.shape[1] // _RUN, ops.reshape(scores, (-1, _RUN))
    # The winning runs are put back in their order, so that the earlier of equal scores still wins.
    winners = ops.top_k(ops.reshape(ops.max(runs, axis=1), (-1, count)), t, sorted=False)[1]
    winners = -ops.top_k(-winners, t)[0]
    candidates = ops.take(runs, _first_of_each_row(scores, count) + winners, axis=0)
    best, places = ops.top_k(ops.reshape(candidates, (-1, t * _RUN)), t)
    run = ops.take(ops.reshape(winners, (-1,)), _first_of_each_row(scores, t) + places // _RUN)
    return best, run * _RUN + places % _RUN


def _first_of_each_row(rows: Tensor, width: int) -> Tensor:
    """Where each row would start in a flat array of rows of this width."""
    return width * ops.arange(ops.shape(rows)[0], dtype="int32")[:, None]


def by_key(counts: Tensor, members: Tensor, slots: Tensor) -> Tensor:
    """The best slot of each expert, for scores that are small whole numbers.

    A count and its position fit in one float, so a plain maximum finds both.
    """
    size = counts.shape[1]
    keys = ops.transpose(counts * size - ops.arange(size, dtype="float32"))
    best = ops.cast(ops.max(ops.take(keys, ops.transpose(members), axis=0), axis=0), "int32")
    winners = ops.transpose(-best % size)
    experts = members.shape[0]
    return ops.take(
        ops.reshape(slots, (-1,)), winners * experts + ops.arange(experts, dtype="int32")
    )


def within_bundles(bundled: Tensor, winners: Tensor) -> Tensor:
    """The position of the best score in each expert's winning bundle.

    Args:
        bundled: The scores, of shape (rows, bundles, rows in a bundle).
        winners: A bundle for each row and expert.
    """
    bundles, size = bundled.shape[1:]
    first = _first_of_each_row(bundled, bundles)
    scores = ops.take(ops.reshape(bundled, (-1, size)), winners + first, axis=0)
    return ops.top_k(scores, 1)[1][..., 0]


def slot_table(members: np.ndarray, size: int) -> np.ndarray:
    """For each dictionary row and expert, the row's slot there if it has one."""
    table = np.zeros((size, len(members)), "int32")
    table[members, np.arange(len(members))[:, None]] = np.arange(members.shape[1])
    return table
