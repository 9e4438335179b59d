import keras
import numpy as np
import pytest

import layerzoo as lz


@pytest.mark.both_backends
@pytest.mark.parametrize(("count", "run"), [(1, 4), (2, 1), (2, 4), (5, 4)])
def test_the_best_scores_are_those_of_a_stable_sort_even_beside_padding(rng, count, run):
    scores = rng.integers(-3, 3, (200, 24)).astype("float32")
    scores[np.arange(24) >= rng.integers(1, 25, (200, 1))] = -np.inf
    best, columns = map(np.asarray, lz.ops.top_k(keras.ops.convert_to_tensor(scores), count, run))
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(columns, expected)
    np.testing.assert_array_equal(best, np.take_along_axis(scores, expected, axis=1))
