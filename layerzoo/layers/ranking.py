"""Finding the best few of many scores."""

from collections.abc import Callable

import numpy as np
from keras import ops

from layerzoo.layers.protocol import Tensor


def top_k(scores: Tensor, count: int, run: int = 1) -> tuple[Tensor, Tensor]:
    """The `count` best scores of each row, and their columns. Of equal ones the earlier wins.

    Args:
        run: A divisor of the columns. A maximum is much cheaper than a ranking, so only the `count`
            best runs of this many scores are ranked. The result is the same.
    """
    if run == 1:
        return _best_two(scores) if count == 2 else ops.top_k(scores, count)
    runs = ops.reshape(scores, (-1, scores.shape[1] // run, run))
    winners = top_k(ops.max(runs, axis=2), count)[1]
    return top_k_within(winners, lambda chosen: pick(runs, chosen))


def top_k_within(winners: Tensor, scores_of: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The second half of `top_k`, for a search that finds each row's best runs in its own way.

    Args:
        winners: The numbers of the best runs, of shape (rows, count).
        scores_of: Gives the scores in such runs, of shape (rows, count, run).
    """
    runs = scores_of(winners := _in_rising_order(winners))
    count, run = runs.shape[1:]
    best, places = top_k(ops.reshape(runs, (-1, count * run)), count)
    return best, (pick(winners, places // run) if count > 1 else winners) * run + places % run


def pick(values: Tensor, columns: Tensor) -> Tensor:
    """`take_along_axis` on the second axis, as one flat gather, which is several times faster."""
    flat = ops.reshape(values, (-1, *values.shape[2:]))
    return ops.take(flat, _starts(values) + columns, axis=0)


def _best_two(scores: Tensor) -> tuple[Tensor, Tensor]:
    """On a CPU, ranking two is slower than striking out the best and looking again."""
    best, columns = ops.top_k(scores, 1)
    lowest = ops.full_like(best[:, 0], -np.inf)
    others = ops.scatter_update(ops.reshape(scores, (-1,)), _starts(scores) + columns, lowest)
    second, its_columns = ops.top_k(ops.reshape(others, (-1, scores.shape[1])), 1)
    # If all the others are −∞ too, the first column is found twice.
    its_columns += ops.cast(ops.equal(its_columns, columns), "int32")
    return ops.concatenate([best, second], axis=1), ops.concatenate([columns, its_columns], axis=1)


def _in_rising_order(numbers: Tensor) -> Tensor:
    if numbers.shape[1] == 2:
        first, second = numbers[:, :1], numbers[:, 1:]
        return ops.concatenate([ops.minimum(first, second), ops.maximum(first, second)], axis=1)
    return -ops.top_k(-numbers, numbers.shape[1])[0] if numbers.shape[1] > 1 else numbers


def _starts(rows: Tensor) -> Tensor:
    """Where each row starts, if all are laid end to end."""
    return rows.shape[1] * ops.arange(ops.shape(rows)[0], dtype="int32")[:, None]
