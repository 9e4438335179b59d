"""Each expert's nearest centres, from a row's scores against the whole dictionary.

The searches are exact: of equal scores, the earlier dictionary row wins.
`members[v]` lists the dictionary rows of expert `v` in rising order. A slot is a position in it.
"""

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor

# Where an expert has this many scores for each that it keeps, they are ranked by runs of `RUN`.
_MANY_FOR_EACH_KEPT, RUN = 48, 16


def gathered(columns: Tensor, members: Tensor) -> Tensor:
    """The scores of these experts, of shape (rows, experts, slots).

    Args:
        columns: The scores transposed, since whole rows are much faster to gather than cells.
            The last row is padding, which scores below all others.
    """
    experts, k = members.shape
    members = ops.pad(members, ((0, 0), (0, -k % RUN)), constant_values=columns.shape[0] - 1)
    scores = ops.transpose(ops.take(columns, ops.reshape(members, (-1,)), axis=0))
    return ops.reshape(scores, (-1, experts, members.shape[1]))


def best_of(scores: Tensor, t: int) -> tuple[Tensor, Tensor]:
    """The `t` best scores of each expert, and their slots, each of shape (rows, experts, t)."""
    experts, k = scores.shape[1:]
    run = RUN if k >= _MANY_FOR_EACH_KEPT * t else 1
    best, slots = lz.ops.top_k(ops.reshape(scores, (-1, k)), t, run)
    return ops.reshape(best, (-1, experts, t)), ops.reshape(slots, (-1, experts, t))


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


def within_bundles(bundled: Tensor, members: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """`best_of` the centres in each expert's best bundles.

    Args:
        bundled: The scores, of shape (rows, bundles, rows in a bundle).
        members: Each expert's bundles.
        slots: The best of those, of shape (rows, experts, t).
    """
    experts, t = slots.shape[1:]
    starts = np.repeat(members.shape[1] * np.arange(experts, dtype="int32"), t)

    def scores_of(chosen: Tensor) -> Tensor:
        bundles = ops.take(members, ops.reshape(chosen, (-1, experts * t)) + starts)
        return ops.reshape(lz.ops.pick(bundled, bundles), (-1, t, bundled.shape[2]))

    best, places = lz.ops.top_k_within(ops.reshape(slots, (-1, t)), scores_of)
    return ops.reshape(best, (-1, experts, t)), ops.reshape(places, (-1, experts, t))


def slot_table(members: np.ndarray, size: int) -> np.ndarray:
    """For each dictionary row and expert, the row's slot there if it has one."""
    table = np.zeros((size, len(members)), "int32")
    table[members, np.arange(len(members))[:, None]] = np.arange(members.shape[1])
    return table
