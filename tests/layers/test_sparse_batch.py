"""A sparse batch gives what its dense matrix would."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import layerzoo as lz
from layerzoo.engine.backends import backend
from layerzoo.layers.sparse import Entries
from tests.helpers import topics

pytestmark = pytest.mark.both_backends


@settings(max_examples=10)
@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 0.3, 1]), st.integers(0, 3))
def test_every_operation_agrees_with_numpy(rows, columns, density, padding):
    rng = np.random.default_rng([rows, columns])
    a = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    mean, gains, kernel, codes = (
        rng.normal(size=shape).astype("float32")
        for shape in (columns, (rows, 1), (columns, 3), (rows, 3))
    )
    entries = Entries.of(scipy.sparse.csr_array(a))
    x = lz.SparseBatch(entries.padded(len(entries.values) + padding), columns)
    x, a = lz.ops.map_entries(ops.tanh, x * gains * mean * 2.0), np.tanh(a * gains * mean * 2)
    np.testing.assert_allclose(x.to_csr().toarray(), a, atol=1e-5)
    for v, full in ((x, a), (x - mean, a - mean)):
        _, (slope,) = backend.value_and_grad(
            lambda w, v=v: (ops.sum(lz.ops.project(v, w[0]) * codes), None),
            [ops.convert_to_tensor(kernel)],
        )
        for found, expected in [
            (lz.ops.dense(v), full),
            (lz.ops.matmul(v, kernel.T, transpose_b=True), full @ kernel),
            (lz.ops.matmul(v, codes, transpose_a=True), full.T @ codes),
            (slope, full.T @ codes),
            *((lz.ops.total(v, axis), full.sum(axis)) for axis in (0, 1)),
            *((lz.ops.sum_of_squares(v, axis), (full**2).sum(axis)) for axis in (0, 1)),
        ]:
            np.testing.assert_allclose(found, expected, atol=1e-4)


class Projection(lz.LayerBase):
    epochs = 3

    def build(self, input_shape):
        self.kernel = self.add_weight(shape=(input_shape[-1], 3), name="kernel")

    def call(self, x):
        self.__dict__.setdefault("met", set()).add(isinstance(x, lz.SparseBatch))
        return lz.ops.project(x, self.kernel)

    def pretrain_loss(self, x):
        return ops.mean(ops.square(ops.sum(self.call(x), axis=1) - lz.ops.total(x, axis=1)))


def test_a_plugin_gets_sparse_rows_by_one_hint_and_learns_the_same():
    class Sparse(Projection):
        accepts_sparse_batches = True

    x, _ = topics()
    plain, sparse = (lz.pretrain(layer, x) for layer in (Projection(), Sparse()))
    assert (True in plain[0].met, True in sparse[0].met) == (False, True)
    np.testing.assert_allclose(sparse.transform(x), plain.transform(x), atol=1e-4)
