"""Each expert's nearest centres, from a row's scores against the whole dictionary.

The searches are exact: of equal scores, the earlier dictionary row wins.
`members[v]` lists the dictionary rows of expert `v` in rising order. A slot is a position in it.
"""

import numpy as np
from keras import ops

from layerzoo import Tensor


def by_expert(columns: Tensor, members: Tensor, t: int) -> tuple[Tensor, Tensor]:
    """The `t` best scores of each expert, and their slots, each of shape (rows, experts, t).

    Args:
        columns: The scores transposed, since whole rows are much faster to gather than cells.
    """
    scores = ops.transpose(ops.take(columns, ops.reshape(members, (-1,)), axis=0))
    return ops.top_k(ops.reshape(scores, (-1, *members.shape)), t)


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
    first = bundles * ops.arange(ops.shape(bundled)[0], dtype="int32")[:, None]
    scores = ops.take(ops.reshape(bundled, (-1, size)), winners + first, axis=0)
    return ops.top_k(scores, 1)[1][..., 0]


def slot_table(members: np.ndarray, size: int) -> np.ndarray:
    """For each dictionary row and expert, the row's slot there if it has one."""
    table = np.zeros((size, len(members)), "int32")
    table[members, np.arange(len(members))[:, None]] = np.arange(members.shape[1])
    return table
