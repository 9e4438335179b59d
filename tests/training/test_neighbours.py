import numpy as np
import pytest
from scipy.spatial.distance import cdist

from layerzoo.training.neighbours import nearest_others


@pytest.mark.both_backends
@pytest.mark.parametrize(("rows", "count"), [(4, 3), (45, 10), (1001, 10)])
def test_the_nearest_others_are_those_of_all_distances(rng, rows, count):
    points = 1000 + rng.normal(size=(rows, 7))
    points[: rows // 3] = points[0]  # Copies, which may outnumber the neighbours.
    distances, found = nearest_others(points, count)
    exact = cdist(points, points) + np.diag(np.full(rows, np.inf))
    expected = np.sort(exact, axis=1)[:, :count]
    np.testing.assert_allclose(np.take_along_axis(exact, found, axis=1), expected, atol=1e-4)
    np.testing.assert_allclose(distances, expected, atol=3e-3)
    assert all(len(set(own)) == count for own in found)
