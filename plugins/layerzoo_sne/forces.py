"""The three parts of a layout's gradient.

Points have the shape (units, landmarks), so that all arithmetic runs along long rows.
"""

from keras import ops

from layerzoo import Tensor

_TINY = 1e-12


def attraction(points: Tensor, partners: Tensor, strengths: Tensor) -> Tensor:
    """Σⱼ pᵢⱼ qᵢⱼ (1 − qᵢⱼ) (yᵢ − yⱼ) over a point's partners, where qᵢⱼ = 1 / (1 + ‖yᵢ − yⱼ‖²).

    t-SNE has no 1 − q. It relaxes the ties of close points, which would draw a cluster as a string.
    """
    steps = [axis - ops.take(axis, partners, axis=0) for axis in ops.unstack(points)]
    closeness = _closeness(steps)
    pulls = strengths * closeness * (1 - closeness)
    return ops.stack([ops.sum(pulls * step, axis=0) for step in steps])


def repulsion(points: Tensor, others: Tensor, outline: Tensor, by_distance: float) -> Tensor:
    """Σⱼ rᵢⱼ qᵢⱼ² (yᵢ − yⱼ) / Z over the same few `others` for all, with Z the mean of Σⱼ qᵢⱼ.

    In t-SNE r is 1. Here the share `by_distance` of it is the squared distance in the outline, so
    unlike rows push harder, which opens gaps and keeps far clusters far.
    """
    size = points.shape[1]
    steps = [axis - ops.take(axis, others, axis=0)[:, None] for axis in ops.unstack(points)]
    closeness = _closeness(steps)
    # Each of the others has also met itself, at a closeness of 1.
    total = ops.maximum(ops.sum(closeness) - others.shape[0], _TINY) / size

    squares = ops.sum(outline * outline, axis=0)
    products = ops.matmul(ops.transpose(ops.take(outline, others, axis=1)), outline)
    distances = ops.take(squares, others, axis=0)[:, None] + squares - 2 * products
    pushes = (1 - by_distance + by_distance * distances) * closeness * closeness
    return ops.stack([ops.sum(pushes * step, axis=0) for step in steps]) / total


def anchoring(points: Tensor, anchors: Tensor) -> Tensor:
    """The offset of each point from its anchor, once the anchors are scaled to the map's size."""
    points = points - ops.mean(points, axis=1, keepdims=True)
    size, anchors_size = (ops.mean(ops.sum(a * a, axis=0)) + _TINY for a in (points, anchors))
    return (points - ops.sqrt(size / anchors_size) * anchors) / (2 * size)


def _closeness(steps: list[Tensor]) -> Tensor:
    return 1 / (1 + sum(step * step for step in steps))
